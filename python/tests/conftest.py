import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def unet():
    return ROOT / "models/keras_unet.onnx"


@pytest.fixture
def logs():
    return ROOT / "tests/data/explain"


@pytest.fixture
def leaves_no_files(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.chdir(scratch)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert list(scratch.iterdir()) == []


class Programs:
    """Records Python sources in a folder of their own. RECORDED_PYTHON names an interpreter other than this one."""

    python = os.environ.get("RECORDED_PYTHON", sys.executable)

    def __init__(self, folder, scratch):
        self.folder, self.scratch = folder / "work", scratch
        self.folder.mkdir()

    def require(self, *packages):
        """The oldest PyTorch's environment has little else."""
        question = f"import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, {packages})))"
        if self.python != sys.executable and subprocess.run([self.python, "-c", question]).returncode:
            pytest.skip(f"{self.python} lacks one of {packages}")

    def start(self, source, *options, command="check", arguments=()):
        from vramplan._program import find

        (self.folder / "train.py").write_text(textwrap.dedent(source))
        words = [find(), command, *options, "--", self.python, "train.py", *arguments]
        environment = {**os.environ, "TMPDIR": str(self.scratch)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(words, cwd=self.folder, env=environment, **pipes)

    def run(self, *args, **kwargs):
        process = self.start(*args, **kwargs)
        output, errors = process.communicate(timeout=600)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def report(self, source, *options, **kwargs):
        done = self.run(source, "--gpu", "t4", "--format", "json", *options, **kwargs)
        assert done.returncode in (0, 1), done.stderr
        return {**json.loads(done.stdout), "stderr": done.stderr}


@pytest.fixture
def programs(tmp_path):
    with tempfile.TemporaryDirectory() as scratch:
        yield Programs(tmp_path, Path(scratch))


def levels_at_marks(trace):
    """From `debug-trace`: the live bytes whenever a 1x1x1x7 tensor is freed, each with the peak since the last."""
    live, peak, marks = 0, 0, []
    for line in trace.splitlines():
        size, *_, what, _ = line.split("\t")
        if not what.startswith("cuBLAS"):
            live += int(size)
            peak = max(peak, live)
        if what.endswith(" 1x1x1x7") and int(size) < 0:
            marks.append((live, peak))
            peak = live
    return marks
