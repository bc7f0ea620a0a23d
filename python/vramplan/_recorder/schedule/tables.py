"""Finds the places in a program's lists and dictionaries at which a look-up gives something new."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from . import sizes
from .position import Position
from .rounds import Marks, Round, Site
from .sizes import number
from .sources import NO_MARKS

MOST_MARKS = 10_000


class Asked(NamedTuple):
    table: int
    place: float
    round: Round | None


class Tables:
    def __init__(self, here: Position) -> None:
        self._here = here
        self._asked: dict[Hashable, Asked] = {}
        self._marks: dict[Hashable, Marks] = {}
        self._latest: dict[Site, tuple[int, Marks]] = {}

    def marks(self, key: Hashable, site: Site, table: object, place: float, find: Callable[[], Marks]) -> Marks:
        """A table is read through only once a later round asks the same one for another place, as most never are."""
        size = len(table) if isinstance(table, (list, dict, set)) else 0
        # A list in the code, as in `if epoch in [30, 60]`, is made anew each time.
        is_literal = 0 < size <= sizes.MOST_LANDMARKS and _is_literal(table)
        now = Asked(hash(repr(table) if is_literal else (id(table), size)), place, self._here.round)
        before, self._asked[key] = self._asked.get(key), now
        if before is None or before.table != now.table:
            self._marks.pop(key, None)
        elif key not in self._marks and before.place != place and before.round is not now.round:
            if self._latest.get(site, (None,))[0] != now.table:
                with self._here.paused():
                    self._latest[site] = now.table, find()
            self._marks[key] = self._latest[site][1]
        return self._marks.get(key, NO_MARKS)


def _is_literal(table: object) -> bool:
    items = [*table, *table.values()] if isinstance(table, dict) else cast(Collection[object], table)
    return all(type(each) in (int, float) for each in items)


def is_table(table: object) -> bool:
    kind = type(table)
    if kind is list or kind is tuple or kind is dict or kind.__name__ == "ndarray":
        return True
    return hasattr(kind, "__len__") and any(each.__name__ == "Dataset" for each in kind.__mro__)


def members(container: object, and_next: bool = False) -> Marks:
    is_listed = isinstance(container, (list, tuple, set, frozenset, Mapping)) or type(container).__name__ == "ndarray"
    members = itertools.islice(cast(Iterable[object], container), MOST_MARKS) if is_listed else ()
    found = {each for each in map(number, members) if each is not None}
    return Marks(sorted(found | {each + 1 for each in found if and_next}))


def landmarks(table: object) -> Marks:
    keys = sorted(each for each in table if type(each) is int) if isinstance(table, dict) else None
    length = len(cast(Sequence[object], table if keys is None else keys))

    def item_at(at: int) -> object:
        return cast(Sequence[object], table)[at if keys is None else keys[at]]

    try:
        # A table of fractions is one of learning rates or the like.
        if not length or (length > sizes.MOST_LANDMARKS and isinstance(number(item_at(0)), float)):
            return NO_MARKS
        found = sizes.landmarks(item_at, length)
    except Exception:
        # The program meets the same error if it ever asks for that item.
        return NO_MARKS
    return Marks(found if keys is None else [keys[at] for at in found])
