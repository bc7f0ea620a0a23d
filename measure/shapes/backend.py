"""Compares `vramplan shapes` with the true results of ONNX's own tests of single operators.

usage: python backend.py BINARY     (needs the onnx package)
"""

import collections
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

# Inputs this small are axes, sizes and scales, which a real model stores as constants.
MOST_CONSTANT_ELEMENTS = 16


def without_stored_shapes(case: Any) -> Any:
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for value, given in zip(list(model.graph.input), case.data_sets[0][0]):
        if given.size <= MOST_CONSTANT_ELEMENTS and given.ndim <= 1:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(given), value.name))
            model.graph.input.remove(value)
    for value in model.graph.output:
        value.ClearField("type")
    model.graph.ClearField("value_info")
    return model


def outcome(binary: str, case: Any, path: Path) -> str:
    onnx.save(without_stored_shapes(case), path)
    printed = subprocess.run([binary, "shapes", str(path), "--format", "json"], capture_output=True).stdout
    found = {tensor["name"]: tensor["shape"] for tensor in json.loads(printed or "{}").get("tensors", [])}
    pairs = [
        (found.get(value.name), list(true.shape)) for value, true in zip(case.model.graph.output, case.data_sets[0][1])
    ]
    if any(ours not in (None, true) for ours, true in pairs):
        return "wrong"
    return "right" if all(ours is not None for ours, _ in pairs) else "no answer"


def main() -> None:
    warnings.simplefilter("ignore")
    names = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for case in collect_testcases(None):
            inputs, outputs = case.data_sets[0]
            # An expanded case repeats another as a graph of simpler operators.
            if "_expanded" not in case.name and all(
                isinstance(each, (np.ndarray, np.generic)) for each in [*inputs, *outputs]
            ):
                names[outcome(sys.argv[1], case, Path(scratch, "case.onnx"))].append(case.name)
    print(
        f"onnx {onnx.__version__}:", ", ".join(f"{len(names[kind])} {kind}" for kind in ("right", "no answer", "wrong"))
    )
    for kind in ("wrong", "no answer"):
        print(f"{kind}:", *names[kind])


if __name__ == "__main__":
    main()
