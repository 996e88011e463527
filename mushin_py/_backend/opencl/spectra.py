"""The kernels of `eigh` and `svd`. See `teams`.

Reflections leave a diagonal `d` with one neighbour `e`, and QR sweeps with implicit shifts clear `e`. One
member does many sweeps and notes their rotations. Then all apply those, each to its own columns.
"""

from __future__ import annotations

from mushin_py._backend.opencl.matrix_blocks import with_parts

# The cosine and sine that turn (x, z) into (r, 0), and r.
_GIVENS = """${S}4 givens_$S($S x, $S z) {
const $S square = x * x + z * z;
if (square > ${LIMIT}_MIN / ${LIMIT}_EPSILON) {
const $S r = sqrt(square);
return (${S}4)(x / r, z / r, r, 0);
}
const $S size = fabs(x) + fabs(z);
if (size == 0) return (${S}4)(1, 0, 0, 0);
x /= size, z /= size;
const $S r = sqrt(x * x + z * z);
return (${S}4)(x / r, z / r, r * size, 0);
}"""

# Roots near 1 round down more often than up, and many such rotations would stretch the vectors.
_NOTE = """${S}4 note_$S(long first, long second, ${S}4 g) {
const $S of_cosine = g.x * g.x - 1, of_sine = g.y * g.y - 1;
const $S excess = fabs(g.x) > fabs(g.y) ? of_cosine + g.y * g.y : of_sine + g.x * g.x;
return (${S}4)(($S)first, ($S)second, g.x - g.x * (excess / 2), g.y - g.y * (excess / 2));
}"""

# A note has two rows, a cosine and a sine. The second row is mostly the next note's first, and stays in
# registers.
_ROTATE = """void rotate_$S(__global $S *a, long stride, long columns, __global const $S *notes, long count) {
STEP(j, MEMBER * $W * $PARTS, count ? columns : 0, MEMBERS * $W * $PARTS) {
#define PARTS _Pragma("unroll") for (int part = 0; part < $PARTS; ++part) if (j + part * $W < columns)
$V held[$PARTS] = {0};
__global $S *row = a + (int)notes[0] * stride + j;
PARTS held[part] = $at(row + part * $W);
FOR(at, 0, count) {
__global const $S *note = notes + 4 * at;
__global $S *first = a + (int)note[0] * stride + j, *second = a + (int)note[1] * stride + j;
const $S c = note[2], s = note[3];
if (first != row) {
PARTS $at(row + part * $W) = held[part], held[part] = $at(first + part * $W);
}
PARTS {
const $V other = $at(second + part * $W);
$at(first + part * $W) = c * held[part] + s * other;
held[part] = c * other - s * held[part];
}
row = second;
}
PARTS $at(row + part * $W) = held[part];
#undef PARTS
}
}"""

# It scales the matrix by a power of two to a size of about 1, and gives the factor that undoes that. One that
# is not finite becomes zeros, with a factor of NaN.
_NORMALIZE = """$S normalize_$S(__global $S *a, long stride, long n, __global $S *spare) {
EACH(i, 0, n) {
$bits largest = 0;
FOR(j, 0, n) {
const $bits size = as_$bits(a[i * stride + j]) << 1;
largest = size > largest ? size : largest;
}
spare[i] = as_$S(largest >> 1);
}
SYNC;
$bits largest = 0;
FOR(i, 0, n) largest = as_$bits(spare[i]) > largest ? as_$bits(spare[i]) : largest;
const $S power = as_$S(largest & as_$bits(($S)INFINITY)), factor = power > 0 ? power : ${LIMIT}_MIN;
const bool is_finite = factor <= ${LIMIT}_MAX;
FOR(i, 0, n) ACROSS(j, 0, n, $W) {
$at(a + i * stride + j) = is_finite ? $at(a + i * stride + j) / factor : ($V)0;
}
SYNC;
return is_finite ? factor : NAN;
}"""

# The reflections in `basis` give way to their product, whose columns become rows there.
_BASIS = """void basis_$S(__global $S *basis, __global $S *a, long stride, long n, __global $S *spare) {
orthogonal_$S(a, stride, n, n, basis, stride, n, spare);
copy_block_$S(basis, stride, a, 1, stride, n, n, (n + $W - 1) & -$W, 0);
SYNC;
}"""

# The sign that makes the largest element of a vector positive.
_ORIENTATION = """$S orientation_$S(__global const $S *vector, long n) {
$S largest = 0;
FOR(j, 0, n) largest = fabs(vector[j]) > fabs(largest) ? vector[j] : largest;
return largest < 0 ? -1 : 1;
}"""

# `shown` is n, or 0 if no vectors are wanted. Where sweeps stall, what is small beside the whole matrix
# counts as zero.
_SPECTRUM = """
const long shown = has_vectors ? n : 0, capacity = $SWEEPS * n;
__global $S *left = work + n * stride, *right = left + n * stride, *d = right + n * stride, *e = d + stride;
__global $S *v = e + stride, *u = v + stride, *p = u + stride, *state = p + stride, *spare = state + stride;
__global $S *left_notes = spare, *right_notes = spare + 4 * capacity;
$load
const $S factor = normalize_$S(work, stride, n, p);
$reduce
long high = n - 1, sweeps = 0, stalls = 0;
for (bool goes_on = true; goes_on;) {
if (MEMBER == 0) {
long lefts = 0, rights = 0;
#define NOTE(notes, count, i, j, g) ((__global ${S}4 *)notes)[count++] = note_$S(i, j, g)
while (high > 0 && lefts + n <= capacity && sweeps < 30 * n) {
const $S relative = ${LIMIT}_EPSILON * (stalls < 10 ? ($S)0.25f : 2);
const $S least = ${LIMIT}_EPSILON * (stalls < 10 ? ${LIMIT}_EPSILON : 1);
long low = high;
while (low > 0 && fabs(e[low - 1]) > least + relative * (fabs(d[low - 1]) + fabs(d[low]))) --low;
if (low > 0) e[low - 1] = 0;
if (low == high) {
--high, stalls = 0;
continue;
}
++sweeps, ++stalls;
$sweep
}
#undef NOTE
state[0] = lefts, state[1] = rights, state[2] = high > 0 && sweeps < 30 * n;
$failed[task] = high > 0;
}
SYNC;
goes_on = state[2] != 0;
rotate_$S(left, stride, shown, left_notes, (long)state[0]);
rotate_$S(right, stride, shown, right_notes, (long)state[1]);
SYNC;
}
const $S one = factor / factor;
EACH(i, 0, n) {
long rank = 0;
$store
}
"""

_LOAD_SYMMETRIC = """
copy_block_$S(work, stride, $matrix + task * n * n, n, 1, n, n, (n + $W - 1) & -$W, -1);
fill_block_$S(left, stride, n, n, 0);
SYNC;
EACH(i, 0, n) FOR(j, 0, i) work[j * stride + i] = work[i * stride + j];
SYNC;
"""

_TRIDIAGONALIZE = """
ROUNDS(k, 0, n, 1) {
const ${S}2 found = householder_$S(v, work + k * stride, 1, k + 1, n, left + k, stride);
combine_rows_$S(p, found.y, v, work, stride, k + 1, n, k + 1, n);
const $S along = found.y / 2 * dot_$S(p, v, k + 1, n);
ACROSS(j, k + 1, n, $W) $at(u + j) = $lanes > ($S)(k - j) ? $at(p + j) - along * $at(v + j) : ($V)0;
if (MEMBER == 0) d[k] = work[k * stride + k], e[k] = found.x;
SYNC;
FOR(i, k + 1, n) {
const $S own_v = v[i], own_u = u[i];
ACROSS(j, k + 1, n, $W) $at(work + i * stride + j) -= own_v * $at(u + j) + own_u * $at(v + j);
}
SYNC;
}
basis_$S(left, work, stride, shown, spare);
"""

# With Wilkinson's shift.
_SYMMETRIC_SWEEP = """
const $S gap = (d[high - 1] - d[high]) / 2, last = e[high - 1], root = givens_$S(gap, last).z;
$S x = d[low] - d[high] + last * (last / (gap < 0 ? gap - root : gap + root)), z = e[low];
$S upper = d[low], beside = z;
FOR(k, low, high) {
const ${S}4 g = givens_$S(x, z);
if (k > low) e[k - 1] = g.z;
NOTE(left_notes, lefts, k, k + 1, g);
const $S t = (d[k + 1] - upper) * g.y + 2 * g.x * beside, next = k + 1 < high ? e[k + 1] : 0;
d[k] = upper + g.y * t, upper = d[k + 1] - g.y * t;
x = g.x * t - beside, z = g.y * next, beside = g.x * next;
}
d[high] = upper, e[high - 1] = x;
"""

_STORE_EIGENPAIR = """
FOR(j, 0, n) rank += (d[j] < d[i]) | ((d[j] == d[i]) & (j < i));
$values[task * n + rank] = d[i] * factor;
const $S sign = one * orientation_$S(left + i * stride, shown);
FOR(j, 0, shown) $vectors[(task * n + j) * n + rank] = sign * left[i * stride + j];
"""

_LOAD_SQUARE = """
copy_block_$S(work, stride, $matrix + task * n * n, n, 1, n, n, (n + $W - 1) & -$W, 0);
fill_block_$S(left, stride, 2 * n, n, 0);
SYNC;
"""

# The first row alone decides the reflection from the right, so one pass applies both to the other rows.
_BIDIAGONALIZE = """
ROUNDS(k, 0, n, 1) {
__global $S *top = work + k * stride;
const ${S}2 down = householder_$S(v, work + k, stride, k, n, left + k, stride);
combine_rows_$S(p, down.y, v, work, stride, k, n, k + 1, n);
ACROSS(j, k + 1, n, $W) $at(top + j) -= v[k] * $at(p + j);
SYNC;
const ${S}2 across = householder_$S(u, top, 1, k + 1, n, right + k, stride);
if (MEMBER == 0) d[k] = down.x, e[k] = across.x;
const $S shared = dot_$S(p, u, k + 1, n);
EACH(i, k + 1, n) {
__global $S *row = work + i * stride;
const $S own = v[i], along = across.y * (dot_$S(row, u, k + 1, n) - own * shared);
ALONG(j, k + 1, n, $W) $at(row + j) -= own * $at(p + j) + along * $at(u + j);
}
SYNC;
}
ROUNDS(side, 0, 2, 1) basis_$S(side ? right : left, work, stride, shown, spare);
"""

# A zero on the diagonal splits the matrix, once its neighbour is rotated away. Otherwise the shift is the
# smaller singular value of the last two rows.
_GOLUB_KAHAN_SWEEP = """
long zero = high - 1;
while (zero >= low && fabs(d[zero]) > least) --zero;
if (zero >= low) {
$S z = e[zero];
d[zero] = e[zero] = 0;
FOR(k, zero + 1, high + 1) {
const ${S}4 g = givens_$S(d[k], z);
NOTE(left_notes, lefts, k, zero, g);
d[k] = g.z;
if (k < high) z = -g.y * e[k], e[k] *= g.x;
}
continue;
}
const $S a = fabs(d[high - 1]), b = fabs(d[high]);
const $S shift = 2 * a / (givens_$S(a + b, e[high - 1]).z + givens_$S(a - b, e[high - 1]).z) * b;
$S upper = d[low], beside = e[low];
$S x = (fabs(upper) - shift) * (fabs(upper) + shift), z = upper * beside;
FOR(k, low, high) {
const ${S}4 g = givens_$S(x, z);
if (k > low) e[k - 1] = g.z;
NOTE(right_notes, rights, k, k + 1, g);
const ${S}4 h = givens_$S(g.x * upper + g.y * beside, g.y * d[k + 1]);
NOTE(left_notes, lefts, k, k + 1, h);
const $S above = g.x * beside - g.y * upper, below = g.x * d[k + 1], next = k + 1 < high ? e[k + 1] : 0;
d[k] = h.z, upper = h.x * below - h.y * above;
x = h.x * above + h.y * below, z = h.y * next, beside = h.x * next;
}
d[high] = upper, e[high - 1] = x;
"""

_STORE_SINGULAR_TRIPLE = """
const $S own = fabs(d[i]), sign = one * orientation_$S(right + i * stride, shown);
FOR(j, 0, n) rank += (fabs(d[j]) > own) | ((fabs(d[j]) == own) & (j < i));
$values[task * n + rank] = own * factor;
FOR(j, 0, shown) {
$u[(task * n + j) * n + rank] = (d[i] < 0 ? -sign : sign) * left[i * stride + j];
$vh[(task * n + rank) * n + j] = sign * right[i * stride + j];
}
"""


def spectrum(name: str, sweeps: int) -> str:
    """The body of a kernel, with room for the notes of so many `sweeps`."""
    steps = {
        "eigh": (_LOAD_SYMMETRIC, _TRIDIAGONALIZE, _SYMMETRIC_SWEEP, _STORE_EIGENPAIR),
        "svd": (_LOAD_SQUARE, _BIDIAGONALIZE, _GOLUB_KAHAN_SWEEP, _STORE_SINGULAR_TRIPLE),
    }
    parts = dict(zip(("load", "reduce", "sweep", "store"), steps[name], strict=True))
    return with_parts(_SPECTRUM, SWEEPS=sweeps, **parts)


def functions_for(cpu: bool) -> dict[str, str]:
    return {
        "givens": _GIVENS,
        "note": _NOTE,
        "rotate": with_parts(_ROTATE, PARTS=4 if cpu else 1),
        "normalize": _NORMALIZE,
        "basis": _BASIS,
        "orientation": _ORIENTATION,
    }
