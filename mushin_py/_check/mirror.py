"""The real values of a notebook's earlier cells, as values of the evaluator.

Everything is copied, and functions are read again from source, so a check neither runs nor changes them.
"""

from __future__ import annotations

import argparse
import ast
import dataclasses
import inspect
import sys
import textwrap
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Final

import numpy as np

from mushin_py import nn
from mushin_py._batches import Batches, batches
from mushin_py._check.access import attribute
from mushin_py._check.functions import Closure, build_class, parameters
from mushin_py._check.machine import Frame, Machine
from mushin_py._check.values import REST, Ndarray, Opaque, Outside, Several
from mushin_py._dtypes import DType
from mushin_py._tensor import Tensor, Variable

_PLAIN: Final = (type(None), bool, int, float, str, range, slice, DType, typing.TypeVar, typing.TypeVarTuple)
#: A container with more items is unknown.
_MOST_ITEMS: Final = 2000
_HOMES: Final = (
    "mushin_py",
    "mushin_py.nn",
    "numpy",
    "math",
    "typing",
    "dataclasses",
    "functools",
    "tqdm",
    "einops",
)


class Mirror:
    def __init__(self, m: Machine) -> None:
        self._m = m
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._frames: dict[int, Frame] = {}

    def names(self, namespace: Mapping[str, Any], tree: ast.Module, frame: Frame) -> None:
        """Put into `frame` what `tree` may use of `namespace`."""
        self._frames[id(namespace)] = frame
        self._bring(namespace, _names_in(tree), frame)

    def _bring(self, namespace: Mapping[str, Any], names: Iterable[str], frame: Frame) -> None:
        for name in names:
            if name in namespace and name not in frame.names:
                frame.names[name] = Opaque()
                frame.names[name] = self._copy(namespace[name])

    def _copy(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if id(value) not in self._copies:
            self._m.spend(1)
            self._copies[id(value)] = value, Opaque()
            try:
                self._copies[id(value)] = value, self._made(value)
            except Exception:
                self._copies[id(value)] = value, Opaque()
        return self._copies[id(value)][1]

    def _made(self, value: Any) -> Any:
        m, kind = self._m, type(value)
        if issubclass(kind, Tensor):
            return m.stand_ins.tensor(value.shape, value.dtype, issubclass(kind, Variable))
        if issubclass(kind, np.ndarray | np.generic):
            return m.admit(value)
        if kind in (list, tuple):
            return kind(map(self._copy, value) if len(value) <= _MOST_ITEMS else [Several(Opaque())])
        if kind is dict:
            is_plain = len(value) <= _MOST_ITEMS and all(type(key) in _PLAIN for key in value)
            return {key: self._copy(item) for key, item in value.items()} if is_plain else {REST: Opaque()}
        if kind is types.ModuleType:
            return m.load(value.__name__)
        if kind is np.random.Generator:
            return m.load("numpy.random")
        if kind is Batches:
            columns = [Ndarray(array.shape, dtype.numpy) for array, dtype in value._columns]
            is_whole = len(value) * value._size <= value._rows
            return m.call(batches, *columns, batch_size=value._size, drop_last=is_whole)
        if kind in (argparse.Namespace, types.SimpleNamespace):
            return types.SimpleNamespace(**self._copy(vars(value)))
        if (
            callable(value)
            and not issubclass(kind, nn.Module | nn.Frozen)
            and (found := self._imported(value)) is not None
        ):
            return found
        if kind is types.FunctionType:
            return self._function(value)
        if kind in (staticmethod, classmethod):
            return kind(self._copy(value.__func__))
        if kind is property:
            return property(self._copy(value.fget), value.fset and self._copy(value.fset))
        if isinstance(value, type):
            return self._class(value)
        mirrored = self._copy(kind)
        if not isinstance(mirrored, type):
            return Opaque()
        instance: Any = object.__new__(mirrored)
        self._copies[id(value)] = value, instance
        vars(instance).update({name: self._copy(part) for name, part in vars(value).items()})
        return instance

    def _imported(self, value: Any) -> Any:
        """What the evaluator has for a function or a class of a module that it knows."""
        name = (
            value.__name__ if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) else ""
        )
        for home in _HOMES:
            if name and getattr(sys.modules.get(home), name, None) is value:
                return attribute(self._m, Outside(name=home), name)
        return None

    def _function(self, function: types.FunctionType) -> Any:
        if hasattr(function, "__wrapped__") and function.__code__.co_filename.startswith(_LIBRARY):
            return self._copy(function.__wrapped__)  # under `jit` or `checked`
        if function.__module__ != "__main__" and not self._m.is_local(function.__code__.co_filename):
            return Opaque()
        lines, first = inspect.getsourcelines(function.__code__)
        node = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body[0]
        if not isinstance(node, ast.FunctionDef) or node.name != function.__code__.co_name:
            return Opaque()
        path, scope = function.__code__.co_filename, function.__globals__
        outer = self._frames.setdefault(id(scope), Frame(path, {}))
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        owner = cells.pop("__class__", None)
        frame = Frame(path, {name: self._copy(cell.cell_contents) for name, cell in cells.items()}, outer)
        names = [each.arg for each in parameters(node)][: function.__code__.co_argcount]
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        closure = Closure(self._m, node, frame, self._made(defaults | (function.__kwdefaults__ or {})))
        self._copies[id(function)] = function, closure
        self._bring(scope, _names_in(node), outer)
        return closure if owner is None or isinstance(owner.cell_contents, type) else Opaque()

    def _class(self, kind: Any) -> Any:
        module = sys.modules.get(kind.__module__)
        if kind.__module__ != "__main__" and not self._m.is_local(getattr(module, "__file__", None) or ""):
            return Opaque()
        if kind.__class__ is not type or tuple in kind.__mro__:
            return Opaque()
        bases = [self._copy(base) for base in kind.__bases__ if base not in (object, typing.Generic)]
        mirrored = build_class(kind.__name__, bases, {})
        self._copies[id(kind)] = kind, mirrored
        is_record = dataclasses.is_dataclass(kind)
        for name, member in vars(kind).items():
            if not name.startswith("__") or name in ("__init__", "__call__", "__len__", "__getitem__"):
                copied = self._copy(member)
                if isinstance(copied, Closure):
                    copied._owner = [mirrored]
                if not (is_record and name == "__init__"):
                    setattr(mirrored, name, copied)
        if is_record and not hasattr(kind, "__post_init__"):
            mirrored.__annotations__ = {field.name: object for field in dataclasses.fields(kind)}
            return dataclasses.dataclass(mirrored)
        return mirrored


_LIBRARY: Final = inspect.getfile(nn).rpartition("nn")[0]


def _names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
