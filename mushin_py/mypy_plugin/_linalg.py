"""Which rule gives the shape of which function of `mu.linalg`."""

from typing import Final

from mushin_py._shapes import linalg as shapes
from mushin_py.mypy_plugin._operations import BoundRule, uses

_NAMESAKES: Final = "cholesky det eigh eigvalsh inv lstsq matrix_exp pinv qr solve svd svdvals"

FUNCTIONS: Final[dict[str, BoundRule]] = {
    **{name: uses(getattr(shapes, name)) for name in _NAMESAKES.split()},
    "slogdet": uses(shapes.det),
    "solve_triangular": uses(shapes.solve),
}
