"""Operations on each element alone."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, Self, overload

from mushin_py import _shapes as shapes
from mushin_py._dtypes import DType, boolean, float64
from mushin_py._errors import DTypeError
from mushin_py._graph.tape import Value
from mushin_py._ops import activations
from mushin_py._ops import elementwise as each
from mushin_py._ops.complex import refusal
from mushin_py._tensor import arithmetic
from mushin_py._tensor.base import Scalar, shape_of
from mushin_py._tensor.numbers import remembering
from mushin_py._tensor.operands import (
    as_value,
    checked_operand,
    common_dtype,
    converted,
    is_tensor,
    operand_shape,
)
from mushin_py._tensor.pushing import push, push_elementwise, push_unary
from mushin_py._tensor.special import SpecialMethods

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant, AnyTensor, AnyVariable, ConstantLike, Operand


class ElementwiseMethods(SpecialMethods):
    """Where the result cannot be an integer, an integer or boolean tensor gives float32."""

    __slots__ = ()

    def copy(self) -> Self:
        """A new tensor with the same elements. A Variable's copy is on its tape."""
        return push_unary("copy", lambda x: x, self)

    def abs(self) -> Self:
        """`|x|`, with a derivative of 0 at 0."""
        return push_unary("abs", arithmetic.absolute, self)

    def neg(self) -> Self:
        """`-x`."""
        return push_unary("neg", arithmetic.negate, self)

    def sign(self) -> Self:
        """-1, 0 or 1; NaN stays NaN."""
        return push_unary("sign", each.sign, self)

    def floor(self) -> Self:
        """The greatest whole number that is not above `x`."""
        return push_unary("floor", each.floor, self)

    def square(self) -> Self:
        """`x * x`."""
        return push_unary("square", arithmetic.square, self)

    def reciprocal(self) -> Self:
        """`1 / x`."""
        return push_unary("reciprocal", arithmetic.reciprocal, self, floating=True)

    def sqrt(self) -> Self:
        """The square root."""
        return push_unary("sqrt", each.sqrt, self, floating=True)

    def rsqrt(self) -> Self:
        """`1 / sqrt(x)`."""
        return push_unary("rsqrt", lambda x: each.divide(1, each.sqrt(x)), self, floating=True)

    def exp(self) -> Self:
        """`e ** x`."""
        return push_unary("exp", each.exp, self, floating=True)

    def expm1(self) -> Self:
        """`exp(x) - 1`, accurate near 0."""
        return push_unary("expm1", each.expm1, self, floating=True)

    def log(self) -> Self:
        """The natural logarithm."""
        return push_unary("log", each.log, self, floating=True)

    def log1p(self) -> Self:
        """`log(1 + x)`, accurate near 0."""
        return push_unary("log1p", each.log1p, self, floating=True)

    def sin(self) -> Self:
        """The sine of `x` radians."""
        return push_unary("sin", each.sin, self, floating=True)

    def cos(self) -> Self:
        """The cosine of `x` radians."""
        return push_unary("cos", each.cos, self, floating=True)

    def atan(self) -> Self:
        """The inverse tangent, in radians."""
        return push_unary("atan", each.atan, self, floating=True)

    def tanh(self) -> Self:
        """The hyperbolic tangent."""
        return push_unary("tanh", each.tanh, self, floating=True)

    def erf(self) -> Self:
        """The error function."""
        return push_unary("erf", each.erf, self, floating=True)

    def relu(self) -> Self:
        """`max(x, 0)`, with a derivative of 0 at 0. NaN stays NaN."""
        return push_unary("relu", each.relu, self)

    def leaky_relu(self, negative_slope: Scalar = 0.01) -> Self:
        """`x` where it is positive, and `negative_slope * x` elsewhere."""
        return push_unary("leaky_relu", _leaky_relu, self, negative_slope, floating=True)

    def sigmoid(self) -> Self:
        """`1 / (1 + exp(-x))`, without overflow."""
        return push_unary("sigmoid", each.sigmoid, self, floating=True)

    def silu(self) -> Self:
        """`x * sigmoid(x)`."""
        return push_unary("silu", lambda x: each.multiply(x, each.sigmoid(x)), self, floating=True)

    def softplus(self) -> Self:
        """`log(1 + exp(x))`, without overflow."""
        return push_unary("softplus", each.softplus, self, floating=True)

    def gelu(self, approximate: Literal["none", "tanh"] | bool = "none") -> Self:
        """`x` times the normal distribution function of `x`. "tanh", or True, picks GPT-2's form."""
        if approximate not in ("none", "tanh", False, True):
            raise ValueError(f'approximate is "none" or "tanh", not {approximate!r}')
        function = _gelu_tanh if approximate in ("tanh", True) else each.gelu
        return push_unary("gelu", function, self, floating=True)

    def elu(self, alpha: float = 1.0) -> Self:
        """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
        return push_unary(
            "elu", lambda x: activations.elu(x, _factor(alpha, "alpha", x)), self, floating=True
        )

    def mish(self) -> Self:
        """`x * tanh(softplus(x))`."""
        return push_unary("mish", activations.mish, self, floating=True)

    def hardswish(self) -> Self:
        """`x * clamp(x + 3, 0, 6) / 6`."""
        return push_unary("hardswish", activations.hardswish, self, floating=True)

    def clamp(self, min: ConstantLike | None = None, max: ConstantLike | None = None) -> Self:
        """`x` kept between `min` and `max`, which broadcast to it. At a bound the derivative is 1."""
        given = [(each.greater_equal, min), (each.less_equal, max)]
        bounds = {inside: checked_operand(bound) for inside, bound in given if bound is not None}
        if not bounds:
            raise TypeError("clamp needs `min`, `max` or both")
        shape, array = shape_of(self), not is_tensor(self)
        dtype = common_dtype((self, *bounds.values()), as_numpy=array)
        if dtype.is_complex:
            raise refusal("clamp")
        result = value = converted(self, dtype)
        for inside, bound in bounds.items():
            shapes.broadcast_to(operand_shape(bound), *shape)
            limit = converted(bound, dtype, shape)
            if limit.tracked:
                raise TypeError(
                    "the bounds of clamp are Constants: use mu.maximum or mu.minimum on Variables"
                )
            keep = each.bitwise_or(inside(result, limit), each.not_equal(result, result))
            result = each.where(keep, result, limit)
        return push("clamp", result, (value,), array)


def _factor(given: Scalar, name: str, like: Value) -> Value:
    factor = checked_operand(given)
    if not isinstance(factor, float | int):
        raise TypeError(f"{name} is a number, not a {type(given).__name__}")
    return converted(factor, like.dtype, like.shape)


def _leaky_relu(x: Value, slope: Scalar) -> Value:
    return each.where(each.greater(x, 0), x, each.multiply(x, _factor(slope, "negative_slope", x)))


def _gelu_tanh(x: Value) -> Value:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
    scale = 2 * math.sqrt(2 / math.pi)
    # The sigmoid is flat long before this bound, and an infinite square would make its slope NaN.
    square = each.multiply(x, x)
    slope = each.add(each.multiply(each.where(each.less(square, 1e4), square, 1e4), 0.044715 * scale), scale)
    return each.multiply(x, each.sigmoid(each.multiply(x, slope)))


@overload
def maximum(a: AnyVariable, b: Operand) -> AnyVariable: ...
@overload
def maximum(a: Operand, b: AnyVariable) -> AnyVariable: ...
@overload
def maximum(a: ConstantLike, b: ConstantLike) -> AnyConstant: ...
@overload
def maximum(a: Operand, b: Operand) -> AnyTensor: ...
def maximum(a: Operand, b: Operand) -> AnyTensor:
    """The greater of each pair, after broadcasting. NaN wins, and a tie shares the derivative evenly."""
    return push_elementwise("maximum", each.maximum, a, b, operator=False)


@overload
def minimum(a: AnyVariable, b: Operand) -> AnyVariable: ...
@overload
def minimum(a: Operand, b: AnyVariable) -> AnyVariable: ...
@overload
def minimum(a: ConstantLike, b: ConstantLike) -> AnyConstant: ...
@overload
def minimum(a: Operand, b: Operand) -> AnyTensor: ...
def minimum(a: Operand, b: Operand) -> AnyTensor:
    """The lesser of each pair, after broadcasting. NaN wins, and a tie shares the derivative evenly."""
    return push_elementwise("minimum", each.minimum, a, b, operator=False)


@overload
def where(condition: Operand, a: AnyVariable, b: Operand) -> AnyVariable: ...
@overload
def where(condition: Operand, a: Operand, b: AnyVariable) -> AnyVariable: ...
@overload
def where(condition: Operand, a: ConstantLike, b: ConstantLike) -> AnyConstant: ...
@overload
def where(condition: Operand, a: Operand, b: Operand) -> AnyTensor: ...
def where(condition: Operand, a: Operand, b: Operand) -> AnyTensor:
    """`a` where the boolean or integer `condition` holds, and `b` elsewhere. All three broadcast."""
    chosen, choices = as_value(condition), (checked_operand(a), checked_operand(b))
    shape = shapes.where(chosen.shape, operand_shape(choices[0]), operand_shape(choices[1]))
    if chosen.dtype.is_floating:
        raise DTypeError(f"the condition of where is {chosen.dtype}: compare it with something first")

    def values_in(dtype: DType) -> list[Value]:
        return [each.cast(chosen, boolean), *[converted(choice, dtype, shape) for choice in choices]]

    values = values_in(common_dtype(choices))
    result = push("where", each.where(*values), values)
    return remembering("where", result, choices, lambda: each.where(*values_in(float64)))
