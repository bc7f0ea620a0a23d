"""Finds and runs the `vramplan` program."""

from __future__ import annotations

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import deque
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from ._errors import Error

SCHEMA_VERSION = 1
MOST_LINES_KEPT = 200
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


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "CLICOLOR_FORCE"}


def _run_aloud(command: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
    """Passes standard error on as it comes, which in a notebook is not the process's own. Keeps only the failure."""
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, env=_environment()) as process:
            last: deque[bytes] = deque(maxlen=MOST_LINES_KEPT)
            try:
                for line in process.stderr or ():
                    sys.stderr.write(line.decode(errors="replace"))
                    last.append(line)
            except BaseException:
                # Asked, it ends the recorded program and clears up.
                process.terminate()
                raise
        output.seek(0)
        before, _, error = (b"\n" + b"".join(last)).rpartition(b"\nerror: ")
        traceback = (
            before[before.rfind(b"Traceback (") :] if b"Traceback (" in before and b"traceback" in error else b""
        )
        return subprocess.CompletedProcess(command, process.returncode, output.read(), error + traceback)


def record(words: Sequence[str]) -> None:
    done = _run_aloud([find(), *words])
    if done.returncode:
        raise Error(_complaint(done.stderr.decode(errors="replace")))


def ask(
    words: Sequence[str], *, folder: Path | None = None, stdin: bytes = b"", is_recording: bool = False
) -> dict[str, Any]:
    """Runs a command for its JSON document, which it prints whatever the verdict."""
    command = [find(), words[0], "--format=json", *words[1:]]
    try:
        if is_recording:
            done = _run_aloud(command)
        else:
            done = subprocess.run(command, input=stdin, capture_output=True, cwd=folder, env=_environment())
    except (OSError, ValueError) as error:
        raise Error(f"cannot run {command[0]}: {error}") from error
    if not done.stdout or done.returncode not in (0, 1, 2):
        raise Error(_complaint(done.stderr.decode(errors="replace")) or f"vramplan ended with status {done.returncode}")
    document: dict[str, Any] = json.loads(done.stdout)
    if document["schema_version"] != SCHEMA_VERSION:
        raise Error(f"{command[0]} is of another version than the package; reinstall it")
    for warning in document.get("check", document).get("warnings", []):
        warnings.warn(warning, stacklevel=4)
    return document


def _complaint(stderr: str) -> str:
    """The program's error, without the advice on how to type a command."""
    message = re.split(r"\n+(?:Usage:|For more information)", stderr)[0]
    return message.strip().removeprefix("error: ")
