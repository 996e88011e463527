"""How the functions take their operands, and give their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mushin_py._composite.linalg.matrices import as_column
from mushin_py._errors import DTypeError
from mushin_py._graph.tape import Value
from mushin_py._ops.elementwise import cast, widened
from mushin_py._ops.structure import reshape
from mushin_py._tensor import Result, promoted, push


class Matrices:
    """The operands of one call, as `values` in float32 or float64. A half type is only for the results."""

    def __init__(self, name: str, rule: Callable[..., Any], *operands: object) -> None:
        self._name, self._given = name, promoted(operands, floating=True)
        if (dtype := self._given[0].dtype).is_complex:
            raise DTypeError(f"mu.linalg.{name} takes real matrices, not {dtype}")
        rule(*[value.shape for value in self._given])
        self.values = list(map(widened, self._given))

    def result(self, value: Value, operands: int = 2) -> Result:
        """A tensor that follows from the first `operands`."""
        given = self._given[:operands]
        return push(self._name, cast(value, given[0].dtype) if value.dtype.is_floating else value, given)


def by_columns(solver: Callable[[Value], Value], b: Value) -> Value:
    """A vector is solved for as one column."""
    if len(b.shape) > 1:
        return solver(b)
    column = solver(as_column(b))
    return reshape(column, column.shape[:-1])
