"""Runs the checkpoint plans that vramplan chooses, within their limits, and compares what they save.

usage: dryrun checkpoints.py BINARY MODEL.onnx NAME BATCH SIZE
NAME is the model's network in zoo.py. It exits 1 if a plan runs out of memory or is off by over 5%.
"""

import csv
import dataclasses
import json
import os
import subprocess
import sys
import warnings
from typing import Any

import torch
from loop import Run
from peaks import PAGE, peaks
from torch import fx, nn
from torch.fx.passes.split_module import split_module
from zoo import NETS

LIMITS = (0.95, 0.85, 0.75, 0.65, 0.55, 0.45)  # as shares of the peak with no checkpoints
TOLERANCE = 0.05


def advice(binary: str, model: str, run: Run, memory: int) -> dict[str, Any] | None:
    limits = ["--gpu", "rtx3090", "--conv-workspace", "none", "--memory", str(memory), "--margin", "5%"]
    command = [binary, "check", model, *run.flags().split(), *limits, "--format", "json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    return next((r for r in report["remedies"] if r["name"] == "checkpointing" and r["verdict"] == "fits"), None)


def names_by_node(graph: fx.Graph) -> list[set[str]]:
    """The names that the TorchScript exporter gives each node and its modules: a second call is `name_1`."""
    concats = 0
    names = []
    for node in graph.nodes:
        own = {key.replace("@", "_") for key in node.meta.get("nn_module_stack", {})}
        if node.target is torch.cat and not own:
            own.add(f"Concat_{concats}".removesuffix("_0"))
            concats += 1
        names.append(own)
    return names


def with_parts(template: nn.Module, parts: list[str]) -> tuple[nn.Module, str]:
    """The network with each `first..last` as a module of its own, and the names of those modules."""
    traced = fx.symbolic_trace(template.train())
    nodes, names = list(traced.graph.nodes), names_by_node(traced.graph)
    stretch: dict[fx.Node, int] = {}
    end = 0
    for index, part in enumerate(parts):
        first, _, last = part.partition("..")
        start = min(place for place, own in enumerate(names) if first in own)
        stretch |= dict.fromkeys(nodes[end:start], 2 * index)
        end = max(place for place, own in enumerate(names) if (last or first) in own) + 1
        stretch |= dict.fromkeys(nodes[start:end], 2 * index + 1)
    split = split_module(traced, template, lambda node: stretch.get(node, 2 * len(parts)), keep_original_order=True)
    return split, ",".join(f"submod_{2 * index + 1}" for index in range(len(parts)))


def main() -> None:
    warnings.simplefilter("ignore")
    binary, model, name, batch, size = sys.argv[1:]
    net = NETS[name]
    template, run = net.build().to("meta"), Run(int(batch), size, loss=net.loss)
    plain, _ = peaks(net, template, run)
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["model", "flags", "memory", "checkpoint", "promised", "saved"])
    errors = []
    for memory in (int(plain * share) // PAGE * PAGE for share in LIMITS):
        if remedy := advice(binary, model, run, memory):
            plan = remedy["flags"][1]
            network, modules = with_parts(template, plan.split(",")) if ".." in plan else (template, plan)
            os.environ["NULL_DEVICE_BYTES"] = str(memory)
            allocated, _ = peaks(net, network, dataclasses.replace(run, checkpoint=modules))
            out.writerow([name, run.flags(), memory, plan, remedy["saving"], plain - allocated])
            errors.append(abs(remedy["saving"] / (plain - allocated) - 1))
    if not errors:
        sys.exit("no checkpoint plan fits any of the limits")
    print(f"the worst saving is off by {max(errors):.1%}", file=sys.stderr)
    sys.exit(max(errors) > TOLERANCE)


if __name__ == "__main__":
    main()
