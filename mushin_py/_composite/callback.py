"""A Python function that is called with the elements of some Values, each time that they are computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mushin_py._graph.tape import Value
from mushin_py._ops.complex import interleaved
from mushin_py._ops.core import Routine, RoutinePrimitive
from mushin_py._ops.structure import all_batched


class _Callback(RoutinePrimitive):
    differentiable = False

    def has_effects(self, parameter: Routine) -> bool:
        return True

    def batch_all(
        self, parameter: Routine, inputs: Sequence[Value], batched: Sequence[bool]
    ) -> Sequence[Value]:
        def for_each(operands: list[Any], results: list[Any]) -> None:
            assert parameter.host is not None
            for at in range(len(operands[0])):
                parameter.host([operand[at, ...] for operand in operands], results)

        return self(parameter._replace(host=for_each), *all_batched(inputs, batched))


_callback = _Callback("callback", "routine")


def callback(function: Callable[..., object], values: Sequence[Value], positions: Sequence[Value]) -> None:
    """`positions` stand for the examples of the batches around it, so that it is called for each."""

    types = [value.dtype for value in values]

    def host(operands: list[Any], results: list[Any]) -> None:
        arrays = [operand.copy() for operand in operands[: len(types)]]
        function(
            *[
                x.view(dtype.numpy)[..., 0] if dtype.is_complex else x
                for x, dtype in zip(arrays, types, strict=True)
            ]
        )

    values = [interleaved(value) if value.dtype.is_complex else value for value in values]
    _callback(Routine("callback", (), host=host), *values, *positions)
