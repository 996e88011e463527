"""Counter-based random numbers.

An element's bits are a function of its position and a key alone. They fuse into the kernel that uses
them, and a backward pass makes them again rather than store them.
"""

from __future__ import annotations

import math

from mushin_py._dtypes import DType, float32, float64
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value
from mushin_py._ops.elementwise import Elementwise
from mushin_py._ops.sources import iota
from mushin_py._ops.structure import reshape

#: 64 bits for a counter and a key, all int64: Philox 2x32 with ten rounds (Salmon and others, 2011).
philox = Elementwise("philox", cost=40)
#: The bits, or others where they are among the lowest so many values, which the second operand gives.
even_bits = Elementwise("even_bits", cost=10)
#: The leading bits, as a fraction in [0, 1).
unit_interval: dict[DType, Elementwise] = {
    dtype: Elementwise("unit_interval", result=dtype) for dtype in (float32, float64)
}


def keyed_bits(shape: Shape, key: Value) -> Value:
    return philox(reshape(iota((math.prod(shape),), 0), shape), key)
