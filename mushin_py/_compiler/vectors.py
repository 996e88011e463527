"""OpenCL C for moving eight lanes between registers and memory, of which the first `count` are real.

`$T` is the vector's type and `$M` the type of an element in memory.
"""

LANES = "(int8)(0, 1, 2, 3, 4, 5, 6, 7)"
INLINE = "static inline __attribute__((always_inline))"

_CONVERSIONS = "\n".join(
    f"#undef convert_{name}8\n#define convert_{name}8(x) __builtin_convertvector(x, {name}8)"
    for name in ("uchar", "int", "uint", "long", "ulong", "float", "double")
)

# PoCL's built-in functions are compiled for another CPU than the kernel is, so LLVM will not inline even
# `vload8` or `min`, and each call spills every vector register. Inner loops must do without them.
PRELUDE = f"""#undef min
#undef clamp
#define min(a, b) ((a) < (b) ? (a) : (b))
#define clamp(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))
#ifdef __clang__
{_CONVERSIONS}
#endif
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define fetch_early(at) __builtin_prefetch((const void *)(size_t)(at))
#else
#define fetch_early(at)
#endif
#if defined(__clang__) && defined(__AVX__) && defined(cl_khr_fp64)
#define OVERLOAD(type, name, code) {INLINE} __attribute__((overloadable)) type name(type x) {{ return code; }}
OVERLOAD(float8, inline_sqrt, __builtin_ia32_sqrtps256(x))
OVERLOAD(double8, inline_sqrt, sqrt(x))
OVERLOAD(float8, inline_fabs, as_float8(as_uint8(x) << 1 >> 1))
OVERLOAD(double8, inline_fabs, as_double8(as_ulong8(x) << 1 >> 1))
#undef sqrt
#undef fabs
#define sqrt inline_sqrt
#define fabs inline_fabs
#endif"""

LOAD = """$T load_$M(__global const $M *at) {
typedef ${M}8 unaligned __attribute__((aligned(sizeof($M))));
return convert_$T(*(__global const unaligned *)at);
}"""

IN_RANGE = f"""int8 in_range(long first, long stride, long limit) {{
long8 at = first + convert_long8({LANES}) * stride;
return convert_int8(at >= 0 & at < limit) & 1;
}}"""

LOAD_STRIDED = """$T load_strided_$M(__global const $M *at, long stride, long count) {
if (count >= 8) {
if (stride == 1) return load_$M(at);
return ($T)(at[0], at[stride], at[2 * stride], at[3 * stride],
at[4 * stride], at[5 * stride], at[6 * stride], at[7 * stride]);
}
const long last = count - 1;
return ($T)(at[0], at[min(1, last) * stride], at[min(2, last) * stride], at[min(3, last) * stride],
at[min(4, last) * stride], at[min(5, last) * stride], at[last * stride], at[0]);
}"""

LOAD_EACH = """$T load_each_$M(__global const $M *base, long8 starts, long stride, int8 guard, long count) {
const union { long8 whole; long lanes[8]; } at = {starts};
const union { int8 whole; int lanes[8]; } allowed = {guard};
union { ${M}8 whole; $M lanes[8]; } result;
#pragma nounroll
for (int lane = 0; lane < 8; ++lane) {
result.lanes[lane] = lane < count && allowed.lanes[lane] ? base[at.lanes[lane] + lane * stride] : 0;
}
return convert_$T(result.whole);
}"""

LOAD_GUARDED = """$T load_guarded_$M(__global const $M *base, long at, long stride, int8 guard, long count) {
// A guard is a conjunction of ranges, so it holds for all the lanes between two that it holds for.
if (stride == 1 && guard.s0 && guard.s7) return load_$M(base + at);
const int4 some = guard.lo | guard.hi;
if (!(some.s0 | some.s1 | some.s2 | some.s3)) return 0;
return load_each_$M(base, (long8)at, stride, guard, count);
}"""

STORE = """void store_$M(__global $M *at, long stride, long count, $T value) {
typedef ${M}8 unaligned __attribute__((aligned(sizeof($M))));
const ${M}8 lanes = convert_${M}8(value);
if (stride == 1 && count >= 8) {
*(__global unaligned *)at = lanes;
return;
}
at[0] = lanes.s0;
if (count > 1) at[stride] = lanes.s1;
if (count > 2) at[2 * stride] = lanes.s2;
if (count > 3) at[3 * stride] = lanes.s3;
if (count > 4) at[4 * stride] = lanes.s4;
if (count > 5) at[5 * stride] = lanes.s5;
if (count > 6) at[6 * stride] = lanes.s6;
if (count > 7) at[7 * stride] = lanes.s7;
}"""

#: The helpers that each one calls.
CALLS = {LOAD_STRIDED: (LOAD,), LOAD_GUARDED: (LOAD, LOAD_EACH)}
