"""What a torch module knows about its run that no export records."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

# These keep their input for the backward pass, or leave it to the layer before, so a copy costs memory.
COSTLY_COPIES = (nn.LeakyReLU, nn.ELU, nn.SiLU, nn.Mish, nn.Hardswish, nn.ReLU6)
PRECISIONS = {torch.float16: "fp16", torch.bfloat16: "bf16"}


def of(module: Any) -> dict[str, Any]:
    kernels = [weight for weight in module.parameters() if weight.dim() >= 2]
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    is_channels_last = any(
        not kernel.is_contiguous() and kernel.is_contiguous(memory_format=layouts[kernel.dim()])
        for kernel in kernels
        if kernel.dim() in layouts
    )
    in_place = [each.inplace for each in module.modules() if isinstance(each, COSTLY_COPIES)]
    rectifiers = [each.inplace for each in module.modules() if isinstance(each, nn.ReLU)]
    deciding = in_place or rectifiers
    return {
        "precision": PRECISIONS.get(kernels[0].dtype) if kernels else None,
        "channels_last": is_channels_last,
        # There is one setting for all layers, so a mix is taken at its costlier.
        "activations": "copy" if deciding and not all(deciding) else "in-place" if in_place else None,
    }


def of_process(model: Any) -> dict[str, Any]:
    """What the caller's PyTorch is, and how it has been set up. `model` is as it was given, in all its wrappers."""
    return {
        "framework_version": ".".join(torch.__version__.split(".")[:2]),
        "cudnn_benchmark": bool(torch.backends.cudnn.benchmark),
        "torch_compile": any(map(_is_compiled, model.modules())),
    }


def _is_compiled(module: Any) -> bool:
    """By `torch.compile(module)`, by `module.compile()`, or by decorating its `forward`."""
    wraps = hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None) is not None
    return wraps or hasattr(module.forward, "_torchdynamo_orig_callable")


def frozen(module: Any, used: set[str], prefix: str = "") -> list[str]:
    """The fewest names that cover the untrained tensors among those that the graph uses."""
    tensors = [*module.named_parameters(prefix, recurse=False), *module.named_buffers(prefix, recurse=False)]
    names = [
        name
        for name, tensor in tensors
        if name in used and tensor.is_floating_point() and not tensor.requires_grad and ".running_" not in name
    ]
    for name, child in module.named_children():
        names += frozen(child, used, f"{prefix}.{name}" if prefix else name)
    is_whole = prefix and names and not any(weight.requires_grad for weight in module.parameters())
    return [prefix] if is_whole else names
