"""Which loops a thread is inside, and which of them drive work on the card."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import TYPE_CHECKING

from .rounds import MOST_TALLIES, Round, Site, Tally
from .tracks import is_close

if TYPE_CHECKING:
    from .clock import Clock
    from .draws import Chooser
    from .loop import Loop


class Position(threading.local):
    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.loops: list[Loop] = []
        """Those of the statements in which work has been done, the outermost first."""
        self.round: Round | None = None
        """The innermost one's. With none, the probes only do what the code did."""
        self.chooser: Chooser | None = None
        self.is_paused = False
        self.moves = 0
        """Goes up with every counter, which tells an iterator whether it rests on one."""

    def refresh(self) -> None:
        if not self.is_paused:
            self.round, self.chooser = (self.loops[-1].round, self.loops[-1].draws) if self.loops else (None, None)

    @contextmanager
    def paused(self, chooser: Chooser | None = None) -> Iterator[None]:
        """What a data set does to load a sample is no part of the schedule."""
        before = self.is_paused, self.round, self.chooser
        self.is_paused, self.round, self.chooser = True, None, chooser
        try:
            yield
        finally:
            self.is_paused, self.round, self.chooser = before

    def owed(self, key: Hashable, value: float) -> float:
        """What skipped rounds would have added to a counter. `count` must follow."""
        total: float = 0
        for loop in self.loops:
            counter = loop.counters.get(key)
            is_due = counter is not None and counter.is_owed and key not in loop.round.tallies
            if counter is not None and is_due and (owed := counter.owed(loop.index, value + total)):
                total += owed
                loop.round.tallies[key] = Tally("", value + total, value + total, was_moved=True)
                loop.moved.add(key)
        return total

    def count(self, key: Hashable, site: Site, before: float, after: float) -> None:
        self.moves += 1
        for loop in self.loops:
            tallies = loop.round.tallies
            tally = tallies.get(key)
            if key in loop.moved and tally is not None:
                loop.moved.remove(key)
                tally.site, tally.after = site, after
            elif tally is not None and is_close(tally.after, before):
                tally.after = after
            elif tally is not None or len(tallies) < MOST_TALLIES:
                tallies[key] = Tally(site, before, after, before_reset=tally.before if tally else None)

    def advance(self, key: Hashable, site: Site, value: float, amount: float) -> float:
        """Notes an increment, and returns what must be added besides."""
        if self.round is None:
            return 0
        owed = self.owed(key, value)
        self.count(key, site, value, value + owed + amount)
        return owed


class Statement:
    """A `for`, a `while` or a comprehension while it runs. Most never do any work, and so never get a `Loop`."""

    __slots__ = tuple("clock counts_epochs epoch has_run_out here is_endless length loop rounds site skips".split())

    def __init__(self, here: Position, site: Site, counts_epochs: bool = False, is_endless: bool = False) -> None:
        self.here, self.site, self.counts_epochs, self.is_endless = here, site, counts_epochs, is_endless
        self.clock: Clock | None = None
        self.loop: Loop | None = None
        self.rounds = 0
        """How many have begun, not counting those that were skipped."""
        self.length: int | None = None
        self.epoch: int | None = None
        self.has_run_out = False
        """Whether it has come to its own end or the clock has left it, rather than the program."""
        self.skips: list[tuple[int, int]] = []
        """After how many rounds each skip came, and its length."""

    def __enter__(self) -> Statement:
        self.here.statements.append(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        statements = self.here.statements
        # A comprehension that raised has left its statement open.
        while self in statements:
            statement = statements.pop()
            if statement.loop is not None and statement.clock is not None:
                statement.clock.close(statement, error)

    def turn(self, clock: Clock | None) -> bool:
        """A round is about to begin. False leaves the loop."""
        goes_on = True
        if clock is not None and self.loop is not None:
            goes_on = clock.turn(self)
            self.has_run_out = self.has_run_out or not goes_on
        self.rounds += 1
        if clock is not None and self.rounds == 1 and self.site in clock.habits:
            clock.follow_open_loops(is_whole_round=True)
        return goes_on
