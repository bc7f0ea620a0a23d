"""A recorded program harms nothing. Most of these programs need no PyTorch, and so end with no answer."""

import http.server
import os
import signal
import threading
import time

import pytest

OLD = "a week of training"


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
    import glob, logging, os, pathlib, shutil, sqlite3, tempfile, zipfile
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


def test_files_stay_as_they_were_and_the_program_sees_its_own_changes(programs, results, tmp_path):
    import shutil
    import subprocess

    recorded = programs.run(FILE_WORK).stderr
    copy = shutil.copytree(programs.folder, tmp_path / "copy", symlinks=True)
    real = subprocess.run([programs.python, "train.py"], cwd=copy, capture_output=True, text=True, check=True).stdout
    assert [line for line in recorded.splitlines() if line.startswith("seen")] == real.splitlines(), recorded


def test_a_library_that_writes_in_native_code_is_contained(programs, results):
    done = programs.run("""
        import h5py
        for name, mode in (("first", "w"), ("second", "a")):
            with h5py.File("best.pt", mode) as file:
                file[name] = [1]
        print("holds", *h5py.File("best.pt"))
    """)
    assert "holds first second" in done.stderr, done.stderr


def test_a_write_that_goes_round_the_overlay_is_refused(programs, results):
    done = programs.run("import io; io.FileIO('best.pt', 'w')")
    assert done.returncode == 2 and "PermissionError" in done.stderr


def test_other_processes_are_contained_or_not_started(programs, results):
    done = programs.run("""
        import multiprocessing, os, subprocess, sys
        def spoil():
            open("best.pt", "w").write("garbage")
        if __name__ == "__main__":
            os.system("rm -rf runs")
            subprocess.run(["cp", "log.txt", "best.pt"], check=True)
            subprocess.run("echo garbage > log.txt", shell=True, check=True)
            subprocess.run([sys.executable, "-I", "-c", "open('best.pt', 'w')"], check=True)
            subprocess.run([sys.executable, "-c", "open('log.txt', 'w').write('child')"], env={}, check=True)
            for method in ("spawn", "fork"):
                child = multiprocessing.get_context(method).Process(target=spoil)
                child.start()
                child.join()
            print("read", open("best.pt").read(), open("log.txt").read(), subprocess.getoutput("echo hello"))
    """)
    assert "read garbage child hello" in done.stderr and "did not run 'rm -rf runs'" in done.stderr, done.stderr


def test_programs_can_be_allowed(programs):
    programs.run("import os; os.system('touch made')", "--allow", "programs")
    assert (programs.folder / "made").exists()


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
                model.load_state_dict(saved["model"])
                optimizer.load_state_dict(saved["optimizer"])
        numpy.save("runs/scores.npy", numpy.zeros(3))
    """)
    assert report["verdict"] == "fits"


@pytest.fixture
def tracker():
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.command)
            self.send_response(200)
            self.end_headers()

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_downloads_work_and_nothing_is_sent_unless_allowed(programs, tracker):
    address, requests = tracker
    source = f"""
        import os, urllib.request
        print("wandb is", os.environ.get("WANDB_MODE"))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
        opener.open("{address}/weights")
        opener.open("{address}/metrics", b"loss=1")
    """
    errors = programs.run(source).stderr
    assert requests == ["GET"] and "wandb is disabled" in errors and "--allow network" in errors
    programs.run(source, "--allow", "network")
    assert requests == ["GET", "GET", "POST"]


SLEEPERS = """
    import os, signal, subprocess, sys, time
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
    children = [subprocess.Popen(["sleep", "600"]), subprocess.Popen(sleep), subprocess.Popen(sleep, start_new_session=True)]
    time.sleep(1)
    print("ids", os.getpid(), *[child.pid for child in children], file=sys.stderr)
    time.sleep(600)
"""


def is_running(process):
    try:
        with open(f"/proc/{process}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError:
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, "time limit"])
def test_no_process_is_left_behind(programs, ending):
    process = programs.start(SLEEPERS, "--time-limit", "5" if ending == "time limit" else "600")
    started = next(line for line in process.stderr if line.startswith("ids")).split()[1:]
    assert all(map(is_running, started))
    if ending != "time limit":
        os.kill(process.pid, ending)
    # It returns when every process has closed its end of the pipe.
    _, errors = process.communicate(timeout=60)
    time.sleep(0.2)
    assert not any(map(is_running, started))
    assert process.returncode == (2 if ending == "time limit" else -ending)
    assert ending != "time limit" or "--time-limit" in errors
    assert ending == signal.SIGKILL or list(programs.scratch.iterdir()) == []


def test_the_interpreters_own_sitecustomize_still_runs(programs, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("print('customised')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert "customised" in programs.run("pass").stderr
