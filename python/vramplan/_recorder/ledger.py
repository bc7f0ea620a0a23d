"""Everything that has happened on the pretend card, in order."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Union


class Place(NamedTuple):
    """A module of a network, or else a line of the program."""

    network: Any = None
    path: str = ""
    line: str = ""


class Operation:
    __slots__ = ("line", "name", "phase", "place")

    def __init__(self, name: str, place: Place, phase: str, line: str) -> None:
        self.name, self.place, self.phase, self.line = name, place, phase, line


class Block:
    """One request to the allocator. In `events` it stands for that request."""

    __slots__ = ("bytes", "dtype", "is_freed", "kind", "operation", "place", "role", "shape", "was_needed")

    def __init__(self, size: int, shape: tuple[int, ...], dtype: Any, kind: str, role: str, operation: Operation):
        self.bytes, self.shape, self.dtype, self.kind, self.role = size, shape, dtype, kind, role
        self.operation, self.place = operation, operation.place
        self.is_freed = False
        # False if CUDA would have written into an operand instead.
        self.was_needed = True


class Free(NamedTuple):
    block: Block


class Workspace(NamedTuple):
    """A call whose scratch space depends on the card, so that the replay works it out."""

    kernel: tuple[tuple[str, Any], ...]


class EmptyCache(NamedTuple):
    pass


class Update(NamedTuple):
    """The end of an optimizer's step."""

    optimizer: int


Event = Union[Operation, Block, Free, Workspace, EmptyCache, Update]


@dataclass
class Usage:
    live: int = 0
    peak: int = 0
    counted: int = 0

    def catch_up(self) -> Usage:
        """Counting is put off, as a block can turn out not to have been needed."""
        end = len(events)
        for event in events[self.counted : end]:
            if type(event) is Block and event.was_needed:
                self.live += event.bytes
                self.peak = max(self.peak, self.live)
            elif type(event) is Free:
                self.live -= event.block.bytes
        self.counted = end
        return self

    def reset_peak(self) -> None:
        self.peak = self.catch_up().live


class Choice(NamedTuple):
    """Something that depends on the card."""

    what: str
    is_vital: bool = False
    """Whether an older card may need far more memory."""


@dataclass
class Notices:
    """What the program does that a reader of the recording should know."""

    features: set[str] = field(default_factory=set)
    autocast_dtypes: dict[bool, Any] = field(default_factory=dict)
    """What autocast lowered to, with gradients and without."""
    made_up_sizes: dict[tuple[str, Place], bool] = field(default_factory=dict)
    """By operation and place: whether a tensor on the way was too large to compute."""
    capabilities: dict[Choice, tuple[int, int]] = field(default_factory=dict)
    """For each choice that depended on the card, the range of compute capabilities that would choose the same."""


events: list[Event] = []
notices = Notices()


def _nowhere(name: str) -> Operation:
    return Operation(name, Place(), "setup", "")


describe: Callable[[str], Operation] = _nowhere
"""Says where the program is. `watch` sets it."""


def begin(name: str) -> Operation:
    operation = describe(name)
    events.append(operation)
    return operation


def free(block: Block) -> None:
    block.is_freed = True
    events.append(Free(block))
