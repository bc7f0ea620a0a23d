"""Ends this process when the recording is over, however it left the command's process group."""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
import time
from typing import NoReturn

from .. import settings

POLL_SECONDS = 0.2
_stat = os.stat


def hold() -> None:
    _start_watching()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_start_watching)


def _start_watching() -> None:
    # Unlike `threading`, this thread is not among those that the program can list or wait for.
    _thread.start_new_thread(_watch, ())


def _watch() -> None:
    settings_file = os.path.join(settings.FOLDER, "settings.json")
    while True:
        time.sleep(POLL_SECONDS)
        try:
            _stat(settings_file)
            if os.name == "posix":
                os.kill(settings.SUPERVISOR, 0)
        except (FileNotFoundError, ProcessLookupError):
            os._exit(1)


def stop() -> NoReturn:
    """Has `vramplan` end the whole command. No `finally` block runs, so none can save or upload anything."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    settings.hand_back("stop", "")
    # Exiting would let a launcher or a shell script go on to its next command.
    while True:
        time.sleep(POLL_SECONDS)


def refuse(reason: str) -> NoReturn:
    settings.hand_back("refusal", reason)
    stop()
