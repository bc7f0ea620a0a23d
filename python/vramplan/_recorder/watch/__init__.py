"""Follows the run: where it is, what it has shown so far, and when it has shown enough."""

from __future__ import annotations

from . import features, hooks, loaders, trainers


def install() -> None:
    hooks.install()
    loaders.install()
    features.install()
    trainers.install()
