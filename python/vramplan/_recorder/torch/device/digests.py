"""Tells that two values would be computed alike, without computing either."""

from __future__ import annotations

import itertools
import zlib

import torch
from torch import Tensor

from .values import Value, View, mapped

_UNIQUE = itertools.count()


def _of_bytes(data: torch.UntypedStorage) -> tuple[int, int, int]:
    try:
        content = torch.empty(0, dtype=torch.uint8, device="cpu").set_(data).numpy()
    except RuntimeError:
        # There is no NumPy.
        return -1, next(_UNIQUE), 0
    return len(content), zlib.crc32(content), zlib.adler32(content)


def _of_argument(item: object) -> object:
    if isinstance(item, View):
        return item.value.digest, item.dtype, item.shape, item.strides, item.offset
    if isinstance(item, Tensor) and item.layout == torch.strided:
        return _of_bytes(item.untyped_storage()), item.dtype, item.shape, item.stride(), item.storage_offset()
    return next(_UNIQUE) if isinstance(item, Tensor) else item


def _of_value(value: Value) -> object:
    """The seed of a random operator's result is drawn, so no two of those are alike."""
    recipe = value.recipe
    if recipe is None:
        return (value.seed, value.fill) if value.data is None else _of_bytes(value.data)
    function = getattr(recipe.function, "func", recipe.function)
    is_named = hasattr(function, "overloadpacket") or "<locals>" not in getattr(function, "__qualname__", "<locals>")
    arguments = mapped(_of_argument, [getattr(recipe.function, "args", ()), recipe.args, recipe.kwargs])
    return function if is_named else next(_UNIQUE), arguments, value.index, value.seed


def of_view(view: View) -> str:
    stack = [view.value]
    while stack:
        value = stack[-1]
        operands = value.recipe.operands if value.recipe is not None and value.digest is None else ()
        if waiting := [each.value for each in operands if each.value.digest is None]:
            stack += waiting
        elif stack.pop().digest is None:
            # By its text, as -1 and -2 have one hash, and so have 1 and 1.0.
            value.digest = hash(repr(_of_value(value)))
    return repr(_of_argument(view))
