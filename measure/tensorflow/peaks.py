"""Measures the rows of a table that have no figure yet, on a CPU, and writes the figures into it.

A row is a network of zoo.py, the flags that describe the run to vramplan, and the peak of live tensors.
"""

import argparse
import csv
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from runs import build, parse_flags, step_of
from zoo import load_keras

ENVIRONMENT = {
    "TF_CPU_ALLOCATOR_USE_BFC": "true",  # the allocator that reports to the profiler
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


def measure(name: str, flags: str) -> int:
    """Needs a process of its own."""
    run, version = parse_flags(flags), 3 if name.endswith("_keras3") else 2
    keras = load_keras(version)
    import profiler
    import tensorflow as tf

    model, specs = build(keras, name.removesuffix("_keras3"), run)
    data = [tf.random.uniform(spec.shape) for spec in specs]
    return profiler.tensor_peak(tf.function(step_of(model), autograph=False).get_concrete_function(*data), data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    table = parser.parse_args().table
    rows = list(csv.reader(table.read_text().splitlines()))
    os.environ.update(ENVIRONMENT)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow"])
    for row in rows:
        if row[2]:
            continue
        with ProcessPoolExecutor(1, context) as process:
            row[2] = str(process.submit(measure, row[0], row[1]).result())
        print(*row, flush=True)
        with table.open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
