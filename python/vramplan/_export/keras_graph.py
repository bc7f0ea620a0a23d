"""Writes a model of Keras's own layers straight to ONNX.

tf2onnx takes many seconds and several copies of the weights, and drops Dropout and fresh biases. This reads
only the layers' settings. It keeps to tf2onnx's names and layouts, by which the program knows a Keras file.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import onnx
from onnx import helper

from . import weights

OPSET = 17


class Unsupported(Exception):
    """The model needs tracing."""


@dataclass(frozen=True)
class Value:
    name: str
    rank: int
    channels_first: bool = False


class Writer:
    def __init__(self, version: int) -> None:
        self.version = version
        self.nodes: list[Any] = []
        self.initializers: dict[str, Any] = {}
        self.scope = ""
        self._names: set[str] = set()

    def _fresh(self, name: str) -> str:
        """A layer that is called twice gives two nodes of a name."""
        unique = name if name not in self._names else f"{name}_{len(self._names)}"
        self._names.add(unique)
        return unique

    def node(self, op: str, x: Value, *operands: str, named: str = "", **attributes: Any) -> Value:
        """Adds an operator of the current layer, whose result has the rank and the layout of `x`."""
        name = self._fresh(f"{self.scope}/{named or op}")
        # tf2onnx leaves `BiasAdd` in a name only if it has kept the biases.
        result = self._fresh(f"{self.scope}/BiasAdd:0" if op in ("Conv", "ConvTranspose", "Gemm") else f"{name}:0")
        self.nodes.append(helper.make_node(op, [x.name, *operands], [result], name, **attributes))
        return replace(x, name=result)

    def weight(self, role: str, *shape: int) -> str:
        name = f"{self.scope}/{role}"
        self.initializers[name] = weights.absent(name, shape)
        return name

    def constant(self, value: float | list[float] | list[int], data_type: int = onnx.TensorProto.FLOAT) -> str:
        name = f"const__{len(self.initializers)}"
        shape, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
        self.initializers[name] = helper.make_tensor(name, data_type, shape, values)
        return name

    def integers(self, values: list[int]) -> str:
        return self.constant(values, onnx.TensorProto.INT64)

    def laid_out(self, x: Value, channels_first: bool) -> Value:
        if x.channels_first == channels_first or x.rank < 3:
            return x
        inner = list(range(1, x.rank))
        order = [0, *inner[-1:], *inner[:-1]] if channels_first else [0, *inner[1:], 1]
        # Two underscores and a number mark a node that never ran.
        name = f"Transpose__{len(self.nodes)}"
        self.nodes.append(helper.make_node("Transpose", [x.name], [f"{name}:0"], name, perm=order))
        return Value(f"{name}:0", x.rank, channels_first)


def listed(tensors: Any) -> list[Any]:
    if isinstance(tensors, dict):
        return listed([tensors[key] for key in sorted(tensors)])
    return [each for part in tensors for each in listed(part)] if isinstance(tensors, (list, tuple)) else [tensors]


def _functional(model: Any) -> Any:
    """The graph of layers behind a model, if its `call` is Keras's own."""
    graph = getattr(model, "_functional", None) or model
    is_plain = type(model).call.__module__.split(".")[0] in ("keras", "tf_keras")
    if not is_plain or not getattr(graph, "_nodes_by_depth", None):
        raise Unsupported(f"{model.name} is not a graph of layers")
    return graph


def _run(writer: Writer, model: Any, inputs: list[Value], scope: str) -> list[Value]:
    from .keras_layers import apply

    graph = _functional(model)
    values = {id(tensor): value for tensor, value in zip(graph.inputs, inputs)}
    for depth in sorted(graph._nodes_by_depth, reverse=True):
        for node in graph._nodes_by_depth[depth]:
            layer = node.operation if writer.version == 3 else node.layer
            if node.is_input:
                continue
            tensors = node.input_tensors if writer.version == 3 else node.keras_inputs
            operands, results = [values[id(tensor)] for tensor in tensors], listed(node.outputs)
            if hasattr(layer, "layers"):
                made = _run(writer, layer, operands, f"{scope}/{layer.name}")
            else:
                writer.scope = f"{scope}/{layer.name}"
                made = [apply(writer, layer, operands, [tuple(tensor.shape) for tensor in tensors], results[0].shape)]
            values |= {id(tensor): value for tensor, value in zip(results, made)}
    return [values[id(tensor)] for tensor in graph.outputs]


def write(model: Any, version: int) -> bytes:
    writer, tensors = Writer(version), _functional(model).inputs
    inputs = [Value(tensor._keras_history[0].name, len(tensor.shape)) for tensor in tensors]
    declared = []
    for value, tensor in zip(inputs, tensors):
        if "float" not in str(tensor.dtype):
            raise Unsupported(f"{value.name} is not of a floating-point type")
        shape = ["batch", *(length or f"{value.name}_{axis}" for axis, length in enumerate(tensor.shape[1:]))]
        declared.append(helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, shape))
    results = [writer.laid_out(value, channels_first=False) for value in _run(writer, model, inputs, "model")]
    outputs = [helper.make_tensor_value_info(each.name, onnx.TensorProto.FLOAT, [None] * each.rank) for each in results]
    graph = helper.make_graph(writer.nodes, model.name, declared, outputs, list(writer.initializers.values()))
    proto = helper.make_model(graph, producer_name="vramplan.keras", opset_imports=[helper.make_opsetid("", OPSET)])
    return bytes(proto.SerializeToString())
