"""Cholesky, QR, and the symmetric and singular value decompositions."""

from __future__ import annotations

from typing import Literal, TypeAlias, overload

from mushin_py._composite.linalg import factorisations
from mushin_py._composite.linalg.matrices import transposed
from mushin_py._shapes import linalg as shapes
from mushin_py._tensor import AnyConstant, AnyTensor, AnyVariable, Array, HasKind, Kind
from mushin_py.linalg._operands import Matrices
from mushin_py.linalg._results import EighResult, QRResult, SVDResult

Mode: TypeAlias = Literal["reduced", "complete"]


@overload
def cholesky(a: HasKind[Kind], *, upper: bool = False) -> Kind: ...
@overload
def cholesky(a: Array, *, upper: bool = False) -> AnyConstant: ...
def cholesky(a: object, *, upper: bool = False) -> object:
    """The lower triangular `L` with `L @ L.T == a`, or with `upper` its transpose.

    Only that triangle of `a` is read, and the gradient is symmetric. If `a` is not positive definite, that
    is a `LinAlgError`.
    """
    operands = Matrices("cholesky", shapes.cholesky, a)
    (matrix,) = operands.values
    (factor,) = factorisations.cholesky.bind_all([transposed(matrix) if upper else matrix])
    return operands.result(transposed(factor) if upper else factor)


@overload
def qr(a: AnyVariable, mode: Mode = ...) -> QRResult[AnyVariable, AnyVariable]: ...
@overload
def qr(a: AnyConstant | Array, mode: Mode = ...) -> QRResult[AnyConstant, AnyConstant]: ...
@overload
def qr(a: AnyTensor, mode: Mode = ...) -> QRResult[AnyTensor, AnyTensor]: ...
@overload
def qr(a: HasKind[Kind], mode: Literal["r"]) -> Kind: ...
@overload
def qr(a: Array, mode: Literal["r"]) -> AnyConstant: ...
def qr(a: object, mode: str = "reduced") -> object:
    """`Q @ R == a` for `[..., M, N]`: `min(M, N)` orthonormal columns, and an upper triangle.

    With `mode="complete"`, `Q` is square. `mode="r"` gives `R` alone. Signs are NumPy's. Derivatives need the
    first `min(M, N)` columns of `a` to be independent.
    """
    operands = Matrices("qr", lambda shape: shapes.qr(shape, mode), a)
    found = list(map(operands.result, factorisations.qr.bind_all(operands.values, mode)))
    return found[0] if mode == "r" else QRResult(*found)


def _eigenpairs(name: str, a: object, triangle: str, has_vectors: bool) -> list[AnyTensor]:
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f"UPLO is 'L' or 'U', for the triangle that {name} reads, not {triangle!r}")
    operands = Matrices(name, shapes.eigh, a)
    (matrix,) = operands.values
    lower = matrix if triangle in "Ll" else transposed(matrix)
    # A derivative would need the vectors anyway.
    return list(map(operands.result, factorisations.eigh.bind_all([lower], has_vectors or matrix.tracked)))


@overload
def eigh(a: AnyVariable, UPLO: Literal["L", "U"] = "L") -> EighResult[AnyVariable, AnyVariable]: ...
@overload
def eigh(a: AnyConstant | Array, UPLO: Literal["L", "U"] = "L") -> EighResult[AnyConstant, AnyConstant]: ...
@overload
def eigh(a: AnyTensor, UPLO: Literal["L", "U"] = "L") -> EighResult[AnyTensor, AnyTensor]: ...
def eigh(a: object, UPLO: str = "L") -> EighResult[AnyTensor, AnyTensor]:
    """The eigenvalues of each symmetric `[..., N, N]` in ascending order, and its eigenvectors as columns.

    Only the lower triangle is read, or the upper one, and the gradient is symmetric. The largest element of
    each vector is positive. In derivatives, the vectors of a repeated value do not turn into one another.
    """
    return EighResult(*_eigenpairs("eigh", a, UPLO, has_vectors=True))


@overload
def eigvalsh(a: HasKind[Kind], UPLO: Literal["L", "U"] = "L") -> Kind: ...
@overload
def eigvalsh(a: Array, UPLO: Literal["L", "U"] = "L") -> AnyConstant: ...
def eigvalsh(a: object, UPLO: str = "L") -> object:
    """The eigenvalues of `eigh` alone."""
    return _eigenpairs("eigvalsh", a, UPLO, has_vectors=False)[0]


@overload
def svd(
    a: AnyVariable, full_matrices: bool = True, compute_uv: Literal[True] = True, hermitian: bool = False
) -> SVDResult[AnyVariable, AnyVariable, AnyVariable]: ...
@overload
def svd(
    a: AnyConstant | Array,
    full_matrices: bool = True,
    compute_uv: Literal[True] = True,
    hermitian: bool = False,
) -> SVDResult[AnyConstant, AnyConstant, AnyConstant]: ...
@overload
def svd(
    a: AnyTensor, full_matrices: bool = True, compute_uv: Literal[True] = True, hermitian: bool = False
) -> SVDResult[AnyTensor, AnyTensor, AnyTensor]: ...
@overload
def svd(
    a: HasKind[Kind], full_matrices: bool = True, *, compute_uv: Literal[False], hermitian: bool = False
) -> Kind: ...
@overload
def svd(
    a: Array, full_matrices: bool = True, *, compute_uv: Literal[False], hermitian: bool = False
) -> AnyConstant: ...
def svd(a: object, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> object:
    """`U`, `S` and `Vh` of each `[..., M, N]`, with `min(M, N)` singular values in descending order.

    `U` and `Vh` are square. With `full_matrices=False` they have a vector for each value, and
    `(U * S) @ Vh == a`. `compute_uv=False` gives `S` alone. `hermitian` is a hint, and changes nothing.
    """
    if not compute_uv:
        return _singular_values("svd", a)
    operands = Matrices("svd", shapes.svd, a)
    return SVDResult(*map(operands.result, factorisations.svd.bind_all(operands.values, bool(full_matrices))))


def _singular_values(name: str, a: object) -> AnyTensor:
    operands = Matrices(name, shapes.svdvals, a)
    # A derivative would need the vectors anyway.
    with_vectors = operands.values[0].tracked
    found = factorisations.svd.bind_all(operands.values, False if with_vectors else None)
    return operands.result(found[with_vectors])


@overload
def svdvals(a: HasKind[Kind]) -> Kind: ...
@overload
def svdvals(a: Array) -> AnyConstant: ...
def svdvals(a: object) -> object:
    """The singular values of `svd` alone."""
    return _singular_values("svdvals", a)
