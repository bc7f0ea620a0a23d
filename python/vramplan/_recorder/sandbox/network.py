"""Turns experiment trackers off, and refuses requests that send something. Downloads still work."""

from __future__ import annotations

import errno
import os
from typing import Any

from .. import settings
from ..patching import after_import, around, returning
from . import tell_once

TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
SENDING = (b"POST ", b"PUT ", b"PATCH ", b"DELETE ", b"mail FROM:", b"MAIL FROM:")


def _guard(owner: Any, *methods: str) -> None:
    """Every HTTP/1 client, and `smtplib`, starts a write with its verb."""
    for method in methods:

        @around(owner, method)
        def send(original: Any, connection: Any, data: Any, *args: Any) -> Any:
            if bytes(data[:16]).startswith(SENDING):
                tell_once("refused a request that would send data; `--allow network` lets it through")
                raise ConnectionRefusedError(errno.ECONNREFUSED, "vramplan keeps a recorded program from sending data")
            return original(connection, data, *args)


def _guard_tls(ssl: Any) -> None:
    _guard(ssl.SSLSocket, "send", "write")
    _guard(ssl.SSLObject, "write")


def _disable_wandb(wandb: Any) -> None:
    """Its client is a native program, and an argument overrules the variable."""
    wandb.login = returning(True)

    @around(wandb, "init")
    def init(original: Any, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **{**kwargs, "mode": "disabled"})


def _keep_mlflow_local(utils: Any) -> None:
    """Its client would retry a refused request for minutes, and then fail."""
    utils.set_tracking_uri = returning(None)
    utils._resolve_tracking_uri = returning(os.environ["MLFLOW_TRACKING_URI"])


def contain() -> None:
    os.environ.update(TRACKERS_OFF, MLFLOW_TRACKING_URI="sqlite:///" + os.path.join(settings.FOLDER, "mlflow.db"))
    after_import("socket", lambda socket: _guard(socket.socket, "send", "sendall"))
    after_import("ssl", _guard_tls)
    after_import("wandb", _disable_wandb)
    after_import("mlflow.tracking._tracking_service.utils", _keep_mlflow_local)
