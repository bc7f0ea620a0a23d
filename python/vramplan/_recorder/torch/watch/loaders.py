"""Stands in for a data loader's iterator, so that its place can be moved on and its largest batches are run.

It starts no workers, as only a few batches of each pass are loaded.
"""

from __future__ import annotations

import itertools
import time
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from typing import cast

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler, TensorDataset

from ... import settings
from ...patching import around, replace
from ...schedule import lines, survey
from ...schedule.clock import Pass
from ...schedule.progress import Progress, Surveyed
from ...schedule.sources import ReadAhead, Source, Stream
from ...schedule.survey import Survey
from .. import private
from .networks import Networks
from .phases import Phases
from .samples import Samples

Indices = Sequence[object]
MOST_LISTED = 200_000
"""The indices that are read ahead of a sampler."""
LAPS_LISTED, FEWEST_LISTED = 8, 4096
SURVEY_SECONDS, LEAST_SURVEY_SECONDS, ALL_SURVEYS_SECONDS = 10.0, 0.5, 60.0
GLANCE_SECONDS = 2.0
LONG_PASS = 8
FILLED_VALIDATION = "filled validation"


def length_of(item: object) -> int | None:
    try:
        return len(cast(Sized, item))
    except (TypeError, NotImplementedError):
        return None


def standard_sampler(loader: DataLoader[object]) -> BatchSampler | None:
    """PyTorch's own, also inside one that repeats or shards it."""
    sampler: object = loader.batch_sampler
    for _ in range(3):
        if type(sampler) is BatchSampler:
            return sampler
        sampler = getattr(sampler, "batch_sampler", None) or getattr(sampler, "sampler", None)
    return None


@dataclass
class Use:
    """What the loaders that one line makes are used for."""

    line: str
    size: int
    sampler: weakref.ref[BatchSampler] | None
    """None if the program makes up its own batches."""
    passes: set[Pass] = field(default_factory=set)

    @property
    def is_training(self) -> bool | None:
        if any(each.backward_passes or each.updates for each in self.passes):
            return True
        has_ended = (each for each in self.passes if each.end is not None and not each.has_trained)
        return False if any(each.calls and not each.has_calls_in_training for each in has_ended) else None


class Batches(Source):
    """One pass over a set whose samples have indices."""

    def __init__(self, loaders: Loaders, loader: DataLoader[object], sampler: Iterable[object]) -> None:
        super().__init__(loaders.here, ("loader", id(loader.dataset), loader.batch_size))
        self._loaders, self._loader, self._sampler = loaders, loader, sampler
        self._samples = Samples(loader, loaders.here)
        self._standard, self._use = standard_sampler(loader), loaders.use_of(loader)
        self.length = length_of(sampler)
        self._rest: Iterator[object] | None = None
        self._listed: list[Indices] = []
        self._survey: Survey | None = None
        self._mixes: list[list[Hashable]] = []
        self._largest: list[int] = []

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> object:
        """Trainers read a few of the loader's settings from its iterator, under private names."""
        if name.startswith("__") or not name.startswith("_") or "_loader" not in vars(self):
            raise AttributeError(f"a DataLoader's iterator has no attribute {name!r}")
        return getattr(self._loader, name.lstrip("_"))

    @property
    def is_used_up(self) -> bool:
        return self.length is not None and self._index >= self.length and self._rest is not None

    def _next_indices(self) -> Indices:
        assert self._rest is not None
        with self._loaders.here.paused():
            indices = next(self._rest)
        return cast(Indices, indices) if self._samples.is_batched else [indices]

    def _begin(self) -> None:
        loader, standard = self._loader, self._standard
        self._rest = iter(self._sampler)
        if (filled := self._loaders.filled_batch(loader)) is not None:
            self._listed, self._rest, self.length = [filled], iter(()), 1
        size = standard.batch_size if standard is not None else None
        # Samples that PyTorch stacks must all have one shape.
        is_uniform = (self._samples.is_stacked and (size or 0) > 1) or type(loader.dataset) is TensorDataset
        is_regular = standard is not None or not self._samples.is_batched
        if is_uniform and is_regular and self.length is not None and self.length * (size or 1) > MOST_LISTED:
            return
        self._list()
        if not (is_uniform and is_regular) and self._listed:
            self._plan(is_regular)
        elif type(loader.dataset) is not TensorDataset and isinstance(
            getattr(standard, "sampler", None), SequentialSampler
        ):
            # In a fixed order they may still differ from batch to batch, as when they are sorted by their sides.
            firsts = [[survey.hashable(batch[0])] for batch in self._listed]
            found = self._loaders.survey_of(
                loader.dataset, self._samples, [first for [first] in firsts], is_glance=True
            )
            self._largest = found.largest_of(firsts) if found is not None and found.varying else []

    def _list(self) -> None:
        count, deadline = 0, time.monotonic() + SURVEY_SECONDS
        # An endless sampler over a few samples has shown them all long before.
        most = min(MOST_LISTED, LAPS_LISTED * (length_of(self._loader.dataset) or MOST_LISTED) + FEWEST_LISTED)
        try:
            while count < most and time.monotonic() < deadline:
                self._listed.append(self._next_indices())
                count += len(self._listed[-1]) or 1
        except StopIteration:
            self.length = len(self._listed)
        else:
            # An endless sampler may give the length of an epoch as its own.
            if self.length is not None and self.length < len(self._listed):
                self.length = None

    def _plan(self, is_regular: bool) -> None:
        try:
            batches = [[survey.hashable(index) for index in batch] for batch in self._listed]
            indices = list(dict.fromkeys(itertools.chain.from_iterable(batches)))
        except TypeError:
            return
        if not all(
            isinstance(index, (int, str, tuple)) or hasattr(index, "__array_interface__") for index in indices[:1]
        ):
            return
        is_plain = is_regular and all(isinstance(index, int) for index in indices)
        is_shuffled = is_plain and indices != sorted(cast("list[int]", indices))
        # One rank stands for all, and any of them may get the largest samples.
        if is_plain and self._standard is not None and hasattr(self._standard.sampler, "num_replicas"):
            everything = range(min(length_of(self._loader.dataset) or 0, MOST_LISTED))
            indices, is_shuffled = ([*everything], True) if len(everything) > len(indices) else (indices, is_shuffled)
        found = self._survey = self._loaders.survey_of(self._loader.dataset, self._samples, indices)
        if found is not None and is_shuffled and (found.varying or found.policy):
            self._mixes = found.largest_mixes(len(batches[0]))
        elif found is not None:
            self._largest = found.largest_of(batches)

    def _landmarks(self) -> Iterable[int]:
        return range(len(self._mixes) + 2) if self._mixes else self._largest

    def _indices_at(self, index: int) -> Indices:
        if index < len(self._listed):
            return self._listed[index]
        try:
            indices = self._next_indices()
        except StopIteration:
            if not self.was_moved:
                raise
            self._rest = iter(self._sampler)
            indices = self._next_indices()
        standard = self._standard
        if self.length is not None and index == self.length - 1 and standard is not None and not standard.drop_last:
            return indices[: (length_of(standard.sampler) or 0) % standard.batch_size or None]
        return indices

    def __next__(self) -> object:
        self._loaders.before_fetch(self._use)
        return self._loaders.finish_batch(self._load())

    def _load(self) -> object:
        if self._rest is None:
            self._begin()
        index = self._advance()
        if self.length is not None and index >= self.length:
            raise StopIteration
        indices, found = self._indices_at(index), self._survey
        if found is None or not (found.varying or found.policy):
            is_long = self.length is None or self.length > LONG_PASS or self._loaders.progress.filled is not None
            return self._samples.batch(
                indices, may_repeat=is_long and not settings.LEFT_ALONE and self._standard is not None
            )
        # One batch is as chance has it, for what differing sizes do to the allocator's cache.
        if self._mixes and index != len(self._mixes):
            indices = self._mixes[index if index < len(self._mixes) else 0][: len(indices)]
        elif self._mixes:
            return self._samples.batch(indices, may_repeat=False)
        return self._samples.surveyed_batch([survey.hashable(each) for each in indices], found.policy)


class Laps(Iterator[object]):
    """For a loader whose sampler repeats another for ever, and whose one iterator serves every epoch."""

    def __init__(self, begin: Callable[[], Batches]) -> None:
        self._begin, self._lap = begin, begin()

    def __next__(self) -> object:
        if self._lap.is_used_up:
            self._lap = self._begin()
        return next(self._lap)


class Streamed(Stream):
    """One pass over an iterable set."""

    def __init__(self, loaders: Loaders, loader: DataLoader[object]) -> None:
        self._loaders, size, key = loaders, loader.batch_size, ("loader", id(loader.dataset), loader.batch_size)
        fills = size is not None and loaders.may_fill(loader)
        batches = Samples(loader, loaders.here).streamed(size, loader.drop_last, fills)

        def counted(at: int, pair: tuple[object, int]) -> object:
            if fills and at == 0 and size is not None and pair[1] < size:
                loaders.progress.filled = loaders.progress.filled or (pair[1], size)
            return pair[0]

        def note(ahead: ReadAhead) -> None:
            batches = ahead.count + self._offset
            samples = None if self.length is None else self.length * (size or 1)
            loaders.progress.surveys[key] = Surveyed(samples, batches * (size or 1), ahead.varies)

        super().__init__(loaders.here, key, map(counted, itertools.count(), batches), length_of(loader))
        self.on_read_ahead, self._use = note, loaders.use_of(loader)

    def __len__(self) -> int:
        return len(range(self.length))  # type: ignore[arg-type]

    def __next__(self) -> object:
        self._loaders.before_fetch(self._use)
        return self._loaders.finish_batch(super().__next__())


class Loaders:
    def __init__(self, progress: Progress, networks: Networks, phases: Phases, before_work: Callable[[], None]) -> None:
        self.progress, self.here = progress, progress.clock.here
        self._networks, self._phases, self._before_work = networks, phases, before_work
        self._surveys: dict[tuple[int, int], Survey] = {}
        self._seconds_left = ALL_SURVEYS_SECONDS
        self._lines: weakref.WeakKeyDictionary[DataLoader[object], str] = weakref.WeakKeyDictionary()
        self.uses: dict[Hashable, Use] = {}
        # For imposed changes.
        self.before_pass: Callable[[DataLoader[object]], None] = lambda _: None
        self.finish_batch: Callable[[object], object] = lambda batch: batch
        self.on_fetch: list[Callable[[], None]] = []

    def use_of(self, loader: DataLoader[object]) -> Use:
        sampler = standard_sampler(loader)
        line, size = self._lines.get(loader) or lines.current(), sampler.batch_size if sampler is not None else 0
        # Two loaders may come from one helper.
        key = (
            line,
            size,
            length_of(loader.dataset),
            type(getattr(sampler, "sampler", None)).__name__,
            torch.is_grad_enabled(),
        )
        use = self.uses.setdefault(key, Use(line, size, None))
        use.sampler = weakref.ref(sampler) if sampler is not None else None
        return use

    def before_fetch(self, use: Use) -> None:
        if not self.here.is_paused:
            self._before_work()
            self.progress.note_fetch()
            use.passes.update(filter(None, [self.progress.clock.current]))
            for notify in self.on_fetch:
                notify()
            if self.progress.counts.forward_passes:
                self._phases.phase = "data"

    def may_fill(self, loader: DataLoader[object]) -> bool:
        """Whether the loader is for training, as far as one can tell before its first batch, or data is known to be short."""
        if settings.WHOLE_DATA:
            return False
        if torch.is_grad_enabled() and self._networks.is_any_training():
            standard = standard_sampler(loader)
            is_shuffled = standard is not None and not isinstance(standard.sampler, SequentialSampler)
            if is_shuffled or loader.drop_last or not self.progress.batches:
                return True
        if self.progress.filled is None or FILLED_VALIDATION in settings.LEFT_ALONE:
            return False
        self.progress.clock.last_liberty = FILLED_VALIDATION
        return True

    def filled_batch(self, loader: DataLoader[object]) -> Indices | None:
        """A set that cannot fill one batch is taken for a sample of the real one."""
        standard = standard_sampler(loader)
        count = length_of(standard.sampler) if standard is not None else None
        if standard is None or not count or count >= standard.batch_size:
            return None
        if not standard.drop_last or settings.WHOLE_DATA:
            if not self.may_fill(loader):
                return None
        self.progress.filled = self.progress.filled or (count, standard.batch_size)
        return list(itertools.islice(itertools.cycle(standard.sampler), standard.batch_size))

    def survey_of(
        self, dataset: object, samples: Samples, indices: list[Hashable], is_glance: bool = False
    ) -> Survey | None:
        """A glance is at a set that is most likely uniform. It is short, and reported only if samples differ."""
        if not indices:
            return None
        key, began, events = (id(dataset), len(indices)), time.monotonic(), len(self.progress.ledger.events)
        known = self._surveys.get(key)
        with samples.loading_by_seed():
            if known is not None and not known.is_outdated():
                return known
            samples.seeded(indices[0], None)
            # A set that computes on the card cannot be read away from it.
            if len(self.progress.ledger.events) > events:
                return None
            seconds = max(
                min(GLANCE_SECONDS if is_glance else SURVEY_SECONDS, self._seconds_left / 3), LEAST_SURVEY_SECONDS
            )
            wanted, length = set(indices), length_of(dataset) or 0
            hinted = survey.hints(dataset, length, began + seconds / 3) if length > survey.HINTED_SAMPLES else []
            found = Survey(samples.seeded, indices, [each for each in hinted if each in wanted], began + seconds)
        self._seconds_left -= time.monotonic() - began
        self._surveys[key] = found
        if known is None and hasattr(dataset, "__weakref__"):
            weakref.finalize(dataset, self._surveys.pop, key, None).atexit = False
        total = max(found.total, length if len(indices) >= MOST_LISTED else 0)
        seen = Surveyed(total, min(len(found.extents), total), bool(found.varying or found.policy))
        if seen.varies or not is_glance:
            self.progress.surveys[type(dataset).__name__, total] = seen
        return found

    def _iterator(self, loader: DataLoader[object]) -> Iterator[object]:
        self.before_pass(loader)
        if isinstance(loader.dataset, IterableDataset):
            return Streamed(self, loader)
        sampler = private.index_sampler(loader)
        inner = getattr(sampler, "sampler", None)
        if (
            length_of(sampler) is None
            and length_of(inner) is not None
            and type(loader).__len__ is not DataLoader.__len__
        ):
            return Laps(lambda: Batches(self, loader, cast(Iterable[object], inner)))
        return Batches(self, loader, sampler)

    def _restore_batch(self, loader: DataLoader[object]) -> None:
        """A program that lowers its batch to the size of its data would hide that the data is only a sample."""
        lowered, wanted = self.progress.probes.lowered_batch or (None, 0)
        sampler = standard_sampler(loader)
        if sampler is None or settings.WHOLE_DATA or lowered != length_of(loader.dataset):
            return
        if sampler.batch_size == lowered:
            sampler.batch_size = wanted

    def install(self) -> None:
        replace(*private.MAKE_LOADER_ITERATOR, lambda loader: self._iterator(loader))
        replace(DataLoader, "__iter__", lambda loader: getattr(loader, private.MAKE_LOADER_ITERATOR[1])())

        @around(DataLoader, "__init__")
        def build(original: Callable[..., None], loader: DataLoader[object], *args: object, **kwargs: object) -> None:
            original(loader, *args, **kwargs)
            self._lines[loader] = lines.current()
            self._restore_batch(loader)

        @around(BatchSampler, "__len__")
        def count(original: Callable[[BatchSampler], int], sampler: BatchSampler) -> int:
            """A batch that will be filled is not dropped."""
            return original(sampler) or int(not settings.WHOLE_DATA and bool(length_of(sampler.sampler)))
