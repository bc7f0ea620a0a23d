"""Measures PyTorch on a real card, each run in a process of its own, and prints CSV.

usage: real_card.py {peaks,benchmark,compiled,overhead,limits} [--workers N] [NAME ...]

peaks      The usual runs, in each precision and layout.
benchmark  With cudnn.benchmark, whose trials take what is free. Use one worker.
compiled   Under torch.compile.
overhead   What the process holds outside the allocator. Use one worker.
limits     The largest batch that runs, and the next, on the whole card or with only --free GiB of it left.
           --memory GiB limits the allocator instead, so that several workers can share the card.

--set changes every run, as in --set '{"batch": 248, "cudnn_benchmark": true}'.
"""

import argparse
import csv
import dataclasses
import json
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import Any

import torch
from loop import Run, loop
from peaks import spelled
from zoo import REAL_CARD, Net

Row = dict[str, object]


def usual_run(net: Net) -> Run:
    return Run(net.batch, spelled(net.shape[1:]), loss=net.loss)


def variants(net: Net) -> Iterator[Run]:
    usual = usual_run(net)
    yield usual
    yield dataclasses.replace(usual, batch=net.batch * 3, precision="amp-bf16", optimizer="adamw")
    yield dataclasses.replace(usual, precision="bf16", optimizer="sgd-momentum")
    yield dataclasses.replace(usual, mode="infer")
    if net.other_size:
        yield dataclasses.replace(usual, size=spelled(net.other_size), precision="amp-fp16")
    if len(net.shape) > 2:
        yield dataclasses.replace(usual, batch=net.batch * 2, precision="amp-fp16", channels_last=True)


def pair(net: Net) -> Iterator[Run]:
    yield usual_run(net)
    yield dataclasses.replace(usual_run(net), batch=net.batch * 3, precision="amp-bf16", optimizer="adamw")


def measure(name: str, run: Run, compiled: bool = False) -> Row:
    """The peaks of the whole run, and those from the third step on, when tuning and compiling are over."""
    warnings.simplefilter("ignore")
    net = REAL_CARD[name]
    early = [0, 0]

    def after_step(step: int) -> None:
        if step == 2:
            early[:] = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
            torch.cuda.reset_peak_memory_stats()

    loop(net.build().to("meta"), net.shape[0], run, compiled, after_step)
    torch.cuda.synchronize()
    allocated, reserved = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    return {
        "model": name,
        "flags": run.flags(),
        "allocated": max(allocated, early[0]),
        "reserved": max(reserved, early[1]),
        "steady_allocated": allocated,
        "steady_reserved": reserved,
        # Above 0, the card was full at some point, so the peaks are not those of a run with room.
        "retries": torch.cuda.memory_stats()["num_alloc_retries"],
    }


def measure_compiled(name: str, run: Run) -> Row:
    return measure(name, run, compiled=True)


def held_outside_allocator() -> int:
    free, total = torch.cuda.mem_get_info()
    return int(total - free - torch.cuda.memory_reserved())


def measure_overhead(name: str, run: Run) -> Row:
    torch.zeros(1, device="cuda")
    idle = held_outside_allocator()
    measure(name, run)
    working = held_outside_allocator()
    torch.distributed.init_process_group("nccl", rank=0, world_size=1, store=torch.distributed.HashStore())
    torch.distributed.all_reduce(torch.zeros(1 << 20, device="cuda"))
    torch.cuda.synchronize()
    row = {"cuda_total": torch.cuda.mem_get_info()[1], "idle": idle, "working": working}
    return {"model": name, "flags": run.flags(), **row, "with_nccl_for_one_rank": held_outside_allocator()}


def gets_through(name: str, run: Run, free: int, memory: int) -> bool:
    try:
        if memory:
            torch.cuda.set_per_process_memory_fraction(memory / total_memory())
        if free:
            # Memory that PyTorch does not know of, like another process's.
            from cupy.cuda import runtime

            runtime.malloc(torch.cuda.mem_get_info()[1] - free)
        measure(name, run)
    except RuntimeError as error:
        # Libraries that allocate for themselves report a full card in their own words.
        if not any(
            words in str(error) for words in ("out of memory", "ALLOC", "CUDNN_STATUS", "unable to find an engine")
        ):
            raise
        return False
    return True


def in_fresh_process(task: Callable[..., Any], *arguments: object) -> Any:
    """cuDNN's plans and cuBLAS's workspaces last as long as a process, so no two runs share one."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or else an import could start CUDA before the fork
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo", "loop", "zoo"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(task, *arguments).result()


def each_run(task: Callable[[str, Run], object], jobs: Iterable[tuple[str, Run]], workers: int) -> Iterator[object]:
    with ThreadPoolExecutor(workers) as threads:
        futures = {threads.submit(in_fresh_process, task, *job): job for job in jobs}
        for future in as_completed(futures):
            if error := future.exception():
                print(f"{futures[future][0]} {futures[future][1].flags()}: {error!r:.300}", file=sys.stderr)
            else:
                yield future.result()


def limit(name: str, run: Run, free: int, memory: int) -> Row:
    """Bisects to within 1%, from a bracket around the straight line through two small batches."""
    small, double = (
        in_fresh_process(measure, name, dataclasses.replace(run, batch=batch))["allocated"]
        for batch in (run.batch, 2 * run.batch)
    )
    room = free or memory or in_fresh_process(total_memory)
    line = run.batch + (room - small) * run.batch // (double - small)
    ran, failed = 0, 0
    batch = max(line * 93 // 100, 1)
    while batch > 0 and (not (ran and failed) or failed - ran > max(1, ran // 100)):
        if in_fresh_process(gets_through, name, dataclasses.replace(run, batch=batch), free, memory):
            ran = batch
        else:
            failed = batch
        stride = max(line // 14, 1)
        batch = (ran + failed) // 2 if ran and failed else ran + stride if ran else failed - stride
    flags = run.flags().removeprefix(f"--batch {run.batch} ")
    return {"model": name, "flags": flags, "free": free or "", "memory": memory or "", "ran": ran, "failed": failed}


def total_memory() -> int:
    return int(torch.cuda.mem_get_info()[1])


def print_rows(rows: Iterable[object]) -> None:
    out = csv.writer(sys.stdout, lineterminator="\n")
    for index, row in enumerate(rows):
        assert isinstance(row, dict)
        out.writerows([list(row), row.values()] if index == 0 else [row.values()])
        sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("what", choices=["peaks", "benchmark", "compiled", "overhead", "limits"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--free", type=int, default=0)
    parser.add_argument("--memory", type=int, default=0)
    parser.add_argument("--set", type=json.loads, default={})
    args = parser.parse_intermixed_args()
    runs = variants if args.what == "peaks" else pair
    jobs = [(name, run) for name in args.names or REAL_CARD for run in runs(REAL_CARD[name])]
    jobs = list(dict.fromkeys((name, dataclasses.replace(run, **args.set)) for name, run in jobs))
    if args.what == "benchmark":
        jobs = [(name, dataclasses.replace(run, cudnn_benchmark=True)) for name, run in jobs]
    if args.what == "limits":
        with ThreadPoolExecutor(args.workers) as threads:
            print_rows(threads.map(lambda job: limit(job[0], job[1], args.free << 30, args.memory << 30), jobs))
    else:
        task = {"compiled": measure_compiled, "overhead": measure_overhead}.get(args.what, measure)
        print_rows(each_run(task, jobs, args.workers))


if __name__ == "__main__":
    main()
