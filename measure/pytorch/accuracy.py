"""Prints the tables of docs/accuracy.md.

usage: python accuracy.py BINARY [MODELS_DIR [PEAKS.csv]] [--worst N]

With the binary alone, it prints the tables whose measurements and networks are in the repository.
"""

import argparse
import csv
import json
import statistics
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests/data/accuracy"
NULL_DEVICE = ["--gpu", "rtx3090", "--conv-workspace", "none"]
STYLES = {"training": "training export", "legacy": "eval export", "default": "eval export"}


@dataclass
class Case:
    group: str
    what: str
    errors: dict[str, float]  # empty if there was no answer
    wrongly_fits: bool | None  # None if no failing capacity was measured


def check(binary: str, model: Path, flags: list[str]) -> dict[str, Any]:
    command = [binary, "check", str(model), *flags, "--no-remedies", "--format", "json"]
    done = subprocess.run(command, capture_output=True, check=False)
    report: dict[str, Any] = json.loads(done.stdout or "{}")
    return report if report.get("verdict") != "unknown" else {}


def null_device_case(binary: str, model: Path, row: dict[str, str]) -> Case:
    flags = [*row["flags"].split(), *NULL_DEVICE]
    peak = check(binary, model, [*flags, "--memory", "1024GiB"]).get("peak", {})
    errors = {field: peak[field] / int(row[field]) - 1 for field in ("allocated", "reserved") if peak}
    wrongly_fits = None
    if row["fails_in"]:
        wrongly_fits = check(binary, model, [*flags, "--memory", row["fails_in"]]).get("verdict") == "fits"
    use = "inference" if "infer" in flags else STYLES[model.suffixes[-2][1:]]
    return Case(f"{row['group']}, {use}", f"{model.name} {row['flags']}", errors, wrongly_fits)


def percentiles(errors: list[float]) -> str:
    sizes = sorted(map(abs, errors))
    return f"{statistics.median(sizes):.1%} / {sizes[int(0.9 * len(sizes))]:.1%}"


def print_null_device(cases: list[Case], worst: int) -> None:
    groups = defaultdict(list)
    for case in cases:
        groups[case.group].append(case)
    print("| Networks, file | Runs | No answer | `allocated` | `reserved` | Worst underestimate | Wrong `fits` |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name, group in sorted(groups.items()):
        allocated, reserved = ([c.errors[field] for c in group if c.errors] for field in ("allocated", "reserved"))
        verdicts = [case.wrongly_fits for case in group if case.wrongly_fits is not None]
        wrong = f"{sum(verdicts)} of {len(verdicts)}" if verdicts else ""
        figures = [percentiles(allocated), percentiles(reserved), f"{max(0, -min(allocated)):.1%}", wrong]
        print("|", " | ".join([name, str(len(group)), str(len(group) - len(allocated)), *figures]), "|")
    for case in sorted(cases, key=lambda case: -abs(case.errors.get("allocated", 1e9)))[:worst]:
        print(f"{case.errors.get('allocated', float('inf')):+.1%} {case.what}")
    for case in cases:
        if case.wrongly_fits:
            print("wrong fits:", case.what)


def print_real_cards(binary: str) -> None:
    errors, verdicts = defaultdict(list), defaultdict(list)
    for row in read(DATA / "real-cards.csv"):
        report = check(binary, DATA / row["model"], row["flags"].split())
        verdicts[row["source"], row["outcome"]].append(report["verdict"])
        if row["outcome"] == "ran" and row["bytes"]:
            errors[row["source"]].append(report["peak"][row["field"]] / int(row["bytes"]) - 1)
    print_errors("Source", errors)
    for (source, outcome), called in verdicts.items():
        print(f"{source}, {outcome}:", {verdict: called.count(verdict) for verdict in sorted(set(called))})


def print_releases(binary: str) -> None:
    errors = defaultdict(list)
    for row in read(DATA / "releases.csv"):
        flags = row["flags"].split()
        peak = check(binary, ROOT / row["model"], [*flags, *NULL_DEVICE, "--memory", "1024GiB"])["peak"]
        errors[flags[flags.index("--framework-version") + 1]].append(peak["allocated"] / int(row["allocated"]) - 1)
    print_errors("PyTorch", errors)


def print_h100(binary: str, models: Path, worst: int) -> None:
    errors, runs = defaultdict(list), []
    for row in read(DATA / "h100/peaks.csv") + read(DATA / "h100/benchmark.csv"):
        flags = [*row["flags"].split(), "--gpu", "h100", "--framework-version", "2.11"]
        peak = check(binary, models / f"{row['model']}.legacy.onnx", flags).get("peak")
        if not peak:
            print("no answer:", row["model"], row["flags"])
            continue
        use = "Inference" if "infer" in flags else "`cudnn.benchmark`" if "--cudnn-benchmark" in flags else "Training"
        error = peak["allocated"] / int(row["steady_allocated"]) - 1
        errors[f"{use}: `allocated`"].append(error)
        errors[f"{use}: `reserved`"].append(peak["reserved"] / int(row["reserved"]) - 1)
        runs.append((error, f"{row['model']} {row['flags']}"))
    print_errors("On an H100", dict(sorted(errors.items())))
    for error, what in sorted(runs)[:worst]:
        print(f"{error:+.1%} {what}")


def print_errors(heading: str, errors: dict[str, list[float]]) -> None:
    print(f"\n| {heading} | Runs | Error | Worst underestimate |\n| --- | --- | --- | --- |")
    for name, values in errors.items():
        print(f"| {name} | {len(values)} | {percentiles(values)} | {max(0, -min(values)):.1%} |")


def read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("models", type=Path, nargs="?")
    parser.add_argument("peaks", type=Path, nargs="?")
    parser.add_argument("--worst", type=int, default=0, help="also list this many of the worst runs")
    args = parser.parse_args()
    if args.peaks:
        runs = [(args.models / f"{row['model']}.{style}.onnx", row) for row in read(args.peaks) for style in STYLES]
        with ThreadPoolExecutor(2) as pool:
            cases = pool.map(lambda run: null_device_case(args.binary, *run), (run for run in runs if run[0].exists()))
            print_null_device(list(cases), args.worst)
    if args.models:
        print_h100(args.binary, args.models, args.worst)
    print_releases(args.binary)
    print_real_cards(args.binary)


if __name__ == "__main__":
    main()
