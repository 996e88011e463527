"""OpenCL C for moving eight lanes between registers and memory, of which the first `count` are real.

`$T` is the vector's type and `$M` the type of an element in memory.
"""

LANES = "(int8)(0, 1, 2, 3, 4, 5, 6, 7)"

IN_RANGE = f"""inline int8 in_range(long first, long stride, long limit) {{
long8 at = first + convert_long8({LANES}) * stride;
return convert_int8(as_ulong8(at) < (ulong)limit) & 1;
}}"""

LOAD_STRIDED = """inline $T load_strided_$M(__global const $M *at, long stride, long count) {
if (count >= 8) {
if (stride == 1) return convert_$T(vload8(0, at));
return ($T)(at[0], at[stride], at[2 * stride], at[3 * stride],
at[4 * stride], at[5 * stride], at[6 * stride], at[7 * stride]);
}
const long last = count - 1;
return ($T)(at[0], at[min(1L, last) * stride], at[min(2L, last) * stride], at[min(3L, last) * stride],
at[min(4L, last) * stride], at[min(5L, last) * stride], at[last * stride], at[0]);
}"""

LOAD_EACH = """inline $T load_each_$M(__global const $M *base, long8 starts, long stride, int8 guard, long count) {
long at[8];
int allowed[8];
$M lanes[8];
vstore8(starts, 0, at);
vstore8(guard, 0, allowed);
#pragma nounroll
for (int lane = 0; lane < 8; ++lane) {
lanes[lane] = lane < count && allowed[lane] ? base[at[lane] + lane * stride] : 0;
}
return convert_$T(vload8(0, lanes));
}"""

LOAD_GUARDED = """inline $T load_guarded_$M(__global const $M *base, long at, long stride, int8 guard, long count) {
if (stride == 1 && all(-guard)) return convert_$T(vload8(0, base + at));
return any(-guard) ? load_each_$M(base, (long8)at, stride, guard, count) : ($T)0;
}"""

STORE = """inline void store_$M(__global $M *at, long stride, long count, $T value) {
if (stride == 1 && count >= 8) {
vstore8(convert_${M}8(value), 0, at);
return;
}
$M lanes[8];
vstore8(convert_${M}8(value), 0, lanes);
#pragma nounroll
for (int lane = 0; lane < min(count, 8L); ++lane) at[lane * stride] = lanes[lane];
}"""
