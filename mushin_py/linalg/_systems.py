"""Square systems of linear equations."""

from __future__ import annotations

from typing import Literal, TypeAlias, overload

from mushin_py._composite.linalg import solvers
from mushin_py._composite.linalg.matrices import require_diagonal
from mushin_py._graph.tape import Value
from mushin_py._shapes import linalg as shapes
from mushin_py._tensor import AnyConstant, AnyTensor, AnyVariable, Array
from mushin_py.linalg._operands import Matrices, by_columns

Transposition: TypeAlias = Literal[0, 1, 2, "N", "T", "C"] | bool


def solution(a: Value, b: Value, action: str) -> Value:
    factors, order, _ = solvers.lu.bind_all([a])
    regular = require_diagonal(factors, f"cannot {action}: {{}} is singular")
    return by_columns(lambda columns: solvers.solve(columns, a, regular, order), b)


@overload
def solve(a: AnyVariable, b: AnyTensor | Array) -> AnyVariable: ...
@overload
def solve(a: AnyTensor | Array, b: AnyVariable) -> AnyVariable: ...
@overload
def solve(a: AnyConstant | Array, b: AnyConstant | Array) -> AnyConstant: ...
@overload
def solve(a: AnyTensor | Array, b: AnyTensor | Array) -> AnyTensor: ...
def solve(a: AnyTensor | Array, b: AnyTensor | Array) -> AnyTensor:
    """The `x` with `a @ x == b`, for `[..., N, N]` and `[..., N, K]` with batch axes that broadcast.

    `b` is a vector `[N]` only if it has one axis. A pivot of exactly zero is a `LinAlgError`.
    """
    operands = Matrices("solve", shapes.solve, a, b)
    matrix, given = operands.values
    return operands.result(solution(matrix, given, "solve"))


# fmt: off
@overload
def solve_triangular(
    a: AnyVariable, b: AnyTensor | Array,
    trans: Transposition = 0, lower: bool = False, unit_diagonal: bool = False,
) -> AnyVariable: ...
@overload
def solve_triangular(
    a: AnyTensor | Array, b: AnyVariable,
    trans: Transposition = 0, lower: bool = False, unit_diagonal: bool = False,
) -> AnyVariable: ...
@overload
def solve_triangular(
    a: AnyConstant | Array, b: AnyConstant | Array,
    trans: Transposition = 0, lower: bool = False, unit_diagonal: bool = False,
) -> AnyConstant: ...
@overload
def solve_triangular(
    a: AnyTensor | Array, b: AnyTensor | Array,
    trans: Transposition = 0, lower: bool = False, unit_diagonal: bool = False,
) -> AnyTensor: ...
# fmt: on
def solve_triangular(
    a: AnyTensor | Array,
    b: AnyTensor | Array,
    trans: Transposition = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> AnyTensor:
    """Like `solve`, but only the upper triangle of `a` is read, or the `lower` one.

    With `trans="T"` or 1, it solves with the transpose. `unit_diagonal` takes the diagonal to hold ones.
    Otherwise a zero there is a `LinAlgError`.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans is 0 or 'N' for the matrix, and 1 or 'T' for its transpose, not {trans!r}")
    operands = Matrices("solve_triangular", shapes.solve, a, b)
    matrix, given = operands.values
    if not unit_diagonal:
        matrix = require_diagonal(matrix, "cannot solve: {} is singular, with a zero on its diagonal")
    triangle = solvers.Triangle(bool(lower), trans not in (0, "N"), bool(unit_diagonal))
    return operands.result(
        by_columns(lambda x: solvers.solve_triangular(x, matrix, parameter=triangle), given)
    )
