"""OpenCL C for the draws that may have to try again. `$x` is 64 random bits, and `$y` the parameter.

The bits start a stream of the element's own, and a lane keeps its first success, so no draw depends on its
neighbours. At least half of all tries succeed, so 64 of them are enough, and bound the work on bad input.
"""

# SplitMix64 (Steele and others, 2014).
_NEXT = """state += 0x9E3779B97F4A7C15ul;
mixed = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ul;
mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBul;
mixed ^= mixed >> 31;"""
_STREAM = "ulong$N state = as_ulong$N($x), mixed = state;"


def _uniform(name: str) -> str:
    """In (0, 1], and with all its digits near 0."""
    return f"{_NEXT}\nconst $T {name} = convert_$T(as_long$N(mixed >> 1 | 1)) * 0x1p-63f;"


def _while(condition: str) -> str:
    return f"for (int round = 1; round <= 64 && any({condition} ? ($I)-1 : ($I)0); ++round)"


# `$y` of the 2^64 values are left over once every remainder has as many as the others.
EVEN_BITS = f"""
{_STREAM}
$U kept = state;
{_while("(kept ^ 1ul << 63) < as_$U($y)")} {{
{_NEXT}
kept = (kept ^ 1ul << 63) < as_$U($y) ? mixed : kept;
}}
return as_$T(kept);"""

# log(draw / concentration), by Marsaglia and Tsang's method (2000). It neither underflows for a tiny
# concentration, nor loses the spread of a huge one.
GAMMA = f"""
{_STREAM}
const $T third = ($T)1 / 3, middle = $y < 1 ? $y + 2 * third : $y - third, spread = third / sqrt(middle);
$T found = 0;
$I pending = $y > 0;
{_while("pending")} {{
{_uniform("radius")}
{_uniform("turn")}
{_uniform("height")}
const $T pi = ($T)0x1.921fb4p1f + 0x1.4442d2p-23f;
const $T normal = sqrt(-2 * log(radius)) * cos_$T(turn * pi), stride = spread * normal;
const $T tried = 3 * log1p(stride > -1 ? stride : ($T)0);
const $I fits = stride > -1 && log(height) < 0.5f * normal * normal - middle * exp_excess_$T(tried);
found = pending && fits ? tried : found;
pending = pending && !fits;
}}
{_uniform("near")}
{_uniform("far")}
const $T shrunk = log(middle) - log($y) + (near < 0.5f ? log1p(-near) : log(0.5f * far)) / $y;
return found + ($y < 1 ? shrunk : log1p(-third / $y));"""

# The draw less the whole part of the rate, which float32 holds where it could not hold the draw. Under 10 it
# inverts the upper tail, and from there on it is Hormann's transformed rejection (1993).
POISSON = f"""
{_STREAM}
const $T whole = floor($y), low = $y < 10 ? $y : ($T)0, high = $y < 10 ? ($T)10 : $y;
{_uniform("level")}
$T found = -whole, mass = exp(-low), above = -expm1(-low);
const $T negligible = above * 0x1p-30f;
{_while("level < above")} {{
found += level < above ? ($T)1 : ($T)0;
mass *= low / round;
above = mass < negligible ? ($T)0 : above - mass;
}}
const $T b = 0.931f + 2.53f * sqrt(high), a = 0.02483f * b - 0.059f;
const $T hat = 1.1239f + 1.1328f / (b - 3.4f), squeeze = 0.9277f - 3.6224f / (b - 2);
$I pending = $y >= 10;
{_while("pending")} {{
{_uniform("across")}
{_uniform("height")}
const $T centred = across - 0.5f, edge = 0.5f - fabs(centred);
const $T tried = floor((2 * a / edge + b) * centred + ((high - whole) + 0.43f)), count = whole + tried;
const $T inverse = 1 / count, square = inverse * inverse;
const $T stirling = inverse * (1.0f / 12 - square * (1.0f / 360 - square * (1.0f / 1260)));
const $T deviance = count * exp_excess_$T(-log1p((tried - (high - whole)) / high));
const $T chance = count > 0 ? -deviance - 0.5f * log(6.28318531f * count) - stirling : -high;
const $I is_tried = count >= 0 && (edge >= 0.013f || height <= edge);
const $I is_under = log(height * hat / (a / (edge * edge) + b)) <= chance;
const $I fits = (edge >= 0.07f && height <= squeeze) || (is_tried && is_under);
found = pending && fits ? tried : found;
pending = pending && !fits;
}}
return found;"""

#: For each primitive, its code and the functions of one operand that it calls.
DRAWS: dict[str, tuple[str, tuple[str, ...]]] = {
    "even_bits": (EVEN_BITS, ()),
    "gamma_draw": (GAMMA, ("cos", "exp_excess")),
    "poisson_draw": (POISSON, ("exp_excess",)),
}
