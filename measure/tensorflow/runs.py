"""Builds the Keras model and the step that a row of a table describes with vramplan's flags."""

import argparse
import fnmatch
import re
from collections.abc import Callable
from typing import Any

from zoo import NETS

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
    "ctc": "ctc",
}
POLICIES = {"fp32": "float32", "amp-fp16": "mixed_float16", "amp-bf16": "mixed_bfloat16"}


def parse_flags(flags: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for name in ("--batch", "--accumulate"):
        parser.add_argument(name, type=int)
    for name in ("--fused-optimizer", "--no-xla", "--ema", "--sparse-labels"):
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


def build(keras: Any, name: str, run: argparse.Namespace) -> tuple[Any, list[Any]]:
    """The model, compiled if it is trained, and the specs of its input and its labels."""
    import tensorflow as tf

    keras.mixed_precision.set_global_policy(POLICIES[run.precision])
    net = NETS[name]
    shape = (*[run.size] * (len(net.shape) - 1), net.shape[-1])
    model = net.build(keras, shape)
    for layer in model.layers:
        layer.trainable = not any(fnmatch.fnmatch(layer.name, pattern) for pattern in run.freeze.split(","))
    specs = [tf.TensorSpec((run.batch, *model.inputs[0].shape[1:]))]
    if run.mode == "train":
        loss = LOSSES[run.loss or net.loss]
        model.compile(optimizer(keras, run), f"sparse_{loss}" if run.sparse_labels else loss, jit_compile=False)
        end = -1 if run.sparse_labels else None
        labels = [(output.shape[1] // 2,) if loss == "ctc" else output.shape[1:end] for output in model.outputs]
        specs += [tf.TensorSpec((run.batch, *shape)) for shape in labels]
    return model, specs


def step_of(model: Any) -> Callable[..., Any]:
    def step(x: Any, *y: Any) -> Any:
        return model.train_step((x, y if len(y) > 1 else y[0])) if y else model(x, training=False)

    return step


def program_name(name: str, flags: str) -> str:
    return re.sub(r"[^\w.]+", "-", f"{name} {flags}").replace(".", "_")
