"""What changes how a network is called: its precision, its layout, checkpoints, DDP, and validation without gradients."""

from __future__ import annotations

import fnmatch
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import Module
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.checkpoint import checkpoint

from ...patching import around
from ...sandbox import lifeline
from .. import private
from ..device import Device, memory
from ..distributed.ddp import USUAL_OPTIONS, Reducer
from ..watch import Watch
from ..watch.networks import Network

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
Invoke = Callable[..., object]


def _around_calls(watch: Watch, change: Invoke, only_networks: bool = True) -> None:
    """`change` gets the usual way to call a module, then the module and its arguments."""
    usual, modules = watch.modules.invoke, watch.phases.modules

    def invoke(module: Module, *args: object, **kwargs: object) -> object:
        is_left_alone = only_networks and (len(modules) > 1 or private.is_in_backward())
        return usual(module, *args, **kwargs) if is_left_alone else change(usual, module, *args, **kwargs)

    watch.modules.invoke = invoke


def impose_precision(watch: Watch, precision: str) -> None:
    if precision.startswith("amp-"):
        _autocast(watch, DTYPES[precision.removeprefix("amp-")])
    elif precision in DTYPES:
        _convert(watch, DTYPES[precision])

    @around(torch.autocast, "__enter__")
    def enter(original: Callable[[torch.autocast], object], context: torch.autocast) -> object:
        """The program's own autocast gets the imposed type, or is turned off."""
        private.set_autocast(context, DTYPES.get(precision.removeprefix("amp-")) if "amp" in precision else None)
        return original(context)


def _autocast(watch: Watch, dtype: torch.dtype) -> None:
    """From a network's call to the backward pass or the next batch, as around the forward pass and the loss."""

    def begin(usual: Invoke, module: Module, *args: object, **kwargs: object) -> object:
        torch.set_autocast_dtype("cuda", dtype)
        torch.set_autocast_enabled("cuda", True)
        return usual(module, *args, **kwargs)

    def end(*_: object) -> None:
        torch.set_autocast_enabled("cuda", False)
        torch.clear_autocast_cache()

    @around(torch.autograd, "backward")
    def backward(original: Invoke, *args: object, **kwargs: object) -> object:
        if not private.is_in_backward():
            end()
        return original(*args, **kwargs)

    _around_calls(watch, begin)
    register_optimizer_step_pre_hook(end)
    watch.loaders.on_fetch.append(end)


def _convert(watch: Watch, dtype: torch.dtype) -> None:
    """As `model.half()` before it goes to the card, with `x.half()` for its inputs."""

    @around(*private.MOVE_MODULE)
    def move(
        original: Invoke, module: Module, convert: Callable[[Tensor], Tensor], *args: object, **kwargs: object
    ) -> object:
        def lowered(tensor: Tensor) -> Tensor:
            return convert(tensor.to(dtype) if tensor.dtype == torch.float32 else tensor)

        return original(module, convert if watch.phases.moving else lowered, *args, **kwargs)

    def call(usual: Invoke, module: Module, *args: object, **kwargs: object) -> object:
        args, kwargs = private.map_only(
            Tensor, lambda each: each.to(dtype) if each.is_floating_point() else each, (args, kwargs)
        )
        return usual(module, *args, **kwargs)

    _around_calls(watch, call)


def _channels_last(tensor: Tensor) -> Tensor:
    is_images = tensor.dim() == 4 and tensor.is_floating_point()
    return tensor.contiguous(memory_format=torch.channels_last) if is_images else tensor


def impose_channels_last(watch: Watch) -> None:
    def call(usual: Invoke, module: Module, *args: object, **kwargs: object) -> object:
        for weight in module.parameters():
            if weight.dim() == 4 and not weight.is_contiguous(memory_format=torch.channels_last):
                weight.data = _channels_last(weight.data)
        args, kwargs = private.map_only(Tensor, _channels_last, (args, kwargs))
        return usual(module, *args, **kwargs)

    _around_calls(watch, call)
    # A person converts the batch as it goes up, which makes no second copy on the card.
    watch.loaders.finish_batch = lambda batch: private.map_only(Tensor, _channels_last, batch)


def impose_checkpoints(watch: Watch, patterns: Sequence[str]) -> None:
    unused = set(patterns)

    @functools.cache
    def pattern_for(network: str, path: str) -> str | None:
        """A module within one that is checkpointed is not checkpointed again."""
        parts = path.split(".")
        for length, pattern in itertools.product(range(1, len(parts) + 1), patterns):
            name = ".".join(parts[:length])
            if path and any(fnmatch.fnmatchcase(each, pattern) for each in (name, f"{network}.{name}")):
                return pattern if length == len(parts) else None
        return None

    def call(usual: Invoke, module: Module, *args: object, **kwargs: object) -> object:
        place = watch.phases.modules[-1]
        pattern = pattern_for(place.network.name, place.path) if isinstance(place.network, Network) else None
        if pattern is None or not torch.is_grad_enabled():
            return usual(module, *args, **kwargs)
        unused.discard(pattern)
        return checkpoint(functools.partial(usual, module), *args, use_reentrant=False, **kwargs)

    def check(is_at_end: bool) -> None:
        if is_at_end and unused:
            lifeline.refuse(
                f"--checkpoint {min(unused)} names no module that the program calls with gradients; "
                "`vramplan tensors` shows their names"
            )

    _around_calls(watch, call, only_networks=False)
    watch.ending.checks.append(check)


def impose_ddp(device: Device, watch: Watch) -> None:
    """As one of several ranks, with each network that is trained in its own `DistributedDataParallel`."""
    facts = device.ledger.facts
    reducers: weakref.WeakKeyDictionary[Module, list[Reducer]] = weakref.WeakKeyDictionary()

    def call(usual: Invoke, module: Module, *args: object, **kwargs: object) -> object:
        if torch.is_grad_enabled() and module.training and "ddp" not in facts.features:
            for reducer in reducers.get(module, ()):
                reducer._rebuild_buckets()
            taken = {id(weight) for owned in reducers.values() for reducer in owned for weight in reducer.weights}
            trained = (each for each in module.parameters() if each.requires_grad and memory.is_on_card(each))
            if weights := [each for each in trained if id(each) not in taken]:
                reducers.setdefault(module, []).append(Reducer(device, weights, USUAL_OPTIONS))
        return usual(module, *args, **kwargs)

    facts.features.add("nccl")
    _around_calls(watch, call)


def impose_no_grad(watch: Watch) -> None:
    """For the calls that the finding `validation-keeps-graph` is about."""

    def call(usual: Invoke, module: Module, *args: object, **kwargs: object) -> object:
        loop = watch.progress.clock.current
        # A frozen network in evaluation mode may be part of a loss, which gradients must pass through.
        is_trained = any(weight.requires_grad for weight in module.parameters())
        is_validation = is_trained and not module.training and (loop is None or not loop.backward_passes)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not is_validation):
            return usual(module, *args, **kwargs)

    _around_calls(watch, call)
