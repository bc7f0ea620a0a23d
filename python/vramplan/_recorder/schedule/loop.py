"""One pass through a loop that does work: what its rounds have shown, and how many of the next can be skipped."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .counters import Counter
from .draws import Explorer
from .growth import ROUNDS_TO_TELL, Leak, Leaks, Span
from .rounds import Reading, Round, Site, Supposition, merge
from .tracks import Periodic, Sample, Threshold, Track, track_of

SAME_PEAK, NOTICEABLE_RISE = 1.005, 1.1
MOST_RISES_IN_A_ROW = 8
"""A peak that rises in every round is seen at its highest in the last."""
MOST_RESTLESS_ROUNDS = 30
"""After these, numbers that jump about no longer hold up a skip."""
LIKE_TRIALS = 4
MORE_ROUNDS_IF_UNEVEN = 5
DORMANT_AFTER = 3
STEPS_OF_A_COUNTER = 3
MOST_EVENTS_COMPARED = 2000


@dataclass
class Habit:
    """What all passes through one loop have shown."""

    peaks: dict[Hashable, int] = field(default_factory=dict)
    """For each kind of round, the most that it has added to what was live before."""
    passes: int = 0
    rounds_run: int = 0
    has_updated: bool = False
    has_skipped: bool = False
    has_been_left: bool = False
    jumpy_tests: set[Hashable] = field(default_factory=set)
    """Their numbers have gone up and down without ever counting, as those of the data do."""
    watched_leaks: set[str] = field(default_factory=set)
    supposed: set[Supposition] = field(default_factory=set)
    """Those that were tried since the last new peak."""
    peak_when_supposed: int = 0
    wasted_suppositions: int = 0
    to_suppose: list[Supposition] = field(default_factory=list)


class Ran(NamedTuple):
    kind: Hashable
    span: Span
    rise: int
    is_plain: bool
    """Whether nothing was seen to happen in it."""
    has_built: bool


class Loop:
    def __init__(self, site: Site, habit: Habit, index: int, round_: Round, is_whole_round: bool) -> None:
        self.site, self.habit, self.round = site, habit, round_
        self.index = index
        """Of the round that is running, counting those that were skipped."""
        self.skipped = self.rounds_since_skip = 0
        self.tracks: dict[Hashable, Track] = {}
        self.counters: dict[Hashable, Counter] = {}
        self.moved: set[Hashable] = set()
        self.draws = Explorer()
        self.readings: dict[Hashable, Reading] = {}
        """Of all rounds together, for the loop around this one."""
        self.history: list[Ran] = []
        self.has_inner_loops = self.is_calm = False
        self._is_partial, self._is_landing = not is_whole_round, False
        self._sampled: list[int] = []
        self._rises = 0
        self._fruitful: set[int] = set()
        self._seen_once: dict[Hashable, int] = {}
        self._counted_sites: dict[Site, int] = {}
        self._together: set[tuple[Track, Track]] = set()
        self._weighty: set[int] = set()
        """The rounds that were of another kind than the one before, or had another peak."""

    def learn(self, end: int) -> None:
        """The round has ended."""
        done, is_usable = self.round, not self._is_partial and not self._is_landing
        if self._is_landing:
            self._correct_stale_readings()
        merge(self.readings, done.readings)
        is_eventful = self._learn_readings() if is_usable else False
        is_open = self.draws.end_round() | done.has_open_gate | (not self._is_partial and self._learn_counters())
        kind, rise = hash(tuple(done.work)), done.peak - done.floor
        is_new = self._learn_memory(kind, rise)
        # A new peak that no event explains is a change in the run.
        has_event = any(track.event in (self.index, self.index - 1) for track in self.tracks.values())
        if is_new and self.history and not has_event:
            self.rearm(draws=False)
        if self._learn_thresholds(is_new) or is_new or is_open:
            self._fruitful.add(self.index)
        if self.history and (kind != self.history[-1].kind or not _is_like(rise, self.history[-1].rise)):
            self._weighty.add(self.index)
        is_plain = not is_eventful and not is_open and done.supposition is None
        self.history.append(Ran(kind, Span(self.index, done.start, end), rise, is_plain, done.has_built))
        self.rounds_since_skip += 1
        self.habit.rounds_run += 1
        self.habit.has_updated |= any(isinstance(work, tuple) and work[:1] == ("update",) for work in done.work)
        is_restless = self.rounds_since_skip > MOST_RESTLESS_ROUNDS
        is_quiet = is_restless or (is_plain and self.index not in self._fruitful)
        self.is_calm = is_usable and is_quiet and bool(done.work)
        self._is_partial = self._is_landing = False
        self.index += 1

    def _correct_stale_readings(self) -> None:
        """After a skip, a counter keeps its old value until it is next incremented."""
        for key, reading in self.round.readings.items():
            track = self.tracks.get(key)
            if track is not None and self._is_steady(track):
                reading.low, reading.high = track.values_at(self.index)

    @staticmethod
    def _is_steady(track: Track) -> bool:
        """Whether it has kept to one straight line."""
        return track.is_moving and not track.has_swerved and not track.is_stuck

    def _learn_readings(self) -> bool:
        is_eventful = has_changed = False
        for key, reading in self.round.readings.items():
            sample = Sample(self.index, self.skipped, reading.low, reading.high)
            track = self.tracks.get(key)
            if track is None:
                self.tracks[key] = track_of(reading, sample)
                if reading.site:
                    self._seen_once[key] = self.index
                continue
            self._seen_once.pop(key, None)
            was_wanted = track.expected == self.index
            if track.add(sample, reading):
                is_eventful = True
                has_changed = has_changed or (isinstance(track, Threshold) and track.is_first_time)
                self._fruitful.update([self.index] if track.is_sparse else [])
            # What an event sets may show only in the next round.
            is_eventful = is_eventful or (was_wanted and track.event == self.index)
            if track.is_jumpy and track.site:
                self.habit.jumpy_tests.add(_test_of(key))
        self._sampled.append(self.index)
        happened = [each for each in self.tracks.values() if isinstance(each, Periodic) and each.event == self.index]
        self._together.update(itertools.permutations(happened, 2) if len(happened) < 2 * MOST_RESTLESS_ROUNDS else ())
        for track in self.tracks.values():
            if track.expected is not None and track.expected <= self.index:
                track.arrive()
                has_changed = has_changed or track.is_overdue
        if has_changed:
            self.rearm(draws=True)
        return is_eventful

    def _learn_counters(self) -> bool:
        wants_lap = False
        for key, tally in self.round.tallies.items():
            first = self._counted_sites.setdefault(tally.site, self.index)
            if first == self.index and tally.site:
                self._seen_once[tally.site] = first
            else:
                self._seen_once.pop(tally.site, None)
            if key in self.counters:
                wants_lap |= self.counters[key].add(self.index, tally)
            else:
                self.counters[key] = Counter(self.index, tally)
        return wants_lap

    def _learn_memory(self, kind: Hashable, rise: int) -> bool:
        known = self.habit.peaks.get(kind)
        if self.round.supposition is not None:
            # On a short last batch it has shown nothing.
            if known is not None and rise * SAME_PEAK < known and self.habit.wasted_suppositions < LIKE_TRIALS:
                self.habit.wasted_suppositions += 1
                self.habit.supposed.discard(self.round.supposition)
            return False
        has_risen = known is not None and rise > known * SAME_PEAK
        self.habit.peaks[kind] = max(rise, known or 0)
        self._rises = self._rises + 1 if has_risen else 0
        return known is None or (has_risen and self._rises <= MOST_RISES_IN_A_ROW)

    def _learn_thresholds(self, is_new: bool) -> bool:
        """Whether the round has a threshold that has yet to be passed."""
        done = self.round
        if is_new and done.peak > self.habit.peak_when_supposed * NOTICEABLE_RISE:
            self.habit.supposed.clear()
            self.habit.peak_when_supposed = done.peak
        self.habit.to_suppose = sorted(self.round.thresholds - self.habit.supposed) or self.habit.to_suppose
        return bool(self.round.thresholds and self.habit.to_suppose)

    def suppose(self, threshold: Supposition) -> Supposition | None:
        """Made-up activations are compared with a threshold. Once in a while they are all taken to be on one side."""
        # The second step is the first with the optimizer's state, so it too has to be seen as it is.
        is_second_step = self.habit.rounds_run == 1 and self.habit.has_updated
        if not self.round.thresholds and self.habit.to_suppose and not is_second_step:
            self.round.supposition = self.habit.to_suppose.pop(0)
            self.habit.supposed.add(self.round.supposition)
        self.round.thresholds.add(threshold)
        return self.round.supposition

    def rearm(self, draws: bool) -> None:
        """The run has changed, so what comes round now and then may be different too."""
        for track in self.tracks.values():
            if track.event != self.index:
                track.rearm()
        self._together.clear()
        if draws and len(self._sampled) > ROUNDS_TO_TELL:
            self.draws.rearm()

    def is_ready(self, leaks: Leaks) -> bool:
        """Whether enough rounds have been seen to foresee the next."""
        if not self.is_calm or len(self._sampled) < (2 if self.habit.has_skipped else 3):
            return False
        latest = self.history[-LIKE_TRIALS:]
        # Folds and trials may each be different, in ways that no counter shows.
        is_building = any(each.has_built for each in self.history[1:][-2:])
        if is_building and (len(latest) < LIKE_TRIALS or len({(each.kind, each.rise) for each in latest}) > 1):
            return False
        if self.is_uneven and not self.habit.has_skipped and len(self.history) < LIKE_TRIALS + MORE_ROUNDS_IF_UNEVEN:
            return False
        like = self._spans()[self.history[-1].kind]
        if len(like) <= ROUNDS_TO_TELL and (len(like) < 2 or leaks.has_left_something(like[-2])):
            return len(self.history) > 2 * LIKE_TRIALS
        if len(like) < ROUNDS_TO_TELL and leaks.may_concatenate(like):
            return False
        is_restless = self.rounds_since_skip > MOST_RESTLESS_ROUNDS
        return is_restless or not (self._awaits_second_sample() or self._has_surprise())

    def _has_surprise(self) -> bool:
        return any(track.is_unsure(self.index) and not self._is_ignored(key) for key, track in self.tracks.items())

    def _is_ignored(self, key: Hashable) -> bool:
        track = self.tracks[key]
        # The numbers of the data fall into line now and then, by chance.
        is_data = _test_of(key) in self.habit.jumpy_tests and track.steps_counted < STEPS_OF_A_COUNTER
        return is_data or (self.has_inner_loops and isinstance(track, Threshold) and track.is_left_to_inner_loop)

    def _awaits_second_sample(self) -> bool:
        """Unless each round has sites of its own, as when each epoch makes a new loader."""
        lone = {track.last.round for track in self.tracks.values() if track.slopes is None}
        return self._sampled[-1] in lone and not (len(self._sampled) > 2 and lone.issuperset(self._sampled[-2:]))

    @property
    def is_uneven(self) -> bool:
        """Whether like rounds differ in their peaks, for no reason that was seen."""
        pairs = zip(self.history[2:], self.history[3:])
        return not self.has_inner_loops and any(
            one.is_plain and other.is_plain and one.kind == other.kind and not _is_like(one.rise, other.rise)
            for one, other in pairs
        )

    def _spans(self) -> dict[Hashable, list[Span]]:
        spans: dict[Hashable, list[Span]] = {}
        for each in self.history:
            spans.setdefault(each.kind, []).append(each.span)
        return spans

    def leaks(self, leaks: Leaks) -> list[tuple[Leak, float]]:
        """What each kind of round keeps, and the share of all rounds that are of that kind."""
        if any(counter.was_moved and counter.is_level for key, counter in self.counters.items() if _holds_tensors(key)):
            # A queue has filled. What it lets go of now are repeats of a tensor, so nothing is seen to be freed.
            return []
        spans, found, rest = self._spans(), [], 1.0
        usual = spans.pop(self.history[-1].kind)
        for like in spans.values():
            spacing = min((after.round - before.round for before, after in zip(like, like[1:])), default=1)
            if spacing > 1 and len(like) < ROUNDS_TO_TELL and all(map(leaks.has_left_something, like)):
                self._fruitful.add(like[-1].round)
            elif spacing > 1 and (leak := leaks.find(like)) is not None:
                found.append((leak, 1 / spacing))
                rest -= 1 / spacing
        leak = leaks.find(usual)
        return found if leak is None else [*found, (leak, max(rest, 0))]

    def _is_fruitful(self, event: int | None) -> bool:
        if event is None:
            return False
        return event in self._fruitful or event + 1 in self._fruitful or event in self._seen_once.values()

    def forecasts(self, is_held: Callable[[Site], bool]) -> Iterator[int]:
        """For each site, the next round in which something new happens there."""
        recent = self._sampled[-DORMANT_AFTER:][0]
        is_restless = self.rounds_since_skip > MOST_RESTLESS_ROUNDS
        for key, track in list(self.tracks.items()):
            is_ignored = (track.stride == 1 and track.last.round < recent) or (is_restless and track.is_erratic)
            is_ignored = is_ignored or self._is_ignored(key)
            track.expected = None if is_ignored else track.news(self.index, self._is_fruitful(track.event))
            is_nagging = (
                is_restless and not track.is_moving and (track.expected or 0) < self.index + MOST_RESTLESS_ROUNDS
            )
            if track.expected is not None and is_held(track.site):
                del self.tracks[key]
            elif track.expected is not None and not (is_nagging and not track.is_counted):
                yield track.expected

    def coincidence(self) -> int | None:
        """The next round in which two events that each take memory come together for the first time."""
        weighty = [
            track
            for track in self.tracks.values()
            if isinstance(track, Periodic) and track.is_moving and track.event in self._weighty
        ]
        pairs = (pair for pair in itertools.combinations(weighty[:LIKE_TRIALS], 2) if pair not in self._together)
        return min(filter(None, (self._first_together(*pair) for pair in pairs)), default=None)

    def _first_together(self, one: Periodic, other: Periodic) -> int | None:
        assert one.slopes is not None and other.slopes is not None
        now = self.index
        for _ in range(MOST_EVENTS_COMPARED if one.slopes[1] and other.slopes[1] else 0):
            first, second = one.next_event(now, one.slopes[1]), other.next_event(now, other.slopes[1])
            if first is None or second is None or first == second:
                if first == self.index:
                    self._together.add((one, other))
                return first and second
            now = max(first, second)
        return None

    def rounds_to_skip(self, horizon: int) -> int:
        """One round runs before the horizon, in which the counters catch up. A rarer counter must get its turn too."""
        running = [counter for counter in self.counters.values() if counter.is_running(self.index)]
        rare = sorted((each for each in running if each.period != 1), key=lambda each: -(each.period or 0))
        # A mark that was left behind is passed at once, so the skip must end on the very round in which it is due.
        laps = {track.lap for track in self.tracks.values() if isinstance(track, Threshold)}
        for counter in rare:
            if counter.is_owed:
                horizon = min(horizon, counter.next_due(self.index) + (counter.period in laps))
        for counter in rare:
            if not counter.is_owed and (due := counter.last_due(self.index, horizon)) is not None:
                horizon = due + (counter.period in laps)
        return horizon - 1 - self.index

    def skip(self, rounds: int) -> None:
        for counter in self.counters.values():
            counter.is_owed = counter.is_running(self.index) and (
                counter.is_owed or counter.last_due(self.index, self.index + rounds) is not None
            )
        self.index, self.skipped = self.index + rounds, self.skipped + rounds
        self.habit.has_skipped = self._is_landing = True
        self.rounds_since_skip = 0

    def take_in(self, inner: Loop) -> None:
        """A loop within this one's round has ended."""
        merge(self.round.readings, inner.readings)
        merge(self.round.readings, inner.round.readings)
        for key, track in inner.tracks.items():
            # A site that is seldom reached gets the values that it would have had at the loop's two ends.
            if track.is_sparse and self._is_steady(track):
                for round_ in (0, max(inner.index - 1, 0)):
                    self.round.readings[key].include(*track.values_at(round_))
        kinds = {each.kind for each in inner.history[1:] or inner.history} | {hash(tuple(inner.round.work))}
        self.round.work.append(frozenset(kinds))


def _test_of(key: Hashable) -> Hashable:
    """A comparison's key is its place and its occurrence in the round. Other keys stand for themselves."""
    return key[0] if isinstance(key, tuple) and isinstance(key[-1], int) and isinstance(key[0], tuple) else key


def _is_like(one: int, other: int) -> bool:
    return max(one, other) <= min(one, other) * SAME_PEAK


class ListOfTensors(NamedTuple):
    """The key of a counter that is the length of a list of the card's tensors."""

    identity: int
    mark: str = "tensors"


def _holds_tensors(key: Hashable) -> bool:
    return isinstance(key, ListOfTensors)
