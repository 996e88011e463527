"""The elementwise primitives of science: inverse and hyperbolic trigonometry, and the special functions.

In the rules, t is a tangent, y the result, and x, a and b are operands.
"""

from __future__ import annotations

import math
from functools import cache

from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.elementwise import Elementwise, add, divide, multiply, negate, sqrt, subtract, where


def _one_less_square(x: Value) -> Value:
    return multiply(subtract(1, x), add(1, x))


def _over_hypot(side: Value, length: Value) -> Value:
    return divide(side, where(each.equal(length, 0), 1, length))


def _turn(t: Value, side: Value, a: Value, b: Value) -> Value:
    """t side / (a^2 + b^2), without the squares, which may overflow. It is 0 at the origin."""
    length = hypot(a, b)
    return multiply(t, _over_hypot(_over_hypot(side, length), length))


def _gap(a: Value, b: Value) -> Value:
    """a - b, which is 0 for equal infinities too."""
    return where(each.bitwise_and(each.equal(a, b), each.is_infinite(a)), 0, subtract(a, b))


def _i1_over(y: Value, x: Value) -> Value:
    is_small = each.less(each.absolute(x), 1e-4)
    return where(is_small, add(multiply(multiply(x, x), 1 / 16), 0.5), divide(y, where(is_small, 1, x)))


tan = Elementwise("tan", lambda t, y, x: divide(t, multiply(each.cos(x), each.cos(x))), cost=30)
asin = Elementwise("asin", lambda t, y, x: divide(t, sqrt(_one_less_square(x))), cost=30)
acos = Elementwise("acos", lambda t, y, x: negate(divide(t, sqrt(_one_less_square(x)))), cost=30)
sinh: Elementwise = Elementwise("sinh", lambda t, y, x: multiply(t, cosh(x)), cost=30)
cosh: Elementwise = Elementwise("cosh", lambda t, y, x: multiply(t, sinh(x)), cost=30)
asinh = Elementwise("asinh", lambda t, y, x: divide(t, hypot(x, 1)), cost=40)
acosh = Elementwise(
    "acosh", lambda t, y, x: divide(t, multiply(sqrt(subtract(x, 1)), sqrt(add(x, 1)))), cost=40
)
atanh = Elementwise("atanh", lambda t, y, x: divide(t, _one_less_square(x)), cost=40)
atan2 = Elementwise(
    "atan2", lambda t, y, a, b: _turn(t, b, a, b), lambda t, y, a, b: _turn(t, negate(a), a, b), cost=40
)
hypot: Elementwise = Elementwise(
    "hypot",
    lambda t, y, a, b: multiply(t, _over_hypot(a, y)),
    lambda t, y, a, b: multiply(t, _over_hypot(b, y)),
    cost=12,
)
log2 = Elementwise("log2", lambda t, y, x: divide(multiply(t, 1 / math.log(2)), x), cost=20)
log10 = Elementwise("log10", lambda t, y, x: divide(multiply(t, 1 / math.log(10)), x), cost=20)
logaddexp = Elementwise(
    "logaddexp",
    lambda t, y, a, b: multiply(t, each.sigmoid(_gap(a, b))),
    lambda t, y, a, b: multiply(t, each.sigmoid(_gap(b, a))),
    cost=40,
)
#: exp(x) - 1 - x, accurate near 0.
exp_excess = Elementwise("exp_excess", lambda t, y, x: multiply(t, add(y, x)), cost=30)

erfc = Elementwise("erfc", lambda t, y, x: negate(multiply(t, each.erf_slope(x))), cost=50)
erfinv: Elementwise = Elementwise("erfinv", lambda t, y, x: multiply(t, _erfinv_slope(x)), cost=50)
_erfinv_slope: Elementwise = Elementwise(
    "erfinv_slope", lambda t, y, x: multiply(t, multiply(multiply(y, erfinv(x)), add(y, y))), cost=70
)
i0: Elementwise = Elementwise("i0", lambda t, y, x: multiply(t, _i1(x)), cost=50)
_i1: Elementwise = Elementwise("i1", lambda t, y, x: multiply(t, subtract(i0(x), _i1_over(y, x))), cost=50)
lgamma = Elementwise("lgamma", lambda t, y, x: multiply(t, digamma(x)), cost=100)


@cache
def _polygamma(order: int) -> Elementwise:
    return Elementwise(f"polygamma_{order}", lambda t, y, x: multiply(t, _polygamma(order + 1)(x)), cost=100)


digamma: Elementwise = _polygamma(0)


def xlogy(x: Value, y: Value) -> Value:
    # Elsewhere the product is 0 by itself, and keeps its derivatives.
    has_no_logarithm = each.bitwise_or(each.less_equal(y, 0), each.equal(y, math.inf))
    return multiply(x, each.log(where(each.bitwise_and(each.equal(x, 0), has_no_logarithm), 1, y)))
