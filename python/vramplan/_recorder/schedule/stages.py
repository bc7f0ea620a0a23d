"""Divides what was run into the distinct stretches of the run, and says what began each."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .clock import Pass
from .sizes import Shape

DISTINCT = 1.05
"""A stretch whose peak is within this of the stage before it belongs to that stage."""
MOST_STAGES = 64
MOST_NAMED = 2
Kind = Literal["setup", "training", "validation", "inference"]


class NetworkCall(NamedTuple):
    network: Hashable
    line: str
    shape: Shape
    trainable: int
    """The bytes of the weights that get gradients."""
    is_evaluation: bool
    """In evaluation mode and without gradients, of a network that has been trained."""
    is_training: bool


class Graph(NamedTuple):
    """What a call with gradients has kept for a backward pass, besides its results."""

    bytes: int
    is_for_weights_alone: bool
    """Whether no input needs a gradient."""


@dataclass
class Stretch:
    """What happened between one beginning or end of a round and the next."""

    start: int
    loop: Pass | None
    step: int
    epoch: int | None = None
    end: int = 0
    peak: int = 0
    calls: list[NetworkCall] = field(default_factory=list)
    backward_lines: list[str] = field(default_factory=list)
    graphs: list[tuple[NetworkCall, Graph]] = field(default_factory=list)
    unfreezing_line: str = ""
    gate_line: str = ""
    """The test of a metric that was last made to pass."""
    is_supposed: bool = False

    def kind(self, has_trained: bool) -> Kind | None:
        is_in_training = self.loop is not None and self.loop.backward_passes > 0
        if self.backward_lines or (is_in_training and any(not call.is_evaluation for call in self.calls)):
            return "training"
        if self.calls and self.loop is None and any(call.is_training for call in self.calls) and has_trained:
            return "training"
        return None if not self.calls and not self.is_supposed else "validation" if has_trained else "inference"

    @property
    def shape(self) -> Shape:
        return max((call.shape for call in self.calls), key=math.prod, default=())

    @property
    def trainable(self) -> int:
        # The parts of one network may be called one by one, and each several times.
        return sum(size for _, size in {(call.network, call.trainable) for call in self.calls})

    @property
    def networks(self) -> list[Hashable]:
        return list(dict.fromkeys(call.network for call in self.calls))

    @property
    def line(self) -> str:
        if self.loop is not None and self.loop.line:
            return self.loop.line
        return self.calls[0].line if self.calls else next(iter(self.backward_lines), "")

    def traits(self) -> Hashable:
        calls = tuple((call.network, call.line, call.shape, call.trainable) for call in self.calls)
        return self.line, frozenset(calls), tuple(self.backward_lines), self.is_supposed


@dataclass
class Stage:
    name: str
    line: str
    epoch: int | None
    step: int
    last_step: int
    cause: str = ""
    """Completes "at epoch 20, ...". It is empty for the first stage of its kind."""
    is_supposed: bool = False


def _spelt(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _change(before: Stretch, after: Stretch, names: dict[Hashable, str]) -> tuple[str, str, str]:
    """What to add to the stage's name, its line, and its cause."""
    new = [call for call in after.calls if call.network not in before.networks]
    if after.is_supposed:
        return "if every threshold is passed", after.line, "if the trained network passes every threshold"
    if new and len(set(after.networks) - set(before.networks)) == len(after.networks):
        return "of a new network", new[0].line, f"once {new[0].line} runs a new network"
    if new:
        called = " and ".join(list(dict.fromkeys(names[call.network] for call in new))[:MOST_NAMED])
        return f"with {called}", new[0].line, f"once {new[0].line} also calls {called}"
    if after.trainable > before.trainable:
        line = after.unfreezing_line
        cause = f"once {line} has unfrozen more of the network" if line else "once more of the network is unfrozen"
        return "with more weights unfrozen", line or after.line, cause
    if after.trainable < before.trainable:
        return "with more weights frozen", after.line, "once more of the network is frozen"
    if after.shape != before.shape:
        line = max(after.calls, key=lambda call: math.prod(call.shape)).line if after.calls else after.line
        return f"on {_spelt(after.shape)}", line, f"when {line} gets an input of {_spelt(after.shape)}"
    more = [line for line in after.backward_lines if line not in before.backward_lines]
    if more:
        return "with another backward pass", more[0], f"in the steps where {more[0]} adds a backward pass"
    more = [call.line for call in after.calls if call.line not in [each.line for each in before.calls]]
    if more:
        return "with another forward pass", more[0], f"in the steps where {more[0]} adds a forward pass"
    return "with more memory", after.line, "when the same calls take more memory"


class Division:
    """`starts` has the stage that begins or resumes at each place in the ledger."""

    def __init__(self, stretches: Iterable[Stretch], names: dict[Hashable, str], has_trained: bool) -> None:
        kinds = [(each, each.kind(has_trained)) for each in stretches]
        self._worked = [(each, kind) for each, kind in kinds if kind is not None]
        self._names = names
        self._end_of_training = max((each.start for each, kind in self._worked if kind == "training"), default=0)
        self.stages = [Stage("setup", "", None, 0, 0)]
        self.starts = {0: 0}
        self._known: dict[Hashable, tuple[int, int]] = {}
        """For each set of traits, its stage and how often it has come."""
        self._latest: dict[Hashable, tuple[int, Stretch]] = {}
        """For training and for each validation, the stage that began last and the stretch that came last."""
        self._peaks: dict[int, int] = {}
        current = 0
        for stretch, kind in self._worked:
            number = self._stage_of(stretch, kind)
            self.stages[number].last_step = stretch.step
            if stretch.is_supposed:
                self.starts.update({stretch.start: number, stretch.end: current})
            elif number != current:
                self.starts[stretch.start], current = number, number

    def _stage_of(self, stretch: Stretch, kind: Kind) -> int:
        traits, family = (kind, stretch.traits()), (kind, stretch.line if kind != "training" else "")
        number, count = self._known.get(traits, (None, 0))
        latest = self._latest.get(family)
        if (
            number is None
            and latest is not None
            and not stretch.is_supposed
            and not self._is_distinct(stretch, *latest)
        ):
            number = latest[0]
        # The first steps make the optimizer's state, and a step may grow in ways that its calls do not show.
        elif number is not None and count > 2 and stretch.peak > self._peaks[number] * DISTINCT**2:
            latest, number = (number, stretch), None
        if number is None and len(self.stages) >= MOST_STAGES and latest is not None and not stretch.is_supposed:
            number = latest[0]
        if number is None:
            number = len(self.stages)
            self.stages.append(self._begun_by(stretch, kind, latest[1] if latest else None))
            latest = number, stretch
        if latest is not None and not stretch.is_supposed:
            self._latest[family] = latest[0], stretch
        self._known[traits] = number, count + 1
        self._peaks[number] = max(self._peaks.get(number, 0), stretch.peak)
        return number

    def _is_distinct(self, stretch: Stretch, number: int, last: Stretch) -> bool:
        is_lasting = stretch.networks == last.networks and stretch.trainable != last.trainable
        peak = self._peaks[number]
        return stretch.peak > peak * DISTINCT or (is_lasting and stretch.peak * DISTINCT < peak)

    def _begun_by(self, stretch: Stretch, kind: Kind, before: Stretch | None) -> Stage:
        is_last = kind == "validation" and stretch.start > self._end_of_training
        has_validated = any(stage.name.startswith("validation") for stage in self.stages)
        name = "evaluation after training" if is_last and has_validated and before is None else str(kind)
        stage = Stage(name, stretch.line, stretch.epoch, stretch.step, stretch.step, is_supposed=stretch.is_supposed)
        if before is not None or stretch.is_supposed:
            addition, stage.line, stage.cause = _change(before or stretch, stretch, self._names)
            stage.name += f" {addition}"
        if before is not None and stretch.gate_line != before.gate_line:
            stage.cause += f", which may be later, as {stretch.gate_line} waits for a metric"
        return stage
