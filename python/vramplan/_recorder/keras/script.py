"""The distinct calls that a script makes of its models, and the recording that lists them."""

from __future__ import annotations

import contextlib
import json
import math
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from .. import settings
from ..document import VERSION
from ..ledger import Ledger
from ..sandbox import lifeline
from ..schedule import lines
from ..schedule.clock import EVENTS_FOR_A_CALL, Clock, Options
from ..schedule.probes import Probes
from . import data, exporter
from .card import Card
from .ending import Ending
from .kinds import Feed, Model, Optimizer, Task
from .residents import Kept, Residents
from .saves import Saves

MOST_CALLS = 1000
SPARE_EVENTS = 50 * EVENTS_FOR_A_CALL
"""A loop of so few calls is run whole. Each may load a batch, which no event shows."""
NAMES = {"fit": "training", "tape": "training", "evaluate": "evaluation", "predict": "prediction"}


@dataclass
class Use:
    """What the script is asking of a model."""

    task: Task
    model: Model
    given: data.Data
    export: Callable[[], exporter.Graph]
    state: Hashable
    """With the shapes of a sample, it decides the graph."""
    optimizer: Optimizer | None = None
    compiles: bool = False
    is_eager: bool = False
    arrays: Sequence[int] = ()
    predictions: int = 0
    arithmetic: int = 0
    validation_rows: int | None = None
    validates_alike: bool = False
    name: str = ""
    epoch: int | None = None
    cause: str = ""
    line: str = ""
    """Empty for the line that is running."""


@dataclass(frozen=True)
class Call:
    """It serializes to an entry of a recording's `calls`."""

    task: Task
    graph: int
    flags: tuple[str, ...]
    devices: tuple[int, ...]
    feed: Feed
    validates_alike: bool
    is_eager: bool
    limit: int | None
    predictions: int
    arithmetic: int
    kept: Kept
    garbage: Kept


@dataclass
class Stage:
    name: str
    line: str
    is_supposed: bool
    step: int
    last_step: int
    epoch: int | None
    cause: str


@dataclass
class Seen:
    epochs: int = 0
    input: list[int] = field(default_factory=list)
    surveys: list[data.Survey] = field(default_factory=list)
    filled_batch: dict[str, int] | None = None


class Depth(threading.local):
    """Above 0 while the recorder itself is using a model."""

    value = 0


class Script:
    def __init__(self, probes: Probes) -> None:
        self.card = Card()
        self.residents = Residents(self.card)
        self.saves = Saves()
        self.seen = Seen()
        self.missing: str | None = None
        """What this release of TensorFlow or Keras lacks."""
        self.trial = ""
        """Names the tuner's trial that is running."""
        self.supposition: str | None = None
        """Why what is running now happens only perhaps."""
        self.has_untried_trials = False
        self.release = ""
        self.on_model_call: Callable[..., object] | None = None
        self.on_end: Callable[[], None] = lambda: None
        self.here, self._probes = probes.here, probes
        self._clock: Clock | None = None
        self._depth = Depth()
        self._graphs: dict[str, int] = {}
        self._exports: weakref.WeakKeyDictionary[Model, dict[Hashable, exporter.Graph | str]]
        self._exports = weakref.WeakKeyDictionary()
        self._numbers: dict[tuple[Call, str, str], int] = {}
        self._calls: list[tuple[Call, Stage]] = []
        self._ending = Ending(self._document, lambda: self.clock)
        self._has_used_the_cpu = False

    @property
    def clock(self) -> Clock:
        return self.begin()

    def begin(self) -> Clock:
        """There is no clock, and nothing is recorded, until a model is used."""
        if self._clock is None:
            if self.missing is not None:
                lifeline.refuse(
                    f"the recorder does not know this release of TensorFlow or Keras, which lacks {self.missing}; "
                    "update vramplan, or give the model to vramplan.check in Python"
                )
            exporter.require_onnx()
            options = Options(settings.LEAST_STEPS, settings.LEFT_ALONE, SPARE_EVENTS, SPARE_EVENTS)
            probes = self._probes
            self._clock = probes.clock = probes.clock or Clock(Ledger(), self.here, probes.metrics, options)
            self.residents.on_variable = self._clock.note_built
            self._ending.expect()
        return self._clock

    @property
    def is_inspecting(self) -> bool:
        return self._depth.value > 0

    @contextlib.contextmanager
    def inspecting(self) -> Iterator[None]:
        """What the recorder does with a model is none of the script's work."""
        self._depth.value += 1
        try:
            with self.here.paused():
                yield
        finally:
            self._depth.value -= 1

    @staticmethod
    def line() -> str:
        return lines.current().partition(" > ")[0]

    def note_gap(self, text: str, line: str = "") -> None:
        if self.supposition is None:
            self.clock.note_gap(line or self.line(), text)

    def note_steps(self, count: int, call: int | None) -> None:
        clock = self.clock
        if self.supposition is None:
            clock.count_steps(count)
        if call is not None:
            stage = self._calls[call][1]
            stage.last_step = max(clock.steps - 1, stage.step)

    def note_work(self, call: int | None, trains: bool) -> None:
        """Tells the loops around the call, which are skipped through once they only repeat."""
        self.clock.note_work(call)
        self.clock.metrics.note_read()
        if trains:
            self.clock.note_training()

    def note(self, use: Use) -> int | None:
        """The number of the call, unless it runs on the CPU or cannot be exported."""
        clock, line = self.clock, use.line or self.line()
        place = self.card.placement()
        if place is None:
            self._has_used_the_cpu = True
            return None
        with self.inspecting():
            graph = self._exported(use)
        if isinstance(graph, str):
            self.note_gap(f"its model cannot be followed: {graph}", line)
            return None
        call = self._call(use, graph, place)
        name = ", ".join(filter(None, [use.name or NAMES[use.task], self.trial]))
        number = self._numbers.setdefault((call, line, name), len(self._calls))
        if number == len(self._calls):
            cause, is_supposed = self.supposition or use.cause, self.supposition is not None
            self._calls.append((call, Stage(name, line, is_supposed, clock.steps, clock.steps, use.epoch, cause)))
            self._note_data(use.given)
        self.residents.note_use(use.model, use.optimizer, number)
        if len(self._calls) >= MOST_CALLS:
            self._ending.stop(line, f"the recording was full after {MOST_CALLS} distinct calls")
        return number

    def _exported(self, use: Use) -> exporter.Graph | str:
        """The text says why there is no graph."""
        shapes = tuple((tuple(each.shape[1:]), each.dtype) for each in data.leaves(use.given.batch))
        inputs = len(data.leaves(use.given.batch[0]))
        known, key = self._exports.setdefault(use.model, {}), (use.state, shapes[:inputs])
        if key not in known:
            try:
                known[key] = use.export()
            except Exception as error:  # Whatever the script's own layers raise.
                known[key] = exporter.first_line(error)
        return known[key]

    def _call(self, use: Use, graph: exporter.Graph, place: int) -> Call:
        mirrors = self.card.mirrors or self.residents.mirrors_of(use.model)
        devices, limit, grows = self.card.describe(mirrors or [place])
        kept = self.residents.beside(use.model, use.optimizer)
        options = dict(graph.options)
        if use.task in ("evaluate", "predict"):
            unused = set(exporter.TRAINING_OPTIONS) - ({"loss", "sparse_labels"} if use.task == "evaluate" else set())
            options = {name: value for name, value in options.items() if name not in unused} | {"mode": "infer"}
        # XLA's step is the same from either version, and Keras 3's is the one that is modelled.
        compiles = use.compiles and len(devices) == 1 and (mirrors is None or options["keras"] == 2)
        options |= {"keras": 3, "fused_optimizer": False} if compiles else {}
        options |= {
            "no_xla": options["keras"] == 3 and not compiles,
            "batch": math.ceil(use.given.rows / len(devices)),
            "val_batch": use.validation_rows and math.ceil(use.validation_rows / len(devices)),
            "fit_array": [f"{size}B" for size in (*use.arrays, *self.residents.arrays())],
            "memory_growth": grows,
        }
        number = self._graphs.setdefault(graph.text, len(self._graphs))
        about = use.given.feed, use.validates_alike, use.is_eager, limit, use.predictions, use.arithmetic
        return Call(use.task, number, tuple(exporter.flags(options)), tuple(devices), *about, kept, self._garbage())

    def _garbage(self) -> Kept:
        garbage = self.residents.garbage()
        return garbage if garbage.variables else Kept()

    def _note_data(self, given: data.Data) -> None:
        self.seen.input = self.seen.input or list(data.leaves(given.batch)[0].shape)
        if given.survey is not None and given.survey not in self.seen.surveys:
            self.seen.surveys.append(replace(given.survey))
        if given.short_of is not None:
            self.seen.filled_batch = {"samples": given.short_of, "batch": given.rows}

    def _document(self, ending: str) -> str | None:
        if ending != "stopped":
            self.on_end()
        clock, seen, gaps = self.clock, self.seen, self.clock.gaps()
        if not self._calls and (ending == "failed" or not gaps):
            if self._has_used_the_cpu and "torch" not in sys.modules:
                settings.hand_back("refusal", "the script runs its models on the CPU, and puts nothing on the card")
            return None
        counts = ("backward_passes", "passes_in_a_step", "forward_passes_with_gradients", "validation_batches")
        capability = {"from": settings.CAPABILITY, "to": settings.CAPABILITY}
        choice = {"what": "what the script is told of its card", "is_vital": False, **capability}
        part: Mapping[str, object] = {
            "pytorch": "",
            "keras": {
                "release": self.release,
                "graphs": list(self._graphs),
                "calls": [
                    {**vars(call), "kept": call.kept._asdict(), "garbage": call.garbage._asdict()}
                    for call, _ in self._calls
                ],
                "has_untried_trials": self.has_untried_trials,
            },
            "card": settings.CARD,
            "features": ["reads-free-memory"] if self.card.has_told_usage else [],
            "seen": {
                **dict.fromkeys(counts, 0),
                **{"optimizers": [], "has_idle_optimizer": False, "batches_vary": False, "validation_input": []},
                "ending": ending,
                "steps": clock.steps_run,
                "forward_passes": len(self._calls),
                "input": seen.input,
                "whole_run": {
                    "steps": clock.steps,
                    "epochs": seen.epochs,
                    "endless_loops": sorted(clock.endless_lines),
                },
                "surveys": [asdict(each) for each in seen.surveys],
                "filled_batch": seen.filled_batch,
            },
            "stages": [asdict(stage) for _, stage in self._calls],
            "gaps": [gap._asdict() for gap in gaps],
            "choices": [choice] if self.card.has_told_details else [],
            **dict.fromkeys(("made_up_sizes", "growths", "places", "operations", "blocks", "steps", "sequence"), []),
        }
        return json.dumps({"vramplan_recording": VERSION, "parts": [part]})
