"""Complex numbers. Only the graph has them: the compiler takes each apart into two real values.

A cotangent is the derivative by the real part plus i times that by the imaginary part, as in PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeAlias

from mushin_py._dtypes import DType, complex64, complex128
from mushin_py._errors import DTypeError
from mushin_py._graph.primitive import Primitive
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops import special
from mushin_py._ops.core import PRODUCT, product
from mushin_py._ops.elementwise import Elementwise, add, cast, divide, multiply, negate, subtract, where
from mushin_py._ops.movement import concat
from mushin_py._ops.sources import LinearPrimitive, is_zero, stop_gradient, zeros_like
from mushin_py._ops.structure import reshape

Pair: TypeAlias = tuple[Value, Value]


def _is_linear(inputs: Sequence[Value], varying: Sequence[bool]) -> bool:
    return all(varies or is_zero(value) for value, varies in zip(inputs, varying, strict=True))


# A rule is given a tangent or a cotangent, and tells which by its type.
def _across_real(t: Value, *_: Value) -> Value:
    return real(t) if t.dtype.is_complex else cast(t, t.dtype.complex)


def _across_imaginary(t: Value, *_: Value) -> Value:
    return imaginary(t) if t.dtype.is_complex else from_parts(zeros_like(t), t)


_JOINS: Final = {
    dtype.real: Elementwise("complex", _across_real, _across_imaginary, result=dtype, linear=_is_linear)
    for dtype in (complex64, complex128)
}
_IMAGINARY_PARTS: Final[dict[DType, Elementwise]] = {
    dtype: Elementwise("imaginary", _across_imaginary, result=dtype.real, linear=_is_linear)
    for dtype in (complex64, complex128)
}


def from_parts(x: Value, y: Value) -> Value:
    return _JOINS[x.dtype](x, y)


def real(z: Value) -> Value:
    return cast(z, z.dtype.real)


def imaginary(z: Value) -> Value:
    return _IMAGINARY_PARTS[z.dtype](z) if z.dtype.is_complex else zeros_like(z)


def parts(z: Value) -> Pair:
    return real(z), imaginary(z)


def interleaved(z: Value) -> Value:
    """Its two parts along a new last axis."""
    return concat([reshape(part, (*z.shape, 1)) for part in parts(z)], len(z.shape))


def conjugate(z: Value) -> Value:
    return from_parts(real(z), negate(imaginary(z))) if z.dtype.is_complex else z


def magnitude(z: Value) -> Value:
    """`|z|` without overflow, and with a derivative of 0 at 0."""
    return _hypotenuse(*parts(z))


def _hypotenuse(x: Value, y: Value) -> Value:
    larger = stop_gradient(each.maximum(each.absolute(x), each.absolute(y)))
    is_plain = each.bitwise_and(each.greater(larger, 0), each.less(larger, math.inf))
    scale = where(is_plain, larger, 1)
    x, y = divide(where(is_plain, x, 1), scale), divide(where(is_plain, y, 1), scale)
    return where(is_plain, multiply(each.sqrt(add(multiply(x, x), multiply(y, y))), scale), larger)


#: These act on the two parts apart, or only rearrange them.
BY_PARTS: Final = frozenset(("add", "subtract", "negate", "where", "cast", "complex", "imaginary"))


def has_complex_coefficients(primitive: Primitive) -> bool:
    """Whether the adjoint of its derivative is not the transpose, but the conjugate of that."""
    return not isinstance(primitive, LinearPrimitive) and primitive.name not in BY_PARTS


def times(a: Value, b: Value, c: Value, d: Value, by: Callable[[Value, Value], Value] = multiply) -> Pair:
    """`(a + bi)(c + di)`."""
    return subtract(by(a, c), by(b, d)), add(by(a, d), by(b, c))


def _over(a: Value, b: Value, c: Value, d: Value) -> Pair:
    # Smith's way, which squares nothing and so does not overflow.
    is_wide = each.greater_equal(each.absolute(c), each.absolute(d))
    large, small = where(is_wide, c, d), where(is_wide, d, c)
    ratio = where(each.equal(small, 0), 0, divide(small, large))
    size, first, second = add(large, multiply(small, ratio)), where(is_wide, a, b), where(is_wide, b, a)
    upward = divide(subtract(second, multiply(first, ratio)), size)
    return divide(add(first, multiply(second, ratio)), size), where(is_wide, upward, negate(upward))


def _scaled(size: Value, factor: Value) -> Value:
    return where(each.equal(factor, 0), factor, multiply(size, factor))


def _exp(x: Value, y: Value) -> Pair:
    size = each.exp(x)
    return multiply(size, each.cos(y)), _scaled(size, each.sin(y))


def _log(x: Value, y: Value) -> Pair:
    size = _hypotenuse(x, y)
    larger, lesser = (pick(each.absolute(x), each.absolute(y)) for pick in (each.maximum, each.minimum))
    near_one = each.log1p(add(multiply(subtract(larger, 1), add(larger, 1)), multiply(lesser, lesser)))
    is_near = each.less(each.absolute(subtract(size, 1)), 0.25)
    return where(is_near, multiply(near_one, 0.5), each.log(size)), special.atan2(y, x)


def _sqrt(x: Value, y: Value) -> Pair:
    larger = each.sqrt(add(multiply(_hypotenuse(x, y), 0.5), multiply(each.absolute(x), 0.5)))
    lesser = where(each.equal(larger, 0), 0, divide(each.absolute(y), add(larger, larger)))
    is_left = each.less(x, 0)
    height = where(is_left, larger, lesser)
    # The sign of a zero says which side of the cut it lies on.
    is_below = each.bitwise_or(each.less(y, 0), each.less(divide(1, y), 0))
    return where(is_left, lesser, larger), where(is_below, negate(height), height)


def _power(a: Value, b: Value, c: Value, d: Value) -> Pair:
    x, y = _exp(*times(*_log(a, b), c, d))
    is_one = each.bitwise_and(each.equal(c, 0), each.equal(d, 0))
    vanishes = each.bitwise_and(each.bitwise_and(each.equal(a, 0), each.equal(b, 0)), each.greater(c, 0))
    return where(is_one, 1, where(vanishes, 0, x)), where(each.bitwise_or(is_one, vanishes), 0, y)


def _sin(x: Value, y: Value) -> Pair:
    return _scaled(special.cosh(y), each.sin(x)), multiply(each.cos(x), special.sinh(y))


def _cos(x: Value, y: Value) -> Pair:
    return multiply(each.cos(x), special.cosh(y)), negate(_scaled(special.sinh(y), each.sin(x)))


#: From the parts of each operand to those of the result. The rules for derivatives are the real ones.
_FORMULAS: Final[dict[str, Callable[..., Pair]]] = {
    "multiply": times,
    "divide": _over,
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "power": _power,
    "sin": _sin,
    "cos": _cos,
}


class _InParts(Primitive):
    """A core primitive on complex operands. The parameter is that primitive, and its own parameter."""

    def decompose(self, parameter: tuple[Primitive, Any], *inputs: Value) -> Value:
        (primitive, own), (a, b, *others) = parameter, [part for z in inputs for part in parts(z)]
        if primitive is PRODUCT:
            labels, total = own[0], own[1]._replace(dtype=a.dtype)
            return from_parts(*times(a, b, others[0], others[1], lambda x, y: product(x, y, labels, total)))
        if primitive is each.equal:
            return each.bitwise_and(each.equal(a, others[0]), each.equal(b, others[1]))
        if primitive is each.not_equal:
            return each.bitwise_or(each.not_equal(a, others[0]), each.not_equal(b, others[1]))
        if primitive.name not in _FORMULAS:
            raise refusal(primitive.name)
        return from_parts(*_FORMULAS[primitive.name](a, b, *others))


in_parts = _InParts("in_parts")


def needs_formula(primitive: Primitive) -> bool:
    return primitive is PRODUCT or (primitive.kind == "map" and primitive.name not in BY_PARTS)


def refusal(name: str) -> DTypeError:
    return DTypeError(f"{name} does not take complex numbers: use `.real`, `.imag` or `.abs()` first")
