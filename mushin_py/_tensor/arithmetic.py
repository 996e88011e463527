"""Arithmetic on Values of any one type. A kernel's booleans are integers, so NumPy's meanings go here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from mushin_py._dtypes import DType, bfloat16, boolean, float16, float32, float64, int32, int64
from mushin_py._errors import DTypeError
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each

#: The greatest finite number of each floating type.
LARGEST: Final[dict[DType, float]] = {
    bfloat16: (2 - 2**-7) * 2.0**127,
    float16: 65504.0,
    float32: (2 - 2**-23) * 2.0**127,
    float64: (2 - 2**-52) * 2.0**1023,
}


def counted(value: Value) -> Value:
    """Booleans as the integers 0 and 1."""
    return each.cast(value, int32) if value.dtype is boolean else value


def widened(value: Value) -> Value:
    """In the type that sums and products are kept in."""
    return value if value.dtype.is_floating else each.cast(value, int64)


def add(a: Value, b: Value) -> Value:
    return each.bitwise_or(a, b) if a.dtype is boolean else each.add(a, b)


def subtract(a: Value, b: Value) -> Value:
    if a.dtype is boolean:
        raise DTypeError("cannot subtract bool from bool: use ^, or `astype` first")
    return each.subtract(a, b)


multiply: Final = each.multiply
divide: Final = each.divide


def floor_divide(a: Value, b: Value) -> Value:
    return each.floor_divide(counted(a), counted(b))


def remainder(a: Value, b: Value) -> Value:
    return each.remainder(counted(a), counted(b))


def negate(x: Value) -> Value:
    if x.dtype is boolean:
        raise DTypeError("cannot negate bool: use ~, or `astype` first")
    return each.negate(x)


def absolute(x: Value) -> Value:
    return x if x.dtype is boolean else each.absolute(x)


def square(x: Value) -> Value:
    x = counted(x)
    return each.multiply(x, x)


def reciprocal(x: Value) -> Value:
    return each.divide(1, x)


def power(a: Value, b: Value) -> Value:
    return each.power(counted(a), counted(b))


_PLAIN_POWERS: Final[dict[float, Callable[[Value], Value]]] = {
    1: lambda x: x,
    2: square,
    3: lambda x: each.multiply(square(x), x),
    4: lambda x: square(square(x)),
    0.5: each.sqrt,
    -1: reciprocal,
    -2: lambda x: square(reciprocal(x)),
}


def power_for(exponent: object) -> Callable[[Value, Value], Value]:
    """`power`, or something much cheaper for a common exponent that is written out as a number."""
    # A LiveNumber is neither type, so under jit an exponent that is an argument stays one.
    if type(exponent) is not int and type(exponent) is not float:
        return power

    def raised(a: Value, b: Value) -> Value:
        if exponent < 0 and not a.dtype.is_floating:
            raise DTypeError(f"cannot raise {a.dtype} to the power {exponent}: use a float for either")
        return _PLAIN_POWERS[exponent](a) if exponent in _PLAIN_POWERS else power(a, b)

    return raised
