"""Comparisons and the bitwise operators, whose results are always Constants."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, overload

from mushin_py._dtypes import boolean
from mushin_py._errors import DTypeError
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.sources import rounded
from mushin_py._tensor.base import Array, Scalar, Shape, TensorBase
from mushin_py._tensor.pushing import Result, push_elementwise, push_unary

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant, AnyTensor, Constant, Operand


def _bitwise(symbol: str, primitive: each.Elementwise) -> Callable[[Value, Value | int], Value]:
    def combine(a: Value, b: Value | int) -> Value:
        if a.dtype.is_floating:
            raise DTypeError(
                f"{symbol} needs booleans or integers, not {a.dtype}: put comparisons in parentheses"
            )
        return primitive(a, b)

    return combine


_and, _or = _bitwise("&", each.bitwise_and), _bitwise("|", each.bitwise_or)
_xor, _flip = _bitwise("^", each.bitwise_xor), _bitwise("~", each.bitwise_xor)


def _compare(name: str, primitive: each.Elementwise, left: object, right: object) -> Result:
    # A number takes the tensor's precision, so that a half type's 0.1 equals 0.1.
    return push_elementwise(name, lambda a, b: primitive(rounded(a), rounded(b)), left, right)


def _is_data(other: object) -> bool:
    """Whether `==` goes element by element. With anything else, such as None, a tensor is just unequal."""
    return isinstance(other, float | int | complex | list | tuple) or hasattr(other, "__array__")


class Comparisons(TensorBase, Generic[*Shape]):
    __slots__ = ()

    __hash__ = object.__hash__

    @overload  # type: ignore[override]
    def __eq__(self, other: Scalar) -> Constant[*Shape]: ...
    @overload
    def __eq__(self, other: AnyTensor | Array) -> AnyConstant: ...
    def __eq__(self, other: object) -> Any:
        return _compare("eq", each.equal, self, other) if _is_data(other) else NotImplemented

    @overload  # type: ignore[override]
    def __ne__(self, other: Scalar) -> Constant[*Shape]: ...
    @overload
    def __ne__(self, other: AnyTensor | Array) -> AnyConstant: ...
    def __ne__(self, other: object) -> Any:
        return _compare("ne", each.not_equal, self, other) if _is_data(other) else NotImplemented

    @overload
    def __lt__(self, other: Scalar) -> Constant[*Shape]: ...
    @overload
    def __lt__(self, other: AnyTensor | Array) -> AnyConstant: ...  # type: ignore[misc]
    def __lt__(self, other: object) -> AnyConstant:
        return _compare("lt", each.less, self, other)

    @overload
    def __le__(self, other: Scalar) -> Constant[*Shape]: ...
    @overload
    def __le__(self, other: AnyTensor | Array) -> AnyConstant: ...  # type: ignore[misc]
    def __le__(self, other: object) -> AnyConstant:
        return _compare("le", each.less_equal, self, other)

    @overload
    def __gt__(self, other: Scalar) -> Constant[*Shape]: ...
    @overload
    def __gt__(self, other: AnyTensor | Array) -> AnyConstant: ...  # type: ignore[misc]
    def __gt__(self, other: object) -> AnyConstant:
        return _compare("gt", each.greater, self, other)

    @overload
    def __ge__(self, other: Scalar) -> Constant[*Shape]: ...
    @overload
    def __ge__(self, other: AnyTensor | Array) -> AnyConstant: ...  # type: ignore[misc]
    def __ge__(self, other: object) -> AnyConstant:
        return _compare("ge", each.greater_equal, self, other)

    def isnan(self) -> Constant[*Shape]:
        """Whether each element is NaN."""
        return push_unary("isnan", lambda x: each.not_equal(x, x), self)

    def isinf(self) -> Constant[*Shape]:
        """Whether each element is infinite."""
        return push_unary("isinf", each.is_infinite, self, floating=True)

    def isfinite(self) -> Constant[*Shape]:
        """Whether each element is neither NaN nor infinite."""
        return push_unary("isfinite", each.is_finite, self, floating=True)

    def __and__(self, other: Operand) -> AnyConstant:
        return push_elementwise("and", _and, self, other)

    def __rand__(self, other: Array | int) -> AnyConstant:
        return push_elementwise("and", _and, other, self)

    def __or__(self, other: Operand) -> AnyConstant:
        return push_elementwise("or", _or, self, other)

    def __ror__(self, other: Array | int) -> AnyConstant:
        return push_elementwise("or", _or, other, self)

    def __xor__(self, other: Operand) -> AnyConstant:
        return push_elementwise("xor", _xor, self, other)

    def __rxor__(self, other: Array | int) -> AnyConstant:
        return push_elementwise("xor", _xor, other, self)

    def __invert__(self) -> Constant[*Shape]:
        return push_unary("invert", _flip, self, 1 if self.dtype is boolean else -1)
