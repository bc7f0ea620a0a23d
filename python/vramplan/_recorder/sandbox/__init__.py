"""Keeps a dry run from replacing files, reporting to trackers, or outliving `vramplan`.

It guards against accidents by well-meant programs. It is not a defence against a hostile one.
"""

from __future__ import annotations

import sys

_told: set[str] = set()


def tell_once(message: str) -> None:
    if message not in _told:
        _told.add(message)
        print(f"vramplan: {message}", file=sys.stderr)
