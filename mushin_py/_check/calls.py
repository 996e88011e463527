"""What a call is handed to. Whatever is not listed here is never called."""

from __future__ import annotations

import re
import types
from typing import Any, Final

import numpy as np

from mushin_py import nn
from mushin_py._check.arrays import Arrays
from mushin_py._check.builtin import CALLS, call_method
from mushin_py._check.functions import SPREAD, Closure, hand_over, instantiate, invoke
from mushin_py._check.habits import miscalled
from mushin_py._check.heap import hold, is_own
from mushin_py._check.iteration import listed
from mushin_py._check.layers import call_ours, method_of_unknown
from mushin_py._check.library import is_library
from mushin_py._check.machine import Machine, Substitute
from mushin_py._check.outside import is_harmless, may_call
from mushin_py._check.sparse import SPARSE_RULES
from mushin_py._check.stand_ins import shaped
from mushin_py._check.values import (
    Opaque,
    Sort,
    Undecided,
    is_known,
    is_number,
)
from mushin_py._tensor import Tensor

#: Most calls that take a model only look at it. One with such a name may change its layers.
_SURGERY: Final = re.compile(
    "replace|resize|inject|convert|prune|swap|adapt|attach|modify|change|extend|widen|apply|^(re)?set_"
)
_PATCHING: Final = re.compile(r"(\b|monkey_?)patch\b|\bsetattr$")
_DATA: Final = (list, tuple, dict, set, frozenset, str, int, float)


def call(m: Machine, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if isinstance(function, types.MethodType) and isinstance(function.__func__, Closure):
        function, arguments = function.__func__, (function.__self__, *arguments)
    if isinstance(function, Closure):
        return invoke(m, function, arguments, keywords)
    if isinstance(getattr(function, "__origin__", None), type) and not is_own(type(function)):
        function = function.__origin__  # `Model[D](...)`
    if isinstance(function, type) and is_own(function):
        return instantiate(m, function, arguments, keywords)
    if is_own(type(function)) and isinstance(method := getattr(type(function), "__call__", None), Closure):  # noqa: B004
        return invoke(m, method, (function, *arguments), keywords)
    try:
        return _call_foreign(m, function, arguments, keywords)
    except Undecided:
        return Opaque()
    except Exception as error:
        for each in (*arguments, *keywords.values()):
            hand_over(m, each)
        # A rule that meets what it was not written for says nothing of the program.
        return m.fail(error) if is_known((arguments, keywords)) else Opaque()


def _call_foreign(m: Machine, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if isinstance(function, Substitute):
        return function(*arguments, **keywords)
    if (habit := miscalled(m, function, arguments, keywords)) is not None:
        return habit
    if isinstance(function, Opaque):
        return _call_unknown(m, function, arguments, keywords)
    if isinstance(function, type):
        if function in CALLS:
            return CALLS[function](m, *arguments, **keywords)
        if function is types.SimpleNamespace:
            return keywords[SPREAD] if SPREAD in keywords else function(**keywords)
        if function.__name__ == "OrderedDict":
            return CALLS[dict](m, *arguments, **keywords)
        if issubclass(function, np.generic):
            scalar = CALLS[float if issubclass(function, np.floating) else int]
            as_array = Arrays(m.sizes).array
            return scalar(m, *arguments) if is_number(arguments[0]) else as_array(arguments[0], function)
    receiver = getattr(function, "__self__", None)
    if isinstance(function, types.BuiltinFunctionType) and isinstance(receiver, _DATA):
        return call_method(m, function, arguments, keywords)
    if (
        isinstance(function, types.FunctionType)
        and arguments
        and isinstance(arguments[0], Tensor | nn.Module)
        and any(vars(kind).get(function.__name__) is function for kind in type(arguments[0]).__mro__)
    ):
        return call(m, function.__get__(arguments[0]), arguments[1:], keywords)
    if SPREAD in keywords:
        return Opaque()
    if isinstance(function, types.FunctionType) and function in SPARSE_RULES:
        return SPARSE_RULES[function](m, *arguments, **keywords)
    if is_library(function) or isinstance(function, nn.Frozen):
        return call_ours(m, function, arguments, keywords)
    if may_call(function):
        if getattr(function, "__name__", "") == "__setattr__":
            target = arguments[0] if receiver is None else receiver
            if not is_own(type(target)):
                return None
            m.heap.touch(vars(target), names=True)
        return function(*[listed(m, each) if type(each) is range else each for each in arguments], **keywords)
    return _call_unknown(m, Opaque(), arguments, keywords)


def _call_unknown(m: Machine, function: Opaque, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    owner, name = function.owner, function.name.rpartition(".")[2]
    if owner is not None and owner.sort is Sort.TENSOR:
        return method_of_unknown(m, owner, name, arguments)
    m.may_raise()
    if not is_harmless(function.name) or function.name.startswith(("os.", "mushin_py.")):
        m.files = {}
    if owner is not None and (owner.sort is Sort.DATA or owner.free):
        if name in ("get", "pop") and arguments and isinstance(arguments[0], str):
            return owner.part(arguments[0])
        if name == "items":
            entries = Opaque()
            entries.entries_of = owner
            return entries
        if name == "copy" and not owner.stored:
            return Opaque(owner.sort, owner.name, owner.free)
    given = (*arguments, *keywords.values())
    if not is_harmless(function.name):
        m.heap.lose((owner, *function.holds, *given))
        hold(function, given)
        m.heap.note_moment()
        for model in given if _SURGERY.search(name) else ():
            if isinstance(model, nn.Module):
                m.heap.touch(fields := vars(model), names=True)
                fields.update({key: Opaque() for key in fields if not key.startswith("_")})
    for each in (function, owner, *given):
        hand_over(m, each)
    if _PATCHING.search(function.name):
        m.muted += 1  # from here on, any method may be another
    if any(isinstance(each, Tensor) for each in shaped(given)) and not is_harmless(function.name):
        return Opaque() if function.explained else m.lost(f"{name or 'this call'} cannot be followed")
    result = Opaque()
    result.explained, result.holds = function.explained, function.holds
    return result
