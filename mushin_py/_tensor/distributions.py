"""Draws from distributions whose parameters may be tensors.

A number or an array that is out of range is a `ValueError`. In a tensor it is an `IndexError` when the draw
is read, as with `categorical`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, overload

import numpy as np

from mushin_py import _shapes as shapes
from mushin_py._dtypes import DType, bfloat16, float16, float32, float64, int64
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.distributions import at_least, gamma_draw, poisson_draw
from mushin_py._ops.indexing import check_range
from mushin_py._ops.movement import concat, slice_axis
from mushin_py._ops.reductions import reduce_max
from mushin_py._ops.sources import literal, stop_gradient
from mushin_py._ops.structure import broadcast, reduce_sum, reshape
from mushin_py._runtime import random
from mushin_py._tensor.arithmetic import LARGEST
from mushin_py._tensor.base import TensorBase, spelled_out
from mushin_py._tensor.intake import as_floating
from mushin_py._tensor.operands import checked_operand, common_dtype, converted
from mushin_py._tensor.pushing import push

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant, AnyTensor, AnyVariable, ConstantLike, Operand

#: How near a draw may come to 0 and to 1, so that its logarithm and that of its complement are finite.
_MARGINS: Final[dict[DType, tuple[float, float]]] = {
    bfloat16: (2.0**-126, 2.0**-8),
    float16: (2.0**-24, 2.0**-11),
    float32: (2.0**-126, 2.0**-24),
    float64: (2.0**-1022, 2.0**-53),
}
#: Up to here a Poisson draw fits int64.
_GREATEST_RATE: Final = 2.0**62


def _parameters(name: str, dtype: DType | None, **given: object) -> tuple[list[Value], Value]:
    """Their Values in one floating type, and zeros that cannot be computed unless all are in range."""
    ready = [checked_operand(operand) for operand in given.values()]
    dtype = common_dtype(ready, floating=True) if dtype is None else as_floating(dtype, name)
    values, checks = [converted(operand, dtype) for operand in ready], literal(0, int64)
    may_be_zero, limit = (True, _GREATEST_RATE) if name == "poisson" else (False, math.inf)
    for label, operand, value in zip(given, ready, values, strict=True):
        message = f"`{label}` of {name} must be {'from 0 to 2**62' if may_be_zero else 'positive and finite'}"
        if not isinstance(operand, TensorBase):
            if not np.all((operand >= 0 if may_be_zero else operand > 0) & (operand < limit)):
                raise ValueError(message)
            if not np.all(operand <= LARGEST[dtype]):
                raise ValueError(f"`{label}` of {name} does not fit in {dtype}")
        elif 0 not in value.shape:
            above = (each.greater_equal if may_be_zero else each.greater)(value, 0)
            faults = each.where(each.bitwise_and(above, each.less(value, limit)), 0, literal(1, int64))
            fault = reshape(reduce_max(faults, tuple(range(len(value.shape)))), ())
            checks = each.add(checks, check_range(fault, 0, 1, message))
    return values, checks


def _sizes(shape: Sequence[int] | None) -> Shape | None:
    return None if shape is None else spelled_out((shape,))


def _gamma_ratios(concentration: Value, checks: Value, seed: int | None) -> Value:
    """The logarithm of each draw over its concentration."""
    # A number may have underflowed on its way into the type.
    positive = at_least(concentration, _MARGINS[concentration.dtype][0])
    ratios = gamma_draw(each.add(random.bits(concentration.shape, seed), checks), positive)
    return at_least(ratios, -LARGEST[concentration.dtype])


def _shares(concentration: Value, checks: Value, seed: int | None) -> Value:
    """Gamma draws over their sum along the last axis, even where every one of them would underflow."""
    (least, margin), last = _MARGINS[concentration.dtype], (len(concentration.shape) - 1,)
    wide = at_least(each.widened(concentration), _MARGINS[concentration.dtype.wide][0])
    ratios = _gamma_ratios(wide, checks, seed)
    weights = each.multiply(wide, each.exp(each.subtract(ratios, stop_gradient(reduce_max(ratios, last)))))
    shares = at_least(each.divide(weights, reduce_sum(weights, last)), least)
    return each.cast(each.where(each.greater(shares, 1 - margin), 1 - margin, shares), concentration.dtype)


# fmt: off
@overload
def gamma(
    concentration: AnyVariable, scale: Operand = 1, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyVariable: ...
@overload
def gamma(
    concentration: Operand, scale: AnyVariable, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyVariable: ...
@overload
def gamma(
    concentration: ConstantLike, scale: ConstantLike = 1, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyConstant: ...
@overload
def gamma(
    concentration: Operand, scale: Operand = 1, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyTensor: ...
def gamma(
    concentration: Operand, scale: Operand = 1, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyTensor:
    """Gamma draws with a mean of `concentration * scale`. The two broadcast, to `shape` if that is given.

    A draw has derivatives in both, by implicit reparameterisation. One that would underflow is the least
    normal number instead, so its logarithm is finite.
    """
    (a, factor), checks = _parameters("gamma", dtype, concentration=concentration, scale=scale)
    wide = broadcast(each.widened(a), shapes.draws(a.shape, factor.shape, _sizes(shape)))
    standard = each.multiply(wide, each.exp(_gamma_ratios(wide, checks, seed)))
    draws = each.multiply(standard, each.widened(factor))
    return push("gamma", each.cast(at_least(draws, _MARGINS[a.dtype][0]), a.dtype), (a, factor))


@overload
def beta(
    a: AnyVariable, b: Operand, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyVariable: ...
@overload
def beta(
    a: Operand, b: AnyVariable, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyVariable: ...
@overload
def beta(
    a: ConstantLike, b: ConstantLike, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyConstant: ...
@overload
def beta(
    a: Operand, b: Operand, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyTensor: ...
def beta(
    a: Operand, b: Operand, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyTensor:
    """Beta draws, strictly between 0 and 1, with derivatives in `a` and `b`. They broadcast as in `gamma`."""
    values, checks = _parameters("beta", dtype, a=a, b=b)
    sizes = shapes.draws(values[0].shape, values[1].shape, _sizes(shape))
    pairs = concat([reshape(broadcast(value, sizes), (*sizes, 1)) for value in values], len(sizes))
    return push("beta", reshape(slice_axis(_shares(pairs, checks, seed), len(sizes), 0, 1), sizes), values)


@overload
def dirichlet(
    concentration: AnyVariable, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyVariable: ...
@overload
def dirichlet(
    concentration: ConstantLike, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyConstant: ...
@overload
def dirichlet(
    concentration: Operand, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyTensor: ...
def dirichlet(
    concentration: Operand, shape: Sequence[int] | None = None, *,
    dtype: DType | None = None, seed: int | None = None,
) -> AnyTensor:
    """Positive rows that add up to 1, with derivatives in `concentration`, whose last axis they have.

    Its other axes broadcast to `shape`, if that is given.
    """
    (a,), checks = _parameters("dirichlet", dtype, concentration=concentration)
    spread = broadcast(a, shapes.dirichlet(a.shape, _sizes(shape)))
    return push("dirichlet", _shares(spread, checks, seed), (a,))
# fmt: on


def poisson(rate: Operand, shape: Sequence[int] | None = None, *, seed: int | None = None) -> AnyConstant:
    """Poisson counts, as int64, with a mean of `rate`, which broadcasts to `shape` if that is given."""
    (given,), checks = _parameters("poisson", None, rate=rate)
    rates = broadcast(each.widened(stop_gradient(given)), shapes.draws(given.shape, (), _sizes(shape)))
    offsets = poisson_draw(each.add(random.bits(rates.shape, seed), checks), rates)
    return push("poisson", each.add(each.cast(rates, int64), each.cast(offsets, int64)), (given,))
