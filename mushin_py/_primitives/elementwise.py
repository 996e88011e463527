"""Primitives that act on each element alone: their OpenCL C, and their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from mushin_py import _shapes as shapes
from mushin_py._dtypes import DType, boolean, float32
from mushin_py._ir.node import Formula, Node
from mushin_py._primitives import approximations
from mushin_py._primitives.sources import Linear, is_zero, literal
from mushin_py._primitives.structure import all_batched, broadcast, wrapping
from mushin_py._tape.value import Primitive, Value

#: Takes the tangent of one operand, the result and the operands; gives that operand's share of the tangent.
Derivative: TypeAlias = Callable[..., Value]

_BELL_HEIGHT = 1 / math.sqrt(2 * math.pi)


class Elementwise(Primitive):
    """A function of operands of one type, which broadcast. Python numbers among them become literals.

    `derivatives` has one rule for each operand, or none at all if the function is piecewise constant.
    `integer` and `single` replace `code` for those types. See `Formula` for how code is written.
    """

    # The linearization is a diagonal map, which is its own transpose.
    transposes = True

    def __init__(
        self,
        name: str,
        code: str | Formula,
        *derivatives: Derivative | None,
        cost: int = 1,
        integer: str | Formula | None = None,
        single: Formula | None = None,
        result: DType | None = None,
        linear: Callable[[Sequence[Value], Sequence[bool]], bool] | None = None,
    ) -> None:
        super().__init__(name)
        self._floating = Formula(name, code, cost) if isinstance(code, str) else code
        self._integer = Formula(name, integer, cost) if isinstance(integer, str) else integer
        self._single = single
        self._derivatives = derivatives
        self._result = result
        self._linear = linear

    def __call__(self, *operands: Value | float) -> Value:
        values = [operand for operand in operands if isinstance(operand, Value)]
        shape, alike = values[0].shape, len(values) == len(operands)
        for value in values:
            if value.shape != shape:
                shape, alike = shapes.broadcast(shape, value.shape), False
        if alike:
            return self.bind(tuple(values))
        inputs = [
            broadcast(operand, shape)
            if isinstance(operand, Value)
            else literal(operand, values[-1].dtype, shape)
            for operand in operands
        ]
        return self.bind(tuple(inputs))

    def formula(self, dtype: DType) -> Formula:
        special = self._single if dtype is float32 else None if dtype.is_floating else self._integer
        return special or self._floating

    def lower(self, parameter: None, *nodes: Node) -> Node:
        last = nodes[-1]
        return Node("map", nodes, last.shape, self._result or last.dtype, self.formula(last.dtype))

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        total = None
        for position, tangent in enumerate(tangents):
            if tangent is not None:
                total = accumulate(total, self.transpose(result, tangent, position))
        return total

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value | None:
        rule = self._derivatives[position] if self._derivatives else None
        return rule(cotangent, result, *result.inputs) if rule else None

    def is_linear(self, result: Value, varying: Sequence[bool]) -> bool:
        return self._linear is not None and self._linear(result.inputs, varying)

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self.bind(all_batched(inputs, batched))


def accumulate(total: Value | None, term: Value | None) -> Value | None:
    """Add two Values, either of which may be a symbolic zero."""
    return add(total, term) if total and term else total or term


def _together(inputs: Sequence[Value], varying: Sequence[bool]) -> bool:
    return all(varies or is_zero(value) for value, varies in zip(inputs, varying, strict=True))


def _operator(name: str, symbol: str, *derivatives: Derivative, linear: Any) -> Elementwise:
    code, integer = wrapping(name, symbol, True), wrapping(name, symbol, False)
    return Elementwise(name, code, *derivatives, integer=integer, linear=linear)


def _extremum(name: str, symbol: str, beats: Elementwise) -> Elementwise:
    def share(tangent: Value, own: Value, other: Value) -> Value:
        return where(equal(own, other), multiply(tangent, 0.5), where(beats(other, own), 0, tangent))

    # Written out, because `fmax` drops NaN.
    code = f"($x {symbol} $y || $x != $x) ? $x : $y"
    integer = f"$x {symbol} $y ? $x : $y"
    return Elementwise(
        name, code, lambda t, _, a, b: share(t, a, b), lambda t, _, a, b: share(t, b, a), integer=integer
    )


def _comparison(name: str, symbol: str) -> Elementwise:
    return Elementwise(name, f"convert_int$N($x {symbol} $y) & 1", result=boolean)


equal, not_equal = _comparison("equal", "=="), _comparison("not_equal", "!=")
less, less_equal = _comparison("less", "<"), _comparison("less_equal", "<=")
greater, greater_equal = _comparison("greater", ">"), _comparison("greater_equal", ">=")
bitwise_and = Elementwise("and", "$x & $y")
bitwise_or = Elementwise("or", "$x | $y")
bitwise_xor = Elementwise("xor", "$x ^ $y")

# In the rules, t is a tangent, y the result, and x, a and b are operands.
add: Elementwise = _operator("add", "+", lambda t, *_: t, lambda t, *_: t, linear=_together)
subtract: Elementwise = _operator("subtract", "-", lambda t, *_: t, lambda t, *_: negate(t), linear=_together)
multiply: Elementwise = _operator(
    "multiply",
    "*",
    lambda t, y, a, b: multiply(t, b),
    lambda t, y, a, b: multiply(a, t),
    linear=lambda _, varying: sum(varying) == 1,
)
divide: Elementwise = Elementwise(
    "divide",
    "$x / $y",
    lambda t, y, a, b: divide(t, b),
    lambda t, y, a, b: negate(multiply(t, divide(y, b))),
    cost=3,
    linear=lambda _, varying: not varying[1],
)
negate: Elementwise = Elementwise(
    "negate", "-$x", lambda t, *_: negate(t), integer="as_$T(-as_$U($x))", linear=_together
)
#: `where(condition, a, b)`. At least one of `a` and `b` must be a Value.
where: Elementwise = Elementwise(
    "where",
    "convert_$I($x) != 0 ? $y : $z",
    None,
    lambda t, y, condition, *_: where(condition, t, 0),
    lambda t, y, condition, *_: where(condition, 0, t),
    linear=lambda inputs, varying: not varying[0] and _together(inputs[1:], varying[1:]),
)
maximum, minimum = _extremum("maximum", ">", greater), _extremum("minimum", "<", less)
relu = Elementwise("relu", "$x <= 0 ? ($T)0 : $x", lambda t, y, x: where(less_equal(y, 0), 0, t))
sign = Elementwise("sign", "$x > 0 ? ($T)1 : $x < 0 ? ($T)-1 : $x == 0 ? ($T)0 : $x")
absolute = Elementwise("abs", "fabs($x)", lambda t, y, x: multiply(t, sign(x)), integer="as_$T(abs($x))")
floor = Elementwise("floor", "floor($x)", integer="$x")

# Both follow the divisor's sign, as Python does. Integer division by 0, and of the least integer by -1,
# would trap, so those divisors never reach the instruction; the results are NumPy's.
# Long division in binary is exact. PoCL 3.0's vector `fmod` can run for seconds, and then be wrong.
_FLOATING_REMAINDER = """
$T rest = fabs($x), divisor = fabs($y);
$I defined = rest < ($T)INFINITY && divisor > 0, divides = defined && rest >= divisor;
$T part = divides ? divisor : ($T)0;
divisor = divides ? divisor : ($T)1;
while (any(divides && part + part <= rest ? ($I)-1 : ($I)0)) part = part + part <= rest ? part + part : part;
for (; any(part >= divisor ? ($I)-1 : ($I)0); part *= ($T)0.5f) {
    rest = part >= divisor && rest >= part ? rest - part : rest;
}
rest = defined ? copysign(rest, $x) : ($T)NAN;
$I moved = rest != 0 && ($y < 0) != (rest < 0);
"""
_INTEGER_REMAINDER = """
$T divisor = ($y == 0 || $y == -1) ? ($T)1 : $y;
$T rest = $x % divisor;
$I moved = rest != 0 && (rest ^ divisor) < 0;
"""
floor_divide = Elementwise(
    "floor_divide",
    _FLOATING_REMAINDER
    + """$T whole = rint(($x - rest) / $y) - (moved ? ($T)1 : ($T)0);
return $y == 0 ? $x / $y : whole == 0 ? copysign(($T)0, $x / $y) : whole;""",
    integer=_INTEGER_REMAINDER
    + """$T whole = $x / divisor - (moved ? ($T)1 : ($T)0);
return $y == 0 ? ($T)0 : $y == -1 ? as_$T(-as_$U($x)) : whole;""",
    cost=30,
)
remainder = Elementwise(
    "remainder",
    _FLOATING_REMAINDER + "return moved ? rest + $y : rest == 0 ? copysign(($T)0, $y) : rest;",
    lambda t, *_: t,
    lambda t, y, a, b: negate(multiply(t, floor_divide(a, b))),
    integer=_INTEGER_REMAINDER + "return moved ? rest + divisor : rest;",
    cost=30,
)
power: Elementwise = Elementwise(
    "power",
    "pow($x, $y)",
    # The guards keep 0 * inf out of x ** 0 and 0 ** b, at every order.
    lambda t, y, a, b: multiply(t, multiply(b, power(where(_both_zero(a, b), 1, a), subtract(b, 1)))),
    lambda t, y, a, b: multiply(t, multiply(y, log(where(equal(a, 0), 1, a)))),
    # A negative exponent gives the true power rounded toward zero.
    integer="""
$U product = 1, base = as_$U($x);
for (int bit = 0; bit < 8 * sizeof($T) / vec_step($T) - 1; ++bit, base *= base)
    product = (($y >> bit) & 1) != 0 ? product * base : product;
return ($y < 0 && $x != 1 && $x != -1) ? ($T)0 : as_$T(product);""",
    cost=40,
)


def _both_zero(a: Value, b: Value) -> Value:
    return bitwise_and(equal(a, 0), equal(b, 0))


sqrt = Elementwise("sqrt", "sqrt($x)", lambda t, y, x: divide(t, add(y, y)), cost=4)
exp = Elementwise("exp", "exp($x)", lambda t, y, x: multiply(t, y), cost=16, single=approximations.EXP)
expm1 = Elementwise("expm1", "expm1($x)", lambda t, y, x: multiply(t, exp(x)), cost=20)
log: Elementwise = Elementwise("log", "log($x)", lambda t, y, x: divide(t, x), cost=20)
log1p = Elementwise("log1p", "log1p($x)", lambda t, y, x: divide(t, add(x, 1)), cost=20)
sin: Elementwise = Elementwise(
    "sin", "sin($x)", lambda t, y, x: multiply(t, cos(x)), cost=20, single=approximations.SIN
)
cos: Elementwise = Elementwise(
    "cos", "cos($x)", lambda t, y, x: negate(multiply(t, sin(x))), cost=20, single=approximations.COS
)
tanh = Elementwise(
    "tanh",
    "fabs($x) > 20 ? copysign(($T)1, $x) : tanh($x)",
    lambda t, y, x: multiply(t, subtract(1, multiply(y, y))),
    cost=24,
    single=approximations.TANH,
)
erf = Elementwise(
    "erf",
    "erf($x)",
    lambda t, y, x: multiply(t, multiply(exp(negate(multiply(x, x))), 2 / math.sqrt(math.pi))),
    cost=30,
    single=approximations.ERF,
)
sigmoid = Elementwise(
    "sigmoid",
    "$T small = exp(-fabs($x));\nreturn ($x < 0 ? small : ($T)1) / (1 + small);",
    lambda t, y, x: multiply(t, multiply(y, subtract(1, y))),
    cost=20,
    single=approximations.SIGMOID,
)
softplus = Elementwise(
    "softplus",
    "($x > 0 ? $x : ($T)0) + log1p(exp(-fabs($x)))",
    lambda t, y, x: multiply(t, sigmoid(x)),
    cost=40,
)
# A primitive, so that the backward pass needs nothing stored but the operand.
gelu = Elementwise(
    "gelu",
    "$x * 0.5 * erfc($x * -M_SQRT1_2)",
    lambda t, y, x: multiply(t, _gelu_slope(x)),
    cost=30,
    single=approximations.GELU,
)
_gelu_slope: Elementwise = Elementwise(
    "gelu_slope",
    f"0.5 * erfc($x * -M_SQRT1_2) + $x * exp(-0.5 * $x * $x) * {_BELL_HEIGHT}",
    lambda t, y, x: multiply(t, multiply(_bell(x), subtract(2, multiply(x, x)))),
    cost=30,
    single=approximations.GELU_SLOPE,
)


def _bell(x: Value) -> Value:
    return multiply(exp(multiply(multiply(x, x), -0.5)), _BELL_HEIGHT)


_CONVERT = Formula("convert", "convert_$T($x)")
# Out of range, a plain conversion to an integer is undefined. PoCL's saturating one mishandles NaN.
_SATURATE = Formula("convert", "convert_${T}_sat($x == $x ? $x : 0)", cost=2)


class _Cast(Linear):
    def __call__(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        return not_equal(value, 0) if dtype is boolean else self.bind((value,), dtype)

    def lower(self, parameter: DType, *nodes: Node) -> Node:
        narrows = nodes[0].dtype.is_floating and not parameter.is_floating
        return Node("map", nodes, nodes[0].shape, parameter, _SATURATE if narrows else _CONVERT)

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return self(cotangent, result.inputs[0].dtype)

    def is_linear(self, result: Value, varying: Sequence[bool]) -> bool:
        return result.dtype.is_floating

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], result.dtype)


cast = _Cast("cast")
