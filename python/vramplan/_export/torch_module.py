"""Exports a copy of a `torch.nn.Module` in training mode, which keeps BatchNorm and Dropout."""

from __future__ import annotations

import copy
import inspect
import io
import itertools
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any
from unittest import mock

import onnx
import torch
from torch import nn
from torch.utils._pytree import tree_flatten

from .._errors import Error, ExportError
from .._options import Size, axes
from . import ANY_SIZE, Graph, first_line, require, torch_dry, torch_options, weights

OPSET = 17
# BatchNorm cannot train on one value per channel, and exporters take an axis of length 1 to be fixed.
TRACED_BATCH = 2
# By the number of spatial axes: sizes that most networks take.
USUAL_SIZES = {1: (1024,), 2: (224, 256), 3: (64, 96)}

Inputs = dict[str, Any]
"""By name, in the order of `forward`'s parameters. The tensors among them have no data."""


def export(model: Any, given: dict[str, Any], example: Any, size: Size | None) -> Graph:
    module, is_distributed = _unwrap(model)
    if any(map(nn.parameter.is_lazy, _tensors(module))):
        raise ExportError(f"{type(module).__name__} has lazy layers; run it once first")
    options = {**torch_options.of(module), "ddp": is_distributed, "batch": 1}
    if str(given.get("framework") or "pytorch").lower() in ("pytorch", "torch"):
        options |= torch_options.of_process(model)
    else:
        options = {"precision": options["precision"], "batch": 1}
    is_training = given.get("mode") not in ("infer", "inference", "eval")
    failures: list[Exception] = []
    for attempt, inputs in itertools.product(ATTEMPTS, _inputs(module, given, example, size)):
        if attempt is ATTEMPTS[-2] and failures and _is_unsupported(failures[-1]):
            continue
        try:
            with _quietly(), torch.random.fork_rng(devices=[]), torch.no_grad():
                proto = attempt(module, inputs, is_training)
        except Exception as error:  # Whatever the user's `forward` raises.
            failures.append(error)
            continue
        used = {name for node in proto.graph.node for name in node.input}
        options["freeze"] = torch_options.frozen(module, used)
        if given.get("input"):
            del options["batch"]
        elif example is not None:
            first = next(value for value in inputs.values() if torch.is_tensor(value))
            options |= {"batch": first.shape[0], "size": tuple(first.shape[2:]) or None}
        return Graph(type(module).__name__, weights.stripped(proto), options)
    reasons = "".join(
        f"\n  {reason}" for reason in dict.fromkeys(_reason(each) for each in failures if not isinstance(each, Warning))
    )
    hint = "check `size`, or give the arguments of `forward` as `example`"
    raise ExportError(f"cannot export {type(module).__name__}; {hint}:{reasons}") from failures[-1]


@contextmanager
def _quietly() -> Iterator[None]:
    """A failed attempt logs pages of tracebacks. Its reason is in our own error."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.ERROR))
    try:
        with warnings.catch_warnings():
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


def _inputs(module: Any, given: dict[str, Any], example: Any, size: Size | None) -> list[Inputs]:
    """The arguments to trace with: more than one set if the size has to be guessed."""
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    if example is not None:
        if not isinstance(example, dict):
            values = example if isinstance(example, (tuple, list)) else (example,)
            example = dict(zip(itertools.chain(names, (f"input_{n}" for n in itertools.count(len(names)))), values))
        if not any(map(torch.is_tensor, example.values())):
            raise Error("example holds no tensor")
        nested = (value for value in example.values() if not torch.is_tensor(value))
        if any(map(torch.is_tensor, tree_flatten(list(nested))[0])):
            raise Error("example has tensors inside a list or a dict; wrap the module in one that takes them apart")
        return [{**{name: example[name] for name in names if name in example}, **example}]
    if given.get("input"):
        return [{name: torch.empty(axes(shape), device="meta") for name, shape in given["input"].items()}]
    first = next((each for each in module.modules() if isinstance(each, nn.modules.conv._ConvNd)), None)
    if first is None or not first.in_channels:
        raise Error("the module has no convolution to tell its input from; give `example`")
    if size is None:
        raise Error(
            "a torch module does not know the size of its input; give `size`, such as size=224, "
            "or `example` if it takes anything but one image"
        )
    rank = len(first.kernel_size)
    sizes = [(length,) for length in USUAL_SIZES[rank]] if size is ANY_SIZE else [axes(size)]
    shapes = [(TRACED_BATCH, first.in_channels, *(each * rank if len(each) == 1 else each)) for each in sizes]
    return [{names[0] if names else "input": torch.empty(shape, device="meta")} for shape in shapes]


def _tensors(module: Any) -> Iterator[Any]:
    for each in module.modules():
        yield from itertools.chain(
            each.parameters(False), each.buffers(False), filter(torch.is_tensor, vars(each).values())
        )


def _stand_in(tensor: Any, is_computed: bool, keeps_values: bool = False) -> Any:
    """A float32 tensor of the same shape on the CPU. Nothing is read from a GPU."""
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
    twin.forward = _taking_tensors(twin.forward, inputs)
    tensors = (_at_traced_batch(value, inputs) for value in inputs.values() if torch.is_tensor(value))
    return twin, tuple(_stand_in(tensor, is_computed) for tensor in tensors)


def _taking_tensors(forward: Callable[..., Any], inputs: Inputs) -> Callable[..., Any]:
    """Exporters pass every argument by position, and turn each into an input of the graph."""
    parameters = inspect.signature(forward).parameters.values()
    is_variadic = any(each.kind in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY) for each in parameters)
    names = [name for name, value in inputs.items() if torch.is_tensor(value)]
    is_named = {each.name for each in parameters} >= set(inputs) or any(
        each.kind == each.VAR_KEYWORD for each in parameters
    )

    def bound(*tensors: Any) -> Any:
        arguments = {**inputs, **dict(zip(names, tensors))}
        return forward(**arguments) if is_named and not is_variadic else forward(*arguments.values())

    return bound


def _is_batched(value: Any, inputs: Inputs) -> bool:
    first = next(filter(torch.is_tensor, inputs.values()))
    return bool(torch.is_tensor(value) and value.dim() > 0 and value.shape[:1] == first.shape[:1])


def _at_traced_batch(value: Any, inputs: Inputs) -> Any:
    if not _is_batched(value, inputs):
        return value
    return torch.empty((TRACED_BATCH, *value.shape[1:]), dtype=value.dtype, device="meta")


def _trace(module: Any, inputs: Inputs, is_training: bool, *, is_computed: bool, is_dynamic: bool) -> Any:
    """TorchScript's exporter, which is many times quicker than its successor."""
    twin, arguments = _copy(module, inputs, is_training, is_computed)
    tensors = {name: value for name, value in inputs.items() if torch.is_tensor(value)}
    dynamic = {
        name: {0: "batch"} | {axis: f"size{axis - 2}" for axis in range(2, value.dim())}
        for name, value in tensors.items()
        if is_dynamic and _is_batched(value, inputs)
    }
    # Before PyTorch 2.5 there was no other exporter to turn off.
    choice = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    file = io.BytesIO()
    if not is_computed:
        twin.forward = torch_dry.shapes_only(twin.forward)
    if is_dynamic:
        twin.forward = _without_baked_numbers(twin.forward)
    # The exporter turns its log on, and prints its whole graph there when it fails.
    torch._C._jit_set_onnx_log_enabled(False)
    with mock.patch.object(torch._C, "_jit_set_onnx_log_enabled", lambda _: None):
        torch.onnx.export(
            twin,
            arguments,
            file,
            export_params=False,
            training=torch.onnx.TrainingMode.PRESERVE,
            do_constant_folding=False,
            opset_version=OPSET,
            input_names=list(tensors),
            dynamic_axes=dynamic,
            **choice,
        )
    return _with_initializers(onnx.load_from_string(file.getvalue()), module)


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


# From the quickest and the most general.
ATTEMPTS: tuple[Callable[[Any, Inputs, bool], Any], ...] = (
    partial(_trace, is_computed=False, is_dynamic=True),
    partial(_trace, is_computed=False, is_dynamic=False),
    partial(_trace, is_computed=True, is_dynamic=False),
    _dynamo,
)
