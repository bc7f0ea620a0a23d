"""The step that peers.py gives MemTracker, as a program to record. It takes three steps, as a recording asks for."""

import torch
import torchvision

model = torchvision.models.resnet50().cuda()
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
for _ in range(3):
    images, labels = torch.empty(32, 3, 224, 224).cuda(), torch.zeros(32, dtype=torch.long).cuda()
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
