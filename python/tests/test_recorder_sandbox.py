"""A recorded program harms nothing. Most of these programs need no PyTorch, and so end with no answer.

The floors themselves are tested in crates/launch. These tests are of what a Python program sees on each.
"""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

OLD = "a week of training"


@pytest.fixture(params=["overlay", "landlock"])
def floor(request, monkeypatch):
    monkeypatch.setenv("VRAMPLAN_SANDBOX", request.param)
    return request.param


def snapshot(folder):
    paths = sorted(path for path in folder.rglob("*") if path.name != "train.py")
    return {
        path: (path.lstat().st_mtime_ns, path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths
    }


@pytest.fixture
def results(programs):
    """Files that must be as they were."""
    for name in ("best.pt", "log.txt", "runs/results.csv", "runs/old/notes.txt", "gone.txt", "moved.txt"):
        (programs.folder / name).parent.mkdir(exist_ok=True, parents=True)
        (programs.folder / name).write_text(OLD)
    (programs.folder / "latest.pt").symlink_to("best.pt")
    before = snapshot(programs.folder)
    yield
    assert snapshot(programs.folder) == before
    assert list(programs.scratch.iterdir()) == []


FILE_WORK = """
    import bz2, glob, io, logging, os, pathlib, shutil, sqlite3, tarfile, tempfile, zipfile
    seen = lambda *what: print("seen", *what)
    open("latest.pt", "w").write("through a link")
    seen(open("best.pt").read())
    with open("log.txt", "a") as log:
        log.write(", and more")
    logging.basicConfig(filename="log.txt", format="%(message)s")
    logging.error("!")
    seen(repr(pathlib.Path("log.txt").read_text()))
    pathlib.Path("runs/new/deep").mkdir(parents=True)
    pathlib.Path("runs/new/deep/a.txt").write_text("a")
    shutil.copy2("runs/results.csv", "runs/new")
    shutil.rmtree("runs/old")
    os.remove("gone.txt")
    os.rename("moved.txt", "runs/here.txt")
    os.rename("runs/new", "runs/newer")
    with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as draft:
        draft.write("atomic")
    os.replace(draft.name, "runs/results.csv")
    os.link("log.txt", "hard.txt")
    os.symlink(os.path.abspath("runs"), "alias")
    open("alias/results.csv", "r+").write("A")
    os.chmod("best.pt", 0o400)
    os.utime("log.txt", (0, 0))
    os.truncate("log.txt", 1)
    zipfile.ZipFile("all.zip", "w").close()
    with bz2.open("labels.bz2", "wb") as packed, io.FileIO("raw.bin", "w") as raw:
        packed.write(b"labels"), raw.write(b"raw")
    with tarfile.open("all.tar", "w") as archive:
        archive.add("raw.bin")
    seen(bz2.open("labels.bz2").read(), tarfile.open("all.tar").getnames(), isinstance(open("raw.bin", "rb").raw, io.FileIO))
    database = sqlite3.connect("study.db")
    database.execute("create table trials (loss)")
    database.commit()
    seen(open("runs/results.csv").read(), open("runs/here.txt").read(), os.path.getsize("log.txt"))
    seen(sorted(glob.glob("runs/**", recursive=True)), sorted(map(str, pathlib.Path("runs").rglob("*.txt"))))
    seen([os.path.exists(name) for name in ("gone.txt", "moved.txt", "runs/old/notes.txt", "study.db")])
    seen(sorted(os.listdir()), [(root, sorted(files)) for root, _, files in sorted(os.walk("runs"))])
    os.mkdir("runs/old")
    seen(os.listdir("runs/old"))
    for failing in (lambda: open("no/such.txt", "w"), lambda: os.mkdir("runs"), lambda: open("best.pt", "x"), lambda: os.rmdir("runs")):
        try:
            failing()
        except OSError as error:
            seen(type(error).__name__)
    os.chdir("runs/newer/deep")
    open("../b.txt", "w").write("b")
    seen(os.path.basename(os.getcwd()), open("a.txt").read(), sorted(os.listdir("..")))
"""


def test_files_stay_as_they_were_and_the_program_sees_its_own_changes(programs, results, floor, tmp_path):
    import shutil

    recorded = programs.run(FILE_WORK).stderr
    copy = shutil.copytree(programs.folder, tmp_path / "copy", symlinks=True)
    real = subprocess.run([programs.python, "train.py"], cwd=copy, capture_output=True, text=True, check=True).stdout
    assert [line for line in recorded.splitlines() if line.startswith("seen")] == real.splitlines(), recorded


def test_a_library_that_writes_in_native_code_is_contained(programs, results, floor):
    done = programs.run("""
        import h5py
        for name, mode in (("first", "w"), ("second", "a")):
            with h5py.File("best.pt", mode) as file:
                file[name] = [1]
        print("holds", *h5py.File("best.pt"))
    """)
    assert "holds first second" in done.stderr, done.stderr


def test_other_programs_run_and_change_nothing(programs, results, floor):
    done = programs.run("""
        import multiprocessing, os, subprocess, sys
        def spoil():
            open("best.pt", "w").write("garbage")
        if __name__ == "__main__":
            os.system("rm -rf runs; echo garbage > gone.txt")
            subprocess.run([sys.executable, "-I", "-c", "open('moved.txt', 'w').write('isolated')"], check=True)
            subprocess.run([sys.executable, "-c", "open('log.txt', 'w').write('child')"], env={}, check=True)
            for method in ("spawn", "fork"):
                child = multiprocessing.get_context(method).Process(target=spoil)
                child.start()
                child.join()
            print("read", *[open(name).read() for name in ("best.pt", "log.txt", "moved.txt")], os.path.exists("runs"))
    """)
    assert f"read garbage child isolated {floor == 'landlock'}" in done.stderr, done.stderr
    assert ("`rm` was kept from changing runs" in done.stderr) == (floor == "landlock")


def test_with_no_sandbox_nothing_runs_unless_files_are_allowed(programs, monkeypatch):
    monkeypatch.setenv("VRAMPLAN_SANDBOX", "none")
    source = "import os; os.system('touch made'); open('saved', 'w')"
    refused = programs.run(source, "--allow", "programs")
    assert refused.returncode == 2 and "--allow files" in refused.stderr and not (programs.folder / "made").exists()
    programs.run(source, "--allow", "files")
    assert (programs.folder / "made").exists() and not (programs.folder / "saved").exists()


def test_a_large_file_is_copied_only_when_it_is_written_to(programs, floor):
    with open(programs.folder / "data.bin", "wb") as data:
        data.write(b"old" * (8 << 20))
    before = snapshot(programs.folder)
    done = programs.run("""
        import numpy
        written = lambda: int(dict(line.split(": ") for line in open("/proc/self/io"))["wchar"]) > 16 << 20
        array, file = numpy.memmap("data.bin"), open("data.bin", "r+b")
        print("read", bytes(array[:3]), file.read(3), written())
        array[:3][0] = ord("O")
        file.write(b"new"), file.close()
        print("wrote", bytes(array[:6]), open("data.bin", "rb").read(6), written())
    """)
    assert "read b'old' b'old' False\nwrote b'Oldnew' b'Oldnew' True" in done.stderr, done.stderr
    assert snapshot(programs.folder) == before


def test_a_program_that_measures_its_terminal_finds_one(programs):
    done = programs.run("import os; print('size', *os.popen('stty size').read().split(), *os.get_terminal_size())")
    assert "size 24 80 80 24" in done.stderr


def test_no_secret_reaches_an_error(programs, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "from-the-environment")
    source = "import os, sys, torch; raise ValueError(sys.argv[2] + ' ' + os.environ['SERVICE_API_KEY'])"
    done = programs.run(source, "--format", "json", arguments=["--hub-token", "from-the-command"])
    said = done.stdout + done.stderr.rpartition("error: ")[2]
    assert "--hub-token ***" in said and "ValueError: *** ***" in said and "from-the" not in said


TRAIN = """
import torch
model = torch.nn.Linear(8, 2).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    model(torch.zeros(4, 8).cuda()).sum().backward()
    optimizer.step()
torch.save(model.state_dict(), "best.pt")
"""


def test_a_wrapper_that_unpacks_resets_the_path_and_trains_in_the_background(programs, results, floor):
    from vramplan._program import find

    (programs.folder / "train.py").write_text(TRAIN)
    script = f"tar cf runs.tar runs; export PYTHONPATH=.; env -i {programs.python} -B train.py &"
    words = [find(), "check", "--gpu", "t4", "--format", "json", "--", "sh", "-c", script]
    done = subprocess.run(words, cwd=programs.folder, capture_output=True, text=True, timeout=600)
    report = json.loads(done.stdout)
    if floor == "overlay":
        assert (report["verdict"], report["gaps"]) == ("fits", [])
    else:
        assert report["verdict"] == "unknown" and "`tar` was kept from changing runs.tar" in report["gaps"][0]["text"]


def test_a_network_on_the_card_can_be_exported(programs, results):
    programs.require("onnxscript", "tensorboard")
    done = programs.run(TRAIN + """
import onnx
batch = torch.zeros(1, 8).cuda()
torch.export.save(torch.export.export(model, (batch,)), "net.pt2")
for dynamo in (False, True):
    torch.onnx.export(model, (batch,), "net.onnx", dynamo=dynamo)
    print("exported", onnx.load("net.onnx").graph.node[0].op_type)
from torch.utils.tensorboard import SummaryWriter
SummaryWriter().add_graph(model, batch)
""", "--gpu", "t4")  # fmt: skip
    assert done.returncode == 0 and done.stderr.count("exported Gemm") == 2, done.stderr


def test_a_network_on_the_card_can_be_saved_as_torchscript(programs, results):
    if subprocess.run([programs.python, "-c", "from torch.jit import script"], capture_output=True).returncode:
        pytest.skip("this PyTorch has no TorchScript")
    done = programs.run(TRAIN + """
batch = torch.zeros(1, 8).cuda()
torch.jit.trace(model, batch).save("traced.pt")
torch.jit.save(torch.jit.script(model), "scripted.pt")
print("loaded", *(torch.jit.load(path)(batch).device for path in ("traced.pt", "scripted.pt")))
""", "--gpu", "t4")  # fmt: skip
    assert done.returncode == 0 and "loaded cuda:0 cuda:0" in done.stderr, done.stderr


def test_checkpoints_are_contained_and_can_be_read_back(programs, results):
    report = programs.report("""
        import numpy, os, torch
        model = torch.nn.Linear(2048, 2048).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        os.makedirs("runs/weights")
        for _ in range(2):
            model(torch.zeros(4, 2048).cuda()).sum().backward()
            optimizer.step()
            for path in ("best.pt", "runs/weights/last.pt"):
                torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
                saved = torch.load(path)
                assert saved["model"]["weight"].is_cuda and not torch.load(path, "cpu")["model"]["bias"].is_cuda
                assert not torch.load(path, lambda storage, _: storage)["model"]["bias"].is_cuda
                model.load_state_dict(saved["model"])
                optimizer.load_state_dict(saved["optimizer"])
        numpy.save("runs/scores.npy", numpy.zeros(3))
    """)
    assert report["verdict"] == "fits"


SLEEPERS = """
    import signal, subprocess, sys, time
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["sleep", "600"]), subprocess.Popen(["sleep", "600"], start_new_session=True)
    print("started", file=sys.stderr)
    time.sleep(600)
"""


def processes_with(mark):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            found += [entry] if mark.encode() in (entry / "environ").read_bytes() else []
        except OSError:
            pass
    return found


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL, "time limit"])
def test_nothing_is_left_behind(programs, floor, ending):
    process = programs.start(SLEEPERS, "--time-limit", "2" if ending == "time limit" else "600")
    next(line for line in process.stderr if line.startswith("started"))
    if ending != "time limit":
        assert len(processes_with(str(programs.scratch))) >= 4
        os.kill(process.pid, ending)
    # It returns when every process has closed its end of the pipe.
    _, errors = process.communicate(timeout=60)
    assert processes_with(str(programs.scratch)) == [] and list(programs.scratch.iterdir()) == []
    assert process.returncode == (2 if ending == "time limit" else -ending)
    assert ending != "time limit" or "--time-limit" in errors


def test_the_interpreters_own_sitecustomize_still_runs(programs, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('customised')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert "customised" in programs.run("pass").stderr
