from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._results import Report


class Error(Exception):
    """There is no answer. The message says why, and what to do."""

    report: Report | None = None
    """If the verdict is `unknown`: the report on what could be analysed, whose peak is a lower bound."""


class ExportError(Error):
    """A live model could not be turned into a graph."""
