"""Changes that are imposed on an unchanged program, each as a person would have made it."""

from __future__ import annotations

from ... import settings
from ..device import Device
from ..watch import Watch
from . import batches, calls, optimizers


def install(device: Device, watch: Watch) -> None:
    imposed = settings.IMPOSED
    if imposed.batch is not None or imposed.val_batch is not None:
        batches.Batches(watch, imposed.batch, imposed.val_batch).install()
    if imposed.precision is not None:
        calls.impose_precision(watch, imposed.precision)
    if imposed.checkpoint:
        calls.impose_checkpoints(watch, imposed.checkpoint)
    if imposed.channels_last:
        calls.impose_channels_last(watch)
    if imposed.val_no_grad:
        calls.impose_no_grad(watch)
    if imposed.ddp:
        calls.impose_ddp(device, watch)
    if imposed.accumulates:
        optimizers.keep_gradients()
    if imposed.fused_optimizer:
        optimizers.fuse()
