"""The error of every elementwise operation and of its slope, in ulp against mpmath, over the whole range.

    python benchmarks/accuracy.py [POINTS] [PATTERN]

The points are shuffled, so each vector mixes magnitudes: a driver's functions can be wrong in one lane.
"""

import math
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mpmath as mp  # type: ignore[import-untyped]
import numpy as np

import mushin_py as mu

Exact = Callable[..., Any]
TARGET = 8


def everywhere(*_: Any) -> int:
    return 0


class Operation(NamedTuple):
    call: str
    value: Exact
    #: In `x`.
    slope: Exact
    #: The ends of the range, beyond which the result is not real, or has overflowed or saturated.
    low: float = -math.inf
    high: float = math.inf
    #: The size that an error is measured against where the value, or the slope, is smaller than that.
    value_floor: Exact = everywhere
    slope_floor: Exact = everywhere
    #: A factor of the slope. Where that overflows, the slope may be infinite.
    slope_factor: Exact = everywhere


def sigmoid(x: Any) -> Any:
    return 1 / (1 + mp.exp(-x))


def softplus(x: Any) -> Any:
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


def bell(x: Any) -> Any:
    return 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)


def cubic(x: Any) -> Any:
    return mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)


def gelu_tanh_slope(x: Any) -> Any:
    rise = mp.sqrt(8 / mp.pi) * (1 + 3 * mp.mpf("0.044715") * x * x)
    return sigmoid(cubic(x)) * (1 + x * sigmoid(-cubic(x)) * rise)


def mish_slope(x: Any) -> Any:
    return mp.tanh(softplus(x)) + x * sigmoid(x) * mp.sech(softplus(x)) ** 2


def lgamma(x: Any) -> Any:
    return mp.loggamma(x) if x > 0 else mp.log(mp.pi / abs(mp.sinpi(x))) - mp.loggamma(1 - x)


def digamma(x: Any) -> Any:
    return mp.digamma(x) if x > 0 else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x)


def trigamma(x: Any) -> Any:
    if x < 0:
        return (mp.pi / mp.sinpi(x)) ** 2 - trigamma(1 - x)
    return mp.psi(1, x) if x < 1e12 else 1 / x + 1 / (2 * x * x)


def near(root: float, size: float) -> Exact:
    """Within 1 of a root, where a sum cancels."""
    return lambda x: size * (abs(x - root) < 1)


def between_poles(x: Any) -> Any:
    """Left of 0 there is a root between any two poles, where terms of this size cancel."""
    return mp.log(2 - x) if x < 0 else 0


def power_slope(x: Any, y: Any) -> Any:
    return y * x ** (y - 1)


OPERATIONS = [
    Operation("x.square()", lambda x: x * x, lambda x: 2 * x),
    Operation("x.reciprocal()", lambda x: 1 / x, lambda x: -1 / x**2),
    Operation("x.sqrt()", mp.sqrt, lambda x: 0.5 / mp.sqrt(x), 0),
    Operation("x.rsqrt()", lambda x: x**-0.5, lambda x: -0.5 * x**-1.5, 0),
    Operation("x.exp()", mp.exp, mp.exp, -800, 800),
    Operation("x.expm1()", mp.expm1, mp.exp, -800, 800),
    Operation("x.log()", mp.log, lambda x: 1 / x, 0),
    Operation("x.log2()", lambda x: mp.log(x, 2), lambda x: 1 / (x * mp.log(2)), 0),
    Operation("x.log10()", mp.log10, lambda x: 1 / (x * mp.log(10)), 0),
    Operation("x.log1p()", mp.log1p, lambda x: 1 / (1 + x), -1),
    Operation("x.sin()", mp.sin, mp.cos),
    Operation("x.cos()", mp.cos, lambda x: -mp.sin(x)),
    Operation("x.tan()", mp.tan, lambda x: mp.sec(x) ** 2),
    Operation("x.asin()", mp.asin, lambda x: (1 - x * x) ** -0.5, -1, 1),
    Operation("x.acos()", mp.acos, lambda x: -((1 - x * x) ** -0.5), -1, 1),
    Operation("x.atan()", mp.atan, lambda x: 1 / (1 + x * x)),
    Operation("x.sinh()", mp.sinh, mp.cosh, -800, 800),
    Operation("x.cosh()", mp.cosh, mp.sinh, -800, 800),
    Operation("x.tanh()", mp.tanh, lambda x: mp.sech(x) ** 2, -800, 800),
    Operation("x.asinh()", mp.asinh, lambda x: (1 + x * x) ** -0.5),
    Operation("x.acosh()", mp.acosh, lambda x: (x * x - 1) ** -0.5, 1),
    Operation("x.atanh()", mp.atanh, lambda x: 1 / (1 - x * x), -1, 1),
    Operation("x.erf()", mp.erf, bell, -40, 40),
    Operation("x.erfc()", mp.erfc, lambda x: -bell(x), -40, 40),
    Operation("x.erfinv()", mp.erfinv, lambda x: 1 / bell(mp.erfinv(x)), -1, 1),
    Operation("x.lgamma()", lgamma, digamma, value_floor=between_poles, slope_floor=between_poles),
    Operation("x.digamma()", digamma, trigamma, value_floor=between_poles),
    Operation("x.i0()", lambda x: mp.besseli(0, x), lambda x: mp.besseli(1, x), -800, 800),
    Operation("x.sigmoid()", sigmoid, lambda x: sigmoid(x) * sigmoid(-x), -800, 800),
    Operation("x.softplus()", softplus, sigmoid, -800, 800),
    Operation(
        "x.silu()",
        lambda x: x * sigmoid(x),
        lambda x: sigmoid(x) * (1 + x * sigmoid(-x)),
        -800, 800, slope_floor=near(-1.28, 0.25),
    ),
    Operation(
        "x.gelu()",
        lambda x: x * mp.ncdf(x),
        lambda x: mp.ncdf(x) + x * mp.npdf(x),
        -50, 50, slope_floor=near(-0.75, 0.25),
    ),
    Operation(
        "x.gelu('tanh')", lambda x: x * sigmoid(cubic(x)), gelu_tanh_slope,
        -50, 50, slope_floor=near(-0.75, 0.25),
    ),
    Operation(
        "x.mish()", lambda x: x * mp.tanh(softplus(x)), mish_slope, -800, 800, slope_floor=near(-1.19, 0.25)
    ),
    Operation("x.elu()", lambda x: x if x > 0 else mp.expm1(x), lambda x: mp.exp(min(x, 0)), -800, 800),
    Operation(
        "x.hardswish()",
        lambda x: x * min(max(x + 3, 0), 6) / 6,
        lambda x: (2 * x + 3) / 6 if abs(x) < 3 else mp.mpf(x > 0),
        slope_floor=near(-1.5, 0.25),
    ),
    Operation("y / x", lambda x, y: y / x, lambda x, y: -y / x**2),
    Operation("x ** y", lambda x, y: x**y, power_slope, 0, slope_factor=lambda x, y: x ** (y - 1)),
    Operation("y.abs() ** x", lambda x, y: abs(y) ** x, lambda x, y: abs(y) ** x * mp.log(abs(y)), -800, 800),
    Operation("mu.atan2(x, y)", mp.atan2, lambda x, y: y / (x * x + y * y)),
    Operation("mu.atan2(y, x)", lambda x, y: mp.atan2(y, x), lambda x, y: -y / (x * x + y * y)),
    Operation(
        "mu.logaddexp(x, y)",
        lambda x, y: max(x, y) + softplus(-abs(x - y)),
        lambda x, y: sigmoid(x - y),
        -800, 800, value_floor=lambda x, y: abs(max(x, y)),
    ),
    Operation("mu.xlogy(y, x)", lambda x, y: y * mp.log(x), lambda x, y: y / x, 0),
]  # fmt: skip
#: Those that miss the target, each with its bounds in value and in slope. docs/accuracy.md gives the reasons.
EXCEPTIONS: dict[str, tuple[float, float]] = {
    "x.gelu('tanh')": (2000, 2000),
    "mu.logaddexp(x, y)": (TARGET, 520),
}


def points(operation: Operation, dtype: mu.DType, count: int) -> list[Any]:
    """`x` at every magnitude, densely where formulas change over and near the ends, and a moderate `y`."""
    random, limits = np.random.default_rng(0), np.finfo(dtype.numpy)
    low, high = max(operation.low, -float(limits.max)), min(operation.high, float(limits.max))
    part = count // 6 + 1
    signs = random.choice([-1, 1] if low < 0 else [1], (4, part))
    exponents = math.log2(max(low, float(limits.smallest_subnormal))), math.log2(high) - 1e-6
    gaps = 2.0 ** random.uniform(-limits.nmant, 0, part) * random.choice([-1, 1], part)
    reach = math.log(limits.max) + 2
    drawn = [
        signs[0] * 2.0 ** random.uniform(*exponents, part),
        signs[1] * 2.0 ** random.uniform(-12, 16, part),
        signs[2] * (1 + gaps),
        *[random.uniform(max(low, -end), min(high, end), part) for end in (3, 14, reach)],
    ]
    x = random.permutation(np.concatenate(drawn)).astype(dtype.numpy)
    x = x[(x > low) & (x < high) & ((x != np.round(x)) | (x > 0) | ("gamma" not in operation.call))]
    # The same length for all, so that they can share a program.
    x = np.resize(x, count)
    y = (random.choice([-1, 1], count) * 2.0 ** random.uniform(-6, 3, count)).astype(dtype.numpy)
    return [x, y] if re.search(r"\by\b", operation.call) else [x]


def computed(operation: Operation, operands: list[Any], dtype: mu.DType) -> list[Any]:
    """The value and the slope, not yet read."""
    x, *others = (mu.Constant(array, dtype) for array in operands)
    names = {"mu": mu, **dict(zip("y", others, strict=False))}
    value, pullback = mu.vjp(lambda x: eval(operation.call, {**names, "x": x}), x)
    return [value, pullback(mu.ones_like(value))[0]]


def errors(exact: Exact, floor: Exact, factor: Exact, operands: list[Any], results: Any) -> Iterator[float]:
    limits = np.finfo(results.dtype)
    # So near to underflow, a factor of the result may be denormal.
    least, largest = float(limits.tiny) * 2**10, float(limits.max)
    for result, *point in zip(results.tolist(), *[array.tolist() for array in operands], strict=True):
        with mp.workprec(110):
            numbers = list(map(mp.mpf, point))
            true = exact(*numbers)
            found = math.copysign(largest, result) if math.isinf(result) else result
            true = min(max(true, -largest), largest)
            size = max(abs(true), floor(*numbers))
            overflowed = math.isinf(result) and result * true > 0 and factor(*numbers) > largest
            if overflowed or (size < least and abs(found) < 2 * least):
                yield 0
                continue
            ulp = mp.ldexp(1, mp.frexp(size)[1] - 1 - limits.nmant)
            yield math.inf if math.isnan(result) else float(abs(found - true) / ulp)


def worst(operation: Operation, operands: list[Any], results: list[Any]) -> list[tuple[float, float]]:
    """The greatest error of the value and of the slope, each with the `x` at which it is."""
    rules = [
        (operation.value, operation.value_floor, everywhere),
        (operation.slope, operation.slope_floor, operation.slope_factor),
    ]
    return [
        max(zip(errors(*rule, operands, result), operands[0].tolist(), strict=True))
        for rule, result in zip(rules, results, strict=True)
    ]


def main(count: str = "3000", pattern: str = "") -> int:
    misses = 0
    print(
        f"{'':20}"
        + "".join(f"{f'{t} {part}':>26}" for t in ("float32", "float64") for part in ("value", "slope"))
    )
    for operation in filter(lambda each: re.search(pattern, each.call), OPERATIONS):
        line, bounds = f"{operation.call:20}", EXCEPTIONS.get(operation.call, (TARGET, TARGET))
        for dtype in (mu.float32, mu.float64):
            operands = points(operation, dtype, int(count))
            results = mu.stack(computed(operation, operands, dtype)).numpy()
            for (error, at), bound in zip(worst(operation, operands, list(results)), bounds, strict=True):
                misses += error > bound
                line += f"{error:10.3g}{' !'[error > bound]} at {at:<11.4g}"
        print(line, flush=True)
    return misses


if __name__ == "__main__":
    sys.exit(bool(main(*sys.argv[1:])))
