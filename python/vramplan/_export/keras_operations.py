"""The ONNX operators for the TensorFlow operations that layers and training steps of the user's own are made of.

What counts is what each allocates and keeps for its gradient, so `Log` also stands for `Log1p`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx
import tensorflow as tf

from .keras_graph import Unsupported, Value, Writer, dtype_of, element_type
from .weights import MOST_KEPT_ELEMENTS

END = 2**62
SAME_NAME = (
    "Abs Acos Asin Atan Ceil Cos Cosh Elu Equal Erf Exp Floor Greater LeakyRelu Less Log Mul Neg Pow Reciprocal Relu "
    "Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh"
)
ELEMENTWISE = {
    **{name: name for name in SAME_NAME.split()},
    **dict.fromkeys(["Add", "AddV2", "BiasAdd"], "Add"),
    **dict.fromkeys(["Div", "RealDiv", "DivNoNan", "FloorDiv", "Atan2"], "Div"),
    **dict.fromkeys(["Select", "SelectV2"], "Where"),
    **{"AddN": "Sum", "Maximum": "Max", "Minimum": "Min", "MulNoNan": "Mul", "FloorMod": "Mod", "Relu6": "Clip"},
    **{"Log1p": "Log", "Expm1": "Exp", "Erfc": "Erf", "Rsqrt": "Sqrt", "IsNan": "IsNaN", "IsInf": "IsInf"},
    **{"GreaterEqual": "GreaterOrEqual", "LessEqual": "LessOrEqual"},
    **{"LogicalAnd": "And", "LogicalOr": "Or", "LogicalNot": "Not"},
}
REDUCTIONS = {"Mean": "Mean", "Sum": "Sum", "Max": "Max", "Min": "Min", "Prod": "Prod", "All": "Min", "Any": "Max"}
# Their first operand is the shape of the result. The others are seeds, which are never looked at.
FILLS = (
    "Fill RandomUniform RandomStandardNormal TruncatedNormal StatelessRandomUniformV2 StatelessRandomNormalV2 "
    "StatelessTruncatedNormalV2 StatelessRandomUniform StatelessRandomNormal"
).split()
COPIES = "Identity IdentityN EnsureShape CheckNumerics Snapshot PreventGradient".split()


@dataclass
class Use:
    """One operation of a traced graph, with the values of the operands that `operands_of` lists."""

    writer: Writer
    op: Any
    operands: list[Value]

    def last(self, index: int = 0) -> Value:
        return self.writer.laid_out(self.operands[index], channels_first=False)

    def first(self) -> Value:
        if self.op.node_def.attr["data_format"].s not in (b"", b"NHWC"):
            raise Unsupported(f"{self.op.type} in {self.writer.layer} is channels-first")
        return self.writer.laid_out(self.operands[0], channels_first=True)

    def static(self, index: int) -> Any:
        """An operand that has to be known as the graph is traced."""
        value = tf.get_static_value(self.op.inputs[index])
        if value is None:
            raise Unsupported(f"{self.op.type} in {self.writer.layer} has axes or sizes that depend on the data")
        return value.tolist()

    def statics(self, index: int) -> list[int]:
        value = self.static(index)
        return value if isinstance(value, list) else [value]

    def node(self, op: str, *operands: Value | str, **attributes: Any) -> Value:
        """Adds an operator whose result is this operation's, in Keras's layout."""
        names = [each if isinstance(each, str) else each.name for each in operands]
        return Value(self.writer.several(op, names, 1, **attributes)[0], rank_of(self.op.outputs[0]))


def rank_of(tensor: Any) -> int:
    if tensor.shape.rank is None:
        raise Unsupported(f"the result of {tensor.op.type} has no fixed number of axes")
    return int(tensor.shape.rank)


def operands_of(op: Any) -> list[Any]:
    return list(op.inputs[:1] if op.type in FILLS else op.inputs)


def convert(use: Use) -> list[Value]:
    rule = RULES.get(use.op.type)
    if rule is None:
        raise Unsupported(f"{use.writer.layer} uses TensorFlow's {use.op.type}, for which there is no rule")
    results = rule(use)
    return results if isinstance(results, list) else [results]


def constant(writer: Writer, array: Any) -> Value:
    """Integers are written as int64, in which ONNX works out shapes."""
    is_small = array.size <= MOST_KEPT_ELEMENTS
    dtype = "int64" if is_small and array.dtype.kind in "iu" else array.dtype.name
    return Value(
        writer.tensor(array.shape, array.ravel().tolist() if is_small else None, element_type(dtype)), array.ndim
    )


def folded(writer: Writer, tensor: Any) -> Value:
    """What is made from constants alone is one too, whatever makes it: the identity matrix, for one."""
    return Value(writer.tensor(tuple(tensor.shape), None, element_type(dtype_of(tensor))), rank_of(tensor))


def elementwise(use: Use, op: str = "") -> Value:
    operands = use.writer.alike(use.operands)
    result = use.node(op or ELEMENTWISE[use.op.type], *operands)
    return Value(result.name, result.rank, any(x.channels_first for x in operands))


def product(use: Use) -> Value:
    """TensorFlow's optimizer removes a factor of one, such as `tf.nn.silu` has."""
    for factor, other in ((0, 1), (1, 0)):
        if use.op.inputs[factor].shape.rank == 0 and tf.get_static_value(use.op.inputs[factor]) == 1:
            return use.operands[other]
    return elementwise(use)


def square(writer: Writer, x: Value) -> Value:
    return writer.node("Mul", x, x.name)


def cast(use: Use) -> Value:
    dtypes = [dtype_of(tensor) for tensor in (use.op.inputs[0], use.op.outputs[0])]
    is_same_kind = any(all(kind in dtype for dtype in dtypes) for kind in ("float", "int"))
    return use.operands[0] if is_same_kind else use.writer.node("Cast", use.operands[0], to=element_type(dtypes[1]))


def stop_gradient(use: Use) -> Value:
    return use.writer.node("Cast", use.operands[0], role="stop-gradient", to=element_type(dtype_of(use.op.inputs[0])))


def fill(use: Use, shape: Value) -> Value:
    dtype = element_type(dtype_of(use.op.outputs[0]))
    value = onnx.helper.make_tensor("value", dtype, [1], [1])
    if use.op.type == "Fill" and dtype != onnx.TensorProto.FLOAT:
        value = onnx.helper.make_tensor("value", onnx.TensorProto.INT64, [1], [int(use.static(1))])
    return use.node("ConstantOfShape", shape, value=value)


def reduction(use: Use) -> Value:
    axes, op = use.statics(1), f"Reduce{REDUCTIONS[use.op.type]}"
    keeps = int(use.op.get_attr("keep_dims"))
    return use.node(op, use.last(), use.writer.integers(axes), keepdims=keeps) if axes else use.operands[0]


def matrix_product(use: Use) -> Value:
    flags = ("transpose_a", "transpose_b") if use.op.type == "MatMul" else ("adj_x", "adj_y")
    operands = [use.last(0), use.last(1)]
    for index, x in enumerate(operands):
        if use.op.get_attr(flags[index]):
            operands[index] = use.writer.permuted(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return use.node("MatMul", *operands)


def strided_slice(use: Use) -> Value:
    writer, x, steps = use.writer, use.last(), use.statics(3)

    def has(mask: str, index: int) -> bool:
        return bool(use.op.get_attr(f"{mask}_mask") >> index & 1)

    def bound(operand: int, index: int) -> str:
        return use.node("Gather", use.operands[operand], writer.integers([index])).name

    named = sum(not has("new_axis", index) and not has("ellipsis", index) for index in range(len(steps)))
    skipped, axis = x.rank - named, 0
    for index, step in enumerate(steps):
        if has("ellipsis", index):
            axis += skipped
            continue
        if has("shrink_axis", index):
            position = use.node("Gather", use.operands[1], writer.integers(index))
            x = use.node("Gather", x, position, axis=axis)
            continue
        if has("new_axis", index):
            x = use.node("Unsqueeze", x, writer.integers([axis]))
        elif not (has("begin", index) and has("end", index) and step == 1):
            start = writer.integers([0 if step > 0 else END]) if has("begin", index) else bound(1, index)
            end = writer.integers([END if step > 0 else -END]) if has("end", index) else bound(2, index)
            x = use.node("Slice", x, start, end, writer.integers([axis]), writer.integers([step]))
        axis += 1
    return x


def plain_slice(use: Use) -> Value:
    """A size of -1 runs to the end."""
    writer, (_, start, size) = use.writer, use.operands
    is_open = use.node("Less", size, writer.integers(0))
    return use.node(
        "Slice", use.last(), start, use.node("Where", is_open, writer.integers(END), use.node("Add", start, size))
    )


def pack(use: Use) -> Value:
    axis = use.op.get_attr("axis")
    parts = [use.node("Unsqueeze", use.last(index), use.writer.integers([axis])) for index in range(len(use.operands))]
    return use.node("Concat", *parts, axis=axis)


def unpack(use: Use) -> list[Value]:
    x, axis = use.last(), use.op.get_attr("axis")
    return [use.node("Gather", x, use.writer.integers(index), axis=axis) for index in range(len(use.op.outputs))]


def concatenation(use: Use) -> Value:
    x, *others = use.writer.alike(use.operands[:-1])
    axis = use.static(-1) % x.rank
    if x.channels_first and axis > 0:
        axis = 1 if axis == x.rank - 1 else axis + 1
    return use.writer.node("Concat", x, *(other.name for other in others), axis=axis)


def split(use: Use) -> list[Value]:
    writer, count = use.writer, len(use.op.outputs)
    if use.op.type == "Split":
        x = use.last(1)
        names = writer.several("Split", [x.name], count, axis=use.static(0), num_outputs=count)
    else:
        x, axis = use.last(0), use.static(2)
        sizes = [part.shape[axis] for part in use.op.outputs]
        lengths = use.operands[1].name if None in sizes else writer.integers(sizes)
        names = writer.several("Split", [x.name, lengths], count, axis=axis)
    return [Value(name, x.rank) for name in names]


def squeeze(use: Use) -> Value:
    axes = use.op.get_attr("squeeze_dims") or [axis for axis, size in enumerate(use.op.inputs[0].shape) if size == 1]
    return use.node("Squeeze", use.last(), use.writer.integers(axes)) if axes else use.operands[0]


def pad(use: Use) -> Value:
    pads = use.node("Reshape", use.node("Transpose", use.operands[1]), use.writer.integers([-1]))
    return use.node("Pad", use.last(), pads, mode="reflect" if use.op.type == "MirrorPad" else "constant")


def gather(use: Use) -> Value:
    if use.op.get_attr("batch_dims"):
        raise Unsupported(f"{use.writer.layer} gathers along a batch axis")
    return use.node("Gather", use.last(0), use.last(1), axis=use.static(2) if use.op.type == "GatherV2" else 0)


def one_hot(use: Use) -> Value:
    values = use.writer.constant([0.0, 1.0])
    return use.node("OneHot", use.last(), use.operands[1], values, axis=use.op.get_attr("axis"))


def resize(use: Use) -> Value:
    x = use.first()
    sizes = use.node("Concat", use.writer.shape(x, 0, 2), use.operands[1], axis=0)
    mode = {"ResizeBilinear": "linear", "ResizeBicubic": "cubic"}.get(use.op.type, "nearest")
    return use.writer.node("Resize", x, "", "", sizes.name, mode=mode)


def _window(use: Use, **lists: str) -> dict[str, Any]:
    padding = use.op.get_attr("padding")
    if padding not in (b"SAME", b"VALID"):
        raise Unsupported(f"{use.op.type} in {use.writer.layer} has explicit padding")
    spatial = {name: use.op.get_attr(attribute)[1:-1] for name, attribute in lists.items()}
    return {"auto_pad": "SAME_UPPER" if padding == b"SAME" else "VALID", **spatial}


def convolution(use: Use) -> Value:
    writer, kernel = use.writer, use.last(1)
    *window, reach, width = use.op.inputs[1].shape
    channels = use.op.inputs[0].shape[-1]
    if use.op.type == "DepthwiseConv2dNative":
        kernel, reach = use.node("Reshape", kernel, writer.integers([*window, 1, reach * width])), 1
    kernel = writer.permuted(kernel, [3, 2, 0, 1])
    attributes = _window(use, strides="strides", dilations="dilations")
    return writer.node("Conv", use.first(), kernel.name, kernel_shape=window, group=channels // reach, **attributes)


def pooling(use: Use) -> Value:
    op = "MaxPool" if use.op.type == "MaxPool" else "AveragePool"
    return use.writer.node(op, use.first(), **_window(use, kernel_shape="ksize", strides="strides"))


def patches(use: Use) -> Value:
    """One position for each window, as in pooling, with the whole window as its channels."""
    window = _window(use, kernel_shape="ksizes", strides="strides", dilations="rates")
    height, width = window["kernel_shape"]
    positions = use.writer.node("AveragePool", use.first(), **window)
    return use.writer.node("Tile", positions, use.writer.integers([1, height * width, 1, 1]))


def cross_entropy(use: Use) -> list[Value]:
    """The kernel gives each row's loss, and the gradient."""
    writer = use.writer
    logs, labels = writer.node("LogSoftmax", use.last(), axis=-1), use.last(1)
    if labels.rank < logs.rank:
        chosen = writer.node(
            "GatherElements", logs, writer.node("Unsqueeze", labels, writer.integers([1])).name, axis=1
        )
    else:
        chosen = writer.node("Mul", logs, labels.name)
    return [use.node("ReduceSum", chosen, writer.integers([1]), keepdims=0), logs]


def _plain(op: str, count: int = 1, **attributes: Any) -> Callable[[Use], Value]:
    """An operator that takes the first `count` operands as TensorFlow does."""
    return lambda use: use.node(op, *map(use.last, range(count)), **attributes)


def _by_blocks(use: Use) -> Value:
    return use.writer.node(use.op.type, use.first(), blocksize=use.op.get_attr("block_size"))


RULES: dict[str, Callable[[Use], Value | list[Value]]] = {
    **dict.fromkeys(ELEMENTWISE, elementwise),
    **dict.fromkeys(REDUCTIONS, reduction),
    **dict.fromkeys(COPIES, lambda use: use.operands),
    **dict.fromkeys(FILLS, lambda use: fill(use, use.operands[0])),
    **dict.fromkeys(["ZerosLike", "OnesLike"], lambda use: fill(use, use.writer.shape(use.last()))),
    **dict.fromkeys(["MatMul", "BatchMatMulV2", "BatchMatMulV3"], matrix_product),
    **dict.fromkeys(["Split", "SplitV"], split),
    **dict.fromkeys(["Pad", "PadV2", "MirrorPad"], pad),
    **dict.fromkeys(["GatherV2", "ResourceGather"], gather),
    **dict.fromkeys(["ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor"], resize),
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative"], convolution),
    **dict.fromkeys(["MaxPool", "AvgPool"], pooling),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], _by_blocks),
    **dict.fromkeys(["SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"], cross_entropy),
    **dict.fromkeys(
        ["ReverseV2", "Roll", "Cumsum"], lambda use: use.node("CumSum", use.last(), use.writer.integers(0))
    ),
    "Const": lambda use: constant(use.writer, tf.make_ndarray(use.op.get_attr("value"))),
    "ReadVariableOp": lambda use: use.operands[0],
    "StopGradient": stop_gradient,
    "Cast": cast,
    "Mul": product,
    "Square": lambda use: square(use.writer, use.operands[0]),
    "SquaredDifference": lambda use: square(use.writer, elementwise(use, "Sub")),
    "NotEqual": lambda use: use.writer.node("Not", elementwise(use, "Equal")),
    "ArgMax": lambda use: use.node("ArgMax", use.last(), axis=use.static(1), keepdims=0),
    "Softmax": _plain("Softmax", axis=-1),
    "LogSoftmax": _plain("LogSoftmax", axis=-1),
    "Einsum": lambda use: _plain("Einsum", len(use.operands), equation=use.op.get_attr("equation"))(use),
    "Shape": _plain("Shape"),
    "Size": _plain("Size"),
    "Range": _plain("Range", 3),
    "Reshape": _plain("Reshape", 2),
    "Tile": _plain("Tile", 2),
    "BroadcastTo": _plain("Expand", 2),
    "Transpose": lambda use: use.node("Transpose", use.last(), perm=use.static(1)),
    "ExpandDims": lambda use: use.node("Unsqueeze", use.last(), use.writer.integers(use.statics(1))),
    "Squeeze": squeeze,
    "StridedSlice": strided_slice,
    "Slice": plain_slice,
    "Pack": pack,
    "Unpack": unpack,
    "ConcatV2": concatenation,
    "OneHot": one_hot,
    "ExtractImagePatches": patches,
}
