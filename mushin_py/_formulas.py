"""The types in which the mypy plugin writes a computed size. Only type checkers import this module.

Deriving from `Any` makes mypy accept such a size wherever a size is expected, which leaves the comparison to
the plugin. Being classes, unlike the aliases of the same names in `typing`, they stay apart in a union,
survive the solving of type variables, and are legible in `reveal_type`.
"""

from typing import Any, Generic, TypeVar

_Left = TypeVar("_Left", covariant=True)
_Right = TypeVar("_Right", covariant=True)


class Formula(int, Any):  # type: ignore[misc]
    """A size that is neither a literal nor a variable."""


class Add(Formula, Generic[_Left, _Right]): ...


class Sub(Formula, Generic[_Left, _Right]): ...


class Mul(Formula, Generic[_Left, _Right]): ...


class Div(Formula, Generic[_Left, _Right]): ...


class Named(Formula, Generic[_Left, _Right]):
    """The value of a plain `int`: its name, and the class or function in which that name has a meaning."""
