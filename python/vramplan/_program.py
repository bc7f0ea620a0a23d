"""Finds and runs the `vramplan` program."""

from __future__ import annotations

import functools
import json
import os
import re
import subprocess
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from ._errors import Error

SCHEMA_VERSION = 1
NAME = "vramplan.exe" if os.name == "nt" else "vramplan"


@functools.cache
def find() -> str:
    """The program that was installed with this package, and not another version that is on the PATH."""
    recorded = [Path(str(file.locate())) for file in metadata.files("vramplan") or [] if file.name == NAME]
    # `pip install --target` records a path that it then moves.
    for path in [*recorded, Path(__file__).parent.parent / "bin" / NAME]:
        if path.is_file():
            return str(path.resolve())
    raise Error("the vramplan program is missing from this installation; reinstall the package")


def ask(words: Sequence[str], *, folder: Path | None = None, stdin: bytes = b"") -> dict[str, Any]:
    """Runs a command for its JSON document, which it prints whatever the verdict."""
    command = [find(), words[0], "--format=json", *words[1:]]
    environment = {name: value for name, value in os.environ.items() if name != "CLICOLOR_FORCE"}
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, cwd=folder, env=environment)
    except (OSError, ValueError) as error:
        raise Error(f"cannot run {command[0]}: {error}") from error
    if not done.stdout or done.returncode not in (0, 1, 2):
        raise Error(_complaint(done.stderr.decode(errors="replace")) or f"vramplan ended with status {done.returncode}")
    document: dict[str, Any] = json.loads(done.stdout)
    if document["schema_version"] != SCHEMA_VERSION:
        raise Error(f"{command[0]} is of another version than the package; reinstall it")
    return document


def _complaint(stderr: str) -> str:
    """The program's error, without the advice on how to type a command."""
    message = re.split(r"\n+(?:Usage:|For more information)", stderr)[0]
    return message.strip().removeprefix("error: ")
