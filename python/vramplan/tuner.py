"""Keeps a Keras Tuner search alive when some of its trials are too large for the card."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from . import _program, _results
from ._api import Subject, opened
from ._errors import Error, ExportError
from ._options import Options
from ._results import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Guard", "guard"]

Prune = Literal["certain", "oom", "tight"]

_MARK = "vramplan skipped this trial"
_DEFAULT_BATCH = 32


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
    watch = _Watch(tuner.oracle, prune, lower_batch, dict(options))
    tuner.hypermodel.fit = functools.partial(watch.trial, tuner.hypermodel.fit)
    # A resumed search has its skipped trials on record.
    tuner.oracle.max_consecutive_failed_trials += sum(
        _MARK in (each.message or "") for each in tuner.oracle.trials.values()
    )
    return watch.record


@dataclass
class _Watch:
    oracle: Any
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

        kwargs |= dict(zip(("x", "y", "batch_size"), args[:3]))
        kwargs |= dict(zip(("epochs", "verbose", "callbacks", "validation_split", "validation_data"), args[3:]))
        try:
            lower = self.review(dict(hp.values), model, kwargs.get("x"), kwargs.get("batch_size"))
        except ExportError as error:
            warnings.warn(f"vramplan lets this trial run unchecked: {error}", stacklevel=2)
        except Error as error:
            raise errors.FatalValueError(f"vramplan: {error}") from error
        else:
            kwargs |= {"batch_size": lower} if lower else {}
        return fit(**kwargs)

    def review(self, values: dict[str, Any], model: Any, data: Any, batch_size: int | None) -> int | None:
        """Returns the batch to run at if it must be lowered, and raises if the trial is to be skipped."""
        from keras_tuner import errors

        shape, is_array = _first_shape(data)
        # Where the batch cannot be seen, 1 keeps the bound sure.
        batch = (min(batch_size or _DEFAULT_BATCH, shape[0]) if is_array else shape[0] if shape else None) or 1
        inputs = getattr(model, "inputs", None)
        is_open = bool(inputs) and None in tuple(inputs[0].shape)[1:]  # type: ignore[index]
        if is_open and (not shape or None in shape[1:]):
            raise ExportError("neither the model nor the data has a fixed size")
        run = {"size": shape[1:-1] if is_open else None, **self.options}
        with opened(model, run, None, None) as subject:
            report = _report(subject, run, batch)
            if not self.is_too_large(report):
                return None
            if self.lower_batch and is_array and batch > 1 and not self.is_too_large(_report(subject, run, 1)):
                lower = max(1, min(batch, subject.ask("batch", run)["batch"]))
                self.record.lowered.append((values, lower))
                print(f"vramplan lowered the batch from {batch} to {lower}.")
                return int(lower)
        self.record.skipped.append((values, report))
        # Keras Tuner ends a search after a few failures in a row. A skipped trial must not count as one.
        self.oracle.max_consecutive_failed_trials += 1
        raise errors.FailedTrialError(f"{_MARK}.\n{report.text}")

    def is_too_large(self, report: Report) -> bool:
        if self.prune == "certain":
            return report.capacity is not None and report.peak.tensors > report.capacity
        return report.verdict in ("oom", self.prune)


def _report(subject: Subject, run: dict[str, Any], batch: int) -> Report:
    return _results.report(subject.ask("check", {**run, "batch": batch, "no_remedies": True, "rendered": True}))


def _first(structure: Any) -> Any:
    while isinstance(structure, (tuple, list, Mapping)) and structure:
        structure = next(iter(structure.values())) if isinstance(structure, Mapping) else structure[0]
    return structure


def _first_shape(data: Any) -> tuple[tuple[Any, ...], bool]:
    """The shape of the first input, and whether it is a whole array rather than one batch. No data is used up."""
    first = _first(data)
    if hasattr(first, "shape"):
        return tuple(first.shape), True
    if hasattr(data, "element_spec"):
        shape = tuple(_first(data.element_spec).shape or ())
        # A tf.data pipeline leaves the batch open, for the sake of its last one.
        while data is not None and not hasattr(data, "_batch_size"):
            data = getattr(data, "_input_dataset", None)
        return (shape and (shape[0] or data is not None and int(data._batch_size), *shape[1:])), False
    if hasattr(data, "__getitem__"):
        return tuple(getattr(_first(data[0]), "shape", ())), False
    return (), False
