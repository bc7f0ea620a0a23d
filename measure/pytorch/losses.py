"""The losses behind `--loss`, as PyTorch code."""

from collections.abc import Callable
from importlib import import_module

import torch
from torch.nn import functional


def target_for(shape: torch.Size, loss: str, dtype: torch.dtype) -> torch.Tensor:
    if loss == "none":
        return torch.zeros(0, device="cuda")
    if loss == "ctc":
        return torch.ones(shape[1], shape[0] // 2, dtype=torch.long, device="cuda")
    if loss in ("cross-entropy", "dice-ce") or (loss == "dice" and shape[1] > 1):
        return torch.zeros(shape[0], *shape[2:], dtype=torch.long, device="cuda")
    return torch.zeros(shape, dtype=dtype, device="cuda")


def dice(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    if target.is_floating_point():
        chance, mask = output.sigmoid(), target
    else:
        chance = output.softmax(1)
        mask = torch.zeros_like(chance).scatter_(1, target.unsqueeze(1), 1)
    spatial = tuple(range(2, output.dim()))
    overlap = (chance * mask).sum(spatial)
    return (1 - (2 * overlap + 1) / (chance.sum(spatial) + mask.sum(spatial) + 1)).mean()


def ctc(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The output is `[positions, batch, classes]`."""
    positions, batch, _ = output.shape
    return functional.ctc_loss(output.log_softmax(2), target, [positions] * batch, [target.shape[1]] * batch)


def resized(loss: str) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """The loss, on the output resized to its labels."""
    return lambda output, target: LOSSES[loss](
        functional.interpolate(output, target.shape[2 - output.dim() :], mode="bilinear"), target
    )


LOSSES: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "cross-entropy": functional.cross_entropy,
    "bce": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "l1": functional.l1_loss,
    "huber": functional.huber_loss,
    "focal": lambda output, target: import_module("torchvision.ops").sigmoid_focal_loss(
        output, target, reduction="mean"
    ),
    "dice": dice,
    "dice-ce": lambda output, target: dice(output, target) + functional.cross_entropy(output, target),
    "dice-bce": lambda output, target: (
        dice(output, target) + functional.binary_cross_entropy_with_logits(output, target)
    ),
}

# These need an output of a particular form.
SPECIAL_LOSSES = {"ctc": ctc, "none": lambda output, _target: output}
