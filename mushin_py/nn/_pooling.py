"""Pooling layers."""

from __future__ import annotations

from typing import ClassVar, Generic, cast

from mushin_py._shapes.layers import optional_per_axis
from mushin_py._tensor import HasKind, Kind
from mushin_py.nn._adaptive_pooling import SomeSizes, adaptive_average_pool, adaptive_max_pool
from mushin_py.nn._common import Options, Pairs, Sizes, count, padding_of, per_axis
from mushin_py.nn._module import Module
from mushin_py.nn._window_pooling import average_pool, max_pool


class _Pool(Module, Generic[Options]):
    _spatial: ClassVar[int]
    # The class has the defaults too, since a pickled layer may lack them.
    ceil_mode = False
    """Whether a last window that is cut short is kept."""

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes | Pairs, ceil_mode: bool
    ) -> None:
        self.kernel_size = per_axis(kernel_size, self._spatial, "kernel_size", 1)
        self.stride = self.kernel_size if stride is None else per_axis(stride, self._spatial, "stride", 1)
        self.padding = padding_of(padding, self._spatial)
        self.ceil_mode = ceil_mode


class _MaxPool(_Pool[Options]):
    return_indices = False
    """Whether a call gives the positions of the elements too."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes | Pairs = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = per_axis(dilation, self._spatial, "dilation", 1)
        self.return_indices = return_indices

    def __call__(self, x: HasKind[Kind]) -> Kind:
        """With `return_indices` the result is a pair, as the mypy plugin knows."""
        windows = (self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)
        return cast(Kind, max_pool(x, *windows, self.return_indices, self._spatial))


class _AvgPool(_Pool[Options]):
    divisor_override: int | None = None
    """What each sum is divided by, in the place of its count."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes | Pairs = 0,
        *,
        count_include_pad: bool = True,
        ceil_mode: bool = False,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad
        if divisor_override is not None:
            self.divisor_override = count(divisor_override, "divisor_override")

    def __call__(self, x: HasKind[Kind]) -> Kind:
        options = (self.count_include_pad, self.ceil_mode, self.divisor_override, self._spatial)
        return average_pool(x, self.kernel_size, self.stride, self.padding, *options)


class _AdaptiveAvgPool(Module, Generic[Options]):
    _spatial: ClassVar[int]

    def __init__(self, output_size: Sizes | SomeSizes) -> None:
        self.output_size = optional_per_axis(output_size, self._spatial, "output_size")

    def __call__(self, x: HasKind[Kind]) -> Kind:
        return adaptive_average_pool(x, self.output_size, self._spatial)


class _AdaptiveMaxPool(Module, Generic[Options]):
    _spatial: ClassVar[int]

    def __init__(self, output_size: Sizes | SomeSizes, return_indices: bool = False) -> None:
        self.output_size = optional_per_axis(output_size, self._spatial, "output_size")
        self.return_indices = return_indices

    def __call__(self, x: HasKind[Kind]) -> Kind:
        """With `return_indices` the result is a pair, as the mypy plugin knows."""
        return cast(Kind, adaptive_max_pool(x, self.output_size, self.return_indices, self._spatial))


class MaxPool1d(_MaxPool[Options]):
    """The greatest element of each window of `[batch, channels, length]`. See `max_pool2d`."""

    _spatial = 1


class MaxPool2d(_MaxPool[Options]):
    """The greatest element of each window of `[batch, channels, height, width]`. See `max_pool2d`."""

    _spatial = 2


class MaxPool3d(_MaxPool[Options]):
    """The greatest element of each window of `[batch, channels, depth, height, width]`. See `max_pool2d`."""

    _spatial = 3


class AvgPool1d(_AvgPool[Options]):
    """The mean of each window of `[batch, channels, length]`. See `avg_pool2d`."""

    _spatial = 1


class AvgPool2d(_AvgPool[Options]):
    """The mean of each window of `[batch, channels, height, width]`. See `avg_pool2d`."""

    _spatial = 2


class AvgPool3d(_AvgPool[Options]):
    """The mean of each window of `[batch, channels, depth, height, width]`. See `avg_pool2d`."""

    _spatial = 3


class AdaptiveAvgPool1d(_AdaptiveAvgPool[Options]):
    """Means that bring the last axes of `[batch, channels, length]` to `output_size`."""

    _spatial = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool[Options]):
    """Means that bring the last axes of `[batch, channels, height, width]` to `output_size`."""

    _spatial = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool[Options]):
    """Means that bring the last axes of `[batch, channels, depth, height, width]` to `output_size`."""

    _spatial = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool[Options]):
    """Maxima that bring the last axes of `[batch, channels, length]` to `output_size`."""

    _spatial = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool[Options]):
    """Maxima that bring the last axes of `[batch, channels, height, width]` to `output_size`."""

    _spatial = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool[Options]):
    """Maxima that bring the last axes of `[batch, channels, depth, height, width]` to `output_size`."""

    _spatial = 3
