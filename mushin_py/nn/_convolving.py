"""Convolution as functions."""

from __future__ import annotations

from typing import Literal, TypeAlias, overload

from mushin_py import _shapes as shapes
from mushin_py._graph.tape import Value
from mushin_py._ops.convolution import Axis, Geometry, convolution, convolution_input
from mushin_py._ops.movement import Span, concat, slice_axis
from mushin_py._ops.structure import broadcast, replaced, reshape
from mushin_py._shapes.layers import margins
from mushin_py._tensor import AnyConstant, AnyTensor, AnyVariable, Result
from mushin_py._tensor.autocast import factor, product_of_factors
from mushin_py.nn._common import Fixed, Input, Pairs, Sizes, apply, count, per_axis, scaled, shape_of

Padding: TypeAlias = Sizes | Pairs | Literal["same", "valid"]
PaddingMode: TypeAlias = Literal["zeros", "reflect", "replicate", "circular"]


def _extended(x: Value, at: int, axis: Axis, mode: PaddingMode) -> Value:
    """`x` with the padding that `axis` needs along its axis `at`, made of its own elements."""
    length, before, after = axis.length, axis.before, axis.after
    if not before and not after:
        return x
    needed = {"replicate": 1, "circular": max(before, after), "reflect": max(before, after) + 1}[mode]
    if length < needed:
        raise shapes.refuse(
            f'pad {{}} with padding_mode="{mode}"', f"axis {at} is shorter than {needed}", x.shape
        )
    head, tail = {
        "replicate": (Span(0, 1), Span(length - 1, 1)),
        "circular": (Span(length - before, before), Span(0, after)),
        "reflect": (Span(before, before, -1), Span(length - 2, after, -1)),
    }[mode]

    def margin(picked: Span, width: int) -> list[Value]:
        return [broadcast(slice_axis(x, at, *picked), replaced(x.shape, at, width))] if width else []

    return concat([*margin(head, before), x, *margin(tail, after)], at)


def _batched(x: Value, spatial: int) -> Value:
    return reshape(x, (1, *x.shape)[-spatial - 2 :])


def convolve(
    x: Input,
    weight: Input,
    bias: Input | None,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    spatial: int,
    mode: PaddingMode = "zeros",
) -> Result:
    def compute(x: Value, weight: Value, bias: Value | None) -> Value:
        shape = shapes.conv(x.shape, weight.shape, shape_of(bias), stride, padding, dilation, groups, spatial)
        kernel, gaps = weight.shape[2:], per_axis(dilation, spatial, "dilation")
        if isinstance(padding, str):
            # An odd amount has its extra element at the end.
            totals = [gap * (size - 1) * (padding == "same") for size, gap in zip(kernel, gaps, strict=True)]
            pairs = margins([(total // 2, -(-total // 2)) for total in totals], spatial)
        else:
            pairs = margins(padding, spatial)
        steps, (before, after) = per_axis(stride, spatial, "stride"), zip(*pairs, strict=True)
        axes = list(map(Axis, x.shape[-spatial:], shape[-spatial:], kernel, steps, gaps, before, after))
        if mode != "zeros":
            for at, axis in enumerate(axes, start=len(shape) - spatial):
                x = _extended(x, at, axis, mode)
                axes[at - len(shape)] = axis._replace(length=x.shape[at], before=0, after=0)
        result = convolution(factor(_batched(x, spatial)), factor(weight), Geometry(tuple(axes), groups))
        return reshape(scaled(product_of_factors(result), None, bias, spatial), shape)

    groups = count(groups, "groups")
    return apply(f"conv{spatial}d", compute, x, weight, bias)


def convolve_transposed(
    x: Input,
    weight: Input,
    bias: Input | None,
    stride: Sizes,
    padding: Sizes | Pairs,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
    spatial: int,
) -> Result:
    def compute(x: Value, weight: Value, bias: Value | None) -> Value:
        options = (stride, padding, output_padding, groups, dilation, spatial)
        shape = shapes.conv_transpose(x.shape, weight.shape, shape_of(bias), *options)
        steps, gaps = per_axis(stride, spatial, "stride"), per_axis(dilation, spatial, "dilation")
        before, after = zip(*margins(padding, spatial), strict=True)
        axes = map(Axis, shape[-spatial:], x.shape[-spatial:], weight.shape[2:], steps, gaps, before, after)
        result = convolution_input(
            factor(weight), factor(_batched(x, spatial)), Geometry(tuple(axes), groups)
        )
        return reshape(scaled(product_of_factors(result), None, bias, spatial), shape)

    groups = count(groups, "groups")
    return apply(f"conv_transpose{spatial}d", compute, x, weight, bias)


def conv1d(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> AnyTensor:
    """`conv2d` for `[batch, in, length]`."""
    return convolve(x, weight, bias, stride, padding, dilation, groups, 1)


@overload
def conv2d(
    x: AnyVariable,
    weight: Input,
    bias: Input | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> AnyVariable: ...
@overload
def conv2d(
    x: Input,
    weight: AnyVariable,
    bias: Input | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> AnyVariable: ...
@overload
def conv2d(
    x: Input,
    weight: Input,
    bias: AnyVariable,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> AnyVariable: ...
@overload
def conv2d(
    x: Fixed,
    weight: Fixed,
    bias: Fixed | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> AnyConstant: ...
@overload
def conv2d(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> AnyTensor: ...
def conv2d(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> AnyTensor:
    """Slide a weight `[out, in // groups, rows, columns]` over `[batch, in, height, width]`.

    The batch is optional. The padding is zeros, and may be uneven: `[(top, bottom), (left, right)]`.
    With "same", which needs a stride of 1, the height and width are kept.
    """
    return convolve(x, weight, bias, stride, padding, dilation, groups, 2)


def conv3d(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> AnyTensor:
    """`conv2d` for `[batch, in, depth, height, width]`."""
    return convolve(x, weight, bias, stride, padding, dilation, groups, 3)


def conv_transpose1d(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    stride: Sizes = 1,
    padding: Sizes | Pairs = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> AnyTensor:
    """The transpose of `conv1d`, with a weight `[in, out // groups, *kernel]`."""
    return convolve_transposed(x, weight, bias, stride, padding, output_padding, groups, dilation, 1)


def conv_transpose2d(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    stride: Sizes = 1,
    padding: Sizes | Pairs = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> AnyTensor:
    """The transpose of `conv2d`, with a weight `[in, out // groups, *kernel]`."""
    return convolve_transposed(x, weight, bias, stride, padding, output_padding, groups, dilation, 2)


def conv_transpose3d(
    x: Input,
    weight: Input,
    bias: Input | None = None,
    stride: Sizes = 1,
    padding: Sizes | Pairs = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> AnyTensor:
    """The transpose of `conv3d`, with a weight `[in, out // groups, *kernel]`."""
    return convolve_transposed(x, weight, bias, stride, padding, output_padding, groups, dilation, 3)
