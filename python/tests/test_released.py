"""A program written against the release at 4bcc5c5. It is added to and never edited."""

from pathlib import Path

import pytest
import vramplan

UNET = Path(__file__).parents[2] / "tests/data/released/4bcc5c5/models/unet.onnx"


def test_a_report():
    report = vramplan.check(UNET, batch=4, size=(1024, 1024), gpu="rtx3070", optimizer="adamw", margin="10%")
    assert isinstance(report, vramplan.Report) and report.verdict == "oom"
    assert report.capacity < report.peak.tensors <= report.peak.allocated <= report.peak.reserved < report.peak.device
    assert report.json["peak"]["device"] == report.peak.device and "OOM" in report.text and "<html" in report.html
    assert all(sentence.endswith(".") for sentence in report.assumptions)
    finding = next(each for each in report.findings if each.rule == "large-activation")
    assert isinstance(finding, vramplan.Finding) and finding.layer in finding.message and finding.bytes > 0
    assert finding.shape[0] == 4
    remedy = report.remedies[0]
    assert isinstance(remedy, vramplan.Remedy) and isinstance(remedy.peak, vramplan.Peak)
    assert remedy.verdict == "fits" and remedy.saving > 0 and remedy.name and remedy.change and remedy.flags
    assert isinstance(remedy.code, str)


def test_the_searches():
    batch = vramplan.largest_batch(str(UNET), size=256, gpu="t4")
    assert vramplan.check(UNET, batch=batch, size="256x256", gpu="t4", no_remedies=True).verdict == "fits"
    height, width = vramplan.largest_size(UNET, batch=8, size=(256, 256), hold="height", multiple_of=64, gpu="t4")
    assert height == 256 and width % 64 == 0
    grid = vramplan.sweep(UNET, batch=[1, 4096], size=[256, (128, 256)], memory="4GiB")
    assert isinstance(grid, vramplan.Sweep) and isinstance(grid[0], vramplan.SweepRun) and len(grid) == len(grid.runs)
    assert [(run.batch, run.size, run.verdict, run.reason) for run in grid][1:3] == [
        (1, (128, 256), "fits", None),
        (4096, (256, 256), "oom", None),
    ]


def test_an_explanation(logs):
    found = vramplan.explain(logs / "tensorflow.log")
    assert isinstance(found, vramplan.Explanation) and found.requested > 0 and found.in_use < found.limit
    assert found.shape and found.op and found.causes and found.smaller_batch_helps in (True, False, None)


def test_errors():
    assert issubclass(vramplan.ExportError, vramplan.Error) and vramplan.__version__
    with pytest.raises(vramplan.Error, match="nothing.onnx"):
        vramplan.check("nothing.onnx", gpu="t4")
    with pytest.raises(vramplan.Error, match="live model"):
        vramplan.export(UNET, "copy.onnx")
