"""Imposed changes against the same program as a person would edit it, remedies against their promises, and waste."""

import re

import pytest

SCRIPT = """\
import torch
from functools import partial
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
def block(): return nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 1), nn.Tanh())
model = nn.Sequential(nn.Upsample(256), nn.Conv2d(3, 64, 1), *(block() for _ in range(6)), nn.Conv2d(64, 3, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters())
rows = TensorDataset(torch.zeros(1, 3, 8, 8).expand(4096, -1, -1, -1))
training = DataLoader(rows, batch_size=64)
validation = DataLoader(rows, batch_size=16)
for epoch in range(2):
    model.train()
    for index, (x,) in enumerate(training):
        loss = model(x.cuda()).square().mean()
        loss.backward()
        optimizer.step(); optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        for (x,) in validation:
            model(x.cuda())
"""


def edited(*changes):
    source = SCRIPT
    for old, new in changes:
        assert old in source
        source = source.replace(old, new)
    return source


def peaks(report):
    return {stage["name"]: stage["allocated"] for stage in report["stages"] if stage["name"] != "setup"}


def rules(report):
    return {finding["rule"]: finding for finding in report["findings"] if finding["rule"] != "large-activation"}


def by_hand(remedy):
    """Makes the edits that a remedy prints, each at the line that it names."""
    lines = SCRIPT.splitlines()
    for edit in remedy["code"].splitlines():
        code, place = edit.split("  # ")
        at = int(re.search(r"train.py:(\d+)", place)[1]) - 1
        indent = re.match(" *", lines[at])[0]
        if code.startswith("with "):
            lines[at] = f"{indent}{code} {lines[at].strip()}"
        elif code.startswith("DataLoader"):
            lines[at] = re.sub(r"batch_size=\d+", re.search(r"batch_size=\d+", code)[0], lines[at])
        elif code.startswith("(loss"):
            steps = re.search(r"every (\d+) batches", place)[1]
            lines[at : at + 2] = [indent + code, f"{indent}if (index + 1) % {steps} == 0: {lines[at + 1].strip()}"]
        else:
            assert place.startswith("before")
            lines.insert(at, indent + code)
    return "\n".join(lines)


def test_each_remedy_that_is_made_by_hand_gives_what_it_promised(programs):
    # bf16 needs no scaler.
    report = programs.report(SCRIPT, "--gpu=a10g", "--memory=16GiB")
    remedies = {remedy["name"]: remedy for remedy in report["remedies"] if remedy["verdict"] == "fits"}
    assert report["verdict"] == "oom" and rules(report) == {}
    assert remedies["smaller-batch"]["flags"] == ["--batch", "32", "--accumulate", "2"]
    for name in ("mixed-precision", "smaller-batch", "checkpointing"):
        made = programs.report(by_hand(remedies[name]), "--gpu=a10g", "--memory=16GiB", "--no-remedies")
        assert made["verdict"] == "fits" and remedies[name]["cost"]
        assert made["peak"]["allocated"] == pytest.approx(remedies[name]["peak"]["allocated"], rel=0.01)
    cards = remedies["more-cards"]
    assert cards["flags"] == ["--batch", "32", "--ddp"] and "torchrun --nproc-per-node 2" in cards["code"]
    ranked = "from torch.nn.parallel import DistributedDataParallel\n" + by_hand(cards)
    (programs.folder / "ranked.py").write_text(ranked)
    launch = "from torch.distributed.run import main; main(['--nproc-per-node=2', 'ranked.py'])"
    made = programs.report(launch, "--gpu=a10g", "--memory=16GiB", "--no-remedies")
    assert (made["verdict"], len(made["devices"]), made["peak"]["allocated"]) == ("fits", 2, cards["peak"]["allocated"])


def test_a_batch_is_imposed_on_an_iterable_set(programs):
    stream = """class Stream(torch.utils.data.IterableDataset):
    def __iter__(self): return ((torch.zeros(3, 8, 8),) for _ in range(500))
rows = Stream()
training ="""
    report = programs.report(edited(("training =", stream)), "--no-remedies", "--batch=2", "--val-batch=3")
    assert "on 2x3x8x8" in report["covers"] and "of up to 3x3x8x8" in report["covers"]


def test_a_layout_a_fused_optimizer_and_a_validation_batch_are_imposed_as_they_would_be_written(programs):
    imposed = programs.report(SCRIPT, "--no-remedies", "--channels-last", "--fused-optimizer", "--val-batch=100")
    source = edited(
        (")).cuda()", ")).cuda().to(memory_format=torch.channels_last)"),
        ("x.cuda()", 'x.to("cuda", memory_format=torch.channels_last)'),
        ("parameters())", "parameters(), fused=True)"),
        ("batch_size=16", "batch_size=100"),
    )
    assert peaks(imposed) == pytest.approx(peaks(programs.report(source, "--no-remedies")), rel=0.01)
    assert "on 64x3x8x8" in imposed["covers"] and "of up to 100x3x8x8" in imposed["covers"]


def test_a_batch_that_went_to_the_wrong_loader_is_imposed_again(programs):
    source = edited(("for epoch", "assert len(validation) and len(training)\nfor epoch"))
    report = programs.report(source, "--no-remedies", "--batch=2")
    assert "on 2x3x8x8" in report["covers"] and "of up to 16x3x8x8" in report["covers"]


def test_a_program_that_defeats_a_change_gets_no_answer(programs):
    done = programs.run(edited(("batch_size=64", "batch_sampler=[range(64)] * 64")), "--gpu=t4", "--batch=2")
    assert (done.returncode, done.stdout) == (2, "") and "the loader at train.py:10 makes up its own" in done.stderr


def test_waste_is_found_with_its_line_and_validation_is_put_under_no_grad(programs):
    source = edited(
        ("    with torch.no_grad():", "    if True:"),
        ("batch_size=64", "batch_size=8"),
        ("batch_size=16", "batch_size=64"),
        ("for epoch", "teacher = nn.Sequential(*model[:2], *(block() for _ in range(4))).cuda().eval()\nfor epoch"),
        ("*model[:2]", "nn.Upsample(256), nn.Conv2d(3, 64, 1)"),
        ("        loss = model", "        kept = teacher(x.cuda())\n        loss = model"),
    )
    report = programs.report(source)
    found = rules(report)
    assert found["validation-keeps-graph"]["layer"] == "train.py:23"
    assert found["frozen-network-keeps-graph"]["layer"] == "train.py:16"
    assert found["stale-outputs"]["bytes"] > found["frozen-network-keeps-graph"]["bytes"] > 1 << 30
    remedy = report["remedies"][0]
    assert (remedy["verdict"], remedy["code"]) == ("fits", "with torch.no_grad():  # around train.py:23")


def test_a_checkpoint_and_gradients_that_stay_on_the_card_are_found(programs):
    report = programs.report("""\
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.Tanh()).cuda()
        torch.save({"model": model.state_dict()}, "last.pt")
        saved = torch.load("last.pt")
        model.load_state_dict(saved["model"])
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.zeros(1, 4096).cuda()).sum().backward()
            optimizer.step()
        with torch.no_grad():
            model.eval()(torch.zeros(8192, 4096).cuda())
    """)
    found = {rule: (finding["layer"], finding["bytes"] >> 20) for rule, finding in rules(report).items()}
    assert found == {"checkpoint-on-card": ("train.py:4", 64), "stale-gradients": ("train.py:9", 64)}
