"""The kernels of the factorisations that take no iteration: Cholesky, LU and QR. See `teams`."""

# It finds the upper factor, whose rows lie along memory. Blocks go in the order of `substitute`. A pivot that
# is not positive leaves a zero on the diagonal.
CHOLESKY = """
copy_block_$S(work, stride, $matrix + task * n * n, 1, n, n, n, (n + $W - 1) & -$W, 1);
SYNC;
ROUNDS(start, 0, n, 16) {
const long end = LESSER(start + 16, n), span = (start + 16) & -(start + 16), first = start + 16 - span;
ROUNDS(i, start, end, 1) {
__global $S *row = work + i * stride;
$S pivot = row[i];
FOR(k, start, i) pivot -= work[k * stride + i] * work[k * stride + i];
pivot = pivot <= 0 ? 0 : sqrt(pivot);
SYNC;
ACROSS(j, i, n, $W) {
$V rest = $at(row + j);
FOR(k, start, i) rest -= work[k * stride + i] * $at(work + k * stride + j);
const $V past = $lanes - ($S)(i - j);
$at(row + j) = past > 0 ? rest / pivot : past == 0 ? ($V)pivot : ($V)0;
}
SYNC;
}
__global const $S *done = work + first * stride + end;
if (end < n) subtract_product_$S(
work + end * stride + end, stride, done, 1, stride, done, stride, LESSER(span, n - end), n - end, span, true
);
SYNC;
}
copy_block_$S($factor + task * n * n, n, work, 1, stride, n, n, n, -1);
"""

# With partial pivoting, for m >= n. Each panel of 16 columns is copied out, to lie along memory. Sizes are
# compared by their bits, which makes NaN the largest. A column of zeros is passed over.
LU = """
__global long *order = $order + task * m;
__global $S *panel = work + m * stride;
$S sign = 1;
copy_block_$S(work, stride, $matrix + task * m * n, n, 1, m, n, (n + $W - 1) & -$W, 0);
EACH(i, 0, m) order[i] = i;
SYNC;
ROUNDS(start, 0, n, 16) {
const long end = LESSER(start + 16, n), span = (start + 16) & -(start + 16), first = start + 16 - span;
const long height = m - start, width = end - start;
__global $S *corner = work + start * stride + start;
copy_block_$S(panel, panel_stride, corner, 1, stride, width, height, (height + $W - 1) & -$W, 0);
SYNC;
ROUNDS(k, 0, width, 1) {
__global $S *column = panel + k * panel_stride;
long best = k;
$bits largest = 0;
FOR(i, k, height) {
const $bits size = as_$bits(column[i]) << 1;
best = size > largest ? i : best, largest = size > largest ? size : largest;
}
const $S pivot = largest ? column[best] : 1;
sign = best == k ? sign : -sign;
SYNC;
ACROSS(j, 0, best == k ? 0 : n, $W) {
__global $S *top = work + (start + k) * stride + j, *chosen = work + (start + best) * stride + j;
const $V kept = $at(top);
$at(top) = $at(chosen), $at(chosen) = kept;
}
EACH(j, 0, width) {
const $S kept = panel[j * panel_stride + k];
panel[j * panel_stride + k] = panel[j * panel_stride + best], panel[j * panel_stride + best] = kept;
}
if (MEMBER == 0) {
const long kept = order[start + k];
order[start + k] = order[start + best], order[start + best] = kept;
}
SYNC;
ACROSS(i, k + 1, height, $W) {
const $V factor = $at(column + i) / pivot, past = $lanes - ($S)(k - i);
$at(column + i) = past > 0 ? factor : $at(column + i);
FOR(j, k + 1, width) {
__global $S *later = panel + j * panel_stride;
$at(later + i) = past > 0 ? $at(later + i) - factor * later[k] : $at(later + i);
}
}
SYNC;
}
copy_block_$S(corner, stride, panel, 1, panel_stride, height, width, width, 0);
SYNC;
const long columns = LESSER(span, n - end);
__global $S *right = work + first * stride + end, *below = work + end * stride;
substitute_$S(right, stride, columns, work + first * stride + first, stride, 1, columns ? span : 0, true);
if (columns) subtract_product_$S(
below + end, stride, below + first, stride, 1, right, stride, m - end, columns, span, false
);
SYNC;
}
copy_block_$S($factors + task * m * n, n, work, stride, 1, m, n, n, 0);
if (MEMBER == 0) $sign[task] = sign;
"""

# A task is a chunk of the columns of one right-hand side. An upper triangle is a lower one, read backwards.
SOLVE_TRIANGULAR = """
const long item_in_batch = chunks > 1 ? task / chunks : task, left = (task - item_in_batch * chunks) * chunk;
const long width = LESSER(chunk, columns - left), first = lower ? 0 : n - 1, way = lower ? 1 : -1;
const long place = (item_in_batch * n + first) * columns + left;
__global const $S *triangle = $matrix + item_in_batch * n * n + first * (n + 1);
copy_block_$S(work, stride, $given + place, way * columns, 1, n, width, (width + $W - 1) & -$W, 0);
SYNC;
substitute_$S(work, stride, width, triangle, transposed ? way : way * n, transposed ? way * n : way, n, unit);
copy_block_$S($solution + place, way * columns, work, stride, 1, n, width, width, 0);
"""

# Each panel of 32 columns is reflected by itself, and then reflects all that lie to its right at once.
QR = """
const long count = LESSER(m, n);
__global $S *reflections = work + m * stride, *v = reflections + m * stride, *p = v + (m + 15) / 16 * 16;
__global $S *spare = p + stride, *r = $r + task * r_rows * n;
copy_block_$S(work, stride, $matrix + task * m * n, n, 1, m, n, (n + $W - 1) & -$W, 0);
fill_block_$S(reflections, stride, m, count, 0);
SYNC;
ROUNDS(start, 0, count, 32) {
const long end = LESSER(start + 32, count), right = LESSER(start + 32, n);
ROUNDS(k, start, end, 1) {
const ${S}2 found = householder_$S(v, work + k, stride, k, m, reflections + k, stride);
combine_rows_$S(p, found.y, v, work, stride, k, m, k + 1, right);
EACH(i, k, m) {
ALONG(j, k + 1, right, $W) {
const $V x = $at(work + i * stride + j);
$at(work + i * stride + j) = $lanes > ($S)(k - j) ? x - v[i] * $at(p + j) : x;
}
if (i == k) work[k * stride + k] = found.x;
}
SYNC;
}
__global const $S *panel = reflections + start * stride + start;
reflect_$S(
work + start * stride + right, stride, m - start, n - right, panel, stride, right < n ? end - start : 0, true,
spare
);
}
copy_block_$S(r, n, work, stride, 1, r_rows, n, n, 1);
SYNC;
orthogonal_$S(work, stride, m, q_columns, reflections, stride, count, spare);
copy_block_$S($q + task * m * q_columns, q_columns, work, stride, 1, m, q_columns, q_columns, 0);
"""

# The product of a row over a divisor. Its power of two is kept apart, so that only the result can overflow.
PRODUCT = """
int exponent, own;
$S product = 1 / frexp($divisor[row], &exponent);
long power = -exponent;
for (long at = 0; at < length; ++at) {
product *= frexp($source[row * length + at], &own);
product = frexp(product, &exponent);
power += isfinite(product) ? own + exponent : 0;
}
$result[row] = product == 0 ? 0 : ldexp(product, (int)clamp(power, -4096L, 4096L));
"""
