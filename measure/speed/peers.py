"""Another tool's estimate for a ResNet-50 training step at batch 32, in bytes, as its documentation shows.

usage: python peers.py onnx-tool|torchinfo|memtracker RESNET50.onnx
"""

import sys

SHAPE = (32, 3, 224, 224)


def onnx_tool_estimate(path: str) -> int:
    """The sum of every forward tensor and weight: it has no notion of training."""
    import numpy
    import onnx_tool

    graph = onnx_tool.Model(path).graph
    graph.shape_infer({graph.input[0]: numpy.zeros(SHAPE, numpy.float32)})
    graph.profile()
    return int(graph.memory)


def torchinfo_estimate(_: str) -> int:
    import torchinfo
    import torchvision

    summary = torchinfo.summary(torchvision.models.resnet50(), SHAPE, mode="train", device="cpu", verbose=0)
    return int(summary.total_input + summary.total_output_bytes + summary.total_param_bytes)


def memtracker_estimate(_: str) -> int:
    import torch
    import torchvision
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed._tools.mem_tracker import MemTracker

    with FakeTensorMode():
        model = torchvision.models.resnet50()
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, foreach=True)
        tracker = MemTracker()
        tracker.track_external(model, optimizer)
        with tracker:
            for _step in range(2):
                images, labels = torch.empty(SHAPE), torch.zeros(SHAPE[0], dtype=torch.long)
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
                tracker.reset_mod_stats()
    return int(max(device["Total"] for device in tracker.get_tracker_snapshot("peak").values()))


if __name__ == "__main__":
    estimates = {"onnx-tool": onnx_tool_estimate, "torchinfo": torchinfo_estimate, "memtracker": memtracker_estimate}
    print(estimates[sys.argv[1]](sys.argv[2]))
