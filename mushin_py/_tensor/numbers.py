"""Tensors that are floating only because of Python's numbers, as `mu.where(mask, 0.1, 0.2)` is.

Such a tensor is float32. Beside float64 it is made again, so that no digit of those numbers is lost.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from mushin_py._dtypes import float32
from mushin_py._graph.cells import Cell, current
from mushin_py._graph.sizes import estimate
from mushin_py._graph.tape import Value
from mushin_py._tensor.base import Kinds, TensorBase, shape_of

Made = TypeVar("Made", bound=TensorBase)

#: After so many operations it is float32 like any other, so that a loop keeps nothing alive.
_LONGEST = 8
#: Likewise with larger integer operands, such as images that are divided by 255.
_LARGEST = 2**16
#: A jump could fall otherwise in float64, which would give the tensor a second value.
_SMOOTH = frozenset(
    """add sub mul div pow neg abs copy astype square reciprocal sqrt rsqrt exp log maximum minimum where full
    reshape flatten squeeze unsqueeze transpose permute broadcast_to flip tril triu""".split()  # noqa: SIM905
)


class Widenable(Cell[Value]):
    __slots__ = ("in_float64", "length")

    in_float64: Callable[[], Value]
    length: int


def widenable(operand: Any) -> Widenable | None:
    """Under jit, a tensor from outside is an input, whose history is not part of the recording."""
    cell = operand._cell if type(operand) is Kinds.Constant else None
    is_own = type(cell) is Widenable and (current.recorder is None or cell.id > current.recorder.id)
    return cell if is_own else None


def _is_exact(operand: Any) -> bool:
    # An array or a Buffer may have changed by the time that it is needed.
    return (
        type(operand) is Kinds.Constant
        and not operand.dtype.is_floating
        and estimate(math.prod(shape_of(operand))) <= _LARGEST
    )


def remembering(name: str, result: Made, operands: Sequence[Any], in_float64: Callable[[], Value]) -> Made:
    """`result`, with the way to make it again, if its `operands` are numbers, such tensors, or exact ones."""
    length = 1
    for operand in operands:
        if cell := widenable(operand):
            length = max(length, cell.length + 1)
        elif not isinstance(operand, float | int) and not _is_exact(operand):
            return result
    if result.dtype is float32 and length <= _LONGEST and name in _SMOOTH:
        cell = Widenable(result._cell.content)
        cell.in_float64, cell.length = in_float64, length
        object.__setattr__(result, "_cell", cell)
    return result
