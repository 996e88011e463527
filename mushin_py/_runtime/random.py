"""The generator: each draw takes the next key."""

from __future__ import annotations

import hashlib
import math
import operator
import secrets

from mushin_py._backend.opencl.session import lock
from mushin_py._dtypes import DType, bfloat16, int64
from mushin_py._graph.cells import Cell, current
from mushin_py._graph.numbers import derive
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value, thread
from mushin_py._ops import elementwise as each
from mushin_py._ops.random import keyed_bits, philox, unit_interval
from mushin_py._ops.sources import literal, scalar
from mushin_py._runtime.state import commit

#: The whole state of the generator: the seed, and how many draws there have been since it was set.
seed: Cell[int] = Cell(secrets.randbits(63))
draws: Cell[int] = Cell(0)


def _key(origin: int, draw: int) -> int:
    digest = hashlib.blake2b(b"%d %d" % (origin, draw), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def bits(shape: Shape, fixed_seed: int | None = None, stream: int = 0) -> Value:
    """64 random bits for each element, as int64.

    With `fixed_seed`, the generator is left alone, and `stream` tells one draw of that seed from another.
    """
    if fixed_seed is not None:
        key = scalar(derive(_key, operator.index(fixed_seed), -1 - stream), int64)
    else:
        # The lock that a jitted function holds as it advances the generator.
        with lock:
            draw = draws.get()
            commit({draws: draw + 1})
        key = scalar(derive(_key, seed.get(), draw), int64)
        for scope in thread.scopes:
            if scope.position is not None:
                key = philox(scope.position, key)
    return keyed_bits(shape, key)


def uniform(shape: Shape, dtype: DType, fixed_seed: int | None = None, stream: int = 0) -> Value:
    """Evenly spread over [0, 1)."""
    if current.recorder is not None and current.recorder.shapes_only:
        return literal(0.5, dtype, shape)  # the checker draws for every layer, and reads no element
    fractions = unit_interval[dtype.wide](bits(shape, fixed_seed, stream))
    if dtype is dtype.wide:
        return fractions
    # The greatest would round up to 1.
    return each.cast(each.minimum(fractions, 1 - 2 ** (-8 if dtype is bfloat16 else -11)), dtype)


def normal(shape: Shape, dtype: DType, fixed_seed: int | None = None) -> Value:
    """Standard normal, by the Box-Muller transform."""
    radius = each.sqrt(each.multiply(each.log(each.subtract(1, uniform(shape, dtype.wide, fixed_seed))), -2))
    angle = each.multiply(uniform(shape, dtype.wide, fixed_seed, 1), 2 * math.pi)
    return each.cast(each.multiply(radius, each.cos(angle)), dtype)
