"""The training loop that vramplan models, with each of its options."""

from __future__ import annotations

import copy
import dataclasses
import fnmatch
import functools
import gc
from collections.abc import Callable, Iterator
from importlib import import_module

import torch
from losses import LOSSES, SPECIAL_LOSSES, resized, target_for
from torch import distributed, nn, optim
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.utils.checkpoint import checkpoint

STEPS = 4
WEIGHT_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
AUTOCAST_TYPES = {"amp-fp16": torch.float16, "amp-bf16": torch.bfloat16}
OPTIMIZERS: dict[str, Callable[..., optim.Optimizer]] = {
    "sgd": optim.SGD,
    "sgd-momentum": functools.partial(optim.SGD, momentum=0.9),
    "sgd-nesterov": functools.partial(optim.SGD, momentum=0.9, nesterov=True),
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "amsgrad": functools.partial(optim.Adam, amsgrad=True),
    "adamax": optim.Adamax,
    "nadam": optim.NAdam,
    "radam": optim.RAdam,
    "rmsprop": optim.RMSprop,
    "rmsprop-momentum": functools.partial(optim.RMSprop, momentum=0.9),
    "adagrad": optim.Adagrad,
    "adadelta": optim.Adadelta,
    "lion": lambda *args, **options: import_module("timm.optim").Lion(*args, foreach=True, **options),
}


@dataclasses.dataclass(frozen=True)
class Run:
    """Each field is the vramplan option of the same name."""

    batch: int
    size: str
    mode: str = "train"
    precision: str = "fp32"
    optimizer: str = "adam"
    loss: str = "cross-entropy"
    channels_last: bool = False
    fused_optimizer: bool = False
    weight_decay: bool = False
    label_size: str = ""
    freeze: str = ""
    checkpoint: str = ""
    accumulate: int = 0
    ema: bool = False
    ddp: bool = False
    val_batch: int = 0
    val_size: str = ""
    expandable_segments: bool = False
    cudnn_benchmark: bool = False

    def flags(self) -> str:
        given = [(f.name.replace("_", "-"), getattr(self, f.name), f.default) for f in dataclasses.fields(self)]
        changed = [(name, value) for name, value, default in given if value != default or name == "loss"]
        return " ".join(f"--{name}" if value is True else f"--{name} {value}" for name, value in changed)


def outputs_of(result: torch.Tensor | tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
    return list(result) if isinstance(result, (tuple, list)) else [result]


def named(model: nn.Module, patterns: str) -> Iterator[nn.Module]:
    """The outermost modules whose names match one of the comma-separated patterns."""
    inside = None
    for name, module in model.named_modules():
        matches = any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split(",") if pattern)
        if matches and not (inside and name.startswith(inside)):
            inside = name + "."
            yield module


class Data:
    """Makes batches of one shape on the card."""

    def __init__(self, template: nn.Module, channels: int, batch: int, size: str, run: Run) -> None:
        self.shape = (batch, channels, *map(int, size.split("x")))
        self.loss = run.loss
        self.criterion = resized(run.loss) if run.label_size else (LOSSES | SPECIAL_LOSSES)[run.loss]
        self.dtype = WEIGHT_TYPES.get(run.precision, torch.float32)
        last = torch.channels_last if len(self.shape) == 4 else torch.channels_last_3d
        self.layout = last if run.channels_last else torch.contiguous_format
        with torch.no_grad():
            outputs = outputs_of(template.eval()(torch.empty(self.shape, device=next(template.parameters()).device)))
        labels = [int(length) for length in run.label_size.split("x") if length]
        self.output_shapes = [torch.Size([*it.shape[:2], *labels]) if labels else it.shape for it in outputs]

    def images(self) -> torch.Tensor:
        return torch.empty(self.shape, dtype=self.dtype, device="cuda", memory_format=self.layout)

    def targets(self) -> list[torch.Tensor]:
        return [target_for(shape, self.loss, self.dtype) for shape in self.output_shapes]


def on_card(template: nn.Module, data: Data, run: Run) -> nn.Module:
    model = copy.deepcopy(template).to(data.dtype).to_empty(device="cuda").train(run.mode == "train")
    if run.channels_last:
        model.to(memory_format=data.layout)
    for module in named(model, run.freeze):
        module.requires_grad_(False)
    for module in named(model, run.checkpoint):
        module.forward = functools.partial(checkpoint, module.forward, use_reentrant=False)
    return model


def optimizer_for(model: nn.Module, run: Run) -> optim.Optimizer:
    options = ({"fused": True} if run.fused_optimizer else {}) | ({"weight_decay": 0.01} if run.weight_decay else {})
    return OPTIMIZERS[run.optimizer]([p for p in model.parameters() if p.requires_grad], lr=1e-3, **options)


class FixedBuckets:
    """Keeps DDP's first buckets. Rebuilding them reads indices back from the device, and the null device has none."""

    def __init__(self, reducer: object) -> None:
        self.reducer = reducer

    def _rebuild_buckets(self) -> bool:
        return False

    def __getattr__(self, name: str) -> object:
        return getattr(self.reducer, name)


def parallel(model: nn.Module) -> nn.Module:
    """One of two ranks, with collectives that move nothing."""
    if not distributed.is_initialized():
        from torch.testing._internal.distributed.fake_pg import FakeStore

        distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    wrapped = nn.parallel.DistributedDataParallel(model, device_ids=[0], init_sync=False)
    wrapped.register_comm_hook(None, noop_hook)
    wrapped.reducer = FixedBuckets(wrapped.reducer)
    return wrapped


@torch.no_grad()
def validate(model: nn.Module, data: Data, autocast: torch.autocast) -> None:
    model.eval()
    for _ in range(2):
        images = data.images()
        targets = data.targets()
        with autocast:
            outputs = outputs_of(model(images))
            _loss = sum(map(data.criterion, outputs, targets))
    model.train()


def loop(
    template: nn.Module,
    channels: int,
    run: Run,
    compiled: bool = False,
    after_step: Callable[[int], None] = lambda step: None,
) -> None:
    """Runs a model that is on the meta device or the CPU. Each name keeps its tensor until it is assigned again."""
    torch.backends.cudnn.benchmark = run.cudnn_benchmark
    data = Data(template, channels, run.batch, run.size, run)
    validation = Data(template, channels, run.val_batch or run.batch, run.val_size or run.size, run)
    model = on_card(template, data, run)
    if compiled:
        model.compile()
    autocast = torch.autocast("cuda", AUTOCAST_TYPES.get(run.precision), enabled=run.precision in AUTOCAST_TYPES)
    if run.mode == "infer":
        for step in range(1, STEPS + 1):
            images = data.images()
            with torch.no_grad(), autocast:
                outputs = model(images)
            after_step(step)
        return
    _average = copy.deepcopy(model) if run.ema else None
    model = parallel(model) if run.ddp else model
    optimizer = optimizer_for(model, run)
    # RAdam's full update starts at its sixth step.
    steps = STEPS + 5 if run.optimizer == "radam" else STEPS
    for step in range(1, steps + 1):
        for batch in range(run.accumulate or 1):
            images = data.images()
            targets = data.targets()
            if batch == 0:
                optimizer.zero_grad()
            with autocast:
                outputs = outputs_of(model(images))
                loss: torch.Tensor = sum(map(data.criterion, outputs, targets))
            loss.backward()
        optimizer.step()
        after_step(step)
        if (run.val_batch or run.val_size) and step % 2 == 0:
            validate(model, validation, autocast)


def reset_device(run: Run) -> None:
    # After a failed backward pass, autograd's thread holds tensors until it has drained its queue.
    torch.ones(1, device="cuda", requires_grad=True).sum().backward()
    gc.collect()
    torch.cuda.empty_cache()
    if torch.cuda.memory_reserved():
        raise RuntimeError("an earlier run still holds device memory")
    torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{run.expandable_segments}")
    torch.cuda.reset_peak_memory_stats()
