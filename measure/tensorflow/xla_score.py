"""Compares vramplan's `peak.allocated` with XLA's own buffer assignment in xla.csv.

MODELS is a folder for the networks as `vramplan.export` writes them. Those that it lacks are exported first.
"""

import argparse
import collections
import csv
import json
import subprocess
from pathlib import Path

from runs import parse_flags
from score import print_table
from zoo import NETS, load_keras


def export(name: str, path: Path) -> None:
    keras = load_keras(3)
    import vramplan

    keras.backend.clear_session()
    vramplan.export(NETS[name].build(keras, NETS[name].shape), path)


def predicted(binary: Path, model: Path, flags: str) -> int:
    run = parse_flags(flags)
    loss = ["--loss", NETS[model.stem].loss] if run.mode == "train" and not run.loss else []
    fixed = ["--format", "json", "--no-remedies", "--conv-workspace", "none", "--gpu", "rtx3090", "--memory", "22GiB"]
    answer = subprocess.run([binary, "check", model, *flags.split(), *loss, *fixed], stdout=subprocess.PIPE, check=True)
    return int(json.loads(answer.stdout)["peak"]["allocated"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("models", type=Path)
    parser.add_argument("--table", type=Path, default=Path(__file__).with_name("xla.csv"))
    parser.add_argument("--each", action="store_true", help="print every run")
    args = parser.parse_args()
    args.models.mkdir(parents=True, exist_ok=True)
    groups = collections.defaultdict(list)
    for row in csv.DictReader(args.table.read_text().splitlines()):
        name, flags = row["model"], row["flags"]
        if not (model := args.models / f"{name}.onnx").exists():
            export(name, model)
        measured = sum(int(row[part]) for part in ("arguments", "results", "block"))
        error = predicted(args.binary.resolve(), model, flags) / measured - 1
        groups[f"Keras 3, XLA, {'inference' if '--mode infer' in flags else 'training'}"].append(error)
        if args.each:
            print(f"{error:+7.1%}  {name} {flags}")
    print_table(groups)


if __name__ == "__main__":
    main()
