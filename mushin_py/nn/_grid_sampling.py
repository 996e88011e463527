"""Reading an image or a volume at points that are themselves data."""

from __future__ import annotations

import math
from functools import reduce
from typing import Final, Literal, TypeAlias, get_args

from mushin_py._dtypes import int64
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.indexing import gather
from mushin_py._ops.movement import slice_axis
from mushin_py._ops.sources import constant, iota, stop_gradient
from mushin_py._ops.structure import move_axis, reduce_sum, reshape
from mushin_py._shapes import resampling
from mushin_py._tensor import AnyTensor
from mushin_py.nn._common import Input, apply, one_of
from mushin_py.nn._interpolation import clipped, tap_offsets, tap_weights

Sampling: TypeAlias = Literal["bilinear", "nearest", "bicubic"]
Outside: TypeAlias = Literal["zeros", "border", "reflection"]

_TAPS: Final = {"nearest": 1, "bilinear": 2, "bicubic": 4}
#: No tap of a point this far outside reaches a pixel.
_REACH: Final = 3


def _confined(place: Value, length: int, margin: int = 0) -> Value:
    """Within `margin` of the pixels' centres. At a bound the derivative is 0, and NaN stays NaN."""
    last = constant(length - 1 + margin, place.dtype)
    place = each.where(each.greater_equal(place, last), last, place)
    return each.where(each.less_equal(place, -margin), -margin, place)


def _mirrored(place: Value, length: int, align_corners: bool) -> Value:
    """Reflected about the outer pixels' centres with `align_corners`, and otherwise about their edges."""
    start = 0 if align_corners else -0.5
    span = each.maximum(constant(length - int(align_corners), place.dtype), 1)
    period, shifted = each.add(span, span), each.subtract(place, start)
    phase = each.remainder(each.where(each.less(shifted, 0), each.negate(shifted), shifted), period)
    return each.add(each.where(each.less(phase, span), phase, each.subtract(period, phase)), start)


def _taps(
    coordinate: Value, axis: int, length: int, taps: int, outside: Outside, align_corners: bool
) -> tuple[Value, Value]:
    """Along one spatial axis, the pixels that each point reads and their weights. They lie along `axis`."""
    extent = constant(length - int(align_corners), coordinate.dtype)
    place = each.multiply(each.add(coordinate, 1), extent)
    place = each.multiply(place if align_corners else each.subtract(place, 1), 0.5)
    # A cubic pads each of its taps, and the others pad the point.
    if outside != "reflection":
        place = _confined(place, length, _REACH if outside == "zeros" or taps == 4 else 0)
    elif taps < 4:
        place = _confined(_mirrored(place, length, align_corners), length)
    if taps == 1:
        left = stop_gradient(place)
        return each.cast(each.nearest(left), int64), each.where(each.equal(left, left), 1, left)
    left, offsets = each.floor(place), tap_offsets(taps, place.shape, axis)
    pixels = each.add(left, each.cast(offsets, left.dtype))
    if outside == "reflection" and taps == 4:
        pixels = _mirrored(pixels, length, align_corners)
    return each.cast(pixels, int64), tap_weights(taps, offsets, each.subtract(place, left))


def _sample(x: Value, grid: Value, taps: int, outside: Outside, align_corners: bool) -> Value:
    shape = resampling.grid_sample(x.shape, grid.shape)
    (batch, channels, *space), spatial = x.shape, len(x.shape) - 2
    # The taps along each spatial axis come first, then the batch and the points, and last the channels.
    points = (*[1] * spatial, batch, math.prod(shape[2:]))
    rows, weights, inside = iota((*points[:-1], 1), spatial), [], []
    for axis, length in enumerate(space):
        coordinate = reshape(slice_axis(each.widened(grid), spatial + 1, spatial - 1 - axis, 1), points)
        pixels, weight = _taps(coordinate, axis, length, taps, outside, align_corners)
        rows = each.add(each.multiply(rows, constant(length, int64)), safe := clipped(pixels, length))
        weights.append(weight)
        inside.append(each.equal(safe, pixels))
    read = gather(
        reshape(move_axis(each.widened(x), 1, spatial + 1), (batch * math.prod(space), channels)), rows
    )
    if outside == "zeros":
        read = each.where(reshape(reduce(each.bitwise_and, inside), (*rows.shape, 1)), read, 0)
    terms = each.multiply(read, reshape(reduce(each.multiply, weights), (*rows.shape, 1)))
    total = reshape(reduce_sum(terms, tuple(range(spatial))), (batch, *shape[2:], channels))
    return each.cast(move_axis(total, spatial + 1, 1), x.dtype)


def grid_sample(
    x: Input,
    grid: Input,
    mode: Sampling = "bilinear",
    padding_mode: Outside = "zeros",
    align_corners: bool | None = None,
) -> AnyTensor:
    """Read `[batch, channels, height, width]` at the points of a grid `[batch, rows, columns, 2]`.

    The result is `[batch, channels, rows, columns]`. A point is (x, y), with -1 and 1 at the image's edges,
    or with `align_corners` at the centres of its corner pixels. For a volume, both have one more axis and a
    point is (x, y, z). `padding_mode` says what lies outside. A point with a NaN gives NaN.
    """
    one_of(mode, get_args(Sampling), "mode")
    one_of(padding_mode, get_args(Outside), "padding_mode")
    options = (_TAPS[mode], padding_mode, bool(align_corners))
    return apply("grid_sample", lambda x, grid: _sample(x, grid, *options), x, grid)
