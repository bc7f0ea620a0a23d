"""Ultralytics' trainer."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from types import ModuleType

from ..cards import Cards
from ..patching import after_import, around


def _name_cards(cards: Cards, utils: ModuleType) -> None:
    """It checks `device=0,1` against the number of cards before it uses one."""

    @around(utils, "select_device")
    def select(original: Callable[..., object], device: object = "", *args: object, **kwargs: object) -> object:
        indices = re.findall(r"(?<![-\d])\d+", str(device))
        cards.name(max(map(int, indices), default=0) + 1)
        return original(device, *args, **kwargs)


def install(cards: Cards) -> None:
    after_import("ultralytics.utils.torch_utils", functools.partial(_name_cards, cards))
