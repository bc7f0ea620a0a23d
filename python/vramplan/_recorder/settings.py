"""What `vramplan` asks of the recorder. They talk through files in two scratch folders."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import NamedTuple


class Imposed(NamedTuple):
    """The changes to make to the program."""

    batch: int | None
    val_batch: int | None
    precision: str | None
    checkpoint: list[str]
    channels_last: bool
    val_no_grad: bool
    accumulates: bool
    fused_optimizer: bool
    compiles: bool
    ddp: bool


GIVEN = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
"""The folder that holds this package. No variable names it, as a script may clear the environment."""

with open(os.path.join(GIVEN, "settings.json"), encoding="utf-8") as _file:
    _given = json.load(_file)

FOLDER: str = _given["results"]
"""The one folder in which writes are real."""
FLOOR: str = _given["floor"]
"""What the operating system does to other writes: `overlay` takes them, `none` lets them be, and the rest deny them."""
_machine = _given["machine"]
CARDS: int | None = _machine["cards"]
"""How many the machine has, if the user has said."""
LEAST_CARDS: int = _machine["least_cards"]
CARD_TOTAL: int = _machine["card_total"]
"""What `nvidia-smi` shows, which is more than CUDA does."""
CARD: dict[str, object] = _machine["card"]
CARD_NAME: str = _machine["card"]["name"]
CAPABILITY: int = _machine["card"]["capability"]
"""86 is compute capability 8.6."""
CARD_MEMORY: int = _machine["card"]["memory"]
CONTEXT_BYTES: int = _machine["card"]["context"]
MULTIPROCESSORS: int = _machine["card"]["multiprocessors"]
THREADS_PER_MULTIPROCESSOR: int = _machine["card"]["threads_per_multiprocessor"]
ATTENTION_KERNELS = _given["attention_kernels"]
LEAST_STEPS: int = _given["following"]["steps"]
ONLY_THE_START: bool = _given["following"]["depth"] == "start"
WHOLE_DATA: bool = _given["following"]["whole_data"]
LEFT_ALONE: list[str] = _given["following"]["left_alone"]
"""What an earlier try has failed after: the lines of loops that must run whole, and liberties by their names."""
IMPOSED = Imposed(**_given["following"]["imposed"])
DEADLINE: float = _given["following"]["deadline"]
ALLOWED: list[str] = _given["allow"]
"""What the user lets through: `network`, `files`."""


def hand_back(kind: str, text: str) -> None:
    """Leaves a file for `vramplan`, which never sees a part of one."""
    path = os.path.join(FOLDER, f"{os.getpid()}.{kind}")
    with open(path + "-partial", "w", encoding="utf-8", errors="replace") as file:
        file.write(text)
    os.replace(path + "-partial", path)


def add_note(kind: str, note: Mapping[str, object]) -> None:
    """For what a process may have several of. Each is a line of JSON."""
    with open(os.path.join(FOLDER, f"{os.getpid()}.{kind}"), "a", encoding="utf-8") as file:
        file.write(json.dumps(note) + "\n")
