"""DistributedDataParallel and SyncBatchNorm, whose native parts would talk to the other ranks."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import types
from collections.abc import Callable, Iterable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ...patching import around, replace, returning
from .. import private
from ..device import Device, memory

MIB = 1 << 20
FIRST_BUCKET_BYTES, BUCKET_MIB = MIB, 25
"""torch/csrc/distributed/c10d/reducer.hpp."""
BROADCAST_BYTES, BROADCASTS_IN_FLIGHT = 250 * MIB, 2
"""`DistributedDataParallel.broadcast_bucket_size`, and `broadcast_coalesced` in c10d/comm.cpp."""
USUAL_OPTIONS: dict[str, object] = dict.fromkeys(
    ("bucket_cap_mb", "find_unused_parameters", "gradient_as_bucket_view", "static_graph")
)


def grouped(tensors: Iterable[Tensor], limits: Sequence[float]) -> list[list[Tensor]]:
    """As `compute_bucket_assignment_by_size`: by type and card, each group closes once it has reached its limit."""
    groups: list[list[Tensor]] = []
    filling: dict[object, tuple[list[Tensor], int, int]] = {}
    for tensor in tensors:
        kind = tensor.dtype, tensor.device
        group, size, closed = filling.get(kind, ([], 0, 0))
        if not group:
            groups.append(group)
        group.append(tensor)
        size += tensor.numel() * tensor.element_size()
        is_full = size >= limits[min(closed, len(limits) - 1)]
        filling[kind] = ([], 0, closed + 1) if is_full else (group, size, closed)
    return groups


def _flat_like(device: Device, group: list[Tensor], kind: str, role: str) -> Tensor:
    with device.labelled(kind, role), torch.cuda.device(group[0].device):
        return device.computed([sum(each.numel() for each in group)], group[0].dtype)


class Reducer:
    """Holds the flat copies of the gradients. It builds them again once it has seen the order in which those come."""

    def __init__(self, device: Device, weights: list[Tensor], options: dict[str, object]) -> None:
        self._device, self.weights = device, weights
        self._is_view = bool(options["gradient_as_bucket_view"])
        cap = options["bucket_cap_mb"]
        self._limits = [cap * MIB] if isinstance(cap, (int, float)) else [FIRST_BUCKET_BYTES, BUCKET_MIB * MIB]
        finds_unused = options["find_unused_parameters"] and not options["static_graph"]
        self._order: dict[int, Tensor] | None = None if finds_unused else {}
        self._views: dict[int, Tensor] = {}
        self._build(grouped(weights, self._limits if finds_unused else [math.inf]))
        for weight in weights:
            weight.register_post_accumulate_grad_hook(self._on_gradient)

    def _build(self, groups: list[list[Tensor]]) -> None:
        self._views.clear()
        for group in groups:
            pieces = _flat_like(self._device, group, "gradient", "DDP bucket").split([each.numel() for each in group])
            for weight, piece in zip(group, pieces):
                is_dense = weight.is_contiguous() or weight.is_contiguous(memory_format=torch.channels_last)
                view = piece.as_strided(weight.shape, weight.stride()) if is_dense else piece.view(weight.shape)
                self._views[id(weight)] = view
                if self._is_view and weight.grad is not None:
                    weight.grad = view

    def _on_gradient(self, weight: Tensor) -> None:
        if self._order is not None:
            self._order.setdefault(id(weight), weight)
        if self._is_view:
            weight.grad = self._views[id(weight)]

    def _rebuild_buckets(self) -> bool:
        if not self._order:
            return False
        order = {**self._order, **{id(weight): weight for weight in self.weights}}
        self._order = None
        self._build(grouped(order.values(), self._limits))
        return True

    prepare_for_forward = prepare_for_backward = returning(None)


def _broadcast(device: Device, tensors: Iterable[Tensor]) -> None:
    in_flight: list[Tensor] = []
    for group in grouped(filter(memory.is_on_card, tensors), [BROADCAST_BYTES]):
        del in_flight[: 1 - BROADCASTS_IN_FLIGHT]
        # A group of one is sent as it is.
        in_flight.append(_flat_like(device, group, "temporary", "DDP broadcast") if len(group) > 1 else group[0])


def _build(device: Device, original: Callable[..., None], ddp: nn.Module, *args: object, **kwargs: object) -> None:
    bound = inspect.signature(original).bind(ddp, *args, **kwargs)
    bound.apply_defaults()
    options = {name: value for name, value in bound.arguments.items() if value is not ddp}
    module, cards = options.pop("module"), options["device_ids"]
    nn.Module.__init__(ddp)
    # It raises PyTorch's own error if the program has no process group.
    dist.get_world_size(options["process_group"])
    device.ledger.facts.features.add("ddp")
    ddp.module = module
    vars(ddp).update(
        options,
        process_group=options["process_group"] or dist.group.WORLD,
        device_ids=[device.index_of(each) for each in cards] if cards else None,
        device=next(module.parameters()).device,
        require_backward_grad_sync=True,
        require_forward_param_sync=True,
        _join_config=types.SimpleNamespace(enable=False),
    )
    _broadcast(device, [*module.parameters(), *module.buffers()])
    weights = [weight for weight in module.parameters() if weight.requires_grad and memory.is_on_card(weight)]
    ddp.reducer = Reducer(device, weights, options)


def _forward(ddp: nn.Module, *args: object, **kwargs: object) -> object:
    if torch.is_grad_enabled() and ddp.reducer is not None:
        ddp.reducer._rebuild_buckets()
    if ddp.device_ids:
        upload = functools.partial(Tensor.cuda, device=ddp.device_ids[0])
        args, kwargs = private.map_only(Tensor, upload, (args, kwargs))
    return ddp.module(*args, **kwargs)


def _state(ddp: nn.Module) -> dict[str, object]:
    return {**vars(ddp), "process_group": None, "reducer": None}


def _synchronised_norm(
    input: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float, momentum: float, *_: object
) -> Tensor:
    """It keeps and makes what the native kernel does. What the ranks exchange is two numbers for each channel."""
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    if not input.is_contiguous(memory_format=layouts.get(input.dim(), torch.contiguous_format)):
        input = input.contiguous()
    return torch.native_batch_norm(input, weight, bias, mean, variance, True, momentum, eps)[0]


def install(device: Device) -> None:
    ddp = DistributedDataParallel
    around(ddp, "__init__")(functools.partial(_build, device))
    replace(ddp, "forward", _forward)
    # So the network that is called is the program's own, under the names that it has without DDP.
    replace(ddp, "__call__", lambda self, *args, **kwargs: self.forward(*args, **kwargs))
    replace(ddp, "__getstate__", _state)
    replace(ddp, "__setstate__", nn.Module.__setstate__)
    replace(ddp, "join", lambda *_, **__: contextlib.nullcontext())
    for name in private.DDP_IDLE_METHODS:
        replace(ddp, name, returning({}))
    replace(*private.SYNCHRONISED_NORM, types.SimpleNamespace(apply=_synchronised_norm))
