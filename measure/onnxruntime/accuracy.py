"""Prints the figures of docs/onnxruntime.md. Run it in the repository's root.

usage: python accuracy.py BINARY
"""

import csv
import json
import statistics
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

DATA = Path("tests/data/onnxruntime")
ROOMY = 1 << 34


def check(model: str, flags: str) -> dict[str, Any]:
    served = ["--framework", "onnxruntime", "--conv-workspace", "none", "--no-remedies", "--format", "json"]
    done = subprocess.run([sys.argv[1], "check", model, *flags.split(), *served], capture_output=True, check=False)
    report: dict[str, Any] = json.loads(done.stdout)
    return report


def print_errors(what: str, errors: list[float]) -> None:
    sizes = sorted(map(abs, errors))
    spread = f"{statistics.median(sizes):.1%} | {sizes[int(0.9 * len(sizes))]:.1%}"
    print(f"| {what} | {len(errors)} | {spread} | {min(errors):+.1%} to {max(errors):+.1%} |")


def main() -> None:
    cuda, cpu = (list(csv.DictReader((DATA / name).read_text().splitlines())) for name in ("cuda.csv", "cpu.csv"))
    limited = [row for row in cuda if row["capacity"] or "--memory" in row["flags"]]
    peaks = [(check(row["model"], row["flags"])["peak"], row) for row in cuda if row not in limited]
    print("| Against | Runs | Median error | 90th percentile | Range |\n| --- | --- | --- | --- | --- |")
    for field, column in [("tensors", "live"), ("allocated", "in_use"), ("reserved", "held")]:
        print_errors(f"CUDA provider: `{field}`", [peak[field] / int(row[column]) - 1 for peak, row in peaks])
    reports = [(check(row["model"], row["flags"]), int(row["live"])) for row in cpu]
    apart = [
        (it["peak"]["tensors"] - it["breakdown"]["weights"] - it["breakdown"]["inputs"], live) for it, live in reports
    ]
    print_errors("CPU provider: `tensors` less weights and inputs", [ours / live - 1 for ours, live in apart])

    context = ROOMY - check("models/unet.onnx", f"--size 64 --free-memory {ROOMY}")["capacity"]
    verdicts: Counter[tuple[str, str]] = Counter()
    for row in limited:
        device = f" --free-memory {int(row['capacity']) + context}" if row["capacity"] else ""
        verdicts[row["outcome"], check(row["model"], row["flags"] + device)["verdict"]] += 1
    print(f"\n{len({row['model'] for row in cuda})} files. Outcomes and verdicts: {dict(verdicts)}")


if __name__ == "__main__":
    main()
