"""The arguments that a module's `forward` is traced with."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from .._errors import Error
from .._options import Size, axes, shapes
from . import ANY_SIZE

# BatchNorm cannot train on one value per channel, and exporters take an axis of length 1 to be fixed.
TRACED_BATCH = 2
# By the number of spatial axes: sizes that most networks take.
USUAL_SIZES = {1: (1024,), 2: (224, 256), 3: (64, 96)}
# A network's activations are hundreds of times its input. Past this many elements, computing them could fill the RAM.
MOST_COMPUTED = 2 * 3 * 1024 * 1024


@dataclass(frozen=True)
class Inputs:
    arguments: dict[str, Any]
    """By name, in the order of `forward`'s parameters. Only the shapes and types of their tensors matter."""
    has_batch_axis: bool = True
    is_fallback: bool = False
    """Whether it stands in for a size that is too large to compute."""

    @property
    def tensors(self) -> dict[str, Any]:
        """Each tensor, however deep it lies, under a name such as `images.0`."""
        found: dict[str, Any] = {}
        _mapped(self.arguments, found.setdefault)
        return found

    @property
    def main(self) -> Any:
        """The input that `batch` and `size` describe: the largest of those with the most axes."""
        return max(self.tensors.values(), key=lambda tensor: (tensor.dim(), tensor.numel()))

    @property
    def can_be_computed(self) -> bool:
        return bool(self.main.numel() <= MOST_COMPUTED)

    def is_batched(self, tensor: Any) -> bool:
        return bool(self.has_batch_axis and tensor.dim() > 0 and tensor.shape[:1] == self.main.shape[:1])

    def has_one_size(self) -> bool:
        """Whether every tensor with spatial axes has those of the main input, so that they can vary together."""
        sizes = {tensor.shape[2:] for tensor in self.tensors.values() if tensor.dim() > 2}
        return self.has_batch_axis and len(sizes) == 1

    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        spatial = {axis: f"size{axis - 2}" for axis in range(2, self.main.dim())} if self.has_one_size() else {}
        return {
            name: {0: "batch"} | (spatial if tensor.dim() > 2 else {})
            for name, tensor in self.tensors.items()
            if self.is_batched(tensor)
        }

    def at_traced_batch(self) -> Inputs:
        def rebatched(_: str, tensor: Any) -> Any:
            return _shaped((TRACED_BATCH, *tensor.shape[1:]), tensor.dtype) if self.is_batched(tensor) else tensor

        return replace(self, arguments=_mapped(self.arguments, rebatched))

    def bind(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        """Exporters pass every argument by position, and turn each into an input of the graph."""
        parameters = inspect.signature(forward).parameters.values()
        is_variadic = any(each.kind in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY) for each in parameters)
        is_named = {each.name for each in parameters} >= set(self.arguments) or any(
            each.kind == each.VAR_KEYWORD for each in parameters
        )

        def bound(*tensors: Any) -> Any:
            traced = dict(zip(self.tensors, tensors))
            arguments = _mapped(self.arguments, lambda name, _: traced[name])
            return forward(**arguments) if is_named and not is_variadic else forward(*arguments.values())

        return bound


def _mapped(value: Any, change: Callable[[str, Any], Any], name: str = "") -> Any:
    """A copy of nested lists and dicts, with each tensor changed."""

    def inner(key: Any, item: Any) -> Any:
        return _mapped(item, change, f"{name}.{key}" if name else str(key))

    if torch.is_tensor(value):
        return change(name, value)
    if isinstance(value, Mapping):
        return {key: inner(key, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [inner(index, item) for index, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    return value


def _shaped(shape: Sequence[int], dtype: Any = torch.float32) -> Any:
    try:
        return torch.empty(shape, dtype=dtype, device="meta")
    except (RuntimeError, TypeError) as error:
        raise Error(f"an input of the shape {tuple(shape)} is too large for PyTorch") from error


def candidates(module: Any, given: dict[str, Any], example: Any, size: Size | None) -> list[Inputs]:
    """The arguments to try, from the best."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    first = next((each for each in module.modules() if isinstance(each, nn.modules.conv._ConvNd)), None)
    if example is None and not given.get("input"):
        return _images(names[0] if names else "input", first, size)
    if example is None:
        example = {name: _shaped(axes(shape)) for name, shape in shapes(given["input"]).items()}
    inputs = _from_example(names, example)
    # torchvision's detectors take a list of images.
    if (
        first is not None
        and inputs.main.shape[:1] == (first.in_channels,)
        and inputs.main.dim() == first.weight.dim() - 1
    ):
        return [replace(inputs, has_batch_axis=False)]
    # A module may be written for one batch size.
    return [inputs] if inputs.main.shape[:1] == (TRACED_BATCH,) else [inputs.at_traced_batch(), inputs]


def _from_example(names: list[str], example: Any) -> Inputs:
    if not isinstance(example, Mapping):
        # A list holds the arguments, as a tuple does, unless there is only one parameter to take it.
        is_one_argument = isinstance(example, list) and len(names) == 1 < len(example)
        values = example if isinstance(example, (tuple, list)) and not is_one_argument else (example,)
        example = dict(zip(itertools.chain(names, (f"input_{n}" for n in itertools.count(len(names)))), values))
    inputs = Inputs({**{name: example[name] for name in names if name in example}, **example})
    if not inputs.tensors:
        raise Error("example holds no tensor")
    return inputs


def _images(name: str, convolution: Any, size: Size | None) -> list[Inputs]:
    if convolution is None or not convolution.in_channels:
        raise Error("the module has no convolution to tell its input from; give `example`")
    if size is None:
        raise Error(
            "a torch module does not know the size of its input; give `size`, such as size=224, "
            "or `example` if it takes anything but one image"
        )
    rank = len(convolution.kernel_size)

    def of(lengths: tuple[int, ...]) -> Inputs:
        spatial = lengths * rank if len(lengths) == 1 else lengths
        return Inputs({name: _shaped((TRACED_BATCH, convolution.in_channels, *spatial))})

    usual = [of((length,)) for length in USUAL_SIZES[rank]]
    if size is ANY_SIZE:
        return usual
    asked = of(axes(size))
    return [asked] if asked.can_be_computed else [asked, *(replace(each, is_fallback=True) for each in usual)]


def extent(module: Any, example: Any) -> dict[str, Any]:
    """The example's own batch and size, as options."""
    given = candidates(module, {}, example, None)[-1]
    if not given.has_batch_axis or not given.main.dim():
        return {}
    return {"batch": given.main.shape[0], "size": tuple(given.main.shape[2:]) if given.has_one_size() else None}
