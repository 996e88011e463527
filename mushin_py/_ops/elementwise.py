"""Primitives that act on each element alone, and their derivatives.

A back end knows each by its name. One that it has no special code for is the formula of that name in
`expansions`, or else the function of that name in C's mathematical library.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from mushin_py import _shapes as shapes
from mushin_py._dtypes import BY_NAME, DType, boolean
from mushin_py._graph.function import Equation
from mushin_py._graph.primitive import Primitive, Type
from mushin_py._graph.tape import Value
from mushin_py._ops.sources import is_zero, literal
from mushin_py._ops.structure import all_batched, broadcast

#: Takes the tangent of one operand, the result and the operands; gives that operand's share of the tangent.
Derivative: TypeAlias = Callable[..., Value]

_BELL_HEIGHT = 1 / math.sqrt(2 * math.pi)


class Elementwise(Primitive):
    """A function of operands of one type, which broadcast. Python numbers among them become literals.

    `derivatives` has one rule for each operand, or none at all if the function is piecewise constant.
    `cost` is roughly in additions: fusion stores a dear value rather than compute it twice.
    """

    # The linearization is a diagonal map, which is its own transpose.
    transposes = True
    core = True

    def __init__(
        self,
        name: str,
        *derivatives: Derivative | None,
        cost: int = 1,
        result: DType | None = None,
        linear: Callable[[Sequence[Value], Sequence[bool]], bool] | None = None,
    ) -> None:
        super().__init__(name, "map")
        self.cost = cost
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
            return self.apply(tuple(values), None, shape, self._result or values[-1].dtype)
        inputs = [
            broadcast(operand, shape)
            if isinstance(operand, Value)
            else literal(operand, values[-1].dtype, shape)
            for operand in operands
        ]
        return self.bind(tuple(inputs))

    def infer(self, parameter: None, *inputs: Value) -> Type:
        return inputs[-1].shape, self._result or inputs[-1].dtype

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

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self.bind(all_batched(inputs, batched))


def accumulate(total: Value | None, term: Value | None) -> Value | None:
    """Add two Values, either of which may be a symbolic zero."""
    return add(total, term) if total and term else total or term


def _together(inputs: Sequence[Value], varying: Sequence[bool]) -> bool:
    return all(varies or is_zero(value) for value, varies in zip(inputs, varying, strict=True))


def _extremum(name: str, beats: Elementwise) -> Elementwise:
    def share(tangent: Value, own: Value, other: Value) -> Value:
        return where(equal(own, other), multiply(tangent, 0.5), where(beats(other, own), 0, tangent))

    return Elementwise(name, lambda t, _, a, b: share(t, a, b), lambda t, _, a, b: share(t, b, a))


equal, not_equal, less, less_equal, greater, greater_equal = (
    Elementwise(name, result=boolean)
    for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
)
bitwise_and, bitwise_or, bitwise_xor = map(Elementwise, ("and", "or", "xor"))

# In the rules, t is a tangent, y the result, and x, a and b are operands.
add: Elementwise = Elementwise("add", lambda t, *_: t, lambda t, *_: t, linear=_together)
subtract: Elementwise = Elementwise("subtract", lambda t, *_: t, lambda t, *_: negate(t), linear=_together)
multiply: Elementwise = Elementwise(
    "multiply",
    lambda t, y, a, b: multiply(t, b),
    lambda t, y, a, b: multiply(a, t),
    linear=lambda _, varying: sum(varying) == 1,
)
divide: Elementwise = Elementwise(
    "divide",
    lambda t, y, a, b: divide(t, b),
    lambda t, y, a, b: negate(multiply(t, divide(y, b))),
    cost=3,
    linear=lambda _, varying: not varying[1],
)
negate: Elementwise = Elementwise("negate", lambda t, *_: negate(t), linear=_together)
#: `where(condition, a, b)`. At least one of `a` and `b` must be a Value.
where: Elementwise = Elementwise(
    "where",
    None,
    lambda t, y, condition, *_: where(condition, t, 0),
    lambda t, y, condition, *_: where(condition, 0, t),
    linear=lambda inputs, varying: not varying[0] and _together(inputs[1:], varying[1:]),
)
#: NaN wins.
maximum, minimum = _extremum("maximum", greater), _extremum("minimum", less)
relu = Elementwise("relu", lambda t, y, x: where(less_equal(y, 0), 0, t))
sign = Elementwise("sign")
absolute = Elementwise("abs", lambda t, y, x: multiply(t, sign(x)))
#: `nearest` takes a tie to the even side.
floor, ceil, trunc, nearest = map(Elementwise, ("floor", "ceil", "trunc", "round"))
#: Both follow the divisor's sign, as Python does. For integers, a divisor of 0 gives 0.
floor_divide = Elementwise("floor_divide", cost=30)
remainder = Elementwise(
    "remainder", lambda t, *_: t, lambda t, y, a, b: negate(multiply(t, floor_divide(a, b))), cost=30
)
power: Elementwise = Elementwise(
    "power",
    # The guards keep 0 * inf out of x ** 0 and 0 ** b, at every order.
    lambda t, y, a, b: multiply(t, multiply(b, _one_power_less(where(_both_zero(a, b), 1, a), b))),
    lambda t, y, a, b: multiply(t, multiply(y, log(where(equal(a, 0), 1, a)))),
    cost=40,
)


_power_correction = Elementwise("power_correction", cost=20)


def _one_power_less(a: Value, b: Value) -> Value:
    lower = power(a, subtract(b, 1))
    return lower if a.dtype.is_complex else multiply(lower, _power_correction(a, b))


def _both_zero(a: Value, b: Value) -> Value:
    return bitwise_and(equal(a, 0), equal(b, 0))


sqrt = Elementwise("sqrt", lambda t, y, x: divide(t, add(y, y)), cost=4)
exp = Elementwise("exp", lambda t, y, x: multiply(t, y), cost=16)
expm1 = Elementwise("expm1", lambda t, y, x: multiply(t, exp(x)), cost=20)
log: Elementwise = Elementwise("log", lambda t, y, x: divide(t, x), cost=20)
log1p = Elementwise("log1p", lambda t, y, x: divide(t, add(x, 1)), cost=20)
sin: Elementwise = Elementwise("sin", lambda t, y, x: multiply(t, cos(x)), cost=20)
cos: Elementwise = Elementwise("cos", lambda t, y, x: negate(multiply(t, sin(x))), cost=20)
atan = Elementwise("atan", lambda t, y, x: divide(t, add(multiply(x, x), 1)), cost=20)
tanh: Elementwise = Elementwise("tanh", lambda t, y, x: multiply(t, _tanh_slope(x)), cost=24)
sigmoid: Elementwise = Elementwise("sigmoid", lambda t, y, x: multiply(t, _sigmoid_slope(x)), cost=20)
# From the operand: once the result has rounded to 1, it says nothing of the slope.
_tanh_slope: Elementwise = Elementwise(
    "tanh_slope", lambda t, y, x: multiply(t, multiply(y, multiply(tanh(x), -2))), cost=20
)
_sigmoid_slope: Elementwise = Elementwise(
    "sigmoid_slope", lambda t, y, x: multiply(t, multiply(y, tanh(multiply(x, -0.5)))), cost=20
)
erf = Elementwise("erf", lambda t, y, x: multiply(t, erf_slope(x)), cost=30)
#: exp(-x^2).
_gaussian = Elementwise("gaussian", lambda t, y, x: multiply(t, multiply(multiply(y, x), -2)), cost=28)
softplus = Elementwise("softplus", lambda t, y, x: multiply(t, sigmoid(x)), cost=40)
# A primitive, so that the backward pass needs nothing stored but the operand.
gelu = Elementwise("gelu", lambda t, y, x: multiply(t, _gelu_slope(x)), cost=30)
_gelu_slope: Elementwise = Elementwise(
    "gelu_slope", lambda t, y, x: multiply(t, multiply(_bell(x), subtract(2, multiply(x, x)))), cost=30
)


def erf_slope(x: Value) -> Value:
    return multiply(_gaussian(x), 2 / math.sqrt(math.pi))


def is_finite(x: Value) -> Value:
    return less(absolute(x), math.inf)


def is_infinite(x: Value) -> Value:
    return equal(absolute(x), math.inf)


def _bell(x: Value) -> Value:
    return multiply(exp(multiply(multiply(x, x), -0.5)), _BELL_HEIGHT)


#: To an integer, a float rounds toward zero and stops at the type's limits, and NaN becomes 0.
casts: dict[DType, Elementwise] = {
    dtype: Elementwise(
        "cast",
        # A tangent has the type of the operand, and a cotangent that of the result.
        lambda t, y, x: cast(t, x.dtype if t.dtype is y.dtype else y.dtype),
        result=dtype,
        linear=_together if dtype.is_floating else None,
    )
    for dtype in BY_NAME.values()
}


def cast(value: Value, dtype: DType) -> Value:
    if value.dtype is dtype:
        return value
    return not_equal(value, 0) if dtype is boolean else casts[dtype](value)


def widened(value: Value) -> Value:
    return cast(value, value.dtype.wide)
