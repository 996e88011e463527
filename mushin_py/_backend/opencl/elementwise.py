"""The OpenCL C of the elementwise primitives. Any other is its expansion, or the built-in of its name."""

from __future__ import annotations

from functools import cache

from mushin_py._backend.opencl import approximations, sampling, small_types
from mushin_py._backend.opencl.expansions import print_steps
from mushin_py._backend.opencl.snippet import Snippet
from mushin_py._dtypes import DType, float32
from mushin_py._ops.expansions import expansion
from mushin_py._ops.terms import steps_of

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
# The key also picks where the counter starts.
_PHILOX = """
ulong$N counter = as_ulong$N($x) + as_ulong$N($y);
uint$N left = convert_uint$N(counter), right = convert_uint$N(counter >> 32);
uint$N key = convert_uint$N(as_ulong$N($y) >> 16);
for (int round = 0; round < 10; ++round, key += 0x9E3779B9u) {
    ulong$N product = convert_ulong$N(left) * 0xD256D193ul;
    left = convert_uint$N(product >> 32) ^ key ^ right;
    right = convert_uint$N(product);
}
return as_long$N(convert_ulong$N(left) << 32 | convert_ulong$N(right));"""

_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*"}
_COMPARISONS = {
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip

_GENERAL = {
    **{name: f"$x {symbol} $y" for name, symbol in _ARITHMETIC.items()},
    **{name: f"convert_int$N($x {symbol} $y) & 1" for name, symbol in _COMPARISONS.items()},
    "and": "$x & $y",
    "or": "$x | $y",
    "xor": "$x ^ $y",
    "divide": "$x / $y",
    "negate": "-$x",
    "where": "convert_$I($x) != 0 ? $y : $z",
    # Written out, because `fmax` drops NaN.
    "maximum": "($x > $y || $x != $x) ? $x : $y",
    "minimum": "($x < $y || $x != $x) ? $x : $y",
    "relu": "$x <= 0 ? ($T)0 : $x",
    "sign": "$x > 0 ? ($T)1 : $x < 0 ? ($T)-1 : $x == 0 ? ($T)0 : $x",
    "abs": "fabs($x)",
    "floor_divide": _FLOATING_REMAINDER
    + """$T whole = rint(($x - rest) / $y) - (moved ? ($T)1 : ($T)0);
return $y == 0 ? $x / $y : whole == 0 ? copysign(($T)0, $x / $y) : whole;""",
    "remainder": _FLOATING_REMAINDER + "return moved ? rest + $y : rest == 0 ? copysign(($T)0, $y) : rest;",
    "power": "pow($x, $y)",
    "tanh": "fabs($x) > 20 ? copysign(($T)1, $x) : tanh($x)",
    "sigmoid": "$T small = exp(-fabs($x));\nreturn ($x < 0 ? small : ($T)1) / (1 + small);",
    "softplus": "($x > 0 ? $x : ($T)0) + log1p(exp(-fabs($x)))",
    "round": "rint($x)",
    "cast": "convert_$T($x)",
    "philox": _PHILOX,
}

_INTEGER = {
    # Signed overflow is undefined in C, so integers go through unsigned ones.
    **{name: f"as_$T(as_$U($x) {symbol} as_$U($y))" for name, symbol in _ARITHMETIC.items()},
    "negate": "as_$T(-as_$U($x))",
    "maximum": "$x > $y ? $x : $y",
    "minimum": "$x < $y ? $x : $y",
    "abs": "as_$T(abs($x))",
    "floor": "$x",
    "floor_divide": _INTEGER_REMAINDER
    + """$T whole = $x / divisor - (moved ? ($T)1 : ($T)0);
return $y == 0 ? ($T)0 : $y == -1 ? as_$T(-as_$U($x)) : whole;""",
    "remainder": _INTEGER_REMAINDER + "return moved ? rest + divisor : rest;",
    # A negative exponent gives the true power rounded toward zero.
    "power": """
$U product = 1, base = as_$U($x);
for (int bit = 0; bit < 8 * sizeof($T) / vec_step($T) - 1; ++bit, base *= base)
    product = (($y >> bit) & 1) != 0 ? product * base : product;
return ($y < 0 && $x != 1 && $x != -1) ? ($T)0 : as_$T(product);""",
}

_SINGLE = {each.name: each for each in vars(approximations).values() if isinstance(each, Snippet)}


def _as_function(part: Snippet) -> Snippet:
    return part if "return" in part.code else part._replace(code=f"return {part.code};")


@cache
def snippet(name: str, operand: DType, result: DType, count: int) -> Snippet:
    """For the primitive `name` with `count` operands, of which the last has the type `operand`."""
    if result is not result.wide:
        return small_types.cast(operand, result)
    if name == "cast" and operand.is_floating and not result.is_floating:
        # Out of range, a plain conversion to an integer is undefined. PoCL's saturating one mishandles NaN.
        return Snippet(name, "convert_${T}_sat($x == $x ? $x : 0)")
    if name == "unit_interval" and result is float32:
        return Snippet(name, "convert_$T(convert_int$N(as_ulong$N($x) >> 40)) * 0x1p-24f")
    if name == "unit_interval":
        return Snippet(name, "convert_$T(as_ulong$N($x) >> 11) * 0x1p-53")
    if name in sampling.DRAWS:
        body, called = sampling.DRAWS[name]
        return Snippet(name, body, tuple([_as_function(snippet(own, operand, result, 1)) for own in called]))
    if operand is float32 and name in _SINGLE:
        return _SINGLE[name]
    code = (None if operand.is_floating else _INTEGER.get(name)) or _GENERAL.get(name)
    if not code and (formula := expansion(name)):
        single = operand is float32
        steps = steps_of(formula, count, single)
        return print_steps(name, steps, count, single, lambda own, n: snippet(own, operand, result, n))
    return Snippet(name, code or f"{name}({', '.join(['$x', '$y', '$z'][:count])})")
