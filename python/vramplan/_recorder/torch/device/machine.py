"""The state of the pretend cards, which every patch and rule shares."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.library import Library

from ... import settings
from ...cards import Cards
from ...ledger import ANY_CAPABILITY, Block, Choice, Ledger, Operation
from ..private import RELEASE, is_meta
from . import memory, recipes, values
from .memory import Storage
from .reader import Reader

ALLOCATOR_SETTING = re.compile(r"(\w+):(\[[^\]]*\]|[^,]*)")
FIRST_WITH_COMMON_VARIABLE = (2, 9)


class Thread(threading.local):
    """What PyTorch keeps for each thread."""

    card = 0
    destination: torch.device | None = None
    """Where `Tensor.to` is moving a tensor. PyTorch is told "meta" in any case."""
    label: tuple[str, str] | None = None
    """The kind and role of what is being allocated, where the caller knows better than the phase."""
    is_adding_bias = False
    """Whether `linear` is running."""
    is_tracing = False
    """Whether `torch.compile` is at work, on tensors of its own."""
    is_off_card = False
    """Whether operators only follow values, and allocate nothing."""
    is_compiled = False
    """Whether a graph that it made is running."""


class Device:
    def __init__(self, ledger: Ledger, cards: Cards) -> None:
        self.ledger, self.cards = ledger, cards
        ledger.number_of = cards.number_of
        self.thread = Thread()
        self.has_started = False
        self.supposed_outcome: Callable[[str, Sequence[object]], bool | None] = lambda name, args: None
        """What a comparison is taken to give for every element, if not what its values say. `watch` sets it."""
        self.on_made_up_read: Callable[[], None] = lambda: None
        self.disguises: dict[str, object] = {}
        """The attributes of `Tensor` that make a meta tensor answer to "cuda", with those that they replace."""
        self._reader = Reader()
        self._libraries: list[Library] = []

    def start(self) -> None:
        """CUDA's first use, when PyTorch reads its allocator's settings (c10/core/AllocatorConfig.cpp)."""
        if not self.has_started:
            self.has_started = True
            self.cards.start()
            common = os.environ.get("PYTORCH_ALLOC_CONF", "") if RELEASE >= FIRST_WITH_COMMON_VARIABLE else ""
            self.set_allocator(os.environ.get("PYTORCH_CUDA_ALLOC_CONF", common))

    def set_allocator(self, text: str) -> None:
        self.start()
        for name, value in ALLOCATOR_SETTING.findall(text.replace(" ", "")):
            if name == "per_process_memory_fraction":
                for card in self.ledger.cards:
                    self.limit(card.index, float(value))
            else:
                self.ledger.facts.allocator_settings[name] = value

    def limit(self, index: int, fraction: float) -> None:
        if not 0 <= fraction <= 1:
            raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
        card = self.ledger.cards[index]
        if fraction < (1 if card.memory_fraction is None else card.memory_fraction):
            card.memory_fraction = fraction

    def index_of(self, card: torch.device | str | int | None = None) -> int:
        index = card if card is None or isinstance(card, int) else torch.device(card).index
        if index is None or index < 0:
            return self.thread.card
        if index and not self.cards.name(index + 1):
            raise RuntimeError(f"CUDA error: invalid device ordinal: this machine has no cuda:{index}")
        return int(index)

    def holds(self, item: object) -> bool:
        """Whether it is a tensor that gets CUDA's choices of type and kernel."""
        return isinstance(item, Tensor) and not item.is_cpu if self.thread.is_tracing else memory.is_on_card(item)

    def has_capability(self, least: int, choice: Choice) -> bool:
        """Whether the card is that new. The recording then holds only for cards that would answer the same."""
        has = settings.CAPABILITY >= least
        self.ledger.facts.note_choice(choice, *((least, ANY_CAPABILITY[1]) if has else (0, least - 1)))
        return has

    def block_for(self, storage: Storage, tensor: Tensor, purpose: tuple[str, str], at: Operation, card: int) -> Block:
        """The caller adds it to the ledger. Its purpose is a kind and a role."""
        size, dtype = memory.storage_of(tensor).nbytes(), memory.dtype_name(tensor.dtype)
        block = Block(size, tuple(tensor.shape), dtype, *(self.thread.label or purpose), at, card)
        storage.occupy(block, self.ledger)
        return block

    @contextmanager
    def labelled(self, kind: str, role: str) -> Iterator[None]:
        before, self.thread.label = self.thread.label, (kind, role)
        try:
            yield
        finally:
            self.thread.label = before

    def computed(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """A tensor on the current card that a kernel would have filled."""
        tensor = torch.empty(tuple(shape), dtype=dtype, device=memory.CUDA)
        recipes.make_up(tensor)
        return tensor

    def read(self, item: values.Argument) -> values.Argument:
        """An argument as the CPU takes it. A tensor must not be written to."""
        if isinstance(item, Tensor) and is_meta(item):
            if recipes.trust_of(item):
                self.on_made_up_read()
            return self._reader.read(recipes.view_of(item))
        return memory.CPU if isinstance(item, torch.device) else item

    def library(self, namespace: str, kind: str = "IMPL") -> Library:
        """What is registered lasts only as long as its library."""
        self._libraries.append(Library(namespace, kind))
        return self._libraries[-1]
