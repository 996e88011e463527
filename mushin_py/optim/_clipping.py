"""Scaling gradients down together, so that one bad batch cannot throw the weights far."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from mushin_py._dtypes import float32, promote
from mushin_py._graph.cells import Cell
from mushin_py._graph.numbers import derive
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.complex import magnitude
from mushin_py._ops.movement import concat
from mushin_py._ops.reductions import reduce_max, root_of_squares
from mushin_py._ops.sources import detached, literal, scalar
from mushin_py._ops.structure import reduce_sum, reshape
from mushin_py._runtime.state import commit, read
from mushin_py._tensor import AnyVariable, Constant, value_of, wrap
from mushin_py.optim._groups import distinct_leaves


def clip_grad_norm_(
    parameters: Iterable[AnyVariable] | AnyVariable,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Constant[()]:
    """Scale the gradients so that their norm, as one long vector, is at most `max_norm`.

    Returns the norm that they had. `norm_type` may be `math.inf`. `error_if_nonfinite` reads the norm,
    so it cannot be used inside jit.
    """
    max_norm, norm_type = derive(_checked_limit, max_norm), float(norm_type)
    if not norm_type > 0:
        raise ValueError(f"norm_type must be above 0, not {norm_type}")
    leaves = distinct_leaves(parameters, skips_frozen=True)
    if not leaves and isinstance(parameters, Iterator):
        warnings.warn("nothing is clipped: the iterator of parameters is empty or used up", stacklevel=2)
    cells = [value_of(parameter).gradient for parameter in leaves]
    gradients = {cell: gradient for cell in cells if cell is not None and (gradient := cell.get())}
    norm = _joint_norm([gradient for gradient in gradients.values() if 0 not in gradient.shape], norm_type)
    if error_if_nonfinite and not math.isfinite(total := read(norm).item()):
        raise FloatingPointError(f"cannot clip gradients whose norm is {total}")
    factor = each.minimum(each.divide(scalar(max_norm, norm.dtype), each.add(norm, 1e-6)), 1)
    changes: dict[Cell[Any], Value] = {
        cell: detached(_scaled(gradient, factor)) for cell, gradient in gradients.items()
    }
    # The norm is kept too, or reading it later would take another pass over the gradients.
    commit({**changes, Cell(None): detached(norm)})
    return wrap(norm)


def _scaled(gradient: Value, factor: Value) -> Value:
    wide = each.widened(gradient)
    return each.cast(each.multiply(wide, each.cast(factor, wide.dtype)), gradient.dtype)


def _checked_limit(max_norm: float) -> float:
    if not max_norm >= 0:
        raise ValueError(f"max_norm must not be negative, and is {max_norm}")
    return float(max_norm)


def _joint_norm(values: list[Value], order: float) -> Value:
    if not values:
        return literal(0, float32)
    # Squares would overflow float16.
    values = [magnitude(value) if value.dtype.is_complex else each.widened(value) for value in values]
    dtype = functools.reduce(promote, [value.dtype for value in values])
    if order == 2:
        return reshape(_length(concat([each.cast(_length(value), dtype) for value in values], 0)), ())
    reduce, combine = (reduce_max, each.maximum) if order == math.inf else (reduce_sum, each.add)
    parts = []
    for value in values:
        terms = each.absolute(value)
        terms = terms if order in (1, math.inf) else each.power(terms, order)
        parts.append(each.cast(reshape(reduce(terms, tuple(range(len(value.shape)))), ()), dtype))
    # In pairs, so that the graph stays shallow however many parameters there are.
    while len(parts) > 1:
        parts = [functools.reduce(combine, parts[at : at + 2]) for at in range(0, len(parts), 2)]
    return parts[0] if order in (1, math.inf) else each.power(parts[0], 1 / order)


def _length(value: Value) -> Value:
    """Of shape [1], and right where the squares would overflow."""
    return root_of_squares(reshape(value, (math.prod(value.shape),)), literal(1, value.dtype, (1,)), (0,))
