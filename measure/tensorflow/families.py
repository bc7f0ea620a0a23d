"""More families of Keras networks, for XLA alone. Each builder maps an input to an output, with `keras.layers`."""

from collections.abc import Callable
from typing import Any

Tensor = Any


def conv(layers: Any, x: Tensor, width: int, size: int = 3, stride: int = 1, **options: Any) -> Tensor:
    return getattr(layers, f"Conv{len(x.shape) - 2}D")(width, size, stride, **{"padding": "same", **options})(x)


def normed(layers: Any, x: Tensor, width: int, size: int = 3, stride: int = 1, **options: Any) -> Tensor:
    return layers.ReLU()(layers.BatchNormalization()(conv(layers, x, width, size, stride, **options)))


def classes(layers: Any, x: Tensor) -> Tensor:
    pooled = getattr(layers, f"GlobalAveragePooling{len(x.shape) - 2}D")()(x)
    return layers.Dense(10, activation="softmax")(pooled)


def mask(layers: Any, x: Tensor) -> Tensor:
    return conv(layers, x, 1, 1, activation="sigmoid")


def pix2pix(layers: Any, x: Tensor) -> Tensor:
    skips = []
    for width in (64, 128, 256, 256):
        x = layers.LeakyReLU()(layers.BatchNormalization()(conv(layers, x, width, 4, 2, use_bias=False)))
        skips.append(x)
    for width, skip in zip((256, 128, 64), skips[-2::-1]):
        x = layers.BatchNormalization()(layers.Conv2DTranspose(width, 4, 2, padding="same", use_bias=False)(x))
        x = layers.Concatenate()([layers.ReLU()(layers.Dropout(0.5)(x)), skip])
    return layers.Conv2DTranspose(3, 4, 2, padding="same", activation="tanh")(x)


def attention_unet(layers: Any, x: Tensor) -> Tensor:
    skips = []
    for width in (32, 64):
        skips.append(normed(layers, normed(layers, x, width), width))
        x = layers.MaxPooling2D()(skips[-1])
    x = normed(layers, x, 128)
    for width in (64, 32):
        x, skip = layers.UpSampling2D()(x), skips.pop()
        joined = layers.ReLU()(layers.Add()([conv(layers, x, width, 1), conv(layers, skip, width, 1)]))
        x = normed(layers, layers.Concatenate()([x, layers.Multiply()([skip, mask(layers, joined)])]), width)
    return mask(layers, x)


def nested_unet(layers: Any, x: Tensor) -> Tensor:
    rows: list[list[Tensor]] = []
    for depth in range(3):
        x = layers.MaxPooling2D()(rows[-1][0]) if rows else x
        rows.append([conv(layers, layers.Dropout(0.3)(conv(layers, x, 32 << depth, activation="elu")), 32 << depth)])
        for level in reversed(range(depth)):
            up = layers.Conv2DTranspose(32 << level, 2, 2)(rows[level + 1][-1])
            rows[level].append(conv(layers, layers.Concatenate()([up, *rows[level]]), 32 << level, activation="elu"))
    return mask(layers, rows[0][-1])


def pyramid_pooling(layers: Any, x: Tensor) -> Tensor:
    x = normed(layers, normed(layers, normed(layers, x, 32, stride=2), 64, stride=2), 128, dilation_rate=2)
    pooled = [normed(layers, layers.AveragePooling2D(size)(x), 32, 1) for size in (4, 16)]
    wide = [layers.UpSampling2D(size, interpolation="bilinear")(each) for size, each in zip((4, 16), pooled)]
    x = conv(layers, normed(layers, layers.Concatenate()([x, *wide]), 128), 21, 1)
    return layers.Softmax()(layers.UpSampling2D(4, interpolation="bilinear")(x))


def residual_dense(layers: Any, x: Tensor) -> Tensor:
    x = conv(layers, x, 64)
    for _ in range(3):
        parts = [x, layers.LeakyReLU(0.2)(conv(layers, x, 32))]
        for _ in range(2):
            parts.append(layers.LeakyReLU(0.2)(conv(layers, layers.Concatenate()(list(parts)), 32)))
        x = layers.Add()([x, layers.Rescaling(0.2)(conv(layers, layers.Concatenate()(parts), 64))])
    return conv(layers, layers.LeakyReLU(0.2)(conv(layers, layers.UpSampling2D()(x), 64)), 3)


def conv_mixer(layers: Any, x: Tensor) -> Tensor:
    x = layers.BatchNormalization()(conv(layers, x, 128, 4, 4, activation="gelu"))
    for _ in range(4):
        mixed = layers.DepthwiseConv2D(5, padding="same", activation="gelu")(x)
        x = layers.Add()([x, layers.BatchNormalization()(mixed)])
        x = layers.BatchNormalization()(conv(layers, x, 128, 1, activation="gelu"))
    return classes(layers, x)


def c3d(layers: Any, x: Tensor) -> Tensor:
    for width in (32, 64, 128):
        x = layers.BatchNormalization()(layers.MaxPooling3D(2)(conv(layers, x, width, activation="relu")))
    return classes(layers, x)


def wavenet(layers: Any, x: Tensor) -> Tensor:
    x, skips = conv(layers, x, 32, 1), []
    for rate in (1, 2, 4, 8, 16):
        gates = [
            conv(layers, x, 32, 2, padding="causal", dilation_rate=rate, activation=a) for a in ("tanh", "sigmoid")
        ]
        skips.append(conv(layers, layers.Multiply()(gates), 32, 1))
        x = layers.Add()([x, skips[-1]])
    return conv(layers, layers.ReLU()(layers.Add()(skips)), 64, 1, activation="softmax")


def diffusion_unet(layers: Any, x: Tensor) -> Tensor:
    def block(x: Tensor, width: int) -> Tensor:
        y = x
        for _ in range(2):
            y = conv(layers, layers.Activation("swish")(layers.GroupNormalization(8)(y)), width)
        return layers.Add()([y, x if x.shape[-1] == width else conv(layers, x, width, 1)])

    skip = block(conv(layers, x, 64), 64)
    x = conv(layers, layers.UpSampling2D()(block(conv(layers, skip, 64, stride=2), 128)), 128)
    return conv(layers, block(layers.Concatenate()([x, skip]), 64), 3)


def squeeze_net(layers: Any, x: Tensor) -> Tensor:
    x = conv(layers, x, 64, 3, 2, activation="relu")
    for width in (16, 32, 48):
        x = layers.MaxPooling2D(3, 2)(x)
        for _ in range(2):
            x = conv(layers, x, width, 1, activation="relu")
            x = layers.Concatenate()([conv(layers, x, 4 * width, size, activation="relu") for size in (1, 3)])
    return classes(layers, layers.Dropout(0.5)(x))


def plain_vgg(layers: Any, x: Tensor) -> Tensor:
    for width in (32, 64, 128):
        for _ in range(2):
            x = layers.BatchNormalization()(conv(layers, x, width, activation="relu"))
        x = layers.Dropout(0.25)(layers.MaxPooling2D()(x))
    return layers.Dense(10, activation="softmax")(layers.Dense(128, activation="relu")(layers.Flatten()(x)))


def patch_critic(layers: Any, x: Tensor) -> Tensor:
    for width in (64, 128, 256):
        x = layers.LeakyReLU(0.2)(layers.GroupNormalization(-1)(conv(layers, x, width, 4, 2)))
    return mask(layers, x)


def denoiser(layers: Any, x: Tensor) -> Tensor:
    y = conv(layers, x, 64, activation="relu")
    for _ in range(5):
        y = normed(layers, y, 64, use_bias=False)
    return layers.Subtract()([x, conv(layers, y, 3)])


def link_net(layers: Any, x: Tensor) -> Tensor:
    x, skips = normed(layers, x, 32, 7, 2), []
    for width in (64, 128):
        skips.append(x)
        y = layers.BatchNormalization()(conv(layers, normed(layers, x, width, stride=2), width))
        x = layers.ReLU()(layers.Add()([y, conv(layers, x, width, 1, 2)]))
    for width in (64, 32):
        x = layers.Conv2DTranspose(width // 2, 3, 2, padding="same", activation="relu")(
            normed(layers, x, width // 2, 1)
        )
        x = layers.Add()([normed(layers, x, width, 1), skips.pop()])
    return mask(layers, normed(layers, layers.UpSampling2D()(x), 32))


def seg_net(layers: Any, x: Tensor) -> Tensor:
    for width in (32, 64, 128):
        x = layers.MaxPooling2D()(normed(layers, x, width))
    for width in (128, 64, 32):
        x = normed(layers, layers.UpSampling2D()(x), width)
    return conv(layers, x, 12, 1, activation="softmax")


def v_net(layers: Any, x: Tensor) -> Tensor:
    def block(x: Tensor) -> Tensor:
        return layers.Add()([x, layers.PReLU(shared_axes=[1, 2, 3])(conv(layers, x, x.shape[-1]))])

    skip = block(conv(layers, x, 16))
    x = layers.Conv3DTranspose(16, 2, 2, activation="relu")(block(block(conv(layers, skip, 32, 2, 2))))
    return mask(layers, block(layers.Concatenate()([x, skip])))


def mlp_mixer(layers: Any, x: Tensor) -> Tensor:
    x = layers.Reshape((-1, 128))(conv(layers, x, 128, 8, 8))
    for _ in range(3):
        y = layers.Permute((2, 1))(layers.LayerNormalization()(x))
        y = layers.Dense(y.shape[-1])(layers.Dense(256, activation="gelu")(y))
        x = layers.Add()([x, layers.Permute((2, 1))(y)])
        x = layers.Add()([x, layers.Dense(128)(layers.Dense(512, activation="gelu")(layers.LayerNormalization()(x)))])
    return classes(layers, x)


def googlenet(layers: Any, x: Tensor) -> Tensor:
    x = layers.MaxPooling2D(3, 2, padding="same")(conv(layers, x, 64, 7, 2, activation="relu"))
    for width in (32, 48, 64):
        sources = x, conv(layers, x, width, 1, activation="relu"), layers.MaxPooling2D(3, 1, padding="same")(x)
        x = layers.Concatenate()(
            [conv(layers, y, width, size, activation="relu") for y, size in zip(sources, (1, 3, 1))]
        )
    return classes(layers, x)


def channel_attention(layers: Any, x: Tensor) -> Tensor:
    x = conv(layers, x, 64)
    for _ in range(4):
        y = conv(layers, conv(layers, x, 64, activation="relu"), 64)
        gate = conv(layers, layers.GlobalAveragePooling2D(keepdims=True)(y), 4, 1, activation="relu")
        x = layers.Add()([x, layers.Multiply()([y, conv(layers, gate, 64, 1, activation="sigmoid")])])
    return conv(layers, x, 3)


def pooled_autoencoder(layers: Any, x: Tensor) -> Tensor:
    for width in (32, 64):
        x = layers.MaxPooling2D()(conv(layers, x, width, activation="relu"))
    for width in (64, 32):
        x = layers.UpSampling2D()(conv(layers, x, width, activation="relu"))
    return conv(layers, x, 3, activation="sigmoid")


def wide_resnet(layers: Any, x: Tensor) -> Tensor:
    x = conv(layers, x, 16)
    for width, stride in ((64, 1), (64, 1), (128, 2), (128, 1)):
        y = layers.ReLU()(layers.BatchNormalization()(x))
        skip = x if x.shape[-1] == width else conv(layers, y, width, 1, stride)
        x = layers.Add()([skip, conv(layers, layers.Dropout(0.3)(normed(layers, y, width, stride=stride)), width)])
    return classes(layers, layers.ReLU()(layers.BatchNormalization()(x)))


def hourglass(layers: Any, x: Tensor) -> Tensor:
    def block(x: Tensor) -> Tensor:
        return layers.Add()([x, normed(layers, normed(layers, x, 32, 1), 64)])

    def level(x: Tensor, depth: int) -> Tensor:
        low = block(layers.MaxPooling2D()(x))
        return layers.Add()([block(x), layers.UpSampling2D()(level(low, depth - 1) if depth else low)])

    return conv(layers, level(normed(layers, x, 64, 7, 2), 1), 16, 1)


def residual_unet(layers: Any, x: Tensor) -> Tensor:
    def block(x: Tensor, width: int) -> Tensor:
        y = layers.BatchNormalization()(conv(layers, normed(layers, x, width), width))
        return layers.ReLU()(layers.Add()([y, conv(layers, x, width, 1)]))

    skips = [block(x, 32)]
    skips.append(block(layers.MaxPooling2D()(skips[0]), 64))
    x = block(layers.MaxPooling2D()(skips[1]), 128)
    for width in (64, 32):
        x = block(layers.Concatenate()([layers.Conv2DTranspose(width, 2, 2)(x), skips.pop()]), width)
    return mask(layers, x)


def feature_pyramid(layers: Any, x: Tensor) -> Tensor:
    levels = []
    for width in (32, 64, 128, 256):
        x = normed(layers, normed(layers, x, width, stride=2), width)
        levels.append(conv(layers, x, 96, 1))
    x = levels.pop()
    for level in levels[:0:-1]:
        x = layers.Add()([layers.UpSampling2D()(x), level])
    x = conv(layers, normed(layers, x, 96), 8, 1)
    return layers.Softmax()(layers.UpSampling2D(4, interpolation="bilinear")(x))


def alexnet(layers: Any, x: Tensor) -> Tensor:
    for width, size, stride in ((96, 11, 4), (256, 5, 1)):
        x = layers.MaxPooling2D(3, 2)(conv(layers, x, width, size, stride, activation="relu"))
    x = layers.Flatten()(conv(layers, conv(layers, x, 384, activation="relu"), 256, activation="relu"))
    return layers.Dense(10, activation="softmax")(layers.Dropout(0.5)(layers.Dense(512, activation="relu")(x)))


def style_transfer(layers: Any, x: Tensor) -> Tensor:
    def block(x: Tensor, width: int, stride: int = 1) -> Tensor:
        return layers.GroupNormalization(-1)(conv(layers, x, width, 3, stride))

    x = layers.ReLU()(block(layers.ReLU()(block(x, 32)), 64, 2))
    for _ in range(2):
        x = layers.Add()([x, block(layers.ReLU()(block(x, 64)), 64)])
    return conv(layers, layers.Conv2DTranspose(32, 3, 2, padding="same", activation="relu")(x), 3, 7, activation="tanh")


def cross_stage(layers: Any, x: Tensor) -> Tensor:
    def block(x: Tensor, width: int, size: int = 1, stride: int = 1) -> Tensor:
        return layers.Activation("silu")(layers.BatchNormalization()(conv(layers, x, width, size, stride)))

    x = block(x, 32, 3, 2)
    for width in (64, 128):
        x = block(x, width, 3, 2)
        half = block(x, width // 2)
        half = layers.Add()([half, block(half, width // 2, 3)])
        x = block(layers.Concatenate()([half, block(x, width // 2)]), width)
    return classes(layers, layers.Concatenate()([x, *(layers.MaxPooling2D(n, 1, padding="same")(x) for n in (5, 9))]))


def tiramisu(layers: Any, x: Tensor) -> Tensor:
    def grown(x: Tensor) -> Tensor:
        for _ in range(2):
            y = conv(layers, layers.ReLU()(layers.BatchNormalization()(x)), 16)
            x = layers.Concatenate()([x, layers.Dropout(0.2)(y)])
        return x

    skip = grown(conv(layers, x, 48))
    x = layers.Conv2DTranspose(32, 3, 2, padding="same")(grown(layers.MaxPooling2D()(skip)))
    return conv(layers, grown(layers.Concatenate()([x, skip])), 11, 1, activation="softmax")


def temporal_net(layers: Any, x: Tensor) -> Tensor:
    for rate in (1, 2, 4):
        y = x
        for _ in range(2):
            y = layers.Dropout(0.1)(conv(layers, y, 64, padding="causal", dilation_rate=rate, activation="relu"))
        x = layers.ReLU()(layers.Add()([y, conv(layers, x, 64, 1)]))
    return classes(layers, x)


def factored_video(layers: Any, x: Tensor) -> Tensor:
    for width in (16, 32, 64):
        y = layers.Conv3D(width, (3, 1, 1), padding="same")(layers.Conv3D(width, (1, 3, 3), padding="same")(x))
        y = layers.ReLU()(layers.LayerNormalization()(y))
        x = layers.AveragePooling3D((1, 2, 2))(layers.Add()([y, layers.Dense(width)(x)]))
    return classes(layers, x)


def shrinking_upscaler(layers: Any, x: Tensor) -> Tensor:
    for width, size in ((56, 5), (12, 1), (12, 3), (12, 3), (56, 1)):
        x = layers.PReLU(shared_axes=[1, 2])(conv(layers, x, width, size))
    return layers.Conv2DTranspose(3, 9, 3, padding="same")(x)


def leaky_autoencoder(layers: Any, x: Tensor) -> Tensor:
    for width in (32, 64, 128):
        x = layers.Dropout(0.3)(layers.LeakyReLU(0.2)(conv(layers, x, width, 5, 2)))
    for width in (128, 64, 32):
        x = layers.LeakyReLU(0.2)(layers.BatchNormalization()(layers.Conv2DTranspose(width, 5, 2, padding="same")(x)))
    return conv(layers, x, 3, 5, activation="tanh")


def lenet(layers: Any, x: Tensor) -> Tensor:
    for width in (16, 32):
        x = layers.AveragePooling2D(2)(conv(layers, x, width, 5, activation="tanh", padding="valid"))
    return classes(layers, x)


def separable_stack(layers: Any, x: Tensor) -> Tensor:
    x = normed(layers, x, 32, stride=2)
    for width in (64, 128, 256):
        y = layers.BatchNormalization()(layers.SeparableConv2D(width, 3, padding="same")(layers.ReLU()(x)))
        x = layers.Add()([layers.MaxPooling2D(3, 2, padding="same")(y), conv(layers, x, width, 1, 2)])
    return classes(layers, x)


def squeeze_resnet(layers: Any, x: Tensor) -> Tensor:
    x = layers.MaxPooling2D(3, 2, padding="same")(normed(layers, x, 64, 7, 2))
    for _ in range(4):
        y = layers.BatchNormalization()(conv(layers, normed(layers, x, 64), 64))
        gate = layers.Dense(8, activation="relu")(layers.GlobalAveragePooling2D(keepdims=True)(y))
        x = layers.ReLU()(layers.Add()([x, layers.Multiply()([y, layers.Dense(64, activation="sigmoid")(gate)])]))
    return classes(layers, x)


def skip_fcn(layers: Any, x: Tensor) -> Tensor:
    scores = []
    for width in (64, 128, 256):
        x = layers.MaxPooling2D()(conv(layers, conv(layers, x, width, activation="relu"), width, activation="relu"))
        scores.append(conv(layers, x, 21, 1))
    x = layers.Add()([layers.Conv2DTranspose(21, 4, 2, padding="same")(scores[2]), scores[1]])
    return layers.Conv2DTranspose(21, 8, 4, padding="same", activation="softmax")(x)


def high_resolution(layers: Any, x: Tensor) -> Tensor:
    high = normed(layers, x, 32, stride=2)
    low = normed(layers, high, 64, stride=2)
    for _ in range(2):
        high, low = normed(layers, high, 32), normed(layers, low, 64)
        up, down = layers.UpSampling2D()(conv(layers, low, 32, 1)), conv(layers, high, 64, stride=2)
        high, low = layers.ReLU()(layers.Add()([high, up])), layers.ReLU()(layers.Add()([low, down]))
    return conv(layers, layers.Concatenate()([high, layers.UpSampling2D()(low)]), 17, 1)


def dropout_unet(layers: Any, x: Tensor) -> Tensor:
    def block(x: Tensor, width: int) -> Tensor:
        return conv(layers, layers.Dropout(0.1)(conv(layers, x, width, activation="relu")), width, activation="relu")

    skips = []
    for width in (16, 32, 64):
        skips.append(block(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 128)
    for width in (64, 32, 16):
        x = block(layers.Concatenate()([layers.Conv2DTranspose(width, 2, 2)(x), skips.pop()]), width)
    return mask(layers, x)


def signal_classifier(layers: Any, x: Tensor) -> Tensor:
    for width, size in ((128, 8), (256, 5), (128, 3)):
        x = normed(layers, x, width, size)
    return classes(layers, x)


def srresnet(layers: Any, x: Tensor) -> Tensor:
    x = first = layers.PReLU(shared_axes=[1, 2])(conv(layers, x, 64, 9))
    for _ in range(3):
        y = layers.PReLU(shared_axes=[1, 2])(layers.BatchNormalization()(conv(layers, x, 64)))
        x = layers.Add()([x, layers.BatchNormalization()(conv(layers, y, 64))])
    x = conv(layers, layers.UpSampling2D()(layers.Add()([x, first])), 64, activation="relu")
    return conv(layers, x, 3, 9, activation="tanh")


def tiny_darknet(layers: Any, x: Tensor) -> Tensor:
    for width in (16, 32, 64, 128, 256):
        x = layers.LeakyReLU(0.1)(layers.BatchNormalization()(conv(layers, x, width, use_bias=False)))
        x = layers.MaxPooling2D()(x)
    return classes(layers, x)


def volume_unet(layers: Any, x: Tensor) -> Tensor:
    skip = conv(layers, conv(layers, x, 16, activation="relu"), 16, activation="relu")
    x = layers.UpSampling3D()(conv(layers, layers.MaxPooling3D()(skip), 32, activation="relu"))
    return mask(layers, conv(layers, layers.Concatenate()([x, skip]), 16, activation="relu"))


PICTURE = (None, None, 3)
FAMILIES: dict[tuple[tuple[int | None, ...], str], list[Callable[[Any, Tensor], Tensor]]] = {
    (PICTURE, "l1"): [pix2pix, residual_dense, channel_attention, style_transfer, srresnet],
    (PICTURE, "mse"): [diffusion_unet, denoiser, hourglass, shrinking_upscaler, leaky_autoencoder, high_resolution],
    (PICTURE, "bce"): [
        *(attention_unet, nested_unet, patch_critic, link_net, pooled_autoencoder, residual_unet, dropout_unet),
    ],
    (PICTURE, "cross-entropy"): [
        *(pyramid_pooling, conv_mixer, squeeze_net, seg_net, googlenet, wide_resnet),
        *(feature_pyramid, cross_stage, tiramisu, lenet, separable_stack, squeeze_resnet, skip_fcn, tiny_darknet),
    ],
    ((128, 128, 3), "cross-entropy"): [plain_vgg, mlp_mixer],
    ((224, 224, 3), "cross-entropy"): [alexnet],
    ((None, None, None, 3), "cross-entropy"): [c3d, factored_video],
    ((None, None, None, 1), "bce"): [v_net, volume_unet],
    ((None, 1), "cross-entropy"): [wavenet, temporal_net, signal_classifier],
}
"""By their shape at export, and their loss."""
