"""Determinants. Each primitive takes the matrix, and then the results of `lu`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from mushin_py._composite.branches import join
from mushin_py._composite.linalg.factorisations import svd
from mushin_py._composite.linalg.matrices import (
    OfMatrix,
    any_in,
    as_column,
    as_matrix,
    as_row,
    diagonal,
    identity_matrix,
    last_axes,
    part,
    transposed,
    where_row,
)
from mushin_py._composite.linalg.routines import product_over
from mushin_py._composite.linalg.solvers import lu, solve
from mushin_py._graph.primitive import Processor, Type
from mushin_py._graph.tape import Value, opens_scopes
from mushin_py._ops import elementwise as each
from mushin_py._ops.contraction import matrix_product
from mushin_py._ops.reductions import reduce_min
from mushin_py._ops.structure import reduce_sum, reshape
from mushin_py._trace.tracer import Tracer


def _total(a: Value, count: int) -> Value:
    return reshape(reduce_sum(a, last_axes(a, count)), a.shape[:-count])


class _Determinant(OfMatrix):
    """With a true parameter, the logarithm of its size."""

    def infer_all(self, parameter: bool, *inputs: Value) -> Sequence[Type]:
        return [(inputs[0].shape[:-2], inputs[0].dtype)]

    def decompose_for(self, processor: Processor, parameter: bool, *inputs: Value) -> list[Value]:
        if parameter:
            return [_total(each.log(each.absolute(diagonal(inputs[1]))), 1)]
        return super().decompose_for(processor, parameter, *inputs)

    def compute(self, processor: Processor, parameter: bool, *inputs: Value) -> list[Value]:
        return [product_over(diagonal(inputs[1]), inputs[3])]

    def push(self, call: Value, tangent: Value) -> Sequence[Value]:
        a, factors, order, _ = call.inputs
        if call.parameter:
            slopes = transposed(solve(identity_matrix(a.shape, a.dtype), a, factors, order))
        else:
            (slopes,) = _cofactors.bind_all(call.inputs)
        return [_total(each.multiply(slopes, tangent), 2)]


def sign_of(factors: Value, parity: Value) -> Value:
    """The sign of the determinant, from the results of `lu`."""
    pivots = diagonal(factors)
    negatives = _total(each.cast(each.less(pivots, 0), pivots.dtype), 1)
    sign = each.where(each.equal(each.remainder(negatives, 2), 0), parity, each.negate(parity))
    sign = each.where(any_in(each.equal(pivots, 0), 1), 0, sign)
    return each.where(any_in(each.not_equal(pivots, pivots), 1), math.nan, sign)


def _in_singular_bases(a: Value, inner: Callable[[Value, Value, Value], Value]) -> Value:
    """`det(u) det(vh) u @ inner(u, products, vh) @ vh`.

    An element of `products` is that of all singular values but those of its row and its column.
    """
    u, values, vh = svd.bind_all([a], False)
    factors, _, parity = lu.bind_all([matrix_product(u, vh)])

    def but_two(terms: Value) -> Value:
        others = each.subtract(as_matrix(_total(terms, 1)), as_row(terms))
        return each.where(where_row(each.equal, a.shape), others, each.subtract(others, as_column(terms)))

    is_zero = each.equal(values, 0)
    sizes = each.exp(but_two(each.log(each.where(is_zero, 1, values))))
    products = each.where(each.equal(but_two(each.cast(is_zero, a.dtype)), 0), sizes, 0)
    whole = matrix_product(matrix_product(u, inner(u, products, vh)), vh)
    return each.multiply(as_matrix(sign_of(factors, parity)), whole)


class _Cofactors(OfMatrix):
    """The gradient of the determinant, which a singular matrix has too."""

    def infer_all(self, parameter: None, *inputs: Value) -> Sequence[Type]:
        return [(inputs[0].shape, inputs[0].dtype)]

    @opens_scopes
    def compute(self, processor: Processor, parameter: None, *inputs: Value) -> list[Value]:
        a, factors, order, parity = inputs
        # The inverse times the determinant is accurate however small the least pivot is, which cancels.
        pivots = diagonal(factors)
        least = reshape(reduce_min(each.absolute(pivots), last_axes(pivots, 1)), parity.shape)
        inverse = solve(each.multiply(identity_matrix(a.shape, a.dtype), as_matrix(least)), a, factors, order)
        scale = product_over(pivots, each.multiply(least, parity))
        usual = each.multiply(transposed(inverse), as_matrix(scale))
        failed = any_in(each.not_equal(each.subtract(usual, usual), 0), 2)
        with Tracer("singular matrices") as singular:
            exact = _in_singular_bases(a, lambda u, products, vh: part(products, each.equal))
            mended = each.where(as_matrix(failed), exact, usual)
        with Tracer("regular matrices") as regular:
            pass
        return join(any_in(failed, len(failed.shape)), [singular, regular], [[mended], [usual]])

    def push(self, call: Value, tangent: Value) -> Sequence[Value]:
        def inner(u: Value, products: Value, vh: Value) -> Value:
            coupling = matrix_product(matrix_product(u, tangent, trans_a=True), vh, trans_b=True)
            on_diagonal = where_row(each.equal, u.shape)
            pairs = each.where(on_diagonal, 0, products)
            along = as_column(_total(each.multiply(pairs, as_row(diagonal(coupling))), 1))
            return each.where(on_diagonal, along, each.negate(each.multiply(pairs, transposed(coupling))))

        return [_in_singular_bases(call.inputs[0], inner)]


determinant = _Determinant("determinant")
_cofactors = _Cofactors("cofactors")
