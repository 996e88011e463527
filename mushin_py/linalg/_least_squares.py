"""Systems of any shape and rank."""

from __future__ import annotations

from typing import TypeAlias, overload

from mushin_py import _shapes
from mushin_py._composite.linalg.matrices import as_column, columns_of, epsilon, identity_matrix, transposed
from mushin_py._composite.linalg.pseudo_inverse import Truncated
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.contraction import matrix_product
from mushin_py._ops.sources import constant
from mushin_py._ops.structure import reduce_sum, reshape
from mushin_py._shapes import linalg as shapes
from mushin_py._tensor import AnyConstant, AnyTensor, AnyVariable, Array, HasKind, Kind, Scalar, as_value
from mushin_py.linalg._operands import Matrices, by_columns
from mushin_py.linalg._results import LstsqResult

Cutoff: TypeAlias = Scalar | AnyConstant | Array | None


def _truncated(a: Value, given: Cutoff) -> Truncated:
    if given is None:
        return Truncated(a, each.multiply(constant(max(a.shape[-2:]), a.dtype), epsilon(a.dtype)), False)
    cutoff = each.cast(as_value(given, a.dtype), a.dtype)
    _shapes.broadcast_to(cutoff.shape, *a.shape[:-2])
    return Truncated(a, each.where(each.less(cutoff, 0), epsilon(a.dtype), cutoff), True)


@overload
def pinv(a: HasKind[Kind], rcond: Cutoff = None, hermitian: bool = False, *, rtol: Cutoff = None) -> Kind: ...
@overload
def pinv(a: Array, rcond: Cutoff = None, hermitian: bool = False, *, rtol: Cutoff = None) -> AnyConstant: ...
def pinv(a: object, rcond: Cutoff = None, hermitian: bool = False, *, rtol: Cutoff = None) -> object:
    """The pseudo-inverse `[..., N, M]` of each `[..., M, N]`.

    Singular values up to `rcond` times the largest count as zero: by default `max(M, N)` times the type's
    epsilon. `rtol` is another name for it. `hermitian` is a hint, and changes nothing.
    """
    if rcond is not None and rtol is not None:
        raise ValueError("rcond and rtol mean the same: give one of them")
    operands = Matrices("pinv", shapes.pinv, a)
    (matrix,) = operands.values
    is_tall = matrix.shape[-2] > matrix.shape[-1]
    wide = transposed(matrix) if is_tall else matrix
    unit = identity_matrix((wide.shape[-2],) * 2, wide.dtype)
    inverse = _truncated(wide, rtol if rcond is None else rcond).solve(unit)
    return operands.result(transposed(inverse) if is_tall else inverse)


# fmt: off
@overload
def lstsq(
    a: AnyVariable, b: AnyTensor | Array, rcond: Cutoff = None
) -> LstsqResult[AnyVariable, AnyVariable, AnyConstant, AnyVariable]: ...
@overload
def lstsq(
    a: AnyConstant | Array, b: AnyVariable, rcond: Cutoff = None
) -> LstsqResult[AnyVariable, AnyVariable, AnyConstant, AnyConstant]: ...
@overload
def lstsq(
    a: AnyTensor | Array, b: AnyVariable, rcond: Cutoff = None
) -> LstsqResult[AnyVariable, AnyVariable, AnyConstant, AnyTensor]: ...
@overload
def lstsq(
    a: AnyConstant | Array, b: AnyConstant | Array, rcond: Cutoff = None
) -> LstsqResult[AnyConstant, AnyConstant, AnyConstant, AnyConstant]: ...
@overload
def lstsq(
    a: AnyTensor | Array, b: AnyTensor | Array, rcond: Cutoff = None
) -> LstsqResult[AnyTensor, AnyTensor, AnyConstant, AnyTensor]: ...
# fmt: on
def lstsq(
    a: AnyTensor | Array, b: AnyTensor | Array, rcond: Cutoff = None
) -> LstsqResult[AnyTensor, AnyTensor, AnyConstant, AnyTensor]:
    """The shortest `x` that brings `a @ x` nearest to `b`, for `[..., M, N]` and `[..., M, K]` or `[M]`.

    After it come each column's sum of squared residuals, the rank of `a` and its singular values. There are
    residuals if `M > N`, whatever the rank, and otherwise none. `rcond` is as in `pinv`.
    """
    operands = Matrices("lstsq", shapes.lstsq, a, b)
    matrix, given = operands.values
    truncated = _truncated(matrix, rcond)
    x = by_columns(truncated.solve, given)
    columns, wanted = (as_column(x), as_column(given)) if len(given.shape) == 1 else (x, given)
    errors = each.subtract(matrix_product(matrix, columns), wanted)
    sums = reduce_sum(each.multiply(errors, errors), (len(errors.shape) - 2,))
    shape = shapes.lstsq(matrix.shape, given.shape)[1]
    residuals = reshape(columns_of(sums, 0, shape[-1]), shape)
    of_matrix = (operands.result(value, 1) for value in (truncated.rank(), truncated.values))
    return LstsqResult(operands.result(x), operands.result(residuals), *of_matrix)
