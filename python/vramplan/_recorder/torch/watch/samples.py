"""Loads a data set's samples in this process, as a loader's worker would have."""

from __future__ import annotations

import contextlib
import copy
import random
import sys
import time
from collections.abc import Hashable, Iterator, Sequence

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, RandomSampler, default_collate

from ...schedule.draws import Policy
from ...schedule.position import Position
from .. import private

MOST_DISTINCT = 32
"""Where samples are all alike in shape, a larger batch repeats these many, or as many as load in this time."""
SECONDS_FOR_A_BATCH = 0.5


@contextlib.contextmanager
def _own_random_numbers() -> Iterator[None]:
    """What is loaded under a seed takes nothing from the program's generators."""
    numpy = sys.modules.get("numpy.random")
    states = random.getstate(), torch.get_rng_state(), numpy.get_state() if numpy else None
    try:
        yield
    finally:
        random.setstate(states[0])
        torch.set_rng_state(states[1])
        if numpy:
            numpy.set_state(states[2])


def _seed(index: Hashable) -> None:
    seed = hash(index if not isinstance(index, str) else len(index)) % (1 << 32)
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed(seed)


class Samples:
    def __init__(self, loader: DataLoader[object], here: Position) -> None:
        self._dataset, self._collate, self._here = loader.dataset, loader.collate_fn, here
        self.is_batched = loader.batch_sampler is not None
        self._has_workers, self._start_worker = loader.num_workers > 0, loader.worker_init_fn
        self.is_stacked = self._collate is default_collate
        self._is_shuffled = isinstance(loader.sampler, (RandomSampler, DistributedSampler))
        self._slow_samples: list[object] = []

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._here.paused())
            if self._has_workers:
                # A worker has no use for the card, and its transforms would be slower.
                stack.enter_context(private.off_the_card())
                stack.enter_context(private.as_worker(self._dataset))
                start, self._start_worker = self._start_worker, None
                if start is not None:
                    with _own_random_numbers():
                        start(0)
            yield

    @contextlib.contextmanager
    def loading_by_seed(self) -> Iterator[None]:
        with self.loading(), _own_random_numbers():
            yield

    def _several(self, indices: Sequence[object]) -> list[object]:
        at_once = getattr(self._dataset, "__getitems__", None) if self.is_batched else None
        return at_once(list(indices)) if at_once else [self._dataset[index] for index in indices]

    def seeded(self, index: Hashable, policy: Policy | None) -> object:
        """Within `loading_by_seed`. A set that gives only whole batches, as Keras's does, has no sample to show."""
        if getattr(type(self._dataset), "__getitem__", None) is Dataset.__getitem__:
            return None
        _seed(index)
        if policy is not None:
            policy.begin_sample()
        with self._here.paused(policy):
            return self._dataset[index]

    def _collated(self, samples: list[object]) -> object:
        # A function that pads to a random size is taken at its largest.
        policy = Policy()
        with self._here.paused(policy):
            return self._collate(samples if self.is_batched else samples[0])

    def batch(self, indices: Sequence[object], may_repeat: bool) -> object:
        with self.loading():
            if not may_repeat or hasattr(self._dataset, "__getitems__"):
                return self._collated(self._several(indices))
            distinct = self._distinct(indices)
            repeats = (distinct[at % len(distinct)] for at in range(len(distinct), len(indices)))
            return self._collated([*distinct, *(repeats if self.is_stacked else map(copy.deepcopy, repeats))])

    def _distinct(self, indices: Sequence[object]) -> list[object]:
        if self._slow_samples:
            return copy.deepcopy(self._slow_samples[: len(indices)])
        found, deadline = [], time.monotonic() + SECONDS_FOR_A_BATCH
        for index in indices[:MOST_DISTINCT]:
            found.append(self._dataset[index])
            # Samples that are stacked cannot differ in shape.
            if self.is_stacked and time.monotonic() > deadline:
                break
        # A worker has its own copy of the set, which the program cannot change during a pass.
        if self._has_workers and self._is_shuffled and self.is_stacked and time.monotonic() > deadline:
            self._slow_samples = copy.deepcopy(found)
        return found

    def surveyed_batch(self, indices: Sequence[Hashable], policy: Policy | None) -> object:
        """Each sample as the survey saw it."""
        with self.loading_by_seed():
            return self._collated([self.seeded(index, policy) for index in indices])

    def streamed(self, size: int | None, drops_last: bool, fills: bool) -> Iterator[tuple[object, int]]:
        """The batches of an iterable set, each with the number of distinct samples in it."""
        with self.loading():
            samples, is_first = iter(self._dataset), True
        while True:
            with self.loading():
                taken = [sample for _, sample in zip(range(size or 1), samples)]
                count = len(taken)
                if is_first and fills and taken:
                    taken += [copy.deepcopy(taken[at % count]) for at in range(count, size or 1)]
                if not taken or (drops_last and len(taken) < (size or 1)):
                    return
                # In a list, so that this frame does not hold the batch while the program uses it.
                batch, is_first = [(self._collated(taken), count)], False
                del taken
            yield batch.pop()
