"""The shapes and the kinds of row that the families of the table share."""

import warnings

from rows import Row


def each(*shapes):
    return [(shape,) for shape in shapes]


ANY = each((), (0, 3), (1,), (37,), (3, 5), (2, 1, 19))
VECTORS = each((0,), (1,), (37,), (3, 18), (2, 3, 5))
MATRICES = each((1, 1), (0, 3), (3, 0), (3, 5), (19, 2), (2, 3, 4))
FILLED = each((1, 1), (3, 5), (19, 2), (2, 37), (2, 3, 4))
CUBES = each((1, 1, 1), (2, 0, 3), (2, 3, 5), (4, 2, 3, 2))
PAIRS = [
    ((), ()), ((37,), (37,)), ((3, 5), (5,)), ((3, 1), (1, 17)), ((), (2, 3)), ((0, 3), (1, 3)),
    ((2, 1, 3), (4, 1)),
]  # fmt: skip
NOTHING = [()]


def unary(call, reference=None, **options):
    return Row(call, ANY, reference, elementwise=True, **options)


def binary(call, reference=None, **options):
    return Row(call, PAIRS, reference, elementwise=True, **options)


def summing(call, samples, reference=None, **options):
    """An operation that adds, in an order that it is free to choose."""
    return Row(call, samples, reference, signed_zeros=False, **options)


def quietly(function):
    def call(*arrays):
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            return function(*arrays)

    return call


def real(function):
    return quietly(lambda *arrays: function(*[array.astype(float) for array in arrays]))
