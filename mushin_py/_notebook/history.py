"""The cells that have run, as one program that mypy can read.

A notebook binds a name again whenever a cell is run again, and mypy would take that for one variable of two
types. So the older binding is given another name, in all the statements that knew it.
"""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

_RETIRED: Final = "__retired_"
_DEFINITIONS: Final = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class History:
    def __init__(self) -> None:
        self._statements: list[ast.stmt] = []
        self._retirements = 0

    def add(self, cell: Sequence[ast.stmt]) -> None:
        """Note a cell that ran to its end."""
        for name, retired in self._make_room(cell).items():
            first = next(statement for statement in cell if name in dict(_uses(statement)))
            if isinstance(first, ast.Assign) and name in _bound(first):
                # After `x = x.flatten()`, later functions should see the new type alone.
                _rename(first.value, {name: retired})
            else:
                self._carry_over(name, retired)
        self._statements += cell

    def forget(self, names: Iterable[str]) -> None:
        """Note that these names were bound by code that mypy will not see."""
        self._retire(set(names))

    def context(self, cell: Sequence[ast.stmt]) -> str:
        """The source that goes before `cell`: only what it depends on, so that a long session stays quick."""
        trial = History()
        trial._statements, trial._retirements = list(self._statements), self._retirements
        for name, retired in trial._make_room(cell).items():
            trial._carry_over(name, retired)
        needed, kept = {"*", *_mentioned(*cell)}, []
        for statement in reversed(trial._statements):
            # An assertion narrows the types of the names in it.
            subjects = _mentioned(statement) if isinstance(statement, ast.Assert) else _bound(statement)
            if not needed.isdisjoint(subjects):
                kept.append(statement)
                needed |= _mentioned(statement)
        return "".join(f"{ast.unparse(statement)}\n" for statement in reversed(kept))

    def _make_room(self, cell: Sequence[ast.stmt]) -> dict[str, str]:
        """Retire the names that `cell` binds. Return those whose earlier value it reads, as `x += 1` does."""
        renamed = self._retire({name for statement in cell for name in _bound(statement)})
        read_first: dict[str, bool] = {}
        for statement in cell:
            for name, is_read in _uses(statement):
                read_first.setdefault(name, is_read)
        return {name: retired for name, retired in renamed.items() if read_first[name]}

    def _carry_over(self, name: str, retired: str) -> None:
        self._statements += ast.parse(f"{name} = {retired}").body

    def _retire(self, names: set[str]) -> dict[str, str]:
        self._retirements += 1
        known = {name for statement in self._statements for name in _bound(statement)} - {"*"}
        renamed = {name: f"{name}{_RETIRED}{self._retirements}" for name in sorted(names & known)}
        for position, statement in enumerate(self._statements):
            if not renamed.keys().isdisjoint([*_mentioned(statement), *_bound(statement)]):
                self._statements[position] = copy.deepcopy(statement)
                _rename(self._statements[position], renamed)
        return renamed


def with_original_names(message: str) -> str:
    return re.sub(rf"{_RETIRED}\d+", "", message)


def _mentioned(*nodes: ast.AST) -> set[str]:
    return {part.id for node in nodes for part in ast.walk(node) if isinstance(part, ast.Name)}


def _bound(node: ast.AST) -> set[str]:
    return {name for name, is_read in _uses(node) if not is_read}


def _uses(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """The names that `node` reads (True) and binds (False) in the scope that it stands in, in order."""
    if isinstance(node, _DEFINITIONS):
        yield node.name, False
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0], False
    elif isinstance(node, ast.Name):
        yield node.id, not isinstance(node.ctx, ast.Store)
    elif isinstance(node, ast.AugAssign):
        yield from ((name, True) for name in _mentioned(node))
        yield from _uses(node.target)
    elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        own = _mentioned(*[generator.target for generator in node.generators])
        yield from ((name, True) for name in _mentioned(node) - own)
    elif not isinstance(node, ast.Lambda):
        # What is assigned, or looped over, is evaluated before its targets are bound.
        source = getattr(node, "iter", getattr(node, "value", None))
        for child in sorted(ast.iter_child_nodes(node), key=lambda child: child is not source):
            yield from _uses(child)


def _rename(node: ast.AST, names: dict[str, str]) -> None:
    if isinstance(node, ast.Name):
        node.id = names.get(node.id, node.id)
    elif isinstance(node, ast.alias) and (node.asname or node.name) in names:
        node.asname = names[node.asname or node.name]
    elif isinstance(node, _DEFINITIONS):
        node.name = names.get(node.name, node.name)
    # Parameters and members keep their names, since callers spell them out.
    own: set[str] = set()
    if isinstance(node, ast.ClassDef):
        own = {name for statement in node.body for name in _bound(statement)}
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        own = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    inner = {old: new for old, new in names.items() if old not in own}
    for child in ast.iter_child_nodes(node):
        _rename(child, inner)
