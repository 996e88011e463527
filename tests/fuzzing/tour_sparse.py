"""Small computations that use every kernel template of `mu.sparse`."""


def visit(tour):
    pass
