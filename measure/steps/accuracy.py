"""Records whole training scripts, and prints the table of docs/recording.md.

usage: python accuracy.py BINARY

cases.csv, beside the scripts, holds their peaks on the null device. A script that reads values ran there with those
computed on the CPU from made-up activations.
"""

import csv
import json
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "tests/data/steps"
NULL_DEVICE = "--gpu rtx3090 --memory 1024GiB --conv-workspace none --format json"

print("| Script | Allocated | Error |\n| --- | ---: | ---: |")
for case in csv.DictReader((SCRIPTS / "cases.csv").read_text().splitlines()):
    program = [sys.executable, str(SCRIPTS / case["script"]), *case["args"].split()]
    answer = subprocess.check_output(
        [sys.argv[1], "check", *NULL_DEVICE.split(), "--", *program], stderr=subprocess.DEVNULL
    )
    measured, predicted = int(case["allocated"]), json.loads(answer)["peak"]["allocated"]
    print(
        f"| `{case['script']} {case['args']}` | {measured / 2**30:.2f} GiB | {predicted / measured - 1:+.1%} |",
        flush=True,
    )
