"""Small computations that use every kernel template of `mu.fft`."""


def visit(tour):
    pass
