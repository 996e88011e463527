"""The Fourier transform of rows whose length has only small factors, by Stockham's passes.

Lengths are arguments, so one kernel serves them all. A CPU's lanes each take a row, and a GPU's items each a
butterfly of one row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mushin_py._backend.opencl import vectors
from mushin_py._backend.opencl.launch import MEMORY, Launch, RoutinePrinter
from mushin_py._backend.opencl.printer import Printer, fill
from mushin_py._compile.stage import Allocation, Invocation
from mushin_py._compile.target import Target

# `from` and `to` hold the real and imaginary parts in turn. A pass splits `apart` interleaved transforms of
# the length `left` into `radix` times as many.
_PASSES = """
for (int left = length, apart = 1; left > 1;) {
int radix = left % 4 ? 2 : 4;
while (left % radix) ++radix;
left /= radix;
const int span = 2 * left * apart;
$each_butterfly {
$space const $T *in = from + 2 * (run * apart + at);
$space $T *out = to + 2 * (run * radix * apart + at);
if (radix == 4) {
const $T ax = in[0] + in[2 * span], ay = in[1] + in[2 * span + 1];
const $T bx = in[0] - in[2 * span], by = in[1] - in[2 * span + 1];
const $T cx = in[span] + in[3 * span], cy = in[span + 1] + in[3 * span + 1];
const $T dx = in[span] - in[3 * span], dy = in[span + 1] - in[3 * span + 1];
const $T xs[3] = {bx + dy, ax - cx, bx - dy}, ys[3] = {by - dx, ay - cy, by + dx};
out[0] = ax + cx, out[1] = ay + cy;
#pragma unroll
for (int j = 1; j < 4; ++j) {
const $S c = $cosines[j * run * apart * fineness], s = $sines[j * run * apart * fineness];
out[2 * j * apart] = xs[j - 1] * c - ys[j - 1] * s, out[2 * j * apart + 1] = xs[j - 1] * s + ys[j - 1] * c;
}
} else for (int j = 0; j < radix; ++j) {
$T x = 0, y = 0;
for (int i = 0, turn = j * run * apart; i < radix; ++i) {
const $S c = $cosines[turn * fineness], s = $sines[turn * fineness];
x += in[i * span] * c - in[i * span + 1] * s, y += in[i * span] * s + in[i * span + 1] * c;
turn += j * left * apart;
turn -= turn >= length ? length : 0;
}
out[2 * j * apart] = x, out[2 * j * apart + 1] = y;
}
}
$wait
$space $T *const done = to;
to = from, from = done, apart *= radix;
}
"""

_ON_CPU = """
const index_t tiles = (rows + $N - 1) / $N;
for (index_t tile = tiles * item / items; tile < tiles * (item + 1) / items; ++tile) {
__global $T *from = (__global $T *)$room + item * 4 * (length + 1), *to = from + 2 * (length + 1);
index_t x_at[$N], y_at[$N];
#pragma nounroll
for (int lane = 0; lane < $N; ++lane) {
index_t rest = min(tile * $N + lane, rows - 1);
$find
x_at[lane] = $x_at, y_at[lane] = $y_at;
}
// A real signal's samples are the two parts in turn.
#pragma nounroll
for (int part = 0; part < 2 - halved; ++part) for (index_t start = 0; start < length << halved; start += $N) {
const index_t count = min($N, (length << halved) - start), step = part ? y_step : x_step;
$T a[$N], b[$N];
#pragma nounroll
for (int lane = 0; lane < $N; ++lane) {
a[lane] = $load((part ? $y + y_at[lane] : $x + x_at[lane]) + start * step, step, count);
}
$transpose
#pragma nounroll
for (int at = 0; at < count; ++at) from[(start + at) * (2 - halved) + part] = a[at];
}
$passes
for (index_t bin = 0; halved && bin <= length; ++bin) {
__global const $T *own = from + 2 * (bin < length ? bin : 0), *mirror = from + 2 * (bin ? length - bin : 0);
const $T x = own[0] - mirror[0], y = own[1] + mirror[1];
const $S c = $cosines[bin], s = $sines[bin];
to[2 * bin] = (own[0] + mirror[0] + (x * s + y * c)) / 2;
to[2 * bin + 1] = bin && bin < length ? (own[1] - mirror[1] + (y * s - x * c)) / 2 : 0;
}
const index_t bins = length + halved;
#pragma nounroll
for (int part = 0; part < 2; ++part) for (index_t start = 0; start < bins; start += $N) {
$T a[$N], b[$N];
#pragma nounroll
for (int at = 0; at < $N; ++at) a[at] = (halved ? to : from)[2 * min(start + at, bins - 1) + part];
$transpose
#pragma nounroll
for (index_t row = tile * $N; row < min(tile * $N + $N, rows); ++row) {
$store((part ? $imaginary : $real) + row * bins + start, 1, bins - start, a[row - tile * $N]);
}
}
}
"""

_INTERLEAVE = """
const index_t runs = (length + $N - 1) / $N;
for (index_t at = runs * item / items * $N; at < runs * (item + 1) / items * $N; at += $N) {
const $T x = $load($real + at), y = $load($imaginary + at);
$store($pairs + 2 * at, 1, 2 * (length - at), ($T)($low));
if (2 * (length - at) > $N) $store($pairs + 2 * at + $N, 1, 2 * (length - at) - $N, ($T)($high));
}
"""

_ON_GPU = """
__local $T room[4 * $longest];
__local $T *from = room, *to = room + 2 * $longest;
const int lane = get_local_id(0);
const index_t row = get_group_id(0);
index_t rest = row;
$find
for (int at = lane; at < length; at += $items) {
from[2 * at] = $x[$x_at + at * x_step], from[2 * at + 1] = $y[$y_at + at * y_step];
}
barrier(CLK_LOCAL_MEM_FENCE);
$passes
for (int at = lane; at < length; at += $items) {
$real[row * length + at] = from[2 * at], $imaginary[row * length + at] = from[2 * at + 1];
}
"""


def print_fourier(call: Invocation, buffers: Sequence[Allocation], target: Target) -> Launch:
    printer, dtype = Printer.for_routine(buffers, target.lanes), buffers[call.operands[0]].dtype
    *batch, length = call.shapes[0]
    axes = [axis for axis, size in enumerate(batch) if size != 1]
    find = [
        f"const index_t i{a} = rest % {(size := printer.size(batch[a]))}; rest /= {size};" for a in axes[::-1]
    ]
    parts: dict[str, object] = {"T": printer.type(dtype), "S": MEMORY[dtype], "N": target.lanes, "find": find}
    for name, buffer, layout in zip(("x", "y", "cosines", "sines"), call.operands, call.layouts, strict=True):
        assert layout is not None
        (strides, start), parts[name] = layout, printer.pointer(buffer)
        if name in "xy":
            printer.size(strides[-1], f"{name}_step")
            terms = [f"i{axis} * {printer.size(strides[axis])}" for axis in axes]
            parts[f"{name}_at"] = " + ".join([printer.size(start), *terms])
    for name, buffer in zip(("real", "imaginary", "room"), call.results, strict=False):
        parts[name] = printer.pointer(buffer, written=True)
    # The transform of a real signal is taken over its samples in pairs, with a table that is twice as fine.
    halved = int(call.parameter.name == "real_fourier")
    printer.size(halved, "halved")
    printer.size(length >> halved, "length")
    printer.size(1 + halved, "fineness")
    printer.size(rows := math.prod(batch), "rows")
    if target.cpu:
        loops = "for (int run = 0; run < left; ++run) for (int at = 0; at < apart; ++at)"
        passes = fill(_PASSES, **parts, space="__global", each_butterfly=loops, wait="")
        parts |= {
            "load": printer.helper(vectors.LOAD_STRIDED, dtype),
            "store": printer.helper(vectors.STORE, dtype),
        }
        body = fill(_ON_CPU, **parts, passes=passes, transpose=fill(vectors.TRANSPOSE, **parts))
        return printer.finish("fourier", body, call.parameter.items)
    longest = 64 if length <= 64 else 256 if length <= 256 else 4096 // dtype.itemsize
    items = min(target.work_group_size, max(32, longest // 4))
    loops = f"for (int own = lane, run, at; run = own / apart, at = own % apart, run < left; own += {items})"
    passes = fill(
        _PASSES, **parts, space="__local", each_butterfly=loops, wait="barrier(CLK_LOCAL_MEM_FENCE);"
    )
    return printer.finish(
        "fourier", fill(_ON_GPU, **parts, passes=passes, longest=longest, items=items), rows, items
    )


def print_interleave(call: Invocation, buffers: Sequence[Allocation], target: Target) -> Launch:
    """For a CPU, whose fused kernels would store one lane at a time."""
    printer, dtype = Printer.for_routine(buffers, target.lanes), buffers[call.operands[0]].dtype
    printer.size(math.prod(call.shapes[0]), "length")
    lanes = [f"x.s{lane:x}, y.s{lane:x}" for lane in range(target.lanes)]
    body = fill(
        _INTERLEAVE,
        T=printer.type(dtype),
        N=target.lanes,
        real=printer.pointer(call.operands[0]),
        imaginary=printer.pointer(call.operands[1]),
        pairs=printer.pointer(call.results[0], written=True),
        load=printer.helper(vectors.LOAD, dtype),
        store=printer.helper(vectors.STORE, dtype),
        low=", ".join(lanes[: target.lanes // 2]),
        high=", ".join(lanes[target.lanes // 2 :]),
    )
    return printer.finish("interleave", body, target.cores)


ROUTINES: dict[str, RoutinePrinter] = {
    "fourier": print_fourier,
    "real_fourier": print_fourier,
    "interleave": print_interleave,
}
