"""Convolution layers."""

from __future__ import annotations

import math
from typing import ClassVar, Generic, get_args

from mushin_py import _shapes as shapes
from mushin_py._dtypes import FloatType, float32
from mushin_py._tensor import AnyVariable, Unknown, Variable
from mushin_py.nn._common import In, Input, Options, Out, Pairs, Sizes, count, one_of, padding_of, per_axis
from mushin_py.nn._convolving import Padding, PaddingMode, convolve, convolve_transposed
from mushin_py.nn._initial_values import uniform
from mushin_py.nn._module import Module


def _check_groups(in_channels: int, out_channels: int, groups: int) -> None:
    for name, channels in (("in_channels", in_channels), ("out_channels", out_channels)):
        if channels % groups:
            raise shapes.refuse(f"use groups={groups}", f"it does not divide {name}={channels}")


class _Convolution(Module, Generic[In, Out, Options]):
    _spatial: ClassVar[int]
    weight: AnyVariable
    bias: Variable[Out] | None

    def __init__(
        self,
        in_channels: In,
        out_channels: Out,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        *,
        dtype: FloatType = float32,
    ) -> None:
        self.in_channels = count(in_channels, "in_channels")
        self.out_channels = count(out_channels, "out_channels")
        self.kernel_size = per_axis(kernel_size, self._spatial, "kernel_size", 1)
        self.stride = per_axis(stride, self._spatial, "stride", 1)
        self.padding: Padding = padding if isinstance(padding, str) else padding_of(padding, self._spatial)
        one_of(padding_mode, get_args(PaddingMode), "padding_mode")
        self.padding_mode = padding_mode
        self.dilation = per_axis(dilation, self._spatial, "dilation", 1)
        self.groups = count(groups, "groups")
        _check_groups(self.in_channels, self.out_channels, self.groups)
        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        self.weight = uniform(shape, math.prod(shape[1:]), dtype)
        self.bias = uniform(shape[:1], math.prod(shape[1:]), dtype) if bias else None

    def __call__(self, x: Input) -> AnyVariable:
        options = (self.stride, self.padding, self.dilation, self.groups, self._spatial, self.padding_mode)
        return convolve(x, self.weight, self.bias, *options)


class Conv1d(_Convolution[In, Out, Options]):
    """`[batch, in_channels, length]` gives `out_channels` for each window. See `Conv2d`."""

    _spatial = 1
    weight: Variable[Out, Unknown, Unknown]


class Conv2d(_Convolution[In, Out, Options]):
    """`[batch, in_channels, height, width]` gives `out_channels` for each window. See `conv2d`.

    `padding_mode` fills the padding with zeros, a mirror image, the edge or the opposite side.
    """

    _spatial = 2
    weight: Variable[Out, Unknown, Unknown, Unknown]


class Conv3d(_Convolution[In, Out, Options]):
    """`[batch, in_channels, depth, height, width]` gives `out_channels` for each window. See `Conv2d`."""

    _spatial = 3
    weight: Variable[Out, Unknown, Unknown, Unknown, Unknown]


class _TransposedConvolution(Module, Generic[In, Out, Options]):
    _spatial: ClassVar[int]
    weight: AnyVariable
    bias: Variable[Out] | None

    def __init__(
        self,
        in_channels: In,
        out_channels: Out,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | Pairs = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        *,
        dtype: FloatType = float32,
    ) -> None:
        self.in_channels = count(in_channels, "in_channels")
        self.out_channels = count(out_channels, "out_channels")
        self.kernel_size = per_axis(kernel_size, self._spatial, "kernel_size", 1)
        self.stride = per_axis(stride, self._spatial, "stride", 1)
        self.padding = padding_of(padding, self._spatial)
        self.output_padding = per_axis(output_padding, self._spatial, "output_padding")
        self.dilation = per_axis(dilation, self._spatial, "dilation", 1)
        self.groups = count(groups, "groups")
        _check_groups(self.in_channels, self.out_channels, self.groups)
        shape = (self.in_channels, self.out_channels // self.groups, *self.kernel_size)
        self.weight = uniform(shape, math.prod(shape[1:]), dtype)
        self.bias = uniform((self.out_channels,), math.prod(shape[1:]), dtype) if bias else None

    def __call__(self, x: Input) -> AnyVariable:
        options = (self.stride, self.padding, self.output_padding, self.groups, self.dilation, self._spatial)
        return convolve_transposed(x, self.weight, self.bias, *options)


class ConvTranspose1d(_TransposedConvolution[In, Out, Options]):
    """The transpose of `Conv1d`, for `[batch, in_channels, length]`. See `ConvTranspose2d`."""

    _spatial = 1
    weight: Variable[In, Unknown, Unknown]


class ConvTranspose2d(_TransposedConvolution[In, Out, Options]):
    """The transpose of `Conv2d`, which makes `[batch, in_channels, height, width]` `stride` times larger.

    Several sizes convolve to the same one; `output_padding` picks among them.
    """

    _spatial = 2
    weight: Variable[In, Unknown, Unknown, Unknown]


class ConvTranspose3d(_TransposedConvolution[In, Out, Options]):
    """The transpose of `Conv3d`, for `[batch, in_channels, depth, height, width]`. See `ConvTranspose2d`."""

    _spatial = 3
    weight: Variable[In, Unknown, Unknown, Unknown, Unknown]
