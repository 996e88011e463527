"""Pooling over windows of one size, as functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, overload

from mushin_py import _shapes as shapes
from mushin_py._composite.pooling import Pooling, pool
from mushin_py._dtypes import int64
from mushin_py._graph.sizes import Shape, varies
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.convolution import Axis, margins, windows
from mushin_py._ops.movement import pad, pad_with
from mushin_py._ops.reductions import attains, reduce_min
from mushin_py._ops.sources import constant, iota
from mushin_py._ops.structure import reshape
from mushin_py._shapes import layers
from mushin_py._tensor import AnyConstant, HasKind, Kind, Result, promoted, push
from mushin_py.nn._common import Pairs, Sizes, apply, count, number


def _axes(
    x: Value,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes | Pairs,
    dilation: Sizes,
    ceil_mode: bool,
    spatial: int,
) -> tuple[Axis, ...]:
    shape = shapes.pool(x.shape, kernel_size, stride, padding, dilation, spatial, ceil_mode)
    options = (kernel_size, kernel_size if stride is None else stride, dilation)
    sizes, steps, gaps = (shapes.per_axis(one, spatial, "") for one in options)
    before, after = zip(*layers.margins(padding, spatial), strict=True)
    axes = map(Axis, x.shape[-spatial:], shape[-spatial:], sizes, steps, gaps, before, after)
    return tuple(map(_with_overhang, axes) if ceil_mode else axes)


def _with_overhang(axis: Axis) -> Axis:
    """With room for a last window that is cut short."""
    length, places, size, stride, dilation, before, after = axis
    if varies(axis):
        return axis._replace(after=after + layers.overhang(size, stride, dilation, after))
    reach = (places - 1) * stride + dilation * (size - 1) + 1
    return axis._replace(after=max(after, reach - before - length))


def flat_positions(shape: Shape, spatial: int) -> Value:
    """Where each element lies in the last `spatial` axes, flattened. The others have a length of 1."""
    space = shape[-spatial:]
    return reshape(iota((math.prod(space),), 0), (1,) * (len(shape) - spatial) + space)


def _first_positions(x: Value, peaks: Value, axes: Sequence[Axis]) -> Value:
    rank, spatial = len(x.shape), len(axes)
    widths, beyond = margins(axes, rank), constant(math.prod(x.shape[-spatial:]), int64)
    places = windows(pad_with(flat_positions(x.shape, spatial), widths, beyond), axes)
    spread = (*x.shape[:-spatial], *[size for axis in axes for size in (axis.windows, 1)])
    chosen = attains(windows(pad(x, widths), axes), reshape(peaks, spread))
    inside = tuple(range(rank - spatial + 1, rank + spatial, 2))
    return reshape(reduce_min(each.where(chosen, places, beyond), inside), peaks.shape)


def max_pool(
    data: object,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes | Pairs,
    dilation: Sizes,
    ceil_mode: bool,
    return_indices: bool,
    spatial: int,
) -> Result | tuple[Result, Result]:
    (x,), name = promoted([data], floating=True), f"max_pool{spatial}d"
    axes = _axes(x, kernel_size, stride, padding, dilation, ceil_mode, spatial)
    peaks = pool(x, Pooling("max", axes))
    result = push(name, peaks, (x,))
    return (result, push(name, _first_positions(x, peaks, axes), (x,))) if return_indices else result


def average_pool(
    data: object,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes | Pairs,
    count_include_pad: bool,
    ceil_mode: bool,
    divisor: int | None,
    spatial: int,
) -> Result:
    def compute(x: Value) -> Value:
        axes = _axes(x, kernel_size, stride, padding, 1, ceil_mode, spatial)
        if divisor is not None:
            means = pool(x, Pooling("mean", axes))
            share = math.prod([axis.size for axis in axes]) / count(divisor, "divisor_override")
            return each.multiply(means, number(share, means))
        if not (ceil_mode and count_include_pad):
            return pool(x, Pooling("mean" if count_include_pad else "mean_inside", axes))
        # The padding counts, and what the last window reaches beyond it does not.
        pairs = zip(axes, layers.margins(padding, spatial), strict=True)
        given = [axis._replace(after=after) for axis, (_, after) in pairs]
        x = pad(x, margins(given, len(x.shape)))
        axes = tuple(
            axis._replace(length=length, before=0, after=axis.after - own.after)
            for axis, own, length in zip(axes, given, x.shape[-spatial:], strict=True)
        )
        return pool(x, Pooling("mean_inside", axes))

    return apply(f"avg_pool{spatial}d", compute, data)


@overload
def max_pool1d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Kind: ...
@overload
def max_pool1d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
) -> tuple[Kind, AnyConstant]: ...
def max_pool1d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Kind | tuple[Kind, AnyConstant]:
    """`max_pool2d` for `[batch, channels, length]`."""
    return max_pool(x, kernel_size, stride, padding, dilation, ceil_mode, return_indices, 1)


@overload
def max_pool2d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Kind: ...
@overload
def max_pool2d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
) -> tuple[Kind, AnyConstant]: ...
def max_pool2d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Kind | tuple[Kind, AnyConstant]:
    """The greatest element of each window of `[batch, channels, height, width]`; the batch is optional.

    The stride defaults to the window. Padding never wins, and in a tie the first has all the derivative.
    `ceil_mode` keeps a last window that is cut short. With `return_indices`, a second result tells where each
    element lies in its flattened channel.
    """
    return max_pool(x, kernel_size, stride, padding, dilation, ceil_mode, return_indices, 2)


@overload
def max_pool3d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: Literal[False] = False,
) -> Kind: ...
@overload
def max_pool3d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    return_indices: Literal[True],
) -> tuple[Kind, AnyConstant]: ...
def max_pool3d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Kind | tuple[Kind, AnyConstant]:
    """`max_pool2d` for `[batch, channels, depth, height, width]`."""
    return max_pool(x, kernel_size, stride, padding, dilation, ceil_mode, return_indices, 3)


def avg_pool1d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    *,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    divisor_override: int | None = None,
) -> Kind:
    """`avg_pool2d` for `[batch, channels, length]`."""
    return average_pool(x, kernel_size, stride, padding, count_include_pad, ceil_mode, divisor_override, 1)


def avg_pool2d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    *,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    divisor_override: int | None = None,
) -> Kind:
    """The mean of each window of `[batch, channels, height, width]`; the batch is optional.

    The stride defaults to the window. The padding counts as zeros, or without `count_include_pad` not at all.
    `ceil_mode` keeps a last window that is cut short. `divisor_override` takes the place of every count.
    """
    return average_pool(x, kernel_size, stride, padding, count_include_pad, ceil_mode, divisor_override, 2)


def avg_pool3d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes | Pairs = 0,
    *,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    divisor_override: int | None = None,
) -> Kind:
    """`avg_pool2d` for `[batch, channels, depth, height, width]`."""
    return average_pool(x, kernel_size, stride, padding, count_include_pad, ceil_mode, divisor_override, 3)
