"""Tells a download from a request that reports something. A health check's ping is a bare GET too."""

from __future__ import annotations

import re
import sys
from types import FrameType
from urllib.parse import urlsplit

DOWNLOADERS = (
    "datasets.download",
    "datasets.utils.file_utils",
    "gdown",
    "huggingface_hub",
    "keras.src.utils.file_utils",
    "monai.apps.utils",
    "pooch",
    "torch.hub",
    "torchvision.datasets.utils",
    "ultralytics.utils.downloads",
    "wget",
)
"""Modules whose GETs only fetch."""
FILE_ENDINGS = tuple(
    f".{ending}"
    for ending in """bin ckpt h5 hdf5 keras mat model npy npz onnx pb pdparams pickle pkl pt pth pyth safetensors t7
    weights 7z bz2 gz rar tar tgz xz zip zst cfg csv json names parquet py toml tsv ttf txt xml yaml yml bmp gif jpeg jpg
    mp4 nii png tif tiff webp""".split()
)
FILE_FOLDERS = frozenset("checkpoint checkpoints download downloads models pretrained resolve weights".split())
STORAGE_PARAMETERS = ("dl", "download", "expires", "export", "key-pair-id", "policy", "raw", "rlkey", "signature")
STORAGE_PREFIXES = ("response-content-", "x-amz-", "x-goog-", "awsaccesskeyid")
"""What a link to a file carries in its query: a signature, or the wish for the file and not its page."""
RELEASE_LISTING = re.compile(r"https://api\.github\.com/repos/[\w.-]+/[\w.-]+/releases/(latest|tags/[\w.-]+)")
"""Programs ask it which files of weights there are."""


def is_download(method: str, url: str, has_body: bool) -> bool:
    address = urlsplit(url)
    if method == "POST":
        # The Hugging Face Hub takes this one question by POST.
        return "/paths-info/" in address.path and _is_called_by_downloader()
    if method not in ("GET", "HEAD") or has_body:
        return False
    return names_a_file(url) or bool(RELEASE_LISTING.fullmatch(url.replace(":443/", "/"))) or _is_called_by_downloader()


def names_a_file(url: str) -> bool:
    address = urlsplit(url.lower())
    names = [parameter.partition("=")[0] for parameter in address.query.split("&") if parameter]
    if not all(name in STORAGE_PARAMETERS or name.startswith(STORAGE_PREFIXES) for name in names):
        return False
    return address.path.endswith(FILE_ENDINGS) or not FILE_FOLDERS.isdisjoint(address.path.split("/"))


def _is_called_by_downloader() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        if any(module.startswith(f"{name}.") for name in DOWNLOADERS):
            return True
        if (module, frame.f_code.co_name) == ("urllib.request.", "urlretrieve"):
            return True
        # Code that a downloader imports and runs, as `torch.hub.load` does, is on its own.
        if frame.f_code.co_name == "<module>":
            return False
        frame = frame.f_back
    return False
