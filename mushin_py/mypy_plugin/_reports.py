"""The plugin's errors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from mypy.checker import TypeChecker
from mypy.errorcodes import ErrorCode
from mypy.errors import ErrorInfo, Errors
from mypy.nodes import Context, Expression, FuncDef, ListExpr
from mypy.subtypes import is_subtype
from mypy.types import Instance, TupleType, Type, get_proper_type, is_named_instance

from mushin_py._shapes import format_shape
from mushin_py._shapes.binding import conflict
from mushin_py._shapes.variadic import ANY_SHAPE
from mushin_py.mypy_plugin._calls import Call
from mushin_py.mypy_plugin._types import UNTOLD, is_formula, is_tensor, tensors_in, walk
from mushin_py.mypy_plugin._values import Evaluator, is_known

SHAPE: Final = ErrorCode("shape", "Check the shapes of tensors", "mushin")
SHAPE_UNKNOWN: Final = ErrorCode(
    "shape-unknown", "Report where a known shape becomes unknown", "mushin", default_enabled=False
)
ASSUMED: Final = ErrorCode(
    "shape-assumed", "Report two unknown sizes that must be equal", "mushin", default_enabled=False
)
BROADCAST: Final = ErrorCode(
    "broadcast", "Report a result that is larger than both operands", "mushin", default_enabled=False
)
SPELLING: Final = ErrorCode("spelling", "Give the spelling here of a PyTorch habit", "mushin")
FAULT: Final = ErrorCode("shape-plugin", "Report a failure of the plugin itself", "mushin")


class Claim(NamedTuple):
    """An error of the evaluator. It comes first, and gives way if the types show the same bug."""

    code: ErrorCode
    #: The line that it was reported on, and all that have a part in it.
    line: int
    lines: set[int]
    sizes: set[str]
    notes: list[str]
    #: What mypy has recorded of it.
    records: list[ErrorInfo]


#: By file.
claims: Final[dict[str, list[Claim]]] = {}


def sizes_in(message: str) -> set[str]:
    """The two numbers that an error says differ."""
    match = re.search(r": (\d+) != (\d+)\b", message)
    return set(match.groups()) if match else set()


@contextmanager
def unwatched(errors: Errors) -> Iterator[None]:
    """mypy takes an error during an overload or an operator to mean "try the next one". These are final."""
    watchers, errors._watchers = errors._watchers, []
    try:
        yield
    finally:
        errors._watchers = watchers


def report(evaluator: Evaluator, message: str, context: Context, code: ErrorCode = SHAPE) -> None:
    """Report an error that holds whichever overload mypy is trying."""
    if context in evaluator.captured and code is not FAULT:
        if code is SHAPE:
            evaluator.captured[context].append(message)
        return
    checker = evaluator.checker
    # With a `type: ignore` it is still reported, or mypy would call the comment unused.
    if code is SHAPE and context.line not in checker.tree.ignored_lines:
        scope = evaluator.scope(checker.scope.top_level_function() or checker.tree)
        if any(context.line in lines for lines in scope.expected_to_fail):
            return
    notes = take_over(checker, context.line, code, message)
    with unwatched(checker.msg.errors):
        checker.fail(message, context, code=code)
        for note in notes:
            checker.note(note, context, code=code)


def take_over(checker: TypeChecker, line: int, code: ErrorCode, message: str) -> list[str]:
    """Withdraw the evaluator's error if the one at `line` is for the same bug, and give its notes."""
    path, sizes, function = checker.tree.path, sizes_in(message), checker.scope.current_function()
    inside = range(function.line, (function.end_line or 0) + 1) if function and code is SHAPE else range(0)
    own = [claim for claim in claims.get(path, ()) if claim.code is code]
    found = [claim for claim in own if claim.line == line]
    if line not in checker.tree.ignored_lines:
        found += [claim for claim in own if sizes and sizes == claim.sizes]
        vague = [claim for claim in own if not sizes or not claim.sizes or function]
        found += [claim for claim in vague if line in claim.lines or claim.line in inside]
    if not found:
        return []
    claims[path].remove(found[0])
    recorded = checker.msg.errors.error_info_map.get(path, [])
    recorded[:] = [info for info in recorded if info not in found[0].records]
    return found[0].notes if sizes == found[0].sizes and line in found[0].lines else []


def report_unknown(call: Call, result: Type) -> None:
    """Where the user asked for it, report a result that is less known than all the tensors that went in."""
    checker, types = call.evaluator.checker, call.evaluator.types
    if SHAPE_UNKNOWN not in checker.options.enabled_error_codes:
        return
    given = [*filter(None, [call.receiver]), *(type_ for group in call.context.arg_types for type_ in group)]
    lists = [e for group in call.context.args for e in group if isinstance(e, ListExpr)]
    given = [t for t in given if not lists or not is_named_instance(t, "builtins.list")]
    given += [call.evaluator.type(item) for display in lists for item in display.items]
    from_outside = any(is_named_instance(type_, "numpy.ndarray") for type_ in given)
    if not from_outside and all(is_known(types.shape(t)) for type_ in given for t in tensors_in(type_)):
        untold = is_named_instance(result, UNTOLD)
        for shape in [ANY_SHAPE] if untold else map(types.shape, tensors_in(result)):
            if not is_known(shape):
                message = f"the shape from {call.name} is not fully known: {format_shape(shape)}"
                report(call.evaluator, message, call.context.context, SHAPE_UNKNOWN)
                return


def check_return(evaluator: Evaluator, expression: Context, result: Type) -> None:
    """If `expression` is returned, compare the size arithmetic that mypy's own check lets through."""
    checker = evaluator.checker
    function = checker.scope.current_function()
    if (
        not isinstance(function, FuncDef)
        or not isinstance(expression, Expression)
        or not checker.return_types
    ):
        return
    returned = evaluator.scope(function).returned.get(expression)
    if not returned or not any(map(is_formula, walk(result) + walk(checker.return_types[-1]))):
        return
    for statement, place in returned:
        declared = get_proper_type(checker.return_types[-1])
        if place is not None:
            if not isinstance(declared, TupleType) or place >= len(declared.items):
                continue
            declared = get_proper_type(declared.items[place])
        if is_subtype(result, declared):  # or mypy reports it
            _compare(evaluator, declared, result, statement)


def _compare(evaluator: Evaluator, declared: Type, result: Type, statement: Context) -> None:
    want, have = get_proper_type(declared), get_proper_type(result)
    if isinstance(want, TupleType) and isinstance(have, TupleType) and len(want.items) == len(have.items):
        for part, item in zip(want.items, have.items, strict=True):
            _compare(evaluator, part, item, statement)
    elif isinstance(want, Instance) and is_tensor(want):
        expected, actual = evaluator.types.shape(want), evaluator.types.shape(have)
        if reason := conflict(expected, actual):
            message = f"cannot return {format_shape(actual)} as {format_shape(expected)}: {reason}"
            report(evaluator, message, statement)
