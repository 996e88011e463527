"""Write mushin_py/_ops/fits.py: polynomials that interpolate the special functions at Chebyshev's nodes.

python benchmarks/fit_polynomials.py
"""

import textwrap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]

HEADER = '''"""Polynomials in their variable less `centre`, written by benchmarks/fit_polynomials.py."""

from typing import NamedTuple


class Fit(NamedTuple):
    centre: float
    #: The coefficients for float32 and for float64, from the constant term up.
    single: tuple[float, ...]
    double: tuple[float, ...]


# fmt: off'''


def scaled_erfc(t: Any) -> Any:
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


@cache
def erfinv_ratio(w: Any) -> Any:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def scaled_bessel(order: int) -> Callable[[Any], Any]:
    return lambda v: mp.besseli(order, 8 / v) * mp.exp(-8 / v) * mp.sqrt(8 / v)


def digamma_ratio(x: Any) -> Any:
    return x * mp.digamma(x) / (x - mp.findroot(mp.digamma, 1.46))


#: A name, what it is, the function, the centre, and the interval's start and its end in each precision.
FITS: list[tuple[str, str, Callable[[Any], Any], float, float, tuple[float, float]]] = [
    ("ERFC", "(1 + 2 x) exp(x^2) erfc(x), in (x - 3) / (x + 3)", scaled_erfc, 0, -1, (0.58, 0.81)),
    ("LGAMMA", "lgamma(2 + z) / z", lambda z: mp.loggamma(2 + z) / z, 0, -0.625, (0.376, 0.376)),
    ("DIGAMMA", "x digamma(x) / (x - its root), from 1 to 2", digamma_ratio, 1.5, 1, (2, 2)),
    ("ERFINV_NEAR", "erfinv(x) / x, in w = -log(1 - x^2), up to 6.25", erfinv_ratio, 2.5, 0, (6.25, 6.25)),
    ("ERFINV_FAR", "The same from there on, in sqrt(w)", lambda s: erfinv_ratio(s * s), 3.75, 2.5, (4, 6.01)),
    ("BESSEL_0", "sqrt(x) exp(-x) I0(x), in 8 / x", scaled_bessel(0), 0.5, 0, (1, 1)),
    ("BESSEL_1", "sqrt(x) exp(-x) I1(x), in 8 / x", scaled_bessel(1), 0.5, 0, (1, 1)),
]


def shortest(
    function: Callable[[Any], Any], centre: float, low: float, high: float, bits: int
) -> list[float]:
    """The fewest coefficients that leave a relative error under 2 ** -bits."""
    ends = [mp.mpf(low) - centre, mp.mpf(high) - centre]
    probes = [ends[0] + (ends[1] - ends[0]) * (1 - mp.cospi((at + 0.01) / 60.02)) / 2 for at in range(61)]
    exact = [function(probe + centre) for probe in probes]
    for count in range(4 if bits < 30 else 14, 40):
        found = mp.chebyfit(lambda v: function(v + centre), ends, count)
        if all(abs(mp.polyval(found, v) / y - 1) < 2.0**-bits for v, y in zip(probes, exact, strict=True)):
            return [float(coefficient) for coefficient in reversed(found)]
    raise ArithmeticError("no polynomial is close enough")


def main() -> None:
    mp.mp.dps = 40
    lines = [HEADER]
    for name, meaning, function, centre, low, highs in FITS:
        lines += [f"#: {meaning}.", f"{name} = Fit(", f"    {centre},"]
        for high, bits, digits in zip(highs, (25, 54), (9, 17), strict=True):
            text = ", ".join(f"{each:.{digits}g}" for each in shortest(function, centre, low, high, bits))
            lines += textwrap.wrap(
                f"({text}),", 110, initial_indent=" " * 4, subsequent_indent=" " * 5, break_on_hyphens=False
            )
        lines.append(")")
    (Path(__file__).parents[1] / "mushin_py/_ops/fits.py").write_text("\n".join([*lines, "# fmt: on\n"]))


if __name__ == "__main__":
    main()
