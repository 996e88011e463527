"""Python numbers that change from one replay of a jitted function to the next."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from mushin_py._tape.value import Scope

Result = TypeVar("Result")


class Step(NamedTuple):
    function: Callable[..., Any]
    #: Positions in the trace's values.
    arguments: tuple[int, ...]
    result: int
    #: Python itself used the result, so the recording only holds while it stays the same.
    pinned: bool


class NumberTrace:
    """The arithmetic that one recording did on live numbers, to be done again for each replay."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.values: list[Any] = []
        self.steps: list[Step] = []

    def add(self, value: Any) -> LiveNumber:
        self.values.append(value)
        return LiveNumber(self, len(self.values) - 1)

    def apply(self, function: Callable[..., Any], arguments: tuple[Any, ...], pinned: bool) -> Any:
        positions = tuple(
            (argument if is_live(argument) else self.add(plain(argument))).position for argument in arguments
        )
        try:
            value = function(*[self.values[position] for position in positions])
        except Exception:
            # The function may catch this, and go on in a way that only suits these numbers.
            for position in positions:
                self.apply(_itself, (LiveNumber(self, position),), pinned=True)
            raise
        result = self.add(value)
        # A truth value is only ever good for choosing a branch.
        pinned = pinned or isinstance(value, bool)
        self.steps.append(Step(function, positions, result.position, pinned))
        return value if pinned else result

    def replay(self, values: list[Any]) -> bool:
        """Redo the steps in `values`, a copy of ours with new inputs. False if a pinned one changed."""
        try:
            for function, arguments, result, pinned in self.steps:
                value = function(*[values[position] for position in arguments])
                old = values[result]
                # NaN does not equal itself, and 0.0 equals -0.0.
                if pinned and value is not old and (value != old or not value) and repr(value) != repr(old):
                    return False
                values[result] = value
        except Exception:
            # Let the function meet this itself, on its own line.
            return False
        return True


def _itself(value: Result) -> Result:
    return value


def is_live(number: object) -> bool:
    return type(number) is LiveNumber and number.trace.scope.open


def plain(number: Any) -> Any:
    """The number as it stands now, without telling the recording."""
    return number.trace.values[number.position] if type(number) is LiveNumber else number


def derive(function: Callable[..., Result], *arguments: Any, pinned: bool = False) -> Result:
    """`function(*arguments)`, for a pure function of numbers. Under jit each replay calls it again."""
    for argument in arguments:
        if is_live(argument):
            return cast(Result, argument.trace.apply(function, arguments, pinned))
    return function(*map(plain, arguments))


def _arithmetic(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: LiveNumber, *others: Any) -> Any:
        if not all(isinstance(other, int | float) for other in others):
            return NotImplemented
        return derive(function, *others, self) if reflected else derive(function, self, *others)

    return method


def _reading(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: derive(function, self, *others, pinned=True)


class LiveNumber:
    """Stands in for a Python number while jit records.

    It is no subclass of float, because C code such as `math.sqrt` would then read it unseen.
    """

    __slots__ = ("position", "trace")

    def __init__(self, trace: NumberTrace, position: int) -> None:
        self.trace = trace
        self.position = position

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # So that `isinstance(rate, float)` holds with and without jit.
        return type(plain(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(derive(operator.pos, self, pinned=True), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        import numpy as np

        return np.array(derive(operator.pos, self, pinned=True), dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.pos, (derive(operator.pos, self, pinned=True),)

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv), _arithmetic(operator.floordiv, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)
    __divmod__, __rdivmod__ = _reading(divmod), _reading(lambda number, other: divmod(other, number))
    __neg__, __pos__, __abs__ = _arithmetic(operator.neg), _arithmetic(operator.pos), _arithmetic(abs)
    __lt__, __le__ = _arithmetic(operator.lt), _arithmetic(operator.le)
    __gt__, __ge__ = _arithmetic(operator.gt), _arithmetic(operator.ge)
    __eq__, __ne__ = _arithmetic(operator.eq), _arithmetic(operator.ne)
    __bool__, __float__, __int__ = _reading(bool), _reading(float), _reading(int)
    __index__, __round__, __hash__ = _reading(operator.index), _reading(round), _reading(hash)
    __floor__, __ceil__, __trunc__ = _reading(math.floor), _reading(math.ceil), _reading(math.trunc)
    __repr__, __format__ = _reading(repr), _reading(format)
