"""Prints what programs can rely on in a build: its flags, their values, exit codes and JSON fields.

usage: python measure/interface.py BINARY > tests/data/released/COMMIT/interface.json
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
SAMPLES = [
    "check models/unet.onnx --gpu rtx3070 --batch 2 --size 1024",
    "check models/unet.onnx --gpu none --size 256",
    "check models/keras_unet.onnx --gpu t4 --size 256",
    "batch models/unet.onnx --gpu t4 --size 512 --target-batch 64",
    "batch models/unet.onnx --gpu t4,rtx4090 --size 512",
    "size models/unet.onnx --gpu rtx3070 --batch 4",
    "sweep models/unet.onnx --gpu rtx3070 --batch 1,4 --size 250,512",
    "tensors models/unet.onnx --gpu t4 --size 256 --by block",
    "shapes models/unet.onnx --size 256",
    "explain tests/data/explain/pytorch.log",
    "explain tests/data/explain/tensorflow.log --model models/keras_unet.onnx",
    "gpus t4",
    "gate tests/data/released/4bcc5c5/vramplan.yaml",
    "diff tests/data/tensorflow/atrous_net.onnx tests/data/tensorflow/unet_bn.onnx --gpu t4 --size 128 --max-growth 5%",
]


def run(*args: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([Path(sys.argv[1]).resolve(), *args], cwd=ROOT, capture_output=True, text=True)


def flags(command: str) -> dict[str, list[str]]:
    """Each flag, with the values that it takes if it has a list of them."""
    found = {}
    for entry in re.split(r"\n(?= +(?:-\w, )?--[a-z])", run(command, "-h").stdout.split("\nExamples:")[0])[1:]:
        values = re.search(r"\[possible values: ([^\]]*)\]", " ".join(entry.split()))
        found[re.findall(r"--[\w-]+", entry)[0]] = values[1].split(", ") if values else []
    return found


def fields(value: object, path: str = "") -> Iterator[str]:
    """The path and the type of each value that is not null."""
    if isinstance(value, dict):
        for name, part in value.items():
            yield from fields(part, f"{path}.{name}")
    elif isinstance(value, list):
        for part in value:
            yield from fields(part, f"{path}[]")
    elif value is not None:
        yield f"{path} {'boolean' if isinstance(value, bool) else 'string' if isinstance(value, str) else 'number'}"


def sample(command: str) -> dict[str, object]:
    ran = run(*command.split(), "--format", "json")
    return {"command": command, "exit": ran.returncode, "fields": sorted(set(fields(json.loads(ran.stdout))))}


def main() -> None:
    listed = run("-h").stdout.split("Commands:")[1].split("Options:")[0]
    commands = [name for name in re.findall(r"^  (\w+)", listed, re.MULTILINE) if name != "help"]
    interface = {"flags": {name: flags(name) for name in commands}, "samples": [sample(each) for each in SAMPLES]}
    print(json.dumps(interface, indent=1))


if __name__ == "__main__":
    main()
