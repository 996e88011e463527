"""Counter-based random numbers.

An element's bits are a function of its position and a key alone. They fuse into the kernel that uses
them, and a backward pass makes them again rather than store them.
"""

from __future__ import annotations

import hashlib
import math
import secrets

from mushin_py._dtypes import DType, float32, float64, int64
from mushin_py._ir.node import Formula, Shape
from mushin_py._primitives import elementwise as each
from mushin_py._primitives.sources import iota, scalar
from mushin_py._primitives.structure import reshape
from mushin_py._runtime.session import lock
from mushin_py._tape.numbers import derive
from mushin_py._tape.state import Cell, commit
from mushin_py._tape.value import Scope, Value, thread

#: The whole state of the generator: the seed, and how many draws there have been since it was set.
seed: Cell[int] = Cell(secrets.randbits(63))
draws: Cell[int] = Cell(0)

# Philox 2x32 with ten rounds (Salmon and others, 2011). The key also picks where the counter starts.
_PHILOX = Formula(
    "philox",
    """
ulong$N counter = as_ulong$N($x) + as_ulong$N($y);
uint$N left = convert_uint$N(counter), right = convert_uint$N(counter >> 32);
uint$N key = convert_uint$N(as_ulong$N($y) >> 16);
for (int round = 0; round < 10; ++round, key += 0x9E3779B9u) {
    ulong$N product = convert_ulong$N(left) * 0xD256D193ul;
    left = convert_uint$N(product >> 32) ^ key ^ right;
    right = convert_uint$N(product);
}
return as_long$N(convert_ulong$N(left) << 32 | convert_ulong$N(right));""",
    cost=40,
)
_philox = each.Elementwise("philox", _PHILOX)
_UNIT_INTERVAL: dict[DType, each.Elementwise] = {
    float32: each.Elementwise(
        "uniform", "convert_$T(convert_int$N(as_ulong$N($x) >> 40)) * 0x1p-24f", result=float32
    ),
    float64: each.Elementwise("uniform", "convert_$T(as_ulong$N($x) >> 11) * 0x1p-53", result=float64),
}


class BatchScope(Scope):
    """A scope that stands for each example of a batch. Each example gets draws of its own."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        #: Stands for the example's position in the batch.
        self.position = self.placeholder((), int64)


def _key(origin: int, draw: int) -> int:
    digest = hashlib.blake2b(b"%d %d" % (origin, draw), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def bits(shape: Shape, fixed_seed: int | None = None) -> Value:
    """64 random bits for each element, as int64. With `fixed_seed`, the generator is left alone."""
    if fixed_seed is not None:
        key = scalar(derive(_key, fixed_seed, -1), int64)
    else:
        # The lock that a jitted function holds as it advances the generator.
        with lock:
            draw = draws.get()
            commit({draws: draw + 1})
        key = scalar(derive(_key, seed.get(), draw), int64)
        for scope in thread.scopes:
            if isinstance(scope, BatchScope):
                key = _philox(scope.position, key)
    return _philox(reshape(iota((math.prod(shape),), 0), shape), key)


def uniform(shape: Shape, dtype: DType, fixed_seed: int | None = None) -> Value:
    """Evenly spread over [0, 1)."""
    return _UNIT_INTERVAL[dtype](bits(shape, fixed_seed))


def normal(shape: Shape, dtype: DType) -> Value:
    """Standard normal, by the Box-Muller transform."""
    radius = each.sqrt(each.multiply(each.log(each.subtract(1, uniform(shape, dtype))), -2))
    return each.multiply(radius, each.cos(each.multiply(uniform(shape, dtype), 2 * math.pi)))
