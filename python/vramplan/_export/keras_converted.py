"""The last resort: tf2onnx knows more operations, but takes seconds, copies the weights, and loses layers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .._errors import ExportError
from . import require, weights
from .keras_forward import Spec, as_argument
from .keras_graph import listed, note

OPSET = 17


def of_model(model: Any, specs: list[Spec], facts: dict[str, Any]) -> bytes:
    proto = _convert(lambda *x: model(as_argument(model, list(x)), training=False), specs)
    note(proto, facts)
    return weights.stripped(proto)


def of_saved_model(path: Path) -> bytes:
    """The function that a SavedModel serves. Loading it runs no Python."""
    import tensorflow as tf

    with tf.device("CPU"):
        loaded = tf.saved_model.load(str(path))
    if not loaded.signatures:
        raise ExportError(f"{path} has no signature to serve; save it with model.export")
    served = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()))
    inputs = served.structured_input_signature[1]
    specs = [Spec(name, tuple(spec.shape), spec.dtype.name) for name, spec in inputs.items()]
    return weights.stripped(_convert(lambda *x: served(**dict(zip(inputs, x))), specs))


def _convert(function: Any, specs: list[Spec]) -> Any:
    require("tf2onnx", "keras")
    import tensorflow as tf
    import tf2onnx

    signature = [tf.TensorSpec(spec.shape, spec.dtype, spec.name) for spec in specs]
    with tf.device("CPU"):
        return tf2onnx.convert.from_function(tf.function(function, autograph=False), signature, opset=OPSET)[0]


def frozen(model: Any, prefix: str = "") -> list[str]:
    names = []
    for layer in model.layers:
        if hasattr(layer, "layers") and layer.trainable_weights:
            names += frozen(layer, f"{prefix}{layer.name}/")
        elif layer.weights and not layer.trainable_weights:
            names.append(prefix + layer.name)
    return names


def before_dropout(model: Any, prefix: str = "") -> list[str]:
    """The layers whose result goes to a Dropout, which tf2onnx leaves out."""
    names = []
    for layer in model.layers:
        if hasattr(layer, "layers"):
            names += before_dropout(layer, f"{prefix}{layer.name}/")
        elif "Dropout" in type(layer).__name__ and getattr(layer, "rate", None):
            sources = (tensor for node in layer._inbound_nodes for tensor in listed(node.input_tensors))
            names += [prefix + tensor._keras_history[0].name for tensor in sources]
    return list(dict.fromkeys(names))
