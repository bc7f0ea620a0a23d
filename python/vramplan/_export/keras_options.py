"""The options of a run that a Keras model knows: from its layers, and from what `compile` has told it."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from .keras_forward import version_of
from .keras_graph import Weight, is_keras_own, listed
from .keras_sequences import runs_on_cudnn

PRECISIONS = {"mixed_float16": "amp-fp16", "mixed_bfloat16": "amp-bf16", "float16": "fp16", "bfloat16": "bf16"}
OPTIMIZERS = ("sgd", "adam", "adamw", "adamax", "nadam", "rmsprop", "adagrad", "adadelta", "lion")
# Keras's own losses, by their names in lower case and without underscores.
LOSSES = {
    **dict.fromkeys(["categoricalcrossentropy", "sparsecategoricalcrossentropy"], "cross-entropy"),
    **dict.fromkeys(["binarycrossentropy", "bce"], "bce"),
    **dict.fromkeys(["meansquarederror", "mse"], "mse"),
    **dict.fromkeys(["meanabsoluteerror", "mae"], "l1"),
    **dict.fromkeys(["huber", "huberloss"], "huber"),
    **{"binaryfocalcrossentropy": "focal", "dice": "dice", "ctc": "ctc"},
}
# Any other loss is planned as the first of these that is in its name.
LIKENESSES = {
    "focal": "focal",
    "dice": "dice",
    "tversky": "dice",
    "ctc": "ctc",
    **LOSSES,
    "crossentropy": "cross-entropy",
}


@dataclass
class Loss:
    choice: str | None = None
    is_sparse: bool = False
    unrecognised: str | None = None
    """The name of a loss that `choice` only resembles."""


def keras_of(model: Any) -> Any:
    return sys.modules[next(kind for kind in type(model).__mro__ if is_keras_own(kind)).__module__.split(".")[0]]


def precision(model: Any) -> str | None:
    policies = (PRECISIONS.get(layer.dtype_policy.name) for layer in model._flatten_layers() if layer.weights)
    return next(filter(None, policies), None)


def of_optimizer(optimizer: Any) -> dict[str, Any]:
    """An optimizer that the program doesn't know is left at its default, which the report states."""
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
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


def loss_of(compiled: Any) -> Loss:
    """One loss is applied to every output, so a second kind is unrecognised too."""
    losses = [_one_loss(each) for each in listed(compiled) if each is not None]
    if not losses:
        return Loss()
    first, names = losses[0], [_name(each) for each in listed(compiled) if each is not None]
    if any(other != first for other in losses):
        return Loss(first.choice, all(each.is_sparse for each in losses), ", ".join(dict.fromkeys(names)))
    return first


def _name(loss: Any) -> str:
    return loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)


def _one_loss(loss: Any) -> Loss:
    word = _name(loss).lower().replace("_", "")
    if word in LOSSES and (isinstance(loss, str) or is_keras_own(loss)):
        return Loss(LOSSES[word], word.startswith("sparse"))
    return Loss(next((choice for part, choice in LIKENESSES.items() if part in word), None), False, _name(loss))


def has_sparse_loss(model: Any) -> bool:
    """Whether the model keeps a sparse loss anywhere, as a step of its own does in an attribute."""
    kept = (each for each in vars(model).values() if isinstance(each, str) or callable(each))
    return any(_one_loss(each).is_sparse for each in kept)


def layer_that_declines_xla(model: Any) -> str | None:
    """A recurrent layer declines only where there is a GPU, so its settings are read."""
    layers = model._flatten_layers() if version_of(model) == 3 else []
    return next((layer.name for layer in layers if not layer.supports_jit or runs_on_cudnn(layer)), None)


def is_told_not_to_compile(model: Any) -> bool:
    """Without a GPU `compile` turns XLA off by itself, which says nothing about the run that is planned."""
    if version_of(model) == 2 or not model.compiled or layer_that_declines_xla(model):
        return False
    tensorflow = sys.modules.get("tensorflow")
    return (
        model.run_eagerly
        or not model.jit_compile
        and bool(tensorflow and tensorflow.config.list_physical_devices("GPU"))
    )


def frozen(weights: Iterable[Weight], trained: Collection[int]) -> list[str]:
    """The fewest paths that cover the layers of which no variable is trained."""
    is_trained: dict[str, bool] = {}
    for weight in weights:
        if weight.is_parameter:
            is_trained[weight.layer] = is_trained.get(weight.layer) or any(id(v) in trained for v in weight.variables)
    busy = {outer for path, trains in is_trained.items() if trains for outer in _outer_paths(path)}
    idle = (next((outer for outer in _outer_paths(path) if outer not in busy), None) for path in is_trained)
    return list(dict.fromkeys(filter(None, idle)))


def _outer_paths(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
