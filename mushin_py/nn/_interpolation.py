"""Resizing, one spatial axis at a time."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Final, Generic, Literal, NamedTuple, TypeAlias, get_args

from mushin_py._dtypes import int64
from mushin_py._graph.sizes import estimate, varies
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.sources import constant, iota
from mushin_py._ops.structure import broadcast, reduce_sum, replaced, reshape
from mushin_py._shapes import resampling
from mushin_py._shapes.resampling import Factors
from mushin_py._tensor import HasKind, Kind, promoted, push
from mushin_py.nn._adaptive_pooling import adaptive_average
from mushin_py.nn._common import Options, Sizes, one_of, take
from mushin_py.nn._module import Module

Mode: TypeAlias = Literal["nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"]

#: The slope of the cubic kernel at a distance of 1, as PyTorch and OpenCV have it.
_SLOPE: Final = -0.75
#: Positions times this still fit in int64.
_FINEST: Final = 2**30


def tap_offsets(taps: int, shape: tuple[int, ...], axis: int) -> Value:
    """Along `axis`, where 2 or 4 `taps` lie from the pixel at or before a point."""
    return each.subtract(iota(replaced((1,) * len(shape), axis, taps), axis), taps // 2 - 1)


def tap_weights(taps: int, offsets: Value, fraction: Value) -> Value:
    """The linear or cubic weights of the pixels at `offsets`, for a point `fraction` past the offset 0."""
    ahead = each.greater(offsets, 0)
    if taps == 2:
        return each.where(ahead, fraction, each.subtract(1, fraction))
    lead = each.subtract(each.cast(offsets, fraction.dtype), fraction)
    distance = each.where(ahead, lead, each.negate(lead))
    # Both pieces have a root at a distance of 1. As factors they are exactly 0 there.
    past_one, past_two = each.subtract(distance, 1), each.subtract(distance, 2)
    inner = each.subtract(each.multiply(each.subtract(each.multiply(distance, _SLOPE + 2), 1), distance), 1)
    outer = each.multiply(each.multiply(past_two, past_two), _SLOPE)
    is_inner = each.bitwise_or(each.equal(offsets, 0), each.equal(offsets, 1))
    return each.multiply(past_one, each.where(is_inner, inner, outer))


def clipped(indices: Value, length: int) -> Value:
    return each.minimum(each.maximum(indices, 0), constant(length - 1, int64))


class _Resizing(NamedTuple):
    """An axis gets `size` pixels, of which `fine` are as long as `coarse` of the input's."""

    axis: int
    size: int
    coarse: int
    fine: int

    def steps(self, each_step: int, start: int) -> Value:
        return each.add(
            each.multiply(iota((self.size,), 0), constant(each_step, int64)), constant(start, int64)
        )


def _nearest(x: Value, resizing: _Resizing, centred: bool) -> Value:
    (axis, size, coarse, fine), length = resizing, x.shape[resizing.axis]
    # With an image, PyTorch goes by the sizes where they are equal or double, whatever the scale factor.
    if len(x.shape) == 4 and not centred and size in (length, 2 * length):
        coarse, fine = length, size
    if not varies(repeats := fine // coarse) and repeats * coarse == fine and size == repeats * length:
        single = reshape(x, replaced(x.shape, axis, length, 1))
        repeated = broadcast(single, replaced(x.shape, axis, length, repeats))
        return reshape(repeated, replaced(x.shape, axis, size))
    places = each.floor_divide(
        resizing.steps(2 * coarse, coarse if centred else 0), constant(2 * fine, int64)
    )
    return take(x, axis, clipped(places, length))


def _blended(x: Value, resizing: _Resizing, taps: int, align_corners: bool) -> Value:
    (axis, size, coarse, fine), length = resizing, x.shape[resizing.axis]
    if size == length and (taps == 2 or align_corners or coarse == fine):
        return x
    # Positions are ratios of integers, so they are as exact at the end of a long axis as at its start.
    if align_corners:
        above, below = resizing.steps(length - 1, 0), each.maximum(constant(size - 1, int64), 1)
    else:
        above, below = resizing.steps(2 * coarse, coarse - fine), constant(2 * fine, int64)
    above = each.maximum(above, 0) if taps == 2 else above
    left, offsets = each.floor_divide(above, below), tap_offsets(taps, (taps, size), 0)
    rest = each.subtract(above, each.multiply(left, below))
    weights = tap_weights(taps, offsets, each.divide(each.cast(rest, x.dtype), each.cast(below, x.dtype)))
    weights = reshape(weights, replaced((1,) * len(x.shape), axis, taps, size))
    terms = each.multiply(take(x, axis, clipped(each.add(left, offsets), length)), weights)
    return reshape(reduce_sum(terms, (axis,)), replaced(x.shape, axis, size))


def _check_mode(mode: Mode, align_corners: bool | None) -> None:
    one_of(mode, get_args(Mode), "mode")
    if align_corners is not None and mode in ("nearest", "nearest-exact", "area"):
        raise ValueError(
            f'align_corners means nothing with mode="{mode}": it is for the linear and cubic modes'
        )


def interpolate(
    x: HasKind[Kind],
    size: Sizes | None = None,
    scale_factor: Factors | None = None,
    mode: Mode = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Kind:
    """Resize the 1 to 3 spatial axes of `[batch, channels, *space]`: to `size`, or by `scale_factor`.

    With `align_corners` the centres of the corner pixels stay in place, and otherwise their outer edges. A
    scaled size is rounded down; with `recompute_scale_factor`, the result is as if that size had been given.
    The nearest modes keep the element type.
    """
    _check_mode(mode, align_corners)
    (source,) = promoted([x], floating=not mode.startswith("nearest"))
    shape = resampling.interpolate(source.shape, size, scale_factor, mode)
    if mode == "area":
        return push("interpolate", adaptive_average(source, shape[2:]), (source,))
    ratios = list(zip(source.shape[2:], shape[2:], strict=True))
    if scale_factor is not None and not recompute_scale_factor:
        scales = resampling.factors(scale_factor, len(ratios))
        ratios = [(1 / Fraction(scale).limit_denominator(_FINEST)).as_integer_ratio() for scale in scales]
    resizings = [_Resizing(axis, shape[axis], *ratio) for axis, ratio in enumerate(ratios, start=2)]
    # The last axis is the dearest to pick from, so its turn comes when there is least to do.
    if estimate(math.prod(shape[2:])) > estimate(math.prod(source.shape[2:])):
        resizings.reverse()
    result = source if mode.startswith("nearest") else each.widened(source)
    for resizing in resizings:
        if mode.startswith("nearest"):
            result = _nearest(result, resizing, mode == "nearest-exact")
        else:
            result = _blended(result, resizing, 4 if mode == "bicubic" else 2, bool(align_corners))
    return push("interpolate", each.cast(result, source.dtype), (source,))


class Upsample(Module, Generic[Options]):
    """`interpolate` as a layer."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: Factors | None = None,
        mode: Mode = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        _check_mode(mode, align_corners)
        self.size = size
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def __call__(self, x: HasKind[Kind]) -> Kind:
        options = (self.mode, self.align_corners, self.recompute_scale_factor)
        return interpolate(x, self.size, self.scale_factor, *options)
