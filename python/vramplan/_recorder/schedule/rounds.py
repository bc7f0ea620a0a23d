"""What the probes see during one round of a loop."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Union

Site = str
"""A place in the source, as `path:line:column`."""
Side = Literal["left", "right", "both"]
Supposition = Literal["above", "below"]
"""A trained network's outputs may all be above a threshold that a fresh one's never pass, or all be below it."""
MOST_OCCURRENCES = 16
"""A site's first visits in a round are told apart, as when a loop compares a step with each milestone."""
MOST_TALLIES = 4096


class Marks(NamedTuple):
    """Something changes when a number passes one of these values, which are sorted."""

    values: Sequence[float]
    side: Side = "both"
    """Whether a number equal to a mark counts with those to its left, those to its right, or for itself."""


class Cycle(NamedTuple):
    """Something happens each time that a number leaves this remainder, or passes it."""

    modulus: float
    residue: float = 0
    is_exact: bool = False
    is_stair: bool = False
    """A quotient goes up. Two stairs must be seen before what depends on it can be foreseen."""


Rule = Union[Marks, Cycle]


@dataclass
class Reading:
    """The values that one site had."""

    site: Site
    rule: Rule
    low: float
    high: float
    has_hit: bool = False
    """Whether an exact cycle came round."""

    def include(self, low: float, high: float, has_hit: bool = False) -> None:
        self.low, self.high, self.has_hit = min(self.low, low), max(self.high, high), self.has_hit or has_hit


@dataclass
class Tally:
    """A counter before its first increment of the round, and after its last."""

    site: Site
    before: float
    after: float
    was_moved: bool = False
    before_reset: float | None = None
    """What the round began with, if it was set back within the round, as an iterator that has run out is."""


@dataclass(eq=False)
class Round:
    start: int
    """The ledger's length when it began."""
    floor: int
    """The bytes that were live then."""
    peak: int = 0
    readings: dict[Hashable, Reading] = field(default_factory=dict)
    tallies: dict[Hashable, Tally] = field(default_factory=dict)
    visits: dict[Hashable, int] = field(default_factory=dict)
    work: list[Hashable] = field(default_factory=list)
    """The calls, backward passes and updates, and for an inner loop the kinds of round that it had."""
    has_built: bool = False
    """Whether it made a network or an optimizer, as a fold or a trial does."""
    thresholds: set[Supposition] = field(default_factory=set)
    """The kinds of threshold that made-up activations were compared with."""
    supposition: Supposition | None = None
    has_open_gate: bool = False
    """Whether a branch that waits for a metric has yet to be taken."""

    def occurrence(self, key: Hashable) -> int:
        count = self.visits.get(key, 0)
        self.visits[key] = count + 1
        return min(count, MOST_OCCURRENCES)

    def read(self, key: Hashable, site: Site, rule: Rule, value: float, has_hit: bool = False) -> None:
        reading = self.readings.get(key)
        if reading is None:
            self.readings[key] = Reading(site, rule, value, value, has_hit)
        else:
            reading.rule = rule
            reading.include(value, value, has_hit)


def merge(into: dict[Hashable, Reading], readings: dict[Hashable, Reading]) -> None:
    for key, reading in readings.items():
        known = into.get(key)
        if known is None:
            into[key] = Reading(reading.site, reading.rule, reading.low, reading.high, reading.has_hit)
        else:
            known.rule = reading.rule
            known.include(reading.low, reading.high, reading.has_hit)
