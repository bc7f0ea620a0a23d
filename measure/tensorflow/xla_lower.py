"""Writes the program that TensorFlow hands to XLA for each row of xla.csv, as StableHLO. xla_assign.py compiles them."""

import argparse
import csv
from pathlib import Path
from typing import Any

from runs import build, parse_flags, program_name, step_of
from zoo import load_keras


def lower(keras: Any, name: str, flags: str) -> str:
    import tensorflow as tf

    keras.backend.clear_session()
    run = parse_flags(flags)
    model, specs = build(keras, name, run)
    function = tf.function(step_of(model), autograph=False, jit_compile=True)
    data = [tf.zeros(spec.shape, spec.dtype) for spec in specs]
    text = function.experimental_get_compiler_ir(*data)(stage="stablehlo")
    # The GPU plugin takes pure StableHLO. A conversion to the same type stands for a copy, which XLA adds anew.
    return str(text).replace("= mhlo.copy ", "= stablehlo.convert ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("folder", type=Path, help="programs that are in it already are not written again")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    keras = load_keras(3)
    for row in csv.DictReader(args.table.read_text().splitlines()):
        path = args.folder / f"{program_name(row['model'], row['flags'])}.mlir"
        if not path.exists():
            path.write_text(lower(keras, row["model"], row["flags"]))
            print(path.name, flush=True)


if __name__ == "__main__":
    main()
