"""Weights as shapes alone, in the form that `vramplan strip` leaves them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import onnx

# Smaller tensors may be sizes, scales or the constants of an activation, whose values matter.
MOST_KEPT_ELEMENTS = 64
FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE)


def absent(name: str, shape: Sequence[int], data_type: int = onnx.TensorProto.FLOAT) -> Any:
    """An initializer whose data is in a file that is never written."""
    tensor = onnx.TensorProto(name=name, dims=shape, data_type=data_type, data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights.bin")
    return tensor


def stripped(model: Any) -> bytes:
    """The file, without its large tensors and without the paths of the user's source files."""
    graph = model.graph
    constants = [attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t")]
    for tensor in [*graph.initializer, *constants]:
        if tensor.data_type in FLOATS and math.prod(tensor.dims) > MOST_KEPT_ELEMENTS:
            tensor.CopyFrom(absent(tensor.name, tensor.dims, tensor.data_type))
    for node in graph.node:
        node.ClearField("doc_string")
        for entry in [entry for entry in getattr(node, "metadata_props", []) if entry.key.endswith("stack_trace")]:
            node.metadata_props.remove(entry)
    return bytes(model.SerializeToString())
