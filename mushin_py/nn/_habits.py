"""Errors that give the spelling here of a PyTorch habit.

A type checker does not see this, so it still rejects the habit. Each error has the type that Python gives it.
"""

from __future__ import annotations

import functools
import opcode
import sys
from collections.abc import Callable
from typing import Any, Final, NoReturn

from mushin_py._tensor import Tensor
from mushin_py.nn import _spellings as spellings
from mushin_py.nn._module import Module

#: Besides constructors, what PyTorch gives keywords that are missing here. Nothing else is wrapped.
_FUNCTIONS: Final = ("dropout", "embedding_bag", "instance_norm", "interpolate")
_METHODS: Final = ("named_parameters", "parameters", "state_dict", "zero_grad")
_IMPORT_FROM: Final = opcode.opmap["IMPORT_FROM"]


def missing_name(name: str) -> NoReturn:
    """The `__getattr__` of the package."""
    message, advice = (
        f"module 'mushin_py.nn' has no attribute {name!r}",
        spellings.for_name(name, dir(Tensor)),
    )
    if advice is None:
        raise AttributeError(message)
    caller = sys._getframe(1)
    # `from ... import` would put an ImportError of its own in the place of an AttributeError.
    if caller.f_code.co_code[caller.f_lasti] == _IMPORT_FROM:
        raise ImportError(f"cannot import name {name!r} from 'mushin_py.nn': {advice}", name="mushin_py.nn")
    raise AttributeError(f"{message}: {advice}")


def _with_advice(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def advising(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except TypeError as error:
            keyword = str(error).partition("unexpected keyword argument '")[2].partition("'")[0]
            if keyword in keywords and keyword in spellings.KEYWORDS and ":" not in str(error):
                name = type(arguments[0]).__name__ if function.__name__ == "__init__" else function.__name__
                advice = spellings.KEYWORDS[keyword]
                error.args = (f"{name}() got an unexpected keyword argument {keyword!r}: {advice}",)
            raise

    return advising


def advise_on_keywords(package: dict[str, Any]) -> None:
    """Wrap what takes them, among the names of the package."""
    layers = [one for one in package.values() if isinstance(one, type) and issubclass(one, Module)]
    for owner in {base for layer in layers for base in layer.__mro__[:-1]}:
        for name in ("__init__", *_METHODS):
            if name in vars(owner):
                setattr(owner, name, _with_advice(vars(owner)[name]))
    for name in _FUNCTIONS:
        package[name] = _with_advice(package[name])
        package[name].__module__ = package["__name__"]  # where pickle finds it
