"""Checking one file: the evaluator put together, and the program's own modules."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import sys
import threading
import types
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from mushin_py._check import calls, outside, statements
from mushin_py._check.builtin import builtin
from mushin_py._check.expressions import EXPRESSIONS
from mushin_py._check.findings import Note, Verdict
from mushin_py._check.machine import MOST_STEPS, Exhausted, Frame, Jump, Machine, Substitute, explained
from mushin_py._check.mirror import Mirror
from mushin_py._check.patterns import einops_rule
from mushin_py._check.stand_ins import StandIns
from mushin_py._check.sweep import sweep
from mushin_py._check.values import Ndarray, Opaque, Outside, Undecided
from mushin_py._sources import find_module, parse, roots_of

#: Python's own frames for the deepest nest of calls that is followed.
_FRAMES: Final = 6000
_IGNORE: Final = re.compile(rb"#\s*type:\s*ignore(\[.*?\])?")
_lock = threading.Lock()


class Interpreter(Machine):
    def __init__(self, verdict: Verdict, stand_ins: StandIns, roots: Sequence[str]) -> None:
        super().__init__(verdict, stand_ins)
        self._roots = roots

    def evaluate(self, node: ast.expr) -> Any:
        self.steps += 1
        if type(node) is ast.Name:
            value = self._look_up(node.id)
            if self.shows_shapes:
                self.show(node, value)
        else:
            rule = EXPRESSIONS.get(type(node))
            try:
                value = Opaque() if rule is None else rule(self, node)
            except (Undecided, RecursionError):
                value = Opaque()
            except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
                value = self.fail(error)
        kind = type(value)  # `isinstance` is slow on a module, which hears of each attribute that is read
        if kind is Ndarray and id(value) in self.stand_ins.spoilt:
            return explained()
        return value.tensor if issubclass(kind, Opaque) and value.tensor is not None else value

    def _look_up(self, name: str) -> Any:
        frame: Frame | None = self.frame.redirected.get(name, self.frame)
        while frame is not None:
            if name in frame.names:
                return frame.names[name]
            frame = frame.parent
        found = builtin(self, name)
        if isinstance(found, Opaque):
            for module in self.frame.module.starred:
                if not isinstance(member := self.member(module, name), Opaque):
                    return member
        return found

    def execute(self, block: Sequence[ast.stmt], /) -> None:
        statements.execute(self, block)

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self.spend(1)
        return calls.call(self, function, arguments, keywords)

    def assign(self, target: ast.expr, value: Any) -> None:
        statements.assign(self, target, value)

    def member(self, module: Outside, name: str) -> Any:
        if name not in module.stored and (rule := einops_rule(module.name, name)):
            return Substitute(self, rule)
        return outside.member(self, module, name)

    def admit(self, value: Any) -> Any:
        return outside.admit(value)

    def is_local(self, path: str) -> bool:
        return path.startswith(tuple(self._roots)) and "site-packages" not in path

    def load(self, name: str, level: int = 0) -> Any:
        path = find_module(name, level, self.frame.path, self._roots)
        if path is None:
            if not name.startswith(("mushin_py", "numpy")):
                self.may_raise()
            return Opaque() if level else self.modules.setdefault(name, Outside(name=name))
        path = os.path.join(path, "__init__.py") if os.path.isdir(path) else path
        if path not in self.modules:
            self._import(name, path)
        return self.modules[path]

    def _import(self, name: str, path: str) -> None:
        tree = ast.Module([], []) if not os.path.exists(path) else parse(path)
        if tree is None:
            self.modules[path] = Opaque()
            return
        # What goes wrong as another module loads is reported when that one is checked.
        with self.quietly(), contextlib.suppress(Jump):
            self.run(tree, path, name)

    def run(self, tree: ast.Module, path: str, name: str, namespace: Mapping[str, Any] | None = None) -> None:
        module = self.modules[path] = types.ModuleType(name)
        module.__file__ = path
        with self.inside(Frame(path, self.heap.born(vars(module)))):
            if namespace is not None:
                Mirror(self).names(namespace, tree, self.frame)
            self.execute(tree.body)


def check(
    path: str,
    source: str | bytes | None = None,
    roots: Sequence[str] = (),
    namespace: Mapping[str, Any] | None = None,
    shapes: bool = False,
) -> Verdict:
    """Check the file at `path`, or `source` as if it stood there.

    Its own modules are looked for beside it, and in `roots`. It starts from the real values in `namespace`.
    With `shapes`, the verdict has those of each line and name.
    """
    verdict = Verdict(path)
    tree = parse(path, source)
    if tree is None:
        verdict.stopped = "it is not valid Python"
        return verdict
    verdict.ignored = _ignored(path, source)
    with _lock, _apart(), StandIns() as stand_ins:
        m = Interpreter(verdict, stand_ins, [*roots_of(path), *roots])
        m.shows_shapes = shapes
        try:
            with contextlib.suppress(Jump):
                m.run(tree, path, "__main__", namespace)
            with m.inside(Frame(path, vars(m.modules[path]))):
                sweep(m, tree)
        except Exhausted:
            verdict.stopped = f"it takes more than {MOST_STEPS:,} steps"
        except RecursionError:
            verdict.stopped = "it is nested too deeply"
        except Exception as fault:
            verdict.faults.append(Note(m.place(), f"the shape checker failed here: {fault!r}"))
    verdict.findings.sort(key=lambda finding: finding.place)
    return verdict


def _ignored(path: str, source: str | bytes | None) -> dict[int, list[str]]:
    data = (
        Path(path).read_bytes() if source is None else source.encode() if isinstance(source, str) else source
    )
    matches = enumerate(map(_IGNORE.search, data.splitlines()), 1)
    return {
        line: re.findall(r"[\w-]+", (match[1] or b"").decode("latin-1")) for line, match in matches if match
    }


@contextlib.contextmanager
def _apart() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _FRAMES))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        sys.setrecursionlimit(limit)
