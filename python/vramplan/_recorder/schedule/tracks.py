"""Follows the values at one site from round to round, and foresees the round in which something new happens there."""

from __future__ import annotations

import bisect
import math
from collections import deque
from typing import NamedTuple

from .rounds import Cycle, Marks, Reading, Site

FARTHEST = 10**10
"""A limit further off than this many rounds stands for "never"."""
MOST_SURPRISES = 3
MOST_APPROACHES = 40
MOST_VISITS = 10
"""To an event that shows something new each time. The end of the loop shows where that has led."""
MOST_MISSES = 8
FEWEST_EVEN_MILESTONES = 6
FEWEST_STRADDLES = 3
SHORTEST_STAIR = 8
MOST_MARKS_VISITED = 80
ROUNDING = 1e-6


def is_close(one: float, other: float) -> bool:
    if isinstance(one, int) and isinstance(other, int):
        return one == other
    return math.isclose(one, other, rel_tol=ROUNDING, abs_tol=1e-12)


class Sample(NamedTuple):
    round: int
    skipped: int
    """How many of the rounds before it were not run."""
    low: float
    high: float


class Track:
    """A number that moves in a straight line is foreseen exactly. One that only keeps its direction is approached."""

    def __init__(self, site: Site, sample: Sample) -> None:
        self.site, self.first, self.last = site, sample, sample
        self.slopes: tuple[float, float] | None = None
        """Of the lowest value in a round, and of the highest."""
        self._latest_slopes: tuple[float, float] | None = None
        self.is_straight = self.is_confirmed = self.is_stuck = self._is_surprised = False
        self.stride = 0
        """The site is reached in every so many rounds."""
        self._surprises = self._approaches = self._reversals = self._jolts = 0
        self.steps_counted = 0
        """How often it has moved as it did the time before."""
        self._changes: deque[tuple[int, float]] = deque(maxlen=MOST_VISITS)
        self.event: int | None = None
        """The last round in which something happened here."""
        self.visits = 0
        """How often something has happened here, since the run last changed."""
        self.expected: int | None = None
        self.is_overdue = False
        """The site was not reached when something was due, so a branch around it must be taken first."""

    def add(self, sample: Sample, reading: Reading) -> bool:
        """Whether something has happened that the loop has not seen twice before."""
        before, self.last, self.is_overdue = self.last, sample, False
        rounds = sample.round - before.round
        skipped = sample.skipped - before.skipped
        slopes = (sample.low - before.low) / rounds, (sample.high - before.high) / rounds
        self.stride = math.gcd(self.stride, rounds)
        agrees = self.slopes is not None and all(map(is_close, slopes, self.slopes))
        if skipped and self.is_confirmed and self.slopes is not None and self.slopes[1] and not agrees:
            moved = float(sample.high - before.high)
            self.is_stuck = self.is_stuck or is_close(moved, self.slopes[1] * (rounds - skipped))
        if skipped and sample.high == before.high and not self._reversals and len(self._changes) > 1:
            stair = self._longest_stair()
            was_rising = before.round - self._changes[-1][0] <= stair
            self.is_stuck = self.is_stuck or (was_rising and stair >= SHORTEST_STAIR and 2 * stair < skipped)
        # A staircase may seem straight over two skips.
        is_level = self.slopes is not None and not any(self.slopes) and skipped > 0
        is_repeat = not is_level and self._latest_slopes is not None and all(map(is_close, slopes, self._latest_slopes))
        self._is_surprised = self.is_straight and not agrees
        self._surprises += self._is_surprised
        # A counter that is set back is off its line for two rounds, as a round's lowest and highest value part.
        self._jolts = 0 if agrees else self._jolts + 1
        self.steps_counted += agrees and any(slopes)
        self.is_confirmed = agrees or is_repeat
        self.is_straight = self.is_confirmed or self.slopes is None
        self.slopes, self._latest_slopes = slopes if self.is_straight else self.slopes, slopes
        self._note_change(before)
        return self._compare(before, reading)

    def _note_change(self, before: Sample) -> None:
        change = self.last.high - before.high
        if len(self._changes) > 1 and change * (self._changes[-1][1] - self._changes[0][1]) < 0:
            self._changes.clear()
            self._reversals += 1
        elif change:
            self._changes.append((self.last.round, self.last.high))

    @property
    def is_moving(self) -> bool:
        return self.is_straight and self.slopes is not None and any(self.slopes)

    @property
    def is_sparse(self) -> bool:
        return self.stride > 1

    @property
    def has_swerved(self) -> bool:
        return self._surprises > 0

    @property
    def is_counted(self) -> bool:
        """Whether it is a whole number that has only ever gone one way, as a time or a loss is not."""
        return isinstance(self.last.high, int) and not self._reversals

    @property
    def is_jumpy(self) -> bool:
        return self._reversals > self.steps_counted

    @property
    def is_erratic(self) -> bool:
        return self._surprises > MOST_SURPRISES

    def values_at(self, round_: int) -> tuple[float, float]:
        low, high = self.slopes or (0, 0)
        rounds = round_ - self.last.round
        values = self.last.low + low * rounds, self.last.high + high * rounds
        return (round(values[0]), round(values[1])) if isinstance(self.last.high, int) else values

    def _trend(self) -> float:
        """The mean slope of a number that rises or falls unevenly, such as a staircase."""
        if len(self._changes) < 2 or self._reversals > MOST_SURPRISES:
            return 0
        (first, start), (latest, end) = self._changes[0], self._changes[-1]
        has_levelled_off = not self.is_stuck and self.last.round - latest > 3 * self._longest_stair()
        return 0 if has_levelled_off else (end - start) / (latest - first)

    def _longest_stair(self) -> int:
        return max(after[0] - before[0] for before, after in zip(self._changes, list(self._changes)[1:]))

    def is_unsure(self, now: int) -> bool:
        """Whether one more round would tell a new course from a jolt."""
        is_jolted = self.steps_counted > 0 and 0 < self._jolts <= 2 and self._surprises <= 2 * MOST_VISITS
        return self.last.round == now - 1 and (is_jolted or (self._is_surprised and self._surprises == 1))

    def news(self, now: int, is_fruitful: bool) -> int | None:
        """The next round that must be run. `is_fruitful` says whether the last event here showed anything new."""
        if self.is_overdue or self.is_stuck:
            return None
        if self.is_moving and self.slopes is not None:
            found = self._foresee(self.slopes, now, is_fruitful)
        elif (trend := self._trend()) and self._approaches < MOST_APPROACHES:
            found = self._foresee((trend, trend), now, is_fruitful)
            # A whole number may be tested for equality, so it must not be overshot.
            if found is not None and isinstance(self.last.high, int):
                found = (found + self.last.round + 1) // 2
        else:
            return None
        return None if found is None or found > FARTHEST else max(found, now)

    def rounds_until_news(self) -> int | None:
        """Of those that really run, which alone move a number that is stuck."""
        pace = self.slopes[1] if self.slopes is not None and self.slopes[1] else self._trend()
        found = self._foresee((pace, pace), self.last.round + 1, True) if pace else None
        return None if found is None else found - self.last.round

    def arrive(self) -> None:
        """The round that was expected has been run."""
        self._approaches += 0 if self.is_moving else 1 if isinstance(self.last.high, int) else 4
        self.is_overdue = self.expected is not None and self.last.round < self.expected
        self.expected = None

    def rearm(self) -> None:
        self.visits = 0

    def _wants_visit(self, is_fruitful: bool) -> bool:
        return not self.visits or (is_fruitful and self.visits < MOST_VISITS)

    def _on_stride(self, rounds: float) -> int:
        """The first round in which the site is reached, at least this many after the last."""
        return self.last.round + max(math.ceil(rounds / self.stride - ROUNDING), 1) * self.stride

    def _compare(self, before: Sample, reading: Reading) -> bool:
        raise NotImplementedError

    def _foresee(self, slopes: tuple[float, float], now: int, is_fruitful: bool) -> int | None:
        raise NotImplementedError


class Threshold(Track):
    """A comparison, a test of membership, a look-up in a table, or the end of an iterator."""

    def __init__(self, reading: Reading, sample: Sample, marks: Marks) -> None:
        super().__init__(reading.site, sample)
        self.marks = marks
        self._entries: dict[int, list[int]] = {}
        """The rounds in which the highest value came into each region."""
        self._has_touched = self._region(sample.low) % 2 == 1
        self._straddles = 0
        self.lap: int | None = None
        """The rounds after which it comes round again, once it is seen to."""
        self.has_overshot = False
        """Whether a value that is tested for equality was passed in rounds that were skipped."""

    def _region(self, value: float) -> int:
        """Even between marks, and odd on one that counts for itself."""
        left, right = bisect.bisect_left(self.marks.values, value), bisect.bisect_right(self.marks.values, value)
        return {"left": 2 * left, "right": 2 * right, "both": left + right}[self.marks.side]

    def _compare(self, before: Sample, reading: Reading) -> bool:
        assert isinstance(reading.rule, Marks)
        self.marks = reading.rule
        old, new = [(self._region(sample.low), self._region(sample.high)) for sample in (before, self.last)]
        self._straddles += new[0] != new[1] and len(self.marks.values) == 1
        if old == new:
            return False
        touches = new[0] != new[1] or new[1] % 2 == 1
        self._has_touched = self._has_touched or touches
        is_leaving_mark = not touches and (old[0] != old[1] or old[1] % 2 == 1)
        if self.marks.side == "both" and self.last.skipped > before.skipped and isinstance(self.last.high, int):
            is_past_milestone = self.lap is not None and new[1] not in self._entries and new[1] % 2 == 0
            self.has_overshot |= is_past_milestone or (not self._has_touched and len(self._changes) > 2)
        entries = self._entries.setdefault(new[1], [])
        entries.append(self.last.round)
        if is_leaving_mark and self.marks.side == "both":
            return False
        self.event, self.visits = self.last.round, self.visits + 1
        return len(entries) <= 2 and len(self._entries) <= 2 * MOST_MARKS_VISITED

    @property
    def is_left_to_inner_loop(self) -> bool:
        """It comes out both ways in round after round, as a count of batches that is set back at each update does."""
        return self._straddles >= FEWEST_STRADDLES

    @property
    def is_first_time(self) -> bool:
        return len(self._entries.get(self._region(self.last.high), ())) == 1

    def _crossing(self, value: float, slope: float) -> tuple[int, int] | None:
        """The round in which the value leaves its region or reaches a mark, and the region that it is then in."""
        marks, side = self.marks
        if slope > 0:
            at = (bisect.bisect_left if side == "left" else bisect.bisect_right)(marks, value)
        else:
            at = (bisect.bisect_right if side == "right" else bisect.bisect_left)(marks, value) - 1
        if not slope or not 0 <= at < len(marks) or abs(marks[at] - value) > FARTHEST * abs(slope):
            return None
        rounds = (marks[at] - value) / slope
        must_pass = side == ("left" if slope > 0 else "right")
        found = self._on_stride(math.floor(rounds + ROUNDING) + 1 if must_pass else rounds)
        return found, self._region(value + slope * (found - self.last.round))

    def _foresee(self, slopes: tuple[float, float], now: int, is_fruitful: bool) -> int | None:
        crossings = map(self._crossing, (self.last.low, self.last.high), slopes)
        crossing = min(filter(None, crossings), default=None)
        if crossing is None or len(self._entries) > 2 * MOST_MARKS_VISITED:
            return None
        found, region = crossing
        entries = self._entries.get(region, [])
        if len(entries) < 2:
            return found
        # A counter that is set back comes round again, but a list of milestones may be uneven.
        lap = entries[-1] - entries[-2]
        may_be_milestones = self.site and self.marks.side == "both" and len(entries) < FEWEST_EVEN_MILESTONES
        # One that moves within a round comes round in an inner loop, which has seen to it.
        most = 2 if self.last.low != self.last.high and not may_be_milestones else MOST_VISITS
        if (abs(found - entries[-1] - lap) <= 1 and not may_be_milestones) or len(entries) >= most:
            self.lap = self.lap or lap
        return None if self.lap and not self._wants_visit(is_fruitful) else found

    def is_unsure(self, now: int) -> bool:
        is_settled = self.lap is not None and self.visits > 0
        return not is_settled and super().is_unsure(now)


class Periodic(Track):
    """A remainder or a quotient."""

    def __init__(self, reading: Reading, sample: Sample, cycle: Cycle) -> None:
        super().__init__(reading.site, sample)
        self.cycle = cycle
        self._misses = self._events = 0
        if reading.has_hit:
            self.event, self.visits, self._events = sample.round, 1, 1

    def _lap(self, value: float) -> int:
        return math.floor((value - self.cycle.residue) / self.cycle.modulus + ROUNDING**2)

    def _compare(self, before: Sample, reading: Reading) -> bool:
        assert isinstance(reading.rule, Cycle)
        if reading.rule != self.cycle:
            self.cycle, self._misses = reading.rule, self._misses + 1
            self.rearm()
        previous = self.values_at(self.last.round - self.stride)[1] if self.is_straight else before.high
        has_passed = self._lap(previous) != self._lap(self.last.high)
        is_event = reading.has_hit if self.cycle.is_exact else has_passed
        if is_event and self.last.high != before.high:
            self.event, self.visits, self._events = self.last.round, self.visits + 1, self._events + 1
            return self._events == 1
        self._misses += self.expected == self.last.round and self.is_moving
        return False

    def next_event(self, now: int, slope: float) -> int | None:
        modulus, residue, value = self.cycle.modulus, self.cycle.residue, self.last.high
        passed = max(-((self.last.round - now) // self.stride) - 1, 0)
        value, step = value + slope * passed * self.stride, slope * self.stride
        start = self.last.round + passed * self.stride
        is_whole = all(is_close(float(each), round(each)) for each in (value, step, modulus, residue))
        if self.cycle.is_exact and self.is_moving and is_whole and self.last.low == self.last.high:
            strides = _solve(round(step), round(residue - value), round(modulus))
            return None if strides is None else start + strides * self.stride
        target = residue + modulus * (self._lap(value) + (step > 0))
        strides = math.ceil((target - value) / step - ROUNDING) if step > 0 else math.floor((target - value) / step) + 1
        is_on_it = step < 0 and self.cycle.is_exact and strides > 1
        return start + max(strides - is_on_it, 1) * self.stride

    def _foresee(self, slopes: tuple[float, float], now: int, is_fruitful: bool) -> int | None:
        needs_second = self.cycle.is_stair and self._events < 2
        if not slopes[1] or self._misses > MOST_MISSES or not (needs_second or self._wants_visit(is_fruitful)):
            return None
        return self.next_event(now, slopes[1])


def _solve(step: int, distance: int, modulus: int) -> int | None:
    """The least positive n for which `n * step` and `distance` leave the same remainder."""
    common = math.gcd(step, modulus)
    if distance % common:
        return None
    period = modulus // common
    return (distance // common * pow(step // common, -1, period)) % period or period


def track_of(reading: Reading, sample: Sample) -> Track:
    if isinstance(reading.rule, Marks):
        return Threshold(reading, sample, reading.rule)
    return Periodic(reading, sample, reading.rule)
