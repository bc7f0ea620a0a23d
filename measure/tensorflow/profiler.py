"""Measures the live tensors of a TensorFlow function on a CPU, from the profiler's record of the allocator."""

import bisect
import math
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import get_eager_safe_handle_data
from tensorflow.tsl.profiler.protobuf import xplane_pb2

KERNEL_NAME = re.compile(r"[^\s:]+:\w+")


class Event(NamedTuple):
    address: int
    size: int  # negative for a free
    kernel: int  # which run of a kernel it is in; -1 between kernels


def tensor_peak(function: Any, data: list[Any]) -> int:
    """Variables and the batch, plus the most that is alive in the second step, less what lives inside one kernel."""
    step = inline_runner(function, data)
    step()
    events = list(recorded(step))
    allocated_at, scratch = {}, set()
    for index, event in enumerate(events):
        if event.size > 0:
            allocated_at[event.address] = index
        elif (first := allocated_at.pop(event.address, None)) is not None and events[first].kernel == event.kernel >= 0:
            scratch |= {first, index}
    level = peak = 0
    for index, event in enumerate(events):
        level += 0 if index in scratch else event.size
        peak = max(peak, level)
    return peak + resident(function, data)


def resident(function: Any, data: list[Any]) -> int:
    return sum(math.prod(t.shape) * t.dtype.size for t in map(value_of, [*data, *function.captured_inputs]))


def value_of(tensor: Any) -> Any:
    if tensor.dtype != tf.resource:
        return tensor
    dtype = get_eager_safe_handle_data(tensor).shape_and_type[0].dtype
    return tf.raw_ops.ReadVariableOp(resource=tensor, dtype=dtype)


def inline_runner(function: Any, data: list[Any]) -> Callable[[], object]:
    """Runs `function` on copies of its variables with every kernel inline, which is how GPU kernels are launched."""
    tensors = [*data, *function.captured_inputs]
    values = [value_of(tensor).numpy() for tensor in tensors]
    with tf.Graph().as_default() as graph:
        feeds = {tf.compat.v1.placeholder(value.dtype, value.shape): value for value in values}
        copies = [tf.Variable(tf.raw_ops.DeepCopy(x=feed)) for feed in feeds]
        arguments = [v.handle if t.dtype == tf.resource else v.value() for v, t in zip(copies, tensors, strict=True)]
        function.add_to_graph(graph)
        outputs = tf.raw_ops.StatefulPartitionedCall(
            args=arguments, Tout=[t.dtype for t in function.outputs], f=function
        )
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1)
    session = tf.compat.v1.Session(graph=graph, config=config)
    session.run([copy.initializer for copy in copies], feeds)
    return lambda: session.run(outputs)


def recorded(action: Callable[[], object]) -> Iterator[Event]:
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder):
            action()
        space = xplane_pb2.XSpace.FromString(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
    kernels, changes = [], []
    for plane in space.planes:
        for line in plane.lines:
            for event in line.events:
                name = plane.event_metadata[event.metadata_id].name
                start = line.timestamp_ns * 1000 + event.offset_ps
                if name in ("MemoryAllocation", "MemoryDeallocation"):
                    stats = {
                        plane.stat_metadata[s.metadata_id].name: s.int64_value or s.uint64_value for s in event.stats
                    }
                    sign = 1 if name == "MemoryAllocation" else -1
                    changes.append((start, stats["addr"], sign * stats["requested_bytes"]))
                elif KERNEL_NAME.fullmatch(name):
                    kernels.append((start, start + event.duration_ps))
    kernels.sort()
    for time, address, size in sorted(changes, key=lambda change: change[0]):
        kernel = bisect.bisect_right(kernels, (time, math.inf)) - 1
        yield Event(address, size, kernel if kernel >= 0 and time <= kernels[kernel][1] else -1)
