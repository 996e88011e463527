"""Small computations that use every kernel template of `mu.fft`."""

import numpy as np

import mushin_py as mu


def visit(tour):
    x, a = tour.stored(19, 24)
    tour.rounded += [(mu.fft.fft(x).imag, np.fft.fft(a).imag), (mu.fft.rfft(x).real, np.fft.rfft(a).real)]
    long, b = tour.stored(4099)
    tour.exact.append((long * 1j, b * 1j))
