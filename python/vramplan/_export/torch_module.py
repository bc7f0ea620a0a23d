"""Exports a copy of a `torch.nn.Module` in training mode, which keeps BatchNorm and Dropout."""

from __future__ import annotations

import copy
import inspect
import io
import itertools
import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial, wraps
from typing import Any
from unittest import mock

import onnx
import torch
from torch import nn

from .._errors import ExportError
from .._options import Size, is_inference
from . import Graph, first_line, require, torch_dry, torch_inputs, torch_options, weights
from .torch_inputs import Inputs

OPSET = 17
# Exporters keep their state in globals, and so do the patches here.
ONE_AT_A_TIME = threading.RLock()


def export(model: Any, given: dict[str, Any], example: Any, size: Size | None) -> Graph:
    module, is_distributed = _unwrap(model)
    if any(map(nn.parameter.is_lazy, _tensors(module))):
        raise ExportError(f"{type(module).__name__} has lazy layers; run it once first")
    options = {**torch_options.of(module), "ddp": is_distributed, "batch": 1}
    if str(given.get("framework") or "pytorch").lower() in ("pytorch", "torch"):
        options |= torch_options.of_process(model)
    else:
        options = {"precision": options["precision"], "batch": 1}
    is_training = not is_inference(given)
    with ONE_AT_A_TIME:
        proto = _first_export(module, torch_inputs.candidates(module, given, example, size), is_training)
    used = {name for node in proto.graph.node for name in node.input}
    options["freeze"] = torch_options.frozen(module, used)
    if given.get("input"):
        del options["batch"]
    elif example is not None:
        options |= torch_inputs.extent(module, example)
    return Graph(type(module).__name__, weights.stripped(proto), options)


def _first_export(module: Any, candidates: list[Inputs], is_training: bool) -> Any:
    failures: list[Exception] = []
    for attempt, inputs in itertools.product(ATTEMPTS, candidates):
        is_computed = attempt in COMPUTED_ATTEMPTS
        is_useless = attempt is COMPUTED_ATTEMPTS[0] and failures and _is_unsupported(failures[-1])
        if is_useless or (not inputs.can_be_computed if is_computed else inputs.is_fallback):
            continue
        try:
            with _quietly(), torch.random.fork_rng(devices=[]), torch.no_grad():
                return attempt(module, inputs, is_training)
        except Exception as error:  # Whatever the user's `forward` raises.
            failures.append(error)
    reasons = list(dict.fromkeys(_reason(each) for each in failures if not isinstance(each, Warning)))
    if not any(inputs.can_be_computed for inputs in candidates):
        reasons.append("The example is too large to run on the CPU; give a smaller one, and the real size as `size`.")
    raise ExportError(
        f"cannot export {type(module).__name__}; check `size`, give the arguments of `forward` as `example`, or pass "
        "a function that trains the model, which is recorded and needs no export:\n  " + "\n  ".join(reasons)
    ) from None


@contextmanager
def _quietly() -> Iterator[None]:
    """A failed attempt prints pages of graphs and tracebacks. Its reason is in our own error."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.ERROR))
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def _reason(error: BaseException) -> str:
    """The dynamo exporter wraps the cause in advice of its own, in colour."""
    return _reason(error.__cause__) if _is_unsupported(error) and error.__cause__ else first_line(error)


def _is_unsupported(error: BaseException) -> bool:
    """Whether the trace went well and its translation did not, which computing the values cannot change."""
    return isinstance(error, torch.onnx.errors.OnnxExporterError)


def _unwrap(model: Any) -> tuple[Any, bool]:
    if isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return _unwrap(model.module)[0], isinstance(model, nn.parallel.DistributedDataParallel)
    return _unwrap(model._orig_mod) if hasattr(model, "_orig_mod") else (model, False)


def _tensors(module: Any) -> Iterator[Any]:
    for each in module.modules():
        yield from itertools.chain(
            each.parameters(False), each.buffers(False), filter(torch.is_tensor, vars(each).values())
        )


def _stand_in(tensor: Any, is_computed: bool, keeps_values: bool = False) -> Any:
    """A float32 tensor of the same shape on the CPU. Nothing is read from a GPU."""
    if not is_computed and tensor.numel() > torch_dry.MOST_ALLOCATED:
        return torch_dry.hollow(tensor.shape, torch.float32 if tensor.is_floating_point() else tensor.dtype)
    if not tensor.is_floating_point():
        is_kept = keeps_values and tensor.device.type == "cpu"
        return tensor.clone() if is_kept else torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    fresh = torch.empty(tensor.shape, dtype=torch.float32, device="cpu")
    if keeps_values and tensor.device.type == "cpu":
        return fresh.copy_(tensor)
    # Exporters merge equal tensors, and drop zeros.
    return fresh.uniform_(0.001, 0.01) if is_computed or fresh.numel() < torch_dry.LEAST_SKIPPED else fresh


def _copy(module: Any, inputs: Inputs, is_training: bool, is_computed: bool) -> tuple[Any, tuple[Any, ...]]:
    memo = {}
    for tensor in _tensors(module):
        if isinstance(tensor, nn.Parameter):
            memo[id(tensor)] = nn.Parameter(_stand_in(tensor, is_computed), tensor.requires_grad)
        else:
            memo[id(tensor)] = _stand_in(tensor, is_computed, keeps_values=True)
    twin = copy.deepcopy(module, memo)
    # A model that is training already may hold some layers in eval mode on purpose.
    if not (is_training and module.training):
        twin.train(is_training)
    for each in twin.modules():
        if isinstance(each, nn.SyncBatchNorm):
            # Its own `forward` insists on a GPU.
            each.forward = partial(nn.modules.batchnorm._BatchNorm.forward, each)
    twin.forward = inputs.bind(twin.forward)
    return twin, tuple(_stand_in(tensor, is_computed) for tensor in inputs.tensors.values())


def _trace(module: Any, inputs: Inputs, is_training: bool, *, is_computed: bool, is_dynamic: bool) -> Any:
    """TorchScript's exporter, which is many times quicker than its successor."""
    twin, arguments = _copy(module, inputs, is_training, is_computed)
    # Before PyTorch 2.5 there was no other exporter to turn off.
    choice = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    file = io.BytesIO()
    if not is_computed:
        twin.forward = torch_dry.shapes_only(twin.forward)
    if is_dynamic:
        twin.forward = _without_baked_numbers(twin.forward)
    # The exporter turns its log on, and prints its whole graph there when it fails.
    torch._C._jit_set_onnx_log_enabled(False)
    silence = mock.patch.object(torch._C, "_jit_set_onnx_log_enabled", lambda _: None)
    # It would also merge equal operations on one input, each of which takes memory in PyTorch.
    with silence, mock.patch.object(torch._C, "_jit_pass_cse", lambda _: False):
        torch.onnx.export(
            twin,
            arguments,
            file,
            export_params=False,
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
            opset_version=OPSET,
            input_names=list(inputs.tensors),
            dynamic_axes=inputs.dynamic_axes() if is_dynamic else {},
            **choice,
        )
    proto = onnx.load_from_string(file.getvalue())
    if is_dynamic and any(node.op_type == "If" for node in proto.graph.node):
        raise UserWarning("with dynamic axes, `squeeze` is a choice between two shapes")
    if is_training:
        proto.metadata_props.add(key="vramplan.mode", value="train")
    return _with_initializers(proto, module)


def _without_baked_numbers(forward: Callable[..., Any]) -> Callable[..., Any]:
    """`len(x)` would stay as it is in a file with dynamic axes. In a fixed one, the program makes it follow."""

    @wraps(forward)
    def checked(*args: Any, **kwargs: Any) -> Any:
        with warnings.catch_warnings(record=True) as baked:
            warnings.filterwarnings("always", "Converting a tensor to a Python (integer|float|number)|Using len to get")
            result = forward(*args, **kwargs)
        if baked:
            raise UserWarning(baked[0].message)
        return result

    return checked


def _with_initializers(proto: Any, module: Any) -> Any:
    """Without their values, the exporter writes weights as inputs."""
    stored = {**dict(module.named_buffers(remove_duplicate=False)), **module.state_dict(keep_vars=True)}
    for value in [value for value in proto.graph.input if value.name in stored]:
        tensor, data_type = stored[value.name], value.type.tensor_type.elem_type
        is_small = tensor.numel() <= weights.MOST_KEPT_ELEMENTS and tensor.device.type == "cpu"
        if is_small and not tensor.is_floating_point():
            proto.graph.initializer.append(
                onnx.helper.make_tensor(value.name, data_type, tensor.shape, tensor.flatten().tolist())
            )
        else:
            proto.graph.initializer.append(weights.absent(value.name, tensor.shape, data_type))
        proto.graph.input.remove(value)
    return proto


def _dynamo(module: Any, inputs: Inputs, is_training: bool) -> Any:
    """Its eval-mode files name every module, from which the program puts BatchNorm and Dropout back."""
    require("onnxscript", "torch")
    twin, arguments = _copy(module, inputs, is_training=False, is_computed=True)
    return torch.onnx.export(twin, arguments, dynamo=True, verbose=False).model_proto


Attempt = Callable[[Any, Inputs, bool], Any]
# From the quickest and the most general.
COMPUTED_ATTEMPTS: tuple[Attempt, ...] = (partial(_trace, is_computed=True, is_dynamic=False), _dynamo)
ATTEMPTS: tuple[Attempt, ...] = (
    partial(_trace, is_computed=False, is_dynamic=True),
    partial(_trace, is_computed=False, is_dynamic=False),
    *COMPUTED_ATTEMPTS,
)
