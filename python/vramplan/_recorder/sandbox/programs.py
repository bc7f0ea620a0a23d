"""Other programs cannot be contained, so only Python and a few that just answer a question are started."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from typing import Any

from .. import settings
from ..patching import after_import, around
from . import tell_once

ONLY_READ = frozenset(
    "cat df du echo file ffprobe free getconf grep head hostname id ldconfig ldd ls lscpu nproc nvidia-smi ps pwd "
    "sleep sysctl tail uname ver wc which whoami".split()
)
GIT_QUESTIONS = frozenset("describe diff diff-index log ls-files rev-list rev-parse show status version".split())
# PyTorch's own helper for the shared memory of the loaders' workers.
HELPERS = frozenset({"torch_shm_manager"})
SHELL_SYNTAX = re.compile(r"[>;&|`\n]|\$\(")
DO_NOTHING = [sys.executable, "-S", "-c", "pass"]


def _is_python(words: list[str]) -> bool:
    if re.fullmatch(r"python[\d.]*t?(\.exe)?", os.path.basename(words[0])):
        return not _ignores_environment(words)
    with open(shutil.which(words[0]) or words[0], "rb") as program:
        first_line = program.readline(256)
    return first_line.startswith(b"#!") and b"python" in first_line


def _ignores_environment(words: list[str]) -> bool:
    for word in words[1:]:
        if not word.startswith("-") or word in ("-c", "-m"):
            break
        if re.fullmatch(r"-[bBdiOPqsuvx]*[EIS]\w*", word):
            return True
    return False


def _git_command(words: list[str]) -> str | None:
    arguments = (word for before, word in zip(words, words[1:]) if before not in ("-C", "-c"))
    return next((word for word in arguments if not word.startswith("-")), None)


def _may_run(command: Any, shell: bool) -> bool:
    words = [os.fsdecode(word) for word in ([command] if isinstance(command, (str, bytes, os.PathLike)) else command)]
    if shell and words:
        line = re.sub(r"\d?>\s*(/dev/null|&\d)", "", words[0])
        words = [] if SHELL_SYNTAX.search(line) else shlex.split(line)
    if not words:
        return False
    name = os.path.basename(words[0]).removesuffix(".exe")
    is_question = words[1:] == ["--version"] or (name == "git" and _git_command(words) in GIT_QUESTIONS)
    # One that is not installed should fail as it always does.
    is_missing = not shell and not os.path.dirname(words[0]) and shutil.which(words[0]) is None
    if name in ONLY_READ or name in HELPERS or is_question or is_missing:
        return True
    try:
        return _is_python(words)
    except OSError:
        return False


def _skip(command: Any) -> None:
    text = command if isinstance(command, str) else " ".join(map(os.fsdecode, command))
    tell_once(f"did not run {text[:100]!r}, which could change files; `--allow programs` lets it run")


def _with_recorder(environment: Any) -> dict[Any, Any]:
    """A Python that is started with an environment of its own must still be contained."""
    folder = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    path = os.pathsep.join(dict.fromkeys([folder, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]))
    return {**environment, "PYTHONPATH": path, "VRAMPLAN_RECORDER": settings.FOLDER, "CUDA_VISIBLE_DEVICES": ""}


def _guard_subprocess(subprocess: Any) -> None:
    @around(subprocess.Popen, "__init__")
    def start(original: Any, process: Any, args: Any, *rest: Any, **options: Any) -> None:
        if not _may_run(args, options.get("shell", False)):
            _skip(os.fspath(args) if isinstance(args, os.PathLike) else args)
            args, options = DO_NOTHING, {**options, "shell": False}
            options.pop("executable", None)
        options["env"] = _with_recorder(os.environ if options.get("env") is None else options["env"])
        original(process, args, *rest, **options)


def contain() -> None:
    after_import("subprocess", _guard_subprocess)

    @around(os, "system")
    def system(original: Any, command: Any) -> int:
        if _may_run(command, shell=True):
            return int(original(command))
        _skip(os.fsdecode(command))
        return 0
