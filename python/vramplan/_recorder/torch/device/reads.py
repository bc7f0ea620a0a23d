"""Operators that need values: those that return one, and those whose result's size depends on them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Optional

import torch
from torch import Tensor

from ...ledger import Operation
from .. import private
from ..private import Op
from . import recipes, values
from .machine import Device
from .reader import call_on_cpu
from .shapes import dense
from .values import Args, Kwargs, Trust, Value

MOST_BOXES_COMPARED = 500
MOST_BOXES_KEPT = 2000
"""The most that a second stage takes: `rpn_post_nms_top_n_train` in torchvision, and the same in Detectron2."""
MASKS = (torch.bool, torch.uint8)
Indices = Sequence[Optional[Tensor]]


class Answer(NamedTuple):
    result: object
    values: list[Value] | None = None
    """Those of the new tensors. Without them, they are computed if they are asked for."""
    positions: tuple[tuple[int, int], ...] = ()
    """For each mask that is turned into indices, its true elements and its axes."""
    args: Args = ()
    """The arguments with those indices in the place of the masks."""


class Reads:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.rules: dict[str, Callable[[Op, Operation, Args, Kwargs], Answer | None]] = {
            "_local_scalar_dense": lambda op, _, args, __: Answer(op(device.read(args[0]))),
            "_ctc_loss": lambda *_: None,
            "nonzero": self._nonzero,
            "index": self._index,
            "index_put": self._index_put,
            "index_put_": self._index_put,
            "_index_put_impl_": self._index_put,
            "masked_select": self._masked_select,
            "nms": self._nms,
            "repeat_interleave": self._repeat_interleave,
        }

    def answer(self, op: Op, name: str, operation: Operation, args: Args, kwargs: Kwargs) -> Answer | None:
        """None if the shapes of the operands are enough."""
        rule = self.rules.get(name) or (self.on_cpu if _needs_values(op) else None)
        return rule(op, operation, args, kwargs) if rule else None

    def download(self, op: Op, args: Args, kwargs: Kwargs) -> object:
        if op.overloadpacket.__name__ != "_to_copy":
            return op(*args, **kwargs)
        return op(self.device.read(args[0]), **{**kwargs, "non_blocking": False})

    def on_cpu(
        self, op: Op, operation: Operation, args: Args, kwargs: Kwargs, function: Callable[..., object] | None = None
    ) -> Answer:
        """Runs the operator now, and puts its results on the card."""
        is_mutable = private.schema(op).is_mutable
        operands = values.mapped(self.device.read, args)
        if is_mutable:
            operands = values.mapped(lambda each: each.clone() if isinstance(each, Tensor) else each, operands)
        result = call_on_cpu(function or op, operands, values.mapped(self.device.read, kwargs))
        trust = max(map(recipes.trust_of, values.tensors_in(args)), default=Trust.REAL)
        if is_mutable:
            return Answer(None if result is None else kwargs.get("out", args[0]))
        held = []

        def upload(item: object) -> object:
            if not isinstance(item, Tensor):
                return item
            data = item.clone(memory_format=torch.contiguous_format).untyped_storage()
            held.append(values.known(data, trust, recipes.seed_of(item)))
            return dense(item.shape, item.dtype)

        uploaded = values.mapped(upload, result)
        if held and (torch.Tag.dynamic_output_shape in op.tags or function is not None):
            self._note_size(operation, trust)
        return Answer(tuple(uploaded) if isinstance(uploaded, list) else uploaded, held)

    def _note_size(self, operation: Operation, trust: Trust) -> None:
        if trust:
            sizes, key = self.device.ledger.facts.made_up_sizes, (operation.name, operation.place)
            sizes[key] = sizes.get(key, False) or trust == Trust.TOO_LARGE

    def _count(self, mask: Tensor, operation: Operation) -> int:
        is_too_large = mask.nbytes > values.LARGEST_COMPUTED
        count = mask.numel() if is_too_large or recipes.is_unknown(mask) else self.device.read(mask).count_nonzero()
        self._note_size(operation, Trust.TOO_LARGE if is_too_large else recipes.trust_of(mask))
        return int(count)

    def _nonzero(self, op: Op, operation: Operation, args: Args, kwargs: Kwargs) -> Answer | None:
        # The CUDA kernel writes one axis after another.
        return None if kwargs else Answer(dense([args[0].dim(), self._count(args[0], operation)], torch.int64).t())

    def _without_masks(self, result: object, operation: Operation, args: Args) -> Answer:
        """aten/src/ATen/native/IndexingUtils.h turns each mask into the positions of its true elements."""
        plain, positions = [], []
        for index in args[1]:
            if index is not None and index.dtype in MASKS:
                count = self._count(index, operation)
                plain += [dense([count], torch.int64)] * index.dim()
                positions.append((count, index.dim()))
            else:
                plain.append(index)
        return Answer(result, None, tuple(positions), (args[0], plain, *args[2:]))

    def _index(self, op: Op, operation: Operation, args: Args, kwargs: Kwargs) -> Answer | None:
        if not _has_mask(args[1]):
            return None
        answer = self._without_masks(None, operation, args)
        return answer._replace(result=op(*answer.args))

    def _index_put(self, op: Op, operation: Operation, args: Args, kwargs: Kwargs) -> Answer | None:
        if not _has_mask(args[1]):
            return None
        # One number through one mask becomes `masked_fill_`.
        is_fill = args[2].numel() == 1 and sum(index is not None for index in args[1]) == 1 and not any(args[3:4])
        result = args[0] if private.schema(op).is_mutable else torch.empty_like(args[0])
        return Answer(result) if is_fill else self._without_masks(result, operation, args)

    def _masked_select(self, op: Op, operation: Operation, args: Args, kwargs: Kwargs) -> Answer:
        shape = torch.broadcast_shapes(args[0].shape, args[1].shape)
        count = self._count(args[1], operation) * (shape.numel() // max(args[1].numel(), 1))
        return Answer(dense([count], args[0].dtype), None, ((count, len(shape)),))

    def _nms(self, op: Op, operation: Operation, args: Args, kwargs: Kwargs) -> Answer:
        def among_the_best(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
            """The CPU would take seconds over each image's made-up boxes. Those with lower scores are not compared."""
            best, rest = scores.argsort(descending=True).tensor_split([MOST_BOXES_COMPARED])
            return torch.cat([best[op(boxes[best].float(), scores[best].float(), threshold)], rest])[:MOST_BOXES_KEPT]

        is_made_up = recipes.trust_of(args[0]) and len(args[0])
        return self.on_cpu(op, operation, args, kwargs, among_the_best if is_made_up else op)

    def _repeat_interleave(self, op: Op, operation: Operation, args: Args, kwargs: Kwargs) -> Answer | None:
        return self.on_cpu(op, operation, args, kwargs) if kwargs.get("output_size") is None else None


def _has_mask(indices: Indices) -> bool:
    return any(index is not None and index.dtype in MASKS for index in indices)


@functools.cache
def _needs_values(op: Op) -> bool:
    return torch.Tag.dynamic_output_shape in op.tags or torch.Tag.data_dependent_output in op.tags
