"""Hooks on PyTorch, which tell the schedule where the program is and carry out what it decides."""

from __future__ import annotations

from typing import NamedTuple

from ... import settings
from ...schedule.clock import Options
from ...schedule.probes import Probes
from ...schedule.progress import Progress
from ..device import Device
from . import schedulers, thresholds
from .advice import Advice
from .ending import Ending
from .loaders import Loaders
from .modules import Modules
from .networks import Networks
from .phases import Phases
from .updates import Updates


class Watch(NamedTuple):
    progress: Progress
    networks: Networks
    modules: Modules
    phases: Phases
    loaders: Loaders
    ending: Ending


def install(device: Device, probes: Probes) -> Watch:
    progress = Progress(device.ledger, probes, Options(settings.LEAST_STEPS, settings.LEFT_ALONE))
    networks, phases = Networks(), Phases()
    updates = Updates(progress, networks, phases)

    def before_work() -> None:
        updates.end_update_by_hand()
        ending.stop_if_due()

    loaders = Loaders(progress, networks, phases, before_work)
    advice = Advice(progress, networks, loaders)
    ending = Ending(progress, networks, updates, advice)
    phases.on_first_use, device.ledger.give_up = ending.expect, ending.give_up
    device.ledger.describe, device.ledger.on_write = phases.describe, updates.on_write
    updates.install(ending.stop_if_due)
    modules = Modules(device, progress, networks, phases, before_work)
    modules.install()
    device.on_made_up_read = probes.metrics.note_read
    thresholds.install(device, progress.clock)
    schedulers.install(probes.here)
    ending.install()
    loaders.install()
    advice.install()
    return Watch(progress, networks, modules, phases, loaders, ending)
