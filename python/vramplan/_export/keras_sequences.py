"""The ONNX operators for Keras's recurrent layers."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .keras_graph import Role, Unsupported, Value
from .keras_layers import Call, Rule

# ONNX's operator, and the number of its gates.
CELLS = {"LSTM": ("LSTM", 4), "GRU": ("GRU", 3), "SimpleRNN": ("RNN", 1)}


def runs_on_cudnn(layer: Any) -> bool:
    """As `cudnn_ok` in Keras's TensorFlow backend would find on a machine with a GPU."""
    if type(layer).__name__ not in ("LSTM", "GRU") or getattr(layer, "use_cudnn", True) is False:
        return False
    activations = [getattr(each, "__name__", None) for each in (layer.activation, layer.recurrent_activation)]
    is_standard = activations == ["tanh", "sigmoid"] and layer.use_bias and getattr(layer, "reset_after", True)
    return bool(is_standard and not layer.unroll and not layer.recurrent_dropout)


def _dropped(call: Call, x: Value) -> Value:
    """One mask serves every step, so what counts is the product."""
    return call.writer.node("Mul", x, call.writer.constant(2.0)) if call.training and call.layer.dropout else x


def recurrent(call: Call) -> list[Value]:
    writer, layer = call.writer, call.layer
    op, gates = CELLS[type(layer).__name__]
    width = gates * layer.units
    weights = [
        call.weight("kernel", 1, width, call.shape[-1]),
        call.weight("recurrent_kernel", 1, width, layer.units),
        call.weight("bias", 1, 2 * width) if layer.use_bias else "",
    ]
    x = writer.permuted(_dropped(call, call.last()), [1, 0, 2])
    given = [writer.node("Unsqueeze", state, writer.integers([0])).name for state in call.operands[1:]]
    loop: Role = "loop-with-dropout" if call.training and layer.recurrent_dropout else "loop"
    role = None if runs_on_cudnn(layer) else loop
    count = 3 if op == "LSTM" else 2
    operands = [x.name, *weights, "", *given]
    sequence, *last = writer.several(op, operands, count, role=role, hidden_size=layer.units)
    states = [writer.node("Squeeze", Value(state, 2), writer.integers([0])) for state in last]
    steps = writer.permuted(writer.node("Squeeze", Value(sequence, 3), writer.integers([1])), [1, 0, 2])
    return [steps if layer.return_sequences else states[0], *(states if layer.return_state else [])]


def convolutional(call: Call) -> list[Value]:
    """ONNX has no ConvLSTM. A convolution with one step in its window has the shape of its hidden states."""
    writer, layer = call.writer, call.layer
    if len(call.operands) > 1:
        raise Unsupported(f"{layer.name} is given its first states")
    window = (1, *layer.kernel_size)
    steps = writer.node(
        "Conv",
        _dropped(call, call.first()),
        call.weight("kernel", layer.filters, call.shape[-1], *window),
        role="conv-lstm",
        kernel_shape=window,
        strides=(1, *layer.strides),
        dilations=(1, *layer.dilation_rate),
        **call.padding(),
    )
    last = replace(writer.node("Gather", steps, writer.integers(-1), axis=2), rank=steps.rank - 1)
    return [steps if layer.return_sequences else last, *([last, last] if layer.return_state else [])]


RULES: dict[str, Rule] = {"LSTM|GRU|SimpleRNN": recurrent, r"ConvLSTM\dD": convolutional}
