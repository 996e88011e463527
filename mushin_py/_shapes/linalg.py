"""Rules for `mu.linalg`. A list stands for a tuple of results."""

from __future__ import annotations

from mushin_py._shapes.axes import better, refuse, require_rank, smaller
from mushin_py._shapes.basic import try_broadcast
from mushin_py._shapes.sizes import UNKNOWN, Shape


def square(a: Shape, name: str) -> Shape:
    """Square matrices, for the action `name`."""
    require_rank(a, 2, name)
    if a[-2] != a[-1]:
        raise refuse(f"{name} {{}}", f"it is not square: {a[-2]} != {a[-1]}", a)
    return (*a[:-2], *[better(a[-2], a[-1])] * 2)


def det(a: Shape) -> Shape:
    """One number for each matrix."""
    return square(a, "take the determinant of")[:-2]


def _solution(a: Shape, b: Shape) -> Shape:
    action = "solve {} for {}"
    if not b:
        raise refuse(action, "the right-hand side is a scalar", a, b)
    rows = b[-2] if len(b) > 1 else b[0]
    if a[-2] != rows:
        hint = ", and a batch of vectors needs a last axis of 1" if len(b) > 1 and a[-2] == b[-1] else ""
        raise refuse(action, f"{a[-2]} != {rows}{hint}", a, b)
    batch = try_broadcast(a[:-2], b[:-2])
    if isinstance(batch, str):
        raise refuse(action, f"{batch} in the batch axes", a, b)
    return (*batch, a[-1], *b[1:][-1:])


def solve(a: Shape, b: Shape) -> Shape:
    """Batch axes broadcast. `b` is a vector only if it has one axis."""
    return _solution(square(a, "solve with"), b)


def lstsq(a: Shape, b: Shape) -> list[Shape]:
    """The solution, the residuals, the rank and the singular values. Only a tall matrix has residuals."""
    values = svdvals(a)
    solution, (m, n) = _solution(a, b), a[-2:]
    batch, columns = (solution[:-2], b[-1]) if len(b) > 1 else (solution[:-1], 1)
    return [solution, (*batch, columns if m > n else 0 if m <= n else UNKNOWN), a[:-2], values]


def pinv(a: Shape) -> Shape:
    """That of the transpose."""
    require_rank(a, 2, "take the pseudo-inverse of")
    return (*a[:-2], a[-1], a[-2])


def qr_factors(a: Shape, mode: str) -> list[Shape]:
    """Q and R, or R alone."""
    if mode not in ("reduced", "complete", "r"):
        raise refuse("factorise {}", f"the mode is 'reduced', 'complete' or 'r', not {mode!r}", a)
    require_rank(a, 2, "factorise")
    inner = a[-2] if mode == "complete" else smaller(a[-2], a[-1])
    return [(*a[:-1], inner), (*a[:-2], inner, a[-1])][mode == "r" :]


def qr(a: Shape, mode: str = "reduced") -> Shape | list[Shape]:
    """One result is no tuple."""
    return qr_factors(a, mode)[0] if mode == "r" else qr_factors(a, mode)


def eigvalsh(a: Shape) -> Shape:
    """A value for each row."""
    return square(a, "take the eigenvalues of")[:-1]


def eigh(a: Shape) -> list[Shape]:
    """The values and the vectors."""
    values = eigvalsh(a)
    return [values, (*values, values[-1])]


def svdvals(a: Shape) -> Shape:
    """As many as the shorter side has."""
    require_rank(a, 2, "take the singular values of")
    return (*a[:-2], smaller(a[-2], a[-1]))


def svd_factors(a: Shape, full_matrices: bool) -> list[Shape]:
    """U, S and Vh."""
    values = svdvals(a)
    m, n = a[-2:] if full_matrices else values[-1:] * 2
    return [(*a[:-1], m), values, (*a[:-2], n, a[-1])]


def svd(a: Shape, full_matrices: bool = True, compute_uv: bool = True) -> Shape | list[Shape]:
    """One result is no tuple."""
    return svd_factors(a, full_matrices) if compute_uv else svdvals(a)


def cholesky(a: Shape) -> Shape:
    """The shape is kept."""
    return square(a, "take the Cholesky factor of")


def inv(a: Shape) -> Shape:
    """The shape is kept."""
    return square(a, "invert")


def matrix_exp(a: Shape) -> Shape:
    """The shape is kept."""
    return square(a, "take the matrix exponential of")
