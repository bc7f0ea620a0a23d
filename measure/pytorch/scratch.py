"""Measures what each kernel takes on a real card beyond its results, and prints CSV.

usage: scratch.py [--workers N] [--benchmark] [NAME ...]

Every distinct call in the networks' training steps gets a row, but for calls other than convolutions that take
nothing. The two gradients of a convolution are measured apart. With --benchmark, a convolution's `first_call` is the
buffer of cuDNN's trials and its `scratch` is the winner's workspace. Trials are timed, so use one worker.
"""

import argparse
import dataclasses
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import loop
import torch
from real_card import Row, each_run, pair, print_rows, variants
from torch.utils._python_dispatch import TorchDispatchMode
from zoo import REAL_CARD

aten = torch.ops.aten
# For each operator and its arguments, the scratch space of the first call and of a later one.
Scratch = dict[tuple[str, str], tuple[int, int]]


def describe(value: object) -> str:
    if isinstance(value, torch.Tensor):
        last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(value.dim())
        is_last = last is not None and value.is_contiguous(memory_format=last)
        layout = "" if value.is_contiguous() else ":last" if is_last else ":strided"
        return f"{str(value.dtype).removeprefix('torch.')}:{'x'.join(map(str, value.shape))}{layout}"
    if isinstance(value, (list, tuple)):
        return "x".join(map(describe, value))
    return str(value)


def with_scratch(call: Callable[[], Any]) -> tuple[Any, int]:
    """The result, and how far the requested bytes went above what is held once it is there."""
    torch.cuda.reset_peak_memory_stats()
    result = call()
    requested = torch.cuda.memory_stats_as_nested_dict()["requested_bytes"]["all"]
    return result, requested["peak"] - requested["current"]


class Watcher(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.scratch: Scratch = {}

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        key = (op.overloadpacket.__name__, " ".join(map(describe, args)))
        on_card = any(isinstance(arg, torch.Tensor) and arg.is_cuda for arg in args)
        if key in self.scratch or not on_card:
            return op(*args, **(kwargs or {}))
        if op is aten.convolution_backward.default:
            self.each_gradient(args)
            return op(*args)
        call = lambda: op(*args, **(kwargs or {}))  # noqa: E731
        result, first = with_scratch(call)
        self.scratch[key] = first, with_scratch(call)[1] if op is aten.convolution.default else first
        return result

    def each_gradient(self, args: Any) -> None:
        gradient, x, weight, _bias, *geometry, wanted = args
        described = " ".join(map(describe, [x, weight, gradient, *geometry]))
        for index, name in enumerate(["convolution_input_gradient", "convolution_weight_gradient"]):
            if wanted[index] and (name, described) not in self.scratch:
                only = [each == index for each in range(3)]
                call = lambda only=only: aten.convolution_backward(*args[:-1], only)  # noqa: E731
                self.scratch[name, described] = with_scratch(call)[1], with_scratch(call)[1]


def watch(name: str, run: loop.Run) -> Scratch:
    warnings.simplefilter("ignore")
    loop.STEPS = 1
    template = REAL_CARD[name].build().to("meta")
    with Watcher() as watcher:
        loop.loop(template, REAL_CARD[name].shape[0], run)
    return watcher.scratch


def rows(names: list[str], workers: int, benchmark: bool) -> Iterator[Row]:
    jobs = [(name, run) for name in names for run in variants(REAL_CARD[name]) if run.mode == "train"]
    if benchmark:
        jobs = [
            (name, dataclasses.replace(run, cudnn_benchmark=True)) for name in names for run in pair(REAL_CARD[name])
        ]
    seen = set()
    for found in each_run(watch, [job for job in jobs if job[1].precision != "bf16"], workers):
        assert isinstance(found, dict)
        for (op, arguments), (first_call, scratch) in found.items():
            if (op, arguments) not in seen and (scratch or op.startswith("convolution")):
                seen.add((op, arguments))
                yield {"op": op, "arguments": arguments, "first_call": first_call, "scratch": scratch}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--benchmark", action="store_true")
    options = parser.parse_args()
    print_rows(rows(options.names or list(REAL_CARD), options.workers, options.benchmark))
