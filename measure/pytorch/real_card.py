"""Measures PyTorch on a real card, each run in a process of its own, and prints CSV.

usage: real_card.py {peaks,benchmark,compiled,overhead,limits} [--workers N] [NAME ...]

peaks      The usual runs, in each precision and layout.
benchmark  With cudnn.benchmark, whose trials take what is free. Use one worker.
compiled   Under torch.compile.
overhead   What the process holds outside the allocator. Use one worker.
limits     The largest batch that runs, and the next, on the whole card or with only --free GiB of it left.
"""

import argparse
import csv
import dataclasses
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed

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


def gets_through(name: str, run: Run, free: int) -> bool:
    try:
        if free:
            # Memory that PyTorch does not know of, like another process's.
            from cupy.cuda import runtime

            runtime.malloc(torch.cuda.mem_get_info()[1] - free)
        measure(name, run)
    except RuntimeError as error:
        # Libraries that allocate for themselves report a full card in their own words.
        if not any(words in str(error) for words in ("out of memory", "ALLOC", "CUDNN_STATUS", "unable to find an engine")):
            raise
        return False
    return True


def fresh_processes(workers: int) -> ProcessPoolExecutor:
    """cuDNN's plans and cuBLAS's workspaces last as long as a process, so no two runs share one."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or else an import could start CUDA before the fork
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch._dynamo", "loop", "zoo"])
    return ProcessPoolExecutor(workers, context, max_tasks_per_child=1)


def each_run(task: Callable[[str, Run], object], jobs: Iterable[tuple[str, Run]], workers: int) -> Iterator[object]:
    with fresh_processes(workers) as pool:
        futures = {pool.submit(task, *job): job for job in jobs}
        for future in as_completed(futures):
            if error := future.exception():
                print(f"{futures[future][0]} {futures[future][1].flags()}: {error!r:.300}", file=sys.stderr)
            else:
                yield future.result()


def limit(name: str, run: Run, free: int) -> Row:
    """Bisects to within 1%, from a bracket around the straight line through two small batches."""
    with fresh_processes(1) as pool:
        small, double = (
            int(str(pool.submit(measure, name, dataclasses.replace(run, batch=batch)).result()["allocated"]))
            for batch in (run.batch, 2 * run.batch)
        )
        room = free or pool.submit(total_memory).result()
        line = run.batch + (room - small) * run.batch // (double - small)
        ran, failed = 0, 0
        batch = max(line * 93 // 100, 1)
        while not (ran and failed) or failed - ran > max(1, ran // 100):
            if pool.submit(gets_through, name, dataclasses.replace(run, batch=batch), free).result():
                ran = batch
            else:
                failed = batch
            stride = max(line // 14, 1)
            batch = (ran + failed) // 2 if ran and failed else ran + stride if ran else failed - stride
            if batch < 1:
                break
    flags = run.flags().removeprefix(f"--batch {run.batch} ")
    return {"model": name, "flags": flags, "free": free or "", "ran": ran, "failed": failed}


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
    args = parser.parse_intermixed_args()
    runs = variants if args.what == "peaks" else pair
    jobs = [(name, run) for name in args.names or REAL_CARD for run in runs(REAL_CARD[name])]
    if args.what == "benchmark":
        jobs = [(name, dataclasses.replace(run, cudnn_benchmark=True)) for name, run in jobs]
    if args.what == "limits":
        print_rows(limit(name, run, args.free << 30) for name, run in jobs)
    else:
        task = {"compiled": measure_compiled, "overhead": measure_overhead}.get(args.what, measure)
        print_rows(each_run(task, jobs, args.workers))


if __name__ == "__main__":
    main()
