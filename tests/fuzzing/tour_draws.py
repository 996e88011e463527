"""Small computations that use every template of the draws that try again."""

import numpy as np

import mushin_py as mu


def visit(tour):
    parameters = mu.Constant(np.geomspace(0.01, 1000, 19))
    for holds in (
        mu.gamma(parameters) > 0,
        mu.poisson(parameters) >= 0,
        mu.randint(0, 3 * 2**61, (19,)) >= 0,
    ):
        tour.exact.append((holds.astype(tour.dtype), np.ones(19)))
