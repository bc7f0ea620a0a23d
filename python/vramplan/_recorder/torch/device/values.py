"""Values on demand.

Each operation leaves a recipe. When the program asks for a value, only the recipes that lead to it run, on the CPU.
Uploaded data, such as labels, is real. What a network computes is made up: small random numbers, as in a fresh one.
They are drawn by a seed that follows from the operands, so the same layer gives the same for the same input.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage

Argument = Any
"""An operator's argument, whose type only its schema knows."""
Args = Sequence[Argument]
Kwargs = dict[str, Argument]

MIB = 1 << 20
LARGEST_COMPUTED = 1024 * MIB
"""An operation on a larger tensor is not run, and its result is made up."""
LARGEST_KEPT = 8 * MIB
"""A larger value is computed again once many others have followed it."""


class Trust(enum.IntEnum):
    REAL = 0
    MADE_UP = 1
    TOO_LARGE = 2


class Value:
    """What a storage holds, until it is next written to. With neither data nor a recipe, it is made up."""

    __slots__ = ("data", "digest", "fill", "index", "is_noise", "readers", "recipe", "seed", "trust")

    def __init__(self, trust: Trust, seed: int, recipe: Recipe | None = None, index: int = 0) -> None:
        self.trust, self.seed, self.recipe, self.index = trust, seed, recipe, index
        self.data: UntypedStorage | None = None
        self.fill: bool | None = None
        self.digest: int | None = None
        """Equal for values that were, or would be, computed alike."""
        self.readers = 0
        self.is_noise = trust != Trust.REAL and recipe is None
        """Whether it is a smooth function of made-up numbers, as a loss is and a count is not."""


class View:
    """A tensor's geometry and value, without the tensor, which must be free to die."""

    __slots__ = ("bytes", "dtype", "offset", "shape", "strides", "value")

    def __init__(self, tensor: Tensor, value: Value) -> None:
        self.value, self.dtype = value, tensor.dtype
        self.shape, self.strides, self.offset = tensor.shape, tensor.stride(), tensor.storage_offset()
        self.bytes: int = tensor.untyped_storage().nbytes()

    def over(self, data: UntypedStorage) -> Tensor:
        return torch.empty(0, dtype=self.dtype, device="cpu").set_(data, self.offset, self.shape, self.strides)


class Recipe:
    """A call whose tensors are views. One that works in place has its first argument for its result."""

    __slots__ = ("args", "function", "is_in_place", "kwargs", "operands", "results")

    def __init__(
        self, function: Callable[..., object], args: Args, kwargs: Kwargs, operands: list[View], is_in_place: bool
    ) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.operands, self.is_in_place = operands, is_in_place
        self.results: list[View] = []


def made_up(trust: Trust = Trust.MADE_UP, seed: int = 0) -> Value:
    return Value(trust, seed)


def constant(fill: bool) -> Value:
    value = made_up()
    value.fill = fill
    return value


def known(data: UntypedStorage, trust: Trust, seed: int = 0) -> Value:
    value = Value(trust, seed)
    value.data, value.is_noise = data, False
    return value


def result_of(recipe: Recipe, tensor: Tensor, trust: Trust, seed: int) -> Value:
    recipe.results.append(View(tensor, made_up(seed=seed)))
    value = Value(trust, seed, recipe, len(recipe.results) - 1)
    value.is_noise = tensor.is_floating_point() and any(map(is_noise, recipe.operands))
    return value


def is_noise(view: View) -> bool:
    return bool(view.value.is_noise and view.dtype.is_floating_point)


def mapped(function: Callable[[Argument], object], item: object) -> Argument:
    if isinstance(item, (list, tuple)):
        return [mapped(function, each) for each in item]
    if isinstance(item, dict):
        return {name: mapped(function, each) for name, each in item.items()}
    return function(item)


def tensors_in(item: object) -> Iterator[Tensor]:
    if isinstance(item, Tensor):
        yield item
    elif isinstance(item, (list, tuple)):
        for each in item:
            yield from tensors_in(each)
