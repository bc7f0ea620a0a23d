import keras as keras3
import numpy as np
import onnx
import pytest
import tf_keras as keras2
import vramplan
from vramplan._export import keras_graph

RUN = {"batch": 8, "gpu": "rtx3090"}


@pytest.fixture(params=[keras2, keras3], ids=["keras2", "keras3"])
def keras(request):
    request.param.backend.clear_session()
    yield request.param
    request.param.mixed_precision.set_global_policy("float32")


def tensors(model, **options):
    return vramplan.check(model, **{**RUN, **options}).peak.tensors


def small(keras, *middle):
    layers = keras.layers
    body = [layers.Conv2D(32, 3, name="stem"), layers.BatchNormalization(name="norm"), layers.ReLU(), *middle]
    return keras.Sequential([keras.Input((64, 64, 3)), *body, layers.Conv2D(32, 3), layers.Conv2D(2, 1)])


def classic_unet(keras):
    layers = keras.layers

    def convolve(x, width, *kernels):
        for kernel in kernels:
            x = layers.Conv2D(width, kernel, padding="same", activation="relu")(x)
        return x

    image = x = keras.Input((None, None, 1))
    skips = []
    for width in (64, 128, 256, 512):
        skips.append(convolve(x, width, 3, 3))
        x = layers.MaxPooling2D()(skips[-1])
    x = convolve(x, 1024, 3, 3)
    for width in (512, 256, 128, 64):
        x = convolve(layers.Concatenate()([skips.pop(), convolve(layers.UpSampling2D()(x), width, 2)]), width, 3, 3)
    return keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid")(convolve(x, 2, 3)))


def every_layer(keras):
    layers = keras.layers
    image = keras.Input((32, 48, 3))
    x = layers.ZeroPadding2D(((0, 1), (2, 1)))(layers.Rescaling(0.5)(image))
    x = layers.Conv2D(16, 3, strides=2, use_bias=False)(x)
    x = layers.ReLU(6.0)(layers.BatchNormalization()(x))
    x = layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, activation="swish")(x)
    gate = layers.Dense(32, activation="sigmoid")(layers.GlobalAveragePooling2D()(x))
    x = layers.Multiply()([layers.Reshape((1, 1, 32))(gate), x])
    inner = keras.Sequential([layers.SeparableConv2D(32, 3, padding="same"), layers.LeakyReLU()])
    x = layers.Add()([x, inner(x), layers.Dense(32)(x)]) * 0.5
    y = layers.Conv2DTranspose(8, 3, strides=2, padding="same")(layers.AveragePooling2D(2)(x))
    y = layers.Concatenate(axis=1)([y, layers.UpSampling2D(interpolation="bilinear")(layers.MaxPooling2D()(y))])
    y = layers.Cropping2D(((1, 0), (2, 3)))(y)
    return keras.Model(image, [layers.Softmax()(y), layers.Dense(5)(layers.Flatten()(layers.ELU()(x)))])


def test_the_unet_gets_the_verdict_of_its_file(unet):
    model = classic_unet(keras2)
    for size, verdict in [(1024, "oom"), (512, "fits")]:
        live, file = (vramplan.check(each, size=size, memory=6427901952, loss="bce") for each in (model, unet))
        assert (live.verdict, file.verdict) == (verdict, verdict)
        assert live.peak.tensors == pytest.approx(file.peak.tensors, rel=0.01)
    assert "conv2d_20" in vramplan.check(model, size=1024, gpu="rtx3070").text


def test_written_layers_have_keras_shapes_and_weights(keras):
    model = every_layer(keras)
    proto = onnx.load_from_string(keras_graph.write(model, 3 if keras is keras3 else 2))
    outputs = onnx.shape_inference.infer_shapes(proto, strict_mode=True).graph.output
    shapes = [tuple(axis.dim_value for axis in each.type.tensor_type.shape.dim[1:]) for each in outputs]
    assert shapes == [tuple(each.shape[1:]) for each in model.outputs]
    assert sum(np.prod(each.dims) for each in proto.graph.initializer if each.external_data) == model.count_params()


def test_writing_agrees_with_tf2onnx(keras, monkeypatch):
    model = every_layer(keras)
    model.set_weights(
        [weight + np.random.default_rng(0).uniform(0.1, 1, weight.shape) for weight in model.get_weights()]
    )
    written = tensors(model)
    monkeypatch.setattr("vramplan._export.keras_layers.RULES", {})
    assert written == pytest.approx(tensors(model), rel=0.05)


def test_a_layer_of_ones_own_is_traced_and_dropout_kept(keras):
    class Same(keras.layers.Layer):
        def call(self, x):
            return x

    plain = tensors(small(keras, keras.layers.Dropout(0.5)), no_xla=True)
    assert tensors(small(keras, keras.layers.Dropout(0.5), Same()), no_xla=True) == pytest.approx(plain, rel=0.01)
    assert plain > tensors(small(keras), no_xla=True)


def test_compile_gives_the_optimizer_the_loss_and_the_precision(keras, leaves_no_files):
    keras.mixed_precision.set_global_policy("mixed_float16")
    model = small(keras)
    model.compile(keras.optimizers.SGD(momentum=0.9), loss=keras.losses.MeanAbsoluteError())
    run = vramplan.check(model, **RUN).json["run"]
    assert (run["optimizer"], run["loss"], run["precision"]) == ("sgd-momentum", "l1", "amp-fp16")
    assert vramplan.check(model, **RUN, optimizer="adam").json["run"]["optimizer"] == "adam"
    assert tensors(model, mode="infer") < tensors(model)


def test_frozen_layers_and_nested_models(keras, tmp_path):
    base = small(keras)
    image = keras.Input((64, 64, 3))
    model = keras.Model(image, keras.layers.Conv2D(2, 1)(base(image)))
    trained = tensors(model)
    base.get_layer("stem").trainable = base.get_layer("norm").trainable = False
    options = vramplan.export(model, tmp_path / "model.onnx")
    assert options["freeze"] == [f"{base.name}/stem", f"{base.name}/norm"]
    assert tensors(tmp_path / "model.onnx", **options) == tensors(model) < trained


def test_a_subclassed_model_needs_its_input(keras):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.convolution = keras.layers.Conv2D(8, 3)

        def call(self, x):
            return self.convolution(x)

    model = Net()
    with pytest.raises(vramplan.ExportError, match="does not know its input"):
        tensors(model)
    model(np.zeros((1, 16, 16, 3), "float32"))
    assert tensors(model, batch=None, input={"x": (8, 64, 64, 3)}) > 8 * 62 * 62 * 8 * 4
