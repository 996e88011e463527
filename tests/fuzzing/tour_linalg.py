"""Small computations that use every kernel template of `mu.linalg`."""


def visit(tour):
    pass
