"""Shows where vramplan's allocations in the first step differ from PyTorch's.

usage: dryrun compare.py BINARY MODEL.onnx NAME [FIELD=VALUE ...]
NAME is a network of zoo.py, and the fields are those of `loop.Run`: batch=8 precision=amp-fp16.
"""

import ast
import dataclasses
import difflib
import itertools
import subprocess
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from loop import Run, loop, reset_device
from peaks import spelled
from zoo import NETS, Net

SMALLEST = 100_000
Event = tuple[int, str]  # bytes, negative for a free, and what vramplan calls it


def comparable(events: Iterable[Event]) -> list[Event]:
    """Drops small tensors, and sorts each run of frees, whose order makes no difference to the allocator."""
    runs = itertools.groupby((event for event in events if abs(event[0]) >= SMALLEST), lambda event: event[0] < 0)
    return [event for frees, run in runs for event in (sorted(run) if frees else run)]


def measured(net: Net, run: Run) -> list[Event]:
    reset_device(run)
    torch.cuda.memory._record_memory_history(context=None, stacks="python", clear_history=True)
    loop(net.build().to("meta"), net.shape[0], run)
    signs = {"alloc": 1, "free_completed": -1}
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    return comparable((signs[event["action"]] * event["size"], "") for event in events if event["action"] in signs)


def predicted(binary: str, model: str, run: Run) -> list[Event]:
    command = [binary, "debug-trace", model, *run.flags().split(), "--conv-workspace", "none"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    rows = (line.split("\t") for line in lines)
    return comparable((int(size), " ".join(what)) for size, step, *what in rows if int(step) <= 1)


def value_of(text: str) -> Any:
    return ast.literal_eval(text) if text.isdigit() or text == "True" else text


def main() -> None:
    warnings.simplefilter("ignore")
    binary, model, name, *words = sys.argv[1:]
    net = NETS[name]
    given: dict[str, Any] = {
        key: text if "size" in key else value_of(text) for key, text in (word.split("=") for word in words)
    }
    run = dataclasses.replace(Run(net.batch, spelled(net.shape[1:]), loss=net.loss), **given)
    ours, theirs = predicted(binary, model, run), measured(net, run)
    real, planned = ([size for size, _ in events] for events in (theirs[: len(ours) * 11 // 10], ours))
    for change, start, end, our_start, our_end in difflib.SequenceMatcher(
        None, real, planned, autojunk=False
    ).get_opcodes():
        if change != "equal" and 0 < our_start < len(ours):
            print("after", *ours[our_start - 1])
            print("    PyTorch: ", real[start:end][:12], "\n    vramplan:", ours[our_start:our_end][:6])


if __name__ == "__main__":
    main()
