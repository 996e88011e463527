"""Extrema, and softmax and its kin, whose derivative is simpler than that of their parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from mushin_py._dtypes import boolean, float32, int32
from mushin_py._graph.function import Equation
from mushin_py._graph.primitive import Primitive, Type
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value
from mushin_py._ops import core
from mushin_py._ops import elementwise as each
from mushin_py._ops.expansions import LEADING
from mushin_py._ops.sources import constant, iota, literal, number_text
from mushin_py._ops.structure import all_batched, broadcast, reduce_sum, reshape, shifted


class _OverAxes(Primitive):
    #: Whether the axes come out with a length of 1.
    _reduces = True

    def __call__(self, value: Value, axes: Shape) -> Value:
        return self.bind((value,), axes)

    def infer(self, parameter: Shape, *inputs: Value) -> Type:
        shape = inputs[0].shape
        return core.reduced(shape, parameter) if self._reduces else shape, inputs[0].dtype

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], shifted(example.parameter))


class _Extremum(_OverAxes):
    """The greatest or least element over the axes, which keep a length of 1. NaN wins."""

    def __init__(self, name: str, combine: each.Elementwise) -> None:
        super().__init__(name)
        self._combine = combine

    def decompose(self, parameter: Shape, *inputs: Value) -> Value:
        dtype = inputs[0].dtype
        if dtype.is_floating:
            least, greatest = -math.inf, math.inf
        elif dtype is boolean:
            least, greatest = 0, 1
        else:
            least, greatest = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
        identity = number_text(least if self._combine is each.maximum else greatest, dtype)
        return core.reduce(inputs[0], core.Reducer(self._combine.name, identity, dtype.wide), parameter)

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
    return each.divide(total, constant(count, value.dtype, total.shape))


class _WithRule(_OverAxes):
    """Other primitives, under one rule: `derivative(tangent, result, operand, axes)`."""

    def __init__(
        self,
        name: str,
        compute: Callable[[Value, Shape], Value],
        derivative: Callable[[Value, Value, Value, Shape], Value],
        reduces: bool = False,
    ) -> None:
        super().__init__(name)
        self._reduces = reduces
        self._compute = compute
        self._derivative = derivative

    def decompose(self, parameter: Shape, *inputs: Value) -> Value:
        return self._compute(inputs[0], parameter)

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value:
        assert tangents[0] is not None
        return self._derivative(tangents[0], result, result.inputs[0], result.parameter)


def _softmax(x: Value, axes: Shape) -> Value:
    weights = each.exp(each.subtract(x, reduce_max(x, axes)))
    return each.multiply(weights, each.divide(1, reduce_sum(weights, axes)))


def _log_of_sum(centred: Value, axes: Shape) -> Value:
    """log(sum(exp(centred))). The peak's own 1 is kept out of the sum, where it would swallow small terms."""
    is_peak = each.equal(centred, 0)
    rest = reduce_sum(each.where(is_peak, 0, each.exp(centred)), axes)
    ties = each.subtract(reduce_sum(each.cast(is_peak, centred.dtype), axes), 1)
    return each.log1p(each.add(rest, ties))


def _logsumexp(x: Value, axes: Shape) -> Value:
    peak = reduce_max(x, axes)
    # An infinite peak would make inf - inf of a sum that is plainly infinite or zero.
    peak = each.where(each.is_finite(peak), peak, 0)
    return each.add(_log_of_sum(each.subtract(x, peak), axes), peak)


def _weighted(tangent: Value, weights: Value, axes: Shape) -> Value:
    return reduce_sum(each.multiply(tangent, weights), axes)


class _Softmax(_WithRule):
    # The linearization is a symmetric map.
    transposes = True

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return self.linearize(result, [cotangent])


def _softmax_slope(tangent: Value, y: Value, x: Value, axes: Shape) -> Value:
    # A shift changes nothing, and this one keeps a probability near 1 from cancelling against itself.
    tangent = each.subtract(tangent, reduce_sum(each.where(each.greater(y, 0.75), tangent, 0), axes))
    return each.multiply(y, each.subtract(tangent, _weighted(tangent, y, axes)))


softmax = _Softmax("softmax", _softmax, _softmax_slope)
#: The axes keep a length of 1.
logsumexp = _WithRule(
    "logsumexp", _logsumexp, lambda t, y, x, axes: _weighted(t, softmax(x, axes), axes), reduces=True
)


#: exp(y), less 1 above `LEADING`.
_exp_less_leading = each.Elementwise(
    "exp_less_leading", lambda t, _, y: each.multiply(t, each.exp(y)), cost=20
)


class _LogSoftmax(_OverAxes):
    """A probability near 1 enters the derivative as 1 and a remainder, which keeps its digits."""

    _reduces = False
    transposes = True

    def decompose(self, parameter: Shape, *inputs: Value) -> Value:
        centred = each.subtract(inputs[0], reduce_max(inputs[0], parameter))
        return each.subtract(centred, _log_of_sum(centred, parameter))

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value:
        (tangent,), axes = tangents, result.parameter
        assert tangent is not None
        leading = reduce_sum(each.where(each.greater(result, LEADING), tangent, 0), axes)
        return each.subtract(
            each.subtract(tangent, leading), _weighted(tangent, _exp_less_leading(result), axes)
        )

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        total = broadcast(reduce_sum(cotangent, result.parameter), result.shape)
        own = each.where(each.greater(result, LEADING), each.subtract(cotangent, total), cotangent)
        return each.subtract(own, each.multiply(_exp_less_leading(result), total))


log_softmax = _LogSoftmax("log_softmax")


class _RootOfSquares(Primitive):
    def __call__(self, value: Value, divisor: Value, axes: Shape) -> Value:
        """sqrt(sum(value^2) / divisor), though the squares overflow or underflow. Its derivative at 0 is 0.

        `divisor` has the shape of the result, where the axes keep a length of 1, and has no derivative.
        """
        return self.bind((value, divisor), axes)

    def infer(self, parameter: Shape, *inputs: Value) -> Type:
        return inputs[1].shape, inputs[1].dtype

    def decompose(self, parameter: Shape, *inputs: Value) -> Value:
        x, divisor = map(each.widened, inputs)
        # Three sums in one walk, at scales that are powers of 2 and so change no digit.
        scale, large, tiny = (
            (2.0**88, 2.0**30, 2.0**-60) if x.dtype is float32 else (2.0**600, 2.0**300, 2.0**-800)
        )
        # Processors are slow to underflow, so what would is left out where it is negligible.
        shrunk = each.multiply(each.where(each.greater(each.absolute(x), large), x, 0), 1 / scale)
        plain, low, high = (
            reduce_sum(each.multiply(terms, terms), parameter)
            for terms in (x, shrunk, each.multiply(x, scale))
        )
        overflows, underflows = each.equal(plain, math.inf), each.less(plain, tiny)
        root = each.sqrt(
            each.divide(each.where(overflows, low, each.where(underflows, high, plain)), divisor)
        )
        back = each.where(overflows, scale, each.where(underflows, 1 / scale, literal(1, x.dtype)))
        return each.cast(each.multiply(root, back), inputs[0].dtype)

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        (x, divisor), is_zero = result.inputs, each.equal(result, 0)
        directions = each.divide(x, each.where(is_zero, math.inf, result))
        return tangents[0] and each.divide(_weighted(tangents[0], directions, result.parameter), divisor)

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self.bind(all_batched(inputs, batched), shifted(example.parameter))


root_of_squares = _RootOfSquares("root_of_squares")


def _masked_softmax(x: Value, axes: Shape) -> Value:
    peak = reduce_max(x, axes)
    weights = each.exp(each.subtract(x, each.where(each.equal(peak, -math.inf), 0, peak)))
    # Any other row has a weight of 1 at its peak.
    return each.multiply(weights, each.divide(1, each.maximum(reduce_sum(weights, axes), 1)))


#: Like `softmax`, but a row of nothing but -inf gives zeros.
masked_softmax = _Softmax("masked_softmax", _masked_softmax, _softmax_slope)


def _at_first_max(tangent: Value, peak: Value, x: Value, axes: Shape) -> Value:
    sizes = tuple([size if axis in axes else 1 for axis, size in enumerate(x.shape)])
    places = reshape(iota((math.prod(sizes),), 0, int32), sizes)
    first = reduce_min(each.where(attains(x, peak), places, np.iinfo(np.int32).max), axes)
    return reduce_sum(each.where(each.equal(places, first), tangent, 0), axes)


#: Like `reduce_max`, but in a tie the first element has all of the derivative.
first_max = _WithRule("first_max", reduce_max, _at_first_max, reduces=True)
