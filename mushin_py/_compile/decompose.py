"""The first pass: take each primitive apart, until only those of the core are left."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

from mushin_py._compile.weights import read_weights_as_stored
from mushin_py._graph.function import Equation, Function, with_functions
from mushin_py._graph.primitive import LITERAL, RESULT, JointPrimitive, Primitive, Processor, Type
from mushin_py._graph.tape import Value
from mushin_py._ops.complex import in_parts, needs_formula
from mushin_py._ops.sources import Alias
from mushin_py._trace.tracer import trace


class Rewrite(NamedTuple):
    function: Function
    #: Where each position of the old function went, if anywhere.
    moved: dict[int, int]
    #: For each position of the new one, the old position that it came from.
    origins: list[int]

    def then(self, later: Rewrite) -> Rewrite:
        moved = {old: later.moved[new] for old, new in self.moved.items() if new in later.moved}
        return Rewrite(later.function, moved, [self.origins[position] for position in later.origins])


def decompose(function: Function, processor: Processor) -> Rewrite:
    function = read_weights_as_stored(function, processor)
    equations: list[Equation] = []
    origins: list[int] = []
    moved: dict[int, int] = {}
    #: The results of the calls that were taken apart.
    results: dict[int, list[int]] = {}
    inputs, effects = dict.fromkeys(function.inputs, 0), list[int]()

    def add(equation: Equation) -> int:
        equations.append(equation)
        return len(equations) - 1

    def splice(inner: Function, operands: tuple[int, ...]) -> list[int]:
        places = dict(zip(inner.inputs, operands, strict=True))
        for at, (primitive, parents, shape, dtype, parameter) in enumerate(inner.equations):
            if at not in places:
                places[at] = add(
                    Equation(primitive, tuple([places[p] for p in parents]), shape, dtype, parameter)
                )
        effects.extend([places[at] for at in inner.effects])
        return [places[at] for at in inner.outputs]

    for position, (primitive, parents, shape, dtype, parameter) in enumerate(function.equations):
        if position in inputs:
            inputs[position] = moved[position] = add(function.equations[position])
        if 0 in shape:
            moved[position] = add(Equation(LITERAL, (), shape, dtype, "0"))
        elif primitive is RESULT and parents[0] in results:
            moved[position] = results[parents[0]][parameter]
        elif isinstance(primitive, Alias):
            moved[position] = moved[parents[-1]]
        elif position not in inputs:
            operands = tuple([moved[parent] for parent in parents])
            if needs_formula(primitive) and function.equations[parents[-1]].dtype.is_complex:
                primitive, parameter = in_parts, (primitive, parameter)
            if primitive.core:
                parameter = with_functions(parameter, lambda inner: decompose(inner, processor).function)
                moved[position] = add(Equation(primitive, operands, shape, dtype, parameter))
                effects += [moved[position]] * (position in function.effects)
            else:
                outputs = splice(
                    decomposition(primitive, parameter, tuple(function.types(parents)), processor), operands
                )
                if isinstance(primitive, JointPrimitive):
                    results[position] = outputs
                else:
                    moved[position] = outputs[0]
        origins += [position] * (len(equations) - len(origins))
    outputs = [moved[position] for position in function.outputs]
    whole = Function(tuple(equations), tuple(inputs.values()), tuple(outputs), tuple(effects))
    return Rewrite(whole, moved, origins)


@lru_cache(2048)
def decomposition(
    primitive: Primitive, parameter: Any, types: tuple[Type, ...], processor: Processor
) -> Function:
    """In primitives of the core. A model's layers repeat, so it is made once for each kind of them."""

    def parts(*inputs: Value) -> list[Value]:
        made = primitive.decompose_for(processor, parameter, *inputs)
        return made if isinstance(made, list) else [made]

    function, captured, _ = trace(f"the decomposition of {primitive.name}", parts, types)
    assert not captured, f"the decomposition of {primitive.name} must take its numbers from `constant`"
    return decompose(function, processor).function
