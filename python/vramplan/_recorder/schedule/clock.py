"""Runs the rounds of a program's loops that are new, and skips those that repeat."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from ..ledger import Block, Ledger, Usage
from . import lines
from .growth import Growth, Leak, Leaks, Span
from .loop import Habit, Loop
from .metrics import Metrics
from .position import Position, Statement
from .rounds import Round, Site, Supposition
from .tracks import Threshold, Track

EVENTS_FOR_A_CALL = 50
"""What the program's own Python is taken to cost around each call, backward pass and update."""
UPLOADED_FOR_AN_EVENT = 1 << 14
"""The bytes of a batch that take about as long to load as one event takes to record."""
LEAST_SKIP = 2
PATIENCE_ROUNDS, PATIENCE_EVENTS = 100, 200_000
"""How long a leak is watched, as a pool of images soon fills, and a loop whose end cannot be foreseen."""
ROUNDS_ONCE_LEFT = 8
NOTICEABLE_GROWTH = 1 << 16
MOST_QUOTED_CHARS = 200
MOST_ROUNDS_RETRIED = 5000
BOOKKEEPING = re.compile(r"checkpoint|saver|logg|writer|meter|history")
"""Such a file counts what it has stored, as in a list of the best ten checkpoints."""
SUPPOSITIONS = "suppositions"
ERRORS: tuple[type[Exception], ...] = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    ImportError,
    LookupError,
    NameError,
    OSError,
)
ERRORS += (RuntimeError, StopIteration, TypeError, ValueError)
"""A program's own kinds of exception are how it stops or prunes a run."""
UNRELATED_ERRORS = (AttributeError, ConnectionError, ImportError, NameError, PermissionError, TypeError)
"""Rounds that were skipped leave too few results, which causes none of these."""


@dataclass
class Options:
    least_steps: int = 3
    left_alone: Collection[str] = ()
    """What the program has failed after: the lines of loops that must run whole, or a liberty's name."""
    spare_for_epochs: int = 100_000
    spare_for_steps: int = 10_000
    """A loop is run whole if these many ledger events pay for it, which also shows what no probe can see."""
    spare_seconds: float = 15.0
    """A round may cost far more than its events, as when it draws histograms of the weights."""


class Gap(NamedTuple):
    line: str
    text: str


class Lag(NamedTuple):
    """A test of a counter that the clock could not move."""

    site: Site
    work: float
    """How much work the run will have done when it comes out in a new way."""
    rounds: int
    """How many would have to run for that."""
    loop: Site
    rounds_before: int
    """How many of that loop's rounds had run by then."""
    value: float
    direction: float


@dataclass(eq=False)
class Pass:
    """What was done in one pass through a loop, outside the loops within it."""

    site: Site
    line: str
    start: int
    end: int | None = None
    calls: int = 0
    backward_passes: int = 0
    updates: int = 0
    fetches: int = 0
    rounds: int = 0
    has_trained: bool = False
    """Whether it or a loop within it had a backward pass."""
    has_calls_in_training: bool = False
    concatenations: list[Growth] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)
    work_before: int = 0


class Clock:
    def __init__(self, ledger: Ledger, here: Position, metrics: Metrics, options: Options) -> None:
        self._ledger, self.here, self.metrics, self.options = ledger, here, metrics, options
        metrics.left_alone = frozenset(options.left_alone)
        self._usage = Usage(ledger)
        self.habits: dict[Site, Habit] = {}
        self.leaks = Leaks(ledger)
        self.passes: dict[Loop, Pass] = {}
        self.on_measure: Callable[[int], None] = lambda _: None
        """Is told the peak since it was last told, whenever a round begins or ends."""
        self.on_close: Callable[[Pass], None] = lambda _: None
        self.steps = self.steps_run = 0
        """The optimizer's steps with and without those that were skipped."""
        self.work = self.work_run = self.rounds_skipped = 0
        self.seconds_skipped = 0.0
        self.is_uneven = self.has_supposed = False
        self.endless_lines: set[str] = set()
        self.training_frames: set[tuple[CodeType, int]] = set()
        self.last_liberty: str | None = None
        """The last thing that was done otherwise than in a real run, and that another try could leave alone."""
        self.suspect: str | None = None
        """What that was when the program met its first error."""
        self._gaps: dict[str, str] = {}
        self._lags: dict[Hashable, Lag] = {}
        self._reached: set[Hashable] = set()

    @property
    def current(self) -> Pass | None:
        return self.passes[self.here.loops[-1]] if self.here.loops else None

    @property
    def live(self) -> int:
        return self._usage.catch_up().live

    def measure(self) -> None:
        peak = self._usage.catch_up().peak
        self._usage.reset_peak()
        self.metrics.peak = max(self.metrics.peak, peak)
        for loop in self.here.loops:
            is_supposed = self.here.loops[-1].round.supposition is not None and loop is not self.here.loops[-1]
            loop.round.peak = loop.round.peak if is_supposed else max(loop.round.peak, peak)
        self.on_measure(peak)

    def _new_round(self) -> Round:
        return Round(len(self._ledger.events), self._usage.live, self._usage.live)

    def follow_open_loops(self, is_whole_round: bool = False) -> None:
        here = self.here
        for statement in here.statements if not here.is_paused else ():
            if statement.loop is None and statement.rounds:
                self.measure()
                habit = self.habits.setdefault(statement.site, Habit())
                habit.passes += 1
                is_whole = is_whole_round and statement is here.statements[-1]
                loop = Loop(statement.site, habit, statement.rounds - 1, self._new_round(), is_whole)
                statement.loop, statement.clock = loop, self
                self.passes[loop] = Pass(statement.site, lines.of_site(statement.site), loop.round.start)
                self.passes[loop].work_before = self.work_run
                here.loops.append(loop)
                here.refresh()

    def note_work(self, kind: Hashable) -> Pass | None:
        """A batch is fetched, a network called, a backward pass run or an optimizer stepped."""
        self.follow_open_loops()
        self.work += 1 + int(self.here.advance("work", "", self.work, 1))
        self.work_run += 1
        if self.here.round is not None:
            self.here.round.work.append(kind)
        return self.current

    def count_steps(self, count: int) -> None:
        self.steps += count + int(self.here.advance("steps", "steps", self.steps, count))
        self.steps_run = self.metrics.steps = self.steps_run + count

    def note_training(self) -> None:
        if any(not self.passes[loop].has_trained for loop in self.here.loops) or not self.training_frames:
            self.training_frames.update((frame.f_code, frame.f_lineno) for frame in lines.frames())
        for loop in self.here.loops:
            self.passes[loop].has_trained = True

    def suppose(self, threshold: Supposition) -> bool | None:
        """Whether made-up activations are taken to pass a threshold. None leaves it to their values."""
        if self.here.round is None or SUPPOSITIONS in self.options.left_alone:
            return None
        side = self.here.loops[-1].suppose(threshold)
        if side is None or (side, threshold) == ("below", "above"):
            return None
        self.last_liberty, self.has_supposed = SUPPOSITIONS, True
        return side == threshold

    def note_built(self) -> None:
        for loop in self.here.loops:
            loop.round.has_built = True

    def turn(self, statement: Statement) -> bool:
        loop = statement.loop
        assert loop is not None
        while self.here.statements[-1] is not statement:
            self.here.statements[-1].__exit__(None, None, None)
        self.measure()
        done = self.passes[loop]
        if loop.round.supposition is not None:
            self.last_liberty = None
        loop.learn(len(self._ledger.events))
        done.rounds = loop.index
        self._review(loop, done)
        may_skip = done.line not in self.options.left_alone
        is_too_soon = done.updates and self.steps_run < self.options.least_steps
        goes_on = True
        if may_skip and not is_too_soon and loop.is_ready(self.leaks):
            goes_on = self._skip(statement, loop, done)
        loop.round, done.began, done.work_before = self._new_round(), time.monotonic(), self.work_run
        self.here.refresh()
        return goes_on

    def _review(self, loop: Loop, done: Pass) -> None:
        for key, track in loop.tracks.items():
            if track.event == loop.index - 1:
                self._reached.add(key)
            if track.is_stuck:
                self._note_lag(loop, key, track)
            lag = self._lags.get(key)
            if lag is not None and lag.loop == loop.site and loop.habit.rounds_run > lag.rounds_before + lag.rounds + 1:
                # Enough has really run, even if another test now keeps the program from this one.
                self._reached.add(key)
            if lag is not None and (track.last.high - lag.value) * lag.direction < 0:
                # It has been set back, as at each epoch.
                del self._lags[key]
            if (
                isinstance(track, Threshold)
                and track.has_overshot
                and track.site
                and not self.metrics.is_held(track.site)
            ):
                self.note_gap(
                    lines.of_site(track.site),
                    "it tests for one value of a number that moves unevenly, "
                    "and that value may have come up in steps that were skipped",
                )
        self._follow_concatenations(loop.history[-1].span, done)

    def _follow_concatenations(self, span: Span, done: Pass) -> None:
        joined = self.leaks.concatenated(span) if done.concatenations else {}
        for growth in done.concatenations:
            growth.kept = joined.get(growth.line, growth.kept)

    def _skip(self, statement: Statement, loop: Loop, done: Pass) -> bool:
        """Whether the loop goes on."""
        span, work = loop.history[-1].span, self.work_run - done.work_before
        cost = span.end - span.start + work * EVENTS_FOR_A_CALL
        is_patient = loop.rounds_since_skip < PATIENCE_ROUNDS and cost * loop.rounds_since_skip < PATIENCE_EVENTS
        leaks = loop.leaks(self.leaks)
        noticeable = {leak.line for leak, _ in leaks if leak.bytes >= NOTICEABLE_GROWTH}
        if done.has_trained and is_patient and not loop.has_inner_loops and noticeable - loop.habit.watched_leaks:
            return True
        loop.habit.watched_leaks |= noticeable
        horizon = self._horizon(loop, cost)
        if horizon is None:
            is_known_endless = loop.habit.has_been_left and loop.rounds_since_skip >= ROUNDS_ONCE_LEFT
            # Inference is likelier to have an end that cannot be foreseen, such as that of a queue or a video.
            rounds, events = loop.rounds_since_skip, cost * loop.rounds_since_skip
            is_patient |= not done.has_trained and rounds < 10 * PATIENCE_ROUNDS and events < 5 * PATIENCE_EVENTS
            if is_patient and not statement.is_endless and not is_known_endless:
                return True
            loop.habit.has_been_left = True
            self.endless_lines.add(done.line)
            self._grow(loop, done, leaks, None)
            return False
        rounds = loop.rounds_to_skip(horizon)
        blocks = (each for each in self._ledger.events[span.start : span.end] if type(each) is Block)
        cost += sum(block.bytes for block in blocks if block.role == "upload") // UPLOADED_FOR_AN_EVENT
        rounds_left, seconds = (statement.length or horizon) - loop.index, time.monotonic() - done.began
        if rounds >= LEAST_SKIP and not self._can_spare(loop, rounds_left, cost, seconds):
            self._grow(loop, done, leaks, rounds)
            self.is_uneven = self.is_uneven or loop.is_uneven
            self.rounds_skipped += rounds
            self.seconds_skipped += rounds * seconds
            statement.skips.append((statement.rounds, rounds))
            loop.skip(rounds)
        return True

    def _can_spare(self, loop: Loop, rounds: int, cost: int, seconds: float) -> bool:
        options = self.options
        if rounds * seconds > options.spare_seconds:
            return False
        if loop.has_inner_loops and rounds * cost <= options.spare_for_epochs:
            options.spare_for_epochs -= cost
        elif not loop.has_inner_loops and loop.habit.passes == 1 and rounds * cost <= options.spare_for_steps:
            options.spare_for_steps -= cost
        else:
            return False
        options.spare_seconds -= seconds
        return True

    def _horizon(self, loop: Loop, cost: int) -> int | None:
        found = [loop.coincidence(), *loop.forecasts(self.metrics.is_held)]
        for key, lag in self._lags.items():
            # Only rounds that really run bring it nearer. They are run if they are few, and else it is a gap.
            if lag.loop == loop.site and key not in self._reached and lag.rounds * cost <= PATIENCE_EVENTS:
                found.append(loop.index + max(int((lag.work - self.work) / self.work_in_a_round(loop)), 0))
        return min((each for each in found if each is not None), default=None)

    def _note_lag(self, loop: Loop, key: Hashable, track: Track) -> None:
        is_bookkeeping = not track.site or BOOKKEEPING.search(lines.of_site(track.site).rpartition("/")[2])
        if not is_bookkeeping and key not in self._lags and (rounds := track.rounds_until_news()) is not None:
            work = self.work + (rounds - loop.skipped) * self.work_in_a_round(loop)
            values = track.last.high, track.last.high - track.first.high
            self._lags[key] = Lag(track.site, work, rounds, loop.site, loop.habit.rounds_run, *values)

    @staticmethod
    def work_in_a_round(loop: Loop) -> float:
        tally = loop.round.tallies.get("work")
        return max(tally.after - tally.before, 1) if tally is not None else 1

    def _grow(self, loop: Loop, done: Pass, leaks: list[tuple[Leak, float]], rounds: int | None) -> None:
        at, is_validation = len(self._ledger.events), not done.has_trained
        tally = loop.round.tallies.get("steps")
        steps_in_a_round = max(int(tally.after - tally.before), 1) if tally and loop.has_inner_loops else 1

        def grow(leak: Leak, count: int | None) -> Growth:
            # What an epoch keeps is told by the step, as all other growth in training is.
            size, count = -(-leak.bytes // steps_in_a_round), count and count * steps_in_a_round
            before = loop.index if is_validation else self.steps
            self.leaks.growths.append(Growth(size, leak.line, leak.kept, at, is_validation, before, count))
            return self.leaks.growths[-1]

        for leak, share in leaks:
            growth = grow(leak, rounds and round(rounds * share))
            if leak.is_concatenated:
                done.concatenations.append(growth)
                grow(leak, rounds and round((loop.skipped + rounds) * share))

    def close(self, statement: Statement, error: BaseException | None) -> None:
        loop = statement.loop
        assert loop is not None
        self.measure()
        done = self.passes.pop(loop)
        done.end = len(self._ledger.events)
        self._follow_concatenations(Span(loop.index, loop.round.start, done.end), done)
        self.here.loops.remove(loop)
        self.here.refresh()
        if self.here.loops:
            outer = self.here.loops[-1]
            outer.has_inner_loops = outer.has_inner_loops or loop.index > ROUNDS_ONCE_LEFT or bool(done.fetches)
            outer.take_in(loop)
        if loop.skipped and loop.index <= MOST_ROUNDS_RETRIED and loop.round.supposition is None:
            self.last_liberty = done.line
        self.on_close(done)
        if done.has_trained and not statement.has_run_out and not isinstance(error, ERRORS):
            self._note_early_end()
        if error is not None and not isinstance(error, StopIteration) and self.steps and not self.here.loops:
            self.note_error(error)

    def _note_early_end(self) -> None:
        # A flag may be read only after the next step.
        cause = self.metrics.cause_of_early_end(steps_back=0 if self.here.loops else 1)
        if cause is not None:
            self.suspect = self.suspect or cause[1]
            text = "it tests a made-up metric, and the loop ended there, though the real run may go on"
            self.note_gap(lines.of_site(cause[0]), text)

    def note_error(self, error: BaseException, is_fatal: bool = False) -> None:
        """It has ended work that would otherwise have gone on, whether or not the program catches it."""
        if is_fatal or isinstance(error, ERRORS) or type(error) is Exception:
            traceback, line = error.__traceback__, ""
            while traceback is not None:
                found = lines.source(traceback.tb_frame.f_code.co_filename)
                line = f"{found.name}:{traceback.tb_lineno}" if found and (found.is_own or not line) else line
                traceback = traceback.tb_next
            if not isinstance(error, UNRELATED_ERRORS) or self.last_liberty == SUPPOSITIONS:
                self.suspect = self.suspect or self.last_liberty
            if (liberty := self.metrics.recent_liberty()) is not None:
                self.suspect = liberty
            said = f"{type(error).__name__}: {error}".splitlines()[0][:MOST_QUOTED_CHARS]
            self.note_gap(line, f"the program met an error there, and what would have followed it was not run ({said})")

    def note_gap(self, line: str, text: str) -> None:
        self._gaps.setdefault(line, text)

    def gaps(self) -> list[Gap]:
        for key, lag in self._lags.items():
            if key not in self._reached and lag.work <= self.work and not self.metrics.is_held(lag.site):
                text = (
                    "it tests a counter that could not be moved on, and the run is long enough for the test to change"
                )
                self.note_gap(lines.of_site(lag.site), text)
        return [Gap(*each) for each in self._gaps.items()]
