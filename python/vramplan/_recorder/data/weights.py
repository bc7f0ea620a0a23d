"""Pretrained weights that `torch.hub` cannot download. The pretend card reads no weight's values."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

import torch.utils.model_zoo
from torch import nn

from ..patching import around
from ..sandbox import tell_once


class _OutOfReach(dict[str, object]):
    """Stands for a state dict. A network that loads it keeps the weights that it has."""


def install() -> None:
    @around(torch.hub, "load_state_dict_from_url")
    def fetch(original: Callable[..., object], url: str, *args: object, **kwargs: object) -> object:
        try:
            return original(url, *args, **kwargs)
        except OSError as error:
            # Weights that are loaded straight onto the card take room there, and their size is not known.
            if "cuda" in str([*args[1:2], kwargs.get("map_location")]):
                raise
            name = os.path.basename(urlsplit(url).path)
            tell_once(f"cannot download {name} ({error}), so the network keeps its random weights")
            return _OutOfReach()

    # `torch.utils.model_zoo.load_url` is the older name.
    torch.utils.model_zoo.load_url = torch.hub.load_state_dict_from_url

    @around(nn.Module, "load_state_dict")
    def load(
        original: Callable[..., object],
        module: nn.Module,
        state_dict: Mapping[str, object],
        *args: object,
        **kwargs: object,
    ) -> object:
        return original(
            module, module.state_dict() if isinstance(state_dict, _OutOfReach) else state_dict, *args, **kwargs
        )
