"""Activations that are made of other primitives.

A branch that is not taken is given 0 in the place of its operand, so it adds no NaN to a derivative.
"""

from __future__ import annotations

from mushin_py._graph.tape import Value
from mushin_py._ops.elementwise import (
    absolute,
    add,
    bitwise_or,
    divide,
    exp,
    expm1,
    greater,
    greater_equal,
    less,
    less_equal,
    multiply,
    negate,
    where,
)

#: Beyond this, `exp(-|x|)` is 0 in every type.
_VANISHING = 1000


def elu(x: Value, alpha: Value) -> Value:
    positive = greater(x, 0)
    return where(positive, x, multiply(expm1(where(positive, 0, x)), alpha))


def prelu(x: Value, slope: Value) -> Value:
    positive = greater(x, 0)
    return where(positive, x, multiply(where(positive, 0, x), slope))


def mish(x: Value) -> Value:
    # tanh(softplus(x)) is a ratio of quadratics in exp(-|x|). Above 0 it is taken less 1, so nothing cancels.
    positive = greater(x, 0)
    tail = exp(where(positive, negate(x), x))
    rise = multiply(tail, add(tail, 2))
    above = where(positive, multiply(multiply(tail, tail), -2), rise)
    below = where(positive, add(multiply(multiply(tail, add(tail, 1)), 2), 1), add(rise, 2))
    finite = where(less(absolute(x), _VANISHING), x, 0)
    return add(where(positive, x, 0), multiply(finite, divide(above, below)))


def hardswish(x: Value) -> Value:
    high = greater_equal(x, 3)
    bent = where(bitwise_or(high, less_equal(x, -3)), 0, x)
    return where(high, x, multiply(multiply(bent, add(bent, 3)), 1 / 6))
