"""Stand-ins for torchvision's well-known data sets where they are missing, and a note of any other data that is."""

from __future__ import annotations

from types import ModuleType

from ..patching import after_import
from . import missing


def _install_stand_ins(datasets: ModuleType) -> None:
    from . import arrays, cityscapes, coco, folders, voc

    for kind in (arrays, cityscapes, coco, folders, voc):
        kind.install()


def _install_weights(_: ModuleType) -> None:
    from . import weights

    weights.install()


def install() -> None:
    missing.install()
    after_import("torchvision.datasets", _install_stand_ins)
    after_import("torch", _install_weights)
