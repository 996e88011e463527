"""PyTorch habits, which fail as the program runs, reported with the spelling here."""

from __future__ import annotations

import importlib
from types import FunctionType, MethodType
from typing import Any

from mushin_py._check import common_names
from mushin_py._check.findings import SPELLING
from mushin_py._check.machine import Machine, explained
from mushin_py._check.values import Opaque, Sort
from mushin_py._tensor import Tensor, Variable, spellings


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, Opaque) and value.sort is Sort.TENSOR)


def _failing(m: Machine, error: Exception) -> Opaque:
    m.fail(error)
    # A branch on an unknown, or a function of a program that has both libraries, may be meant for PyTorch.
    if not m.decided and not (m.calls and any(name.partition(".")[0] == "torch" for name in m.modules)):
        m.report(SPELLING, str(error))
    return explained()


def misread(m: Machine, value: Any, name: str) -> Opaque | None:
    """The result of reading an attribute, if that is a habit. Likewise below."""
    if _is_tensor(value) and (advice := spellings.for_attribute(name)):
        is_there = hasattr(Variable, name) or (isinstance(value, Opaque) and name in value.stored)
        return None if is_there else _failing(m, AttributeError(f"a tensor has no {name!r}: {advice}"))
    if type(value) is tuple and name in ("values", "indices") and value and all(map(_is_tensor, value)):
        return _failing(m, AttributeError(f"a tuple has no {name!r}: {spellings.PAIR_NAMED}"))
    return None


def misassigned(m: Machine, target: Any, name: str) -> Opaque | None:
    if not _is_tensor(target) or name not in spellings.ASSIGNMENTS:
        return None
    return _failing(m, AttributeError(f"cannot set a tensor's {name!r}: {spellings.ASSIGNMENTS[name]}"))


def size_called(m: Machine, receiver: Any) -> Opaque | None:
    return _failing(m, TypeError(spellings.SIZE_CALLED)) if _is_tensor(receiver) else None


def misnamed(m: Machine, name: str) -> Opaque | None:
    """For a name of the package."""
    if hasattr(common_names, name) or (advice := spellings.for_name(name)) is None:
        return None
    if hasattr(importlib.import_module("mushin_py"), name):
        return None
    return _failing(m, AttributeError(f"mushin_py has no {name!r}: {advice}"))


def miscalled(
    m: Machine, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Opaque | None:
    if isinstance(function, Opaque):
        if not _is_tensor(function.owner):
            return None
        function, arguments = getattr(Variable, function.name.rpartition(".")[2], None), (None, *arguments)
    elif isinstance(function, type):
        function = function.__init__ if issubclass(function, Tensor) else None
    elif type(function) is MethodType and isinstance(function.__self__, Tensor):
        function, arguments = function.__func__, (None, *arguments)
    if not isinstance(function, FunctionType) or not str(function.__module__).startswith(
        "mushin_py._tensor."
    ):
        return None
    if not keywords and function.__name__ not in ("max", "min"):
        return None
    message = spellings.for_call(function, arguments, keywords)
    return _failing(m, TypeError(message)) if message else None
