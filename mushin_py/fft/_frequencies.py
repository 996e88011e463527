"""Which frequency each bin stands for."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from mushin_py._dtypes import DType, float32
from mushin_py._ops.movement import concat, slice_axis
from mushin_py._shapes import fourier as shapes
from mushin_py._shapes import normalize_axes
from mushin_py._tensor import AnyConstant, Array, HasKind, Result, as_floating, promoted, push
from mushin_py._tensor.constructors import arange
from mushin_py.fft._transforms import Like


def fftfreq(n: int, d: float = 1.0, *, dtype: DType = float32) -> AnyConstant:
    """The frequency of each bin of `fft`, for `n` samples that are `d` apart."""
    (n,) = shapes.fftfreq(operator.index(n))
    bins = (arange(n) + n // 2) % n - n // 2
    return bins.astype(as_floating(dtype, "fftfreq")) * (1 / (n * d))


def rfftfreq(n: int, d: float = 1.0, *, dtype: DType = float32) -> AnyConstant:
    """The frequency of each bin of `rfft`, for `n` samples that are `d` apart."""
    (bins,) = shapes.rfftfreq(operator.index(n))
    return arange(bins, dtype=as_floating(dtype, "rfftfreq")) * (1 / (n * d))


def fftshift(x: HasKind[Like] | Array, axes: int | Sequence[int] | None = None) -> Like:
    """With the zero frequency moved to the middle of `axes`, or of all."""
    return _shifted("fftshift", x, axes, rounding=1)


def ifftshift(x: HasKind[Like] | Array, axes: int | Sequence[int] | None = None) -> Like:
    """The inverse of `fftshift`, which differs from it for an odd length."""
    return _shifted("ifftshift", x, axes, rounding=0)


def _shifted(name: str, x: object, axes: int | Sequence[int] | None, rounding: int) -> Result:
    (value,) = given = promoted((x,))
    for axis in normalize_axes(value.shape, axes, "shift"):
        size = value.shape[axis]
        cut = (size + rounding) // 2
        value = concat([slice_axis(value, axis, cut, size - cut), slice_axis(value, axis, 0, cut)], axis)
    return push(name, value, given)
