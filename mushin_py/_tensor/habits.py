"""Errors that give this library's spelling of a PyTorch habit.

They are added to the finished classes, out of a type checker's sight, so that it still rejects the habit.
Each is of the type that Python would have raised anyway, and advice is only looked up after a failure.
"""

from __future__ import annotations

import functools
import inspect
import opcode
import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any, Final

from mushin_py._graph.cells import current
from mushin_py._tensor import constructors, indexing, movement, random, spellings
from mushin_py._tensor.kinds import Constant, Tensor, Variable

#: A function with one of these parameters is likely to be given PyTorch's name for it, or for a sibling.
_TELLTALES: Final = frozenset({"axis", "start", "k", "cotangent", "data"})
_LOAD_METHOD: Final = opcode.opmap["LOAD_METHOD" if sys.version_info < (3, 12) else "LOAD_ATTR"]


def _get(self: Any, name: str) -> Any:
    advice = spellings.OF_VARIABLES.get(name) or spellings.for_attribute(name)
    if advice is None or hasattr(type(self), name):
        # Python's own error, or that of a property.
        return object.__getattribute__(self, name)
    raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}: {advice}")


def _set(self: Any, name: str, value: object) -> None:
    try:
        object.__setattr__(self, name, value)
    except AttributeError:
        if name not in spellings.ASSIGNMENTS:
            raise
        raise AttributeError(f"cannot set a tensor's {name!r}: {spellings.ASSIGNMENTS[name]}") from None


def _advising(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except TypeError:
            if message := spellings.for_call(function, arguments, keywords):
                raise TypeError(message) from None
            raise

    return call


def _is_about_to_call(frame: FrameType) -> bool:
    """Whether the attribute that `frame` is reading is written with parentheses after it."""
    instruction, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    return instruction == _LOAD_METHOD and (sys.version_info < (3, 12) or bool(argument & 1))


def _advising_size(size: Any) -> property:
    """A subclass of int could word the error too, but would be callable, and no plain number."""

    @functools.wraps(size.fget)
    def get(self: Any) -> Any:
        if _is_about_to_call(sys._getframe(1)):
            raise TypeError(f"'int' object is not callable: {spellings.SIZE_CALLED}")
        return size.fget(self)

    return property(get)


class _Extremes(tuple[Any, ...]):
    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        advice = f": {spellings.PAIR_NAMED}" if name in ("values", "indices") else ""
        raise AttributeError(f"'tuple' object has no attribute {name!r}{advice}")

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def _advising_pair(topk: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(topk)
    def call(*arguments: Any, **keywords: Any) -> Any:
        pair = topk(*arguments, **keywords)
        return pair if current.recorder and current.recorder.shapes_only else _Extremes(pair)

    return call


def _invites_habits(name: str, member: object) -> bool:
    if not isinstance(member, FunctionType) or (name.startswith("_") and name != "__init__"):
        return False
    code = member.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return name == "transpose" or not _TELLTALES.isdisjoint(parameters)


def advise_in(package: dict[str, Any]) -> None:
    """For the functions of `mu.fft` or `mu.linalg`, and the names that they lack."""
    for name in package["__all__"]:
        if isinstance(function := package[name], FunctionType):
            # In its own module too, where pickle finds it.
            package[name] = function.__globals__[name] = _advising(function)

    def missing(name: str) -> Any:
        advice = spellings.for_linalg(name)
        raise AttributeError(
            f"module {package['__name__']!r} has no attribute {name!r}{f': {advice}' * bool(advice)}"
        )

    package["__getattr__"] = missing


def install() -> None:
    """Call it once, before anything else takes a function from these modules."""
    for owner in {*Variable.__mro__, Constant}:
        for name, member in list(vars(owner).items()):
            if _invites_habits(name, member):
                setattr(owner, name, _advising(_advising_pair(member) if name == "topk" else member))
            elif name == "size":
                setattr(owner, name, _advising_size(member))
    for module in (constructors, random):
        for name, member in inspect.getmembers(module, inspect.isfunction):
            if member.__module__ == module.__name__ and not name.startswith("_"):
                setattr(module, name, _advising(member))
    for module, name in ((movement, "concat"), (movement, "stack"), (indexing, "scatter_add")):
        setattr(module, name, _advising(getattr(module, name)))
    for name, hook in (("__getattr__", _get), ("__setattr__", _set)):
        setattr(Tensor, name, hook)
