"""Measures each operator's rule in a small network, and prints CSV.

usage: dryrun rules.py [NAME ...]

The network is a convolution, the operator, and `tail` sigmoids. With no tail the peak comes inside the operator or its
gradient, and with a long one it shows what the operator keeps. tests/suite/pytorch/rules.rs builds the same graphs.
"""

import csv
import sys
import warnings
from collections.abc import Callable

import torch
from loop import Run, loop, reset_device
from torch import Tensor, nn
from torch.nn import functional
from torchvision import ops

BATCH, CHANNELS, SIZE = 16, 32, 128
MAP = (BATCH, CHANNELS, SIZE, SIZE)


class Around(nn.Module):
    def __init__(self, name: str, tail: int) -> None:
        super().__init__()
        self.name, self.tail = name, tail
        self.first = nn.Conv2d(4, CHANNELS, 1, bias=False)
        self.offsets = nn.Conv2d(CHANNELS, 18, 1, bias=False)
        self.grid = nn.Conv2d(CHANNELS, 2, 1, bias=False)
        self.filter = nn.Parameter(torch.empty(CHANNELS, CHANNELS, 3, 3))
        self.slope = nn.Parameter(torch.empty(CHANNELS))
        self.scale = nn.Parameter(torch.empty(SIZE))
        self.matrices = nn.Parameter(torch.empty(BATCH, 2, 3))
        self.register_buffer("boxes", torch.empty(4096, 5))
        self.register_buffer("window", torch.empty(256))
        self.register_buffer("frozen", torch.empty(1, CHANNELS, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = CASES[self.name](self, self.first(x))
        for _ in range(self.tail):
            x = x.sigmoid()
        return x


def unpool(_: Around, x: Tensor) -> Tensor:
    return functional.max_unpool2d(*functional.max_pool2d(x, 2, return_indices=True), 2)


def stft(net: Around, x: Tensor) -> Tensor:
    spectrum = torch.stft(x.float().reshape(BATCH, -1), 256, 128, window=net.window, center=False, return_complex=True)
    return torch.view_as_real(spectrum).transpose(1, 2)


def shortcut(net: Around, x: Tensor) -> Tensor:
    wide = x.exp()
    y = functional.conv2d(wide, net.filter, padding=1)
    y += wide
    return y.relu_()


CASES: dict[str, Callable[[Around, Tensor], Tensor]] = {
    "GridSample": lambda net, x: functional.grid_sample(x, net.grid(x).permute(0, 2, 3, 1)),
    "AffineGrid": lambda net, x: functional.grid_sample(x, functional.affine_grid(net.matrices, list(MAP))),
    "LRN": lambda _, x: functional.local_response_norm(x, 5),
    "Einsum": lambda _, x: torch.einsum("bchw,bcvw->bchv", x, x.sigmoid()),
    "PRelu": lambda net, x: functional.prelu(x, net.slope),
    "ScatterElements": lambda _, x: x.scatter(1, x.argmax(1, keepdim=True), x.mean(1, keepdim=True)),
    "RMSNormalization": lambda net, x: functional.rms_norm(x, [SIZE], net.scale),
    "TopK": lambda _, x: x.topk(SIZE // 2).values,
    "MaxUnpool": unpool,
    "DeformConv": lambda net, x: ops.deform_conv2d(x, net.offsets(x), net.filter, padding=(1, 1)),
    "RoiAlign": lambda net, x: ops.roi_align(x, net.boxes, 7),
    "Col2Im": lambda _, x: functional.fold(x.reshape(BATCH, CHANNELS, -1), 2 * SIZE, 2, stride=2),
    "DFT": lambda _, x: torch.view_as_real(torch.fft.rfft(x.float())),
    "STFT": stft,
    "LpNormalization": lambda _, x: functional.normalize(x, dim=1),
    "LpPool": lambda _, x: functional.lp_pool2d(x, 2, 2),
    "OneHot": lambda _, x: x.permute(0, 2, 3, 1) * functional.one_hot(x.argmax(1), CHANNELS).float(),
    "Expm1": lambda _, x: x.expm1(),
    "Log1p": lambda _, x: x.log1p(),
    "Tan": lambda _, x: x.tan(),
    "CumSum": lambda _, x: x.cumsum(3),
    "Pow": lambda _, x: x.pow(x.sigmoid()),
    "Crop": lambda _, x: x[:, :, 2:-2, 2:-2],
    "ImageScaler": lambda _, x: x * 0.5,
    "frozen-norm": lambda net, x: x * net.frozen + net.frozen,
    "shortcut": shortcut,
    "SoftmaxCrossEntropyLoss": lambda _, x: functional.cross_entropy(x, x.argmax(1)),
    "NegativeLogLikelihoodLoss": lambda _, x: functional.nll_loss(x, x.argmax(1)),
    "ctc": lambda _, x: x.reshape(512, 128, 128),
    "label-size": lambda _, x: x,
}
# cuFFT needs a real card, so these run only when they are named.
ON_A_CARD_ONLY = ("DFT", "STFT")
# These are about the loss, so they have no tail.
OPTIONS = {
    "SoftmaxCrossEntropyLoss": {"loss": "none"},
    "NegativeLogLikelihoodLoss": {"loss": "none"},
    "ctc": {"loss": "ctc"},
    "label-size": {"loss": "cross-entropy", "label_size": "256x256"},
}


def main() -> None:
    warnings.simplefilter("ignore")
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["case", "tail", "flags", "allocated"])
    for name in sys.argv[1:] or [name for name in CASES if name not in ON_A_CARD_ONLY]:
        for tail in [0] if name in OPTIONS else [0, 8]:
            for precision in ("fp32", "amp-fp16"):
                options = {"loss": "mse", "optimizer": "sgd", "precision": precision} | OPTIONS.get(name, {})
                run = Run(BATCH, f"{SIZE}x{SIZE}", **options)  # type: ignore[arg-type]
                reset_device(run)
                loop(Around(name, tail).to("meta"), 4, run)
                out.writerow([name, tail, run.flags(), torch.cuda.max_memory_allocated()])
                sys.stdout.flush()


if __name__ == "__main__":
    main()
