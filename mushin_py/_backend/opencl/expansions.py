"""Print a formula for one element as the body of a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from string import Template

from mushin_py._backend.opencl.snippet import Snippet
from mushin_py._ops.terms import TESTS, TermStep

#: A truth value here is as wide as the numbers that it chooses between, so it needs no conversion.
_OPERATORS = {
    "less": "$x < $y", "greater": "$x > $y", "equal": "$x == $y", "not_equal": "$x != $y",
    "and": "$x & $y", "or": "$x | $y", "where": "$x ? $y : $z", "multiply_add": "$x * $y + $z",
}  # fmt: skip


def print_steps(
    name: str, steps: Sequence[TermStep], inputs: int, single: bool, find: Callable[[str, int], Snippet]
) -> Snippet:
    """`find` gives the code of a primitive with so many operands."""
    names, lines, calls = ["$x", "$y", "$z"][:inputs], list[str](), dict[Snippet, None]()
    for step in steps:
        operands = [names[each] if type(each) is int else _number(each, single) for each in step.operands]
        code = _OPERATORS.get(step.name) or (part := find(step.name, len(operands))).code
        if "return" in code:
            calls[part], code = None, f"{part.name}_$T($x)"
        code = Template(code).safe_substitute(dict(zip("xyz", operands, strict=False)))
        names.append(f"t{len(lines)}")
        lines.append(f"const {'$I' if step.name in TESTS else '$T'} {names[-1]} = {code};")
    return Snippet(name, "\n".join([*lines, f"return {names[-1]};"]), tuple(calls))


def _number(value: float, single: bool) -> str:
    if math.isfinite(value):
        return f"($T)({value!r}{'f' * single})"
    return f"($T)({repr(value).upper().replace('INF', 'INFINITY')})"
