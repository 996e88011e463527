"""The pass for complex numbers: each becomes two real values, which fuse as any others do.

In memory, and so wherever one enters or leaves a function, a loop or a routine, the two parts alternate along
a last axis of length 2.
"""

from __future__ import annotations

import math
from typing import Any

from mushin_py._compile.decompose import Rewrite
from mushin_py._dtypes import DType, boolean, float32, int32
from mushin_py._graph.function import Equation, Function, functions_in, with_functions
from mushin_py._graph.primitive import LITERAL, RESULT, SCALAR, JointPrimitive, Primitive
from mushin_py._graph.sizes import Shape, estimate
from mushin_py._ops import elementwise as each
from mushin_py._ops.complex import refusal
from mushin_py._ops.core import REDUCE, VIEW, Routine, along, routine
from mushin_py._ops.sources import IOTA

#: From so many elements on, a CPU has a kernel of its own for storing the parts in turn.
_LARGE = 4096


def split(function: Function, cpu: bool) -> Rewrite | None:
    """None if it has no complex value."""
    return _Splitting(function, True, cpu).rewrite() if _has_complex(function) else None


def _has_complex(function: Function) -> bool:
    return any(
        equation.dtype.is_complex or any(map(_has_complex, functions_in(equation.parameter)))
        for equation in function.equations
    )


class _Splitting:
    def __init__(self, function: Function, is_outermost: bool = False, cpu: bool = False) -> None:
        self._function, self._is_outermost, self._cpu = function, is_outermost, cpu
        self._equations: list[Equation] = []
        self._origins: list[int] = []
        #: By the old position: where a real value is, or a complex one as it lies in memory; and its parts.
        self._whole: dict[int, int] = {}
        self._parts: dict[int, tuple[int, int]] = {}
        self._at = 0

    def rewrite(self) -> Rewrite:
        old, inputs = self._function, dict.fromkeys(self._function.inputs, 0)
        for position, equation in enumerate(old.equations):
            self._at = position
            if position in inputs:
                inputs[position] = self._input(equation)
            else:
                self._take_apart(equation)
        outputs, effects = (tuple(map(self._in_memory, own)) for own in (old.outputs, old.effects))
        moved = {at: place for at, place in self._whole.items() if not old.equations[at].dtype.is_complex}
        function = Function(tuple(self._equations), tuple(inputs.values()), outputs, effects)
        return Rewrite(function, moved, self._origins)

    def _add(
        self, primitive: Primitive, inputs: tuple[int, ...], shape: Shape, dtype: DType, parameter: Any = None
    ) -> int:
        self._equations.append(Equation(primitive, inputs, shape, dtype, parameter))
        self._origins.append(self._at)
        return len(self._equations) - 1

    def _input(self, equation: Equation) -> int:
        primitive, inputs, shape, dtype, parameter = equation
        if dtype.is_complex and primitive is SCALAR and self._is_outermost:
            place = self._add(primitive, inputs, shape, dtype.real, parameter)
            self._parts[self._at] = place, self._add(LITERAL, (), shape, dtype.real, "0.0")
            return place
        self._whole[self._at] = self._add(primitive, inputs, *_stored(shape, dtype), parameter)
        return self._whole[self._at]

    def _in_memory(self, position: int) -> int:
        if position not in self._whole:
            shape, dtype = _stored(*self._function.types([position])[0])
            axes = tuple(map(along, range(len(shape) - 1)))
            if 0 in shape:
                return self._add(LITERAL, (), shape, dtype, "0")
            if self._cpu and estimate(math.prod(shape)) >= 2 * _LARGE:
                call = self._add(
                    routine, self._parts[position], (), float32, Routine("interleave", ((shape, dtype),))
                )
                return self._whole.setdefault(position, self._add(RESULT, (call,), shape, dtype, 0))
            x, y = (self._add(VIEW, (part,), shape, dtype, axes) for part in self._parts[position])
            index, zero = (
                self._add(IOTA, (), shape, int32, len(axes)),
                self._add(LITERAL, (), shape, int32, "0"),
            )
            is_real = self._add(each.equal, (index, zero), shape, boolean)
            self._whole[position] = self._add(each.where, (is_real, x, y), shape, dtype)
        return self._whole[position]

    def _part(self, position: int, which: int) -> int:
        """Of a real value, either part is that value."""
        _, _, shape, dtype, _ = self._function.equations[position]
        if not dtype.is_complex:
            return self._whole[position]
        if position not in self._parts:
            axes, whole = tuple(map(along, range(len(shape)))), (self._whole[position],)
            x, y = (self._add(VIEW, whole, shape, dtype.real, (*axes, (at, ()))) for at in (0, 1))
            self._parts[position] = x, y
        return self._parts[position][which]

    def _cast(self, place: int, dtype: DType) -> int:
        _, _, shape, held, _ = self._equations[place]
        return place if held is dtype else self._add(each.casts[dtype], (place,), shape, dtype)

    def _take_apart(self, equation: Equation) -> None:
        (primitive, parents, shape, dtype, parameter), at = equation, self._at
        is_given = any(self._function.equations[parent].dtype.is_complex for parent in parents)
        if isinstance(primitive, JointPrimitive):
            parameter = with_functions(parameter, lambda inner: _Splitting(inner).rewrite().function)
            if isinstance(parameter, Routine):
                parameter = _routine_in_memory(parameter, is_given)
        if isinstance(primitive, JointPrimitive) or primitive is RESULT or not (is_given or dtype.is_complex):
            inputs = tuple(map(self._in_memory, parents))
            self._whole[at] = self._add(primitive, inputs, *_stored(shape, dtype), parameter)
        elif primitive.name == "complex":
            self._parts[at] = self._whole[parents[0]], self._whole[parents[1]]
        elif not dtype.is_complex:
            self._whole[at] = self._cast(self._part(parents[0], primitive.name == "imaginary"), dtype)
        elif not is_given:
            inputs = tuple(map(self._in_memory, parents))
            x = (
                self._cast(inputs[0], dtype.real)
                if inputs
                else self._add(primitive, (), shape, dtype.real, parameter)
            )
            self._parts[at] = x, self._add(LITERAL, (), shape, dtype.real, "0.0")
        else:
            if primitive is REDUCE:
                if parameter[0].combine != "add":
                    raise refusal(parameter[0].combine)
                parameter = parameter[0]._replace(dtype=dtype.real), parameter[1]
            operands = [tuple([self._part(parent, which) for parent in parents]) for which in (0, 1)]
            x, y = (
                self._cast(inputs[0], dtype.real)
                if primitive.name == "cast"
                else self._add(primitive, inputs, shape, dtype.real, parameter)
                for inputs in operands
            )
            self._parts[at] = x, y


def _stored(shape: Shape, dtype: DType) -> tuple[Shape, DType]:
    return ((*shape, 2), dtype.real) if dtype.is_complex else (shape, dtype)


def _routine_in_memory(work: Routine, is_given: bool) -> Routine:
    if not is_given and not any(dtype.is_complex for _, dtype in work.results):
        return work
    # These only move or add the elements of a row.
    if work.name not in ("scatter", "segments", "update", "update_add") or work.source:
        raise refusal(work.name)
    sizes = tuple([(name, size * 2 if name == "width" else size) for name, size in work.sizes])
    return work._replace(results=tuple([_stored(*result) for result in work.results]), sizes=sizes)
