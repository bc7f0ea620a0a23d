"""Decides the tests that rest on a dry run's metrics or speed, which are made up.

The real run may go on to its last epoch, so such a test never ends a loop. Its network may get good, so a branch that
waits for that is taken.
"""

from __future__ import annotations

import ast
import itertools
import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from . import lines, sizes
from .flows import FLOWS, Expression, Line, last_name, parts, site_of, variable_name
from .position import Position
from .rounds import Site

PATIENCE = re.compile(r"patien|early_?stop|improve|(?<!in)stall|stagna|plateau|bad_|best_(epoch|step|iter|round)", re.I)
METRIC = re.compile(
    r"loss|acc($|_|ur)|err|score|metric|reward|psnr|dice|(^|_)m?iou|^tol|converge|best|^lr$|_lr$"
    r"|time$|elapsed|deadline|duration|seconds|hours",
    re.I,
)
"""These two are for numbers that a trainer or a library hands over, and that cannot be traced."""
UNREAL = frozenset({"get_last_lr", "monotonic", "now", "param_groups", "perf_counter", "time"})
"""The clocks of the standard library, and a learning rate, which falls on a plateau."""
RANKINGS = frozenset({"argmax", "argmin", "argsort", "index", "max", "min", "nanargmax", "nanargmin"})
CALLERS_KEPT = 6
MOST_HOLDS_IN_A_ROUND = 1000
STEPS_TO_FAIL = 2
FEWEST_PASSES, MOST_PASSES = 4, 32
"""A branch is taken again, for as long as one of the last few times has raised the peak."""


class Fractions(NamedTuple):
    """A test that has been given a fraction."""

    callers: list[Line]
    has_zero: bool
    """Such a test is of whether a setting is on, or a value is there."""


class Turn(NamedTuple):
    """A test has come out as it never did before."""

    outcome: bool
    steps: int
    is_first: bool


@dataclass
class Gate:
    outcomes: set[bool] = field(default_factory=set)
    """Those that the made-up values gave."""
    is_open: bool = True
    peaks: list[int] = field(default_factory=list)
    """The run's, at each time that the branch was made to be taken."""
    steps: int = 0
    """How many had run by the last of those times."""


def is_fraction(item: object) -> bool:
    return isinstance(item, float) or (hasattr(type(item), "dtype") and "float" in str(getattr(item, "dtype", "")))


def _names(node: ast.expr) -> list[str]:
    return [variable_name(each) or str(getattr(each, "value", "")) for each in parts(node)]


def _test_at(site: Site) -> str:
    return f"the test at {lines.of_site(site)}:{site.rpartition(':')[2]}"


class Metrics:
    def __init__(self, here: Position) -> None:
        self._here = here
        self.steps = self.peak = 0
        """Those that have really run, and the highest so far. The clock keeps both up."""
        self.left_alone: frozenset[str] = frozenset()
        self.last_gate: Site = ""
        self.held: set[Site] = set()
        """The exits that are known to be made up. Their numbers are no longer followed."""
        self._exits: set[Site] = set()
        self._read_lines: set[Line] = set()
        self._fractions: dict[Site, Fractions] = {}
        self._outcomes: dict[Site, set[bool]] = {}
        self._turns: dict[Site, Turn] = {}
        self._gates: dict[Site, Gate] = {}
        self._made_up: dict[Site, tuple[bool, int]] = {}

    def note_read(self) -> None:
        """A made-up value comes off the card, and may be in the result of any line that is running."""
        self._read_lines.update((frame.f_code.co_filename, frame.f_lineno) for frame in lines.frames())

    def note_operands(self, site: Site, *operands: object) -> None:
        if site not in self._fractions and not self._here.is_paused and any(map(is_fraction, operands)):
            places = ((frame.f_code.co_filename, frame.f_lineno) for frame in lines.frames())
            callers = itertools.islice((each for each in places if each[0] in FLOWS.sources), 1, CALLERS_KEPT + 1)
            self._fractions[site] = Fractions(list(callers), any(sizes.number(each) == 0 for each in operands))

    def _is_measured(self, expression: Expression, callers: list[Line]) -> bool:
        """Whether its value comes from the network's outputs."""
        for origin in FLOWS.origins(expression, callers):
            # A comparison of tensors is read where it is tested.
            can_read = any(isinstance(each, (ast.Call, ast.Compare)) for each in parts(origin.node))
            if can_read and not self._read_lines.isdisjoint(origin.lines):
                return True
        return False

    def _has_unreal_fraction(self, site: Site) -> bool:
        fractions = self._fractions.get(site)
        if fractions is None or (test := FLOWS.test_at(site)) is None:
            return False
        origins = FLOWS.origins(test, fractions.callers)
        return (
            any(map(METRIC.search, _names(test.node)))
            or self._is_measured(test, fractions.callers)
            or any(not UNREAL.isdisjoint(_names(each.node)) for each in origins)
        )

    def _rests_on_metric(self, origin: Expression) -> bool:
        for part in parts(origin.node):
            if self._has_unreal_fraction(site_of(origin.file.path, part)):
                return True
            # The place of the best epoch, as in `argmin(losses)`.
            if isinstance(part, ast.Call) and _is_ranking(part) and self._is_measured(origin._replace(node=part), []):
                return True
        return False

    def _trace(self, site: Site) -> bool:
        test = FLOWS.test_at(site)
        if test is None or any(isinstance(each, ast.Mod) for each in ast.walk(test.node)):
            return False
        if not isinstance(test.node, ast.Compare):
            # What a function finds is held within it, where it can still be told from the end of the schedule.
            return self._rests_on_metric(test)
        if any(map(PATIENCE.search, _names(test.node))):
            return True
        files = {each.rsplit(":", 2)[0] for each in self._fractions if lines.is_own(each)}
        return any(map(self._rests_on_metric, FLOWS.origins(test, with_tests=True, others=files)))

    def is_made_up(self, site: Site) -> bool:
        """Whether a test compares a metric or a time, or a number that such a comparison sets, as a count of bad epochs."""
        evidence = len(self._read_lines) + len(self._fractions)
        is_made_up, known = self._made_up.get(site, (False, -1))
        if not is_made_up and known != evidence:
            self._made_up[site] = is_made_up, _ = self._trace(site), evidence
        return is_made_up

    def signal(self, site: Site, outcome: bool) -> bool:
        """One that has ended an earlier try comes out the other way."""
        if self.left_alone and f"{_test_at(site)} being {outcome}" in self.left_alone:
            return not outcome
        outcomes = self._outcomes.setdefault(site, set())
        if outcome not in outcomes:
            self._turns[site] = Turn(outcome, self.steps, not outcomes)
            outcomes.add(outcome)
        return outcome

    def is_held(self, site: Site) -> bool:
        if site in self._exits and self.is_made_up(site):
            self.held.add(site)
        return site in self.held

    def exit(self, site: Site, outcome: bool, goes_on: bool, loop: Site | None) -> bool:
        here = self._here
        self._exits.add(site)
        if outcome == goes_on or here.is_paused or (here.round is None and not self.steps):
            return outcome
        if loop is not None and not any(each.site == loop and each.loop is not None for each in here.statements):
            return outcome
        if here.round is not None:
            here.round.occurrence(site)
            if here.round.visits[site] > MOST_HOLDS_IN_A_ROUND:
                return outcome
        return goes_on if self.is_held(site) else outcome

    def is_gate(self, site: Site) -> bool:
        return site in self._fractions and bool(self._read_lines) and self._gates.get(site, Gate()).is_open

    def _measured_sides(self, site: Site) -> int:
        """Two for a record, as in `loss < best`, and one for a limit."""
        test, fractions = FLOWS.test_at(site), self._fractions.get(site)
        if test is None or fractions is None or not isinstance(test.node, ast.Compare):
            return 0
        sides = test.node.left, *test.node.comparators
        count = sum(self._is_measured(test._replace(node=side), fractions.callers) for side in sides)
        return count or int(self._is_measured(test, []))

    def _passes_wanted(self, site: Site) -> float:
        sides = self._measured_sides(site)
        if not sides or (sides == 1 and self._fractions[site].has_zero):
            return 0
        if any(each.startswith(_test_at(site)) and not each.endswith("again") for each in self.left_alone):
            return 0
        return 1 if sides > 1 or f"{_test_at(site)} passing again" in self.left_alone else math.inf

    def gate(self, site: Site, outcome: bool, worthwhile: tuple[bool, ...]) -> bool:
        """In a loop the made-up values go first, and then a branch that they do not lead to."""
        gate, loops = self._gates.setdefault(site, Gate()), self._here.loops
        if self._here.is_paused or (loops and loops[-1].round.occurrence((site, "gate"))):
            return outcome
        is_first = not gate.outcomes
        gate.outcomes.add(outcome)
        wanted = next((each for each in (worthwhile if loops else worthwhile[:1]) if each not in gate.outcomes), None)
        has_levelled_off = len(gate.peaks) >= FEWEST_PASSES and self.peak <= gate.peaks[-FEWEST_PASSES]
        if wanted is None or has_levelled_off or len(gate.peaks) >= min(self._passes_wanted(site), MOST_PASSES):
            gate.is_open = False
            return outcome
        for loop in loops:
            loop.round.has_open_gate = True
        if is_first and loops:
            return outcome
        self.last_gate = site
        gate.peaks.append(self.peak)
        gate.steps = self.steps
        return wanted

    def recent_liberty(self) -> str | None:
        """For another try to leave alone, if the program fails just after a branch was made to be taken."""
        gate = self._gates.get(self.last_gate)
        if gate is None or gate.steps < self.steps - STEPS_TO_FAIL:
            return None
        return f"{_test_at(self.last_gate)} passing{' again' if gate.peaks[1:] else ''}"

    def cause_of_early_end(self, steps_back: int) -> tuple[Site, str] | None:
        """A made-up test that has just come out in a new way, and what another try would have to leave alone."""
        for site, turn in reversed(self._turns.items()):
            is_recent = turn.steps >= self.steps - steps_back
            # The first loss is always a record.
            if is_recent and self.is_made_up(site) and not (turn.is_first and self._measured_sides(site) > 1):
                return site, f"{_test_at(site)} being {turn.outcome}"
        return None


def _is_ranking(call: ast.Call) -> bool:
    name = last_name(call.func)
    return name in RANKINGS and (name not in ("max", "min") or any(each.arg == "key" for each in call.keywords))
