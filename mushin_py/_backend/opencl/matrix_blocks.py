"""What the factorisations are made of: copies, products, substitution and reflections, in a workspace.

A function that has a `SYNC` also ends with one. After any other, the caller adds it.
"""

from __future__ import annotations

from string import Template

from mushin_py._backend.opencl import vectors
from mushin_py._compile.target import Target

# Rows of `length` elements, of which the first `columns` are read and the rest are zero. A `side` of 1 keeps
# only the upper triangle, and one of -1 only the lower.
_COPY = """void copy_block_$S(
__global $S *target, long target_row, __global const $S *source, long source_row, long step,
long rows, long columns, long length, int side
) {
$loops
}"""

_COPY_ON_GPU = """
EACH(at, 0, rows * length) {
const long i = at / length, j = at % length;
target[i * target_row + j] = j < columns && side * (j - i) >= 0 ? source[i * source_row + j * step] : 0;
}
"""

# A transposed source goes by squares, which are turned in registers.
_COPY_ON_CPU = """
const long band = step == 1 ? 1 : $W;
STEP(top, 0, rows, band) STEP(j, 0, length, $W) {
const bool is_inside = side == 0 || (side > 0 ? j >= top + $W : j + $W <= top);
if (step > 1 && source_row == 1 && is_inside && top + $W <= rows && j + $W <= columns) {
$V a[$W], b[$W];
FOR(at, 0, $W) {
a[at] = $at(source + top + (j + at) * step);
fetch_early(source + top + (j + at + $W) * step);
}
$transpose
FOR(at, 0, $W) $at(target + (top + at) * target_row + j) = a[at];
continue;
}
FOR(i, top, LESSER(top + band, rows)) {
const long low = side > 0 ? i - j : 0, high = (side < 0 && i < columns ? i + 1 : columns) - j;
__global $S *to = target + i * target_row + j;
__global const $S *from = source + i * source_row + j * step;
if (step == 1 && low <= 0 && high >= $W) {
$at(to) = $at(from);
continue;
}
if (j + $W <= length) $at(to) = ($V)0;
else FOR(lane, 0, length - j) to[lane] = 0;
FOR(lane, low > 0 ? low : 0, LESSER(high, $W)) to[lane] = from[lane * step];
}
}
"""

# `diagonal` times the identity.
_FILL = """void fill_block_$S(__global $S *to, long stride, long rows, long columns, $S diagonal) {
FOR(i, 0, rows) ACROSS(j, 0, columns, $W) {
$at(to + i * stride + j) = $lanes == ($S)(i - j) ? ($V)diagonal : ($V)0;
}
}"""

# c -= a @ b. With `upper`, what lies below the diagonal of c may be left out.
_SUBTRACT_PRODUCT = """void subtract_product_$S(
__global $S *c, long c_row, __global const $S *a, long a_row, long a_step, __global const $S *b, long b_row,
long rows, long columns, long depth, bool upper
) {
$loops
}"""

_PRODUCT_ON_GPU = """
EACH(at, 0, rows * columns) {
const long i = at / columns, j = at % columns;
$S sum = 0;
for (long k = 0; k < depth; ++k) sum += a[i * a_row + k * a_step] * b[k * b_row + j];
c[i * c_row + j] -= sum;
}
"""

# A strip of b is packed to stay in the first-level cache, and tiles in registers go down it.
_PRODUCT_ON_CPU = """
$V packed[$DEPTH * $PARTS];
if (rows <= 0) return;
STEP(done, 0, depth, $DEPTH) {
const long terms = LESSER(depth - done, $DEPTH);
long column = 0;
$strips
}
"""

_STRIPS = """
for (; column + ($P - 1) * $W < columns; column += $P * $W) {
FOR(k, 0, terms) {
__global const $S *from = b + (done + k) * b_row + column;
#pragma unroll
for (int part = 0; part < $P; ++part) packed[k * $P + part] = $at(from + part * $W);
}
const long height = upper ? LESSER(rows, column + $P * $W) : rows;
STEP(row, 0, height, $ROWS) {
$start
const $V *from = packed;
PLAINLY for (long k = terms, at = done * a_step; k > 0; --k, at += a_step, from += $P) {
$multiply
}
$finish
}
}
"""

_TILE_ROWS, _DEPTH = 6, 128

# x = inverse(l) @ x, for a lower triangle. Each block of rows updates as many later ones as it would if the
# triangle were halved again and again, so nearly all the work is in large products.
_SUBSTITUTE = """void substitute_$S(
__global $S *x, long x_row, long columns, __global const $S *l, long l_row, long l_step, long n, bool unit
) {
ROUNDS(start, 0, n, 16) {
const long end = LESSER(start + 16, n), span = (start + 16) & -(start + 16), first = start + 16 - span;
ACROSS(j, 0, columns, $W) FOR(i, start, end) {
$V rest = $at(x + i * x_row + j);
FOR(k, start, i) rest -= l[i * l_row + k * l_step] * $at(x + k * x_row + j);
$at(x + i * x_row + j) = unit ? rest : rest / l[i * (l_row + l_step)];
}
SYNC;
if (end < n) subtract_product_$S(
x + end * x_row, x_row, l + end * l_row + first * l_step, l_row, l_step, x + first * x_row, x_row,
LESSER(span, n - end), columns, span, false
);
SYNC;
}
}"""

_ACCUMULATE = """void accumulate_$S($V *sum, $V *excess, $V term) {
$steps
}"""

# Kahan's sum. A GPU has no lanes to spread the terms over, and the errors of equal terms would add up.
_ACCUMULATE_ON_GPU = """
const $V corrected = term - *excess, next = *sum + corrected;
*excess = next - *sum - corrected, *sum = next;
"""

# Every member finds the whole sum, which takes no longer than its share of the matrix does.
_DOT = """$S dot_$S(__global const $S *a, __global const $S *b, long first, long end) {
$V sum = 0, excess = 0;
ALONG(j, first, end, $W) accumulate_$S(&sum, &excess, $at(a + j) * $at(b + j));
return $total;
}"""

# The reflection I - tau v v' that leaves of source[first:end] only its first element. It gives that and tau,
# and also keeps v as a column. All is in units of the elements' size, so nothing overflows or underflows.
_HOUSEHOLDER = """${S}2 householder_$S(
__global $S *v, __global const $S *source, long step, long first, long end, __global $S *column, long stride
) {
const $S head = source[first * step];
EACH(i, first & -$W, (end + $W - 1) & -$W) v[i] = i > first && i < end ? source[i * step] : 0;
SYNC;
$V sum = 0, excess = 0;
ALONG(j, first, end, $W) {
const $V x = $at(v + j);
sum += x < 0 ? -x : x;
}
const $S tail = $total, size = LESSER(${LIMIT}_MAX, tail + fabs(head));
const bool is_done = tail == 0;
sum = 0;
ALONG(j, first, end, $W) {
const $V x = $at(v + j) / size;
accumulate_$S(&sum, &excess, x * x);
}
const $S alpha = head / size, norm = sqrt(alpha * alpha + $total), beta = alpha < 0 ? norm : -norm;
SYNC;
ACROSS(j, first, end, $W) {
$at(v + j) = is_done ? ($V)0 : $lanes == ($S)(first - j) ? ($V)1 : $at(v + j) / size / (alpha - beta);
}
EACH(i, first, end) column[i * stride] = v[i];
SYNC;
return is_done ? (${S}2)(head, 0) : (${S}2)(beta * size, (beta - alpha) / beta);
}"""

# p = tau v' a, over the given rows and columns. Partial sums keep a long column accurate.
_COMBINE = """void combine_rows_$S(
__global $S *p, $S tau, __global const $S *v, __global const $S *a, long stride,
long top, long bottom, long left, long right
) {
ACROSS(j, left, right, $W) $at(p + j) = ($V)0;
STEP(start, top, bottom, 256) ACROSS(j, left, right, $W) {
const long end = LESSER(start + 256, bottom);
__global const $S *from = a + start * stride + j;
$V sum0 = 0, sum1 = 0, sum2 = 0, sum3 = 0;
long i = start;
PLAINLY for (; i + 4 <= end; i += 4, from += 4 * stride) {
sum0 += v[i] * $at(from), sum1 += v[i + 1] * $at(from + stride);
sum2 += v[i + 2] * $at(from + 2 * stride), sum3 += v[i + 3] * $at(from + 3 * stride);
}
FOR(rest, 0, end - i) sum0 += v[i + rest] * $at(from + rest * stride);
$at(p + j) += tau * (sum0 + sum1 + (sum2 + sum3));
}
SYNC;
}"""

# a = H a, or H' a, where H is the product of the reflections in `count` columns of v.
_REFLECT = """void reflect_$S(
__global $S *a, long a_row, long rows, long columns, __global const $S *v, long v_row, long count,
bool transposed, __global $S *spare
) {
$loops
SYNC;
}"""

_REFLECT_ON_GPU = """
EACH(j, 0, columns) FOR(done, 0, count) {
const long k = transposed ? done : count - 1 - done;
$S along = 0, square = 0, along_excess = 0, square_excess = 0;
FOR(i, k, rows) {
const $S own = v[i * v_row + k];
accumulate_$S(&along, &along_excess, own * a[i * a_row + j]);
accumulate_$S(&square, &square_excess, own * own);
}
along = square == 0 ? 0 : 2 * along / square;
FOR(i, k, rows) a[i * a_row + j] -= along * v[i * v_row + k];
}
"""

# H = I - V T V', and the inverse of T is the upper triangle of V' V with half its diagonal. Short partial
# sums keep the rounding errors of equal elements from adding up.
_REFLECT_ON_CPU = """
__global $S *gram = spare, *y = spare + 32 * 32;
fill_block_$S(gram, 32, count, count, 0);
fill_block_$S(y, a_row, count, columns, 0);
STEP(top, 0, rows, 32) {
__global const $S *some = v + top * v_row;
const long depth = LESSER(rows - top, 32);
subtract_product_$S(gram, 32, some, 1, v_row, some, v_row, count, count, depth, false);
subtract_product_$S(y, a_row, some, 1, v_row, a + top * a_row, a_row, count, columns, depth, false);
}
EACH(k, 0, count) gram[33 * k] = gram[33 * k] == 0 ? -1 : gram[33 * k] / 2;
const long first = transposed ? 0 : count - 1, way = transposed ? 1 : -1;
substitute_$S(y + first * a_row, way * a_row, columns, gram + 33 * first, way * 32, way, count, false);
subtract_product_$S(a, a_row, v, v_row, 1, y, a_row, rows, columns, count, false);
"""

# The first columns of the product of `count` reflections.
_ORTHOGONAL = """void orthogonal_$S(
__global $S *q, long q_row, long rows, long columns, __global const $S *v, long v_row, long count,
__global $S *spare
) {
fill_block_$S(q, q_row, rows, columns, 1);
SYNC;
const long needed = LESSER(count, columns), last = needed ? (needed - 1) & -32 : 0;
ROUNDS(done, 0, needed, 32) {
const long k = last - done;
reflect_$S(
q + k * q_row + k, q_row, rows - k, columns - k, v + k * v_row + k, v_row, LESSER(count - k, 32), false, spare
);
}
}"""


def _strips(parts: int) -> str:
    """The product's loop over strips that are `parts` vectors wide."""
    start, multiply, finish = [], [], []
    for r in range(_TILE_ROWS):
        sums = {f"sum{r}_{part}": f"to{r} + {part} * $W" for part in range(parts)}
        start += [
            f"__global const $S *row{r} = a + LESSER(row + {r}, height - 1) * a_row;",
            f"__global $S *to{r} = c + (row + {r}) * c_row + column;",
            *[f"$V {name} = 0; fetch_early({place});" for name, place in sums.items()],
        ]
        multiply += [f"{name} += row{r}[at] * from[{part}];" for part, name in enumerate(sums)]
        finish += [f"if (row + {r} < height) $at({place}) -= {name};" for name, place in sums.items()]
    lines = {"start": start, "multiply": multiply, "finish": finish}
    return with_parts(
        _STRIPS, P=parts, ROWS=_TILE_ROWS, **{name: "\n".join(own) for name, own in lines.items()}
    )


def with_parts(template: str, **parts: object) -> str:
    """Fill in some of a template's blanks."""
    return Template(template).safe_substitute(parts)


def blocks_for(target: Target) -> dict[str, str]:
    # AVX-512 has twice as many registers.
    parts = target.lanes // 4
    tiles = with_parts(_PRODUCT_ON_CPU, DEPTH=_DEPTH, PARTS=parts, strips=_strips(parts) + _strips(1))
    copying = with_parts(_COPY_ON_CPU, transpose=with_parts(vectors.TRANSPOSE, T="$V", N="$W"))
    return {
        "copy_block": with_parts(_COPY, loops=copying if target.cpu else _COPY_ON_GPU),
        "fill_block": _FILL,
        "subtract_product": with_parts(_SUBTRACT_PRODUCT, loops=tiles if target.cpu else _PRODUCT_ON_GPU),
        "substitute": _SUBSTITUTE,
        "accumulate": with_parts(_ACCUMULATE, steps="*sum += term;" if target.cpu else _ACCUMULATE_ON_GPU),
        "dot": _DOT,
        "householder": _HOUSEHOLDER,
        "combine_rows": _COMBINE,
        "reflect": with_parts(_REFLECT, loops=_REFLECT_ON_CPU if target.cpu else _REFLECT_ON_GPU),
        "orthogonal": _ORTHOGONAL,
    }
