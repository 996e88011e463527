"""Cholesky, QR, and the symmetric and singular value decompositions."""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._composite.linalg.matrices import (
    OfMatrix,
    any_in,
    as_column,
    as_row,
    columns_of,
    diagonal,
    epsilon,
    last_axes,
    part,
    require,
    require_diagonal,
    rows_of,
    symmetric_part,
    transposed,
    where_row,
)
from mushin_py._composite.linalg.routines import cholesky_factor, qr_factors, spectrum
from mushin_py._composite.linalg.solvers import Triangle, solve_triangular
from mushin_py._graph.primitive import Processor, Type, results_of
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.contraction import matrix_product
from mushin_py._ops.movement import concat, pad_axis
from mushin_py._ops.reductions import reduce_max
from mushin_py._ops.sources import constant, or_zeros
from mushin_py._ops.structure import reduce_sum, reshape
from mushin_py._shapes import linalg as shapes


class _Cholesky(OfMatrix):
    costly = True

    def infer_all(self, parameter: None, *inputs: Value) -> Sequence[Type]:
        return [(inputs[0].shape, inputs[0].dtype)]

    def compute(self, processor: Processor, parameter: None, *inputs: Value) -> list[Value]:
        factor = cholesky_factor(processor, inputs[0])
        return [require_diagonal(factor, "cannot find the Cholesky factor: {} is not positive definite")]

    def push(self, call: Value, tangent: Value) -> Sequence[Value]:
        (factor,), inner = results_of(call), symmetric_part(tangent)
        for _ in range(2):
            inner = solve_triangular(transposed(inner), factor, parameter=Triangle(lower=True))
        halved = each.add(part(inner, each.greater), each.multiply(part(inner, each.equal), 0.5))
        return [matrix_product(factor, halved)]


def _completed(basis: Value, tangent: Value) -> Value:
    """The tangent of a `basis`, given that of its first columns. The others turn only as far as they must."""
    count, size = tangent.shape[-1], basis.shape[-1]
    if count == size:
        return tangent
    overlap = matrix_product(tangent, columns_of(basis, count, size), trans_a=True)
    rest = each.negate(matrix_product(columns_of(basis, 0, count), overlap))
    return concat([tangent, rest], len(basis.shape) - 1)


class _QR(OfMatrix):
    """The parameter is NumPy's `mode`."""

    def infer_all(self, parameter: str, *inputs: Value) -> Sequence[Type]:
        return [(shape, inputs[0].dtype) for shape in shapes.qr_factors(inputs[0].shape, parameter)]

    def compute(self, processor: Processor, parameter: str, *inputs: Value) -> list[Value]:
        rows = self.infer_all(parameter, *inputs)[-1][0][-2]
        q, r = qr_factors(processor, inputs[0], 1 if parameter == "r" else rows, rows)
        return [r] if parameter == "r" else [q, r]

    def push(self, call: Value, tangent: Value) -> Sequence[Value]:
        basis, whole = self.bind_all(call.inputs, "reduced") if call.parameter == "r" else results_of(call)
        count = min(tangent.shape[-2:])
        q, r = columns_of(basis, 0, count), rows_of(whole, 0, count)
        square, by = columns_of(r, 0, count), Triangle(lower=False, flipped=True)
        moved = transposed(solve_triangular(transposed(columns_of(tangent, 0, count)), square, parameter=by))
        within = matrix_product(q, moved, trans_a=True)
        below = part(within, each.greater)
        turn = each.subtract(below, transposed(below))
        of_q = each.add(moved, matrix_product(q, each.subtract(turn, within)))
        of_r = part(each.subtract(matrix_product(q, tangent, True), matrix_product(turn, r)), each.less_equal)
        of_r = pad_axis(of_r, len(r.shape) - 2, 0, whole.shape[-2] - count)
        return [of_r] if call.parameter == "r" else [_completed(basis, of_q), of_r]


def _quotient(numerator: Value, divisor: Value, least: Value | float) -> Value:
    """Zero where the divisor is no larger than `least`."""
    vanishes = each.less_equal(each.absolute(divisor), least)
    return each.where(vanishes, 0, each.divide(numerator, each.where(vanishes, 1, divisor)))


def _rounding(values: Value) -> Value:
    """How far apart rounding leaves eigenvalues or singular values that are equal."""
    largest = as_column(reduce_max(each.absolute(values), last_axes(values, 1)))
    steps = each.add(each.sqrt(constant(values.shape[-1], values.dtype)), 2)
    return each.multiply(largest, each.multiply(steps, 4 * epsilon(values.dtype)))


def _over_gaps(coupling: Value, values: Value) -> Value:
    """How the vectors turn into one another. Those of a repeated value are taken not to."""
    return _quotient(coupling, each.subtract(as_row(values), as_column(values)), _rounding(values))


def _column_products(a: Value, b: Value) -> Value:
    """The diagonal of `a.T @ b`."""
    return reshape(reduce_sum(each.multiply(a, b), (len(a.shape) - 2,)), (*a.shape[:-2], a.shape[-1]))


def _unless_lost(share: Value, values: Value, of_values: Value, turns: Value) -> Value:
    """`share`, but an error where the vectors of a repeated value would have had to turn into one another.

    That is so for `(V * f(w)) @ V.T`, whose gradient there needs f'(w), which no cotangent holds. `turns` is
    the vectors' cotangent in their own basis. A loss of the values alone treats equal ones alike.
    """
    gaps = each.absolute(each.subtract(as_row(values), as_column(values)))
    repeats = each.bitwise_and(
        each.less_equal(gaps, _rounding(values)), where_row(each.not_equal, gaps.shape)
    )

    def counts(entries: Value, among: Value) -> Value:
        largest = reduce_max(each.absolute(among), last_axes(among, 2))
        return each.greater(each.absolute(entries), each.multiply(largest, epsilon(values.dtype) ** 0.5))

    weights = as_row(of_values)
    differ = counts(each.subtract(weights, as_column(of_values)), weights)
    is_idle = each.equal(reduce_max(each.absolute(turns), last_axes(turns, 2)), 0)
    mix = each.bitwise_or(counts(symmetric_part(turns), turns), is_idle)
    lost = each.bitwise_and(repeats, each.bitwise_or(differ, each.bitwise_and(counts(weights, weights), mix)))
    text = (
        "cannot differentiate through both the values and the vectors of {}, which has a repeated value: "
        "add small distinct numbers to its diagonal, or use matrix_exp, inv or pinv"
    )
    return require(share, any_in(lost, 2), text)


class _Eigh(OfMatrix):
    """The parameter says whether the vectors follow the values."""

    def infer_all(self, parameter: bool, *inputs: Value) -> Sequence[Type]:
        return [(shape, inputs[0].dtype) for shape in shapes.eigh(inputs[0].shape)[: 1 + parameter]]

    def compute(self, processor: Processor, parameter: bool, *inputs: Value) -> list[Value]:
        failed, *results = spectrum("eigh", processor, inputs[0], 1, parameter)
        return [require(result, failed, "the eigenvalues of {} did not converge") for result in results]

    def push(self, call: Value, tangent: Value) -> Sequence[Value]:
        values, vectors = results_of(call) if call.parameter else self.bind_all(call.inputs, True)
        moved = matrix_product(symmetric_part(tangent), vectors)
        turn = _over_gaps(matrix_product(vectors, moved, trans_a=True), values)
        return [_column_products(vectors, moved), matrix_product(vectors, turn)][: 1 + call.parameter]

    def transpose_all(
        self, call: Value, cotangents: Sequence[Value | None], positions: Sequence[int]
    ) -> Sequence[Value | None]:
        (share,), of_values, of_vectors = (
            super().transpose_all(call, cotangents, positions),
            cotangents[0],
            cotangents[-1],
        )
        if not (call.parameter and share and of_values and of_vectors) or 0 in share.shape:
            return [share]
        values, vectors = results_of(call)
        return [_unless_lost(share, values, of_values, matrix_product(vectors, of_vectors, trans_a=True))]


class _SVD(OfMatrix):
    """The parameter is NumPy's `full_matrices`, or None for the values alone."""

    def infer_all(self, parameter: bool | None, *inputs: Value) -> Sequence[Type]:
        found = shapes.svd_factors(inputs[0].shape, bool(parameter))
        return [(shape, inputs[0].dtype) for shape in (found[1:2] if parameter is None else found)]

    def compute(self, processor: Processor, parameter: bool | None, *inputs: Value) -> list[Value]:
        (a,), has_vectors = inputs, parameter is not None
        m, n = a.shape[-2:]
        if m < n:
            found = self.compute(processor, parameter, transposed(a))
            return [transposed(found[2]), found[1], transposed(found[0])] if has_vectors else found
        q = None
        if m != n:
            q, a = qr_factors(processor, a, m if parameter else n if has_vectors else 1, n)
        failed, *found = spectrum("svd", processor, a, 2, has_vectors)
        found = [require(result, failed, "the singular values of {} did not converge") for result in found]
        if not has_vectors:
            return found
        values, u, vh = found
        if q:
            u = concat(
                [matrix_product(columns_of(q, 0, n), u), columns_of(q, n, q.shape[-1])], len(a.shape) - 1
            )
        return [u, values, vh]

    def push(self, call: Value, tangent: Value) -> Sequence[Value]:
        left, values, right = (
            self.bind_all(call.inputs, False) if call.parameter is None else results_of(call)
        )
        (m, n), count, right = tangent.shape[-2:], values.shape[-1], transposed(right)
        u, v = columns_of(left, 0, count), columns_of(right, 0, count)
        moved = matrix_product(tangent, v)
        if call.parameter is None:
            return [_column_products(u, moved)]
        coupling = matrix_product(u, moved, trans_a=True)
        symmetric = symmetric_part(coupling)
        together = _over_gaps(symmetric, values)
        sums = each.add(as_row(values), as_column(values))
        apart = _quotient(each.subtract(coupling, symmetric), sums, _rounding(values))
        of_u, of_v = (
            matrix_product(u, each.add(together, apart)),
            matrix_product(v, each.subtract(together, apart)),
        )
        # The vectors of the longer side can also leave the space that they span.
        if m > n:
            of_u = each.add(
                of_u, _quotient(each.subtract(moved, matrix_product(u, coupling)), as_row(values), 0)
            )
        elif m < n:
            outside = each.subtract(
                matrix_product(tangent, u, True), matrix_product(v, coupling, trans_b=True)
            )
            of_v = each.add(of_v, _quotient(outside, as_row(values), 0))
        return [_completed(left, of_u), diagonal(coupling), transposed(_completed(right, of_v))]

    def transpose_all(
        self, call: Value, cotangents: Sequence[Value | None], positions: Sequence[int]
    ) -> Sequence[Value | None]:
        (share,) = super().transpose_all(call, cotangents, positions)
        if (
            call.parameter is None
            or not (share and cotangents[1] and any(cotangents[::2]))
            or 0 in share.shape
        ):
            return [share]
        (u, values, vh), count = results_of(call), min(share.shape[-2:])
        of_u, of_vh = or_zeros(cotangents[::2], (u, vh))
        turns = each.add(
            matrix_product(columns_of(u, 0, count), columns_of(of_u, 0, count), trans_a=True),
            matrix_product(rows_of(vh, 0, count), rows_of(of_vh, 0, count), trans_b=True),
        )
        return [_unless_lost(share, values, cotangents[1], turns)]


cholesky = _Cholesky("cholesky")
qr = _QR("qr")
eigh = _Eigh("eigh")
svd = _SVD("svd")
