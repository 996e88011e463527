"""The steps of a plan that need the host: Python functions, large loops and branches, and long kernels."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from mushin_py._backend.opencl.launch import Launch
from mushin_py._backend.opencl.listing import HostControl
from mushin_py._backend.opencl.session import DeviceBuffer, Session
from mushin_py._compile.stage import Allocation, Invocation
from mushin_py._dtypes import boolean, int64
from mushin_py._graph.node import PADDING
from mushin_py._ops.core import error_of

if TYPE_CHECKING:
    import pyopencl as cl

#: Runs a listing on the buffers of its inputs, and gives those of its outputs.
Run: TypeAlias = Callable[[Sequence[DeviceBuffer]], list[DeviceBuffer]]


def call_function(
    session: Session, call: Invocation, allocations: Sequence[Allocation], buffers: Sequence[DeviceBuffer]
) -> cl.Event:
    opencl, queue = session.cl, session.queue
    shapes = [*call.shapes, *[shape for shape, _ in call.parameter.results]]
    arrays: list[Any] = []
    for buffer in (*call.operands, *call.results):
        size, dtype = allocations[buffer]
        flags = opencl.map_flags.WRITE_INVALIDATE_REGION if buffer in call.results else opencl.map_flags.READ
        array, _ = opencl.enqueue_map_buffer(
            queue, buffers[buffer], flags, 0, (max(size, 1),), dtype.numpy, is_blocking=False
        )
        arrays.append(array)
    opencl.enqueue_marker(queue).wait()
    try:
        shaped = [
            array[: np.prod(shape, dtype=int)].reshape(shape)
            for array, shape in zip(arrays, shapes, strict=True)
        ]
        call.parameter.host(shaped[: len(call.operands)], shaped[len(call.operands) :])
    finally:
        for array in arrays:
            array.base.release(queue)
    event: cl.Event = opencl.enqueue_marker(queue)
    return event


def resume(
    session: Session, launch: Launch, buffers: Sequence[DeviceBuffer], kernel: cl.Kernel
) -> cl.Event | None:
    """Launch a kernel again until it has finished, and give the last such launch if it took any."""
    event = None
    sizes = np.array(launch.sizes, np.int64)
    while True:
        done, finished, check, fault = session.read(buffers[launch.buffers[-1]], 4, int64)
        if check >= 0:
            raise error_of(launch.host.messages[check], fault)
        if finished:
            return event
        # A round that did not fit in one launch starts again, with more time.
        sizes[:2] = done, sizes[1] * (1 + (done == sizes[0]))
        arguments = session.upload(sizes)
        kernel.set_arg(len(launch.buffers), arguments)
        event = session.cl.enqueue_nd_range_kernel(session.queue, kernel, (1,), (1,))


def drive(
    session: Session, host: HostControl, bodies: Sequence[Run], buffers: Sequence[DeviceBuffer]
) -> cl.Event:
    """Run a loop or a cond, by running the listings of its functions."""
    control, wiring = host.control, host.listings[0].wiring
    operands, results = ([buffers[buffer] for buffer in own] for own in (control.operands, control.results))
    given = [_bytes(wiring.buffers[buffer]) for _, buffer in wiring.inputs]
    made = [_bytes(wiring.buffers[kept.buffer]) for kept in wiring.kept]

    def copy(
        to: DeviceBuffer, source: DeviceBuffer, size: int, row_to: int = 0, row_from: int = 0
    ) -> DeviceBuffer:
        offsets = {"dst_offset": row_to * size, "src_offset": row_from * size}
        session.cl.enqueue_copy(session.queue, to, source, byte_count=size, **offsets)
        return to

    if control.loop is None:
        last = bodies[not session.read(operands[0], 1, boolean)[0]](operands[1:])
    else:
        _, count, stacked, length, reverse, _ = control.loop
        last, end = operands[:count], count + stacked
        counts = any(wiring.inputs[0][1] in launch.buffers for launch in host.listings[0].launches)
        counts |= any(kept.buffer == wiring.inputs[0][1] for kept in wiring.kept)
        for index in itertools.count() if length is None else range(length)[:: -1 if reverse else 1]:
            if length is None and not session.read(last[0], 1, boolean)[0]:
                break
            rows = [
                copy(
                    session.pool.allocate(given[1 + at] + PADDING),
                    operands[at],
                    given[1 + at],
                    row_from=index,
                )
                for at in range(count, end)
            ]
            position = session.upload(np.array([index], np.int64)) if counts else None
            outputs = bodies[0]([position, *last, *rows, *operands[end:]])
            for at in range(count, len(outputs)):
                copy(results[at], outputs[at], made[at], row_to=index)
            last = outputs[:count]
    for result, output, size in zip(results, last, made, strict=False):
        copy(result, output, size)
    event: cl.Event = session.cl.enqueue_marker(session.queue)
    return event


def _bytes(allocation: Allocation) -> int:
    return allocation.size * allocation.dtype.itemsize
