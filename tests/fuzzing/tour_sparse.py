"""Small computations that use every kernel template of `mu.sparse`."""

import numpy as np

import mushin_py as mu


def visit(tour):
    # The second row holds whole blocks of entries, and the last is empty.
    rows, columns = np.maximum(tour.numbers.integers(-40, 5, 701), 1), tour.numbers.integers(7, size=701)
    (values, weights), dense = tour.stored(701), np.zeros((6, 7))
    np.add.at(dense, (rows, columns), weights)
    matrix = mu.sparse.from_indices((rows, columns), values, (6, 7))
    (x, a), (y, b) = tour.stored(7, 83), tour.stored(6, 83)
    sampled = mu.grad(lambda values: ((matrix.with_values(values) @ x) * y).sum())(values)
    tour.exact += [
        (matrix @ x, dense @ a),
        (matrix @ x[:, 0], dense @ a[:, 0]),
        (matrix.T @ y, dense.T @ b),
        (sampled, (b @ a.T)[rows, columns]),
    ]
