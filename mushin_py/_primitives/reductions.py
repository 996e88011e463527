"""Extrema, and the normalisations whose derivative is simpler than that of their parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from mushin_py._dtypes import boolean, int32
from mushin_py._ir import node as ir
from mushin_py._ir.node import Node, Reducer, Shape
from mushin_py._primitives import elementwise as each
from mushin_py._primitives.sources import iota, scalar
from mushin_py._primitives.structure import all_batched, reduce_sum, reshape, shifted
from mushin_py._tape.value import Primitive, Value, lowering


class _OverAxes(Primitive):
    def __call__(self, value: Value, axes: Shape) -> Value:
        return self.bind((value,), axes)

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], shifted(result.parameter))


class _Extremum(_OverAxes):
    """The greatest or least element over the axes, which keep a length of 1. NaN wins."""

    def __init__(self, name: str, combine: each.Elementwise) -> None:
        super().__init__(name)
        self._combine = combine

    def lower(self, parameter: Shape, *nodes: Node) -> Node:
        dtype = nodes[0].dtype
        if dtype.is_floating:
            least, greatest = -math.inf, math.inf
        elif dtype is boolean:
            least, greatest = 0, 1
        else:
            least, greatest = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
        identity = ir.number_text(least if self._combine is each.maximum else greatest, dtype)
        return ir.reduce(nodes[0], Reducer(self._combine.formula(dtype), identity), parameter)

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value:
        (tangent,), axes = tangents, result.parameter
        assert tangent is not None
        # Ties share evenly.
        chosen = attains(result.inputs[0], result)
        count = reduce_sum(each.cast(chosen, result.dtype), axes)
        return each.divide(reduce_sum(each.where(chosen, tangent, 0), axes), count)


reduce_max = _Extremum("max", each.maximum)
reduce_min = _Extremum("min", each.minimum)


def attains(value: Value, extremum: Value) -> Value:
    """Which elements of `value` are its `extremum`."""
    return each.bitwise_or(each.equal(value, extremum), each.not_equal(value, value))


def mean(value: Value, axes: Shape) -> Value:
    """The mean over `axes`, which keep a length of 1."""
    total = reduce_sum(value, axes)
    count = math.prod([value.shape[axis] for axis in axes])
    return each.divide(total, scalar(count, value.dtype, total.shape))


class _Composite(_OverAxes):
    """Other primitives, under one rule: `derivative(tangent, result, operand, axes)`."""

    def __init__(
        self,
        name: str,
        compute: Callable[[Value, Shape], Value],
        derivative: Callable[[Value, Value, Value, Shape], Value],
    ) -> None:
        super().__init__(name)
        self._compute = compute
        self._derivative = derivative

    def lower(self, parameter: Shape, *nodes: Node) -> Node:
        return self._compute(lowering(nodes[0]), parameter).node

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value:
        assert tangents[0] is not None
        return self._derivative(tangents[0], result, result.inputs[0], result.parameter)


def _softmax(x: Value, axes: Shape) -> Value:
    weights = each.exp(each.subtract(x, reduce_max(x, axes)))
    return each.divide(weights, reduce_sum(weights, axes))


def _log_softmax(x: Value, axes: Shape) -> Value:
    centred = each.subtract(x, reduce_max(x, axes))
    return each.subtract(centred, each.log(reduce_sum(each.exp(centred), axes)))


def _logsumexp(x: Value, axes: Shape) -> Value:
    peak = reduce_max(x, axes)
    # An infinite peak would make inf - inf of a sum that is plainly infinite or zero.
    peak = each.where(each.less(each.absolute(peak), math.inf), peak, 0)
    return each.add(each.log(reduce_sum(each.exp(each.subtract(x, peak)), axes)), peak)


def _weighted(tangent: Value, weights: Value, axes: Shape) -> Value:
    return reduce_sum(each.multiply(tangent, weights), axes)


softmax: _Composite = _Composite(
    "softmax", _softmax, lambda t, y, x, axes: each.multiply(y, each.subtract(t, _weighted(t, y, axes)))
)
log_softmax = _Composite(
    "log_softmax", _log_softmax, lambda t, y, x, axes: each.subtract(t, _weighted(t, each.exp(y), axes))
)
#: The axes keep a length of 1.
logsumexp = _Composite("logsumexp", _logsumexp, lambda t, y, x, axes: _weighted(t, softmax(x, axes), axes))


def _masked_softmax(x: Value, axes: Shape) -> Value:
    peak = reduce_max(x, axes)
    weights = each.exp(each.subtract(x, each.where(each.equal(peak, -math.inf), 0, peak)))
    # Any other row has a weight of 1 at its peak.
    return each.divide(weights, each.maximum(reduce_sum(weights, axes), 1))


#: Like `softmax`, but a row of nothing but -inf gives zeros.
masked_softmax = _Composite("masked_softmax", _masked_softmax, softmax._derivative)


def _at_first_max(tangent: Value, peak: Value, x: Value, axes: Shape) -> Value:
    sizes = tuple([size if axis in axes else 1 for axis, size in enumerate(x.shape)])
    places = reshape(iota((math.prod(sizes),), 0, int32), sizes)
    first = reduce_min(each.where(attains(x, peak), places, np.iinfo(np.int32).max), axes)
    return reduce_sum(each.where(each.equal(places, first), tangent, 0), axes)


#: Like `reduce_max`, but in a tie the first element has all of the derivative.
first_max = _Composite("first_max", reduce_max, _at_first_max)


class _Normalize(Primitive):
    """`(x - centre) * scale`, where those two are the statistics of `x` that `normalize` takes.

    The rule for `x` holds the whole derivative, so theirs only come into higher orders.
    """

    # The linearization is a symmetric map.
    transposes = True

    def lower(self, parameter: Shape, *nodes: Node) -> Node:
        x, scale, *centre = map(lowering, nodes)
        return each.multiply(each.subtract(x, centre[0]) if centre else x, scale).node

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        return tangents[0] and self.transpose(result, tangents[0], 0)

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value | None:
        if position:
            return None
        (_, scale, *centre), axes = result.inputs, result.parameter
        along = each.multiply(result, mean(each.multiply(cotangent, result), axes))
        centred = each.subtract(cotangent, mean(cotangent, axes)) if centre else cotangent
        return each.multiply(each.subtract(centred, along), scale)

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self.bind(all_batched(inputs, batched), shifted(result.parameter))


_normalize = _Normalize("normalize")


def normalize(x: Value, axes: Shape, epsilon: Value, centre: Value | None) -> tuple[Value, Value]:
    """`x - centre` over its root mean square along `axes`, and that mean square.

    `centre` is `mean(x, axes)`, or None for zero.
    """
    centred = each.subtract(x, centre) if centre else x
    variance = mean(each.multiply(centred, centred), axes)
    scale = each.divide(1, each.sqrt(each.add(variance, epsilon)))
    return _normalize.bind((x, scale, centre) if centre else (x, scale), axes), variance
