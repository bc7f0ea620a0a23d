"""Keeps a Keras Tuner search alive when some of its trials are too large for the card."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from . import _program, _results, _tuner_data
from ._api import Subject, opened
from ._errors import Error, ExportError
from ._options import Options
from ._results import Report
from ._tuner_data import Batch

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Guard", "guard"]

Prune = Literal["certain", "oom", "tight"]

_MARK = "vramplan skipped this trial"
_MOST_RECOMPUTED = 0.3
# The parameters of `Model.fit`, in order.
_FIT_PARAMETERS = (
    "x y batch_size epochs verbose callbacks validation_split validation_data shuffle class_weight sample_weight "
    "initial_epoch steps_per_epoch validation_steps validation_batch_size validation_freq"
).split()


@dataclass
class Guard:
    """What has been done to the trials so far."""

    skipped: list[tuple[dict[str, Any], Report]] = field(default_factory=list)
    """The hyperparameters of each skipped trial, and the report on it."""
    lowered: list[tuple[dict[str, Any], int]] = field(default_factory=list)
    """The hyperparameters of each trial whose batch was lowered, and the batch that it ran at."""


def guard(tuner: Any, *, prune: Prune = "certain", lower_batch: bool = False, **options: Unpack[Options]) -> Guard:
    """Checks each of the tuner's trials just before its `fit`, and skips those that cannot fit.

    `prune` says which those are. `certain`: their live tensors alone exceed the card. `oom`: the replay
    fails. `tight`: it fails with the margin kept free. With `lower_batch`, such a trial runs at the largest
    batch that fits instead, if its `fit` is given arrays and a batch size.
    """
    if prune not in ("certain", "oom", "tight"):
        raise Error(f"prune is 'certain', 'oom' or 'tight', not {prune!r}")
    if getattr(tuner, "hypermodel", None) is None:
        raise Error("the tuner has no hypermodel; call vramplan.check in its own run_trial instead")
    if options.get("memory") is None:
        _program.ask(["gpus", "--", options["gpu"]] if options.get("gpu") else ["gpus", "--detect"])
    watch = _Watch(prune, lower_batch, dict(options))
    tuner.hypermodel.fit = functools.partial(watch.trial, tuner.hypermodel.fit)
    oracle = tuner.oracle
    # Keras Tuner ends a search after a few failures in a row. A skipped trial must not count as one.
    if hasattr(oracle, "trials"):
        # A resumed search has its skipped trials on record.
        oracle.max_consecutive_failed_trials += sum(map(_was_skipped, oracle.trials.values()))
    oracle.end_trial = functools.partial(_end_trial, oracle, oracle.end_trial)
    return watch.record


def _was_skipped(trial: Any) -> bool:
    return _MARK in (trial.message or "")


def _end_trial(oracle: Any, end_trial: Callable[[Any], Any], trial: Any) -> Any:
    if _was_skipped(trial):
        if hasattr(oracle, "trials"):
            oracle.max_consecutive_failed_trials += 1
        else:
            # A worker cannot raise its chief's limit, and the chief is told nothing but the status.
            trial.status = "STOPPED"
    return end_trial(trial)


@dataclass
class _Watch:
    prune: Prune
    lower_batch: bool
    options: dict[str, Any]
    record: Guard = field(default_factory=Guard)

    def trial(self, run_trial: Callable[..., Any], hp: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        """A hypermodel may choose the batch and the data itself, so only the model's `fit` knows them."""
        vars(model)["fit"] = functools.partial(self.fit, hp, model, model.fit)
        try:
            return run_trial(hp, model, *args, **kwargs)
        finally:
            del vars(model)["fit"]

    def fit(self, hp: Any, model: Any, fit: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        from keras_tuner import errors

        kwargs |= dict(zip(_FIT_PARAMETERS, args))
        try:
            lower = self.review(dict(hp.values), model, kwargs)
        except ExportError as error:
            warnings.warn(f"vramplan lets this trial run unchecked: {error}", stacklevel=2)
        except Error as error:
            raise errors.FatalValueError(f"vramplan: {error}") from error
        else:
            kwargs |= {"batch_size": lower} if lower else {}
        return fit(**kwargs)

    def review(self, values: dict[str, Any], model: Any, arguments: dict[str, Any]) -> int | None:
        """Returns the batch to run at if it must be lowered, and raises if the trial is to be skipped."""
        from keras_tuner import errors

        data = _tuner_data.batch_of(*map(arguments.get, ("x", "y", "batch_size")))
        run, batch = {**_run_of(model, data, arguments), **self.options}, data.length
        with opened(model, run, None, None) as subject:
            report = _report(subject, run, batch)
            if not self.is_too_large(report):
                if report.verdict == "unknown":
                    warnings.warn(f"vramplan lets this trial run, though it may not fit.\n{report.text}", stacklevel=3)
                return None
            can_lower = self.lower_batch and data.is_from_arrays and batch > 1
            if can_lower and not self.is_too_large(smallest := _report(subject, run, 1)):
                # No search can be made where the verdict is unknown.
                largest = 1 if smallest.verdict == "unknown" else subject.ask("batch", run)["batch"]
                lower = max(1, min(batch, largest))
                self.record.lowered.append((values, lower))
                print(f"vramplan lowered the batch from {batch} to {lower}.")
                return int(lower)
        self.record.skipped.append((values, report))
        raise errors.FailedTrialError(f"{_MARK}.\n{report.text}")

    def is_too_large(self, report: Report) -> bool:
        if self.prune == "certain":
            return report.capacity is not None and _least_bytes(report) > report.capacity
        return report.verdict in ("oom", self.prune)


def _least_bytes(report: Report) -> float:
    """The live tensors, less what XLA may save by recomputing some (docs/tensorflow.md)."""
    if all(guess["id"] != "xla" for guess in report.json["guesses"]):
        return report.peak.tensors
    resident: int = sum(report.json["breakdown"].get(kind, 0) for kind in ("weights", "optimizer", "inputs"))
    return resident + (report.peak.tensors - resident) * (1 - _MOST_RECOMPUTED)


def _report(subject: Subject, run: dict[str, Any], batch: int) -> Report:
    return _results.report(subject.ask("check", {**run, "batch": batch, "no_remedies": True, "rendered": True}))


def _run_of(model: Any, data: Batch, arguments: dict[str, Any]) -> dict[str, Any]:
    """The options that the call of `fit` decides, but for the batch."""
    from ._export.keras_forward import graph_of
    from ._export.keras_model import own_step

    run: dict[str, Any] = {"fit_array": [f"{size}B" for size in _tuner_data.bytes_on_the_card(arguments)] or None}
    validation = arguments.get("validation_data")
    if validation is not None and not isinstance(validation, (tuple, list)):
        run["val_batch"] = _tuner_data.batch_of(validation, None, None).length
    elif validation is not None or arguments.get("validation_split"):
        run["val_batch"] = arguments.get("validation_batch_size")
    if graph_of(model) is None:
        shapes = [*data.inputs, *(data.labels if own_step(model) else [])]
        run["input"] = {f"input_{index}": shape for index, shape in enumerate(shapes)} or None
    elif None in tuple(model.inputs[0].shape)[1:]:
        if not data.inputs:
            raise ExportError("neither the model nor the data has a fixed size")
        run["size"] = data.inputs[0][1:-1]
    return run
