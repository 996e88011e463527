"""The pass that starts an exchange between ranks as early as it can, so that other kernels run beside it."""

from __future__ import annotations

from mushin_py._compile.decompose import Rewrite
from mushin_py._graph.function import Function
from mushin_py._ops.core import Routine


def hasten(function: Function) -> Rewrite | None:
    """With each routine that is `early` right after what it needs. None if nothing is to be moved."""
    early = [
        position
        for position, equation in enumerate(function.equations)
        if isinstance(equation.parameter, Routine) and equation.parameter.early
    ]
    if not early or function.effects:
        return None
    order = dict.fromkeys(function.inputs)
    for position in early:
        order |= dict.fromkeys(sorted(function.needed_by([position])))
    order |= dict.fromkeys(range(len(function.equations)))
    moved = {old: new for new, old in enumerate(order)}

    def placed(positions: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([moved[position] for position in positions])

    equations = [
        function.equations[old]._replace(inputs=placed(function.equations[old].inputs)) for old in order
    ]
    return Rewrite(
        Function(tuple(equations), placed(function.inputs), placed(function.outputs)), moved, list(order)
    )
