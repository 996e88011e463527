"""A Function as ONNX nodes: each primitive by its rule, or else by its decomposition.

The Wire of a value may be smaller than the value, as long as it broadcasts to it. Elementwise nodes take it
so, and it is only expanded for the others.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from mushin_py._compile.simplify import simplify
from mushin_py._composite.attention import Masking, attend_at_once, attention
from mushin_py._composite.base import Composite, Pullback
from mushin_py._composite.branches import Branches
from mushin_py._composite.call import barrier
from mushin_py._composite.loops import Loop
from mushin_py._dtypes import boolean, int64
from mushin_py._errors import ExportError
from mushin_py._export import layers, movement, reductions
from mushin_py._export.elementwise import elementwise_nodes
from mushin_py._export.graph import OnnxGraph, Wire
from mushin_py._graph.function import Equation, Function
from mushin_py._graph.primitive import RESULT, Primitive, Type
from mushin_py._graph.tape import Value
from mushin_py._ops.elementwise import Elementwise
from mushin_py._ops.sources import Alias
from mushin_py._ops.structure import broadcast
from mushin_py._trace.tracer import trace

#: Each takes the graph, the equation and its operands, and may decline by giving None.
_RULES = movement.RULES | reductions.RULES | layers.RULES


def translate(
    graph: OnnxGraph, function: Function, inputs: Sequence[Wire], lines: Sequence[str]
) -> list[Wire]:
    """Add the nodes of `function`, and give its outputs. `lines` has the user's line for each equation."""
    function, _, origins = simplify(function)
    known = {position: [wire] for position, wire in zip(function.inputs, inputs, strict=True)}
    for position, equation in enumerate(function.equations):
        if equation.dtype.is_complex:
            raise ExportError(f"{lines[origins[position]]}: ONNX has no operator for complex numbers")
        if equation.dtype is not equation.dtype.wide:
            raise ExportError(
                f"{lines[origins[position]]}: {equation.dtype} cannot be exported: convert the model and its "
                f"inputs to {equation.dtype.wide} with `astype`, before any quantizing"
            )
        if position in known:
            continue
        if equation.primitive is RESULT and 0 not in equation.shape:
            known[position] = [known[equation.inputs[0]][equation.parameter]]
        elif 0 in equation.shape:
            known[position] = [graph.constant(0, equation.dtype)]
        else:
            operands = [known[parent][0] for parent in equation.inputs]
            types = function.types(equation.inputs)
            known[position] = _results(graph, equation, operands, types, lines[origins[position]])
    return _expanded(graph, [known[at][0] for at in function.outputs], function.types(function.outputs))


def _inlined(graph: OnnxGraph, function: Function, inputs: Sequence[Wire], line: str) -> list[Wire]:
    return translate(graph, function, inputs, [line] * len(function.equations))


def _expanded(graph: OnnxGraph, wires: Iterable[Wire], types: Iterable[Type]) -> list[Wire]:
    return [graph.expand(wire, shape) for wire, (shape, _) in zip(wires, types, strict=True)]


def _results(
    graph: OnnxGraph, equation: Equation, operands: list[Wire], types: list[Type], line: str
) -> list[Wire]:
    primitive, parameter = equation.primitive, equation.parameter
    if isinstance(primitive, Alias) or primitive in (broadcast, barrier):
        return operands[-1:]
    if isinstance(parameter, Loop):
        count = parameter.carries + parameter.stacked
        operands = _expanded(graph, operands[:count], types[:count]) + operands[count:]
        return (_while_loop if parameter.length is None else _scan)(graph, parameter, operands, line)
    if isinstance(parameter, Branches):
        return _cond(graph, parameter, operands, line)
    made = None
    if isinstance(primitive, Elementwise):
        made = elementwise_nodes(graph, primitive.name, operands, equation.dtype)
    # Runtimes disagree about empty operands, which a decomposition gets rid of.
    elif primitive in _RULES and (primitive.core or not any(0 in shape for shape, _ in types)):
        made = _RULES[primitive](graph, equation, *_expanded(graph, operands, types))
    if made is not None:
        return [made]
    if primitive.core:
        raise ExportError(f"{line}: ONNX has no operator for {_described(equation)}")
    parts = trace(primitive.name, partial(_decomposed, *_without_blocks(primitive, parameter)), types)
    return _inlined(graph, parts.function, operands, line)


def _described(equation: Equation) -> str:
    """An operation that ONNX lacks, and what to do about it."""
    name = equation.primitive.name
    if name == "callback":
        return "mu.callback, which calls Python: leave it out, or return the tensors"
    if name == "philox":
        return "this library's random draws: export `model.freeze()`, or pass the noise as an argument"
    if name == "routine" and equation.parameter.source:
        return (
            f"the mu.Kernel `{equation.parameter.name}`, which is OpenCL C: write it with tensor operations"
        )
    return f"`{equation.parameter.name if name == 'routine' else name}`: write it with other operations"


def _decomposed(primitive: Primitive, parameter: Any, *inputs: Value) -> list[Value]:
    made = primitive.decompose(parameter, *inputs)
    return made if isinstance(made, list) else [made]


class _AttentionAtOnce(Composite):
    """Attention that never goes by blocks, whose number would depend on the length."""

    def decompose(self, parameter: Masking, *inputs: Value) -> list[Value]:
        return attend_at_once(parameter, *inputs)


def _without_blocks(primitive: Any, parameter: Any) -> tuple[Any, Any]:
    if isinstance(parameter, Pullback):
        of, own = _without_blocks(parameter.of, parameter.parameter)
        return primitive, parameter._replace(of=of, parameter=own)
    return _AttentionAtOnce(attention.name) if primitive is attention else primitive, parameter


def _parameters(body: OnnxGraph, types: Iterable[Type]) -> list[Wire]:
    return [Wire(body.unique("/parameter"), *own) for own in types]


def _scan(graph: OnnxGraph, loop: Loop, operands: list[Wire], line: str) -> list[Wire]:
    (function,), count, end = loop.functions, loop.carries, loop.carries + loop.stacked
    assert loop.length is not None
    body = OnnxGraph(graph)
    index, *own = _parameters(body, function.types(function.inputs[: 1 + end]))
    outputs = _inlined(body, function, [index, *own, *operands[end:]], line)
    types = [(wire.shape, wire.dtype) for wire in outputs[:count]]
    types += [((loop.length, *wire.shape), wire.dtype) for wire in outputs[count:]]
    # The round's index is one more stacked input, so `Scan` also has one where ours has only a length.
    options: dict[str, Any] = {"num_scan_inputs": loop.stacked + 1}
    if loop.reverse:
        options["scan_input_directions"] = [1] * (loop.stacked + 1)
        if outputs[count:]:
            options["scan_output_directions"] = [1] * len(outputs[count:])
    inputs = [*operands[:end], graph.positions((loop.length,), 0)]
    return graph.add_joint("Scan", inputs, types, body=body.finish("body", [*own, index], outputs), **options)


def _while_loop(graph: OnnxGraph, loop: Loop, operands: list[Wire], line: str) -> list[Wire]:
    (function,), count = loop.functions, loop.carries
    body, types = OnnxGraph(graph), function.types(function.inputs[1 : 1 + count])
    # The first carry is also the condition.
    index, condition, *own = _parameters(body, [((), int64), ((), boolean), *types])
    outputs = _inlined(body, function, [index, *own, *operands[count:]], line)
    finished = body.finish("body", [index, condition, *own], [outputs[0], *outputs])
    return graph.add_joint("Loop", [None, operands[0], *operands[:count]], types, body=finished)


def _cond(graph: OnnxGraph, branches: Branches, operands: list[Wire], line: str) -> list[Wire]:
    bodies: dict[str, Any] = {}
    for name, function in zip(("then_branch", "else_branch"), branches.functions, strict=True):
        body = OnnxGraph(graph)
        bodies[name] = body.finish(name, [], _inlined(body, function, operands[1:], line))
    return graph.add_joint("If", operands[:1], function.types(function.outputs), **bodies)
