"""Random Constants. Each call is one draw from a counter-based generator, whatever its size.

With `seed`, a draw depends on that number alone, and the generator is left as it was.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from mushin_py import _shapes as shapes
from mushin_py._dtypes import DType, float32, int64
from mushin_py._errors import DTypeError
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.complex import from_parts
from mushin_py._ops.indexing import check_range
from mushin_py._ops.movement import slice_axis
from mushin_py._ops.random import even_bits
from mushin_py._ops.reductions import reduce_max
from mushin_py._ops.sequences import argsort
from mushin_py._ops.sources import stop_gradient
from mushin_py._ops.structure import reshape
from mushin_py._runtime import random
from mushin_py._runtime.state import commit
from mushin_py._tensor.base import Array, spelled_out
from mushin_py._tensor.intake import as_dtype, as_floating, from_number
from mushin_py._tensor.kinds import AnyConstant, AnyTensor
from mushin_py._tensor.operands import promoted
from mushin_py._tensor.pushing import wrap
from mushin_py._tensor.reductions import position_of_max


def seed(n: int) -> None:
    """Start the generator afresh. The draws that follow repeat bit for bit on one device."""
    commit({random.seed: operator.index(n), random.draws: 0})


def rand(*sizes: int | tuple[int, ...], dtype: DType = float32, seed: int | None = None) -> AnyConstant:
    """Uniform over [0, 1), in the shape `sizes`. With `seed`, it neither uses nor advances the generator."""
    return _drawn(random.uniform, sizes, as_floating(dtype, "rand", or_complex=True), seed, 1)


def randn(*sizes: int | tuple[int, ...], dtype: DType = float32, seed: int | None = None) -> AnyConstant:
    """Standard normal, in the shape `sizes`. Each part of a complex number has half of the variance."""
    return _drawn(random.normal, sizes, as_floating(dtype, "randn", or_complex=True), seed, math.sqrt(0.5))


def _drawn(
    draw: Callable[..., Value], sizes: tuple[Any, ...], dtype: DType, seed: int | None, scale: float
) -> AnyConstant:
    shape = shapes.create(*spelled_out(sizes))
    if not dtype.is_complex:
        return wrap(draw(shape, dtype, seed))
    both = each.multiply(draw((2, *shape), dtype.real, seed), scale)
    return wrap(from_parts(*[reshape(slice_axis(both, 0, part, 1), shape) for part in (0, 1)]))


def randint(
    low: int, high: int, shape: Sequence[int] = (), dtype: DType = int64, *, seed: int | None = None
) -> AnyConstant:
    """Uniform over the integers from `low` up to but without `high`."""
    sizes, dtype = shapes.create(*spelled_out((shape,))), as_dtype(dtype)
    if not dtype.is_integer:
        raise DTypeError(f"randint needs an integer type, not {dtype}")
    low, high = operator.index(low), operator.index(high)
    if not 0 < high - low < 2**63:
        raise ValueError(f"cannot draw from {low} up to {high}: the range must hold 1 to 2**63 - 1 integers")
    from_number(high - 1, dtype)
    start = each.cast(from_number(low, dtype, sizes), int64)
    bits = even_bits(random.bits(sizes, seed), from_number(2**64 % (high - low), int64, sizes))
    offsets = each.remainder(bits, from_number(high - low, int64, sizes))
    return wrap(each.cast(each.add(offsets, start), dtype))


def randperm(n: int, *, seed: int | None = None) -> AnyConstant:
    """The integers from 0 up to but without `n`, shuffled, as int64."""
    return wrap(argsort(random.bits(shapes.create(n), seed)))


def categorical(logits: AnyTensor | Array, axis: int = -1, *, seed: int | None = None) -> AnyConstant:
    """One int64 draw from `softmax(logits, axis)` for each position on the other axes.

    A logit of -inf is never drawn. A row with a NaN, or with only -inf, is an `IndexError` when it is read.
    """
    scores = each.widened(stop_gradient(promoted((logits,), floating=True)[0]))
    shape = shapes.categorical(scores.shape, axis)
    axes = (shapes.normalize_axis(scores.shape, axis),)
    peak = reduce_max(scores, axes)
    # The greatest score after adding Gumbel noise. Centring keeps large logits from swallowing the noise.
    centred = each.where(each.equal(scores, peak), 0, each.subtract(scores, peak))
    uniform = each.maximum(random.uniform(scores.shape, scores.dtype, seed), 2.0**-60)
    drawn = position_of_max(each.subtract(centred, each.log(each.negate(each.log(uniform)))), axes)
    message = "categorical has no index to draw from logits that hold a NaN, or only -inf"
    drawn = check_range(each.where(each.greater(peak, -math.inf), drawn, -1), 0, scores.shape[axis], message)
    return wrap(reshape(drawn, shape))
