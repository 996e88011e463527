"""The rows of `mu.linalg`. Most share their samples, and so their kernels."""

import numpy as np
import scipy.linalg
from rows import Row

import mushin_py as mu

SQUARE = [((2, 3, 3),), ((1, 1),), ((0, 0),), ((0, 3, 3),)]
TALL, WIDE = [((2, 4, 3),), ((3, 0),)], [((2, 3, 4),), ((0, 3),)]
# A batch of both; a vector; a shared matrix; a shared right-hand side; batches that broadcast; empty.
SYSTEMS = [
    ((2, 3, 3), (2, 3, 2)), ((2, 3, 3), (3,)), ((3, 3), (2, 3, 2)), ((2, 3, 3), (3, 2)),
    ((2, 1, 2, 2), (3, 2, 1)), ((0, 0), (0, 2)), ((3, 3), (3, 0)),
]  # fmt: skip
FITS = [((4, 3), (4, 2)), ((4, 3), (4,)), ((3, 4), (3, 2)), ((0, 2), (0, 1))]


def spread(x):
    """Near a diagonal matrix with elements far apart, so that its values and vectors are well conditioned."""
    diagonal = np.eye(*x.shape[-2:]) * np.arange(1, x.shape[-1] + 1)
    return x + 16 * diagonal if x.dtype.kind in "iu" else x.astype(float) / 8 + diagonal


def symmetric(x):
    return np.tril(spread(x)) + np.tril(spread(x), -1).mT


def needs_pivoting(x):
    return spread(x)[..., ::-1, :]


def mirrored(function):
    """A gradient is symmetric, so both triangles share in a finite difference."""
    return lambda x: function((x + x.mT) / 2)


def signs_of(rows):
    """Those that make the largest element of each row positive."""
    return np.sign(np.take_along_axis(rows, np.abs(rows).argmax(-1)[..., None], -1)) if rows.size else 1


def eigenvectors(x):
    rows = np.linalg.eigh(x)[1].mT
    return (rows * signs_of(rows)).mT


def singular_vectors(x):
    u, _, vh = np.linalg.svd(x, full_matrices=False)
    signs = signs_of(vh if x.shape[-2] >= x.shape[-1] else u.mT)
    return (u.mT * signs).mT, vh * signs


def triangular(a, b):
    return np.linalg.solve(np.tril(a).mT, b)


def exponential(x):
    return scipy.linalg.expm(x) if x.size else x.astype(float)


def row(call, samples, reference=None, prepare=spread, **options):
    options = {"exact": (), "exported": False, **options}
    return Row(f"mu.linalg.{call}", samples, reference, prepare=prepare, **options)


ROWS = [
    row("solve(x, y)", SYSTEMS, prepare=needs_pivoting, exact=(mu.int32,)),
    row("solve_triangular(x, y, 'T', lower=True)", SYSTEMS, triangular),
    row("inv(x)", SQUARE, prepare=needs_pivoting),
    row("det(x)", SQUARE, prepare=needs_pivoting),
    row("slogdet(x).logabsdet", SQUARE, prepare=needs_pivoting),
    row("cholesky(x)", SQUARE, mirrored(np.linalg.cholesky), symmetric),
    row("qr(x).Q", TALL + WIDE),
    row("qr(x, 'complete')[1]", TALL + WIDE),
    row("eigvalsh(x)", SQUARE, mirrored(np.linalg.eigvalsh), symmetric),
    row("eigh(x).eigenvectors", SQUARE, mirrored(eigenvectors), symmetric),
    row("svdvals(x)", TALL + WIDE),
    row("svd(x, full_matrices=False).U", TALL + WIDE, lambda x: singular_vectors(x)[0]),
    row("pinv(x)", TALL + WIDE),
    row("lstsq(x, y)[0]", FITS),
    row("matrix_exp(x)", SQUARE, exponential, lambda x: x.astype(float) / 2, exported=True),
]
