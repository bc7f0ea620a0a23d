"""TorchScript is off, as it would go round the recorder. So `script` and `trace` give back the module that they get."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable

import torch
from torch import nn

from ..patching import around


class Saver:
    """Stands for the method `save`, without keeping the module alive."""

    def __init__(self, module: nn.Module, saved: set[str]) -> None:
        self._module, self._saved = weakref.ref(module), saved

    def __call__(self, f: str | os.PathLike[str], **_: object) -> None:
        torch.save(self._module(), f)
        self._saved.add(os.path.abspath(str(f)))

    def __reduce__(self) -> tuple[object, ...]:
        return tuple, ()


def install() -> None:
    """PyTorch 2.16 no longer has these functions."""
    saved: set[str] = set()

    def with_save(result: object) -> object:
        if isinstance(result, nn.Module) and not callable(getattr(result, "save", None)):
            vars(result)["save"] = Saver(result, saved)
        return result

    @around(torch.jit, "script", optional=True)
    def script(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        return with_save(original(*args, **kwargs))

    @around(torch.jit, "trace", optional=True)
    def trace(
        original: Callable[..., object], func: object, example_inputs: object = None, *args: object, **kwargs: object
    ) -> object:
        # The real one runs the network, with gradients unless the program has turned them off.
        if isinstance(func, nn.Module) and example_inputs is not None:
            func(*(example_inputs if isinstance(example_inputs, (tuple, list)) else [example_inputs]))
        return with_save(original(func, example_inputs, *args, **kwargs))

    @around(torch.jit, "load", optional=True)
    def load(original: Callable[..., object], f: str, map_location: object = None, **kwargs: object) -> object:
        if os.path.abspath(str(f)) in saved:
            return with_save(torch.load(f, map_location, weights_only=False))
        return original(f, map_location, **kwargs)
