"""The matrix exponential: a Taylor polynomial of the scaled matrix, squared as often as that was halved."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mushin_py._composite.linalg.matrices import (
    OfMatrix,
    any_in,
    columns_of,
    identity_matrix,
    last_axes,
    rows_of,
    transposed,
)
from mushin_py._composite.loops import LoopBuilder
from mushin_py._dtypes import float32
from mushin_py._graph.function import Equation
from mushin_py._graph.primitive import Primitive, Processor, Type
from mushin_py._graph.tape import Value, opens_scopes
from mushin_py._ops import elementwise as each
from mushin_py._ops.contraction import matrix_product
from mushin_py._ops.movement import concat
from mushin_py._ops.reductions import reduce_max
from mushin_py._ops.sources import stop_gradient, zeros_like
from mushin_py._ops.structure import all_batched, reduce_sum
from mushin_py._trace.derivatives import pull_through, push_through
from mushin_py._trace.tracer import Tracer


def _log_norm(a: Value) -> Value:
    """The logarithm to the base 2 of the largest sum of a row's sizes."""
    sums = reduce_sum(each.absolute(a), last_axes(a, 1))
    return each.multiply(each.log(reduce_max(sums, last_axes(a, 2))), 1 / math.log(2))


def _halvings(excess: Value) -> Value:
    """How many take a logarithm down to zero. None help a matrix that is not finite."""
    whole = each.negate(each.floor(each.negate(excess)))
    return each.where(each.less(excess, math.inf), each.maximum(whole, 0), 0)


def _halved(a: Value, times: Value) -> Value:
    return each.multiply(a, each.power(0.5, times))


@opens_scopes
def _squared(a: Value, times: Value) -> Value:
    def any_left(counts: Value) -> Value:
        return any_in(each.greater(counts, 0), len(counts.shape))

    goes_on = any_left(times)
    with Tracer("squaring") as tracer:
        loop = LoopBuilder(tracer)
        _, power, left = map(loop.carry, (goes_on, a, times))
        fewer = each.subtract(left, 1)
        carries = [
            any_left(fewer),
            each.where(each.greater(left, 0), matrix_product(power, power), power),
            fewer,
        ]
    return loop.finish(carries, [], None)[0][1]


class _Exponential(OfMatrix):
    def infer_all(self, parameter: None, *inputs: Value) -> Sequence[Type]:
        return [(inputs[0].shape, inputs[0].dtype)]

    def compute(self, processor: Processor, parameter: None, *inputs: Value) -> list[Value]:
        (a,) = inputs
        # Up to a size of 2 ** `reach` the terms left out are below rounding. 2 ** `safe` has a fourth power.
        degree, reach, safe = (12, 0.5, 30) if a.dtype is float32 else (20, 0.5, 250)
        early = _halvings(each.subtract(_log_norm(a), safe))
        first = _halved(a, early)
        second = matrix_product(first, first)
        powers = [first, second, matrix_product(second, first), matrix_product(second, second)]
        # Al-Mohy and Higham's measure of size is far below the norm of a lopsided matrix, and each needless
        # squaring costs accuracy.
        size = each.maximum(each.divide(_log_norm(powers[2]), 3), each.divide(_log_norm(powers[3]), 4))
        late = _halvings(each.subtract(size, reach))
        *lower, fourth = [_halved(power, each.multiply(late, at)) for at, power in enumerate(powers, 1)]
        # Paterson and Stockmeyer's scheme: Horner's rule in the fourth power.
        total = each.multiply(fourth, 1 / math.factorial(degree))
        for start in reversed(range(0, degree, 4)):
            for at, power in reversed(list(enumerate([identity_matrix(a.shape, a.dtype), *lower], start))):
                total = each.add(total, each.multiply(power, 1 / math.factorial(at)))
            total = matrix_product(total, fourth) if start else total
        return [_squared(total, each.add(early, late))]

    def push(self, call: Value, tangent: Value) -> Sequence[Value]:
        return [_slope.bind((call.inputs[0], tangent))]


class _Slope(Primitive):
    """The derivative of the exponential at `a` along `e`: a corner of the exponential of [[a, e], [0, a]]."""

    transposes = True

    def decompose(self, parameter: None, *inputs: Value) -> Value:
        (a, e), axes, n = inputs, last_axes(inputs[0], 2), inputs[0].shape[-1]
        # A large `e` must not add squarings.
        largest = stop_gradient(reduce_max(each.absolute(e), axes))
        size = each.where(each.greater(largest, 0), largest, 1)
        blocks = [concat([a, each.divide(e, size)], axes[1]), concat([zeros_like(a), a], axes[1])]
        (whole,) = matrix_exp.bind_all([concat(blocks, axes[0])])
        return each.multiply(rows_of(columns_of(whole, n, 2 * n), 0, n), size)

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        (a, e), (of_a, of_e) = result.inputs, tangents
        bend = of_a and push_through(lambda own: [self.decompose(None, *own, e)], [a], [of_a])[1][0]
        return each.accumulate(bend, of_e and self.bind((a, of_e)))

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value | None:
        a, e = result.inputs
        if position:
            return self.bind((transposed(a), cotangent))
        return pull_through(lambda own: [self.decompose(None, *own, e)], [a], [cotangent], [0])[0]

    def is_linear(self, result: Value, varying: Sequence[bool]) -> bool:
        return not varying[0]

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self.bind(all_batched(inputs, batched))


matrix_exp = _Exponential("matrix_exp")
_slope = _Slope("matrix_exp_slope")
