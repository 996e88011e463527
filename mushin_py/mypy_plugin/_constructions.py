"""The calls that construct a class in one module.

A plain `int` argument may be any number, so `hidden` against `10` cannot be decided from the class alone. It
can if every call in sight, such as `Model(hidden=16)`, makes the two differ.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.constant_fold import constant_fold_expr
from mypy.server.subexpr import get_subexpressions


def examples(checker: TypeChecker, owner: nodes.TypeInfo, name: str) -> tuple[int, ...]:
    """The value of a parameter of `owner`'s constructor in each call, if all of them are known sizes."""
    constructor = owner.names["__init__"].node if "__init__" in owner.names else None
    if not isinstance(constructor, nodes.FuncDef) or name not in constructor.arg_names:
        return ()
    place = constructor.arg_names.index(name)
    values = []
    for call in _index(checker.tree).calls.get(owner.fullname, ()):
        if any(kind.is_star() for kind in (*call.arg_kinds, *constructor.arg_kinds[:place])):
            return ()
        given = dict(zip(call.arg_names, call.args, strict=True)).get(name)
        if call.arg_kinds[place - 1 : place] == [nodes.ARG_POS]:
            given = call.args[place - 1]
        given = given or constructor.arguments[place].initializer
        value = given and constant_fold_expr(given, checker.tree.fullname)
        if type(value) is not int or value < 1:
            return ()
        values.append(value)
    return tuple(values)


def neighbours(checker: TypeChecker, call: nodes.Context) -> list[nodes.CallExpr]:
    """The calls of the same callee in the list or dict that `call` is written in, itself included."""
    return _index(checker.tree).neighbours.get(call, [])


class _Index(NamedTuple):
    calls: dict[str, list[nodes.CallExpr]]
    neighbours: dict[nodes.Context, list[nodes.CallExpr]]


def _index(tree: nodes.MypyFile) -> _Index:
    # The daemon keeps a module's node when the file changes, but gives it new statements.
    return _index_of(tuple(tree.defs))


@lru_cache(maxsize=1)
def _index_of(statements: tuple[nodes.Statement, ...]) -> _Index:
    expressions = [found for statement in statements for found in get_subexpressions(statement)]
    displays = [found.items for found in expressions if isinstance(found, nodes.ListExpr)]
    displays += [[v for _, v in found.items] for found in expressions if isinstance(found, nodes.DictExpr)]
    groups = (group for items in displays for group in _by_callee(items).values())
    return _Index(_by_callee(expressions), {call: group for group in groups for call in group})


def _by_callee(expressions: list[nodes.Expression]) -> dict[str, list[nodes.CallExpr]]:
    calls: dict[str, list[nodes.CallExpr]] = {}
    for found in expressions:
        if isinstance(found, nodes.CallExpr):
            callee = found.callee.base if isinstance(found.callee, nodes.IndexExpr) else found.callee
            if isinstance(callee, nodes.RefExpr) and callee.fullname:
                calls.setdefault(callee.fullname, []).append(found)
    return calls
