"""Opens what Keras and TensorFlow save: a .keras file, an .h5 file, or a SavedModel folder.

A file may be a stranger's, so none of the Python code that it can hold is ever run.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import sys
import zipfile
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from .._errors import Error, ExportError
from .._options import flags
from . import Graph, first_line, graph_of, require

HOW_TO_TRUST = "if you trust the file, load it yourself and give the model to vramplan.check"
SAVED_CONFIG = "keras_metadata.pb"


def is_saved_model(path: Path) -> bool:
    if path.is_dir():
        return (path / "saved_model.pb").is_file()
    return path.suffix.lower() in (".keras", ".h5", ".hdf5") and path.is_file()


def export(path: Path, given: dict[str, Any]) -> Graph:
    if not any(map(importlib.util.find_spec, ("keras", "tf_keras"))):
        raise ExportError(f"reading {path} needs Keras: pip install tensorflow 'vramplan[keras]'")
    require("onnx", "keras")
    try:
        graph = _from_folder(path, given) if path.is_dir() else _from_file(path, given)
    except Error:
        raise
    except Exception as error:  # Keras raises errors of every kind for a file that it cannot load.
        raise ExportError(f"cannot load {path}: {first_line(error)}") from error
    graph.name = path.resolve().stem
    return graph


def _from_file(path: Path, given: dict[str, Any]) -> Graph:
    version, configs = _read_archive(path) if path.suffix.lower() == ".keras" else _read_hdf5(path)
    _refuse_code(path, configs)
    keras = _keras(version)
    with _on_the_cpu():
        model = keras.models.load_model(str(path), safe_mode=True)
    graph = graph_of(model, given, None, None)
    # Loading keeps the `jit_compile` of a .keras file. An .h5 file has none, and takes the machine's.
    compiled = configs[0].get("compile_config") or {}
    return Graph(
        graph.name, graph.onnx, {**graph.options, "keras": version, "no_xla": compiled.get("jit_compile") is False}
    )


def _read_archive(path: Path) -> tuple[int, list[Any]]:
    if not zipfile.is_zipfile(path):
        return _read_hdf5(path)  # Before 2.13, Keras wrote HDF5 under any name.
    with zipfile.ZipFile(path) as archive:
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        return int(version[0]), [json.loads(archive.read("config.json"))]


def _read_hdf5(path: Path) -> tuple[int, list[Any]]:
    import h5py

    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ExportError(f"{path} holds weights but no model; build the model and give it to vramplan.check")
        version = file.attrs.get("keras_version", "2")
        configs = [json.loads(file.attrs[name]) for name in ("model_config", "training_config") if name in file.attrs]
    return max(2, int((version.decode() if isinstance(version, bytes) else version)[0])), configs


def _from_folder(path: Path, given: dict[str, Any]) -> Graph:
    """Keras 2 stores the layers beside the graph. Without them there is only the graph that serves."""
    if model := _rebuilt(path):
        graph = graph_of(model, given, None, None)
        return Graph(graph.name, graph.onnx, {**graph.options, "keras": 2})
    from . import keras_converted

    return Graph(path.name, keras_converted.of_saved_model(path), {})


def _rebuilt(path: Path) -> Any:
    """The model of a Keras 2 SavedModel from its settings, or None if it needs the user's own classes."""
    if not (path / SAVED_CONFIG).is_file() or not importlib.util.find_spec("tf_keras"):
        return None
    keras = _keras(2)
    nodes = importlib.import_module("tf_keras.protobuf.saved_metadata_pb2").SavedMetadata
    root = nodes.FromString((path / SAVED_CONFIG).read_bytes()).nodes[0].metadata
    if any(_code_in(json.loads(root))):
        return None
    settings = importlib.import_module("tf_keras.src.saving.legacy.saved_model.json_utils").decode(root)
    with _on_the_cpu(), suppress(KeyError, TypeError, ValueError):
        model = keras.models.model_from_config(settings["model_config"])
        if training := settings.get("training_config"):
            saving = importlib.import_module("tf_keras.src.saving.legacy.saving_utils")
            model.compile(**saving.compile_args_from_training_config({**training, "metrics": None}))
        return model
    return None


def _refuse_code(path: Path, configs: list[Any]) -> None:
    """Keras 2 has no safe mode for HDF5, so the settings are searched before any version of Keras sees them."""
    if name := next(_code_in(configs), None):
        raise ExportError(
            f"Keras's safe mode refuses {path}, as its layer '{name}' holds Python code that loading would run; "
            + HOW_TO_TRUST
        )


def _code_in(config: Any, layer: str = "?") -> Iterator[str]:
    """The names of the layers that hold bytecode."""
    if isinstance(config, dict):
        layer = str(config.get("name", layer))
        is_legacy = "lambda" in (config.get("function_type"), config.get("output_shape_type"))
        if is_legacy or config.get("class_name") == "__lambda__":
            yield layer
    for part in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from _code_in(part, layer)


def _keras(version: int) -> Any:
    """Keras 3 loads most files of Keras 2, and before TensorFlow 2.16 Keras 2 was `keras` itself."""
    return importlib.import_module("tf_keras" if version == 2 and importlib.util.find_spec("tf_keras") else "keras")


def _on_the_cpu() -> Any:
    return sys.modules["tensorflow"].device("CPU") if "tensorflow" in sys.modules else nullcontext()


def answer_the_program(request: dict[str, Any], folder: Path) -> None:
    """For the command, which reads `answer.json` and `model.onnx` from the folder."""
    try:
        graph = export(Path(request["path"]), request["given"])
        (folder / "model.onnx").write_bytes(graph.onnx)
        answer: dict[str, Any] = {"flags": flags(graph.options)}
    except Error as error:
        answer = {"error": str(error)}
    (folder / "answer.json").write_text(json.dumps(answer))
