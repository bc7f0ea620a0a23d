"""Times the gate on many models, unchanged and after they have moved, and prints the table of docs/gate.md.

usage: python gate.py BINARY [COUNT ...]     (the default counts are 40, 250 and 1000)
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

MODEL = Path(__file__).resolve().parents[2] / "models" / "unet.onnx"
CONFIG = "defaults: {{gpu: t4, batch: 4, size: 128, max-growth: 5%}}\nmodels: [{folder}/*.onnx]\n"
# The first byte of ModelProto.producer_name: field 2, with a length.
PRODUCER_TAG = b"\x12"


def distinct_model(index: int) -> bytes:
    """A copy that differs from every other, as a later field replaces an earlier one."""
    producer = f"pytorch {index}".encode()
    return MODEL.read_bytes() + PRODUCER_TAG + bytes([len(producer)]) + producer


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_gate(binary: Path, project: Path, count: int) -> float:
    start = cpu_seconds()
    command = [str(binary), "gate", "--base", "HEAD", "--format", "json"]
    result = json.loads(subprocess.run(command, cwd=project, check=True, capture_output=True).stdout)
    if sum(check["base"] is not None for check in result["checks"]) != count:
        sys.exit("some models were not compared")
    return cpu_seconds() - start


def measure(binary: Path, project: Path, count: int) -> list[float]:
    (project / "models").mkdir()
    for index in range(count):
        (project / "models" / f"net{index}.onnx").write_bytes(distinct_model(index))
    (project / "vramplan.yaml").write_text(CONFIG.format(folder="models"))
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for words in (["init", "--quiet"], ["add", "--all"], ["commit", "--quiet", "--message", "Add models"]):
        subprocess.run([*git, *words], cwd=project, check=True)
    unchanged = time_gate(binary, project, count)

    shutil.move(project / "models", project / "nets")
    (project / "vramplan.yaml").write_text(CONFIG.format(folder="nets"))
    moved = time_gate(binary, project, count)

    for index in range(count):
        (project / "nets" / f"net{index}.onnx").unlink()
        (project / "nets" / f"other{index}.onnx").write_bytes(distinct_model(count + index))
    return [unchanged, moved, time_gate(binary, project, count)]


def main() -> None:
    print("| Models | Unchanged | Folder moved | Also renamed and exported again |\n| ---: | ---: | ---: | ---: |")
    for count in [int(word) for word in sys.argv[2:]] or [40, 250, 1000]:
        with tempfile.TemporaryDirectory() as project:
            times = measure(Path(sys.argv[1]).resolve(), Path(project), count)
        print(f"| {count:,} |", " | ".join(f"{seconds:.1f} s" for seconds in times), "|", flush=True)


if __name__ == "__main__":
    main()
