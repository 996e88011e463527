"""The kernels that factorise and solve, with the memory that they work in. None has a derivative.

One core, or one work-group, has a matrix to itself. So one that is large is first halved, until nearly all
the work is in products, which the whole device shares.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mushin_py._composite.linalg.matrices import as_column, columns_of, rows_of, transposed
from mushin_py._dtypes import boolean, int64
from mushin_py._graph.primitive import Processor, Type
from mushin_py._graph.sizes import estimate, varies
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.contraction import matrix_product
from mushin_py._ops.core import Routine, routine
from mushin_py._ops.indexing import gather, rows_in_batch
from mushin_py._ops.movement import concat, pad_axis
from mushin_py._ops.structure import reshape

#: `eigh` and `svd` apply the rotations of this many sweeps together.
NOTED_SWEEPS = 32
#: The kernels apply this many reflections together.
_PANEL = 32
#: Fewer multiplications than this are not worth waking another core for.
_WORK_TO_SHARE = 100_000
#: On a CPU, matrices with no longer side than this have a lane each, and so many make a task.
_SMALL, _RUN = 16, 16
#: How many columns of a right-hand side a team solves for.
_CHUNK = 64


def _stride(columns: int) -> int:
    """An odd number of 16 elements: whole vectors, and rows that spread over all the sets of a cache."""
    return (columns + 15) // 32 * 32 + 16


def _run(
    name: str,
    processor: Processor,
    operands: Sequence[Value],
    results: Sequence[Type],
    room: int,
    parts: int = 1,
    **sizes: int,
) -> list[Value]:
    """Each matrix makes `parts` tasks, and each team has `room` elements to work in."""
    matrices, n, columns = math.prod(operands[0].shape[:-2]), sizes["n"], operands[-1].shape[-1]
    tasks = matrices * parts
    is_small = not varies((n, columns)) and operands[0].shape[-2] == n and max(n, columns) <= _SMALL
    if processor.cpu and is_small and name in ("cholesky", "lu", "solve_triangular"):
        name, tasks, room = f"{name}_of_small", (matrices + _RUN - 1) // _RUN, _RUN * (n * (n + columns) + 1)
        sizes |= {"matrices": matrices, "run": _RUN}
    is_brief = estimate(tasks) * estimate(room) * estimate(n) < _WORK_TO_SHARE
    most = (1 if is_brief else 4 * processor.cores) if processor.cpu else 16 * processor.cores
    workers = min(estimate(tasks), most)
    sizes |= {"tasks": tasks, "workers": workers, "room": room}
    types = (*results, ((workers * room,), operands[0].dtype))
    return routine(Routine(name, types, tasks, tuple(sizes.items())), *operands)[:-1]


def _half(processor: Processor, a: Value, teams: int = 1) -> int:
    """Where to halve the columns of `a`, or 0 if its `teams` for each matrix are better left to it."""
    n, largest = a.shape[-1], max(256, 2048 // processor.cores) if processor.cpu else 128
    if varies(a.shape) or n <= largest or teams * math.prod(a.shape[:-2]) >= processor.cores:
        return 0
    return -(-n // 128) * 64


def _joined(axis: int, *blocks: Value) -> Value:
    return concat(blocks, len(blocks[0].shape) + axis)


def take_rows(a: Value, order: Value) -> Value:
    *batch, rows, columns = a.shape
    count = math.prod(batch)
    places = rows_in_batch(reshape(order, (count, rows)), rows)
    return reshape(gather(reshape(a, (count * rows, columns)), places), a.shape)


def substitute(processor: Processor, a: Value, b: Value, lower: bool, flipped: bool, unit: bool) -> Value:
    """Solve with `a`, or its transpose if `flipped`, of which only the `lower` or the upper half is read."""
    n, columns = b.shape[-2:]
    chunk = min(estimate(columns), _CHUNK)
    chunks, stride = (columns + chunk - 1) // chunk, _stride(chunk)
    # With few columns, a core takes no longer than reading the matrix does.
    if not (processor.cpu and chunk < _CHUNK) and (half := _half(processor, a, estimate(chunks))):
        first, second = ((0, half), (half, n))[:: 1 if lower else -1]
        whole = transposed(a) if flipped else a

        def solved(span: tuple[int, int], given: Value) -> Value:
            return substitute(processor, rows_of(columns_of(a, *span), *span), given, lower, flipped, unit)

        known = solved(first, rows_of(b, *first))
        coupled = matrix_product(rows_of(columns_of(whole, *first), *second), known)
        rest = solved(second, each.subtract(rows_of(b, *second), coupled))
        return _joined(-2, *(known, rest)[:: 1 if lower else -1])
    sizes = {"n": n, "columns": columns, "chunk": chunk, "chunks": chunks, "stride": stride}
    sizes |= {"lower": int(lower), "transposed": int(flipped), "unit": int(unit)}
    return _run("solve_triangular", processor, (a, b), [(b.shape, b.dtype)], n * stride, chunks, **sizes)[0]


def cholesky_factor(processor: Processor, a: Value) -> Value:
    """From the lower triangle. It has a zero on its diagonal if `a` is not positive definite."""
    n = a.shape[-1]
    if not (half := _half(processor, a)):
        return _run(
            "cholesky", processor, (a,), [(a.shape, a.dtype)], n * _stride(n), n=n, stride=_stride(n)
        )[0]
    top, bottom = rows_of(a, 0, half), rows_of(a, half, n)
    first = cholesky_factor(processor, columns_of(top, 0, half))
    beside = substitute(processor, first, transposed(columns_of(bottom, 0, half)), True, False, False)
    rest = each.subtract(columns_of(bottom, half, n), matrix_product(beside, beside, trans_a=True))
    lower = _joined(-1, transposed(beside), cholesky_factor(processor, rest))
    return _joined(-2, pad_axis(first, len(a.shape) - 1, 0, n - half), lower)


def lu_factors(processor: Processor, a: Value) -> list[Value]:
    """L and U in one matrix, the order of the rows of `a` in their product, and the sign of that order."""
    m, n = a.shape[-2:]
    if not (half := _half(processor, a)):
        results = [(a.shape, a.dtype), (a.shape[:-1], int64), (a.shape[:-2], a.dtype)]
        sizes = {"m": m, "n": n, "stride": _stride(n), "panel_stride": _stride(m)}
        return _run("lu", processor, (a,), results, m * _stride(n) + 16 * _stride(m), **sizes)
    left, order, sign = lu_factors(processor, columns_of(a, 0, half))
    right, corner, below = (
        take_rows(columns_of(a, half, n), order),
        rows_of(left, 0, half),
        rows_of(left, half, m),
    )
    upper = substitute(processor, corner, rows_of(right, 0, half), True, False, True)
    rest, later, other = lu_factors(
        processor, each.subtract(rows_of(right, half, m), matrix_product(below, upper))
    )
    moved = reshape(take_rows(as_column(columns_of(order, half, m)), later), later.shape)
    return [
        _joined(-2, _joined(-1, corner, upper), _joined(-1, take_rows(below, later), rest)),
        _joined(-1, columns_of(order, 0, half), moved),
        each.multiply(sign, other),
    ]


def qr_factors(processor: Processor, a: Value, q_columns: int, r_rows: int) -> list[Value]:
    *batch, m, n = a.shape
    stride = _stride(max(n, q_columns))
    room = (2 * m + 1 + _PANEL) * stride + _stride(m) + _PANEL**2
    results = [((*batch, m, q_columns), a.dtype), ((*batch, r_rows, n), a.dtype)]
    return _run(
        "qr", processor, (a,), results, room, m=m, n=n, stride=stride, q_columns=q_columns, r_rows=r_rows
    )


def spectrum(name: str, processor: Processor, a: Value, bases: int, has_vectors: bool) -> list[Value]:
    """For square matrices: whether each failed to converge, its values, and its `bases` of vectors."""
    n, stride = a.shape[-1], _stride(a.shape[-1])
    # The notes take the place of what the reflections needed.
    room = (3 * n + 6 + _PANEL) * stride + _PANEL**2 + 8 * NOTED_SWEEPS * n
    results = [(a.shape[:-2], boolean), (a.shape[:-1], a.dtype)]
    results += [(a.shape if has_vectors else (1,), a.dtype)] * bases
    found = _run(name, processor, (a,), results, room, n=n, stride=stride, has_vectors=int(has_vectors))
    return found if has_vectors else found[:2]


def product_over(factors: Value, divisor: Value) -> Value:
    """The product along the last axis over `divisor`, with no overflow or underflow on the way."""
    results, sizes = ((divisor.shape, divisor.dtype),), (("length", factors.shape[-1]),)
    return routine(Routine("pivot_product", results, math.prod(divisor.shape), sizes), factors, divisor)[0]
