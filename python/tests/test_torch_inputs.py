"""Modules and arguments as a new user gives them."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
import vramplan
from torch import nn
from torch.nn import functional

RUN = {"gpu": "rtx3090", "conv_workspace": "none", "no_remedies": True, "loss": "mse"}
MAP = 8 * 16 * 64 * 64 * 4


class Lambda(nn.Module):
    def __init__(self, forward, *layers):
        super().__init__()
        self.layers, self.function = nn.ModuleList(layers), forward

    def forward(self, *args, **kwargs):
        return self.function(self.layers, *args, **kwargs)


def conv(inputs=16, outputs=16):
    return nn.Conv2d(inputs, outputs, 1, bias=False)


def tensors(model, **options):
    return vramplan.check(model, **{**RUN, **options}).peak.tensors


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def test_equal_operations_on_one_input_each_take_memory():
    def branches(layers, x, is_shared):
        x = layers[0](x)
        shared = x.relu() if is_shared else None
        y = sum(layer(shared if is_shared else x.relu()) for layer in layers[1:5])
        return layers[5](y)

    def peak(is_shared):
        tail = nn.Sequential(*(conv() for _ in range(8)))
        layers = (conv(3), *(conv() for _ in range(4)), tail)
        return tensors(Lambda(lambda layers, x: branches(layers, x, is_shared), *layers), batch=8, size=64)

    assert peak(False) - peak(True) == 3 * MAP


def test_identity_is_not_taken_for_dropout():
    def peak(*between):
        return tensors(nn.Sequential(conv(3), nn.ReLU(), *between, conv(), conv(), conv()), batch=8, size=64)

    assert peak(nn.Identity()) == peak() < peak(nn.Dropout())


def test_given_shapes_are_used_as_given():
    def error(layers, small, large):
        return functional.interpolate(layers[0](small), scale_factor=4) - layers[1](large)

    model, example = Lambda(error, conv(3), conv(3)), (meta(8, 3, 16, 16), meta(8, 3, 64, 64))
    report = vramplan.check(model, example=example, **RUN)
    assert (report.json["run"]["batch"], report.json["run"]["size"]) == (8, [64, 64])
    assert report.peak.tensors > 3 * MAP
    assert tensors(model, example=example, size=128) == pytest.approx(4 * report.peak.tensors, rel=0.01)

    nested = Lambda(lambda layers, batch: error(layers, *batch["pair"]), conv(3), conv(3))
    assert tensors(nested, example=({"pair": list(example), "name": "first"},)) == report.peak.tensors


def test_a_module_that_takes_labels_computes_its_own_loss():
    def forward(layers, image, labels=None):
        scores = layers[0](image)
        return scores if labels is None else {"loss": functional.cross_entropy(scores, labels), "logits": scores}

    model, image = Lambda(forward, conv(3)), meta(8, 3, 64, 64)
    example = {"image": image, "labels": meta(8, 64, 64, dtype=torch.int64)}
    model.forward = lambda image, labels=None: forward(model.layers, image, labels)
    report = vramplan.check(model, example=example, **{**RUN, "loss": None})
    assert report.json["run"]["loss"] == "none"
    assert report.peak.tensors == pytest.approx(tensors(model, example=image, loss="cross-entropy"), rel=0.01)


def test_squeeze_works():
    def peak(drop_height):
        model = Lambda(
            lambda layers, x: layers[1](drop_height(layers[0](x))), nn.Conv2d(3, 16, (32, 1)), nn.Conv1d(16, 4, 1)
        )
        return tensors(model, batch=8, size=(32, 100))

    assert peak(lambda x: x.squeeze(2)) == peak(lambda x: x.flatten(2))


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB on Linux")
def test_a_huge_size_takes_no_ram():
    program = """
import resource, torch, vramplan
class Net(torch.nn.Conv2d):
    def forward(self, x):
        y = super().forward(x)
        return y * (y > 0) + torch.ones(y.shape) + torch.nn.functional.interpolate(y.mean((2, 3), True), y.shape[2:])
def peak(size):
    tensors = vramplan.check(Net(3, 64, 1), batch=1, size=size, gpu="t4", no_remedies=True).peak.tensors
    return tensors, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
(small, before), (large, after) = peak(256), peak(8192)
assert large > 1000 * small and after - before < 200_000, (small, large, before, after)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_failed_export_is_short_and_points_to_recording(capfd):
    model = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None)
    with pytest.raises(vramplan.ExportError, match="recorded") as raised:
        vramplan.check(model, batch=2, size=64, gpu="t4")
    assert len(str(raised.value).splitlines()) < 8 and capfd.readouterr() == ("", "")


def test_calls_from_several_threads_agree():
    def peak(batch):
        return tensors(nn.Sequential(conv(3), nn.BatchNorm2d(16), nn.ReLU(), conv()), batch=batch, size=64)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(peak, [2, 4, 6, 8])) == [peak(batch) for batch in (2, 4, 6, 8)]


@pytest.mark.parametrize(
    "options",
    [{"batch": [4000, 1]}, {"gpu": ("t4", "a100")}, {"batch": []}, {"gpu": []}, {"size": []}, {"batch": True}],
)
def test_a_list_is_refused_where_one_value_counts(options):
    with pytest.raises(vramplan.Error, match=next(iter(options))):
        vramplan.check(conv(3), **{**RUN, "size": 64, **options})


def test_an_empty_sweep_is_refused():
    with pytest.raises(vramplan.Error, match="batch is empty"):
        vramplan.sweep(conv(3), batch=[], size=64, gpu="t4")


def test_a_size_without_its_unit_is_refused():
    with pytest.raises(vramplan.Error, match="4096MiB"):
        vramplan.check(conv(3), size=64, gpu="t4", other_processes=4096)


def test_a_bad_argument_never_raises_anything_else():
    values = [object(), [[]], {"a": object()}, -1, float("nan"), "\0", b"x", 10**30, torch.zeros(2)]
    for name, value in itertools.product(
        ["batch", "size", "example", "input", "gpu", "margin", "framework", "mode"], values
    ):
        if name != "example" or not torch.is_tensor(value):
            with pytest.raises(vramplan.Error):
                vramplan.check(conv(3), **{"size": 8, "gpu": "t4", name: value})
    for path in (None, 3, "", "a\0"):
        with pytest.raises(vramplan.Error, match="not the path"):
            vramplan.export(conv(3), path, size=8)
