"""Products, convolution, pooling and normalisation, as nodes.

ONNX Runtime has most of these for float32 alone, and their attributes cannot vary. A rule declines all else,
which is then decomposed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from mushin_py._composite.normalization import normalize
from mushin_py._composite.pooling import pool
from mushin_py._dtypes import float32
from mushin_py._export.graph import OnnxGraph, Wire
from mushin_py._export.movement import padded, sliced
from mushin_py._graph.function import Equation
from mushin_py._graph.primitive import Primitive
from mushin_py._graph.sizes import Shape, varies
from mushin_py._ops.contraction import contract
from mushin_py._ops.convolution import Axis, convolution, convolution_input
from mushin_py._ops.movement import whole


def _contract(graph: OnnxGraph, equation: Equation, left: Wire, right: Wire) -> Wire:
    """Any contraction is one matrix product, once its axes are sorted and merged."""
    first, second, kept = equation.parameter
    sizes = dict(zip(first + second, left.shape + right.shape, strict=True))
    batch = [label for label in kept if label in first and label in second]
    rows = [label for label in kept if label not in second]
    columns = [label for label in kept if label not in first]
    inner = [label for label in first if label not in kept]
    order = batch + rows + columns

    def shape_of(groups: Sequence[Sequence[int]]) -> Shape:
        return tuple([math.prod([sizes[label] for label in group]) for group in groups])

    def arranged(wire: Wire, labels: Shape, *groups: Sequence[int]) -> Wire:
        axes = [labels.index(label) for group in groups for label in group]
        return graph.reshape(graph.permute(wire, axes), shape_of(groups))

    if left.dtype.is_floating and (len(batch), len(rows), len(inner), len(columns)) == (0, 1, 1, 1):
        flags = {"transA": int(first[0] in inner), "transB": int(second[1] in inner)}
        product = graph.add("Gemm", [left, right], shape_of([rows, columns]), **flags)
    else:
        # Without a batch, `MatMul` shares the right operand between the leading axes of the left.
        leading = [[label] for label in batch or rows[:-1]]
        last = rows if batch else rows[-1:]
        operands = [
            arranged(left, first, *leading, last, inner),
            arranged(right, second, *leading[: len(batch)], inner, columns),
        ]
        product = graph.add("MatMul", operands, shape_of([*leading, last, columns]))
    product = graph.reshape(product, tuple([sizes[label] for label in order]))
    return graph.permute(product, [order.index(label) for label in kept])


def _span(axis: Axis) -> int:
    return axis.dilation * (axis.size - 1) + 1


def _window_options(axes: Sequence[Axis]) -> dict[str, Any] | None:
    options = {
        "kernel_shape": tuple([axis.size for axis in axes]),
        "strides": tuple([axis.stride for axis in axes]),
        "dilations": tuple([axis.dilation for axis in axes]),
        "pads": tuple([axis.before for axis in axes] + [axis.after for axis in axes]),
    }
    return None if varies(tuple(options.values())) or min(options["pads"]) < 0 else options


def _convolution(graph: OnnxGraph, equation: Equation, x: Wire, weight: Wire) -> Wire | None:
    axes, groups = equation.parameter
    if x.dtype is not float32 or varies(groups) or not (options := _window_options(axes)):
        return None
    # The padding may hold more windows than are wanted.
    windows = [(axis.before + axis.length + axis.after - _span(axis)) // axis.stride + 1 for axis in axes]
    y = graph.add("Conv", [x, weight], (*equation.shape[:2], *windows), group=groups, **options)
    return sliced(graph, y, whole(equation.shape))


def _transposed_convolution(graph: OnnxGraph, equation: Equation, weight: Wire, y: Wire) -> Wire | None:
    axes, groups = equation.parameter
    if y.dtype is not float32 or varies(groups) or not (options := _window_options(axes)):
        return None
    covered = [axis.stride * (axis.windows - 1) + _span(axis) for axis in axes]
    widths = [
        (-axis.before, axis.before + axis.length - own) for axis, own in zip(axes, covered, strict=True)
    ]
    if not varies(tuple(widths)) and all(
        end < axis.stride for axis, (_, end) in zip(axes, widths, strict=True)
    ):
        options["pads"] = [axis.before for axis in axes] + [max(-end, 0) for _, end in widths]
        options["output_padding"] = [max(end, 0) for _, end in widths]
        return graph.add("ConvTranspose", [y, weight], equation.shape, group=groups, **options)
    del options["pads"]
    x = graph.add("ConvTranspose", [y, weight], (*equation.shape[:2], *covered), group=groups, **options)
    return padded(graph, x, ((0, 0), (0, 0), *widths), equation.shape)


def _pool(graph: OnnxGraph, equation: Equation, x: Wire) -> Wire | None:
    statistic, axes = equation.parameter
    options = _window_options(axes)
    if (
        x.dtype is not float32
        or not options
        or any(max(axis.before, axis.after) >= axis.size for axis in axes)
    ):
        return None
    leading, windows = x.shape[: -len(axes)], [axis.windows for axis in axes]
    channels = (math.prod(leading[:-1]), math.prod(leading[-1:]))
    x, shape = graph.reshape(x, (*channels, *x.shape[-len(axes) :])), (*channels, *windows)
    if statistic == "max":
        # ONNX Runtime skips NaN and starts from the least finite number, so a second pool finds those cases.
        marks = graph.where(
            graph.test("IsNaN", x), 2, graph.cast(graph.test("Greater", x, -math.inf), x.dtype)
        )
        y, mark = (graph.add("MaxPool", [each], shape, **options) for each in (x, marks))
        y = graph.where(graph.test("Equal", mark, 0), -math.inf, y)
        y = graph.where(graph.test("Equal", mark, 2), math.nan, y)
    else:
        y = graph.add("AveragePool", [x], shape, count_include_pad=int(statistic == "mean"), **options)
    return graph.reshape(y, (*leading, *windows))


def _normalize(graph: OnnxGraph, equation: Equation, x: Wire, epsilon: Wire) -> Wire | None:
    rank, centred = equation.parameter
    if x.dtype is not float32 or not centred or epsilon.number is None:
        return None
    ones = graph.root.expand(graph.constant(1, x.dtype), x.shape[-rank:])
    return graph.add("LayerNormalization", [x, ones], x.shape, axis=-rank, epsilon=epsilon.number)


RULES: dict[Primitive, Callable[..., Wire | None]] = {
    contract: _contract,
    convolution: _convolution,
    convolution_input: _transposed_convolution,
    pool: _pool,
    normalize: _normalize,
}
