"""Pooling to a given size, as functions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias, overload

from mushin_py import _shapes as shapes
from mushin_py._composite.pooling import Pooling, pool
from mushin_py._dtypes import int64
from mushin_py._graph.sizes import Shape, varies
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.convolution import Axis
from mushin_py._ops.reductions import attains, first_max, mean, reduce_min
from mushin_py._ops.sources import constant, iota
from mushin_py._ops.structure import reduce_sum, replaced, reshape
from mushin_py._tensor import AnyConstant, HasKind, Kind, Result, promoted, push
from mushin_py.nn._common import Sizes, apply, take
from mushin_py.nn._window_pooling import flat_positions

#: None keeps the input's size.
SomeSizes: TypeAlias = Sequence[int | None]


def _windows(length: int, size: int) -> tuple[Value, Value]:
    """The positions in `size` windows that cover `length`, as `[longest, size]`, and which of them count.

    The others repeat the last of their window.
    """
    longest = (length + 2 * size - 2) // size
    scale, parts = constant(length, int64), constant(size, int64)
    left = each.multiply(iota((size,), 0), scale)
    last = each.floor_divide(each.add(left, each.subtract(scale, 1)), parts)
    places = each.add(each.floor_divide(left, parts), iota((longest, size), 0))
    return each.minimum(places, last), each.less_equal(places, last)


def _even_axes(lengths: Shape, sizes: Shape) -> tuple[Axis, ...] | None:
    """If all windows are alike, and do not overlap."""
    if varies(lengths + sizes) or any(map(operator.mod, lengths, sizes)):
        return None
    pairs = zip(lengths, sizes, strict=True)
    return tuple([Axis(length, size, length // size, length // size, 1, 0, 0) for length, size in pairs])


def adaptive_average(x: Value, sizes: Shape) -> Value:
    """`x` with these sizes for its last axes."""
    rank, spatial = len(x.shape), len(sizes)
    if all(size == 1 for size in sizes):
        return mean(x, tuple(range(rank - spatial, rank)))
    if axes := _even_axes(x.shape[-spatial:], sizes):
        return pool(x, Pooling("mean", axes))
    for axis, size in enumerate(sizes, start=rank - spatial):
        places, counted = _windows(x.shape[axis], size)
        counted = reshape(counted, replaced((1,) * rank, axis, *counted.shape))
        total = reduce_sum(each.where(counted, take(x, axis, places), 0), (axis,))
        counts = reduce_sum(each.cast(counted, x.dtype), (axis,))
        x = reshape(each.divide(total, counts), replaced(x.shape, axis, size))
    return x


def adaptive_average_pool(data: object, output_size: Sizes | SomeSizes, spatial: int) -> Result:
    def compute(x: Value) -> Value:
        return adaptive_average(x, shapes.adaptive_pool(x.shape, output_size, spatial)[-spatial:])

    return apply(f"adaptive_avg_pool{spatial}d", compute, data)


def adaptive_max_pool(
    data: object, output_size: Sizes | SomeSizes, return_indices: bool, spatial: int
) -> Result | tuple[Result, Result]:
    (x,), name = promoted([data], floating=True), f"adaptive_max_pool{spatial}d"
    shape = shapes.adaptive_pool(x.shape, output_size, spatial)
    peaks, found = x, flat_positions(x.shape, spatial)
    # From the last axis on, so that a tie goes to the first element in memory.
    for axis in reversed(range(len(shape) - spatial, len(shape))):
        places, _ = _windows(x.shape[axis], shape[axis])
        patches, pooled = take(peaks, axis, places), replaced(peaks.shape, axis, shape[axis])
        peaks = first_max(patches, (axis,))
        if return_indices:
            candidates = each.where(attains(patches, peaks), take(found, axis, places), 2**62)
            found = reshape(reduce_min(candidates, (axis,)), pooled)
        peaks = reshape(peaks, pooled)
    result = push(name, peaks, (x,))
    return (result, push(name, found, (x,))) if return_indices else result


def adaptive_avg_pool1d(x: HasKind[Kind], output_size: Sizes | SomeSizes) -> Kind:
    """Means that bring `[batch, channels, length]` to `output_size`. None keeps a size."""
    return adaptive_average_pool(x, output_size, 1)


def adaptive_avg_pool2d(x: HasKind[Kind], output_size: Sizes | SomeSizes) -> Kind:
    """Means that bring `[batch, channels, height, width]` to `output_size`. None keeps a size."""
    return adaptive_average_pool(x, output_size, 2)


def adaptive_avg_pool3d(x: HasKind[Kind], output_size: Sizes | SomeSizes) -> Kind:
    """Means that bring `[batch, channels, depth, height, width]` to `output_size`. None keeps a size."""
    return adaptive_average_pool(x, output_size, 3)


@overload
def adaptive_max_pool1d(
    x: HasKind[Kind], output_size: Sizes | SomeSizes, return_indices: Literal[False] = False
) -> Kind: ...
@overload
def adaptive_max_pool1d(
    x: HasKind[Kind], output_size: Sizes | SomeSizes, return_indices: Literal[True]
) -> tuple[Kind, AnyConstant]: ...
def adaptive_max_pool1d(
    x: HasKind[Kind], output_size: Sizes | SomeSizes, return_indices: bool = False
) -> Kind | tuple[Kind, AnyConstant]:
    """`adaptive_avg_pool1d` with the greatest element of each window. See `max_pool2d`."""
    return adaptive_max_pool(x, output_size, return_indices, 1)


@overload
def adaptive_max_pool2d(
    x: HasKind[Kind], output_size: Sizes | SomeSizes, return_indices: Literal[False] = False
) -> Kind: ...
@overload
def adaptive_max_pool2d(
    x: HasKind[Kind], output_size: Sizes | SomeSizes, return_indices: Literal[True]
) -> tuple[Kind, AnyConstant]: ...
def adaptive_max_pool2d(
    x: HasKind[Kind], output_size: Sizes | SomeSizes, return_indices: bool = False
) -> Kind | tuple[Kind, AnyConstant]:
    """`adaptive_avg_pool2d` with the greatest element of each window. See `max_pool2d`."""
    return adaptive_max_pool(x, output_size, return_indices, 2)


@overload
def adaptive_max_pool3d(
    x: HasKind[Kind], output_size: Sizes | SomeSizes, return_indices: Literal[False] = False
) -> Kind: ...
@overload
def adaptive_max_pool3d(
    x: HasKind[Kind], output_size: Sizes | SomeSizes, return_indices: Literal[True]
) -> tuple[Kind, AnyConstant]: ...
def adaptive_max_pool3d(
    x: HasKind[Kind], output_size: Sizes | SomeSizes, return_indices: bool = False
) -> Kind | tuple[Kind, AnyConstant]:
    """`adaptive_avg_pool3d` with the greatest element of each window. See `max_pool2d`."""
    return adaptive_max_pool(x, output_size, return_indices, 3)
