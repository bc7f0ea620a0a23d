"""Networks written here, for the families that no library has."""

import torch
from torch import nn
from torch.nn import functional


class ClassicUNet(nn.Module):
    """U-Net without normalisation; each up step is a nearest upsample and a convolution."""

    def __init__(self) -> None:
        super().__init__()

        def pair(a: int, b: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(a, b, 3, padding=1), nn.ReLU(True), nn.Conv2d(b, b, 3, padding=1), nn.ReLU(True)
            )

        widths = [64, 128, 256, 512]
        self.down = nn.ModuleList(pair(a, b) for a, b in zip([1, *widths], widths))
        self.pool = nn.MaxPool2d(2)
        self.bottom = nn.Sequential(pair(512, 1024), nn.Dropout(0.5))
        self.up = nn.ModuleList(
            nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(2 * w, w, 3, padding=1), nn.ReLU(True))
            for w in widths[::-1]
        )
        self.merge = nn.ModuleList(pair(2 * w, w) for w in widths[::-1])
        self.head = nn.Conv2d(64, 1, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = self.pool(skips[-1])
        x = self.bottom(x)
        for up, merge in zip(self.up, self.merge):
            x = merge(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


def conv_bn_silu(a: int, b: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(a, b, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(b), nn.SiLU(True))


class SplitStage(nn.Module):
    """Splits the channels, refines one half, and concatenates every step."""

    def __init__(self, a: int, b: int) -> None:
        super().__init__()
        half = b // 2
        self.enter, self.leave = conv_bn_silu(a, b), conv_bn_silu(4 * half, b)
        self.steps = nn.ModuleList(
            nn.Sequential(conv_bn_silu(half, half, 3), conv_bn_silu(half, half, 3)) for _ in range(2)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for step in self.steps:
            parts.append(parts[-1] + step(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """A one-stage detector in the YOLO manner, with three raw heads."""

    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256, 512]
        self.stem = conv_bn_silu(3, 32, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(conv_bn_silu(a, b, 3, 2), SplitStage(b, b)) for a, b in zip(widths, widths[1:])
        )
        self.pool, self.pooled = nn.MaxPool2d(5, 1, 2), conv_bn_silu(1024, 512)
        self.upsample = nn.Upsample(scale_factor=2)
        self.neck4, self.neck3 = SplitStage(768, 256), SplitStage(384, 128)
        self.heads = nn.ModuleList(nn.Conv2d(w, 144, 1) for w in (128, 256, 512))

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        p3 = self.stages[1](self.stages[0](self.stem(x)))
        p4 = self.stages[2](p3)
        p5 = self.stages[3](p4)
        p5 = self.pooled(torch.cat([p5, self.pool(p5)], 1))
        p4 = self.neck4(torch.cat([self.upsample(p5), p4], 1))
        p3 = self.neck3(torch.cat([self.upsample(p4), p3], 1))
        return tuple(head(p) for head, p in zip(self.heads, (p3, p4, p5)))


def super_resolution() -> nn.Module:
    body = [layer for _ in range(8) for layer in (nn.Conv2d(64, 64, 3, padding=1), nn.PReLU(64))]
    up = [m for _ in range(2) for m in (nn.Conv2d(64, 256, 3, padding=1), nn.PixelShuffle(2), nn.LeakyReLU(0.2, True))]
    return nn.Sequential(
        nn.ReflectionPad2d(4), nn.Conv2d(3, 64, 9), *body, *up, nn.Conv2d(64, 3, 3, padding=1), nn.Tanh()
    )


def audio_1d() -> nn.Module:
    widths = [1, 64, 128, 256, 512]
    blocks = [
        layer
        for a, b in zip(widths, widths[1:])
        for layer in (nn.Conv1d(a, b, 9, padding=4), nn.BatchNorm1d(b), nn.ReLU(True), nn.MaxPool1d(4))
    ]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(512, 35))


class MainOutput(nn.Module):
    """Returns the `out` entry of a torchvision segmentation model."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)["out"]


class Heads(nn.Module):
    """Returns every entry of a torchvision segmentation model, the auxiliary head's too."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.model(x).values())


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def dcgan_generator() -> nn.Module:
    widths = [1024, 512, 256, 128, 64]
    body = [
        layer
        for a, b in zip(widths, widths[1:])
        for layer in (nn.ConvTranspose2d(a, b, 4, 2, 1, bias=False), nn.BatchNorm2d(b), nn.ReLU(True))
    ]
    stem = [nn.ConvTranspose2d(100, 1024, 4, bias=False), nn.BatchNorm2d(1024), nn.ReLU(True)]
    return nn.Sequential(*stem, *body, nn.ConvTranspose2d(64, 3, 4, 2, 1), nn.Tanh())


def cyclegan_generator() -> nn.Module:
    def normed(layer: nn.Module, width: int) -> list[nn.Module]:
        return [layer, nn.InstanceNorm2d(width), nn.ReLU(True)]

    def block() -> nn.Module:
        first = normed(nn.Conv2d(256, 256, 3), 256)
        return Residual(
            nn.ReflectionPad2d(1), *first, nn.ReflectionPad2d(1), nn.Conv2d(256, 256, 3), nn.InstanceNorm2d(256)
        )

    down = [m for w in (64, 128) for m in normed(nn.Conv2d(w, 2 * w, 3, 2, 1), 2 * w)]
    up = [m for w in (128, 64) for m in normed(nn.ConvTranspose2d(2 * w, w, 3, 2, 1, 1), w)]
    stem = [nn.ReflectionPad2d(3), *normed(nn.Conv2d(3, 64, 7), 64)]
    return nn.Sequential(
        *stem, *down, *(block() for _ in range(6)), *up, nn.ReflectionPad2d(3), nn.Conv2d(64, 3, 7), nn.Tanh()
    )


def dropout_cnn() -> nn.Module:
    """The tutorial classifier: default activations, and Dropout after every stage."""

    def stage(a: int, b: int) -> list[nn.Module]:
        first = [nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ELU()]
        return [*first, nn.Conv2d(b, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25)]

    head = [
        nn.Flatten(),
        nn.Linear(128 * 12 * 12, 512),
        nn.BatchNorm1d(512),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(512, 10),
    ]
    return nn.Sequential(*stage(3, 32), *stage(32, 64), *stage(64, 128), *head)


class DenseBlock(nn.Module):
    """ESRGAN's residual dense block."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(64 + 32 * i, 32, 3, padding=1) for i in range(4))
        self.last, self.act = nn.Conv2d(192, 64, 3, padding=1), nn.LeakyReLU(0.2, True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = [x]
        for conv in self.convs:
            features.append(self.act(conv(torch.cat(features, 1) if len(features) > 1 else x)))
        return self.last(torch.cat(features, 1)) * 0.2 + x


def esrgan() -> nn.Module:
    up = [
        m
        for _ in range(2)
        for m in (nn.Upsample(scale_factor=2), nn.Conv2d(64, 64, 3, padding=1), nn.LeakyReLU(0.2, True))
    ]
    return nn.Sequential(
        nn.Conv2d(3, 64, 3, padding=1), Residual(*(DenseBlock() for _ in range(6))), *up, nn.Conv2d(64, 3, 3, padding=1)
    )


class DiffusionBlock(nn.Module):
    """GroupNorm, SiLU and convolution twice, then attention written out by hand."""

    def __init__(self, width: int, attends: bool) -> None:
        super().__init__()
        layers = [
            m for _ in range(2) for m in (nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1))
        ]
        self.body = Residual(*layers)
        self.qkv = nn.Conv2d(width, 3 * width, 1) if attends else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.body(x)
        if self.qkv is None:
            return x
        query, key, value = self.qkv(x).flatten(2).chunk(3, 1)
        weights = functional.softmax(query.transpose(1, 2) @ key * x.shape[1] ** -0.5, -1)
        return x + (value @ weights.transpose(1, 2)).view_as(x)


def autoencoder() -> nn.Module:
    down = [m for w in (64, 128) for m in (DiffusionBlock(w, False), nn.Conv2d(w, 2 * w, 3, 2, 1))]
    up = [
        m
        for w in (128, 64)
        for m in (nn.Upsample(scale_factor=2), nn.Conv2d(2 * w, w, 3, padding=1), DiffusionBlock(w, False))
    ]
    return nn.Sequential(
        nn.Conv2d(3, 64, 3, padding=1), *down, DiffusionBlock(256, True), *up, nn.Conv2d(64, 3, 3, padding=1)
    )


class GatedLayer(nn.Module):
    """WaveNet's causal, dilated and gated convolution."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.conv, self.mix = nn.Conv1d(64, 128, 2, dilation=dilation), nn.Conv1d(64, 64, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        signal, gate = self.conv(functional.pad(x, (self.dilation, 0))).chunk(2, 1)
        return x + self.mix(torch.tanh(signal) * torch.sigmoid(gate))


def wavenet() -> nn.Module:
    return nn.Sequential(nn.Conv1d(1, 64, 1), *(GatedLayer(2**i) for i in range(8)), nn.Conv1d(64, 256, 1))
