"""Measures what single kernels keep and take on a real card, and prints CSV.

usage: kernels.py

All figures are requested bytes above the inputs and weights. `forward_kept` is what is alive after the call, its result
included. The backward figures are above that and the incoming gradient, and `backward_kept` is below zero if the pass
frees more than it makes.
"""

import csv
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import ops

Call = Callable[[], Tensor]
Case = tuple[str, str, Callable[[], Call]]
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def leaf(*shape: int, dtype: str = "fp32") -> Tensor:
    return torch.randn(shape, dtype=DTYPES[dtype], device="cuda", requires_grad=True)


def recurrent(cell: str, dtype: str, steps: int, batch: int, inputs: int, hidden: int, layers: int, ways: int) -> Call:
    layer = getattr(nn, cell)(inputs, hidden, layers, bidirectional=ways == 2, device="cuda")
    x = leaf(steps, batch, inputs)

    def call() -> Tensor:
        with torch.autocast("cuda", DTYPES[dtype], enabled=dtype != "fp32"):
            return layer(x)[0]

    return call


def ctc(steps: int, batch: int, classes: int, length: int, kernel: str) -> Call:
    """cuDNN's kernel is chosen for int32 targets that are joined into one row on the host."""
    scores = leaf(steps, batch, classes).log_softmax(2).detach().requires_grad_()
    targets = torch.randint(1, classes, (batch, length))
    targets = targets.flatten().int() if kernel == "cudnn" else targets.cuda()
    return lambda: functional.ctc_loss(scores, targets, [steps] * batch, [length] * batch)


def attention(dtype: str, batch: int, heads: int, tokens: int, width: int, mask: str, dropout: float) -> Call:
    query, key, value = (leaf(batch, tokens, heads, width, dtype=dtype).transpose(1, 2) for _ in range(3))
    bias = None if mask == "none" else leaf(1, heads, tokens, tokens, dtype=dtype).requires_grad_(mask == "learned")
    return lambda: functional.scaled_dot_product_attention(query, key, value, bias, dropout)


def grid_sample(batch: int, channels: int, side: int, axes: int) -> Call:
    x, grid = leaf(batch, channels, *[side] * axes), leaf(batch, *[side] * axes, axes)
    return lambda: functional.grid_sample(x, grid, align_corners=False)


def deform(batch: int, inputs: int, outputs: int, side: int, masked: bool) -> Call:
    x, offset, weight = leaf(batch, inputs, side, side), leaf(batch, 18, side, side), leaf(outputs, inputs, 3, 3)
    mask = leaf(batch, 9, side, side) if masked else None
    return lambda: ops.deform_conv2d(x, offset, weight, padding=1, mask=mask)


def roi_align(batch: int, channels: int, side: int, boxes: int, pooled: int) -> Call:
    x, regions = leaf(batch, channels, side, side), torch.tensor([[0.0, 1, 1, 20, 20]] * boxes, device="cuda")
    return lambda: ops.roi_align(x, regions, pooled, sampling_ratio=2)


def fft(batch: int, channels: int, side: int) -> Call:
    x = leaf(batch, channels, side, side)
    return lambda: torch.view_as_real(torch.fft.rfft2(x))


def cases() -> Iterator[Case]:
    def each(make: Callable[..., Call], *choices: Sequence[object]) -> Iterator[Case]:
        for choice in itertools.product(*choices):
            values = [value for part in choice for value in (part if isinstance(part, tuple) else [part])]
            named = " ".join(f"{name}={value}" for name, value in zip(make.__code__.co_varnames, values))
            yield make.__name__, named, partial(make, *values)

    sizes = [(64, 128, 512, 256), (128, 128, 512, 256), (64, 32, 512, 256), (64, 128, 128, 256)]
    sizes += [(64, 128, 512, 1024), (500, 16, 80, 320)]
    yield from each(recurrent, ["LSTM", "GRU", "RNN"], [*DTYPES], sizes, [(1, 1), (1, 2), (2, 1), (3, 2)])
    yield from each(ctc, [(64, 128, 100, 20), (500, 16, 5000, 100), (128, 64, 37, 32)], ["native", "cudnn"])
    heads: list[object] = [(8, 12, 197, 64), (4, 8, 4096, 32), (64, 3, 49, 32), (2, 1, 1024, 512), (4, 4, 900, 20)]
    yield from each(attention, [*DTYPES], heads, [("none", 0.0), ("none", 0.1), ("fixed", 0.0), ("learned", 0.0)])
    yield from each(grid_sample, [(8, 64, 128, 2), (2, 16, 64, 3)])
    yield from each(deform, [(8, 64, 128, 64), (48, 128, 64, 32), (37, 32, 32, 32)], [False, True])
    yield from each(roi_align, [(2, 256, 128, 1024, 7), (4, 256, 64, 256, 14)])
    yield from each(fft, [(8, 64, 128), (8, 64, 100), (4, 32, 127)])


def around(call: Callable[[], object]) -> tuple[object, int, int]:
    """The result, and the bytes above those before the call: at the peak, and afterwards."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = call()
    stats = torch.cuda.memory_stats()
    return result, stats["requested_bytes.all.peak"] - before, stats["requested_bytes.all.current"] - before


def measure(make: Callable[[], Call]) -> list[object]:
    make()().sum().backward()  # cuBLAS takes its lasting workspaces
    call = make()
    with torch.no_grad():
        inference = around(call)[1]
    result, *forward = around(call)
    assert isinstance(result, Tensor)
    gradient = torch.ones_like(result)
    backward = around(lambda: result.backward(gradient))[1:]
    return [type(result.grad_fn).__name__, result.nbytes, inference, *forward, *backward]


if __name__ == "__main__":
    out = csv.writer(sys.stdout, lineterminator="\n")
    figures = ["result", "inference_peak", "forward_peak", "forward_kept", "backward_peak", "backward_kept"]
    out.writerow(["kernel", "arguments", "grad_fn", *figures])
    for kernel, arguments, make in cases():
        try:
            out.writerow([kernel, arguments, *measure(make)])
        except RuntimeError as error:
            print(f"{kernel} {arguments}: {error!r:.200}", file=sys.stderr)
