"""What is called, or read, through bound methods, partials, properties and decorators."""

from __future__ import annotations

import functools
import gc
from collections.abc import Container, Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from mushin_py._tensor import Tensor

CACHED = type(functools.cache(len))
#: The attributes through which these call or read something else.
WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    CACHED: ("__wrapped__",),
    slice: ("start", "stop", "step"),
}


def entry_points(function: Any) -> Iterator[FunctionType]:
    """The functions that calling `function` is known to run, before it has run."""
    if type(function) is FunctionType:
        yield function
        yield from entry_points(vars(function).get("__wrapped__"))
    elif type(function) in WRAPPERS:
        yield from entry_points(getattr(function, WRAPPERS[type(function)][0]))
    elif callable(function) and type(method := type(function).__call__) is FunctionType:
        yield method


def runs_any(thing: Any, codes: Container[CodeType]) -> bool:
    if type(thing) is FunctionType:
        return thing.__code__ in codes or runs_any(vars(thing).get("__wrapped__"), codes)
    return any(runs_any(getattr(thing, name), codes) for name in WRAPPERS.get(type(thing), ()))


def cached_objects(function: Any) -> list[object]:
    """The objects and dicts that a function under `functools.cache` has returned, as `get_config()` might."""
    # There is no other way to ask. A bounded cache gives its results first, and then comes the table.
    parts = gc.get_referents(function)
    table = next((at - 1 for at, part in enumerate(parts) if part is function.__wrapped__), 0)
    results = [*parts[:table], *(parts[table].values() if type(parts[table]) is dict else ())]
    holders = [each for each in results if type(each) is dict or type(each).__dictoffset__]
    return [each for each in holders if not issubclass(type(each), type | Tensor)]
