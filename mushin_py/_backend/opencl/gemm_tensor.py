"""Products of two half-precision operands on NVIDIA's tensor cores, by PTX's `mma.sync`."""

from __future__ import annotations

from mushin_py._backend.opencl import gemm_gpu
from mushin_py._backend.opencl.launch import Launch
from mushin_py._backend.opencl.printer import fill
from mushin_py._backend.opencl.product import ProductParts
from mushin_py._compile.target import Target, Tile
from mushin_py._dtypes import DType, bfloat16, float16
from mushin_py._graph.sizes import estimate

#: PTX's names for the types that the instruction takes.
HALVES: dict[DType, str] = {bfloat16: "bf16", float16: "f16"}
_WARP, _DEPTH = 32, 32
_TILES = (Tile(16, 8, _DEPTH), Tile(16, 4, _DEPTH), Tile(8, 4, _DEPTH))

# A warp multiplies 16 by 16 terms with 16 by 8. Each of its items holds pairs of neighbouring terms.
_INSTRUCTION = """
__asm__ __volatile__(
"mma.sync.aligned.m16n8k16.row.col.f32.$half.$half.f32 "
"{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
: "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3])
: "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0[c]), "r"(b1[c]));
"""

# As the plain product, but local memory holds the operands' own bits, with the terms of a row side by side.
# The warps stand in two rows, and each has $R by $C fragments of the result.
_KERNEL = """
__local uint pairs[4 * $span * $pitch];
__local ushort *const tiles = (__local ushort *)pairs;
__local float *const finished = (__local float *)pairs;
const int lane = get_local_id(0), line = lane % 32 / 4, place = lane % 4;
const int band = lane / 32 % 2, top = band * $span / 2, edge = lane / 64 * 8 * $C;
$corner
$declarations
float sums[4 * $R * $C] = {0};
for (index_t done = 0, turn = 0; done < length + $D; done += $D, turn ^= 1) {
$fetch
if (done > 0) {
#pragma unroll
for (int k = 0; k < $D / 2; k += 8) {
__local const uint *terms = pairs + ((turn ^ 1) * 2 * $span + line) * $pitch + k + place;
uint b0[$C], b1[$C];
#pragma unroll
for (int c = 0; c < $C; ++c) {
b0[c] = terms[($span + edge + 8 * c) * $pitch], b1[c] = terms[($span + edge + 8 * c) * $pitch + 4];
}
#pragma unroll
for (int r = 0; r < $R; ++r) {
__local const uint *row = terms + (top + 16 * r) * $pitch;
const uint a0 = row[0], a1 = row[8 * $pitch], a2 = row[4], a3 = row[8 * $pitch + 4];
#pragma unroll
for (int c = 0; c < $C; ++c) {
const int at = 4 * (r * $C + c);
$instruction
}
}
}
$bank
}
$stage
barrier(CLK_LOCAL_MEM_FENCE);
}
$unbank
#pragma nounroll
for (int r = 0; r < $R; ++r) {
#pragma unroll
for (int at = 0; at < 4 * $C; ++at) {
finished[(16 * band + line + at % 4 / 2 * 8) * $span + edge + at / 4 * 8 + 2 * place + at % 2] = sums[at];
}
#pragma unroll
for (int at = 4 * $C; at < 4 * $R * $C; ++at) sums[at - 4 * $C] = sums[at];
barrier(CLK_LOCAL_MEM_FENCE);
#pragma nounroll
for (int at = lane; at < 32 * $span; at += $items) {
index_t rest = first_row + at / (16 * $span) * ($span / 2) + 16 * r + at / $span % 16;
const index_t $column = first_column + at % $span;
if (rest < rows && $column < columns) {
$row_position
const float product = finished[at];
$epilogue
}
}
barrier(CLK_LOCAL_MEM_FENCE);
}
"""


def _tile(product: ProductParts, target: Target) -> Tile | None:
    rows, columns, batches = map(estimate, (product.rows, product.columns, product.batches))
    for tile in _TILES[gemm_gpu.is_banked(product) :]:
        span = tile.side * tile.results
        fits = tile.side**2 <= target.work_group_size and 8 * span * (_DEPTH + 8) <= target.local_memory
        is_filled = min(rows, columns) >= span and batches * rows * columns >= target.cores * span**2
        if fits and (is_filled or tile is _TILES[-1]):
            return tile
    return None


def suits(product: ProductParts, target: Target) -> bool:
    is_half = product.left_type is product.right_type and product.left_type in HALVES
    return target.tensor_cores and is_half and not product.packing and _tile(product, target) is not None


def print_kernel(product: ProductParts, target: Target) -> Launch:
    tile = _tile(product, target)
    assert tile is not None
    span, items = tile.side * tile.results, tile.side**2
    groups, parts = gemm_gpu.tiled(product, tile, as_bits=True)
    body = fill(
        _KERNEL,
        **parts,
        items=items,
        # The slack puts the eight rows that a warp reads at once in different banks.
        pitch=_DEPTH // 2 + 4,
        R=span // 32,
        C=span // (8 * items // (2 * _WARP)),
        instruction=fill(_INSTRUCTION, half=HALVES[product.left_type]),
    )
    return product.printer.finish("gemm_tensor", body, groups, items)
