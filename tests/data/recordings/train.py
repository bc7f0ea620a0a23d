"""The program of version_1.json. Run as it is on the null device, it prints the peaks that the tests expect."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

batch = int(sys.argv[1])
stem = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU())
body = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(4))
model = nn.Sequential(stem, body, nn.Flatten(), nn.Dropout(), nn.Linear(64 * 16 * 16, 10)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
data = TensorDataset(torch.zeros(8 * batch, 3, 64, 64), torch.zeros(8 * batch, dtype=torch.long))
for _ in range(2):
    model.train()
    for images, labels in DataLoader(data, batch):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.cuda()), labels.cuda()).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        for images, _ in DataLoader(data, 2 * batch):
            model(images.cuda())
print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
