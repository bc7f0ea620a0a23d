"""Compiled steps against PyTorch on the null device. COMPILED_CASES=all runs every network, which takes minutes."""

import csv
import functools
import json
import os
import subprocess

import pytest
from conftest import ROOT, Programs, levels_at_marks
from vramplan._program import find

NETWORKS = ROOT / "measure/steps/compiled.py"
MEASURED = {row["case"]: int(row["peak"]) for row in csv.DictReader(NETWORKS.with_suffix(".csv").read_text().split())}
USUAL = ["classifier"] if "RECORDED_PYTHON" in os.environ else ["attention", "graph-break", "dense"]
CASES = list(MEASURED) if os.environ.get("COMPILED_CASES") == "all" else USUAL


@functools.cache
def recorded():
    words = [find(), "debug-trace", "--conv-workspace=none", "--steps=1000", "--", Programs.python, NETWORKS, *CASES]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0 and "eagerly" not in done.stderr, done.stderr
    marks = levels_at_marks(done.stdout)
    return {case: end[1] - start[0] for case, start, end in zip(CASES, marks[::2], marks[1::2])}


@pytest.mark.parametrize("case", CASES)
def test_a_compiled_network_takes_what_it_takes_on_the_null_device(case):
    assert 0.98 <= recorded()[case] / MEASURED[case] <= 1.02


TRAINING = """
    import os, sys, torch
    from torch import nn
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("cache")

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide, self.narrow = nn.Conv2d(3, 64, 1), nn.Conv2d(64, 4, 1)

        def forward(self, x):
            for index in range(2):
                x = self.wide(x).sin().cos().exp() if index % 2 == 0 else self.narrow(x)
            return x

    net = Net().cuda()
    optimizer = torch.optim.SGD(net.parameters(), 0.1)

    @torch.compile(OPTIONS)
    def step(x):
        net(x).mean().backward()
        optimizer.step()

    for _ in range(1000):
        step(torch.zeros(32, 3, 256, 256, device="cuda"))
"""
ACTIVATION = 32 * 64 * 256 * 256 * 4


def guesses(report):
    return {guess["id"] for guess in report["guesses"]}


def test_a_compiled_function_is_followed_and_named(programs):
    source = TRAINING.replace("OPTIONS", "mode='reduce-overhead'")
    done = programs.run(source, "--gpu", "t4", "-o", "step.json", command="record")
    assert done.stderr.count("compiling graph") == 1 and not (programs.folder / "cache").exists(), done.stderr

    def ask(command):
        words = [find(), command, "step.json", "--gpu", "t4", "--format", "json"]
        return json.loads(subprocess.run(words, cwd=programs.folder, capture_output=True).stdout)

    report = ask("check")
    assert (report["verdict"], report["run"]["batch"]) == ("fits", 32)
    assert guesses(report) >= {"compiled", "cuda-graphs"} and "torch-compile" not in guesses(report)
    assert 2 * ACTIVATION < report["peak"]["tensors"] < 4 * ACTIVATION
    assert "wide" in {tensor["layer"] for tensor in ask("tensors")["tensors"]}


def test_counts_from_a_compiled_graph_are_real(programs):
    report = programs.report("""
        import torch
        net = torch.nn.Linear(2, 2).cuda()
        step = torch.compile(lambda x, labels: (net(x) > 9, (labels > 2).sum()))
        passed, count = step(torch.zeros(50, 2, device="cuda"), torch.arange(10).cuda())
        assert (count.item(), len(passed.nonzero())) == (7, 100)
    """)
    assert "compiled" in guesses(report)


def test_a_graph_is_split_at_the_buckets_of_ddp(programs):
    report = programs.report("""
        import torch
        from torch import nn
        torch.distributed.init_process_group("nccl", "tcp://localhost:1", rank=0, world_size=1)

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.second = nn.Linear(1024, 1024, bias=False), nn.Linear(1024, 1024, bias=False)

            def forward(self, x):
                return self.second(self.first(x).sin())

        net = torch.compile(nn.parallel.DistributedDataParallel(Net().cuda(), bucket_cap_mb=2))
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for _ in range(3):
            net(torch.zeros(8, 1024, device="cuda")).sum().backward()
            optimizer.step()
    """)
    assert report["stderr"].count("compiling graph") == 2 and {"compiled", "ddp"} <= guesses(report)


def test_compiling_is_a_remedy_where_no_other_makes_a_run_fit(programs):
    source = TRAINING.replace("@torch.compile(OPTIONS)", "@torch.autocast('cuda')").replace(".exp()", ".sin()")
    report = programs.report(source.replace("zeros(32", "zeros(64"), "--memory", "2600MiB")
    [remedy] = [remedy for remedy in report["remedies"] if remedy["name"] == "compile"]
    assert (report["verdict"], remedy["verdict"], remedy["flags"]) == ("oom", "fits", ["--torch-compile"])


def test_what_cannot_be_compiled_is_recorded_eagerly(programs):
    report = programs.report(TRAINING.replace("OPTIONS", "options={'_raise_error_for_testing': True}"))
    assert "torch-compile" in guesses(report) and report["peak"]["tensors"] > 4 * ACTIVATION
