"""float32 functions as straight-line code, which vectorises where a driver's own versions may not.

The coefficients are minimax fits over the ranges given. The tests hold each function within 4 ulp.
"""

from mushin_py._backend.opencl.snippet import Snippet


def _polynomial(variable: str, *coefficients: float) -> str:
    """Horner's form, from the constant term up."""
    first, *rest = coefficients
    return f"{first!r}f + {variable} * ({_polynomial(variable, *rest)})" if rest else f"{first!r}f"


def _two_chains(variable: str, square: str, *coefficients: float) -> str:
    """The even and the odd terms apart, which halves the time spent waiting for the last product."""
    even, odd = _polynomial(square, *coefficients[::2]), _polynomial(square, *coefficients[1::2])
    return f"({odd}) * {variable} + ({even})"


_EXP_REST = _two_chains("r", "square", 0.49999994, 0.166665211, 0.041668389, 0.00836871564, 0.00138146)
# exp(x) = 2^n exp(r) with |r| <= ln(2) / 2. Adding 1.5 * 2^23 rounds, and leaves n in the low bits.
# The power is applied in two halves, so that denormals and overflow come out of the multiplication.
# What is plainly zero, such as a masked score, is kept out of it, since underflow is slow.
EXP = Snippet(
    "exp",
    f"""
$I vanishes = $x < -104.0f;
$T bounded = vanishes ? ($T)0 : $x > 89.0f ? ($T)89.0f : $x;
$T shifted = bounded * 1.44269504f + 0x1.8p23f;
$T n = shifted - 0x1.8p23f;
$T r = bounded - n * 0x1.62e4p-1f;
r = r - n * 1.42860677e-6f;
$T square = r * r;
$T excess = r + square * ({_EXP_REST});
#if defined(SCALE) && $N + 0 == 16
$T whole = SCALE(1.0f + excess, n);
#else
$I power = as_$I(shifted) - 0x4B400000, part = power >> 1;
$T whole = (1.0f + excess) * as_$T((part + 127) << 23) * as_$T((power - part + 127) << 23);
#endif
return vanishes ? ($T)0 : whole;""",
)

_WITH_SIGN = "as_$T(as_$U({}) | (as_$U($x) & 0x80000000u))"
_MAGNITUDE = "$T size = as_$T(as_$U($x) & 0x7FFFFFFFu), square = $x * $x;"

_TANH_NEAR = _polynomial("square", -0.333332837, 0.133314908, -0.0537434965, 0.0206505787, -0.00571703678)
TANH = Snippet(
    "tanh",
    f"""
{_MAGNITUDE}
$T near = size + size * square * ({_TANH_NEAR});
$T far = 1.0f - 2.0f / (exp_$T(size + size) + 1.0f);
return {_WITH_SIGN.format("size < 0.625f ? near : far")};""",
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
ERF = Snippet(
    "erf",
    f"""
{_MAGNITUDE}
$T near = size + size * ({_ERF_NEAR});
$T beyond = (size > 4.0f ? ($T)4.0f : size) - 1.0f;
$T far = 1.0f - exp_$T({_ERF_FAR});
return {_WITH_SIGN.format("size < 1.0f ? near : far")};""",
    calls=(EXP,),
)

SIGMOID = Snippet(
    "sigmoid",
    "$T small = exp_$T($x < 0 ? $x : -$x);\nreturn ($x < 0 ? small : ($T)1) / (1 + small);",
    calls=(EXP,),
)

# The normal distribution's tail beyond `size` is `bell` times a smooth function, fitted up to 15.
_TAIL = _two_chains(
    "t",
    "square",
    *(0.119687267, 0.11956007, 0.110337257, 0.0778972432, 0.0976237804),
    *(-0.0822233781, 0.19521828, -0.230830342, 0.11356315, -0.0208333172),
)
# The exponential would magnify the rounding of the square, so a fused multiply-add finds what that lost.
_DISTRIBUTION = f"""
$T size = as_$T(as_$U($x) & 0x7FFFFFFFu);
size = size > 15.0f ? ($T)15.0f : size;
$T rounded = size * size, lost = size * size - rounded;
$T bell = exp_$T(-0.5f * rounded) * (1.0f - 0.5f * lost);
$T t = 1.0f / (size * 0.3f + 1.0f), square = t * t;
$T tail = bell * t * ({_TAIL});
$T below = $x < 0 ? tail : 1.0f - tail;
"""
GELU = Snippet("gelu", f"{_DISTRIBUTION}return $x * below;", calls=(EXP,))
GELU_SLOPE = Snippet("gelu_slope", f"{_DISTRIBUTION}return $x * bell * 0.398942280f + below;", calls=(EXP,))


_SINE = _two_chains("square", "fourth", -0.166666594, 0.00833306206, -0.000198092876, 2.60506825e-06)
#: Pi / 2. The first three parts are short, so their products with a number of up to 13 bits are exact.
_QUARTER_TURN = ("0x1.92p0f", "0x1.fb4p-12f", "0x1.444p-24f", "0x1.68c234p-39f")


def _periodic(name: str, shift: str, quarters: str, sign: str, reduces: str) -> Snippet:
    """The sine of what is left of `x` after a whole number of `quarters` turns, within a quarter of zero."""
    reduced = "".join(f"r = r - quarters * {part};\n" for part in _QUARTER_TURN)
    # PoCL's own goes wrong in a tiny lane beside a large one, so it gets only the large ones.
    far = Snippet(f"far_{name}", f"return {name}(fabs($x) > 8192.0f ? $x : ($T)1);", rare=True)
    code = f"""
$T r = $x;
if ({reduces}) {{
$T shifted = ($x * 0.318309886f{shift}) + 0x1.8p23f;
$T halves = shifted - 0x1.8p23f, quarters = {quarters};
{reduced}r = as_$T(as_$U(r) ^ ({sign}as_$U(shifted) << 31));
}}
$T square = r * r, fourth = square * square;
$T near = r * (1.0f + square * ({_SINE}));
$I is_far = fabs($x) > 8192.0f ? ($I)-1 : ($I)0;
return any(is_far) ? (is_far ? far_{name}_$T($x) : near) : near;"""
    return Snippet(name, code, (far,))


# Reducing would leave a small angle as it is, and takes as long as the rest.
SIN = _periodic("sin", "", "halves + halves", "", "any(fabs($x) > 1.5f ? ($I)-1 : ($I)0)")
COS = _periodic("cos", " - 0.5f", "halves * 2.0f + 1.0f", "~", "true")
