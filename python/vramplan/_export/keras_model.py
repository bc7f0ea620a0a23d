"""Exports a Keras 2 or Keras 3 model, with what `compile` has told it."""

from __future__ import annotations

import sys
from typing import Any

from .._errors import ExportError
from .._options import axes
from . import Graph, first_line, keras_graph, require, weights

PRECISIONS = {"mixed_float16": "amp-fp16", "mixed_bfloat16": "amp-bf16", "float16": "fp16", "bfloat16": "bf16"}
OPTIMIZERS = ("sgd", "adam", "adamw", "adamax", "nadam", "rmsprop", "adagrad", "adadelta", "lion")
# The first word that is in a loss's name decides.
LOSSES = {
    "focal": "focal",
    "binarycrossentropy": "bce",
    "bce": "bce",
    "crossentropy": "cross-entropy",
    "squarederror": "mse",
    "mse": "mse",
    "absoluteerror": "l1",
    "mae": "l1",
    "huber": "huber",
    "dice": "dice",
    "tversky": "dice",
}


def export(model: Any, given: dict[str, Any]) -> Graph:
    version = 3 if hasattr(model, "supports_jit") else 2
    backend = sys.modules["keras"].backend.backend() if version == 3 else "tensorflow"
    if backend != "tensorflow" and not given.get("framework"):
        raise ExportError(
            f"Keras runs on {backend} here; framework='tensorflow' predicts the model as TensorFlow would run it"
        )
    options = _options(model, version, given)
    try:
        onnx = keras_graph.write(model, version)
    except keras_graph.Unsupported as reason:
        onnx = _convert(model, given, reason)
        options["dropout"] = _before_dropout(model)
    return Graph(model.name, onnx, options)


def _options(model: Any, version: int, given: dict[str, Any]) -> dict[str, Any]:
    layers = [layer for layer in model._flatten_layers() if layer.weights]
    policies = (PRECISIONS.get(layer.dtype_policy.name) for layer in layers)
    options = {"keras": version, "precision": next(filter(None, policies), None), "freeze": _frozen(model)}
    optimizer = getattr(model, "optimizer", None)
    if optimizer is None:
        return options
    if not given.get("optimizer"):
        options |= _optimizer(getattr(optimizer, "inner_optimizer", optimizer))
    return options | {"loss": _loss(model.loss), "no_xla": version == 3 and _is_without_xla(model)}


def _optimizer(optimizer: Any) -> dict[str, Any]:
    """An optimizer that the program doesn't know is left at its default, which the report states."""
    names = (kind.__name__.lower() for kind in type(optimizer).__mro__)
    name, settings = next((name for name in names if name in OPTIMIZERS), None), optimizer.get_config()
    if name in ("sgd", "rmsprop") and settings.get("momentum"):
        name += "-nesterov" if settings.get("nesterov") else "-momentum"
    elif settings.get("amsgrad"):
        name = "amsgrad"
    return {
        "optimizer": name,
        "fused_optimizer": any(kind.__name__ == "OptimizerV2" for kind in type(optimizer).__mro__),
        "ema": bool(settings.get("use_ema")),
        "accumulate": settings.get("gradient_accumulation_steps"),
    }


def _loss(loss: Any) -> str | None:
    if isinstance(loss, (dict, list, tuple)):
        return next(filter(None, map(_loss, loss.values() if isinstance(loss, dict) else loss)), None)
    name = (loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)).lower().replace("_", "")
    return next((choice for word, choice in LOSSES.items() if word in name), None)


def _is_without_xla(model: Any) -> bool:
    """Without a GPU `compile` turns XLA off by itself, which says nothing about the run that is planned."""
    if model.run_eagerly or not all(layer.supports_jit for layer in model._flatten_layers()):
        return True
    tensorflow = sys.modules.get("tensorflow")
    return not model.jit_compile and bool(tensorflow and tensorflow.config.list_physical_devices("GPU"))


def _frozen(model: Any, prefix: str = "") -> list[str]:
    names = []
    for layer in model.layers:
        if hasattr(layer, "layers") and layer.trainable_weights:
            names += _frozen(layer, f"{prefix}{layer.name}/")
        elif layer.weights and not layer.trainable_weights:
            names.append(prefix + layer.name)
    return names


def _before_dropout(model: Any, prefix: str = "") -> list[str]:
    """The layers whose result goes to a Dropout, which tf2onnx leaves out."""
    names = []
    for layer in model.layers:
        if hasattr(layer, "layers"):
            names += _before_dropout(layer, f"{prefix}{layer.name}/")
        elif "Dropout" in type(layer).__name__ and getattr(layer, "rate", None):
            sources = (tensor for node in layer._inbound_nodes for tensor in keras_graph.listed(node.input_tensors))
            names += [prefix + tensor._keras_history[0].name for tensor in sources]
    return list(dict.fromkeys(names))


def _convert(model: Any, given: dict[str, Any], reason: Exception) -> bytes:
    """For layers of the user's own: traces the model with TensorFlow, and converts that with tf2onnx."""
    require("tf2onnx", "keras")
    import tensorflow as tf
    import tf2onnx

    inputs = getattr(model, "inputs", None) or []
    specs = [tf.TensorSpec((None, *each.shape[1:]), each.dtype, f"input_{n}") for n, each in enumerate(inputs)]
    if given.get("input"):
        specs = [tf.TensorSpec((None, *axes(shape)[1:]), tf.float32, name) for name, shape in given["input"].items()]
    if not specs or not model.built:
        raise ExportError(
            f"{model.name} does not know its input: start it with keras.Input, "
            "or call it once and give input={'x': (8, 224, 224, 3)}"
        )
    try:
        with tf.device("CPU"):
            call = tf.function(lambda *x: model(list(x) if len(x) > 1 else x[0], training=False), autograph=False)
            return weights.stripped(tf2onnx.convert.from_function(call, specs, opset=keras_graph.OPSET)[0])
    except Exception as error:  # Whatever the user's `call` raises.
        raise ExportError(f"cannot export {model.name} ({reason}): {first_line(error)}") from error
