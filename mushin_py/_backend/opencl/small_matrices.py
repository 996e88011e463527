"""A CPU's kernels for small matrices, whose rows would not fill a vector. See `teams`.

A task is a run of matrices, and each has a lane to itself. So element `(i, j)` of all of them is one vector,
and they pivot by selecting.
"""

# Lanes that are left over repeat the last matrix.
_INTERLEAVE = """void interleave_$S(__global $S *to, __global const $S *from, long step, long count) {
FOR(at, 0, step) {
if (count == $W) $at(to + at * $W) = ($V)($spaced);
else FOR(lane, 0, $W) to[at * $W + lane] = from[LESSER(lane, count - 1) * step];
++from;
}
}"""

_SEPARATE = """void separate_$S(__global $S *to, __global const $S *from, long size, long count) {
FOR(lane, 0, count) {
#pragma clang loop vectorize(disable) unroll_count(4)
for (long at = 0; at < size; ++at) to[lane * size + at] = from[at * $W + lane];
}
}"""

FUNCTIONS = {"interleave": _INTERLEAVE, "separate": _SEPARATE}

RUN = """
STEP(first, task * run, LESSER(task * run + run, matrices), $W) {
const long count = LESSER($W, matrices - first);
__global part_of_${S}_row *const a = (__global part_of_${S}_row *)work, *const x = a + n * n;
interleave_$S(work, $matrix + first * n * n, n * n, count);
$each_vector
}
"""

CHOLESKY = """
FOR(j, 0, n) FOR(i, j, n) {
$V rest = a[i * n + j];
FOR(k, 0, j) rest -= a[i * n + k] * a[j * n + k];
a[j * n + i] = 0;
a[i * n + j] = i > j ? rest / a[j * n + j] : rest <= 0 ? ($V)0 : rest;
if (i == j) FOR(at, (j * n + j) * $W, (j * n + j + 1) * $W) work[at] = sqrt(work[at]);
}
separate_$S($factor + first * n * n, work, n * n, count);
"""

# `x` holds the order of the rows, and then its sign.
LU = """
FOR(i, 0, n) x[i] = ($S)i;
x[n] = 1;
FOR(k, 0, n) {
$V best = ($S)k, largest = -1;
FOR(i, k, n) {
const $V own = a[i * n + k], size = own != own ? ($V)INFINITY : own < 0 ? -own : own;
best = size > largest ? ($V)($S)i : best, largest = size > largest ? size : largest;
}
x[n] = best == ($S)k ? x[n] : -x[n];
FOR(j, 0, n + 1) {
__global part_of_${S}_row *const column = j < n ? a + j : x;
const long step = j < n ? n : 1;
const $V top = column[k * step];
$V chosen = top, row = ($S)k;
FOR(i, k + 1, n) {
const $V own = column[i * step];
row += 1;
chosen = best == row ? own : chosen, column[i * step] = best == row ? top : own;
}
column[k * step] = chosen;
}
const $V pivot = largest == 0 ? ($V)1 : a[k * n + k];
FOR(i, k + 1, n) {
const $V factor = a[i * n + k] /= pivot;
FOR(j, k + 1, n) a[i * n + j] -= factor * a[k * n + j];
}
}
separate_$S($factors + first * n * n, work, n * n, count);
separate_$S($sign + first, work + (n * n + n) * $W, 1, count);
FOR(lane, 0, count) FOR(i, 0, n) $order[(first + lane) * n + i] = (int)work[(n * n + i) * $W + lane];
"""

SOLVE_TRIANGULAR = """
const long start = lower ? 0 : n - 1, way = lower ? 1 : -1;
const long row = transposed ? 1 : n, step = transposed ? n : 1;
interleave_$S(work + n * n * $W, $given + first * n * columns, n * columns, count);
for (long i = start; i >= 0 && i < n; i += way) FOR(j, 0, columns) {
$V rest = x[i * columns + j];
#pragma nounroll
for (long k = start; k != i; k += way) rest -= a[i * row + k * step] * x[k * columns + j];
x[i * columns + j] = unit ? rest : rest / a[i * n + i];
}
separate_$S($solution + first * n * columns, work + n * n * $W, n * columns, count);
"""
