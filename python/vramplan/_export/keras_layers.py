"""The ONNX operators for each of Keras's usual layers."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .keras_graph import Unsupported, Value, Writer

ACTIVATIONS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "elu": "Elu",
    "selu": "Selu",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "leaky_relu": "LeakyRelu",
    "exponential": "Exp",
    "hard_sigmoid": "HardSigmoid",
    "hard_silu": "HardSwish",
    "hard_swish": "HardSwish",
}
ARITHMETIC = {"Add": "Add", "Subtract": "Sub", "Multiply": "Mul", "Maximum": "Max", "Minimum": "Min"}
# Keras 2 wraps `a + b` and the like in a layer that names the function.
FUNCTIONS = {"__operators__.add": "Add", "math.add": "Add", "math.multiply": "Mul", "math.subtract": "Sub"}


@dataclass
class Call:
    """One use of a layer. The shapes are Keras's, with channels last."""

    writer: Writer
    layer: Any
    operands: list[Value]
    shape: tuple[Any, ...]
    result: tuple[Any, ...]

    def first(self) -> Value:
        return self.writer.laid_out(self.operands[0], channels_first=True)

    def last(self) -> Value:
        return self.writer.laid_out(self.operands[0], channels_first=False)

    def padding(self) -> dict[str, str]:
        if self.layer.padding not in ("same", "valid"):
            raise Unsupported(f"{self.layer.name} has {self.layer.padding} padding")
        return {"auto_pad": "SAME_UPPER" if self.layer.padding == "same" else "VALID"}

    def require_last_axis(self) -> None:
        axis = self.layer.axis
        if [each % len(self.shape) for each in (axis if isinstance(axis, Sequence) else [axis])] != [
            len(self.shape) - 1
        ]:
            raise Unsupported(f"{self.layer.name} works on axis {axis}")


def apply(writer: Writer, layer: Any, operands: list[Value], shapes: list[Any], result: Any) -> Value:
    kind = type(layer)
    rule = next((rule for pattern, rule in RULES.items() if re.fullmatch(pattern, kind.__name__)), None)
    is_keras_own = kind.__module__.split(".")[0] in ("keras", "tf_keras")
    # `keras.ops` has operations with the names of layers, and other settings.
    is_layer = hasattr(layer, "weights") or kind.__name__ in ARITHMETIC
    if not (rule and is_keras_own and is_layer) or getattr(layer, "data_format", None) == "channels_first":
        raise Unsupported(f"{layer.name} is a {kind.__name__}")
    if getattr(layer, "lora_enabled", False) or getattr(layer, "quantization_mode", None):
        raise Unsupported(f"{layer.name} is quantized or adapted")
    return rule(Call(writer, layer, operands, shapes[0], tuple(result)))


def _activate(call: Call, x: Value) -> Value:
    writer, function = call.writer, call.layer.activation
    name = getattr(function, "__name__", type(function).__name__)
    if name == "linear":
        return x
    if name in ACTIVATIONS:
        return writer.node(ACTIVATIONS[name], x)
    if name in ("silu", "swish"):
        return writer.node("Mul", x, writer.node("Sigmoid", x).name)
    if name == "relu6":
        return writer.node("Clip", x, writer.constant(0.0), writer.constant(6.0), named="Relu6")
    if name == "softmax":
        return writer.node("Softmax", writer.laid_out(x, channels_first=False), axis=-1)
    raise Unsupported(f"{call.layer.name} has the activation {name}")


def _convolve(call: Call, x: Value, op: str, shape: Sequence[int], biased: bool, **attributes: Any) -> Value:
    writer = call.writer
    # The program tells Keras 2 from Keras 3 by this name.
    named = "convolution" if writer.version == 3 else "Conv2D"
    kernel = writer.weight(f"{named}/kernel_{'x'.join(map(str, shape))}", *shape)
    bias = [writer.weight("bias", call.result[-1])] if biased and call.layer.use_bias else []
    return writer.node(op, x, kernel, *bias, named=named, kernel_shape=shape[2:], **attributes)


def _window(call: Call) -> dict[str, Any]:
    return {"strides": call.layer.strides, "dilations": call.layer.dilation_rate, **call.padding()}


def convolution(call: Call) -> Value:
    groups = call.layer.groups
    shape = (call.result[-1], call.shape[-1] // groups, *call.layer.kernel_size)
    return _activate(call, _convolve(call, call.first(), "Conv", shape, True, group=groups, **_window(call)))


def transposed(call: Call) -> Value:
    layer = call.layer
    if layer.output_padding is not None or any(size < stride for size, stride in zip(layer.kernel_size, layer.strides)):
        raise Unsupported(f"{layer.name} pads its result")
    shape = (call.shape[-1], call.result[-1], *layer.kernel_size)
    return _activate(call, _convolve(call, call.first(), "ConvTranspose", shape, True, **_window(call)))


def depthwise(call: Call) -> Value:
    is_separable = hasattr(call.layer, "pointwise_kernel")
    width, kernel = call.shape[-1] * call.layer.depth_multiplier, call.layer.kernel_size
    x = _convolve(
        call, call.first(), "Conv", (width, 1, *kernel), not is_separable, group=call.shape[-1], **_window(call)
    )
    if is_separable:
        x = _convolve(call, x, "Conv", (call.result[-1], width, *[1] * len(kernel)), True)
    return _activate(call, x)


def dense(call: Call) -> Value:
    writer, x = call.writer, call.last()
    kernel = writer.weight("kernel", call.shape[-1], call.result[-1])
    bias = [writer.weight("bias", call.result[-1])] if call.layer.use_bias else []
    if x.rank == 2:
        return _activate(call, writer.node("Gemm", x, kernel, *bias, named="MatMul"))
    x = writer.node("MatMul", x, kernel)
    return _activate(call, writer.node("Add", x, *bias, named="BiasAdd") if bias else x)


def batch_norm(call: Call) -> Value:
    call.require_last_axis()
    vectors = [call.writer.weight(role, call.shape[-1]) for role in ("gamma", "beta", "moving_mean", "moving_variance")]
    return call.writer.node("BatchNormalization", call.first(), *vectors)


def layer_norm(call: Call) -> Value:
    call.require_last_axis()
    vectors = [call.writer.weight(role, call.shape[-1]) for role in ("gamma", "beta")]
    return call.writer.node("LayerNormalization", call.last(), *vectors, axis=-1)


def rectifier(call: Call) -> Value:
    writer, layer, x = call.writer, call.layer, call.operands[0]
    if layer.threshold or layer.negative_slope and layer.max_value is not None:
        raise Unsupported(f"{layer.name} is several operations")
    if layer.max_value is not None:
        return writer.node("Clip", x, writer.constant(0.0), writer.constant(float(layer.max_value)), named="Relu6")
    return writer.node("LeakyRelu" if layer.negative_slope else "Relu", x)


def softmax(call: Call) -> Value:
    call.require_last_axis()
    return call.writer.node("Softmax", call.last(), axis=-1)


def pooling(call: Call) -> Value:
    op, layer = "MaxPool" if "Max" in type(call.layer).__name__ else "AveragePool", call.layer
    return call.writer.node(op, call.first(), kernel_shape=layer.pool_size, strides=layer.strides, **call.padding())


def global_pooling(call: Call) -> Value:
    x = call.first()
    op, keeps = "ReduceMax" if "Max" in type(call.layer).__name__ else "ReduceMean", call.layer.keepdims
    pooled = call.writer.node(op, x, axes=list(range(2, x.rank)), keepdims=int(keeps))
    return pooled if keeps else Value(pooled.name, 2)


def upsampling(call: Call) -> Value:
    size = call.layer.size
    scales = [1.0, 1.0, *map(float, size if isinstance(size, Sequence) else [size])]
    mode = {"nearest": "nearest", "bilinear": "linear"}.get(getattr(call.layer, "interpolation", "nearest"), "cubic")
    return call.writer.node("Resize", call.first(), "", call.writer.constant(scales), mode=mode)


def _ends(amounts: Any) -> tuple[list[int], list[int]]:
    pairs = amounts if isinstance(amounts[0], Sequence) else [amounts]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def zero_padding(call: Call) -> Value:
    before, after = _ends(call.layer.padding)
    return call.writer.node("Pad", call.first(), call.writer.integers([0, 0, *before, 0, 0, *after]))


def cropping(call: Call) -> Value:
    before, after = _ends(call.layer.cropping)
    bounds = [before, [-each or 2**62 for each in after], list(range(2, 2 + len(before)))]
    return call.writer.node("Slice", call.first(), *map(call.writer.integers, bounds))


def reshape(call: Call) -> Value:
    shape = [0, *getattr(call.layer, "target_shape", [-1])]
    return Value(call.writer.node("Reshape", call.last(), call.writer.integers(shape)).name, len(shape))


def dropout(call: Call) -> Value:
    writer, layer, x = call.writer, call.layer, call.operands[0]
    if not layer.rate:
        return x
    # A mask that is broadcast, as for stochastic depth, is too small to count: what is left is a product.
    is_broadcast = getattr(layer, "noise_shape", None) is not None or "Spatial" in type(layer).__name__
    return scaling(call) if is_broadcast else writer.node("Dropout", x, writer.constant(float(layer.rate)))


def scaling(call: Call) -> Value:
    """A new tensor of the same shape, with nothing to train."""
    return call.writer.node("Mul", call.operands[0], call.writer.constant(2.0))


def _alike(call: Call) -> list[Value]:
    """The operands in one layout. Unequal ranks broadcast from the last axis."""
    channels_first = len({x.rank for x in call.operands}) == 1 and any(x.channels_first for x in call.operands)
    return sorted((call.writer.laid_out(x, channels_first) for x in call.operands), key=lambda x: -x.rank)


def arithmetic(call: Call) -> Value:
    writer, name = call.writer, type(call.layer).__name__
    op = ARITHMETIC.get(name) or FUNCTIONS.get(call.layer.symbol)
    if op is None or len(call.operands) == 1 and call.shape != call.result:
        raise Unsupported(f"{call.layer.name} is not plain arithmetic")
    if len(call.operands) == 1:
        return writer.node(op, call.operands[0], writer.constant(2.0))
    return functools.reduce(lambda total, x: writer.node(op, total, x.name), _alike(call))


def concatenation(call: Call) -> Value:
    x, *others = _alike(call)
    axis = call.layer.axis % x.rank
    if x.channels_first and axis > 0:
        axis = 1 if axis == x.rank - 1 else axis + 1
    return call.writer.node("Concat", x, *(other.name for other in others), axis=axis)


RULES: dict[str, Callable[[Call], Value]] = {
    r"Conv\dD": convolution,
    r"Conv\dDTranspose": transposed,
    r"(Depthwise|Separable)Conv2D": depthwise,
    "Dense": dense,
    "BatchNormalization": batch_norm,
    "LayerNormalization": layer_norm,
    "Activation": lambda call: _activate(call, call.operands[0]),
    "ReLU": rectifier,
    "LeakyReLU": lambda call: call.writer.node("LeakyRelu", call.operands[0]),
    "ELU": lambda call: call.writer.node("Elu", call.operands[0]),
    "Softmax": softmax,
    r"(Max|Average)Pooling\dD": pooling,
    r"Global(Max|Average)Pooling\dD": global_pooling,
    r"UpSampling\dD": upsampling,
    r"ZeroPadding\dD": zero_padding,
    r"Cropping\dD": cropping,
    "Flatten|Reshape": reshape,
    r"Dropout|SpatialDropout\dD": dropout,
    "Rescaling|Normalization|GaussianNoise|Random(Flip|Rotation|Zoom|Translation|Contrast|Brightness)": scaling,
    "Add|Subtract|Multiply|Maximum|Minimum|TFOpLambda": arithmetic,
    "Concatenate": concatenation,
    "Identity": lambda call: call.operands[0],
}
