"""Functions of one square matrix."""

from __future__ import annotations

from typing import overload

from mushin_py._composite.linalg import exponential
from mushin_py._composite.linalg.determinants import determinant, sign_of
from mushin_py._composite.linalg.matrices import identity_matrix
from mushin_py._composite.linalg.solvers import lu
from mushin_py._shapes import linalg as shapes
from mushin_py._tensor import AnyConstant, AnyTensor, AnyVariable, Array, HasKind, Kind
from mushin_py.linalg._operands import Matrices
from mushin_py.linalg._results import SlogdetResult
from mushin_py.linalg._systems import solution


@overload
def inv(a: HasKind[Kind]) -> Kind: ...
@overload
def inv(a: Array) -> AnyConstant: ...
def inv(a: object) -> object:
    """The inverse of each `[..., N, N]`. A pivot of exactly zero is a `LinAlgError`."""
    operands = Matrices("inv", shapes.inv, a)
    (matrix,) = operands.values
    return operands.result(solution(matrix, identity_matrix(matrix.shape, matrix.dtype), "invert"))


@overload
def det(a: HasKind[Kind]) -> Kind: ...
@overload
def det(a: Array) -> AnyConstant: ...
def det(a: object) -> object:
    """The determinant of each `[..., N, N]`. Its derivatives are right at singular matrices too."""
    operands = Matrices("det", shapes.det, a)
    return operands.result(determinant.bind_all([*operands.values, *lu.bind_all(operands.values)], False)[0])


@overload
def slogdet(a: AnyVariable) -> SlogdetResult[AnyVariable, AnyVariable]: ...
@overload
def slogdet(a: AnyConstant | Array) -> SlogdetResult[AnyConstant, AnyConstant]: ...
@overload
def slogdet(a: AnyTensor) -> SlogdetResult[AnyTensor, AnyTensor]: ...
def slogdet(a: object) -> SlogdetResult[AnyTensor, AnyTensor]:
    """The sign of each determinant, and the logarithm of its size. A singular matrix gives 0 and -inf."""
    operands = Matrices("slogdet", shapes.det, a)
    factors, order, parity = lu.bind_all(operands.values)
    (logarithm,) = determinant.bind_all([*operands.values, factors, order, parity], True)
    return SlogdetResult(operands.result(sign_of(factors, parity)), operands.result(logarithm))


@overload
def matrix_exp(a: HasKind[Kind]) -> Kind: ...
@overload
def matrix_exp(a: Array) -> AnyConstant: ...
def matrix_exp(a: object) -> object:
    """`I + a + a @ a / 2 + ...` for each `[..., N, N]`, by scaling and squaring."""
    operands = Matrices("matrix_exp", shapes.matrix_exp, a)
    return operands.result(exponential.matrix_exp.bind_all(operands.values)[0])
