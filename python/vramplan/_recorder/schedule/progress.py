"""What the run has shown so far. A framework's hooks tell it of each fetch, call, backward pass and update."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from ..ledger import Block, Ledger, Update
from . import lines
from .clock import Clock, Options, Pass
from .probes import Probes
from .sizes import Shape
from .stages import NetworkCall, Stretch

FEWEST_STEPS_IN_AN_EPOCH = 16
"""A shorter loop that fetches from no loader is one over a critic's steps or the like."""
SMALLEST_IMAGE = 16


@dataclass
class Batch:
    """What went up to the card for one backward pass."""

    shape: Shape
    uploads: list[Block]

    def labels(self) -> list[Block]:
        """Every upload but the images, which may come one by one, in several views, or be resized on the card."""
        padding = "bool", self.shape[-2:]
        uploads = [block for block in self.uploads if block.shape and (block.dtype, block.shape[-2:]) != padding]
        largest = max((block.shape for block in uploads), key=math.prod, default=())
        inputs = [sorted(self.shape), sorted(self.shape[1:])]
        has_input = any(sorted(block.shape) in inputs for block in uploads)
        inputs += [] if has_input or len(largest) < 3 else [sorted(largest)]
        return [block for block in uploads if sorted(block.shape) not in inputs and not _is_image(block)]


def _is_image(block: Block) -> bool:
    *others, shorter, _ = sorted(block.shape) if len(block.shape) > 2 else (0, 0)
    has_colours = 3 in others and block.dtype == "uint8"
    return shorter >= SMALLEST_IMAGE and (
        has_colours or (block.dtype.endswith(("float16", "float32")) and min(others) <= 4)
    )


@dataclass
class Surveyed:
    samples: int | None
    """None for a stream whose end was not found."""
    seen: int
    varies: bool


@dataclass
class Counts:
    """Of what was really run."""

    backward_passes: int = 0
    passes_in_a_step: int = 0
    forward_passes: int = 0
    forward_passes_with_gradients: int = 0
    optimizers: set[str] = field(default_factory=set)
    has_built_optimizer: bool = False


class Progress:
    def __init__(self, ledger: Ledger, probes: Probes, options: Options) -> None:
        self.ledger, self.probes = ledger, probes
        self.clock = probes.clock = Clock(ledger, probes.here, probes.metrics, options)
        self.clock.on_measure, self.clock.on_close = self._end_stretch, self._end_pass
        self.counts = Counts()
        self.epochs = self.passes_since_update = self.peak = 0
        self.stretches = [Stretch(0, None, 0)]
        self.batches: list[Batch] = []
        self.validations: list[tuple[int, int]] = []
        self.steps_at_validation: int | None = None
        """How many had really run when the first validation after training ended."""
        self.surveys: dict[Hashable, Surveyed] = {}
        self.filled: tuple[int, int] | None = None
        """The samples that there were, and the batch that they were repeated to fill."""
        self._updated: set[int] = set()
        self._stepping_loops: set[str] = set()
        self._batch_start = 0

    @property
    def epoch(self) -> int | None:
        """As the program numbers it, if a loop is seen to."""
        statements = self.clock.here.statements
        named = next((each.epoch for each in reversed(statements) if each.epoch is not None), None)
        return (
            named
            if named is not None
            else self.epochs + self._owed("epochs")
            if len(self.clock.here.loops) > 1
            else None
        )

    def _end_stretch(self, peak: int) -> None:
        stretch, round_ = self.stretches[-1], self.clock.here.round
        stretch.peak, self.peak = max(stretch.peak, peak), max(self.peak, peak)
        stretch.end, stretch.is_supposed = (
            len(self.ledger.events),
            round_ is not None and round_.supposition is not None,
        )
        if stretch.is_supposed:
            self._stretch(self.clock.current)
        elif not stretch.calls and not stretch.backward_lines:
            self.stretches.pop()
        self.stretches.append(Stretch(len(self.ledger.events), None, 0))

    def _stretch(self, loop: Pass | None) -> Stretch:
        stretch = self.stretches[-1]
        if not stretch.calls and not stretch.backward_lines:
            # Counters catch up at their next increment, which for these may be some way off.
            stretch.step = self.clock.steps + self._owed("steps")
            stretch.loop, stretch.epoch = loop, self.epoch
            stretch.unfreezing_line = lines.of_site(self.probes.last_unfreezing)
            stretch.gate_line = lines.of_site(self.clock.metrics.last_gate)
        return stretch

    def _owed(self, key: str) -> int:
        counters = ((loop, loop.counters.get(key)) for loop in self.clock.here.loops if key not in loop.round.tallies)
        return sum(counter.foreseen(loop.index) for loop, counter in counters if counter is not None)

    def _end_pass(self, done: Pass) -> None:
        # With few batches, several epochs may be summed for one step.
        self._stepping_loops.update([done.site] if done.updates else [])
        is_training = done.site in self._stepping_loops and (done.has_trained or done.updates)
        if is_training and (done.fetches or done.rounds >= FEWEST_STEPS_IN_AN_EPOCH):
            self.epochs += 1 + int(self.clock.here.advance("epochs", "", self.epochs, 1))
        if done.calls and not done.has_trained and not done.has_calls_in_training and done.end is not None:
            self.validations.append((done.start, done.end))
            self._batch_start = done.end
            if self.clock.steps_run and self.steps_at_validation is None:
                self.steps_at_validation = self.clock.steps_run

    def note_fetch(self) -> None:
        if (loop := self.clock.note_work("fetch")) is not None:
            loop.fetches += 1

    def note_call(self, kind: Hashable, call: NetworkCall, has_gradients: bool) -> None:
        """`kind` is equal for networks that are built alike."""
        loop = self.clock.note_work((kind, call.trainable, has_gradients, call.is_training))
        earlier = self.stretches[-1]
        if (earlier.calls and earlier.calls[-1].is_evaluation != call.is_evaluation) or (
            loop is None and earlier.backward_lines
        ):
            self.clock.measure()
        self._stretch(loop).calls.append(call)
        self.counts.forward_passes += 1
        self.counts.forward_passes_with_gradients += has_gradients
        if loop is not None:
            loop.calls += 1
            # The losses of several batches may be summed for one backward pass after the loop.
            loop.has_calls_in_training |= call.is_training and has_gradients and not loop.fetches

    def note_backward(self, line: str) -> None:
        loop = self.clock.note_work(("backward", line))
        self.clock.note_training()
        self._stretch(loop).backward_lines.append(line)
        self.counts.backward_passes += 1
        self.passes_since_update += 1
        if loop is not None:
            loop.backward_passes += 1
        # What goes up between two epochs, such as gathered results, is no part of a batch.
        start = max(self._batch_start, loop.start) if loop is not None and loop.fetches else self._batch_start
        blocks = (each for each in self.ledger.events[start:] if type(each) is Block)
        uploads = [each for each in blocks if each.role == "upload" and each.kind == "input"]
        uploads = [each for each in uploads if each.operation.phase not in ("validation", "optimizer")]
        if not (self.clock.here.round is not None and self.clock.here.round.supposition):
            # The first network of a step gets the batch. A generator gets noise, so images count before vectors.
            calls = next((each.calls for each in reversed(self.stretches) if each.calls), [])
            first = max(calls, key=lambda call: (len(call.shape) > 2, call.is_training), default=None)
            self.batches.append(Batch(first.shape if first else (), uploads))
        self._batch_start = len(self.ledger.events)

    def note_built(self, is_optimizer: bool) -> None:
        self.clock.note_built()
        if is_optimizer:
            self.counts.has_built_optimizer = True
            self._updated.clear()

    def note_update(self, optimizer: int, name: str | None) -> None:
        """With several optimizers, a step is counted for the one that runs most often."""
        clock, counts = self.clock, self.counts
        if (loop := clock.note_work(("update", name))) is not None:
            loop.updates += 1
        self.ledger.events.append(Update(optimizer))
        counts.optimizers.update([name] if name else [])
        counts.passes_in_a_step, self.passes_since_update = max(counts.passes_in_a_step, self.passes_since_update), 0
        if not self._updated or optimizer in self._updated:
            self._updated.clear()
            clock.count_steps(1)
        self._updated.add(optimizer)
