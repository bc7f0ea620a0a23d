"""Writes a model's forward pass. A graph of layers is read from their settings, and only the rest is traced."""

from __future__ import annotations

import functools
import inspect
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import keras_layers
from .keras_graph import Unsupported, Value, Writer, dtype_of, is_keras_own, listed

if TYPE_CHECKING:
    from .keras_trace import Tracer


@dataclass(frozen=True)
class Spec:
    """An input of the model or of its step. The batch is always left open."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str = "float32"


def version_of(model: Any) -> int:
    return 3 if hasattr(model, "supports_jit") else 2


def backend_of(model: Any) -> str:
    return str(sys.modules["keras"].backend.backend()) if version_of(model) == 3 else "tensorflow"


def graph_of(model: Any) -> Any:
    """The graph of layers behind a model, if its `call` is Keras's own, or else None."""
    graph = getattr(model, "_functional", None) or model
    return graph if is_keras_own(type(model).call) and getattr(graph, "_nodes_by_depth", None) else None


def has_call(model: Any) -> bool:
    return not is_keras_own(type(model).call) or graph_of(model) is not None or hasattr(model, "add")


def inputs_of(model: Any) -> list[Spec]:
    """What the model was made for or first called on. It is empty if the model does not know."""
    if graph := graph_of(model):
        return [Spec(x._keras_history[0].name, (None, *x.shape[1:]), dtype_of(x)) for x in graph.inputs]
    if version_of(model) == 2:
        specs = listed(getattr(model, "_saved_model_inputs_spec", None) or [])
        return [Spec(f"input_{n}", (None, *x.shape[1:]), dtype_of(x)) for n, x in enumerate(specs)]
    shapes = next(iter((model._build_shapes_dict or {}).values()), None) or []
    if isinstance(shapes, dict):
        return [Spec(name, (None, *shape[1:])) for name, shape in shapes.items()]
    shapes = shapes if not shapes or isinstance(shapes[0], (list, tuple)) else [shapes]
    return [Spec(f"input_{n}", (None, *shape[1:])) for n, shape in enumerate(shapes)]


def as_argument(model: Any, tensors: list[Any]) -> Any:
    """The inputs in the form in which the model was first given them."""
    first = next(iter((getattr(model, "_build_shapes_dict", None) or {}).values()), None)
    first = getattr(model, "_saved_model_inputs_spec", first)
    if isinstance(first, dict) and len(first) == len(tensors):
        return dict(zip(first if version_of(model) == 3 else sorted(first), tensors))
    return tensors if len(tensors) > 1 else tensors[0]


def _overrules_training() -> bool:
    """Early versions of Keras 3 ignore the `training=False` with which a layer was put into its graph."""
    return hasattr(sys.modules.get("keras.src.models.functional"), "operation_fn")


class Forward:
    """One forward pass in training, written as it is made."""

    def __init__(self, model: Any, specs: list[Spec]) -> None:
        self.writer = Writer()
        self._model = model
        inputs = [self.writer.input(spec.name, spec.shape, spec.dtype) for spec in specs]
        if graph := graph_of(model):
            results, self.shapes = self._walk(graph, inputs, "", True), [tuple(x.shape) for x in graph.outputs]
        else:
            tensors = [self._tracer.stand_in(x, spec.shape, spec.dtype) for x, spec in zip(inputs, specs)]
            made = self._trace(model, "", [as_argument(model, tensors)], {}, True)
            results, self.shapes = list(map(self._tracer.value_of, made)), [tuple(x.shape) for x in made]
        added = self._tracer.added_losses if "_tracer" in vars(self) else []
        self.writer.layer = self.writer.layer or model.name
        self.writer.end([*results, *(self._tracer.value_of(loss) for loss in added if not callable(loss))])

    @functools.cached_property
    def _tracer(self) -> Tracer:
        if (backend := backend_of(self._model)) != "tensorflow":
            raise Unsupported(f"it has code of its own, which cannot be traced on the {backend} backend")
        from .keras_trace import Tracer

        return Tracer(self.writer, self._model)

    def _walk(self, graph: Any, inputs: list[Value], prefix: str, training: bool) -> list[Value]:
        values = {id(tensor): value for tensor, value in zip(graph.inputs, inputs)}
        for depth in sorted(graph._nodes_by_depth, reverse=True):
            for node in graph._nodes_by_depth[depth]:
                if not node.is_input:
                    made = self._node(node, values, prefix, training)
                    values |= {id(tensor): value for tensor, value in zip(listed(node.outputs), made)}
        return [values[id(tensor)] for tensor in graph.outputs]

    def _node(self, node: Any, values: dict[int, Value], prefix: str, training: bool) -> list[Value]:
        if version_of(self._model) == 3:
            layer, args, kwargs = node.operation, node.arguments.args, node.arguments.kwargs
        else:
            layer, args, kwargs = node.layer, node.call_args, node.call_kwargs
        if kwargs.get("training") is not None and not (version_of(self._model) == 3 and _overrules_training()):
            training = bool(kwargs["training"])
        path = prefix + layer.name
        tensors = keras_layers.operands_of(args, kwargs, lambda each: id(each) in values)
        operands = [values[id(tensor)] for tensor in tensors]
        if hasattr(layer, "layers") and (graph := graph_of(layer)):
            return self._walk(graph, operands, f"{path}/", training)
        try:
            self.writer.layer = path
            shapes = [tuple(each[0].shape) if each else () for each in (tensors, listed(node.outputs))]
            return keras_layers.apply(keras_layers.Call(self.writer, layer, operands, shapes[0], shapes[1], training))
        except Unsupported:
            tracer = self._tracer

        def stand_in(each: Any) -> Any:
            return tracer.stand_in(values[id(each)], each.shape, dtype_of(each)) if id(each) in values else each

        args, kwargs = sys.modules["tensorflow"].nest.map_structure(stand_in, (tuple(args), dict(kwargs)))
        return list(map(tracer.value_of, self._trace(layer, path, args, kwargs, training)))

    def _trace(self, layer: Any, path: str, args: Any, kwargs: dict[str, Any], training: bool) -> list[Any]:
        parameters = list(inspect.signature(layer.call).parameters)
        is_given = "training" in parameters[: len(args)]
        # A layer hands `training` on to those inside it, even if its own `call` does not take it.
        if hasattr(layer, "weights") and not is_given and not hasattr(layer, "symbol"):
            kwargs = {**kwargs, "training": training}
        made = self._tracer.run(lambda: layer(*args, **kwargs), layer, path)
        return [each for each in listed(made) if each is not None]
