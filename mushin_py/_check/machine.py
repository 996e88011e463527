"""The state of one check: where it is, what it may still spend, and how it takes both sides of a branch."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from mushin_py._check.findings import Finding, Note, Site, Verdict
from mushin_py._check.heap import Heap, Journal
from mushin_py._check.stand_ins import StandIns
from mushin_py._check.symbols import Assumptions
from mushin_py._check.values import REST, Equalities, Opaque, Outside, Several, Sort, is_size, shape_text
from mushin_py._graph.sizes import VaryingSize
from mushin_py._tensor import Tensor

#: A statement or an expression is one step, and each value that the library makes is one more.
MOST_STEPS: Final = 500_000
MOST_DEPTH: Final = 48


class Jump(BaseException):
    """The program leaves a block early. It is no Exception, so that the library lets it through."""


class Returning(Jump):
    def __init__(self, value: Any) -> None:
        self.value = value


class Breaking(Jump):
    pass


class Continuing(Jump):
    pass


class Raising(Jump):
    def __init__(self, error: Any) -> None:
        self.error = error


class Exhausted(BaseException):
    """The budget of steps is spent."""


@dataclass(eq=False)
class Frame:
    """The variables of a module, a class body, a call or a comprehension."""

    path: str
    names: dict[str, Any]
    parent: Frame | None = None
    #: The function that is running, if any, and its first argument.
    function: Any = None
    receiver: Any = None
    is_class: bool = False
    #: The frames that `global` and `nonlocal` send names to.
    redirected: dict[str, Frame] = field(default_factory=dict)
    #: The foreign modules that `import *` has been used on.
    starred: list[Outside] = field(default_factory=list)
    #: What it may have returned already, on one side of a branch.
    returned: list[Any] = field(default_factory=list)
    yielded: list[Any] = field(default_factory=list)
    #: Each list that it has yielded, with the items that it had then.
    lent: list[tuple[list[Any], list[Any]]] = field(default_factory=list)
    #: How often a loop may have been left on one side of a branch.
    breaks: int = 0
    #: Of a context manager, what runs at its `yield`.
    at_yield: Callable[[Any], None] | None = None

    @property
    def module(self) -> Frame:
        return self if self.parent is None else self.parent.module


class Side(NamedTuple):
    """How one side of a branch ended."""

    value: Any
    jump: Jump | None
    changes: Journal
    assumed: Any


class Machine:
    def __init__(self, verdict: Verdict, stand_ins: StandIns) -> None:
        self.verdict = verdict
        self.stand_ins = stand_ins
        self.sizes: Assumptions = stand_ins.sizes
        self.heap = Heap(self.sizes, stand_ins.blend)
        self.frame = Frame(verdict.path, {})
        self.node: ast.AST = ast.Pass(lineno=1, col_offset=0)
        #: For each call in progress: the caller's file and expression, and the callee's name.
        self.calls: list[tuple[str, ast.AST, str]] = []
        self.steps = 0
        self.limit = MOST_STEPS
        #: The exceptions that each enclosing `try` catches.
        self.catching: list[Any] = []
        #: The way that each enclosing branch on an unknown went.
        self.decided: dict[int, bool] = {}
        self.uncertain = 0
        #: The last comparison of known sizes.
        self.compared: tuple[Any, ast.cmpop, Any] | None = None
        self.muted = 0
        self.shows_shapes = False
        #: Counts of the calls that could not be followed, and of the steps that train or read a result.
        self.unfollowed = 0
        self.trained = 0
        #: The functions and classes that the checked file defines, and the definitions that have been used.
        self.defined: dict[ast.AST, Any] = {}
        self.entered: set[ast.AST] = set()
        self.hints: dict[ast.AST, Any] = {}
        #: For each function that is running, the open unknown branches and the steps when it was entered.
        self.active: dict[ast.AST, tuple[int, int]] = {}
        #: What `mu.save` has been given, by path.
        self.files: dict[object, Any] = {}
        #: What has been imported: the program's own modules by path, and the others by name.
        self.modules: dict[str, Any] = {}
        self.instances: dict[type, Any] = {}
        #: The definition that is being checked though nothing calls it.
        self.entry: ast.AST | None = None
        self.handed_over: set[ast.AST] = set()
        #: For each generator that has run, whether what it read has changed since.
        self.generators: list[Callable[[], bool]] = []
        self._reported: set[object] = set()

    def evaluate(self, node: ast.expr) -> Any:
        raise NotImplementedError

    def execute(self, block: Sequence[ast.stmt], /) -> None:
        raise NotImplementedError

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    def load(self, name: str, level: int = 0) -> Any:
        """The module that an import of `name` gives."""
        raise NotImplementedError

    def is_local(self, path: str) -> bool:
        """Whether a file is the program's own."""
        raise NotImplementedError

    def member(self, module: Outside, name: str) -> Any:
        raise NotImplementedError

    def admit(self, value: Any) -> Any:
        """`value`, which real code gave, unless the program could do harm with it."""
        raise NotImplementedError

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self.limit:
            raise Exhausted

    def bind(self, name: str, value: Any) -> None:
        names = self.frame.redirected.get(name, self.frame).names
        self.heap.touch(names, names=True)
        names[name] = value

    @contextmanager
    def inside(self, frame: Frame) -> Iterator[None]:
        outer, node = self.frame, self.node
        self.frame = frame
        try:
            yield
        finally:
            self.frame, self.node = outer, node

    @contextmanager
    def quietly(self) -> Iterator[None]:
        self.muted += 1
        try:
            yield
        finally:
            self.muted -= 1

    @contextmanager
    def guarded(self, kinds: Any) -> Iterator[None]:
        """Inside, the program is ready for these exceptions."""
        self.catching.append(kinds)
        try:
            yield
        finally:
            self.catching.pop()

    def may_raise(self) -> None:
        """Something that is not followed happens here."""
        self.unfollowed += 1
        self.heap.note_moment()

    def place(self) -> Site:
        return place_of(self.frame.path, self.node)

    def report(self, code: str, message: str, origins: Sequence[Note] = (), cause: object = None) -> None:
        """Errors on one line, or with one `cause`, are one bug."""
        place = self.place()
        keys = {(place.path, place.line), cause} - {None}
        if not self.muted and keys.isdisjoint(self._reported):
            calls = [
                Note(place_of(path, node), f"in this call of {name}")
                for path, node, name in self.calls
                if node is not self.entry
            ]
            self.verdict.findings.append(Finding(place, code, message, tuple(origins), tuple(calls[::-1])))
        if not self.muted:
            self._reported |= keys

    def show(self, node: ast.stmt | ast.Name, value: Any) -> None:
        """Note the shape that a statement gave, or that a name has."""
        is_wanted = self.shows_shapes and self.frame.path == self.verdict.path and not self.muted
        if is_wanted and (text := shape_text(value)):
            if isinstance(node, ast.Name):
                seen = self.verdict.names.setdefault(place_of(self.frame.path, node), [])
            else:
                seen = self.verdict.shapes.setdefault(node.lineno, [])
            if text not in seen and len(seen) < 3 and not (seen and "?" in text):
                seen.append(text)

    def lost(self, reason: str) -> Opaque:
        """An unknown result, at a line where a shape was to be had."""
        if self.frame.path == self.verdict.path and not self.muted:
            self.verdict.lost.setdefault(self.place().line, reason)
        return explained()

    def fail(self, error: Exception) -> Any:
        """An operation fails. Unless the program is ready for that, the checker may be the one at fault."""
        if self.is_caught(error):
            raise Raising(error)
        return Opaque()

    def is_caught(self, error: object) -> bool:
        return any(catches(kinds, error) for kinds in self.catching)

    def truth(self, value: Any) -> bool | None:
        if value is True or value is False or value is None:
            return bool(value)
        if isinstance(value, Opaque):
            if value.opposite is not None and (known := self.truth(value.opposite)) is not None:
                return not known
            return self.decided.get(id(value))
        if type(value) is VaryingSize:
            return True if self.sizes.sign(value) else None
        if isinstance(value, Tensor):
            return None
        if isinstance(value, list | tuple | set) and value:
            return None if all(type(item) is Several for item in value) else True
        try:
            return None if type(value) is dict and [*value] == [REST] else bool(value)
        except Exception:
            return None

    def assume(self, equalities: Equalities) -> None:
        for left, right in equalities:
            self.sizes.equate(left, right)

    def side(
        self, run: Callable[[], Any], condition: Any = None, way: bool = True, certain: bool = False
    ) -> Side:
        """Run one side of a branch, and take back what it did."""
        decided, assumed, value, jump = self.decided, self.sizes.save(), None, None
        if isinstance(condition, Opaque):
            self.decided = decided | {id(condition): way}
            if condition.opposite is not None:
                self.decided[id(condition.opposite)] = not way
            self.assume(condition.if_true if way else condition.if_false)
        self.heap.open()
        self.uncertain += not certain
        try:
            value = run()
        except Jump as leaving:
            jump = leaving
        finally:
            self.uncertain -= not certain
            changes, after, self.decided = self.heap.undo(), self.sizes.save(), decided
            self.sizes.restore(assumed)
        return Side(value, jump, changes, after)

    def branch(self, condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        known = self.truth(condition)
        if known is not None:
            return if_true() if known else if_false()
        sides = self.side(if_true, condition, True), self.side(if_false, condition, False)
        if isinstance(condition, Opaque) and (condition.if_true or condition.if_false):
            # Where one side is a special case of the other, the general one speaks for both.
            special, general = sides if condition.if_true else sides[::-1]
            return self.reunite(general, special, special.assumed)
        return self.reunite(*sides)

    def resume(self, side: Side) -> Any:
        """Go on from this side alone."""
        self.heap.redo(side.changes)
        self.sizes.restore(side.assumed)
        if side.jump:
            raise side.jump
        return side.value

    def reunite(self, first: Side, second: Side, assumed: Any = None) -> Any:
        """Go on from what two sides agree on."""
        for dead, alive in ((first, second), (second, first)):
            if isinstance(dead.jump, Raising):
                self.unfollowed += 1  # so that an enclosing `try` follows its handlers as well
                return self.resume(alive)
        jumps = [side.jump for side in (first, second)]
        results = [jump.value for jump in jumps if isinstance(jump, Returning)]
        if len(results) == 1:
            # The variables of the side that has returned are read no more.
            gone, staying = (first, second) if isinstance(first.jump, Returning) else (second, first)
            key = id(self.frame.names)
            gone.changes.pop(key, None)
            if key in staying.changes:
                gone.changes[key] = staying.changes[key]
            self.frame.returned += results
        before = self.sizes.save()
        self.sizes.restore(assumed or before)
        self.heap.merge(first.changes, second.changes)
        value = self.heap.join(*results) if len(results) == 2 else self.heap.join(first.value, second.value)
        self.sizes.restore(before)
        if len(results) == 2:
            raise Returning(value)
        if type(first.jump) is type(second.jump) and first.jump:
            raise first.jump
        self.frame.breaks += any(isinstance(jump, Breaking) for jump in jumps)
        if all(jumps):
            raise Continuing if Continuing in map(type, jumps) else Breaking
        return value

    def repeat(self, run: Callable[[], Any]) -> None:
        """Run something an unknown number of times: until one more time loses nothing more."""
        for _ in range(4):
            side = self.side(run)
            if isinstance(side.jump, Raising):
                return
            if isinstance(side.jump, Returning):
                self.frame.returned.append(side.jump.value)
            self.frame.breaks += isinstance(side.jump, Breaking)
            # Each round has an object of its own, and that one is changed for certain.
            self.heap.redo({key: side.changes.pop(key) for key in side.changes.keys() & self.heap.typical})
            lost = self.heap.merge({}, side.changes)
            self.sizes.restore(side.assumed)
            if not lost or isinstance(side.jump, Returning | Breaking):
                return

    def as_number(self, value: Any, whole: bool) -> Any:
        """`value`, of which it is now known that it is a number."""
        if not isinstance(value, Opaque) or value.sort is Sort.TENSOR:
            return value
        return self.sizes.size_of(value) if whole or is_size(value.size) else Opaque(Sort.NUMBER)


class Substitute:
    """Stands for a function, and works out what it would return. Real code can call it too."""

    def __init__(self, machine: Machine, rule: Callable[..., Any]) -> None:
        self._machine = machine
        self._rule = rule
        #: What a call of it changes, if it stands for a method.
        self.changes: Any = None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._rule(self._machine, *arguments, **keywords)


def explained(sort: Sort = Sort.ANY) -> Opaque:
    value = Opaque(sort)
    value.explained = True
    return value


def catches(kinds: Any, error: object) -> bool:
    """Whether `except kinds` may catch `error`."""
    if isinstance(kinds, tuple):
        return any(catches(kind, error) for kind in kinds)
    return not isinstance(kinds, type) or isinstance(error, (Opaque, kinds))


def place_of(path: str, node: Any) -> Site:
    return Site(path, node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0)
