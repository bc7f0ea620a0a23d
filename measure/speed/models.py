"""Writes the benchmark's models.

usage: python models.py FOLDER
"""

import sys
import warnings
from pathlib import Path

import onnx
import torch
import torchvision
from onnx import TensorProto, helper

DENSE_BLOCK = 16


def resnet50(path: Path) -> None:
    model, sample = torchvision.models.resnet50().eval(), torch.zeros(1, 3, 224, 224)
    axes = {"input": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(model, (sample,), str(path), dynamo=False, input_names=["input"], dynamic_axes=axes)


def save(path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], shape: list[int]) -> None:
    inputs = [helper.make_tensor_value_info("input", TensorProto.FLOAT, shape)]
    outputs = [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, path.stem, inputs, outputs, weights)
    onnx.save(helper.make_model(graph, producer_name="pytorch", opset_imports=[helper.make_opsetid("", 18)]), path)


def zeros(name: str, *shape: int) -> TensorProto:
    return helper.make_tensor(name, TensorProto.FLOAT, shape, bytes(4 * torch.Size(shape).numel()), raw=True)


def heavy(path: Path) -> None:
    """Just under protobuf's limit of 2 GiB, nearly all of it weights."""
    names = ["input", *(f"y{i}" for i in range(30))]
    nodes = [helper.make_node("MatMul", [x, f"w{i}"], [y]) for i, (x, y) in enumerate(zip(names, names[1:]))]
    save(path, nodes, [zeros(f"w{i}", 4096, 4096) for i in range(len(nodes))], [1, 4096])


def deep(path: Path, count: int, reach: int) -> None:
    """Each convolution takes the last `reach` results: a chain for 1, and a DenseNet for more."""
    nodes: list[onnx.NodeProto] = []
    weights, results = [], ["input"]
    while len(nodes) < count:
        name, parts = f"layer{len(results)}", results[-reach:]
        if reach > 1:
            nodes.append(helper.make_node("Concat", parts, [f"{name}.cat"], axis=1))
        weights.append(zeros(f"{name}.weight", 8, 8 * len(parts), 1, 1))
        x = nodes[-1].output[0] if nodes else "input"
        nodes.append(helper.make_node("Conv", [x, f"{name}.weight"], [f"{name}.conv"], f"/{name}/Conv"))
        nodes.append(helper.make_node("Relu", [f"{name}.conv"], [name], f"/{name}/Relu"))
        results.append(name)
    save(path, nodes, weights, [1, 8, 32, 32])


def main() -> None:
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    resnet50(folder / "resnet50.onnx")
    heavy(folder / "heavy.onnx")
    for count in (5_000, 50_000):
        deep(folder / f"chain-{count}.onnx", count, 1)
        deep(folder / f"dense-{count}.onnx", count, DENSE_BLOCK)


if __name__ == "__main__":
    main()
