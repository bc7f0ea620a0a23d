"""Exports networks of zoo.py to ONNX, without their weights.

A NAME alone is a fresh Keras 2 model through tf2onnx. The suffix _keras3 uses Keras 3's own export,
and _trained perturbs every weight first, so that no bias is zero. Networks that tf2onnx cannot
write are exported by vramplan itself.
"""

import argparse
import multiprocessing
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from zoo import NETS, load_keras

LARGEST_KEPT = 64  # bytes: enough for sizes, axes and scales


def converted(name: str) -> tuple[Any, onnx.ModelProto]:
    version = 3 if "_keras3" in name else 2
    keras = load_keras(version)
    import tensorflow as tf
    import tf2onnx

    keras.utils.set_random_seed(0)
    net = NETS[name.removesuffix("_trained").removesuffix("_keras3")]
    model = net.build(keras, net.shape)
    if name.endswith("_trained"):
        model.set_weights([w + np.random.uniform(1e-4, 1e-3, w.shape).astype(w.dtype) for w in model.get_weights()])
    if version == 2:
        return model, tf2onnx.convert.from_keras(model, [tf.TensorSpec((None, *net.shape), name="input")])[0]
    model(np.zeros((1, *(size or 96 for size in net.shape)), "float32"))  # Only a model that has run can be exported.
    with tempfile.TemporaryDirectory() as folder:
        model.export(f"{folder}/model.onnx", format="onnx", verbose=False)
        return model, onnx.load(f"{folder}/model.onnx")


def keep_dropout(model: Any, graph: onnx.GraphProto) -> None:
    """Puts a Dropout node after the last node of each layer that feeds a Dropout layer."""
    for layer in model.layers:
        if type(layer).__name__ != "Dropout":
            continue
        source = layer.input._keras_history[0].name
        last = max(index for index, node in enumerate(graph.node) if source in node.name.split("/")[1:2])
        result, between = graph.node[last].output[0], f"{model.name}/{layer.name}/input:0"
        graph.node[last].output[0] = between
        name = f"{model.name}/{layer.name}/dropout"
        graph.node.insert(last + 1, onnx.helper.make_node("Dropout", [between], [result], name))


def strip(graph: onnx.GraphProto) -> None:
    """Points the weights at a file that is never written."""
    graph.ClearField("doc_string")
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and onnx.numpy_helper.to_array(tensor).nbytes > LARGEST_KEPT:
            tensor.ClearField("raw_data")
            tensor.ClearField("float_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="weights.bin")


def export(name: str, folder: Path, with_dropout: bool) -> None:
    if (net := NETS.get(name.removesuffix("_keras3"))) and net.is_live:
        keras = load_keras(3 if name.endswith("_keras3") else 2)
        import vramplan

        vramplan.export(net.build(keras, net.shape), folder / f"{name}.onnx")
        return
    model, proto = converted(name)
    if with_dropout:
        keep_dropout(model, proto.graph)
    strip(proto.graph)
    (folder / f"{name}.onnx").write_bytes(proto.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--keep-dropout", action="store_true", help="put back the Dropout layers that the export drops")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in args.names:
        # A process each, so that the numbering of layers starts afresh.
        child = multiprocessing.Process(target=export, args=(name, args.folder, args.keep_dropout))
        child.start()
        child.join()
        failed += [name] * bool(child.exitcode)
    sys.exit(f"not exported: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
