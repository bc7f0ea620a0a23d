"""Follows Python code that calls Keras layers, by running it on tensors that have shapes and no values.

A layer that has a rule is not run: its rule writes it, and a placeholder stands for its result. The operations between
such layers are converted when something needs them, so metrics and seeds are never looked at.
"""

from __future__ import annotations

import bisect
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorflow as tf

from . import keras_layers, keras_operations
from .keras_graph import Unbuilt, Unsupported, Value, Writer, dtype_of, is_keras_own, listed

# Tracing changes the methods of the user's layers for a moment.
_TRACING = threading.RLock()
_ABSENT = object()


@contextmanager
def replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    """Goes past `__setattr__`, with which Keras would track the replacement."""
    put = functools.partial(setattr, owner) if isinstance(owner, type) else vars(owner).__setitem__
    remove = functools.partial(delattr, owner) if isinstance(owner, type) else vars(owner).__delitem__
    original = vars(owner).get(name, _ABSENT)
    put(name, replacement)
    try:
        yield
    finally:
        remove(name) if original is _ABSENT else put(name, original)


def paths_of(layer: Any, path: str) -> dict[int, tuple[Any, str]]:
    """The layer and those inside it, each with the path under which it is first found."""
    found = {id(layer): (layer, path)}
    for inner in layer._flatten_layers(include_self=False, recursive=False) if hasattr(layer, "weights") else []:
        found = {**paths_of(inner, f"{path}/{inner.name}" if path else inner.name), **found}
    return found


class Tracer:
    def __init__(self, writer: Writer, model: Any) -> None:
        self.writer = writer
        self.graph = tf.__internal__.FuncGraph("vramplan")
        self.added_losses: list[Any] = []
        """What layers have handed to `add_loss`."""
        self._model = model
        self._values: dict[str, Value] = {}
        self._constants: set[Any] = set()
        # From each version of the graph on, the layer that was making its operations.
        self._versions, self._layers = [0], [model.name]
        self._failure: Exception | None = None

    def is_tracing(self) -> bool:
        """Another thread may be running the same model in earnest."""
        return tf.compat.v1.get_default_graph() is self.graph

    def stand_in(self, value: Value, shape: Sequence[int | None], dtype: str) -> Any:
        with self.graph.as_default():
            tensor = tf.raw_ops.Placeholder(dtype=dtype, shape=list(shape))
        self._values[tensor.name] = value
        return tensor

    def run(self, function: Callable[[], Any], layer: Any, path: str, keeps_losses: bool = False) -> Any:
        """Traces `function`, which calls `layer` or the layers inside it."""
        with _TRACING, ExitStack() as undo, self.graph.as_default():
            # A `tf.function` of the user's would keep the placeholders in its cache.
            undo.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
            tf.config.run_functions_eagerly(True)
            for each, each_path in paths_of(layer, path).values():
                if hasattr(each, "weights"):
                    self._watch(each, each_path or self._model.name, undo, keeps_losses)
            self._enter(path or self._model.name)
            try:
                return tf.autograph.experimental.do_not_convert(function)()
            except Exception as error:
                # Keras rewrites the errors that pass through its layers.
                raise (self._failure or error) from None

    def _watch(self, layer: Any, path: str, undo: ExitStack, keeps_losses: bool) -> None:
        call, add_loss = layer.call, layer.add_loss

        @functools.wraps(call)
        def watched(*args: Any, **kwargs: Any) -> Any:
            return self._call(layer, path, call, args, kwargs) if self.is_tracing() else call(*args, **kwargs)

        def collect(loss: Any, **kwargs: Any) -> None:
            self.added_losses.extend(listed(loss)) if self.is_tracing() else add_loss(loss, **kwargs)

        def refuse(*args: Any, **kwargs: Any) -> None:
            self._failure = Unbuilt(path)
            raise self._failure

        undo.enter_context(replaced(layer, "call", watched))
        if not keeps_losses:
            undo.enter_context(replaced(layer, "add_loss", collect))
        if not layer.built and not hasattr(layer, "layers") and not getattr(layer.build, "_is_default", False):
            undo.enter_context(replaced(layer, "build", functools.wraps(layer.build)(refuse)))

    def _enter(self, path: str) -> None:
        self._versions.append(self.graph.version)
        self._layers.append(path)

    def _call(self, layer: Any, path: str, call: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        outer = self._layers[-1]
        self._enter(path)
        try:
            if is_keras_own(type(layer)) and type(layer).__name__ == "TimeDistributed":
                return _distributed(layer, *args, **kwargs)
            results = self._by_rule(layer, path, args, kwargs) if keras_layers.has_rule(layer) else None
            return call(*args, **kwargs) if results is None else results
        finally:
            self._enter(outer)

    def _by_rule(self, layer: Any, path: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Placeholders for the layer's results, or None if its rule does not cover this call."""
        tensors = keras_layers.operands_of(args, kwargs, tf.is_tensor)
        if not args or not tensors or type(layer).__name__ == "TFOpLambda":
            return None
        operands = [self.value_of(tensor) for tensor in tensors]
        is_recurrent = hasattr(layer, "cell")
        shapes = tf.nest.map_structure(lambda tensor: tuple(tensor.shape), tensors[0] if is_recurrent else args[0])
        results = _each_shape(layer.compute_output_shape(shapes))
        training = bool(kwargs.get("training") or len(args) > 1 and args[1] is True)
        self.writer.layer = path
        try:
            call = keras_layers.Call(self.writer, layer, operands, tuple(tensors[0].shape), results[0], training)
            values = keras_layers.apply(call)
        except Unsupported:
            return None
        is_moved = type(layer).__name__.startswith(("Reshape", "Flatten", "Identity", "Concatenate"))
        dtype = dtype_of(tensors[0]) if is_moved else layer.compute_dtype
        made = [self.stand_in(value, shape, dtype) for value, shape in zip(values, results)]
        return made if len(made) > 1 else made[0]

    def value_of(self, tensor: Any) -> Value:
        """Converts the operations that make a tensor, in the order in which they were traced."""
        try:
            tensor = self._as_traced(tensor)
            for op in sorted(self._unconverted(tensor), key=lambda op: op._id):
                self.writer.layer = self._layers[bisect.bisect_left(self._versions, op._id) - 1]
                self._values |= {result.name: value for result, value in zip(op.outputs, self._convert(op))}
        except Unsupported as error:
            self._failure = error
            raise
        return self._values[tensor.name]

    def _as_traced(self, tensor: Any) -> Any:
        with self.graph.as_default():
            return tensor if getattr(type(tensor), "__name__", "") == "SymbolicTensor" else tf.identity(tensor)

    def _unconverted(self, tensor: Any) -> set[Any]:
        ops, pending = set(), [tensor]
        while pending:
            tensor = pending.pop()
            if tensor.name not in self._values and tensor.op not in ops:
                ops.add(tensor.op)
                pending += keras_operations.operands_of(tensor.op)
        return ops

    def _convert(self, op: Any) -> list[Value]:
        if op.type == "Placeholder":
            return [self._captured(op.outputs[0])]
        if not op.op_def.is_stateful and all(tensor.op in self._constants for tensor in op.inputs):
            self._constants.add(op)
            if op.type not in keras_operations.RULES and all(each.shape.is_fully_defined() for each in op.outputs):
                return [keras_operations.folded(self.writer, each) for each in op.outputs]
        operands = [self._values[tensor.name] for tensor in keras_operations.operands_of(op)]
        return keras_operations.convert(keras_operations.Use(self.writer, op, operands))

    def _captured(self, placeholder: Any) -> Value:
        """A variable or a tensor that was made before the trace."""
        outer = next((outer for outer, inner in self.graph.captures if inner is placeholder), None)
        if outer is None:
            raise Unsupported("a gradient is used as data")
        if outer.dtype != tf.resource:
            return keras_operations.constant(self.writer, outer.numpy())
        variable, is_trained = self._variables.get(id(outer), (None, False))
        if variable is None:
            raise Unsupported(f"{self.writer.layer} reads a variable that is not among the model's")
        name = variable.name.rpartition("/")[2].removesuffix(":0")
        return Value(
            self.writer.weight(variable, name, tuple(variable.shape), [variable], is_trained), len(variable.shape)
        )

    @functools.cached_property
    def _variables(self) -> dict[int, tuple[Any, bool]]:
        """By its handle, each variable of the model and whether it is trainable."""
        trainable = set(map(id, self._model.trainable_weights))
        # Inside a mixed-precision layer, the `handle` of a Keras 3 variable would be that of its 16-bit copy.
        return {
            id(getattr(each, "_value", each).handle): (each, id(each) in trainable) for each in self._model.variables
        }


def _each_shape(shapes: Any) -> list[tuple[Any, ...]]:
    is_several = isinstance(shapes, (list, tuple)) and isinstance(shapes[0], (list, tuple, tf.TensorShape))
    return [tuple(shape) for shape in (shapes if is_several else [shapes])]


def _distributed(layer: Any, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
    """`TimeDistributed` runs every step as a sample of one batch. Run one by one, they would keep the same tensors."""
    lengths = tf.shape(inputs)
    steps = tf.reshape(inputs, tf.concat([[-1], lengths[2:]], 0))
    steps.set_shape([None, *inputs.shape[2:]])
    results = layer.layer(steps, training=training)
    joined = tf.reshape(results, tf.concat([lengths[:2], tf.shape(results)[1:]], 0))
    joined.set_shape([*inputs.shape[:2], *results.shape[1:]])
    return joined
