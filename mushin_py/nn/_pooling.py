"""Pooling."""

from __future__ import annotations

import math
from typing import ClassVar, Generic

from mushin_py import _shapes as shapes
from mushin_py._dtypes import int64
from mushin_py._ir.node import Shape
from mushin_py._primitives import elementwise as each
from mushin_py._primitives.convolution import Axis, margins, windows
from mushin_py._primitives.movement import pad, pad_with, replaced
from mushin_py._primitives.reductions import first_max, mean
from mushin_py._primitives.sources import iota, literal, scalar
from mushin_py._primitives.structure import reduce_sum, reshape
from mushin_py._tape.value import Value
from mushin_py._tensor import HasKind, Kind, Result
from mushin_py.nn._common import Options, Sizes, apply, per_axis
from mushin_py.nn._module import Module


def _plan(
    x: Value, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, spatial: int
) -> tuple[Shape, list[Axis], Shape]:
    """The result's shape, the spatial axes, and where `windows` puts the elements of each window."""
    shape = shapes.pool(x.shape, kernel_size, stride, padding, dilation, spatial)
    options = (kernel_size, kernel_size if stride is None else stride, dilation, padding)
    axes = map(Axis, x.shape[-spatial:], shape[-spatial:], *[per_axis(one, spatial, "") for one in options])
    return shape, list(axes), tuple(range(len(shape) - spatial + 1, len(shape) + spatial, 2))


def _max_pool(
    x: object, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, spatial: int
) -> Result:
    def compute(x: Value) -> Value:
        shape, axes, inside = _plan(x, kernel_size, stride, padding, dilation, spatial)
        widths = margins(axes, len(shape))
        padded = pad_with(x, widths, -math.inf) if any(map(any, widths)) else x
        return reshape(first_max(windows(padded, axes), inside), shape)

    return apply(f"max_pool{spatial}d", compute, x)


def _average(
    x: Value, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, count_include_pad: bool, spatial: int
) -> Value:
    shape, axes, inside = _plan(x, kernel_size, stride, padding, 1, spatial)
    widths = margins(axes, len(shape))
    patches = windows(pad(x, widths), axes)
    if count_include_pad:
        return reshape(mean(patches, inside), shape)
    present = pad(literal(1, x.dtype, (1,) * (len(shape) - spatial) + x.shape[-spatial:]), widths)
    return reshape(
        each.divide(reduce_sum(patches, inside), reduce_sum(windows(present, axes), inside)), shape
    )


def _adaptive_average(x: Value, output_size: Shape) -> Value:
    spatial = len(output_size)
    shapes.adaptive_pool(x.shape, output_size, spatial)
    steps = [divmod(length, size) for length, size in zip(x.shape[-spatial:], output_size, strict=True)]
    if not any(rest for _, rest in steps):
        return _average(x, [step for step, _ in steps], None, 0, True, spatial)
    for axis, size in enumerate(output_size, start=len(x.shape) - spatial):
        # On a scale of `length * size`, a window takes each element that it overlaps.
        length = x.shape[axis]
        grid = replaced((1,) * len(x.shape), axis, size, length)
        window = each.multiply(iota(grid, axis), scalar(length, int64))
        lead = each.subtract(each.multiply(iota(grid, axis + 1), scalar(size, int64)), window)
        inside = each.bitwise_and(
            each.greater(lead, scalar(-size, int64)), each.less(lead, scalar(length, int64))
        )
        total = reduce_sum(each.where(inside, reshape(x, replaced(x.shape, axis, 1, length)), 0), (axis + 1,))
        counts = reduce_sum(each.cast(inside, x.dtype), (axis + 1,))
        x = reshape(each.divide(total, counts), replaced(x.shape, axis, size))
    return x


def max_pool2d(
    x: HasKind[Kind], kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1
) -> Kind:
    """The greatest element of each window of `[batch, channels, height, width]`; the batch is optional.

    The stride defaults to the window. Padding never wins, and in a tie the first has all the derivative.
    """
    return _max_pool(x, kernel_size, stride, padding, dilation, 2)


def avg_pool2d(
    x: HasKind[Kind],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    count_include_pad: bool = True,
) -> Kind:
    """The mean of each window of `[batch, channels, height, width]`; the batch is optional.

    The stride defaults to the window. The padding counts as zeros, or without `count_include_pad` not at all.
    """
    return apply("avg_pool2d", lambda x: _average(x, kernel_size, stride, padding, count_include_pad, 2), x)


class _Pool(Module, Generic[Options]):
    _spatial: ClassVar[int]

    def __init__(self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes) -> None:
        self.kernel_size = per_axis(kernel_size, self._spatial, "kernel_size", 1)
        self.stride = self.kernel_size if stride is None else per_axis(stride, self._spatial, "stride", 1)
        self.padding = per_axis(padding, self._spatial, "padding")


class _MaxPool(_Pool[Options]):
    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0, dilation: Sizes = 1
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation = per_axis(dilation, self._spatial, "dilation", 1)

    def __call__(self, x: HasKind[Kind]) -> Kind:
        return _max_pool(x, self.kernel_size, self.stride, self.padding, self.dilation, self._spatial)


class _AvgPool(_Pool[Options]):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        *,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.count_include_pad = count_include_pad

    def __call__(self, x: HasKind[Kind]) -> Kind:
        options = (self.kernel_size, self.stride, self.padding, self.count_include_pad, self._spatial)
        return apply(f"avg_pool{self._spatial}d", lambda x: _average(x, *options), x)


class _AdaptiveAvgPool(Module, Generic[Options]):
    _spatial: ClassVar[int]

    def __init__(self, output_size: Sizes) -> None:
        self.output_size = per_axis(output_size, self._spatial, "output_size", 1)

    def __call__(self, x: HasKind[Kind]) -> Kind:
        return apply(
            f"adaptive_avg_pool{self._spatial}d", lambda x: _adaptive_average(x, self.output_size), x
        )


class MaxPool1d(_MaxPool[Options]):
    """The greatest element of each window of `[batch, channels, length]`. See `max_pool2d`."""

    _spatial = 1


class MaxPool2d(_MaxPool[Options]):
    """The greatest element of each window of `[batch, channels, height, width]`. See `max_pool2d`."""

    _spatial = 2


class AvgPool1d(_AvgPool[Options]):
    """The mean of each window of `[batch, channels, length]`. See `avg_pool2d`."""

    _spatial = 1


class AvgPool2d(_AvgPool[Options]):
    """The mean of each window of `[batch, channels, height, width]`. See `avg_pool2d`."""

    _spatial = 2


class AdaptiveAvgPool1d(_AdaptiveAvgPool[Options]):
    """Means that bring the last axes of `[batch, channels, length]` to `output_size`."""

    _spatial = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool[Options]):
    """Means that bring the last axes of `[batch, channels, height, width]` to `output_size`."""

    _spatial = 2
