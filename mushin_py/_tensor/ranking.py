"""Order statistics, searching and counting."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from mushin_py import _shapes as shapes
from mushin_py._dtypes import DType, float32, int64
from mushin_py._errors import DTypeError
from mushin_py._graph.numbers import live
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.indexing import check_range, gather, rows_in_batch, scatter
from mushin_py._ops.reductions import reduce_max
from mushin_py._ops.sequences import argsort
from mushin_py._ops.sources import constant, from_array, literal, scalar, stop_gradient
from mushin_py._ops.structure import permute, reshape
from mushin_py._tensor.arithmetic import counted, widened
from mushin_py._tensor.base import (
    Array,
    Axes,
    HasKind,
    Kind,
    Scalar,
    TensorBase,
    as_sizes,
    shape_of,
    value_of,
)
from mushin_py._tensor.indexing import take_along
from mushin_py._tensor.intake import as_array
from mushin_py._tensor.masks import read_size
from mushin_py._tensor.operands import as_value, promoted
from mushin_py._tensor.pushing import MAXIMUM_ELEMENTS, push, push_unary

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant, AnyTensor, AnyVariable, Operand


class OrderStatistics(TensorBase):
    __slots__ = ()

    def median(self: HasKind[Kind], axis: Axes = None, keepdims: bool = False) -> Kind:
        """The middle element over `axis`, or the mean of the middle two, as in NumPy. NaN wins."""
        shape = shapes.median(shape_of(self), axis, keepdims)

        def middle(x: Value) -> Value:
            rows = _as_rows(x, axis)
            lower, upper = (constant(n // 2, int64, (1, 1)) for n in (rows.shape[1] - 1, rows.shape[1]))
            return reshape(_between(rows, lower, upper, literal(0.5, x.dtype)), shape)

        return push_unary("median", middle, self, floating=True)

    def quantile(
        self: HasKind[Kind],
        q: Scalar | Sequence[float] | Array | AnyConstant,
        axis: Axes = None,
        keepdims: bool = False,
    ) -> Kind:
        """The value that a share `q` of the elements over `axis` lie below, interpolated linearly. NaN wins.

        `q` is from 0 to 1. If there are several, their axes come first in the result.
        """
        shares = value_of(q) if isinstance(q, TensorBase) else as_array(q)
        if isinstance(shares, Value) and shares.tracked:
            raise TypeError("`q` of quantile is a Constant: freeze it")
        shape = shapes.quantile(shape_of(self), shares.shape, axis, keepdims)

        def interpolated(x: Value) -> Value:
            rows = _as_rows(x, axis)
            lower, fraction = _ranks(shares, rows.shape[1] - 1, x.dtype.wide)
            upper = each.add(lower, each.cast(each.greater(fraction, 0), int64))
            return reshape(permute(_between(rows, lower, upper, each.cast(fraction, x.dtype)), (1, 0)), shape)

        return push_unary("quantile", interpolated, self, floating=True)


def _as_rows(x: Value, axis: Axes) -> Value:
    """A matrix with a row for each element of the result."""
    axes = shapes.normalize_axes(x.shape, axis)
    kept = tuple([other for other in range(len(x.shape)) if other not in axes])
    sizes = [math.prod([x.shape[at] for at in group]) for group in (kept, axes)]
    return reshape(permute(x, kept + axes), tuple(sizes))


def _ranks(shares: Value | Array, last: int, dtype: DType) -> tuple[Value, Value]:
    """As one row each, the whole part and the fraction of `shares * last`."""
    if isinstance(shares, Value):
        shares = reshape(shares, (1, math.prod(shares.shape)))
        shares = each.cast(shares, shares.dtype.wide if shares.dtype.is_floating else float32)
        is_share = each.bitwise_and(each.greater_equal(shares, 0), each.less_equal(shares, 1))
        places = each.multiply(shares, constant(last, shares.dtype))
        # The product may round up beyond the last.
        lower = each.minimum(each.cast(places, int64), constant(last, int64))
        lower = check_range(
            each.where(is_share, lower, -1), 0, last + 1, "`q` of quantile must be from 0 to 1"
        )
        return lower, each.cast(each.subtract(places, each.floor(places)), dtype)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"`q` of quantile must be from 0 to 1, and is {shares}")
    fractions, wholes = np.modf(shares.astype(np.float64).reshape(1, -1) * operator.index(live(last)))
    return from_array(wholes, int64), from_array(fractions, dtype)


def _between(rows: Value, lower: Value, upper: Value, fraction: Value) -> Value:
    """For each row, `fraction` of the way from the element of one rank to that of the other."""
    order = argsort(rows)
    a, b = (take_along(rows, take_along(order, rank, 1), 1) for rank in (lower, upper))
    # Any fraction gives the same between an element and itself, but 0 times an infinite one is NaN.
    fraction, gap = each.where(each.equal(lower, upper), 0.5, fraction), each.subtract(b, a)
    # The first form is exact for equal elements. The second neither cancels nor overflows.
    stepped = each.add(a, each.multiply(gap, fraction))
    mixed = each.add(each.multiply(a, each.subtract(1, fraction)), each.multiply(b, fraction))
    is_plain = each.bitwise_and(each.is_finite(gap), each.equal(each.less(a, 0), each.less(b, 0)))
    has_nan = reduce_max(each.not_equal(rows, rows), (1,))
    return each.where(has_nan, math.nan, each.where(is_plain, stepped, mixed))


def searchsorted(a: AnyTensor | Array, v: Operand, side: Literal["left", "right"] = "left") -> AnyConstant:
    """The int64 position at which each of `v` would go into `a`, which is sorted along its last axis.

    "left" puts it before its equals, and "right" after. If `a` has leading axes, `v` has the same ones.
    """
    if side not in ("left", "right"):
        raise ValueError(f'side is "left" or "right", not {side!r}')
    table, values = (stop_gradient(counted(value)) for value in promoted((a, v)))
    shape, length = shapes.searchsorted(table.shape, values.shape), table.shape[-1]
    found, step = literal(0, int64, shape), 1
    # Under jit, these steps serve every varying length that needs no more. A symbol may exceed any number.
    while step <= MAXIMUM_ELEMENTS and step - 1 < length:
        step *= 2
    while step := step // 2:
        probe = each.add(found, scalar(step - 1, int64, shape))
        last = each.minimum(probe, constant(length - 1, int64, shape))
        seen = gather(table, last) if len(table.shape) == 1 else take_along(table, last, len(shape) - 1)
        passes = _precedes(seen, values) if side == "left" else each.bitwise_xor(_precedes(values, seen), 1)
        found = each.where(passes, each.add(last, 1), found)
    return push("searchsorted", found, (table, values))


def _precedes(a: Value, b: Value) -> Value:
    """As in `sort`, NaN is the greatest."""
    return each.bitwise_or(each.less(a, b), each.bitwise_and(each.equal(a, a), each.not_equal(b, b)))


# fmt: off
@overload
def bincount(
    x: AnyTensor | Array, weights: AnyVariable, minlength: int = 0, *, length: int | None = None
) -> AnyVariable: ...
@overload
def bincount(
    x: AnyTensor | Array, weights: AnyConstant | Array | None = None, minlength: int = 0, *,
    length: int | None = None,
) -> AnyConstant: ...
@overload
def bincount(
    x: AnyTensor | Array, weights: AnyTensor, minlength: int = 0, *, length: int | None = None
) -> AnyTensor: ...
# fmt: on
def bincount(
    x: AnyTensor | Array,
    weights: AnyTensor | Array | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
) -> AnyTensor:
    """How often each of 0, 1, 2... occurs along the last axis of `x`, or the sum of its `weights` there.

    The bins reach to the greatest element, and are at least `minlength`. `length` fixes their number, as
    `jit` and `vmap` need. An element that has no bin is an `IndexError` when the result is read.
    """
    bins, given = as_value(x), [] if weights is None else [as_value(weights)]
    if bins.dtype.is_floating and 0 not in bins.shape:
        raise DTypeError(f"bincount counts integers, not {bins.dtype}: use `astype`")
    if minlength < 0 or (length is not None and length < minlength):
        raise ValueError(f"minlength is {minlength}, but must not be negative or exceed `length`")
    shape = shapes.bincount(
        bins.shape, given[0].shape if given else None, 0 if length is None else as_sizes(length)
    )
    bins = each.cast(bins, int64)
    count = _bins_needed(bins, minlength) if length is None else shape[-1]
    message = "bincount has no bin for {}: its {stop} bins count from 0"
    if count == 0 and 0 not in bins.shape:
        raise IndexError("bincount has no bin for any element, since `length` is 0")
    rows: Shape = (math.prod(shape[:-1]), bins.shape[-1])
    places = rows_in_batch(reshape(check_range(bins, 0, count, message), rows), count)
    terms = reshape(widened(given[0]), rows) if given else literal(1, int64, rows)
    return push(
        "bincount", reshape(scatter(terms, places, rows[0] * count), (*shape[:-1], count)), (bins, *given)
    )


def _bins_needed(bins: Value, least: int) -> int:
    if 0 in bins.shape:
        return shapes.whole(least)
    # At least one, so that negative elements are reported.
    greatest = each.maximum(reduce_max(bins, tuple(range(len(bins.shape)))), scalar(max(least, 1) - 1, int64))
    return read_size(greatest, "bincount", "give it `length`") + 1
