"""Least squares by the singular values that are not too small."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mushin_py._composite.linalg.factorisations import svd
from mushin_py._composite.linalg.matrices import OfMatrix, as_column, as_row, last_axes, transposed
from mushin_py._composite.linalg.solvers import least_squares
from mushin_py._dtypes import int32
from mushin_py._graph.primitive import Processor, Type
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.contraction import matrix_product
from mushin_py._ops.reductions import reduce_max
from mushin_py._ops.sources import stop_gradient
from mushin_py._ops.structure import reduce_sum, reshape


class _LowRank(OfMatrix):
    """The matrix without the singular values that its second input marks."""

    def infer_all(self, parameter: None, *inputs: Value) -> Sequence[Type]:
        return [(inputs[0].shape, inputs[0].dtype)]

    def compute(self, processor: Processor, parameter: None, *inputs: Value) -> list[Value]:
        u, values, vh = svd.bind_all(inputs[:1], False)
        dropped = each.multiply(u, as_row(each.where(inputs[1], values, 0)))
        return [each.subtract(inputs[0], matrix_product(dropped, vh))]

    def push(self, call: Value, tangent: Value) -> Sequence[Value]:
        (u, values, vh), dropped = svd.bind_all(call.inputs[:1], False), call.inputs[1]
        # To a first approximation, the part of the tangent that touches no vector which is kept is lost.
        left, right = each.where(as_row(dropped), 0, u), each.where(as_column(dropped), 0, vh)
        lost = each.subtract(tangent, matrix_product(left, matrix_product(left, tangent, trans_a=True)))
        lost = each.subtract(lost, matrix_product(matrix_product(lost, right, trans_b=True), right))
        # The rest grows with the ratio of each dropped value to each kept one.
        pairs = each.not_equal(as_row(dropped), as_column(dropped))
        small = each.where(as_row(dropped), as_row(values), as_column(values))
        large = each.where(as_row(dropped), as_column(values), as_row(values))
        ratio = each.where(pairs, each.divide(small, each.where(pairs, large, 1)), 0)
        weight = each.divide(ratio, each.subtract(1, each.multiply(ratio, ratio)))
        coupling = matrix_product(matrix_product(u, tangent, trans_a=True), vh, trans_b=True)
        rest = each.multiply(weight, each.add(each.multiply(ratio, coupling), transposed(coupling)))
        return [each.add(each.subtract(tangent, lost), matrix_product(matrix_product(u, rest), vh))]


_low_rank = _LowRank("low_rank")


class Truncated:
    """A matrix without the singular values up to `cutoff` times the largest.

    Unless it `is_chosen`, those are rounding errors, and derivatives take them to be zero.
    """

    def __init__(self, a: Value, cutoff: Value, is_chosen: bool) -> None:
        u, self.values, vh = svd.bind_all([a], False)
        largest = reduce_max(self.values, last_axes(self.values, 1))
        self._dropped = each.less_equal(self.values, each.multiply(largest, as_column(cutoff)))
        self._matrix = _low_rank.bind_all([a, self._dropped])[0] if is_chosen else a
        self._factors = list(map(stop_gradient, (u, each.where(self._dropped, math.inf, self.values), vh)))

    def solve(self, b: Value) -> Value:
        return least_squares(b, self._matrix, *self._factors)

    def rank(self) -> Value:
        kept = each.cast(each.equal(self._dropped, 0), int32)
        return reshape(reduce_sum(kept, last_axes(kept, 1)), kept.shape[:-1])
