"""Linear algebra on matrices and on batches of them, with NumPy's names.

The last two axes are the matrix. A matrix that is singular or not positive definite raises `mu.LinAlgError`
when a result is read.
"""

from mushin_py._tensor import habits as _habits
from mushin_py.linalg._factorisations import cholesky, eigh, eigvalsh, qr, svd, svdvals
from mushin_py.linalg._functions import det, inv, matrix_exp, slogdet
from mushin_py.linalg._least_squares import lstsq, pinv
from mushin_py.linalg._results import EighResult, LstsqResult, QRResult, SlogdetResult, SVDResult
from mushin_py.linalg._systems import solve, solve_triangular

__all__ = [
    "EighResult",
    "LstsqResult",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matrix_exp",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
]

_habits.advise_in(globals())
