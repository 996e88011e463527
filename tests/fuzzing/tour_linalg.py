"""Small computations that use every kernel template of `mu.linalg`."""

import numpy as np

import mushin_py as mu
from mushin_py._backend.opencl import session


def visit(tour):
    """Matrices near the identity, so that every result is well conditioned. 35 rows make several blocks."""

    def near_identity(*shape):
        array = np.eye(*shape[-2:]) + tour.numbers.integers(-3, 4, shape) / 128
        return mu.Constant(array, tour.dtype), array

    # Only a CPU has kernels of their own for small matrices.
    for shape in [(35, 35), (19, 3, 3)][: 1 + session.current().target.cpu]:
        (x, a), (y, b) = near_identity(*shape), near_identity(*shape[:-1], 3)
        tour.rounded += [
            (mu.linalg.cholesky(x), np.linalg.cholesky(a)),
            (mu.linalg.solve(x.flip(-2), y), np.linalg.solve(a[..., ::-1, :], b)),
            (mu.linalg.det(x), np.linalg.det(a)),
        ]
    (x, a), (y, b) = near_identity(34, 35), near_identity(2, 7, 7)
    (w, v), (u, s, vh) = mu.linalg.eigh(y), mu.linalg.svd(y)
    tour.rounded += [
        *zip(mu.linalg.qr(x), np.linalg.qr(a), strict=True),
        (mu.gemm(v * w[:, None], v, trans_b=True), np.tril(b) + np.tril(b, -1).mT),
        (u * s[:, None] @ vh, b),
    ]
