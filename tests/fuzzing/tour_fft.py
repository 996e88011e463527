"""Small computations that use every kernel template of `mu.fft`."""

import numpy as np

import mushin_py as mu


def visit(tour):
    x, a = tour.stored(19, 24)
    tour.rounded.append((mu.fft.fft(x).imag, np.fft.fft(a).imag))
