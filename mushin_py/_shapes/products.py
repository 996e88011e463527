"""Rules for `@`, `gemm` and `einsum`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from string import ascii_letters
from typing import NamedTuple

from mushin_py._errors import ShapeError
from mushin_py._shapes.axes import better, format_shape, limit_rank, refuse
from mushin_py._shapes.basic import try_broadcast
from mushin_py._shapes.movement import broadcast_to
from mushin_py._shapes.sizes import Shape, Size


def matmul(a: Shape, b: Shape) -> Shape:
    """`a @ b`. Batch axes broadcast, and a vector loses its axis."""
    action = "multiply {} by {}"
    if not a or not b:
        raise refuse(action, "a scalar has no axis to contract", a, b)
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        raise refuse(action, f"{a[-1]} != {inner}", a, b)
    if len(b) <= 2:
        return a[:-1] + b[1:]
    batch = try_broadcast(a[:-2], b[:-2])
    if isinstance(batch, str):
        raise refuse(action, f"{batch} in the batch axes", a, b)
    return batch + a[-2:-1] + b[-1:]


def gemm(
    a: Shape,
    b: Shape,
    c: Shape | None = None,
    trans_a: bool = False,
    trans_b: bool = False,
    reduce_batch: bool = False,
) -> Shape:
    """Matrices or batches of them. `c` broadcasts to the result, and `reduce_batch` sums the batch axes."""
    if len(a) < 2 or len(b) < 2:
        raise refuse("multiply {} by {}", "gemm needs at least 2 axes on both sides", a, b)
    result = matmul((*a[:-2], a[-1], a[-2]) if trans_a else a, (*b[:-2], b[-1], b[-2]) if trans_b else b)
    if reduce_batch:
        result = result[-2:]
    if c is not None:
        broadcast_to(c, *result)
    return result


class Einsum(NamedTuple):
    """An equation with one letter for each axis: `...` is spelled out and the output is explicit."""

    inputs: tuple[str, ...]
    output: str


@lru_cache(maxsize=1024)
def parse_einsum(equation: str, ranks: tuple[int, ...]) -> Einsum:
    """The terms of `equation` for operands of the given ranks."""

    def bad(reason: str) -> ShapeError:
        return ShapeError(f"cannot contract {equation!r}: {reason}")

    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    for term in (*terms, output):
        if not set(term.replace("...", "", 1)) <= set(ascii_letters):
            raise bad(f"{term!r} may hold only letters and one `...`")
    if len(terms) != len(ranks):
        raise bad(f"{len(terms)} terms for {len(ranks)} operands")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, rank, count in zip(terms, ranks, hidden, strict=True):
        if count < 0 or (count and "..." not in term):
            raise bad(f"{term!r} does not name the {rank} axes of its operand")
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[: max(hidden)]
    if len(spare) < max(hidden):
        raise bad(f"it needs more than {len(ascii_letters)} letters")
    inputs = tuple(t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True))
    if not arrow:
        output = "..." + "".join(sorted(c for c in set(left) if c in ascii_letters and left.count(c) == 1))
    elif spare and "..." not in output:
        raise bad("the output needs `...` too")
    output = output.replace("...", spare)
    for letter in output:
        if output.count(letter) > 1:
            raise bad(f"the output repeats {letter!r}")
        if not any(letter in term for term in inputs):
            raise bad(f"no operand has the output's {letter!r}")
    return Einsum(inputs, output)


def einsum_sizes(equation: str, operands: Sequence[Shape]) -> tuple[Einsum, dict[str, Size]]:
    """The parsed equation and the size of each letter. A size of 1 broadcasts between operands."""

    def bad(reason: str) -> ShapeError:
        shapes = " and ".join(map(format_shape, operands))
        return ShapeError(f"cannot contract {shapes} as {equation!r}: {reason}")

    try:
        parsed = parse_einsum(equation, tuple(map(len, operands)))
    except ShapeError as error:
        raise bad(str(error).removeprefix(f"cannot contract {equation!r}: ")) from None
    sizes: dict[str, Size] = {}
    for term, shape in zip(parsed.inputs, operands, strict=True):
        own: dict[str, Size] = {}
        for letter, size in zip(term, shape, strict=True):
            if own.setdefault(letter, size) != size:
                raise bad(f"{own[letter]} != {size} for {letter!r}")
            own[letter] = better(own[letter], size)
        for letter, size in own.items():
            joined = try_broadcast((sizes.get(letter, 1),), (size,))
            if isinstance(joined, str):
                raise bad(f"{joined} for {repr(letter) if letter in equation else '`...`'}")
            sizes[letter] = joined[0]
    return parsed, sizes


def einsum(equation: str, *operands: Shape) -> Shape:
    """The sizes of the output's letters."""
    parsed, sizes = einsum_sizes(equation, operands)
    return limit_rank(tuple([sizes[letter] for letter in parsed.output]))
