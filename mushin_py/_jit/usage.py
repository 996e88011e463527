"""Which names the user's code that has run under a jitted function uses, and how much of each.

Bytecode only narrows a use down. Whatever is not recognized counts as a use of the whole object.
"""

from __future__ import annotations

import dis
import os
import re
import sys
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any, TypeAlias

from mushin_py._graph.cells import Stateful
from mushin_py._tensor import Tensor

#: For each key that is read, the use of that item. None is a use of everything.
Use: TypeAlias = "dict[object, Use] | None"
#: In the place of a key: only the length or shape is read, items are only added, and it is only replaced.
SIZE, GROWS, REPLACED = object(), object(), object()
GROWERS = frozenset({"append", "appendleft", "extend", "add"})

#: These reach attributes that the code does not name.
_REFLECTIVE = frozenset({"vars", "__dict__", "asdict", "astuple", "attrgetter", "__getattribute__", "dir"})
_FILLERS = frozenset({"EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL", "NOT_TAKEN"})
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_NEVER_USERS = sys.stdlib_module_names | {"mushin_py", "numpy"}
_STANDARD = os.path.dirname(dis.__file__)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def _is_installed(namespace: dict[str, Any]) -> bool:
    return "-packages" in str(namespace.get("__file__"))


def _uses_this_library(namespace: dict[str, Any]) -> bool:
    return any(
        package_of(each.__name__ if type(each) is ModuleType else each.__module__) == "mushin_py"
        for each in list(namespace.values())
        if type(each) is ModuleType or issubclass(type(each), type)
    )


def merged(first: Use, second: Use) -> Use:
    if first is None or second is None:
        return None
    return first | {key: merged(first.get(key, {}), use) for key, use in second.items()}


def _add(uses: dict[str, Use], name: str, use: Use) -> None:
    uses[name] = merged(uses.get(name, {}), use)


@lru_cache(maxsize=1024)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    found = [each for each in dis.get_instructions(code) if each.opname not in _FILLERS]
    # So that looking ahead never runs off the end.
    return found + found[:1] * 4


def _line(instruction: dis.Instruction) -> int | None:
    return instruction.positions.lineno if instruction.positions else None


def _is_constant(instruction: dis.Instruction) -> bool:
    return instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT")


def _is_subscript(instruction: dis.Instruction) -> bool:
    return (instruction.opname, instruction.argrepr) in (("BINARY_SUBSCR", ""), ("BINARY_OP", "[]"))


def _is_in_place(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_OP" and instruction.argrepr.endswith("=")


def _ends_in_constants(steps: list[dis.Instruction], at: int) -> bool:
    """Whether a call's last arguments start here: a constant key, and perhaps a constant default."""
    return _is_constant(steps[at]) and steps[at + 1 + _is_constant(steps[at + 1])].opname == "CALL"


def _use_from(steps: list[dis.Instruction], at: int) -> Use:
    """What the instructions from `at` on do with the object that has just been loaded."""
    first, second = steps[at], steps[at + 1]
    if _is_constant(first) and type(first.argval) in (str, int):
        if _is_subscript(second):
            return {first.argval: _use_from(steps, at + 2)}
        if second.opname == "STORE_SUBSCR":
            return {first.argval: {REPLACED: None}}
        if second.opname == "COPY" and _is_subscript(steps[at + 3]):
            return {first.argval: None}
    elif first.opname in _ATTRIBUTE_LOADS:
        if first.argval == "get" and type(second.argval) is str and _ends_in_constants(steps, at + 1):
            return {second.argval: None}
        if first.argval in GROWERS:
            return {GROWS: None}
        if first.argval in ("shape", "ndim", "dtype"):
            return {SIZE: None}
    elif (first.opname, first.arg) == ("CALL", 1):
        start = at - 1
        while steps[start].opname == "LOAD_ATTR":
            start -= 1
        if (steps[start - 1].opname, steps[start - 1].argval) == ("LOAD_GLOBAL", "len"):
            return {SIZE: None}
    return None


def _names_its_attribute(steps: list[dis.Instruction], at: int) -> bool:
    """For the `getattr` or its like that is loaded at `at`."""
    at += 2
    while steps[at].opname == "LOAD_ATTR":
        at += 1
    return _ends_in_constants(steps, at)


def operates_in_place(code: CodeType, offset: int) -> bool:
    return any(each.offset == offset and _is_in_place(each) for each in _instructions(code))


def compares_on(code: CodeType, line: int) -> bool:
    comparisons = ("COMPARE_OP", "CONTAINS_OP", "IS_OP")
    return any(_line(each) == line and each.opname in comparisons for each in _instructions(code))


class Usage:
    """It only grows, over all the recordings of one function."""

    def __init__(self, package: str = "") -> None:
        """The code of `package` is the user's, even if it is installed."""
        self._package = package
        self._is_users: dict[object, bool] = {}
        self.codes: dict[CodeType, set[int]] = {}
        self.attributes: dict[str, Use] = {}
        #: The closed-over ones.
        self.variables: dict[str, Use] = {}
        #: Each dict of globals, by its id, with the names that are used in it.
        self.namespaces: dict[int, tuple[dict[str, Any], dict[str, Use]]] = {}
        #: The attributes that are assigned to.
        self.stored: set[str] = set()
        #: Whether any attribute at all may be read.
        self.is_reflective = False
        #: For each name, the line that is likeliest to change it, after its rank.
        self._lines: dict[str, tuple[int, str]] = {}

    def is_users(self, namespace: dict[str, Any]) -> bool:
        """Whether the module with these globals is followed. An installed one must use this library."""
        if (name := namespace.get("__name__")) not in self._is_users:
            package = package_of(name)
            if package.startswith("namedtuple_"):
                verdict = False
            elif package in _NEVER_USERS:
                # A user's own `code.py` or `profile.py` hides the standard one.
                path = str(namespace.get("__file__"))
                is_standard = path.startswith(_STANDARD) or not path.endswith(".py")
                verdict = package in sys.stdlib_module_names and not is_standard
            else:
                is_ours = package == self._package or not _is_installed(namespace)
                verdict = is_ours or _uses_this_library(namespace)
            self._is_users[name] = verdict
        return self._is_users[name]

    def is_users_class(self, kind: type) -> bool:
        if kind.__module__ == "builtins":
            # So is a class that `exec` made.
            return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
        module = sys.modules.get(kind.__module__)
        return self.is_users(vars(module) if module else {"__name__": kind.__module__})

    def is_bare(self, thing: Any, depth: int = 8) -> bool:
        """Whether a part of a model is the library's own all through, so that an inventory sees it all."""
        kind = type(thing)
        if kind in (list, tuple, dict):
            parts = thing.values() if kind is dict else thing
            return bool(depth) and len(parts) <= 256 and all(self.is_bare(part, depth - 1) for part in parts)
        if kind in (bool, int, float, str, type(None)) or issubclass(kind, Tensor):
            return True
        if package_of((thing if issubclass(kind, type) else kind).__module__) != "mushin_py":
            return False
        attributes = object.__getattribute__(thing, "__dict__") if issubclass(kind, Stateful) else {}
        return self.stored.isdisjoint(attributes) and self.is_bare(attributes, depth)

    def attribute(self, name: str) -> Use:
        return None if self.is_reflective else self.attributes[name]

    def names(self, name: object) -> bool:
        """Whether an attribute of this name may be used."""
        return name in self.attributes or (self.is_reflective and not str(name).startswith("__"))

    def mentions(self, name: str) -> bool:
        return name in self._lines

    def line_of(self, names: Iterable[str]) -> str | None:
        return min([self._lines[name] for name in names if name in self._lines], default=(0, None))[1]

    def add(self, code: CodeType, namespace: dict[str, Any]) -> bool:
        """Note that `code` runs with these globals, and say whether that is news."""
        if id(namespace) in self.codes.setdefault(code, set()):
            return False
        steps, own = _instructions(code), self.namespaces.setdefault(id(namespace), (namespace, {}))[1]
        changing = {_line(each) for each in steps if each.opname == "STORE_SUBSCR" or _is_in_place(each)}
        for at, step in enumerate(steps[:-4]):
            verb, _, kind = step.opname.partition("_")
            self.is_reflective |= step.opname == "MATCH_CLASS" and bool(step.arg)
            if type(name := step.argval) is not str or not (name.isidentifier() or verb == "IMPORT"):
                self.add_strings(name if _is_constant(step) else None)
                continue
            use: Use = (
                _use_from(steps, at + 1) if verb == "LOAD" else {REPLACED: None} if verb == "STORE" else None
            )
            if kind == "CONST":
                if not _is_subscript(steps[at + 1]):
                    self.add_strings(name)
                continue
            if step.opname == "IMPORT_NAME":
                self._add_import(name, namespace.get("__package__"))
            elif kind in ("GLOBAL", "NAME"):
                _add(own, name, use)
                if name == "globals":
                    keys = _use_from(steps, at + 2) or namespace
                    own.update({key: None for key in keys if type(key) is str and not key.startswith("_")})
            elif kind.endswith("DEREF"):
                if name in code.co_freevars:
                    _add(self.variables, name, use)
            elif name in code.co_names and "FAST" not in kind:
                _add(self.attributes, name, use)
                self.stored.update([name] * (verb == "STORE"))
            is_computed = name in ("getattr", "hasattr", "setattr") and not _names_its_attribute(steps, at)
            self.is_reflective |= is_computed or (name in _REFLECTIVE and name in code.co_names)
            is_grown = GROWS in (use or ())
            rank = 0 if verb != "LOAD" or is_grown else 1 if _line(step) in changing else 2
            if rank < self._lines.get(name, (3,))[0]:
                self._lines[name] = rank, f"{code.co_filename}:{_line(step)}"
        # Last, so that Ctrl-C never leaves a function half read.
        self.codes[code].add(id(namespace))
        return True

    def add_strings(self, constant: Any) -> None:
        """Any of them may be given to `getattr`, stand in a `match`, or be a template for `format`."""
        for each in constant if type(constant) in (tuple, frozenset) else [constant]:
            if type(each) is str:
                names = [each] if each.isidentifier() else re.findall(r"\.(\w+)(?=[^{}]*})", each[:1000])
                self.attributes.update(dict.fromkeys(names))

    def _add_import(self, name: str, package: object) -> None:
        modules = self.namespaces.setdefault(id(sys.modules), (sys.modules, {}))[1]
        modules.update(dict.fromkeys([name, package_of(name), f"{package}.{name}".rstrip(".")]))
