"""Records whole training scripts, and prints the table of docs/recording.md.

usage: python accuracy.py BINARY [--h100]

cases.csv, beside the scripts, holds their peaks on the null device. A script that reads values ran there with those
computed on the CPU from made-up activations. With --h100, the truth is their peaks on that card.
"""

import csv
import json
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "tests/data/steps"
NULL_DEVICE = "--gpu rtx3090 --memory 1024GiB --conv-workspace none --format json"
H100 = "--gpu h100 --format json"

truth, flags = SCRIPTS / "cases.csv", NULL_DEVICE
if "--h100" in sys.argv[2:]:
    truth, flags = SCRIPTS.parent / "accuracy/h100/steps.csv", H100

print("| Script | Allocated | Error |\n| --- | ---: | ---: |")
for case in csv.DictReader(truth.read_text().splitlines()):
    program = [sys.executable, str(SCRIPTS / case["script"]), *case["args"].split()]
    answer = subprocess.check_output([sys.argv[1], "check", *flags.split(), "--", *program], stderr=subprocess.DEVNULL)
    measured, predicted = int(case["allocated"]), json.loads(answer)["peak"]["allocated"]
    print(
        f"| `{case['script']} {case['args']}` | {measured / 2**30:.2f} GiB | {predicted / measured - 1:+.1%} |",
        flush=True,
    )
