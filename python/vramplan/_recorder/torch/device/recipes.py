"""Decides, as each operation runs, whether its values could be computed later or are made up."""

from __future__ import annotations

import enum
import functools
import re
import zlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .. import private
from . import memory, values
from .values import LARGEST_COMPUTED, LARGEST_KEPT, Args, Kwargs, Recipe, Trust, Value, View

LAYERS = re.compile(
    r"convolution|batch_norm|group_norm|layer_norm|rms_norm|roi_|deform_conv|_attention|_thnn_|_rnn|_backward|weight_norm"
)
"""With a made-up operand, these give noise anyway."""
PRODUCTS = frozenset({"mm", "addmm", "bmm", "baddbmm", "addbmm", "mv", "addmv"})
TOTALS = re.compile(r"sum|mean|norm|linalg_vector_norm|var|std|.*_loss(2d)?(_forward)?|binary_cross_entropy")
UNINITIALISED = frozenset({"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "empty_permuted"})
SHAPED_LIKE = re.compile(r"new_\w+|\w+_like")
OVERWRITING = frozenset({"copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_"})
COPIES = frozenset({"clone", "_to_copy"})
SAMPLED_ELEMENTS = 16
MOST_MULTIPLICATIONS = 2 * 10**9
MANY_ELEMENTS = 1 << 20
MANY_SORTED = 1 << 17
FEW_ELEMENTS = 1 << 12


class Family(enum.Enum):
    UNINITIALISED = enum.auto()
    SHAPED = enum.auto()
    LAYER = enum.auto()
    PRODUCT = enum.auto()
    TOTAL = enum.auto()
    PLAIN = enum.auto()


def view_of(tensor: Tensor) -> View:
    storage = memory.find(tensor)
    value = storage.value if storage is not None else values.made_up()
    value.readers += 1
    return View(tensor, value)


def trust_of(tensor: Tensor) -> Trust:
    storage = memory.find(tensor)
    return storage.value.trust if storage is not None else Trust.REAL


def is_unknown(tensor: Tensor) -> bool:
    """Whether nothing at all is known of its values, as of a mask from a compiled kernel."""
    storage = memory.find(tensor)
    value = storage.value if storage is not None else values.constant(False)
    return value.trust == Trust.MADE_UP and value.recipe is None and value.data is None and value.fill is None


def _is_noise(tensor: Tensor) -> bool:
    storage = memory.find(tensor)
    return storage is not None and storage.value.is_noise and tensor.is_floating_point()


def for_cpu(item: object) -> object:
    """An argument as a recipe keeps it."""
    if isinstance(item, Tensor):
        if private.is_meta(item):
            return view_of(item)
        # The program may reuse the tensor. For a large one that is a better risk than twice the memory.
        return item.clone() if item.nbytes <= LARGEST_KEPT else item.detach()
    if isinstance(item, torch.device):
        return memory.CPU
    return None if isinstance(item, private.Generator) else item


def _recipe(function: Callable[..., object], args: Args, kwargs: Kwargs, is_in_place: bool) -> Recipe:
    operands = []

    def keep(item: object) -> object:
        item = for_cpu(item)
        if isinstance(item, View):
            operands.append(item)
        return item

    return Recipe(function, values.mapped(keep, args), values.mapped(keep, kwargs), operands, is_in_place)


@functools.cache
def family_of(name: str) -> Family:
    matches = {
        Family.UNINITIALISED: name in UNINITIALISED,
        Family.SHAPED: SHAPED_LIKE.fullmatch(name),
        Family.LAYER: LAYERS.search(name),
        Family.PRODUCT: name in PRODUCTS,
        Family.TOTAL: TOTALS.fullmatch(name),
    }
    return next((family for family, is_match in matches.items() if is_match), Family.PLAIN)


def seed_of(tensor: Tensor) -> int:
    """The same for tensors that hold the same. One on the CPU is told by a few of its elements."""
    if private.is_meta(tensor):
        storage = memory.find(tensor)
        return storage.value.seed + int(tensor.storage_offset()) if storage is not None else 0
    if tensor.layout != torch.strided or tensor.is_quantized or not tensor.is_contiguous():
        return 0
    sample = tensor.view(-1)[:: tensor.numel() // SAMPLED_ELEMENTS + 1]
    return zlib.crc32(repr(sample.tolist()).encode())


def _seed(op: Callable[..., object], name: str, args: Args, operands: list[Tensor]) -> int:
    """A copy in another type keeps its seed, and a layer's kernel does not count, so autocast changes nothing."""
    if name in COPIES:
        return seed_of(operands[0])
    seeds = [seed_of(each) for each in operands]
    if family_of(name) in (Family.LAYER, Family.PRODUCT):
        return hash(tuple(seeds))
    if _is_random(op):
        seeds.append(int(torch.randint(1 << 31, (), generator=torch.cuda.default_generators[0], device="cpu")))
    return hash((zlib.crc32(name.encode()), *seeds, *(each for each in args if type(each) in (int, float))))


def _is_random(op: Callable[..., object]) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


def _reason_to_make_up(name: str, operands: list[Tensor], results: list[Tensor], trusts: list[Trust]) -> Trust | None:
    family, worst = family_of(name), max(trusts, default=Trust.REAL)
    if family is Family.LAYER:
        is_cheap = results[0].numel() * max(each.numel() for each in operands[1:] or operands) < MOST_MULTIPLICATIONS
        if worst or not is_cheap:
            return Trust.MADE_UP
    elif family is Family.PRODUCT:
        # Activations times weights are noise. Activations times a known matrix may be boxes.
        if all(trusts[-2:]) or results[0].numel() * operands[-2].shape[-1] > MOST_MULTIPLICATIONS:
            return Trust.MADE_UP
    elif family is Family.TOTAL and worst and _is_noise(operands[0]):
        # A loss is read at every step, and any number will do.
        if (
            results[0].is_floating_point()
            and results[0].numel() <= FEW_ELEMENTS
            and operands[0].numel() > MANY_ELEMENTS
        ):
            return Trust.MADE_UP
    elif worst and private.is_in_backward() and not torch.is_grad_enabled():
        return Trust.MADE_UP
    if any(each.nbytes > LARGEST_COMPUTED for each in (*operands, *results)):
        return Trust.TOO_LARGE
    return None


def _with_blank(
    function: Callable[..., object], shape: Sequence[int], dtype: torch.dtype, /, *args: object, **kwargs: object
) -> object:
    return function(torch.empty(shape, dtype=dtype, device="cpu"), *args, **kwargs)


def _in_order(shape: Sequence[int], axis: int) -> Tensor:
    ranks = torch.arange(shape[axis], device="cpu")
    return ranks.view(-1, *[1] * (len(shape) - 1 - axis % len(shape))).expand(shape)


def for_results(
    op: Callable[..., object], name: str, args: Args, kwargs: Kwargs, operands: list[Tensor], results: list[Tensor]
) -> list[Value]:
    family = family_of(name)
    if family is Family.UNINITIALISED:
        # What is then written into it is as real as its source.
        return [values.made_up(Trust.REAL) for _ in results]
    seed = _seed(op, name, args, operands[1:] if family is Family.SHAPED else operands)
    if family is Family.SHAPED:
        shape = () if name.startswith("new_") else args[0].shape
        op, args, operands = functools.partial(_with_blank, op, shape, args[0].dtype), args[1:], operands[1:]
    trusts = [trust_of(each) for each in operands]
    reason = _reason_to_make_up(name, operands, results, trusts)
    if reason is not None:
        return [values.made_up(reason, seed + at) for at in range(len(results))]
    if name == "sort" and operands[0].numel() > MANY_SORTED and _is_noise(operands[0]):
        # Noise is in no order, so any will do, and what takes the best few of it need not compute it all.
        ranks = _recipe(_in_order, (results[1].shape, args[1] if args[1:] else kwargs.get("dim", -1)), {}, False)
        return [values.made_up(seed=seed), values.result_of(ranks, results[1], Trust.MADE_UP, seed + 1)]
    if name in ("_softmax", "_log_softmax") and args[2]:
        # The CPU has no kernel from fp16 to fp32.
        op, args = getattr(torch, name[1:]), (args[0], args[1], torch.float32)
    recipe = _recipe(op, args, kwargs, is_in_place=False)
    trust = max(trusts, default=Trust.REAL)
    return [values.result_of(recipe, each, trust, seed + at) for at, each in enumerate(results)]


def after_write(op: Callable[..., object], name: str, args: Args, kwargs: Kwargs, operands: list[Tensor]) -> None:
    """`args[0]` has been written to."""
    target = args[0]
    storage = memory.find(target)
    if storage is None:
        return
    size = target.untyped_storage().nbytes()
    if name in OVERWRITING and target.nbytes == size and all(memory.find(each) is not storage for each in operands[1:]):
        storage.value = values.made_up(Trust.REAL)
    seed = seed_of(operands[1]) if name == "copy_" and not storage.value.seed else _seed(op, name, args, operands)
    trusts = [trust_of(each) for each in operands]
    reason = _reason_to_make_up(name, operands, [target], trusts)
    is_weight = storage.block is not None and storage.block.kind == "weight"
    if is_weight and is_large_weight(target):
        reason = Trust.MADE_UP
    if is_weight and storage.value.seed:
        # An update leaves a network's made-up outputs as they were, so that nothing need be computed from them twice.
        seed = storage.value.seed
    if reason is None and size > LARGEST_COMPUTED:
        reason = Trust.TOO_LARGE
    if reason is None:
        storage.value = values.result_of(_recipe(op, args, kwargs, is_in_place=True), target, max(trusts), seed)
    else:
        storage.value = values.made_up(reason, seed)


def is_large_weight(tensor: Tensor) -> bool:
    """These take no RAM. Anchors, strides, class weights and tables of indices keep their values."""
    return bool(tensor.is_floating_point() and tensor.numel() > FEW_ELEMENTS)


def make_up(tensor: Tensor) -> None:
    storage = memory.find(tensor)
    if storage is not None:
        storage.value = values.made_up(seed=storage.value.seed)


def computed(like: Tensor, shape: Sequence[int] | None = None, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor beside another, which a kernel would have filled."""
    tensor = like.new_empty(like.shape if shape is None else shape, dtype=dtype)
    make_up(tensor)
    return tensor
