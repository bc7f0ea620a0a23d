"""Times vramplan beside other estimators, as whole processes, and prints the tables of docs/speed.md.

usage: python benchmark.py BINARY [FOLDER]     (FOLDER keeps the 2 GB of models for another run)
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
# torch.cuda.max_memory_allocated() for this run on the null device: measure/pytorch/peaks.py resnet50.
MEASURED = 2_995_186_688
RECORDED_RUN = "--gpu rtx3090 --conv-workspace none --format json"
RUN = f"{RECORDED_RUN} --optimizer sgd-momentum"
QUICK_REPEATS, SLOW_REPEATS = 31, 3


@dataclass
class Timing:
    seconds: float
    mebibytes: float
    output: str


def once(command: list[str]) -> Timing:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"failed: {' '.join(command)}")
    # Linux counts in KiB, and never less than this script's own size.
    return Timing(seconds, usage.ru_maxrss / 1024, output)


def timed(command: list[str], repeats: int) -> Timing:
    once(command)  # fills the page cache
    runs = [once(command) for _ in range(repeats)]
    return Timing(statistics.median(run.seconds for run in runs), max(run.mebibytes for run in runs), runs[0].output)


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def compare(binary: str, model: Path) -> None:
    header("Tool", "Time", "Against onnx-tool", "Memory", "Error")
    peers = ["onnx-tool", "torchinfo", "memtracker"]
    timings = {name: timed([sys.executable, str(HERE / "peers.py"), name, str(model)], SLOW_REPEATS) for name in peers}
    estimates = {name: int(timing.output.split()[-1]) for name, timing in timings.items()}
    batches, sizes = (",".join(map(str, values)) for values in (range(8, 161, 8), range(128, 737, 32)))
    commands = {
        "vramplan check": "check --batch 32 --size 224",
        "vramplan batch": "batch --size 224",
        "vramplan sweep, 20 by 20": f"sweep --batch {batches} --size {sizes}",
    }
    for name, words in commands.items():
        timings[name] = timed([binary, *words.split(), str(model), *RUN.split()], QUICK_REPEATS)
    recorded = [binary, "check", *RECORDED_RUN.split(), "--", sys.executable, str(HERE / "resnet50.py")]
    timings["vramplan check, recorded"] = timed(recorded, SLOW_REPEATS)
    for name in ("vramplan check", "vramplan check, recorded"):
        estimates[name] = json.loads(timings[name].output)["peak"]["allocated"]
    for name, timing in timings.items():
        error = f"{estimates[name] / MEASURED - 1:+.2%}" if name in estimates else ""
        speed = f"{timings['onnx-tool'].seconds / timing.seconds:.1f}x"
        row(name, f"{timing.seconds * 1000:,.1f} ms", speed, f"{timing.mebibytes:.0f} MiB", error)


def scale(binary: str, folder: Path) -> None:
    header("`check` on", "File", "Time", "Memory")
    for name in ("heavy", "chain-5000", "chain-50000", "dense-5000", "dense-50000"):
        model = folder / f"{name}.onnx"
        timing = timed([binary, "check", str(model), "--gpu", "a100", "--format", "json"], 2 * SLOW_REPEATS + 1)
        size = f"{model.stat().st_size / 1e6:,.1f} MB"
        row(name, size, f"{timing.seconds * 1000:,.1f} ms", f"{timing.mebibytes:.0f} MiB")


def whole_runs(binary: str) -> None:
    header("`check` on", "Time")
    long_run = [sys.executable, str(HERE / "long_run.py"), "90"]
    commands = {
        "ResNet-50, 90 epochs of 40,000 steps": ["--gpu=t4", "--", *long_run],
        "The same at batch 256, with no remedies": ["--gpu=t4", "--batch=256", "--no-remedies", "--", *long_run],
        "The same with all remedies": ["--gpu=t4", "--batch=256", "--", *long_run],
        "Ultralytics' YOLO11n, 100 epochs": ["--gpu=t4", "--", sys.executable, str(HERE / "yolo.py"), "100"],
    }
    for name, words in commands.items():
        row(name, f"{once([binary, 'check', *words]).seconds:.1f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[2] if len(sys.argv) > 2 else scratch)
        if not (folder / "dense-50000.onnx").exists():
            folder.mkdir(exist_ok=True)
            subprocess.run([sys.executable, str(HERE / "models.py"), str(folder)], check=True)
        compare(sys.argv[1], folder / "resnet50.onnx")
        scale(sys.argv[1], folder)
        whole_runs(sys.argv[1])


if __name__ == "__main__":
    main()
