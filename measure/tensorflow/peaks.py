"""Measures the rows of a table that have no figure yet, on a CPU, and writes the figures into it.

A row is a network of zoo.py, the flags that describe the run to vramplan, and the peak of live tensors.
"""

import argparse
import csv
import fnmatch
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from zoo import NETS, load_keras

OPTIMIZERS: dict[str, tuple[str, dict[str, Any]]] = {
    "sgd": ("SGD", {}),
    "sgd-momentum": ("SGD", {"momentum": 0.9}),
    "sgd-nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}),
    "adam": ("Adam", {}),
    "adamw": ("AdamW", {}),
    "amsgrad": ("Adam", {"amsgrad": True}),
    "adamax": ("Adamax", {}),
    "nadam": ("Nadam", {}),
    "rmsprop": ("RMSprop", {}),
    "rmsprop-momentum": ("RMSprop", {"momentum": 0.9}),
    "adagrad": ("Adagrad", {}),
    "adadelta": ("Adadelta", {}),
    "lion": ("Lion", {}),
}
LOSSES = {
    "cross-entropy": "categorical_crossentropy",
    "bce": "binary_crossentropy",
    "mse": "mse",
    "l1": "mae",
    "huber": "huber",
    "focal": "binary_focal_crossentropy",
    "dice": "dice",
}
POLICIES = {"fp32": "float32", "amp-fp16": "mixed_float16", "amp-bf16": "mixed_bfloat16"}
ENVIRONMENT = {
    "TF_CPU_ALLOCATOR_USE_BFC": "true",  # the allocator that reports to the profiler
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # As on a GPU: order the step for memory, and give the CPU's own library no fusions. The rest saves time.
    "XLA_FLAGS": "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED --xla_cpu_experimental_ynn_fusion_type= "
    "--xla_backend_optimization_level=0",
}


def parse_flags(flags: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for name in ("--batch", "--accumulate"):
        parser.add_argument(name, type=int)
    for name in ("--fused-optimizer", "--no-xla", "--ema"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--mode", choices=["train", "infer"], default="train")
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="adam")
    parser.add_argument("--loss", choices=LOSSES)
    parser.add_argument("--precision", choices=POLICIES, default="fp32")
    parser.add_argument("--freeze", default="")
    return parser.parse_args(flags.split())


def optimizer(keras: Any, run: argparse.Namespace) -> Any:
    name, options = OPTIMIZERS[run.optimizer]
    extras = {"use_ema": run.ema, "gradient_accumulation_steps": run.accumulate}
    family = keras.optimizers.legacy if run.fused_optimizer else keras.optimizers
    return getattr(family, name)(1e-6, **options, **{key: value for key, value in extras.items() if value})


def measure(name: str, flags: str) -> int:
    """Needs a process of its own."""
    run, version = parse_flags(flags), 3 if name.endswith("_keras3") else 2
    keras = load_keras(version)
    import profiler
    import tensorflow as tf

    keras.mixed_precision.set_global_policy(POLICIES[run.precision])
    net = NETS[name.removesuffix("_keras3")]
    shape = (*[run.size] * (len(net.shape) - 1), net.shape[-1])
    model = net.build(keras, shape)
    for layer in model.layers:
        layer.trainable = not any(fnmatch.fnmatch(layer.name, pattern) for pattern in run.freeze.split(","))
    data = [tf.random.uniform((run.batch, *shape))]
    if run.mode == "train":
        model.compile(optimizer(keras, run), LOSSES[run.loss or net.loss], jit_compile=False)
        data += [tf.random.uniform((run.batch, *output.shape[1:])) for output in model.outputs]

    def step(x: Any, *y: Any) -> Any:
        return model.train_step((x, y if len(y) > 1 else y[0])) if y else model(x, training=False)

    xla = version == 3 and not run.no_xla
    function = tf.function(step, autograph=False, jit_compile=xla)
    concrete = function.get_concrete_function(*data)
    return profiler.xla_peak(function, data) if xla else profiler.tensor_peak(concrete, data)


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
