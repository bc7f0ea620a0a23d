"""Measures the installed release of PyTorch on the null device, and prints rows for tests/data/accuracy/releases.csv.

usage: dryrun-release releases.py

It needs nothing but torch. cuBLAS's workspaces last as long as a process, so each run has one of its own.
"""

import multiprocessing
import warnings
from collections.abc import Callable, Iterator

import nets
import torch
from loop import OPTIMIZERS, Run, loop
from torch import nn

Case = tuple[str, Callable[[], nn.Module], int, Run]
RELEASE = ".".join(torch.__version__.split(".")[:2])


def cases() -> Iterator[Case]:
    unet = ("models/unet.onnx", nets.ClassicUNet, 1)
    dense = ("tests/data/accuracy/dropout_cnn.training.onnx", nets.dropout_cnn, 3)
    for precision in ("fp32", "amp-fp16"):
        yield *unet, Run(2, "256x256", precision=precision, loss="bce")
        yield *dense, Run(128, "96x96", precision=precision)
        yield "models/detector.onnx", nets.Detector, 3, Run(16, "320x320", precision=precision, loss="mse")
    yield *dense, Run(128, "96x96", mode="infer")
    # At so small a size the optimizer decides the peak.
    for name in sorted(OPTIMIZERS.keys() - {"lion"}):
        for decays in (False, True):
            yield *unet, Run(1, "32x32", optimizer=name, weight_decay=decays, loss="bce")


def measure(case: Case) -> str:
    warnings.simplefilter("ignore")
    file, build, channels, run = case
    # The first releases have no convolutions on the meta device.
    loop(build().to("cpu" if RELEASE.startswith("1.") else "meta"), channels, run)
    peaks = f"{torch.cuda.max_memory_allocated()},{torch.cuda.max_memory_reserved()}"
    return f"{file},{run.flags()} --framework-version {RELEASE},{peaks},"


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for row in pool.imap(measure, cases()):
            print(row, flush=True)
