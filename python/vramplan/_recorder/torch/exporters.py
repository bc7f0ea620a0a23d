"""What traces a network. `torch.export` and the ONNX exporters use tensors of their own, and get a copy on the CPU."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Callable
from types import ModuleType

from torch import Tensor, nn

from ..patching import after_import, around, replace
from . import private
from .device import memory


def _on_cpu(item: object) -> object:
    if isinstance(item, Tensor):
        return item.detach().cpu() if memory.is_on_card(item) else item
    if isinstance(item, nn.Module):
        return _module_on_cpu(item)
    if type(item) is tuple or type(item) is list:
        return type(item)(map(_on_cpu, item))
    return {name: _on_cpu(value) for name, value in item.items()} if type(item) is dict else item


def _module_on_cpu(module: nn.Module) -> nn.Module:
    """A plain copy would first take the card's memory for the weights again."""
    attributes = (value for each in module.modules() for value in vars(each).values())
    copies: dict[int, object] = {}
    for tensor in filter(memory.is_on_card, itertools.chain(module.parameters(), module.buffers(), attributes)):
        values = tensor.detach().cpu()
        copies[id(tensor)] = nn.Parameter(values, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else values
    return copy.deepcopy(module, copies) if copies else module


def _export_on_cpu(original: Callable[..., object], *args: object, **kwargs: object) -> object:
    # The ONNX exporter calls `torch.export` itself.
    if not private.count_dispatch_modes():
        return original(*args, **kwargs)
    args, kwargs = tuple(map(_on_cpu, args)), {name: _on_cpu(value) for name, value in kwargs.items()}
    with private.off_the_card():
        return original(*args, **kwargs)


def _run_as_tracer_does(model: nn.Module, inputs: object, keywords: object) -> None:
    """The TorchScript exporter really runs the network, in evaluation mode and with gradients."""
    positional = list(inputs) if isinstance(inputs, tuple) else [inputs]
    named = positional.pop() if positional and isinstance(positional[-1], dict) else keywords
    modes = {module: module.training for module in model.modules()}
    model.eval()(*positional, **(named if isinstance(named, dict) else {}))
    for module, is_training in modes.items():
        module.training = is_training


def _patch_onnx(onnx: ModuleType) -> None:
    @around(onnx, "export")
    def export(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        given = inspect.signature(original).bind(*args, **kwargs)
        given.apply_defaults()
        model, options = given.args[0], given.arguments
        if not options["dynamo"] and isinstance(model, nn.Module) and any(map(memory.is_on_card, model.parameters())):
            _run_as_tracer_does(model, options["args"], options["kwargs"])
        return _export_on_cpu(original, *args, **kwargs)


def _patch_export(module: ModuleType) -> None:
    around(module, "export")(_export_on_cpu)


def _patch_tensorboard(writer: ModuleType) -> None:
    def add_graph(_: object, model: nn.Module, input_to_model: object = None, *args: object, **kwargs: object) -> None:
        """It would trace the network with TorchScript, which is off."""
        if input_to_model is not None:
            inputs = tuple(input_to_model) if isinstance(input_to_model, list) else input_to_model
            _run_as_tracer_does(model, inputs, None)

    replace(writer.SummaryWriter, "add_graph", add_graph)


def install() -> None:
    after_import("torch.export", _patch_export)
    after_import("torch.onnx", _patch_onnx)
    after_import("torch.utils.tensorboard.writer", _patch_tensorboard)
    after_import("tensorboardX.writer", _patch_tensorboard)
