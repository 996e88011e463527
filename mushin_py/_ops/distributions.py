"""Draws whose parameter is a tensor. Each takes 64 random bits for every element, and then the parameter.

A gamma draw z moves with its concentration a so as to stay at the same quantile (Figurnov and others, 2018).
Its slope is written in primitives, as a series for z < 1 and an integral elsewhere, so it has derivatives.
"""

from __future__ import annotations

from mushin_py._dtypes import float32
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops import special
from mushin_py._ops.elementwise import Elementwise, add, divide, exp, multiply, subtract, where
from mushin_py._ops.sources import iota, literal, stop_gradient
from mushin_py._ops.structure import reduce_sum, reshape

#: log(z / a).
gamma_draw = Elementwise("gamma_draw", None, lambda t, y, _, a: multiply(t, _gamma_slope(a, y)), cost=300)
#: A Poisson draw, less the whole part of its rate.
poisson_draw = Elementwise("poisson_draw", cost=300)


def at_least(x: Value, bound: float) -> Value:
    return where(each.less(x, bound), bound, x)


def _gamma_slope(a: Value, ratio: Value) -> Value:
    # Below these the draw has long underflowed, and the slope must stay finite to be multiplied by 0.
    least = 1e-17 if a.dtype is float32 else 1e-150
    shape, column = a.shape, (*a.shape, 1)
    a, ratio = reshape(at_least(a, least), column), reshape(at_least(ratio, -100 / least), column)
    logarithm = add(ratio, each.log(a))
    is_small = each.less(logarithm, 0)
    series = _by_series(a, where(is_small, logarithm, 0))
    integral = _by_quadrature(where(is_small, 1, a), where(is_small, 0, ratio))
    return reshape(subtract(where(is_small, series, integral), divide(1, a)), shape)


def _total(terms: Value) -> Value:
    return reduce_sum(terms, (len(terms.shape) - 1,))


def _by_series(a: Value, u: Value) -> Value:
    """The slope of u = log(z), from the alternating series of the incomplete gamma function."""
    counts = add(iota((16 if a.dtype is float32 else 24,), 0), 1)
    n, signs = (
        each.cast(counts, a.dtype),
        each.cast(subtract(1, multiply(each.bitwise_and(counts, 1), 2)), a.dtype),
    )
    weights = multiply(signs, exp(each.negate(special.lgamma(add(n, 1)))))
    inverse, lead = divide(1, add(a, n)), subtract(special.digamma(add(a, 1)), u)
    terms = multiply(
        multiply(exp(multiply(n, u)), weights), multiply(inverse, add(subtract(lead, divide(1, a)), inverse))
    )
    return multiply(exp(exp(u)), add(divide(lead, a), _total(terms)))


def _by_quadrature(a: Value, ratio: Value) -> Value:
    """The integral of (v - digamma(a)) density(v) / density(u) over v from u on, which is the same.

    Over all v it is 0, so it is taken on the side of u where nothing cancels.
    """
    count, start, step = (32, -2.9, 0.2) if a.dtype is float32 else (96, -3.7, 0.08)
    # The trapezoid rule, after a change of variable that makes both ends fall off doubly exponentially.
    t = add(multiply(iota((count,), 0, a.dtype), step), start)
    fall = exp(each.negate(t))
    nodes = exp(subtract(t, fall))
    weights = multiply(multiply(nodes, add(fall, 1)), step)
    z, beyond, lead = (
        multiply(a, exp(ratio)),
        multiply(a, each.expm1(ratio)),
        add(ratio, _log_less_digamma(a)),
    )
    side = where(each.less(lead, 0), -1, literal(1, a.dtype))
    width = stop_gradient(divide(side, add(each.absolute(beyond), each.sqrt(z))))
    s = multiply(width, nodes)
    density = exp(each.negate(add(multiply(s, beyond), multiply(z, special.exp_excess(s)))))
    return multiply(width, _total(multiply(multiply(add(lead, s), density), weights)))


def _log_less_digamma(a: Value) -> Value:
    is_large = each.greater(a, 50)
    inverse = divide(1, where(is_large, a, 50))
    square = multiply(inverse, inverse)
    series = add(multiply(add(multiply(square, 1 / 252), -1 / 120), square), 1 / 12)
    large = multiply(inverse, add(multiply(series, inverse), 0.5))
    return where(is_large, large, subtract(each.log(a), special.digamma(a)))
