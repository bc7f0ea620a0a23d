"""Distils a wide segmenter into a narrow one, on random data. It is an ordinary script, and knows nothing of vramplan.

usage: python train.py [--batch-size N] [--size PIXELS]
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

CLASSES = 21


class Noise(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, length: int, size: int) -> None:
        self.length, self.size = length, size

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, _index: int) -> tuple[Tensor, Tensor]:
        return torch.rand(3, self.size, self.size), torch.randint(CLASSES, (self.size, self.size))


def segmenter(width: int) -> nn.Module:
    def block(inputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True))

    return nn.Sequential(block(3), block(width), block(width), nn.Conv2d(width, CLASSES, 1))


def main(batch_size: int, size: int) -> None:
    teacher, student = segmenter(256).cuda().eval(), segmenter(32).cuda()
    optimizer = torch.optim.AdamW(student.parameters())
    training = DataLoader(Noise(10_000, size), batch_size)
    validation = DataLoader(Noise(1_000, size), 2 * batch_size)
    for _ in range(100):
        student.train()
        for images, labels in training:
            images, labels = images.cuda(), labels.cuda()
            with torch.no_grad():
                taught = teacher(images)
            scores = student(images)
            loss = functional.cross_entropy(scores, labels) + functional.mse_loss(scores, taught)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        student.eval()
        with torch.no_grad():
            for images, labels in validation:
                functional.cross_entropy(student(images.cuda()), labels.cuda())
        torch.save(student.state_dict(), "student.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--size", type=int, default=512)
    main(**vars(parser.parse_args()))
