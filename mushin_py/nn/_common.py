"""What the layers share: their type variables, and how they take in options and operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from typing_extensions import TypeVar

from mushin_py import _shapes as shapes
from mushin_py._errors import DTypeError
from mushin_py._graph.sizes import VaryingSize
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.complex import refusal
from mushin_py._ops.indexing import gather
from mushin_py._ops.structure import move_axis, permute, reshape
from mushin_py._shapes.layers import margins
from mushin_py._tensor import (
    AnyConstant,
    AnyTensor,
    Array,
    Result,
    as_value,
    from_number,
    promoted,
    push,
)
from mushin_py.typing import Dim

# Covariant, so that layers of different sizes can share a list.
In = TypeVar("In", bound=Dim, covariant=True, default=Any)
Out = TypeVar("Out", bound=Dim, covariant=True, default=Any)
#: Where the mypy plugin keeps the other arguments of the constructor that decide the output's shape.
Options = TypeVar("Options", covariant=True, default=Any)
#: A tensor whose kind and shape a layer keeps.
Same = TypeVar("Same", bound=AnyTensor)

Input: TypeAlias = AnyTensor | Array
Fixed: TypeAlias = AnyConstant | Array
#: One number for all spatial axes, or one for each.
Sizes: TypeAlias = int | Sequence[int]
#: For each spatial axis, one padding for both ends or a pair: before and after.
Pairs: TypeAlias = Sequence[Sizes]


def count(value: Any, name: str, least: int = 1) -> int:
    """A constructor's size."""
    try:
        # Only the shape checker passes a symbol: under jit, users hold LiveNumbers.
        size = value if type(value) is VaryingSize else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is a whole number, not {value!r}") from None
    if size < least:
        raise shapes.refuse(f"use {name}={size}", f"it must be at least {least}")
    return size


def fraction(value: float, name: str) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} is between 0 and 1, not {value}")
    return value


def per_axis(value: Sizes, spatial: int, name: str, least: int = 0) -> tuple[int, ...]:
    """An option such as a stride, for each spatial axis."""
    return tuple([count(size, name, least) for size in shapes.per_axis(value, spatial, name, least)])


def padding_of(padding: Sizes | Pairs, spatial: int) -> tuple[Sizes, ...]:
    """A layer's padding for each spatial axis: a pair only where the two ends differ."""
    pairs = [per_axis(pair, 2, "padding") for pair in margins(padding, spatial)]
    return tuple([pair[0] if pair[0] == pair[1] else pair for pair in pairs])


def one_of(value: object, choices: Sequence[str], name: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} is one of {tuple(choices)}, not {value!r}")


def number(value: float, like: Value) -> Value:
    """An option that may change between calls, in the shape and type of `like`."""
    return from_number(value, like.dtype, like.shape)


def integers(data: object, name: str) -> Value:
    return require_integers(as_value(data), name)


def require_integers(value: Value, name: str) -> Value:
    if not value.dtype.is_integer:
        raise DTypeError(f"{name} must be integers, not {value.dtype}: convert them with `astype(mu.int64)`")
    return value


def apply(name: str, function: Callable[..., Value], *operands: object) -> Result:
    """`function` of the operands' Values, in one floating type, as one node. None stays None."""
    values = promoted([operand for operand in operands if operand is not None], floating=True)
    if values[0].dtype.is_complex and name != "linear":
        raise refusal(name)
    given = iter(values)
    return push(name, function(*[None if operand is None else next(given) for operand in operands]), values)


def scaled(x: Value, weight: Value | None, bias: Value | None, trailing: int = 0) -> Value:
    """`x * weight + bias`, for parameters that `trailing` more axes of `x` follow."""
    for combine, parameter in ((each.multiply, weight), (each.add, bias)):
        if parameter is not None:
            x = combine(x, reshape(parameter, parameter.shape + (1,) * trailing))
    return x


def take(x: Value, axis: int, indices: Value) -> Value:
    """`x` with the axes of `indices`, which are in range, in the place of `axis`."""
    picked, rank = gather(move_axis(x, axis, 0), indices), len(indices.shape)
    return permute(picked, (*range(rank, rank + axis), *range(rank), *range(rank + axis, len(picked.shape))))


def shape_of(value: Value | None) -> tuple[int, ...] | None:
    return None if value is None else value.shape
