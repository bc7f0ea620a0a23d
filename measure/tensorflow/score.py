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

from zoo import NETS


def predicted(binary: Path, model: Path, flags: str) -> int:
    fixed = ["--format", "json", "--conv-workspace", "none", "--memory", "1TiB"]
    answer = subprocess.run([binary, "check", model, *flags.split(), *fixed], stdout=subprocess.PIPE, check=True)
    return int(json.loads(answer.stdout)["peak"]["tensors"])


def group_of(name: str, flags: str) -> str:
    if NETS[name.removesuffix("_keras3")].is_live or "--sparse-labels" in flags:
        return "Keras 3, --no-xla, with loops, CTC or sparse labels"
    version = "Keras 3, --no-xla" if name.endswith("_keras3") else "Keras 2"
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
    print_table(groups)


def print_table(groups: dict[str, list[float]]) -> None:
    print("| Runs | Count | Median error | 90th percentile | Lowest | Highest |\n| --- | --- | --- | --- | --- | --- |")
    for group, errors in sorted(groups.items()):
        sizes = sorted(map(abs, errors))
        median, high = (sizes[math.ceil(share * len(sizes)) - 1] for share in (0.5, 0.9))
        print(f"| {group} | {len(errors)} | {median:.1%} | {high:.1%} | {min(errors):+.1%} | {max(errors):+.1%} |")


if __name__ == "__main__":
    main()
