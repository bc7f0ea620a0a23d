"""Runs first in every Python process of the command, from a `sitecustomize` that `vramplan` puts on the path."""

from __future__ import annotations

import atexit
import importlib.machinery
import importlib.util
import os
import random
import sys
from typing import Any

from . import data, keras, settings
from .cards import MOST_CARDS, Cards
from .integrations import services
from .nvidia import nvml
from .patching import after_import
from .sandbox import caches, files, large_files, lifeline, native_files, network, programs, renames, terminal
from .schedule.probes import Probes

OLDEST_PYTORCH = (2, 6)
VARIABLES = {
    # TorchScript would go round the recorder.
    "PYTORCH_JIT": "0",
    # Idle threads would spin, and take the cores from the recordings beside this one.
    "OMP_WAIT_POLICY": "PASSIVE",
}


def start() -> None:
    _leave_if_another_rank()
    _settle_in_sandbox()
    nvml.install()
    data.install()
    os.environ.update(VARIABLES)
    # Two recordings of one program should agree, whatever it shuffles.
    random.seed(0)
    after_import("numpy.random", lambda module: module.seed(0))
    probes = Probes()
    probes.install()
    after_import("torch", lambda torch: _install_card(torch, probes))
    keras.install(probes)
    settings.hand_back("python", sys.executable)
    atexit.register(settings.hand_back, "exit", "")
    _run_own_sitecustomize()


def _leave_if_another_rank() -> None:
    """Only rank 0 is run. One that a script or a launcher has started all the same need not even import PyTorch."""
    rank, ranks = (os.environ.get(name, "") for name in ("LOCAL_RANK", "WORLD_SIZE"))
    if rank.isdecimal() and ranks.isdecimal() and 0 < int(rank) < int(ranks):
        settings.hand_back("other-rank", rank)
        os._exit(0)


def _settle_in_sandbox() -> None:
    lifeline.hold()
    if settings.FLOOR == "overlay":
        renames.install()
    else:
        files.contain()
        native_files.contain()
    large_files.install()
    caches.keep_bytecode()
    programs.install()
    terminal.install()
    if "network" not in settings.ALLOWED:
        network.install()
        services.install()


def _install_card(torch: Any, probes: Probes) -> None:
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < OLDEST_PYTORCH:
        oldest = ".".join(map(str, OLDEST_PYTORCH))
        lifeline.refuse(f"recording needs PyTorch {oldest} or later, and {sys.executable} has {torch.__version__}")
    from .integrations import lightning, nnunet, ultralytics
    from .ledger import Ledger
    from .torch import compile, device, distributed, exporters, torchscript, watch, what_if

    torch.manual_seed(0)
    machine = device.install(Ledger(MOST_CARDS), Cards())
    watching = watch.install(machine, probes)
    what_if.install(machine, watching)
    compile.install(machine, watching)
    distributed.install(machine)
    exporters.install()
    torchscript.install()
    lightning.install(machine.cards)
    nnunet.install(probes.here)
    ultralytics.install(machine.cards)
    settings.hand_back("torch", "")


def _run_own_sitecustomize() -> None:
    """Ours hides the one that the interpreter would have run."""
    others = [path for path in sys.path if path != settings.GIVEN]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        try:
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
        except Exception as error:
            print(f"Error in sitecustomize: {error!r}", file=sys.stderr)
