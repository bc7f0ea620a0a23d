"""Compares vramplan's peak of live tensors with the measured ones in peaks.csv.

MODELS is a folder that export.py has filled. A network's _trained export is checked too, if it is there.
"""

import argparse
import collections
import csv
import json
import math
import subprocess
from pathlib import Path


def is_compiled(name: str, flags: str) -> bool:
    """XLA's block holds its kernels' scratch space too, so there the whole allocation is compared."""
    return "_keras3" in name and "--no-xla" not in flags


def predicted(binary: Path, model: Path, flags: str) -> int:
    fixed = ["--format", "json", "--conv-workspace", "none", "--memory", "1TiB"]
    answer = subprocess.run([binary, "check", model, *flags.split(), *fixed], stdout=subprocess.PIPE, check=True)
    return int(json.loads(answer.stdout)["peak"]["allocated" if is_compiled(model.stem, flags) else "tensors"])


def group_of(name: str, flags: str) -> str:
    version = (
        "Keras 2" if not name.endswith("_keras3") else "Keras 3, --no-xla" if "--no-xla" in flags else "Keras 3, XLA"
    )
    return f"{version}, {'inference' if '--mode infer' in flags else 'training'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--each", action="store_true", help="print every run")
    args = parser.parse_args()
    groups = collections.defaultdict(list)
    for row in csv.DictReader(Path(__file__).with_name("peaks.csv").read_text().splitlines()):
        name, flags = row["model"], row["flags"]
        for model in (args.models / f"{name}.onnx", args.models / f"{name}_trained.onnx"):
            if row["bytes"] and model.exists():
                error = predicted(args.binary.resolve(), model, flags) / int(row["bytes"]) - 1
                groups[group_of(name, flags)].append(error)
                if args.each:
                    print(f"{error:+7.1%}  {model.stem} {flags}")
    print("| Runs | Count | Median error | 90th percentile | Lowest | Highest |\n| --- | --- | --- | --- | --- | --- |")
    for group, errors in sorted(groups.items()):
        sizes = sorted(map(abs, errors))
        median, high = (sizes[math.ceil(share * len(sizes)) - 1] for share in (0.5, 0.9))
        print(f"| {group} | {len(errors)} | {median:.1%} | {high:.1%} | {min(errors):+.1%} | {max(errors):+.1%} |")


if __name__ == "__main__":
    main()
