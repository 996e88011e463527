"""Stand between a function and all state while it runs once, and note what it reads and writes."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from mushin_py._errors import JitError, user_line
from mushin_py._ir import origins
from mushin_py._jit.survey import Survey
from mushin_py._primitives.sources import identity
from mushin_py._tape.numbers import NumberTrace, plain
from mushin_py._tape.state import Cell, current
from mushin_py._tape.value import Scope, Value, thread
from mushin_py._tensor import is_leaf


def signature(content: object) -> object:
    """What a Cell's content must have in common with another for one recording to serve both."""
    if type(content) is Value:
        return content.shape, content.dtype, content.tracked, content.tracked and is_leaf(content)
    return type(content) if type(content) in (int, float) else (content,)


class _JitScope(Scope):
    error = JitError


class Recorder:
    def __init__(self, name: str, survey: Survey) -> None:
        self.scope = _JitScope(f"the jitted function `{name}`")
        self.numbers = NumberTrace(self.scope)
        #: For each Cell that was read before it was written: its signature, and what stood in for it.
        self.reads: dict[Cell[Any], tuple[object, Any]] = {}
        self.writes: dict[Cell[Any], Any] = {}
        #: Holders that the survey did not reach, and their keys when the function first touched them.
        self.met: list[tuple[weakref.ref[Any], list[object]]] = []
        self._surveyed = set(survey.holders)
        self._outside: set[Cell[Any]] = set()

    def run(self, function: Callable[[], Any]) -> Any:
        # No `with`: Ctrl-C can strike as `__exit__` is entered, and this thread would then record for ever.
        try:
            self.scope.__enter__()
            current.recorder = self
            with origins.noted():
                return function()
        finally:
            current.recorder, self.scope.open, thread.scopes = None, False, []

    def read(self, cell: Cell[Any]) -> Any:
        if cell.id > self.scope.id:
            return cell.content
        if cell in self.writes:
            return self.writes[cell]
        if cell not in self.reads:
            content = plain(cell.content)
            self.reads[cell] = signature(content), self._stand_in(content)
        return self.reads[cell][1]

    def _stand_in(self, content: object) -> object:
        if type(content) is not Value:
            return self.numbers.add(content) if type(content) in (int, float) else content
        if content.scope is not None:
            raise content.scope.escaped()
        stand_in = self.scope.placeholder(content.shape, content.dtype, content.tracked)
        if content.tracked and not is_leaf(content):
            # Its tape goes on outside the function, where a recorded `backward` cannot follow.
            stand_in.gradient = Cell(None)
            self._outside.add(stand_in.gradient)
            stand_in = identity(stand_in)
        stand_in.gradient = content.gradient
        return stand_in

    def write(self, cell: Cell[Any], content: object) -> None:
        if cell in self._outside:
            raise JitError(
                f"{user_line()}: inside {self.scope.name}, the tape leads to a Variable that was computed "
                "outside it: compute that inside too, or freeze it, or return the result and differentiate it"
            )
        if cell.id > self.scope.id:
            cell.content = content
        else:
            self.writes[cell] = content

    def watch(self, holder: object) -> None:
        if id(holder) not in self._surveyed:
            survey = Survey()
            survey.visit(holder)
            self._surveyed.add(id(holder))
            forget = self._surveyed.discard
            number = id(holder)
            # Weakly, so that what the function makes and drops again is not watched.
            self.met.append((weakref.ref(holder, lambda _: forget(number)), survey.key))
