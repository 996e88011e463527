"""Which cases of the table a check runs on: a seeded sample, or with --whole-table all of them."""

import math

import pytest
from rows import Case, shape_of
from seed import SEED
from table import TABLE

import mushin_py as mu


def cases(dtypes, where=lambda case: True, every=False, share=1):
    """Mark a test as taking each `case` in the types `dtypes(row)`. With `every` it always takes all.

    Otherwise it takes a case of each row in a sample, which `share` makes smaller, or with 0 of every row.
    """
    return pytest.mark.cases.with_args(dtypes, where, every, share)


def single(row):
    return [mu.float32] if row.floating else [mu.int32]


def double(row):
    return [mu.float64] if row.floating else []


def select(dtypes, where, whole, rows=TABLE):
    for row in rows:
        types, samples = list(dtypes(row)), row.samples
        if types and not whole:
            # The same draw for every check, so that they share kernels. Empty samples need none of their own.
            generator = row.generator(str(SEED))
            sizes = [[math.prod(shape_of(operand)) for operand in sample] for sample in samples]
            large = [sample for sample, size in zip(samples, sizes, strict=True) if min(size, default=2) > 1]
            large = large or samples
            empty = [sample for sample, size in zip(samples, sizes, strict=True) if size and max(size) == 0]
            samples = [large[generator.integers(len(large))], *empty]
            types = [types[generator.integers(len(types))]]
        yield from filter(where, [Case(row, sample, dtype) for sample in samples for dtype in types])


def has_derivative(case):
    is_function = is_repeatable(case) and bool(case.data) and case.row.node != ""
    return is_function and case.expect(case.arrays()).dtype.kind == "f"


def is_repeatable(case):
    return not case.row.random
