"""Find the fastest tile for matrix products on this device, by trying each."""

from __future__ import annotations

import itertools
import time
from typing import Any

import numpy as np

from mushin_py._compiler.gemm_gpu import fits
from mushin_py._compiler.target import Tile
from mushin_py._dtypes import float32
from mushin_py._errors import DeviceError
from mushin_py._ir import node as ir
from mushin_py._ir.program import describe, pending_nodes
from mushin_py._runtime import devices
from mushin_py._runtime import session as sessions
from mushin_py._runtime.executable import Executable
from mushin_py._runtime.memory import padded_copy

_TILES = [Tile(*sizes) for sizes in itertools.product((8, 16), (4, 8), (8, 16, 32))]


def tune(size: int) -> bool:
    """Time products of `size` by `size` matrices, print the times, and remember the best tile, if any."""
    session = sessions.current()
    target = session.target
    print(f"device {session.device}")
    if target.cpu:
        print("nothing to tune: a CPU's tiles follow from its registers")
        return True
    # Small integers, so that every order of summation gives the same result.
    numbers = np.random.default_rng(0).integers(-2, 3, (size, size)).astype(np.float32)
    matrix, expected = ir.Node("data", (), numbers.shape, float32), numbers @ numbers
    total = ir.Reducer(ir.Formula("add", "$x + $y"), "0")
    product = ir.contract(matrix, matrix, ((0, 1), (1, 2), (0, 2)), total)
    program, inputs = (
        describe(pending_nodes([product]), [product]),
        [session.upload(padded_copy(numbers, float32))],
    )
    times: dict[Tile, float] = {}
    try:
        for tile in [tile for tile in _TILES if fits(tile, target, float32.itemsize)]:
            # With one core, no tile is too large to keep the device busy.
            session.target = target._replace(tile=tile, cores=1)
            label = (
                f"{tile.side}x{tile.side} items, {tile.results}x{tile.results} results, {tile.depth:2} terms:"
            )
            try:
                seconds, result = _measure(Executable(program, session), inputs, size)
            except (DeviceError, MemoryError) as error:
                print(label, error)
                continue
            if np.array_equal(result, expected):
                times[tile] = seconds
            print(label, f"{2 * size**3 / seconds / 1e9:.1f} GFLOP/s" if tile in times else "wrong results")
    finally:
        session.target = target
    if not times:
        print("no tile works on this device, so nothing was changed")
        return False
    best = min(times, key=times.__getitem__)
    devices.remember_tile(session.device, best)
    print(f"later programs will use {best}")
    return True


def _measure(executable: Executable, inputs: list[sessions.DeviceBuffer], size: int) -> tuple[float, Any]:
    session, times = executable.session, []
    for _ in range(4):
        start = time.perf_counter()
        (storage,) = executable.run(inputs, [])
        session.queue.finish()
        times.append(time.perf_counter() - start)
    result = np.empty((size, size), np.float32)
    session.download(storage.buffer, result).wait()
    return min(times), result
