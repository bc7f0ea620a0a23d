"""Measures PyTorch's peak memory and prints it as CSV, on the null device or on a real one.

usage: dryrun peaks.py [NAME ...]
"""

import csv
import dataclasses
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from loop import OPTIMIZERS, Run, loop, reset_device
from losses import LOSSES
from torch import nn
from zoo import DEVELOPMENT, NETS, Net

PAGE = 2 << 20
OPTIONS: dict[str, list[dict[str, Any]]] = {
    "resnet50": [
        {"freeze": "conv1,bn1,layer1,layer2,layer3"},
        {"freeze": "layer3"},
        {"freeze": "conv1,bn1,layer*", "precision": "amp-fp16"},
        {"checkpoint": "layer?.*"},
        {"checkpoint": "layer1,layer2", "precision": "amp-fp16"},
        {"accumulate": 4},
        {"ema": True},
        {"ddp": True},
        {"val_batch": 128, "val_size": "320x320"},
        {"expandable_segments": True},
        {"precision": "fp16"},
    ],
    "vgg16": [
        *({"batch": 2, "optimizer": name} for name in OPTIMIZERS),
        *({"batch": 2, "optimizer": name, "weight_decay": True} for name in OPTIMIZERS),
        *({"batch": 2, "optimizer": name, "fused_optimizer": True} for name in ("sgd-momentum", "adamw", "adagrad")),
    ],
    "classic_unet": [
        {"size": "512x512", "checkpoint": "down.*,merge.*"},
        {"size": "512x512", "checkpoint": "up.*,bottom", "precision": "amp-fp16"},
        {"size": "512x512", "freeze": "down.*", "accumulate": 2, "ema": True},
        {"val_size": "1024x1024"},
        {"size": "512x512", "expandable_segments": True, "ddp": True},
    ],
    # The loss is most of this network's memory.
    "lraspp": [
        {"size": "512x512", "loss": name, "precision": precision}
        for name in LOSSES
        for precision in ("fp32", "amp-fp16")
    ],
}


def spelled(size: tuple[int, ...]) -> str:
    return "x".join(map(str, size))


def standard_runs(net: Net) -> Iterator[Run]:
    usual = Run(net.batch, spelled(net.shape[1:]), loss=net.loss)
    yield dataclasses.replace(usual, optimizer="sgd-momentum")
    yield dataclasses.replace(usual, batch=2)
    yield dataclasses.replace(usual, batch=net.batch * 3, precision="amp-fp16", optimizer="adamw")
    yield dataclasses.replace(usual, mode="infer")
    if net.other_size:
        yield dataclasses.replace(usual, size=spelled(net.other_size))
        yield dataclasses.replace(usual, size=spelled(net.other_size), precision="amp-fp16", optimizer="rmsprop")
    if len(net.shape) == 3:
        yield dataclasses.replace(usual, precision="amp-fp16", optimizer="sgd", channels_last=True)


def peaks(net: Net, template: nn.Module, run: Run) -> tuple[int, int]:
    reset_device(run)
    loop(template, net.shape[0], run)
    return torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()


def too_little(net: Net, template: nn.Module, run: Run, allocated: int, reserved: int) -> int:
    """The largest of a few capacities between the two peaks at which the run fails, or else one below both."""
    steps = 6
    try:
        for step in range(steps - 1, 0, -1):
            capacity = (allocated + (reserved - allocated) * step // steps) // PAGE * PAGE
            os.environ["NULL_DEVICE_BYTES"] = str(capacity)
            try:
                peaks(net, template, run)
            except torch.OutOfMemoryError:
                return capacity
        return allocated * 99 // 100
    finally:
        del os.environ["NULL_DEVICE_BYTES"]


def main() -> None:
    warnings.simplefilter("ignore")
    on_null_device = "null-device" in os.environ.get("LD_PRELOAD", "")
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["model", "group", "flags", "allocated", "reserved", "fails_in"])
    for name in sys.argv[1:] or NETS:
        net = NETS[name]
        template = net.build().to("meta")
        runs = [("development" if name in DEVELOPMENT else "further", run) for run in standard_runs(net)]
        usual = Run(net.batch, spelled(net.shape[1:]), loss=net.loss)
        runs += [("options", dataclasses.replace(usual, **options)) for options in OPTIONS.get(name, [])]
        for index, (group, run) in enumerate(runs):
            measured = peaks(net, template, run)
            fails_in = too_little(net, template, run, *measured) if index in (0, 2) and on_null_device else ""
            out.writerow([name, group, run.flags(), *measured, fails_in])
            sys.stdout.flush()
        gc.freeze()  # keeps the collection before each run short


if __name__ == "__main__":
    main()
