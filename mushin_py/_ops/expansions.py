"""The elementwise primitives that are formulas in simpler ones. benchmarks/accuracy.py measures them.

Every branch is computed, and `where` keeps one, so no lane of a vector waits for another.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from mushin_py._ops import fits
from mushin_py._ops.terms import Term, at_most, call, polynomial, where

#: B2, B4 and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
#: From here on, asymptotic series in those are accurate: in float64, and in float32.
_FAR = (10, 6)
#: Where digamma is zero, as a short part and the rest.
_DIGAMMA_ROOT = (1.4616317749023438, 3.7006601859126265e-07)
#: A probability whose logarithm is above this is the greatest of its row, and near 1.
LEADING = -0.25

_exp, _log, _sqrt = (partial(call, name) for name in ("exp", "log", "sqrt"))


def _fitted(x: Term, fit: fits.Fit) -> Term:
    return polynomial(x - fit.centre if fit.centre else x, fit.single if x.single else fit.double)


def _is_negative(x: Term) -> Term:
    """-0.0 is, too."""
    return (x < 0) | (1 / x < 0)


def _atan2(y: Term, x: Term) -> Term:
    rise, run = abs(y), abs(x)
    angle = call("atan", where(rise.equals(run), call("sign", rise), rise / run))
    angle = where(_is_negative(x), math.pi - angle, angle)
    return where(_is_negative(y), -angle, angle)


def _hypot(a: Term, b: Term) -> Term:
    a, b = abs(a), abs(b)
    longer, shorter = where(a > b, a, b), where(a > b, b, a)
    ratio = where(a.equals(b), 1, shorter / longer)
    return longer * _sqrt(call("multiply_add", ratio, ratio, 1))


def _power_correction(a: Term, b: Term) -> Term:
    """a to the power of what b - 1 lost in rounding."""
    change = (b - ((b - 1) + 1)) * _log(a)
    return where(abs(change) < 0.01, 1 + change, 1)


def _logaddexp(a: Term, b: Term) -> Term:
    gap = where(a.equals(b), 0, abs(a - b))
    return where(a > b, a, b) + call("log1p", _exp(-gap))


# These two begin as their functions do, so a kernel that holds both takes one exponential.
def _sigmoid_slope(x: Term) -> Term:
    small = _exp(where(x < 0, x, -x))
    return small / call("multiply_add", small, small + 2, 1)


def _tanh_slope(x: Term) -> Term:
    size = abs(x)
    short_of_one = 2 / (_exp(size + size) + 1)
    return short_of_one * (2 - short_of_one)


def _exp_less_leading(y: Term) -> Term:
    """exp(y) for a y that is not positive, but less 1 above `LEADING`."""
    series = polynomial(y, [1 / math.factorial(n) for n in range(1, 7 if y.single else 13)])
    return where(y > LEADING, y * series, _exp(y))


def _exp_excess(x: Term) -> Term:
    """exp(x) - 1 - x."""
    series = polynomial(x, [1 / math.factorial(n) for n in range(2, 11 if x.single else 19)])
    return where(abs(x) < 1, x * x * series, _exp(x) - 1 - x)


def _gaussian(x: Term, scale: float = 1) -> Term:
    """exp(-scale x^2), where `scale` is a power of 2. The exponential would magnify the square's rounding."""
    size = at_most(abs(x), 64)
    # Dekker's product gives what the square lost.
    spread = size * (2**12 + 1 if x.single else 2**27 + 1)
    high = spread - (spread - size)
    low, square = size - high, size * size
    lost = (high * high - square) + 2 * high * low + low * low
    return _exp(square * -scale) * (1 - scale * lost)


def _scaled_erfc(size: Term) -> Term:
    """exp(x^2) erfc(x), up to where erfc underflows."""
    size = at_most(size, 11 if size.single else 28)
    return _fitted((size - 3) / (size + 3), fits.ERFC) / call("multiply_add", size, 2, 1)


def _erfc(x: Term) -> Term:
    tail = _gaussian(x) * _scaled_erfc(abs(x))
    return where(x < 0, 2 - tail, where(x.equals(0), 1, tail))


def _normal(x: Term) -> tuple[Term, Term]:
    """The standard normal distribution function, and its density."""
    bell = _gaussian(x, 0.5)
    tail = bell * (0.5 * _scaled_erfc(abs(x) * math.sqrt(0.5)))
    return where(x < 0, tail, where(x.equals(0), 0.5, 1 - tail)), bell * (1 / math.sqrt(2 * math.pi))


def _gelu_slope(x: Term) -> Term:
    below, density = _normal(x)
    return call("multiply_add", x, density, below)


def _erfinv(x: Term) -> Term:
    w = -_log((1 - x) * (1 + x))
    ratio = where(w < 6.25, _fitted(w, fits.ERFINV_NEAR), _fitted(_sqrt(w), fits.ERFINV_FAR))
    return x * where(w.equals(math.inf), w, ratio)


def _erfinv_slope(x: Term) -> Term:
    # exp(y^2) would magnify the rounding of y. But erfc(|y|) is 1 - |x|, which is exact.
    return math.sqrt(math.pi) / 2 * _scaled_erfc(abs(_erfinv(x))) / (1 - abs(x))


def _bessel(order: int, x: Term) -> Term:
    """The modified function of the first kind, of order 0 or 1."""
    size, terms = at_most(abs(x), 1000), range(15 if x.single else 23)
    # In powers of x^2 / 16, which keeps the last coefficients within the range of float32.
    series = [4**n / (math.factorial(n) * math.factorial(n + order)) for n in terms]
    near, half = polynomial(size * size * 0.0625, series), _exp(0.5 * size)
    far = half * (_fitted(8 / size, fits.BESSEL_1 if order else fits.BESSEL_0) / _sqrt(size)) * half
    return where(size < 8, 0.5 * x * near, where(x < 0, -far, far)) if order else where(size < 8, near, far)


def _half_turns(x: Term) -> tuple[Term, Term]:
    """sin(pi x) and cos(pi x), both with the same wrong sign or neither. Their zeros are exact."""
    rest = x - call("round", x)
    return call("sin", math.pi * rest), call("sin", math.pi * (0.5 - abs(rest)))


def _bernoulli_series(inverse: Term, weight: Callable[[int], float]) -> Term:
    """The sum of B(n) weight(n) inverse^(n - 2) over n = 2, 4 and so on."""
    numbers = _BERNOULLI[: 5 if inverse.single else None]
    return polynomial(inverse * inverse, [b * weight(2 * at + 2) for at, b in enumerate(numbers)])


def _lgamma(x: Term) -> Term:
    is_reflected, far_from = x < -0.625, _FAR[x.single]
    size = where(is_reflected, -x, x)
    # gamma(n + z) is gamma(2 + z), times or divided by the factors between the two.
    whole = call("round", size + 0.125)
    z = size - whole
    factors = where(whole < 1, abs(size * (1 + size)), where(whole < 2, size, 1))
    for n in range(2, far_from):
        factors = where(whole > n, factors * (z + n), factors)
    is_near, inverse = size < far_from, 1 / size
    logarithm = _log(where(is_near, factors, size))
    near = z * _fitted(z, fits.LGAMMA) + where(whole < 2, -logarithm, logarithm)
    rest = inverse * _bernoulli_series(inverse, lambda n: 1 / (n * (n - 1))) + (math.log(2 * math.pi) - 1) / 2
    direct = where(is_near, near + 0, call("multiply_add", size - 0.5, logarithm - 1, rest))
    sine = abs(_half_turns(x)[0])
    reflected = where(sine > 0, -_log(size * sine * (1 / math.pi)) - direct, math.inf)
    return where(is_reflected, reflected, direct)


def _digamma(x: Term) -> Term:
    is_reflected, far_from = x < 0, _FAR[x.single]
    size = where(is_reflected, 1 - x, x)
    # digamma(x + 1) is digamma(x) + 1 / x, which leads to the range from 1 to 2.
    whole = call("floor", size)
    fraction = size - whole
    total = where(whole < 1, -1 / size, 0)
    for n in reversed(range(1, far_from - 1)):
        total = total + where(whole > n, 1 / (fraction + n), 0)
    from_root = (fraction - (_DIGAMMA_ROOT[0] - 1)) - _DIGAMMA_ROOT[1]
    near = from_root * _fitted(fraction + 1, fits.DIGAMMA) / (fraction + 1) + total
    inverse = 1 / size
    far = _log(size) - inverse * (0.5 + inverse * _bernoulli_series(inverse, lambda n: 1 / n))
    direct, (sine, cosine) = where(size < far_from, near, far), _half_turns(x)
    return where(is_reflected, where(sine.equals(0), math.nan, direct - math.pi * cosine / sine), direct)


def _polygamma(order: int, x: Term) -> Term:
    """A derivative of digamma, from the sum of (x + n)^-(order + 1) over all n from 0."""

    def power(base: Term, exponent: int) -> Term:
        return base if exponent == 1 else base * power(base, exponent - 1)

    is_reflected, terms = x < 0, _FAR[x.single] + 2 * order
    size = where(is_reflected, 1 - x, x)
    # Euler and Maclaurin's formula gives all but the first terms.
    inverse = 1 / (size + terms)
    series = _bernoulli_series(inverse, lambda n: math.comb(n + order - 1, order) / n)
    total = power(inverse, order) * (1 / order + inverse * (0.5 + inverse * series))
    for n in reversed(range(terms)):
        total = total + power(1 / (size + n if n else size), order + 1)
    direct = total * math.factorial(order)
    # Each derivative of the cotangent is a polynomial in it.
    powers = [0, 1]
    for _ in range(order):
        slopes = [-n * coefficient for n, coefficient in enumerate(powers)][1:]
        powers = [a + b for a, b in zip([*slopes, 0, 0], [0, 0, *slopes], strict=True)]
    sine, cosine = _half_turns(x)
    poles = polynomial(cosine / sine, powers) * math.pi ** (order + 1)
    return where(is_reflected, -(poles + direct), direct if order % 2 else -direct)


_EXPANSIONS: dict[str, Callable[..., Term]] = {
    # PoCL's own tangent goes wrong in a tiny lane beside a large one.
    "tan": lambda x: call("sin", x) / call("cos", x),
    "atan2": _atan2,
    "power_correction": _power_correction,
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    "sigmoid_slope": _sigmoid_slope,
    "tanh_slope": _tanh_slope,
    "exp_less_leading": _exp_less_leading,
    "exp_excess": _exp_excess,
    "gaussian": _gaussian,
    "erfc": _erfc,
    "gelu": lambda x: x * _normal(x)[0],
    "gelu_slope": _gelu_slope,
    "erfinv": _erfinv,
    "erfinv_slope": _erfinv_slope,
    "i0": partial(_bessel, 0),
    "i1": partial(_bessel, 1),
    "lgamma": _lgamma,
    "polygamma_0": _digamma,
}


def expansion(name: str) -> Callable[..., Term] | None:
    family, _, order = name.partition("_")
    return _EXPANSIONS.get(name) or (partial(_polygamma, int(order)) if family == "polygamma" else None)
