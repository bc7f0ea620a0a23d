"""What the arguments of `fit` say about a run: the batch, the size, and the arrays that go whole to the card."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

DEFAULT_BATCH = 32
Shape = tuple[Any, ...]


@dataclass
class Batch:
    """The shapes of one batch. A batch that cannot be seen has none."""

    inputs: list[Shape] = field(default_factory=list)
    labels: list[Shape] = field(default_factory=list)
    is_from_arrays: bool = False

    @property
    def length(self) -> int:
        """Where it cannot be seen, 1 keeps the bound sure."""
        return int(self.inputs[0][0] or 1) if self.inputs and self.inputs[0] else 1


def batch_of(x: Any, y: Any, batch_size: int | None) -> Batch:
    if _arrays(x):
        length = min(batch_size or DEFAULT_BATCH, _arrays(x)[0].shape[0])
        inputs, labels = ([(length, *array.shape[1:]) for array in _arrays(part)] for part in (x, y))
        return Batch(inputs, labels, is_from_arrays=True)
    element = _first_element(x)
    parts = element if isinstance(element, tuple) else (element,)
    inputs, labels = ([tuple(array.shape) for array in _arrays(part)] for part in (parts[:1], parts[1:2]))
    return Batch(inputs, labels)


def _first_element(data: Any) -> Any:
    """A `tf.data` pipeline starts afresh for each iterator. A generator would lose what is taken from it."""
    if hasattr(data, "element_spec"):
        is_fixed = all(None not in spec.shape for spec in _arrays(data.element_spec))
        return data.element_spec if is_fixed else next(iter(data), None)
    return data[0] if hasattr(data, "__getitem__") else None


def bytes_on_the_card(arguments: Mapping[str, Any]) -> list[int]:
    """The size of each array that `fit` copies, and of each that a data set holds on a GPU already."""
    training = [arguments.get(name) for name in ("x", "y", "sample_weight")]
    validation = arguments.get("validation_data")
    sizes = [_bytes(array) for array in _arrays(training)]
    if validation is None and (split := arguments.get("validation_split")):
        sizes = [part for size in sizes for part in (size - int(size * split), int(size * split))]
    sizes += [_bytes(array) for array in _arrays(validation)]
    held = {id(tensor): tensor for data in (training[0], validation) for tensor in _held_by(data)}
    sizes += [_bytes(tensor) for tensor in held.values() if "GPU" in tensor.device]
    return [size for size in sizes if size]


def _held_by(data: Any) -> Iterator[Any]:
    if hasattr(data, "element_spec") and hasattr(data, "_inputs"):
        yield from getattr(data, "_tensors", ())
        for source in data._inputs():
            yield from _held_by(source)


def _bytes(array: Any) -> int:
    """Keras casts every floating-point array to float32 first, and a data frame as a whole."""
    dtype = getattr(array, "dtype", "float")
    width = 4 if "float" in str(dtype) else getattr(dtype, "itemsize", None) or getattr(dtype, "size", 4)
    return int(math.prod(array.shape) * width)


def _arrays(structure: Any) -> list[Any]:
    if isinstance(structure, Mapping):
        structure = list(structure.values())
    if isinstance(structure, (tuple, list)):
        return [array for part in structure for array in _arrays(part)]
    return [structure] if hasattr(structure, "shape") else []
