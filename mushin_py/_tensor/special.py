"""Rounding, trigonometry and the special functions, on each element alone."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Self, overload

from mushin_py._dtypes import int64
from mushin_py._errors import DTypeError
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops import special
from mushin_py._ops.sources import scalar, stop_gradient, zeros_like
from mushin_py._tensor.arithmetic import LARGEST
from mushin_py._tensor.base import Scalar, TensorBase
from mushin_py._tensor.intake import as_number, from_number
from mushin_py._tensor.pushing import push_elementwise, push_unary

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant, AnyTensor, AnyVariable, ConstantLike, Operand


class SpecialMethods(TensorBase):
    __slots__ = ()

    def ceil(self) -> Self:
        """The least whole number that is not below `x`."""
        return push_unary("ceil", _to_whole, self, each.ceil)

    def trunc(self) -> Self:
        """The whole part, which lies toward zero."""
        return push_unary("trunc", _to_whole, self, each.trunc)

    def round(self, decimals: int = 0) -> Self:
        """The nearest multiple of `10 ** -decimals`. A tie goes to the even one."""
        return push_unary("round", _round, self, operator.index(decimals))

    def nan_to_num(
        self, nan: Scalar = 0.0, posinf: Scalar | None = None, neginf: Scalar | None = None
    ) -> Self:
        """With numbers in the place of NaN and the infinities, which default to the type's finite limits."""
        return push_unary("nan_to_num", _finite, self, nan, posinf, neginf)

    def tan(self) -> Self:
        """The tangent of `x` radians."""
        return push_unary("tan", special.tan, self, floating=True)

    def asin(self) -> Self:
        """The inverse sine, in radians."""
        return push_unary("asin", special.asin, self, floating=True)

    def acos(self) -> Self:
        """The inverse cosine, in radians."""
        return push_unary("acos", special.acos, self, floating=True)

    def sinh(self) -> Self:
        """The hyperbolic sine."""
        return push_unary("sinh", special.sinh, self, floating=True)

    def cosh(self) -> Self:
        """The hyperbolic cosine."""
        return push_unary("cosh", special.cosh, self, floating=True)

    def asinh(self) -> Self:
        """The inverse hyperbolic sine."""
        return push_unary("asinh", special.asinh, self, floating=True)

    def acosh(self) -> Self:
        """The inverse hyperbolic cosine."""
        return push_unary("acosh", special.acosh, self, floating=True)

    def atanh(self) -> Self:
        """The inverse hyperbolic tangent."""
        return push_unary("atanh", special.atanh, self, floating=True)

    def log2(self) -> Self:
        """The logarithm to base 2."""
        return push_unary("log2", special.log2, self, floating=True)

    def log10(self) -> Self:
        """The logarithm to base 10."""
        return push_unary("log10", special.log10, self, floating=True)

    def erfc(self) -> Self:
        """`1 - erf(x)`, accurate where that is tiny."""
        return push_unary("erfc", special.erfc, self, floating=True)

    def erfinv(self) -> Self:
        """The inverse of `erf`: infinite at -1 and 1, and NaN beyond."""
        return push_unary("erfinv", special.erfinv, self, floating=True)

    def lgamma(self) -> Self:
        """`log(|gamma(x)|)`: infinite at 0 and at the negative integers."""
        return push_unary("lgamma", special.lgamma, self, floating=True)

    def digamma(self) -> Self:
        """The derivative of `lgamma`: NaN at the negative integers."""
        return push_unary("digamma", special.digamma, self, floating=True)

    def i0(self) -> Self:
        """The modified Bessel function of the first kind, of order 0."""
        return push_unary("i0", special.i0, self, floating=True)


def _to_whole(x: Value, rounding: each.Elementwise) -> Value:
    return rounding(x) if x.dtype.is_floating else x


def _round(x: Value, decimals: int) -> Value:
    if not x.dtype.is_floating:
        return x if decimals >= 0 else _round_integers(x, -decimals)
    if not decimals:
        return each.nearest(x)
    x, scale = stop_gradient(x), scalar(float(f"1e{abs(decimals)}"), x.dtype, x.shape)
    there, back = (each.multiply, each.divide) if decimals > 0 else (each.divide, each.multiply)
    whole = each.nearest(there(x, scale))
    # What overflows has no such digits to lose, and the scale itself may have overflowed.
    return each.where(each.is_finite(whole), each.where(each.equal(whole, 0), whole, back(whole, scale)), x)


def _round_integers(x: Value, digits: int) -> Value:
    if digits > 18:
        return zeros_like(x)
    wide, step = each.cast(x, int64), scalar(10**digits, int64, x.shape)
    whole, rest = each.floor_divide(wide, step), each.remainder(wide, step)
    rises = each.greater(each.add(each.add(rest, rest), each.bitwise_and(whole, 1)), step)
    return each.cast(each.multiply(each.add(whole, each.cast(rises, int64)), step), x.dtype)


def _finite(x: Value, nan: Scalar, posinf: Scalar | None, neginf: Scalar | None) -> Value:
    if not x.dtype.is_floating:
        return x
    result, largest = x, LARGEST[x.dtype]
    for found, given in (
        (each.not_equal(x, x), nan),
        (each.equal(x, math.inf), largest if posinf is None else posinf),
        (each.equal(x, -math.inf), -largest if neginf is None else neginf),
    ):
        if (number := as_number(given)) is None:
            raise DTypeError(f"nan_to_num takes numbers, not a {type(given).__name__}: use mu.where")
        result = each.where(found, from_number(number, x.dtype, x.shape), result)
    return result


@overload
def atan2(y: AnyVariable, x: Operand) -> AnyVariable: ...
@overload
def atan2(y: Operand, x: AnyVariable) -> AnyVariable: ...
@overload
def atan2(y: ConstantLike, x: ConstantLike) -> AnyConstant: ...
@overload
def atan2(y: Operand, x: Operand) -> AnyTensor: ...
def atan2(y: Operand, x: Operand) -> AnyTensor:
    """The angle of the point `(x, y)`, from -pi to pi. At the origin its derivatives are 0."""
    return push_elementwise("atan2", special.atan2, y, x, floating=True, operator=False)


@overload
def logaddexp(a: AnyVariable, b: Operand) -> AnyVariable: ...
@overload
def logaddexp(a: Operand, b: AnyVariable) -> AnyVariable: ...
@overload
def logaddexp(a: ConstantLike, b: ConstantLike) -> AnyConstant: ...
@overload
def logaddexp(a: Operand, b: Operand) -> AnyTensor: ...
def logaddexp(a: Operand, b: Operand) -> AnyTensor:
    """`log(exp(a) + exp(b))`, without overflow. Equal infinities share the derivative evenly."""
    return push_elementwise("logaddexp", special.logaddexp, a, b, floating=True, operator=False)


@overload
def xlogy(x: AnyVariable, y: Operand) -> AnyVariable: ...
@overload
def xlogy(x: Operand, y: AnyVariable) -> AnyVariable: ...
@overload
def xlogy(x: ConstantLike, y: ConstantLike) -> AnyConstant: ...
@overload
def xlogy(x: Operand, y: Operand) -> AnyTensor: ...
def xlogy(x: Operand, y: Operand) -> AnyTensor:
    """`x * log(y)`, but 0 where `x` is 0 and `y` is not NaN."""
    return push_elementwise("xlogy", special.xlogy, x, y, floating=True, operator=False)
