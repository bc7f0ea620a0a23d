"""Reads a data set for the shapes of its samples, away from the network, and finds the largest batches."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import cast

from . import sizes
from .draws import Policy

Extents = dict[str, int]
Load = Callable[[Hashable, "Policy | None"], object]
"""Loads one sample, the same each time, with its random draws chosen by a policy or left to chance."""
FIRST_SAMPLES, HINTED_SAMPLES, PROBED_SAMPLES = 8, 64, 3
MOST_DRAWS_TRIED = 24
MOST_BATCHES = 4
LARGER = 1.02
HINT_DEPTH = 3


def _elements(extents: Extents) -> int:
    return sum(count for name, count in extents.items() if ":" not in name)


def _tables(owner: object, length: int, depth: int = 0) -> Iterator[Sequence[object] | Mapping[object, object]]:
    for value in list(getattr(owner, "__dict__", {}).values()):
        if isinstance(value, (list, tuple)) and len(value) == length or isinstance(value, dict) and len(value) > 1:
            yield value
        elif depth < HINT_DEPTH and not callable(value) and not sizes.is_array(value):
            yield from _tables(value, length, depth + 1)


def hints(dataset: object, length: int, deadline: float) -> list[int]:
    """The samples whose files or annotations are the largest, by the lists that the data set keeps of them."""
    tables = list(_tables(dataset, length))
    columns: list[Iterable[object]] = []
    for table in tables:
        if isinstance(table, Mapping):
            continue
        columns.append(table)
        # A list of keys, as of COCO's images, leads to their annotations.
        for other in tables if isinstance(table[0], (int, str)) else ():
            if isinstance(other, Mapping) and any(key in other for key in table[:FIRST_SAMPLES]):
                columns.append(map(other.get, table))
    ranked = []
    for column in columns:
        weights = map(sizes.weight, itertools.takewhile(lambda _: time.monotonic() < deadline, column))
        ranked.append([at for at, _ in sorted(enumerate(weights), key=lambda each: -each[1])[:HINTED_SAMPLES]])
    return [at for rank in itertools.zip_longest(*ranked) for at in rank if at is not None]


class Survey:
    def __init__(self, load: Load, indices: Sequence[Hashable], first: Iterable[Hashable], deadline: float) -> None:
        self._load, self.total = load, len(indices)
        self.policy = self._largest_draws(indices[:PROBED_SAMPLES], deadline)
        self.extents: dict[Hashable, Extents] = {}
        # A stride that shares no factor with the length visits every sample, and spreads the first over the whole set.
        stride = next(each for each in itertools.count(self.total * 5 // 8 + 1) if math.gcd(each, self.total) == 1)
        spread = (indices[at * stride % self.total] for at in range(self.total))
        for index in itertools.chain(indices[:FIRST_SAMPLES], first, spread):
            if index not in self.extents:
                self.extents[index] = self.measure(index, self.policy)
            if time.monotonic() > deadline and len(self.extents) >= min(FIRST_SAMPLES, self.total):
                break
        most, least = self._bounds()
        self.varying = sorted((name for name in most if most[name] != least.get(name)), key=lambda name: -most[name])
        self._most = most

    def measure(self, index: Hashable, policy: Policy | None) -> Extents:
        try:
            return sizes.extents(self._load(index, policy))
        except Exception:
            # If the program ever loads this sample, it meets the error itself.
            return {}

    def _bounds(self) -> tuple[Extents, Extents]:
        read = [each for each in self.extents.values() if each]
        names = dict.fromkeys(name for each in read for name in each)
        most = {name: max(each.get(name, 0) for each in read) for name in names}
        return most, {name: min(each.get(name, 0) for each in read) for name in names}

    def _largest_draws(self, probes: Sequence[Hashable], deadline: float) -> Policy | None:
        """Tries the extremes of each random draw in turn. None if the draws make no sample larger."""
        policy = Policy()

        def size(policy: Policy | None) -> list[int]:
            return [_elements(self.measure(index, policy)) for index in probes]

        size(policy)
        tried, has_effect = set[Hashable](), False
        while len(tried) < MOST_DRAWS_TRIED and time.monotonic() < deadline:
            key = next((each for each in policy.options if each not in tried), None)
            if key is None:
                break
            tried.add(key)
            totals = []
            for choice in range(policy.options[key]):
                policy.choices[key] = choice
                totals.append(sum(size(policy)))
            policy.choices[key] = totals.index(max(totals))
            has_effect = has_effect or max(totals) > min(totals) * LARGER
        return policy if has_effect else None

    def is_outdated(self) -> bool:
        """Whether a set whose samples were all alike now gives something else."""
        index = next(iter(self.extents))
        return not self.varying and self.measure(index, self.policy) != self.extents[index]

    def _share(self, index: Hashable) -> float:
        return sum(self.extents[index].get(name, 0) / self._most[name] for name in self.varying)

    def largest_mixes(self, size: int) -> list[list[Hashable]]:
        """For a shuffled set: the samples that are the largest in each respect, filled up with the next largest."""
        ranked = sorted(self.extents, key=lambda index: -self._share(index))
        best = (max(ranked, key=lambda index: self.extents[index].get(name, 0)) for name in self.varying)
        champions = list(dict.fromkeys(best))
        groups = [champions[at : at + size] for at in range(0, len(champions), size)][:MOST_BATCHES] or [[]]
        orders = (dict.fromkeys([*group, *ranked[: 2 * size]]) for group in groups)
        return [list(itertools.islice(itertools.cycle(order), size)) for order in orders]

    def _costs(self, batch: Sequence[Hashable]) -> Iterator[tuple[str, float]]:
        samples = [self.extents[index] for index in batch if index in self.extents]
        for name in self._most if samples else ():
            if ":" not in name:
                axes = (each for each in self._most if each.rpartition(":")[0] == name and ":" in each)
                longest = [max(sample.get(axis, 0) for sample in samples) for axis in axes]
                yield f"{name} padded", math.prod(longest) * len(batch) if longest else 0
                yield name, sum(sample.get(name, 0) for sample in samples) * len(batch) / len(samples)

    def largest_of(self, batches: Sequence[Sequence[Hashable]]) -> list[int]:
        """For batches that are given: where those are that are the largest in each respect."""
        best: dict[str, tuple[float, int]] = {}
        for at, batch in enumerate(batches):
            for name, cost in self._costs(batch):
                if cost > best.get(name, (0, 0))[0]:
                    best[name] = cost, at
        ranked = sorted(best.values(), key=lambda each: -each[0])
        return [at for at in dict.fromkeys(at for _, at in ranked) if at][: 2 * MOST_BATCHES]


def hashable(index: object) -> Hashable:
    if isinstance(index, list) or type(index) is tuple:
        return tuple(map(hashable, index))
    # A sampler that walks a tensor gives tensors, no two of which are equal as keys.
    return int(cast(int, index)) if sizes.is_array(index) and not sizes.shape_of(index) else index
