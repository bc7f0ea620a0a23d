"""Computes a value on the CPU, by running the recipes that lead to it."""

from __future__ import annotations

import functools
from collections import Counter, deque
from collections.abc import Callable, Hashable

import torch
from torch import Tensor, UntypedStorage

from . import digests
from .values import LARGEST_KEPT, MIB, Args, Kwargs, Recipe, Trust, Value, View, is_noise, mapped, tensors_in

RECENT_BYTES = 512 * MIB
LARGEST_LOSS, WORTH_A_LOSS = 64, 32 * MIB
"""A few numbers that are printed at every step are made up, if more than this would be computed for them."""
WORTH_AN_ANSWER = MIB // 16
NOISE_LENGTH = 1_000_003
NOISE_SCALE = 0.1


class Reader:
    def __init__(self) -> None:
        self.recent: deque[tuple[Value, int]] = deque()
        """The large values that are still kept, with their sizes."""
        self._answers: dict[Hashable, tuple[Tensor, Trust]] = {}
        """What has cost much to compute. Each epoch's validation asks for the same again."""
        self._answered_bytes = 0

    def read(self, view: View) -> Tensor:
        """A CPU tensor that must not be written to."""
        value = view.value
        if value.data is not None or value.recipe is None:
            return _tensor(view, {} if value.data is None else {value: value.data})
        key = digests.of_view(view)
        if key in self._answers:
            answer, value.trust = self._answers[key]
            return answer
        order, uses = _needed(value)
        cost = sum(each.recipe.results[each.index].bytes for each in order if each.recipe)
        if is_noise(view) and view.bytes <= LARGEST_LOSS and cost > WORTH_A_LOSS:
            loss = _noise(value, view.bytes // view.dtype.itemsize, view.dtype).abs()
            value.data, value.recipe = loss.untyped_storage(), None
            return view.over(value.data)
        answer = self._computed(view, order, uses)
        if cost >= WORTH_AN_ANSWER and answer.nbytes <= LARGEST_KEPT:
            self._keep_answer(key, answer.clone(), value.trust)
        return answer

    def _keep_answer(self, key: Hashable, answer: Tensor, trust: Trust) -> None:
        self._answers[key] = answer, trust
        self._answered_bytes += answer.nbytes
        while self._answered_bytes > RECENT_BYTES:
            self._answered_bytes -= self._answers.pop(next(iter(self._answers)))[0].nbytes

    def _computed(self, view: View, order: list[Value], uses: Counter[Value]) -> Tensor:
        held = {value: value.data for value in uses if value.data is not None}
        for value in order:
            recipe = value.recipe
            assert recipe is not None
            held[value] = _run(recipe, value, held)
            self._remember(value, held[value])
            for operand in recipe.operands:
                uses[operand.value] -= 1
                if not uses[operand.value]:
                    held.pop(operand.value, None)
        return _tensor(view, held)

    def _remember(self, value: Value, data: UntypedStorage) -> None:
        value.data = data
        if data.nbytes() <= LARGEST_KEPT:
            value.recipe = None
            return
        self.recent.append((value, data.nbytes()))
        while sum(size for _, size in self.recent) > RECENT_BYTES:
            self.recent.popleft()[0].data = None


def _needed(wanted: Value) -> tuple[list[Value], Counter[Value]]:
    """The values to compute, each after its operands, and how often every value is used. Chains can be very long."""
    order: list[Value] = []
    uses, seen = Counter([wanted]), set()
    stack = [(wanted, False)]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            order.append(value)
        elif value not in seen and value.data is None and value.recipe is not None:
            seen.add(value)
            stack.append((value, True))
            for operand in value.recipe.operands:
                uses[operand.value] += 1
                stack.append((operand.value, False))
    return order, uses


def _tensor(view: View, held: dict[Value, UntypedStorage]) -> Tensor:
    data = held.get(view.value)
    if data is None and view.value.fill is not None:
        return torch.full((), view.value.fill, dtype=view.dtype, device="cpu").expand(view.shape)
    if data is None and view.bytes > max(LARGEST_KEPT, 4 * view.shape.numel() * view.dtype.itemsize):
        # A small part of a large storage.
        return _noise(view.value, view.shape.numel(), view.dtype).view(view.shape)
    return view.over(_whole(view) if data is None else data)


def _whole(view: View) -> UntypedStorage:
    return _noise(view.value, view.bytes // view.dtype.itemsize, view.dtype).untyped_storage()


@functools.cache
def _noise_source() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(NOISE_LENGTH, generator=generator, dtype=torch.float32, device="cpu") * NOISE_SCALE


def _noise(value: Value, count: int, dtype: torch.dtype) -> Tensor:
    if value.fill is not None or not dtype.is_floating_point:
        return torch.full((count,), bool(value.fill), dtype=dtype, device="cpu")
    noise, start, done = torch.empty(count, dtype=dtype, device="cpu"), value.seed % NOISE_LENGTH, 0
    while done < count:
        piece = _noise_source()[start : start + count - done]
        noise[done : done + len(piece)] = piece
        start, done = 0, done + len(piece)
    # A lone number is a loss, a norm or a count, and code takes its root or divides by it.
    return noise.abs_().add_(1) if count == 1 else noise


def _run(recipe: Recipe, value: Value, held: dict[Value, UntypedStorage]) -> UntypedStorage:
    result = recipe.results[value.index]
    written = _writable(recipe.args[0], held) if recipe.is_in_place else None

    def operand(item: object) -> object:
        if not isinstance(item, View):
            return item
        return item.over(written) if written is not None and item is recipe.args[0] else _tensor(item, held)

    args, kwargs = mapped(operand, recipe.args), mapped(operand, recipe.kwargs)
    try:
        computed = list(tensors_in(call_on_cpu(recipe.function, args, kwargs)))[value.index]
        if written is not None:
            if computed is not args[0]:
                args[0].copy_(computed)
            return written
        is_as_on_card = (computed.dtype, computed.stride(), computed.storage_offset(), computed.shape) == (
            result.dtype,
            result.strides,
            result.offset,
            result.shape,
        )
        if is_as_on_card and computed.untyped_storage().nbytes() == result.bytes:
            return computed.untyped_storage()
        data = torch.zeros(result.bytes, dtype=torch.uint8, device="cpu").untyped_storage()
        result.over(data).copy_(computed)
        return data
    except (RuntimeError, IndexError, ValueError):
        # Made-up numbers need not be valid operands, and the CPU lacks a few kernels.
        value.trust = max(value.trust, Trust.MADE_UP)
        return written if written is not None else _whole(result)


def _writable(target: View, held: dict[Value, UntypedStorage]) -> UntypedStorage:
    before = target.value
    data = held.get(before)
    if data is None:
        return _whole(target)
    if before.readers == 1 and before.recipe is not None:
        # Nothing else has read it, so a loop that fills a tensor need not copy it each time.
        before.data = None
        return data
    return data.clone()


def call_on_cpu(function: Callable[..., object], args: Args, kwargs: Kwargs) -> object:
    try:
        return function(*args, **kwargs)
    except RuntimeError:
        return function(*mapped(_widened, args), **mapped(_widened, kwargs))


def _widened(item: object) -> object:
    return item.float() if isinstance(item, Tensor) and item.dtype in (torch.float16, torch.bfloat16) else item
