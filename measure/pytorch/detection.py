"""Measures Ultralytics' losses on a network so small that the loss makes the peak, and prints CSV.

usage: python detection.py

The assigner needs real values, so this counts live bytes on the CPU. tests/suite/pytorch/detectors.rs builds the same
graph.
"""

import csv
import itertools
import sys
from types import SimpleNamespace

import torch
import ultralytics
from torch import Tensor, nn
from ultralytics.cfg import get_cfg
from ultralytics.utils.loss import v8DetectionLoss, v8SegmentationLoss

BATCH, SIZE, WIDTH, CLASSES, DISTANCES, PROTOTYPES = 4, 640, 16, 80, 16, 32
CASES = [("detect", 10), ("detect", 100), ("detect", 400), ("segment", 10), ("segment", 100)]


class Detector(nn.Module):
    def __init__(self, has_masks: bool) -> None:
        super().__init__()
        steps = [(3, 8), (WIDTH, 2), (WIDTH, 2)]
        self.levels = nn.ModuleList(nn.Conv2d(width, WIDTH, 1, stride, bias=False) for width, stride in steps)
        branches = {"boxes": 4 * DISTANCES, "scores": CLASSES} | ({"mask_coefficient": PROTOTYPES} if has_masks else {})
        self.heads = nn.ModuleDict()
        for name, channels in branches.items():
            self.heads[name] = nn.ModuleList(nn.Conv2d(WIDTH, channels, 1, bias=False) for _ in steps)
        self.prototypes = nn.Conv2d(3, PROTOTYPES, 1, 4, bias=False) if has_masks else None
        # The loss reads these.
        self.args = get_cfg()
        self.model = [SimpleNamespace(stride=torch.tensor([8.0, 16.0, 32.0]), nc=CLASSES, reg_max=DISTANCES)]

    def forward(self, images: Tensor) -> dict[str, object]:
        features = list(itertools.accumulate(self.levels, lambda x, level: level(x), initial=images))[1:]
        results: dict[str, object] = {"feats": features, "proto": self.prototypes and self.prototypes(images)}
        for name, heads in self.heads.items():
            results[name] = torch.cat([head(level).flatten(2) for head, level in zip(heads, features)], 2)
        return results


def step(has_masks: bool, objects: int) -> None:
    network = Detector(has_masks)
    criterion = (v8SegmentationLoss if has_masks else v8DetectionLoss)(network)
    count = BATCH * objects
    batch = {
        "img": torch.rand(BATCH, 3, SIZE, SIZE),
        "batch_idx": torch.arange(BATCH).repeat_interleave(objects).float(),
        "cls": torch.randint(CLASSES, (count, 1)).float(),
        "bboxes": torch.cat([torch.rand(count, 2) * 0.8 + 0.1, torch.rand(count, 2) * 0.15 + 0.04], 1),
        "masks": torch.randint(objects + 1, (BATCH, SIZE // 4, SIZE // 4)).float(),
    }
    criterion(network(batch["img"]), batch)[0].sum().backward()


def main() -> None:
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["version", "task", "objects", "tensors"])
    for task, objects in CASES:
        torch.manual_seed(0)
        with torch.profiler.profile(profile_memory=True) as profile:
            step(task == "segment", objects)
        events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
        peak = max(itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]"))
        out.writerow([ultralytics.__version__, task, objects, peak])


if __name__ == "__main__":
    main()
