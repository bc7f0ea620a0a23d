"""Makes a tensor on the pretend card behave as a CUDA tensor does in Python."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, UntypedStorage
from torch.autograd.function import FunctionCtx

from ...patching import around, returning
from .. import private
from ..private import TensorBase as Base
from ..private import is_meta
from . import memory, recipes, values
from .machine import Device
from .memory import CUDA, META, is_on_card
from .values import Args, Argument, Kwargs

LARGEST_SAVED = 4 << 20
FEW_ITEMS = 16
# Far from anything that is mapped, and distinct for each storage.
ADDRESS_SPACING = 1 << 12
Group = tuple[torch.device, torch.dtype]
Lists = tuple[list[list[Tensor]], list[int]]


def is_cuda(device: object) -> bool:
    if isinstance(device, str):
        return device.startswith("cuda")
    return device.type == "cuda" if isinstance(device, torch.device) else type(device) is int


def _answer(name: str, on_card: Callable[[Tensor], object]) -> None:
    usual = getattr(Base, name).__get__
    setattr(Tensor, name, property(lambda tensor: on_card(tensor) if _is_card(tensor) else usual(tensor)))


def _is_card(tensor: Tensor) -> bool:
    """Inside a kernel the mode is off, and shape rules that are written in Python see the truth."""
    return bool(private.count_dispatch_modes()) and is_on_card(tensor)


def _index(tensor: Tensor) -> int:
    block = memory.block_of(tensor)
    return -1 if block is None else block.card


class _BetweenCards(torch.autograd.Function):  # type: ignore[misc]
    """PyTorch takes both cards for "meta", and would leave the gradient where it is."""

    @staticmethod
    def forward(ctx: FunctionCtx, tensor: Tensor, move: Callable[[], Tensor]) -> Tensor:
        ctx.home = tensor.device
        return move()

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> tuple[Tensor, None]:
        return grad.to(ctx.home), None


def _to(machine: Device, tensor: Tensor, *args: Argument, **kwargs: Argument) -> Tensor:
    if not private.count_dispatch_modes():
        return Base.to(tensor, *args, **kwargs)
    if torch.overrides.has_torch_function_unary(tensor):
        return torch.overrides.handle_torch_function(Tensor.to, (tensor,), tensor, *args, **kwargs)
    if args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    is_positional = bool(args) and not isinstance(args[0], torch.dtype)
    device = args[0] if is_positional else kwargs.get("device")
    if device is None or (not is_cuda(device) and torch.device(device).type != "meta"):
        return Base.to(tensor, *args, **kwargs)
    source, target = _index(tensor), machine.index_of(device) if is_cuda(device) else -1
    if target >= 0 and source < 0 and is_meta(tensor):
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    args, kwargs = ((META, *args[1:]), kwargs) if is_positional else (args, {**kwargs, "device": META})

    def move() -> Tensor:
        machine.thread.destination = torch.device("cuda", target) if target >= 0 else META
        try:
            return Base.to(tensor, *args, **({**kwargs, "copy": True} if 0 <= source != target else kwargs))
        finally:
            machine.thread.destination = None

    moved = _BetweenCards.apply(tensor, move) if 0 <= source != target >= 0 else move()
    is_upload = isinstance(tensor, torch.nn.Parameter) and not is_meta(tensor)
    if is_upload and (recipes.is_large_weight(tensor) or tensor.requires_grad):
        recipes.make_up(moved)
    return moved


def _cuda(tensor: Tensor, device: Argument = None, non_blocking: bool = False, **kwargs: object) -> Tensor:
    return tensor.to(CUDA if device is None else device, non_blocking=non_blocking, **kwargs)


def _type(tensor: Tensor, dtype: object = None, *args: object, **kwargs: object) -> Tensor | str:
    if dtype is None:
        return Base.type(tensor).replace(".meta.", ".cuda.") if _is_card(tensor) else Base.type(tensor)
    name = (
        dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}" if isinstance(dtype, type) else ""
    )
    if name.startswith("torch.cuda."):
        return tensor.to(CUDA, getattr(torch, name.removeprefix("torch.cuda.")).dtype)
    return Base.type(tensor, dtype, *args, **kwargs)


def _in_mode_of(tensor: Tensor, new: Tensor) -> Tensor:
    """On CUDA a tensor takes the data of one that was made in inference mode, or the other way round. On meta not."""
    if tensor.is_inference() == new.is_inference():
        return new
    with private.off_the_card(), torch.inference_mode(tensor.is_inference()):
        alias = torch.empty(0, dtype=new.dtype, device=memory.META)
        return alias.set_(new.untyped_storage(), new.storage_offset(), new.shape, new.stride())


def _set_data(tensor: Tensor, new: Tensor) -> None:
    """PyTorch will not do this between the CPU and meta, and `Module.to` must keep each parameter's identity."""
    with private.no_torch_function():
        if is_meta(tensor) == is_meta(new):
            Base.data.__set__(tensor, _in_mode_of(tensor, new) if is_meta(new) else new)
            return
        grad, hooks = tensor.grad, [getattr(tensor, name) for name in private.GRADIENT_HOOKS]
        private.swap_contents(tensor, new.detach().requires_grad_(tensor.requires_grad))
        if grad is not None:
            grad.data = grad.to(new.device)
            tensor.grad = grad
        for name, hook in zip(private.GRADIENT_HOOKS, hooks):
            if hook is not None:
                setattr(tensor, name, hook)


def _from_data(original: Callable[..., Tensor], data: Argument, *args: object, **kwargs: object) -> Tensor:
    """`torch.tensor` and its like would ask the driver for the current device."""
    device = kwargs.get("device", args[1] if len(args) > 1 else None)
    if device is None and not isinstance(data, Tensor):
        device = private.default_device()
    is_of_card_tensors = (
        isinstance(data, (list, tuple)) and data and any(map(is_on_card, values.tensors_in(data[:FEW_ITEMS])))
    )
    if is_of_card_tensors:
        data = values.mapped(lambda each: each.detach().cpu() if isinstance(each, Tensor) else each, data)
    kwargs.pop("pin_memory", None)
    if not is_cuda(device):
        return original(data, *args, **kwargs)
    wants_grad = kwargs.pop("requires_grad", False)
    made = original(data, *args[:1], **{**kwargs, "device": "meta" if is_on_card(data) else "cpu"}).to(device)
    return made.requires_grad_() if wants_grad else made


def _install_constructors() -> None:
    # `with torch.device(...)` recognises the functions that it has seen, which must be the originals.
    private.remember_constructors()
    for name in ("tensor", "as_tensor", "asarray"):
        around(torch, name)(
            lambda original, *args, **kwargs: _from_data(original, *_data_first(args, kwargs), **kwargs)
        )

    @around(torch, "set_default_tensor_type")
    def set_default_type(original: Callable[..., Tensor], kind: type | str) -> None:
        name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
        original(name.replace(".cuda.", "."))
        torch.set_default_device("cuda" if ".cuda." in name else None)

    @around(Tensor, "new_tensor")
    def new_tensor(original: Callable[..., Tensor], tensor: Tensor, data: Argument, **kwargs: object) -> Tensor:
        if not _is_card(tensor) and not is_cuda(kwargs.get("device")):
            return original(tensor, data, **kwargs)
        given = {name: value for name, value in kwargs.items() if value is not None}
        return torch.tensor(data, **{"dtype": tensor.dtype, "device": tensor.device, **given})

    @around(Tensor, "new")
    def new(original: Callable[..., Tensor], tensor: Tensor, *args: object, **kwargs: object) -> Tensor:
        return _legacy(tensor.dtype, tensor.device, *args) if _is_card(tensor) else original(tensor, *args, **kwargs)

    for name in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"):
        dtype = getattr(torch, f"{name}Tensor").dtype
        setattr(
            torch.cuda, f"{name}Tensor", _LegacyType(f"{name}Tensor", (), {"dtype": dtype, "__module__": "torch.cuda"})
        )


def _data_first(args: Args, kwargs: Kwargs) -> Args:
    return args or (kwargs.pop("data") if "data" in kwargs else kwargs.pop("obj"),)


def _legacy(dtype: torch.dtype, device: torch.device, *args: object) -> Tensor:
    if len(args) == 1 and not isinstance(args[0], (int, torch.Size)):
        return torch.as_tensor(args[0], dtype=dtype, device=device)
    return torch.empty(*args or (0,), dtype=dtype, device=device)


class _LegacyType(type):
    """`torch.cuda.FloatTensor` and its like."""

    dtype: torch.dtype
    is_cuda = True

    def __call__(cls, *args: object, **_: object) -> Tensor:
        return _legacy(cls.dtype, CUDA, *args)

    def __instancecheck__(cls, item: object) -> bool:
        return isinstance(item, Tensor) and is_on_card(item) and item.dtype == cls.dtype


def _install_copying() -> None:
    @around(Tensor, "__deepcopy__")
    def deep_copy(original: Callable[..., Tensor], tensor: Tensor, memo: dict[int, object]) -> Tensor:
        if not _is_card(tensor) or not tensor.is_leaf:
            return original(tensor, memo)
        twin = memo[id(tensor)] = tensor.detach().clone().requires_grad_(tensor.requires_grad)
        twin.grad = copy.deepcopy(tensor.grad, memo)
        twin.__dict__ = copy.deepcopy(tensor.__dict__, memo)
        return twin

    @around(*private.PICKLE_TENSOR)
    def reduce(original: Callable[..., Tensor], tensor: Tensor, protocol: int) -> object:
        if not _is_card(tensor):
            return original(tensor, protocol)
        place = str(tensor.device)
        with private.no_torch_function():
            is_small = tensor.nbytes <= LARGEST_SAVED
            data = tensor.detach().cpu() if is_small else torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)
        return getattr(*private.UNPICKLE_DEVICE_TENSOR), (data, tensor.dtype, place, tensor.requires_grad)

    @around(*private.UNPICKLE_DEVICE_TENSOR)
    def rebuild(original: Callable[..., Tensor], data: Tensor, dtype: torch.dtype, place: str, grad: bool) -> Tensor:
        data, choose = data.cpu().contiguous(), private.map_location()
        if not callable(choose):
            return original(data, dtype, place, grad)
        # PyTorch takes a function for a real card's tensors, but not for those that are saved in this way.
        storage = choose(data.untyped_storage(), place)
        is_kept_on_cpu = storage is not None and storage.device.type == "cpu"
        return data.to("cpu" if is_kept_on_cpu else place, dtype).requires_grad_(grad)

    def restore(storage: UntypedStorage, location: str) -> UntypedStorage | None:
        """For a checkpoint that was saved from a card, or is mapped to one."""
        if not location.startswith("cuda"):
            return None
        moved = torch.empty(storage.nbytes(), dtype=torch.uint8, device=location)
        found = memory.find(moved)
        if found is not None and storage.nbytes() <= LARGEST_SAVED and storage.device.type == "cpu":
            found.value = values.known(storage, values.Trust.REAL)
        else:
            recipes.make_up(moved)
        return moved.untyped_storage()

    torch.serialization.register_package(0, returning(None), restore)


def _install_inspection() -> None:
    @around(Tensor, "__repr__")
    def show(original: Callable[..., str], tensor: Tensor, **kwargs: object) -> str:
        if not _is_card(tensor):
            return original(tensor, **kwargs)
        if tensor.nbytes > LARGEST_SAVED:
            return f"tensor(..., device='{tensor.device}', size={tuple(tensor.shape)})"
        return original(Base.detach(tensor).cpu(), **kwargs)[:-1] + f", device='{tensor.device}')"

    @around(Tensor, "__format__")
    def formatted(original: Callable[..., str], tensor: Tensor, spec: str) -> str:
        return format(tensor.item(), spec) if _is_card(tensor) and tensor.dim() == 0 else original(tensor, spec)

    @around(Tensor, "numpy")
    def numpy(original: Callable[..., Tensor], tensor: Tensor, *, force: bool = False) -> object:
        if _is_card(tensor) and not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        return original(tensor.detach().cpu() if force else tensor, force=force)

    @around(Tensor, "data_ptr")
    def data_ptr(original: Callable[[Tensor], int], tensor: Tensor) -> int:
        if not _is_card(tensor):
            return original(tensor)
        return int(tensor.untyped_storage().data_ptr() + tensor.storage_offset() * tensor.element_size())

    @around(torch.UntypedStorage, "data_ptr")
    def storage_ptr(original: Callable[[UntypedStorage], int], storage: UntypedStorage) -> int:
        """Code tells tied weights by their addresses."""
        found = getattr(storage, memory.ATTRIBUTE, None)
        return private.storage_address(storage) * ADDRESS_SPACING if found and found.block else original(storage)

    @around(Tensor, "get_device")
    def get_device(original: Callable[[Tensor], int], tensor: Tensor) -> int:
        return _index(tensor) if _is_card(tensor) else original(tensor)


@contextlib.contextmanager
def undisguised(machine: Device) -> Iterator[None]:
    """For the compiler, which knows PyTorch's own attributes of a tensor by their identities."""
    before = {name: vars(Tensor).get(name) for name in machine.disguises}
    _set_attributes(machine.disguises)
    try:
        yield
    finally:
        _set_attributes(before)


def _set_attributes(attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        if value is not None:
            setattr(Tensor, name, value)
        elif name in vars(Tensor):
            delattr(Tensor, name)


def install(machine: Device) -> None:
    own = dict(vars(Tensor))
    devices = [torch.device("cuda", card.index) for card in machine.ledger.cards]

    def to(tensor: Tensor, *args: object, **kwargs: object) -> Tensor:
        return _to(machine, tensor, *args, **kwargs)

    _answer("device", lambda tensor: devices[_index(tensor)])
    _answer("is_cuda", returning(True))
    _answer("is_meta", returning(False))
    Tensor.to, Tensor.cuda, Tensor.type = to, _cuda, _type
    Tensor.data = property(Base.data.__get__, _set_data)
    Tensor.pin_memory = lambda tensor, *_, **__: tensor
    Tensor.is_pinned = returning(False)
    _install_constructors()
    _install_copying()
    _install_inspection()
    machine.disguises = {name: own.get(name) for name, value in vars(Tensor).items() if value is not own.get(name)}

    @around(*private.CAN_SET_DATA)
    def can_set_data(original: Callable[[Tensor, Tensor], bool], tensor: Tensor, new: Tensor) -> bool:
        is_real_meta = any(is_meta(each) and not is_on_card(each) for each in (tensor, new))
        return not is_real_meta if is_on_card(tensor) or is_on_card(new) else original(tensor, new)

    @around(*private.GROUP_BY_DEVICE)
    def group(original: Callable[..., dict[Group, Lists]], *args: object, **kwargs: object) -> dict[Group, Lists]:
        groups = original(*args, **kwargs).items()
        return {(lists[0][0][0].device, dtype): lists for (_, dtype), lists in groups}
