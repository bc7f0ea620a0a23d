"""Replaces functions of other packages, now or as soon as the program imports them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
_waiting: dict[str, list[Callable[[Any], None]]] = {}


class _StandInClass(type):
    """Stands for a native class, which may not allow subclasses, in calls, `isinstance` and annotations."""

    original: Any
    make: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.make(cls.original, *args, **kwargs)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.original, name)

    def __instancecheck__(cls, item: Any) -> bool:
        return isinstance(item, cls.original)


def around(owner: Any, name: str) -> Callable[[Function], Function]:
    """Puts the decorated function in the place of `owner.name`, which it gets as its first argument.

    A name that this version of the owner lacks is left out.
    """

    def replace(function: Function) -> Function:
        original = getattr(owner, name, None)
        if isinstance(original, type):
            setattr(owner, name, _StandInClass(name, (), {"original": original, "make": staticmethod(function)}))
        elif original is not None:

            @functools.wraps(original)
            def replacement(*args: Any, **kwargs: Any) -> Any:
                return function(original, *args, **kwargs)

            setattr(owner, name, replacement)
        return function

    return replace


def returning(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


def after_import(name: str, action: Callable[[Any], None]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _waiting.setdefault(name, []).append(action)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _waiting:
            return None
        for finder in sys.meta_path:
            is_another = finder is not _Finder and hasattr(finder, "find_spec")
            spec: Any = finder.find_spec(name, path, target) if is_another else None
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec.loader)
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in _waiting.pop(name, []):
            action(sys.modules.get(name, module))
