"""Reads ONNX Runtime's arena from its own profile, each run in a process of its own, and prints CSV.

usage: arena.py CASES.csv MODELS_DIR [--cpu] [--workers N] [--profiles DIR]

CASES.csv has the columns `model`, `flags`, which are vramplan's, and `capacity`, the size of the null device if it is
limited. Run it under `dryrun`, or without on a real card, where one worker also measures what the process holds
`outside` the arena. With --cpu the arena holds neither the weights nor the input, and it takes basic optimisations to
keep out the CPU's own blocked layout.
"""

import argparse
import csv
import json
import multiprocessing
import os
import shlex
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

RUNS = 3
FLAGS = argparse.ArgumentParser()
FLAGS.add_argument("--batch", type=int, default=1)
FLAGS.add_argument("--size", default="")
FLAGS.add_argument("--memory", type=int)
FLAGS.add_argument("--graph-optimization", default="all")
FLAGS.add_argument("--exact-arena", action="store_true")
FLAGS.add_argument("--no-memory-pattern", action="store_true")
FLAGS.add_argument("--weights-outside-arena", action="store_true")


def with_weights(path: Path) -> bytes:
    """Each missing weight becomes zeros and one number of its own, so that no two are merged."""
    model = onnx.load(path, load_external_data=False)
    constants = [a.t for node in model.graph.node for a in node.attribute if a.HasField("t")]
    for index, tensor in enumerate([*model.graph.initializer, *constants]):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            values = np.zeros(tensor.dims, onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type))
            values.flat[:1] = 1e-3 * (index + 1) if values.dtype.kind == "f" else index % 127
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return bytes(model.SerializeToString())


def open_session(model: Path, flags: argparse.Namespace, on_cpu: bool, folder: str) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_pattern = not flags.no_memory_pattern
    if flags.weights_outside_arena:
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    if flags.graph_optimization == "basic":
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    if on_cpu:
        # The CPU's kernels would otherwise keep packed copies of their weights in the arena.
        options.add_session_config_entry("session.disable_prepacking", "1")
        return ort.InferenceSession(with_weights(model), options, providers=["CPUExecutionProvider"])
    if "NULL_DEVICE" not in os.environ:
        ort.preload_dlls()
    cuda = {"arena_extend_strategy": "kSameAsRequested" if flags.exact_arena else "kNextPowerOfTwo"}
    cuda |= {"gpu_mem_limit": str(flags.memory)} if flags.memory else {}
    session = ort.InferenceSession(with_weights(model), options, [("CUDAExecutionProvider", cuda)], enable_fallback=0)
    if "CUDAExecutionProvider" not in session.get_providers():
        raise RuntimeError("this ONNX Runtime has no working CUDA provider")
    return session


def feed(session: ort.InferenceSession, flags: argparse.Namespace) -> dict[str, Any]:
    (image,) = session.get_inputs()
    size = iter(map(int, filter(None, flags.size.split("x"))))
    spatial = range(1, len(image.shape) - 1) if image.shape[-1] in (1, 3) else range(2, len(image.shape))
    shape = [next(size, dim) if axis in spatial else dim for axis, dim in enumerate(image.shape)]
    return {image.name: np.zeros((flags.batch, *shape[1:]), "float16" if "16" in image.type else "float32")}


def used_on_card() -> int:
    import pynvml

    pynvml.nvmlInit()
    return int(pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used)


def measure(case: dict[str, str], args: argparse.Namespace) -> dict[str, object]:
    flags = FLAGS.parse_args(shlex.split(case["flags"]))
    row: dict[str, object] = {"model": case["model"], "flags": case["flags"], "capacity": case["capacity"]}
    if case["capacity"]:
        os.environ["NULL_DEVICE_BYTES"] = case["capacity"]
    with tempfile.TemporaryDirectory() as folder:
        try:
            session = open_session(args.models / case["model"], flags, args.cpu, folder)
            for _ in range(RUNS):
                session.run(None, feed(session, flags))
        except Exception as error:
            print(f"{case['model']} {case['flags']}: {error!r:.400}", file=sys.stderr)
            is_full = any(words in str(error) for words in ("Available memory of", "Failed to allocate memory"))
            return row | {"outcome": "oom" if is_full else "error"}
        used = used_on_card() if args.workers == 1 and not args.cpu and "NULL_DEVICE" not in os.environ else None
        profile = session.end_profiling()
        if args.profiles:
            shutil.copy(profile, args.profiles / f"{Path(case['model']).name}{case['flags'].replace(' ', '')}.json")
        events = json.loads(Path(profile).read_text())
    provider = "CPUExecutionProvider" if args.cpu else "CUDAExecutionProvider"
    nodes = [e["args"] for e in events if "mem_arena_held" in e.get("args", {}) and e["args"]["provider"] == provider]
    first = nodes[: len(nodes) // RUNS]
    held = max(int(node["mem_arena_held"]) for node in nodes)
    return row | {
        "outcome": "ran",
        "live": max(int(node["mem_bytes_requested_in_use"]) for node in first),
        "in_use": max(int(node["mem_in_use_peak"]) for node in nodes),
        "held_after_one_run": max(int(node["mem_arena_held"]) for node in first),
        "held": held,
        "outside": "" if used is None else used - held,
    }


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--profiles", type=Path)
    args = parser.parse_args()
    cases = list(csv.DictReader(args.cases.read_text().splitlines()))
    fields = ["model", "flags", "capacity", "outcome", "live", "in_use", "held_after_one_run", "held", "outside"]
    out = csv.DictWriter(sys.stdout, fields, lineterminator="\n")
    out.writeheader()
    with multiprocessing.get_context("fork").Pool(args.workers, maxtasksperchild=1) as pool:
        for row in pool.imap(partial(measure, args=args), cases):
            out.writerow(row)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
