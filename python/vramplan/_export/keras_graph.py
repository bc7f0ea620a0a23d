"""The ONNX file that stands for a Keras model: operators, the shapes of the weights, and what only the object knows.

docs/keras.md describes the format. A node is named after its layer, with a slash and a part of its own.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import onnx
from onnx import helper

from . import weights

OPSET = 21
FORMAT = 1
METADATA_KEY = "vramplan.keras"

Role = Literal["layout", "stop-gradient", "moving-statistics", "loop", "loop-with-dropout", "conv-lstm"]
"""What a node stands for, where its operator does not say."""


class Unsupported(Exception):
    """There is no rule for a layer or an operation. The message names it."""


class Unbuilt(Exception):
    """A layer has yet to make its weights, which would change the model and fill memory."""


@dataclass(frozen=True)
class Value:
    name: str
    rank: int
    channels_first: bool = False


@dataclass(frozen=True)
class Weight:
    layer: str
    variables: Sequence[Any]
    """The Keras variables that it stands for, which may be all of its layer's."""
    is_parameter: bool


class Writer:
    def __init__(self) -> None:
        self.layer = ""
        """The path of the layer that the next nodes belong to."""
        self.weights: dict[str, Weight] = {}
        self._inputs: list[Any] = []
        self._nodes: list[Any] = []
        self._initializers: dict[str, Any] = {}
        self._roles: dict[str, Role] = {}
        self._names: set[str] = set()
        self._weight_names: dict[tuple[int, str], str] = {}

    def _fresh(self, name: str) -> str:
        unique = name if name not in self._names else f"{name}_{len(self._names)}"
        self._names.add(unique)
        return unique

    def input(self, name: str, shape: Sequence[int | None], dtype: str) -> Value:
        name = self._fresh(name)
        axes = ["batch", *(length or f"{name}_{axis}" for axis, length in enumerate(shape[1:]))]
        self._inputs.append(helper.make_tensor_value_info(name, element_type(dtype), axes))
        return Value(name, len(shape))

    def node(self, op: str, x: Value, *operands: str, role: Role | None = None, **attributes: Any) -> Value:
        """Adds an operator whose result has the rank and the layout of `x`."""
        [result] = self.several(op, [x.name, *operands], 1, role=role, **attributes)
        return replace(x, name=result)

    def several(
        self, op: str, operands: Sequence[str], count: int, role: Role | None = None, **attributes: Any
    ) -> list[str]:
        """Adds an operator with `count` results, and returns their names."""
        name = self._fresh(f"{self.layer}/{op}")
        results = [f"{name}:{index}" for index in range(count)]
        self._nodes.append(helper.make_node(op, operands, results, name, **attributes))
        if role:
            self._roles[name] = role
        return results

    def weight(self, owner: Any, role: str, shape: Sequence[int], variables: Sequence[Any], is_parameter: bool) -> str:
        """A layer that is called twice gets the same weight twice."""
        if (key := (id(owner), role)) not in self._weight_names:
            name = self._weight_names[key] = self._fresh(f"{self.layer}/{role}")
            self._initializers[name] = weights.absent(name, shape)
            self.weights[name] = Weight(self.layer, variables, is_parameter)
        return self._weight_names[key]

    def tensor(self, shape: Sequence[int], values: Sequence[Any] | None, data_type: int) -> str:
        """A constant. Only the values of a small one matter."""
        name = self._fresh("constant")
        self._initializers[name] = (
            weights.absent(name, shape, data_type)
            if values is None
            else helper.make_tensor(name, data_type, shape, values)
        )
        return name

    def constant(self, value: float | list[float]) -> str:
        shape, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
        return self.tensor(shape, values, onnx.TensorProto.FLOAT)

    def integers(self, value: int | Sequence[int]) -> str:
        shape, values = ([], [value]) if isinstance(value, int) else ([len(value)], list(value))
        return self.tensor(shape, values, onnx.TensorProto.INT64)

    def shape(self, x: Value, start: int = 0, end: int | None = None) -> Value:
        """The lengths of some axes of `x`, in the order in which it is laid out."""
        whole = self.node("Shape", x)
        bounds = [self.integers([start]), self.integers([x.rank if end is None else end])]
        return Value(self.node("Slice", whole, *bounds).name, 1)

    def permuted(self, x: Value, order: Sequence[int]) -> Value:
        """The axes in the order that an ONNX operator wants, which costs TensorFlow nothing."""
        return self.node("Transpose", x, role="layout", perm=order)

    def laid_out(self, x: Value, channels_first: bool) -> Value:
        if x.channels_first == channels_first or x.rank < 3:
            return x
        inner = list(range(1, x.rank))
        order = [0, *inner[-1:], *inner[:-1]] if channels_first else [0, *inner[1:], 1]
        return replace(self.permuted(x, order), channels_first=channels_first)

    def alike(self, operands: Sequence[Value]) -> list[Value]:
        """The operands in one layout. Unequal ranks broadcast from the last axis, so they need Keras's own."""
        ranks = {x.rank for x in operands} - {0}
        channels_first = len(ranks) == 1 and any(x.channels_first for x in operands)
        return [self.laid_out(x, channels_first) for x in operands]

    def end(self, results: Sequence[Value]) -> None:
        """Declares the outputs, and drops the nodes and weights that they do not need."""
        self._results = [self.laid_out(value, channels_first=False) for value in results]
        needed, kept = {value.name for value in self._results}, []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        self._nodes = kept[::-1]
        self._initializers = {name: each for name, each in self._initializers.items() if name in needed}
        self.weights = {name: each for name, each in self.weights.items() if name in needed}

    def file(self, name: str, facts: dict[str, Any]) -> bytes:
        outputs = [
            helper.make_tensor_value_info(x.name, onnx.TensorProto.FLOAT, [None] * x.rank) for x in self._results
        ]
        graph = helper.make_graph(self._nodes, name, self._inputs, outputs, list(self._initializers.values()))
        proto = helper.make_model(graph, producer_name="vramplan.keras", opset_imports=[helper.make_opsetid("", OPSET)])
        layers = {
            "parameters": [name for name, weight in self.weights.items() if weight.is_parameter],
            "roles": {node.name: self._roles[node.name] for node in self._nodes if node.name in self._roles},
        }
        note(proto, {**facts, "layers": layers})
        return bytes(proto.SerializeToString())


def note(proto: Any, facts: dict[str, Any]) -> None:
    proto.metadata_props.add(key=METADATA_KEY, value=json.dumps({"format": FORMAT, **facts}))


def element_type(dtype: str) -> int:
    """Every floating-point type is written as float32, as the run's precision decides it."""
    name = "FLOAT" if "float" in dtype else dtype.upper()
    if name not in ("FLOAT", "BOOL") and "INT" not in name:
        raise Unsupported(f"a tensor is of the type {dtype}")
    return int(getattr(onnx.TensorProto, name))


def dtype_of(tensor: Any) -> str:
    return str(getattr(tensor.dtype, "name", tensor.dtype))


def listed(tensors: Any) -> list[Any]:
    if isinstance(tensors, dict):
        return listed([tensors[key] for key in sorted(tensors)])
    return [each for part in tensors for each in listed(part)] if isinstance(tensors, (list, tuple)) else [tensors]


def is_keras_own(thing: Any) -> bool:
    """Whether Keras itself defines a class or a function."""
    return str(getattr(thing, "__module__", "")).split(".")[0] in ("keras", "tf_keras")
