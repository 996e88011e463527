"""float32 functions as straight-line code, which vectorises where a driver's own versions may not.

The coefficients are minimax fits over the ranges given. The tests hold each function within 4 ulp.
"""

from mushin_py._ir.node import Formula


def _polynomial(variable: str, *coefficients: float) -> str:
    """Horner's form, from the constant term up."""
    first, *rest = coefficients
    return f"{first!r}f + {variable} * ({_polynomial(variable, *rest)})" if rest else f"{first!r}f"


# exp(x) = 2^n exp(r) with |r| <= ln(2) / 2. Adding 1.5 * 2^23 rounds, and leaves n in the low bits.
# The power is applied in two halves, so that denormals and overflow come out of the multiplication.
EXP = Formula(
    "exp",
    f"""
$T bounded = $x < -104.0f ? ($T)-104.0f : $x > 89.0f ? ($T)89.0f : $x;
$T shifted = bounded * 1.44269504f + 0x1.8p23f;
$T n = shifted - 0x1.8p23f;
$T r = bounded - n * 0x1.62e4p-1f;
r = r - n * 1.42860677e-6f;
$T excess = r + r * r * ({_polynomial("r", 0.49999994, 0.166665211, 0.041668389, 0.00836871564, 0.00138146)});
$I power = as_$I(shifted) - 0x4B400000, part = power >> 1;
return (1.0f + excess) * as_$T((part + 127) << 23) * as_$T((power - part + 127) << 23);""",
    cost=16,
)

_WITH_SIGN = "as_$T(as_$U({}) | (as_$U($x) & 0x80000000u))"
_MAGNITUDE = "$T size = as_$T(as_$U($x) & 0x7FFFFFFFu), square = $x * $x;"

_TANH_NEAR = _polynomial("square", -0.333332837, 0.133314908, -0.0537434965, 0.0206505787, -0.00571703678)
TANH = Formula(
    "tanh",
    f"""
{_MAGNITUDE}
$T near = size + size * square * ({_TANH_NEAR});
$T far = 1.0f - 2.0f / (exp_$T(size + size) + 1.0f);
return {_WITH_SIGN.format("size < 0.625f ? near : far")};""",
    cost=24,
    calls=(EXP,),
)

_ERF_NEAR = _polynomial(
    "square",
    0.128379166,
    -0.37612626,
    0.112836003,
    -0.0268544443,
    0.00518953521,
    -0.000802084105,
    7.8891193e-05,
)
# log(erfc(1 + beyond)). From 4 on, erf rounds to 1.
_ERF_FAR = _polynomial(
    "beyond",
    *(-1.84960556, -2.63896728, -0.843111455, -0.0415420681),
    *(0.0100007663, -0.00196583895, 0.00026813781, -1.8048866e-05),
)
ERF = Formula(
    "erf",
    f"""
{_MAGNITUDE}
$T near = size + size * ({_ERF_NEAR});
$T beyond = (size > 4.0f ? ($T)4.0f : size) - 1.0f;
$T far = 1.0f - exp_$T({_ERF_FAR});
return {_WITH_SIGN.format("size < 1.0f ? near : far")};""",
    cost=30,
    calls=(EXP,),
)

SIGMOID = Formula(
    "sigmoid",
    "$T small = exp_$T($x < 0 ? $x : -$x);\nreturn ($x < 0 ? small : ($T)1) / (1 + small);",
    cost=20,
    calls=(EXP,),
)


def _guarded(name: str, near_zero: str) -> Formula:
    # PoCL's vector versions go wrong in a lane below 2^-7 when another lane is large, so they get none.
    code = f"$I small = fabs($x) < 0x1p-6f;\nreturn small ? {near_zero} : {name}(small ? ($T)1 : $x);"
    return Formula(name, code, cost=20)


SIN = _guarded("sin", "$x * (1.0f - $x * $x * 0.166666667f)")
COS = _guarded("cos", "1.0f - $x * $x * 0.5f")
