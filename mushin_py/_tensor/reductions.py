"""Operations that combine the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from mushin_py import _shapes as shapes
from mushin_py._dtypes import boolean, int64
from mushin_py._graph.numbers import derive, live
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops import reductions
from mushin_py._ops.core import reduced
from mushin_py._ops.movement import pad_with, slice_axis
from mushin_py._ops.reductions import reduce_max, reduce_min
from mushin_py._ops.sources import iota, literal, scalar, stop_gradient
from mushin_py._ops.structure import permute, reduce_sum, reshape
from mushin_py._tensor.arithmetic import square, widened
from mushin_py._tensor.base import Axes, HasKind, HasValue, Kind, shape_of
from mushin_py._tensor.intake import from_number
from mushin_py._tensor.pushing import Result, push_unary
from mushin_py._tensor.ranking import OrderStatistics

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant


class Reductions(OrderStatistics):
    """`axis` is one axis, several, or None for all. They go, or with `keepdims` keep a length of 1."""

    __slots__ = ()

    def sum(self: HasKind[Kind], axis: Axes = None, keepdims: bool = False) -> Kind:
        """The sum over `axis`. Integers and booleans give int64."""
        return _reduce("sum", _sum, self, axis, keepdims)

    def prod(self: HasKind[Kind], axis: Axes = None, keepdims: bool = False) -> Kind:
        """The product over `axis`. Integers and booleans give int64."""
        return _reduce("prod", _product, self, axis, keepdims)

    def mean(self: HasKind[Kind], axis: Axes = None, keepdims: bool = False) -> Kind:
        """The mean over `axis`."""
        return _reduce("mean", reductions.mean, self, axis, keepdims, floating=True)

    def var(self: HasKind[Kind], axis: Axes = None, keepdims: bool = False, *, ddof: float = 0) -> Kind:
        """The squared deviations from the mean over `axis`, summed and divided by their count less `ddof`."""
        return _reduce("var", lambda x, axes: _variance(x, axes, ddof), self, axis, keepdims, floating=True)

    def std(self: HasKind[Kind], axis: Axes = None, keepdims: bool = False, *, ddof: float = 0) -> Kind:
        """The square root of `var`, with a derivative of 0 where that is 0."""
        return _reduce("std", lambda x, axes: _deviation(x, axes, ddof), self, axis, keepdims, floating=True)

    def norm(self: HasKind[Kind], axis: Axes = None, keepdims: bool = False) -> Kind:
        """The Euclidean length over `axis`, without overflow or underflow. Its derivative at 0 is 0."""
        return _reduce("norm", _norm, self, axis, keepdims, floating=True)

    def logsumexp(self: HasKind[Kind], axis: Axes = None, keepdims: bool = False) -> Kind:
        """`log(sum(exp(x)))` over `axis`, without overflow."""
        return _reduce("logsumexp", reductions.logsumexp, self, axis, keepdims, floating=True)

    def max(self: HasKind[Kind], *, axis: Axes = None, keepdims: bool = False) -> Kind:
        """The greatest element over `axis`. NaN wins, and ties share the derivative evenly."""
        return _reduce("max", reduce_max, self, axis, keepdims, rule=shapes.extremum)

    def min(self: HasKind[Kind], *, axis: Axes = None, keepdims: bool = False) -> Kind:
        """The least element over `axis`. NaN wins, and ties share the derivative evenly."""
        return _reduce("min", reduce_min, self, axis, keepdims, rule=shapes.extremum)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> AnyConstant:
        """The first position of `max` along `axis`, or in the flattened tensor, as int64."""
        return _reduce("argmax", position_of_max, self, axis, keepdims, rule=shapes.extremum)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> AnyConstant:
        """The first position of `min` along `axis`, or in the flattened tensor, as int64."""
        return _reduce("argmin", _position_of_min, self, axis, keepdims, rule=shapes.extremum)

    def any(self, axis: Axes = None, keepdims: bool = False) -> AnyConstant:
        """Whether an element over `axis` is not zero."""
        return _reduce("any", lambda x, axes: reduce_max(each.cast(x, boolean), axes), self, axis, keepdims)

    def all(self, axis: Axes = None, keepdims: bool = False) -> AnyConstant:
        """Whether no element over `axis` is zero."""
        return _reduce("all", lambda x, axes: reduce_min(each.cast(x, boolean), axes), self, axis, keepdims)


def _reduce(
    name: str,
    function: Callable[[Value, Shape], Value],
    tensor: HasValue,
    axis: Axes,
    keepdims: bool,
    floating: bool = False,
    rule: Callable[[Shape, Axes, bool, str], Shape] = shapes.reduce,
) -> Result:
    if not isinstance(keepdims, bool):
        raise TypeError(f"keepdims is True or False, not {keepdims!r}: give several axes as one tuple")
    shape = rule(shape_of(tensor), axis, keepdims, name)
    axes = shapes.normalize_axes(shape_of(tensor), axis, name)
    return push_unary(name, lambda x: reshape(function(x, axes), shape), tensor, floating=floating)


def _sum(x: Value, axes: Shape) -> Value:
    return reduce_sum(widened(x), axes)


def _product(x: Value, axes: Shape) -> Value:
    """A tree of multiplications. Its derivatives divide by nothing, so they hold at zeros, to any order."""
    kept = tuple([axis for axis in range(len(x.shape)) if axis not in axes])
    count, width = math.prod([x.shape[axis] for axis in axes]), math.prod([x.shape[axis] for axis in kept])
    factors = reshape(permute(widened(x), axes + kept), (count, width))
    # Under jit, one tree serves the varying sizes up to its own.
    length = 1
    while length < count:
        length *= 2
    if length != count:
        factors = pad_with(factors, ((0, length - count), (0, 0)), 1)
    while length > 1:
        length //= 2
        halves = slice_axis(factors, 0, 0, length), slice_axis(factors, 0, length, length)
        factors = each.multiply(*halves)
    return factors


def _deviations(x: Value, axes: Shape, ddof: float) -> tuple[Value, Value]:
    """From the mean, and their degrees of freedom."""
    mean = reductions.mean(x, axes)
    freedom = derive(max, live(math.prod([x.shape[axis] for axis in axes])) - ddof, 0)
    return each.subtract(x, mean), from_number(freedom, x.dtype, mean.shape)


def _variance(x: Value, axes: Shape, ddof: float) -> Value:
    deviations, freedom = _deviations(x, axes, ddof)
    return each.divide(reduce_sum(square(deviations), axes), freedom)


def _deviation(x: Value, axes: Shape, ddof: float) -> Value:
    return reductions.root_of_squares(*_deviations(x, axes, ddof), axes)


def _norm(x: Value, axes: Shape) -> Value:
    return reductions.root_of_squares(x, literal(1, x.dtype, reduced(x.shape, axes)), axes)


def _first(x: Value, extremum: Value, axes: Shape) -> Value:
    counted = tuple([size if axis in axes else 1 for axis, size in enumerate(x.shape)])
    count = math.prod(counted)
    position = iota(x.shape, axes[0]) if len(axes) == 1 else reshape(iota((count,), 0), counted)
    last = scalar(count - 1, int64, x.shape)
    return reduce_min(each.where(reductions.attains(x, extremum), position, last), axes)


def position_of_max(x: Value, axes: Shape) -> Value:
    x = stop_gradient(x)
    return _first(x, reduce_max(x, axes), axes)


def _position_of_min(x: Value, axes: Shape) -> Value:
    x = stop_gradient(x)
    return _first(x, reduce_min(x, axes), axes)
