"""Runs a torch module for its shapes alone, in a way that TorchScript's tracer can follow.

The tracer cannot use the meta device. So the tensors are on the CPU, where memory that is never written costs
nothing, and each operation on a large one is worked out on the meta device instead of computed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

# Below this an operation is cheaper to compute, and may be arithmetic on sizes whose values matter.
LEAST_SKIPPED = 4096
# Indices and masks keep their values for longer, as sizes may follow from them.
LEAST_SKIPPED_INDICES = 2**22
# The system refuses to promise much more than its RAM at once, even if that is never written.
MOST_ALLOCATED = 2**28

CONVOLUTIONS = (torch.conv1d, torch.conv2d, torch.conv3d)
TRANSPOSED = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)
CHANNEL_DROPOUTS = (functional.dropout1d, functional.dropout2d, functional.dropout3d)
ADAPTIVE_POOLS = {
    functional.adaptive_avg_pool1d: functional.avg_pool1d,
    functional.adaptive_avg_pool2d: functional.avg_pool2d,
    functional.adaptive_avg_pool3d: functional.avg_pool3d,
}
DEFAULTS = {"bias": None, "stride": 1, "padding": 0, "dilation": 1, "output_padding": 0, "groups": 1}


class _Traceable(TorchFunctionMode):  # type: ignore[misc]
    """Replaces the functions that the tracer would miss, or that the exporter refuses, with their equals in memory."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in CHANNEL_DROPOUTS:
            # The exporter refuses these in training. Their mask is tiny, and what is left is a product.
            return args[0] * 2.0 if (kwargs or {}).get("training", True) else args[0]
        if function in ADAPTIVE_POOLS and len(args) == 2:
            return _adaptive_pool(function, *args)
        is_transposed = function in TRANSPOSED
        if not is_transposed and function not in CONVOLUTIONS:
            return function(*args, **kwargs or {})
        last = ["output_padding", "groups", "dilation"] if is_transposed else ["dilation", "groups"]
        given = {
            **DEFAULTS,
            **dict(zip(["input", "weight", "bias", "stride", "padding", *last], args)),
            **(kwargs or {}),
        }
        if isinstance(given["padding"], str):
            return function(*args, **kwargs or {})
        # The tracer records a convolution only from inside the kernel that is about to be skipped.
        rank = given["weight"].dim() - 2
        stride, padding, dilation, output_padding = (
            [*given[name]] if isinstance(given[name], (tuple, list)) else [given[name]] * rank
            for name in ("stride", "padding", "dilation", "output_padding")
        )
        window = (stride, padding, dilation, is_transposed, output_padding, given["groups"])
        return torch._convolution(given["input"], given["weight"], given["bias"], *window, False, False, True, True)


def _adaptive_pool(function: Any, x: Any, size: Any) -> Any:
    """The exporter refuses a result that does not divide the input. A plain pool of that shape holds as much."""
    wanted = [*size] if isinstance(size, (tuple, list)) else [size] * (x.dim() - 2)
    if None in wanted or all(length == 1 for length in wanted):
        return function(x, size)
    lengths = [int(length) for length in x.shape[2:]]
    strides = [length // result for length, result in zip(lengths, wanted)]
    if 0 in strides:
        return functional.interpolate(x, size=wanted)
    kernel = [length - (result - 1) * stride for length, result, stride in zip(lengths, wanted, strides)]
    return ADAPTIVE_POOLS[function](x, kernel, strides)


class _ShapesOnly(TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise the first operation imports torch.compile, which takes seconds."""
        return False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.ops.aten.convolution.default and torch.jit.is_tracing():
            raise RuntimeError("the tracer would miss a convolution")
        leaves = tree_flatten((args, kwargs))[0]
        is_skipped = any(map(_is_large, leaves))
        if function.is_view or not (is_skipped or _may_grow_large(leaves)):
            return function(*args, **kwargs)
        if function._schema.name.endswith("_") and torch.Tag.inplace_view not in function.tags:
            return args[0] if is_skipped else function(*args, **kwargs)
        try:
            results = _on_meta(function, args, kwargs)
        except (NotImplementedError, RuntimeError):
            if is_skipped:
                raise
            return function(*args, **kwargs)
        if is_skipped or any(map(_is_large, tree_flatten(results)[0])):
            return tree_map_only(torch.Tensor, _unwritten, results)
        return function(*args, **kwargs)


def _is_large(value: Any) -> bool:
    if not torch.is_tensor(value):
        return False
    return bool(value.numel() >= (LEAST_SKIPPED if value.is_floating_point() else LEAST_SKIPPED_INDICES))


def _may_grow_large(leaves: list[Any]) -> bool:
    """Small operands can have a large result, as in `torch.zeros`, upsampling or broadcasting."""
    counts = (each.numel() if torch.is_tensor(each) else each for each in leaves)
    return (
        math.prod(count for count in counts if isinstance(count, (int, float)) and count > 1) >= LEAST_SKIPPED_INDICES
    )


def _on_meta(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if function is torch.ops.aten._convolution.default:
        function, args = torch.ops.aten.convolution.default, args[:9]
    args, kwargs = tree_map_only(
        torch.Tensor, lambda tensor: torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"), (args, kwargs)
    )
    takes_a_device = any(argument.name == "device" and argument.kwarg_only for argument in function._schema.arguments)
    return function(*args, **kwargs | ({"device": "meta"} if takes_a_device else {}))


def _unwritten(tensor: Any) -> Any:
    if tensor.numel() > MOST_ALLOCATED:
        return hollow(tensor.shape, tensor.dtype)
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")


def hollow(shape: Sequence[int], dtype: Any) -> Any:
    """A tensor whose elements all share one place in memory."""
    return torch.empty_strided(shape, [0] * len(shape), dtype=dtype, device="cpu")


def shapes_only(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def dry(*args: Any, **kwargs: Any) -> Any:
        with _Traceable(), _ShapesOnly():
            return forward(*args, **kwargs)

    return dry
