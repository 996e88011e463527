"""Kernels for a matrix product, with the formulas that follow it applied before the store.

Rows, the batch and the sum may each be several loops with any strides, so transposed and shared
operands, and the windows of a convolution, are all the same product.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from mushin_py._compiler import vectors
from mushin_py._compiler.access import loop_nest
from mushin_py._compiler.fuse import Group
from mushin_py._compiler.printer import Launch, Printer, decompose, fill
from mushin_py._compiler.stage import Buffer
from mushin_py._compiler.target import Target


class _Product:
    """What both schedules need: the loops by role, the operands' addresses and the epilogue."""

    def __init__(self, group: Group, buffers: Sequence[Buffer], needed: Collection[int], lanes: int) -> None:
        product, extents = group.product, loop_nest(group.breaks)
        assert product is not None and extents is not None
        self.depth = product.depth
        self.dtype = buffers[product.left].dtype
        self.column = column = len(extents) - 1
        self.printer = printer = Printer(buffers, extents, lanes, column)
        left, right = product.left_access, product.right_access
        self.left_strides, self.right_strides = left.strides(extents), right.strides(extents)
        self.row_loops = [loop for loop in range(column) if not self.right_strides[loop]]
        self.batch_loops = [loop for loop in range(column) if self.right_strides[loop]]
        self.rows = math.prod([extents[loop] for loop in self.row_loops])
        self.batches = math.prod([extents[loop] for loop in self.batch_loops])
        self.columns = extents[column]
        self.length = math.prod([extent for extent, _, _ in self.depth])
        for name in ("rows", "columns", "length"):
            printer.size(getattr(self, name), name)
        printer.size(self.right_strides[column], "column_stride")

        epilogue: list[str] = []
        held: dict[int, str] = {}
        for buffer, member in group.members.items():
            held[buffer] = printer.compute(epilogue, member.stage, held)
            if buffer in needed:
                epilogue.append(printer.store(member.stage, held[buffer]))

        self.parts = {
            "T": printer.type(self.dtype),
            "S": printer.type(self.dtype).rstrip("8"),
            "column": f"i{column}",
            "batch": decompose(printer, "block", self.batch_loops),
            "left": f"{printer.pointer(product.left)} + {printer.size(left.offset)}"
            f" + {printer.address(left, 'left', self.batch_loops)}",
            "right": f"{printer.pointer(product.right)} + {printer.size(right.offset)}"
            f" + {printer.address(right, 'right', self.batch_loops)}",
            "row_position": decompose(printer, "rest", self.row_loops),
            "row_offset": printer.address(left, "left", self.row_loops),
            "epilogue": epilogue,
        }

    def depth_offsets(self) -> tuple[list[str], str, str]:
        """Statements that split `rest` over the loops of the sum, and then each operand's offset."""
        size, lines = self.printer.size, []
        for loop in reversed(range(1, len(self.depth))):
            extent = size(self.depth[loop][0], f"depth{loop}")
            lines.append(f"index_t k{loop} = rest % {extent}; rest /= {extent};")
        left, right = (
            " + ".join(
                f"k{loop} * {size(each[side], f'{name}{loop}')}" for loop, each in enumerate(self.depth)
            )
            for side, name in ((1, "left_stride"), (2, "right_stride"))
        )
        return [*lines, "index_t k0 = rest;"], left, right


def _advance(variables: Sequence[str], extents: Sequence[str]) -> str:
    """Step a position on by one, as an odometer does."""
    code = f"++{variables[0]};" if variables else ""
    for variable, extent in zip(variables[1:], extents[1:], strict=True):
        code = f"if (++{variable} == {extent}) {{ {variable} = 0; {code} }}"
    return code


#: The tile of results in registers is this many rows by 64 bytes: twelve of AVX's sixteen registers.
_TILE_ROWS = 6
#: The most terms in one pass. Longer sums go by blocks, which also keeps them accurate.
_MOST_DEPTH = 512
#: A strip of totals this wide stays in the first-level cache until its formulas have run.
_MOST_COLUMNS = 512

# An item owns a block of the result. It packs a block of the right operand into panels that stay in the
# second-level cache, and runs each strip of six rows along them.
_CPU = """
__local $T packed[$packed_size], partial[$partial_size];
$declarations
index_t block = get_global_id(0);
const index_t first_column = block % column_blocks * block_columns; block /= column_blocks;
const index_t first_row = block % row_blocks * block_rows; block /= row_blocks;
$batch
const index_t last_row = min(first_row + block_rows, rows);
const index_t last_column = min(first_column + block_columns, columns);
const index_t panels = (last_column - first_column + 8 * $W - 1) / (8 * $W);
__global const $S *left = $left, *right = $right + first_column * column_stride;
for (index_t done = 0; done < length; done += block_depth) {
const index_t depth = min(block_depth, length - done);
$offset_tables
$pack_right
index_t rest = first_row;
$row_position
for (index_t strip = first_row; strip < last_row; strip += 6) {
__global const $S *strip_rows[6];
$position_arrays
#pragma unroll
for (int r = 0; r < 6; ++r) {
strip_rows[r] = left + ($row_offset) + $left_start;
$save_position
if (strip + r + 1 < last_row) { $next_row }
}
$pack_left
__local $T *totals = partial + (depth < length ? (strip - first_row) * panels * $W : 0);
for (index_t panel = 0; panel < panels; ++panel) {
__local const $T *from = packed + panel * block_depth * $W;
$prefetch
$T sums[6 * $W];
#pragma unroll
for (int at = 0; at < 6 * $W; ++at) sums[at] = 0;
#pragma unroll 2
for (index_t k = 0; k < depth; ++k) {
#pragma unroll
for (int at = 0; at < 6 * $W; ++at) {
const int r = at / $W;
sums[at] = ($T)($left_element) * from[k * $W + at % $W] + sums[at];
}
}
#pragma unroll
for (int at = 0; at < 6 * $W; ++at) {
__local $T *total = totals + (at / $W * panels + panel) * $W + at % $W;
*total = done ? *total + sums[at] : sums[at];
}
}
if (done + depth < length) continue;
#pragma nounroll
for (index_t r = 0; r < min(6, last_row - strip); ++r) {
$restore_position
__local const $T *total = totals + r * panels * $W;
#pragma nounroll
for (index_t $column = first_column; $column < last_column; $column += 8) {
const index_t count = last_column - $column;
const $T product = *total++;
$epilogue
}
}
}
}
"""

_OFFSET_TABLES = """
{
index_t rest = done;
$position
for (index_t k = 0; k < depth; ++k) {
left_at[k] = $left_offset;
right_at[k] = $right_offset;
$advance
}
}
"""

_PACK_ROWS = """
for (index_t k = 0; k < depth; ++k) {
__global const $S *from = right + $right_at;
#pragma nounroll
for (index_t panel = 0; panel < panels; ++panel) {
#pragma unroll
for (int part = 0; part < $W; ++part) {
if (part == 0) fetch_early(from + 8 * $right_step + panel * $W * 8);
packed[(panel * block_depth + k) * $W + part] = load_$S(from + (panel * $W + part) * 8);
}
}
}
"""

_PACK_COLUMNS = """
for (index_t vector = 0; vector < panels * $W; ++vector) {
__local $T *to = packed + vector / $W * block_depth * $W + vector % $W;
// A vector that lies wholly past the last column is never stored, so any column will do for it.
const index_t start = first_column + 8 * vector < columns ? 8 * vector : 0;
const index_t count = columns - first_column - start;
__global const $S *from = right + start * column_stride;
$copy
}
"""

_GATHER = "for (index_t k = 0; k < depth; ++k) to[k * $W] = $load(from + $right_at, column_stride, count);"

_TRANSPOSE = """
for (index_t k = 0; k < depth; k += 8) {
$T a[8], b[8];
#pragma unroll
for (int at = 0; at < 8; ++at) a[at] = load_$S(from + min(at, count - 1) * column_stride + done + k);
#pragma unroll
for (int at = 0; at < 4; ++at) fetch_early(from + (8 + at + k / 2 % 8) * column_stride + done + k);
#pragma unroll
for (int at = 0; at < 8; at += 2) {
const $T x = a[at], y = a[at + 1];
b[at] = ($T)(x.s0, y.s0, x.s1, y.s1, x.s4, y.s4, x.s5, y.s5);
b[at + 1] = ($T)(x.s2, y.s2, x.s3, y.s3, x.s6, y.s6, x.s7, y.s7);
}
#pragma unroll
for (int at = 0; at < 4; ++at) {
const $T x = b[at / 2 * 4 + at % 2], y = b[at / 2 * 4 + at % 2 + 2];
a[2 * at] = ($T)(x.s01, y.s01, x.s45, y.s45);
a[2 * at + 1] = ($T)(x.s23, y.s23, x.s67, y.s67);
}
#pragma unroll
for (int at = 0; at < 4; ++at) {
to[(k + at) * $W] = ($T)(a[at].lo, a[at + 4].lo);
to[(k + at + 4) * $W] = ($T)(a[at].hi, a[at + 4].hi);
}
}
"""

# The terms of a transposed operand are a row apart. At a power of two they all fall in a few cache sets,
# so four strips at a time are copied out.
_PACK_LEFT = """
const index_t turn = (strip - first_row) / 6 % 4;
for (index_t k = 0; turn == 0 && k < depth; ++k) {
__global const $S *from = strip_rows[0] + $left_at;
fetch_early(from + 32);
fetch_early(from + 47);
#pragma unroll
for (int ahead = 0; ahead < 4; ++ahead) {
strip_copies[ahead][k].whole = load_$S(strip + 6 * ahead < last_row ? from + 6 * ahead : from);
}
}
"""

# The formulas run after the strip, where nothing would hide the wait for what they load and store.
_PREFETCH = """
if (depth >= 24 && done + depth == length) {
#pragma nounroll
for (int r = 0; r < 6; ++r) {
$restore_position
const index_t $column = first_column + panel * $W * 8;
$addresses
}
}
"""


def _even_blocks(total: int, most: int, multiple: int) -> int:
    """The size of the fewest, evenest blocks that cover `total`, a `multiple` and at most about `most`."""
    units = -(-total // multiple)
    return -(-units // -(-units // max(1, most // multiple))) * multiple


def _cpu_blocks(
    product: _Product, target: Target, packed: int, partial: int, panel: int, most_depth: int
) -> tuple[int, int, int]:
    """Rows, columns and terms for each block, given the room in elements for `packed` and `partial`."""
    depth = _even_blocks(product.length, most_depth, 8)
    columns = _even_blocks(product.columns, min(packed // depth, partial // _TILE_ROWS, _MOST_COLUMNS), panel)
    most_rows = product.rows + _TILE_ROWS if product.length <= depth else partial // columns
    rows = _even_blocks(product.rows, most_rows, _TILE_ROWS)
    work = product.batches * product.rows * product.columns * product.length
    wanted = min(4 * target.cores, work // 1_000_000)
    # Halving the columns reads the left operand again; halving the rows packs the right one again.
    while product.batches * -(-product.rows // rows) * -(-product.columns // columns) < wanted:
        if columns > panel and 4 * columns > rows:
            columns = _even_blocks(product.columns, columns // 2 + panel // 2, panel)
        elif rows > 8 * _TILE_ROWS:
            rows = _even_blocks(product.rows, rows // 2 + _TILE_ROWS // 2, _TILE_ROWS)
        else:
            break
    return rows, columns, depth


def for_cpu(group: Group, buffers: Sequence[Buffer], needed: Collection[int], target: Target) -> Launch:
    product = _Product(group, buffers, needed, target.lanes)
    printer, itemsize = product.printer, product.dtype.itemsize
    room = min(target.local_memory, 256 * 1024) // itemsize
    packed, partial, panel = room // 2, room * 3 // 8, 64 // itemsize
    transposed = [product.left_strides[loop] for loop in product.row_loops] == [1] and product.depth[-1][
        1
    ] != 1
    copies_left = transposed and product.columns > 2 * panel
    # Shorter sums leave room for more columns, over which that copy is shared.
    most_depth = min(_MOST_DEPTH // (1 + copies_left), packed // panel)
    rows, columns, depth = _cpu_blocks(product, target, packed, partial, panel, most_depth)
    row_blocks, column_blocks = -(-product.rows // rows), -(-product.columns // columns)
    for value, name in zip(
        (rows, columns, depth, row_blocks, column_blocks),
        ("block_rows", "block_columns", "block_depth", "row_blocks", "column_blocks"),
        strict=True,
    ):
        printer.size(value, name)

    parts: dict[str, object] = {**product.parts, "W": panel // 8}
    position, left_offset, right_offset = product.depth_offsets()
    parts["right_step"] = f"right_stride{len(product.depth) - 1}"
    declarations, (_, left_stride, right_stride) = [], product.depth[-1]
    single = len(product.depth) == 1
    if single:
        left_at = "k" if left_stride == 1 else "k * left_stride0"
        parts.update(
            offset_tables="", left_start="done * left_stride0", right_at="(done + k) * right_stride0"
        )
    else:
        left_at, loops = "left_at[k]", range(len(product.depth))
        declarations.append(f"index_t left_at[{_MOST_DEPTH}], right_at[{_MOST_DEPTH}];")
        advance = _advance([f"k{loop}" for loop in loops], [f"depth{loop}" for loop in loops])
        tables = fill(
            _OFFSET_TABLES,
            position=position,
            left_offset=left_offset,
            right_offset=right_offset,
            advance=advance,
        )
        parts.update(offset_tables=tables, left_start="0", right_at="right_at[k]")

    printer.helper(vectors.LOAD, product.dtype)
    if product.right_strides[product.column] == 1:
        parts["pack_right"] = fill(_PACK_ROWS, **parts)
    else:
        load = printer.helper(vectors.LOAD_STRIDED, product.dtype)
        copy = fill(_TRANSPOSE if single and right_stride == 1 else _GATHER, load=load, **parts)
        parts["pack_right"] = fill(_PACK_COLUMNS, copy=copy, **parts)

    loops_of_rows = product.row_loops
    if copies_left:
        declarations.append(
            fill("union { $T whole; $S lanes[8]; } strip_copies[4][$D];", D=_MOST_DEPTH // 2, **parts)
        )
        parts.update(
            pack_left=fill(_PACK_LEFT, left_at=left_at, **parts),
            left_element="strip_copies[turn][k].lanes[r]",
        )
    else:
        parts.update(pack_left="", left_element=f"strip_rows[r][{left_at}]")

    parts["restore_position"] = [f"const index_t i{loop} = i{loop}_of[r];" for loop in loops_of_rows]
    addresses = [f"fetch_early({address});" for address in printer.streams]
    body = fill(
        _CPU,
        prefetch=fill(_PREFETCH, addresses=addresses, **parts),
        **parts,
        packed_size=packed // 8,
        partial_size=partial // 8,
        declarations=declarations,
        position_arrays=[f"index_t i{loop}_of[6];" for loop in loops_of_rows],
        save_position=[f"i{loop}_of[r] = i{loop};" for loop in loops_of_rows],
        next_row=_advance([f"i{loop}" for loop in loops_of_rows], list(map(printer.extent, loops_of_rows))),
    )
    return printer.finish("gemm", body, product.batches * row_blocks * column_blocks)


# A work-group owns a square tile, and each item four by four of its results. The operands pass through
# local memory sixteen terms at a time, loaded along whichever way they lie.
_GPU = """
__local $T left_tile[16][$tile + 1], right_tile[16][$tile + 1];
__local index_t row_at[$tile];
const int lane = get_local_id(0), x = lane % $side, y = lane / $side;
index_t block = get_group_id(0);
const index_t first_column = block % column_blocks * $tile; block /= column_blocks;
const index_t first_row = block % row_blocks * $tile; block /= row_blocks;
$batch
__global const $T *left = $left, *right = $right;
for (int r = lane; r < $tile; r += $side * $side) {
index_t rest = min(first_row + r, rows - 1);
$row_position
row_at[r] = $row_offset;
}
$T sums[4][4] = {{0}};
for (index_t done = 0; done < length; done += 16) {
barrier(CLK_LOCAL_MEM_FENCE);
for (int at = lane; at < 16 * $tile; at += $side * $side) {
{
const int $left_order;
index_t rest = done + k;
$depth_position
left_tile[k][across] = done + k < length ? left[row_at[across] + $left_offset] : 0;
}
{
const int $right_order;
index_t rest = done + k;
$depth_position
const index_t column = min(first_column + across, columns - 1);
right_tile[k][across] = done + k < length ? right[column * column_stride + $right_offset] : 0;
}
}
barrier(CLK_LOCAL_MEM_FENCE);
$T part[4][4] = {{0}};
for (int k = 0; k < 16; ++k) {
#pragma unroll
for (int at = 0; at < 16; ++at) {
const int r = at / 4, c = at % 4;
part[r][c] = left_tile[k][y + r * $side] * right_tile[k][x + c * $side] + part[r][c];
}
}
#pragma unroll
for (int at = 0; at < 16; ++at) sums[at / 4][at % 4] += part[at / 4][at % 4];
}
$T results[16];
#pragma unroll
for (int at = 0; at < 16; ++at) results[at] = sums[at / 4][at % 4];
for (int at = 0; at < 16; ++at) {
index_t rest = first_row + y + at / 4 * $side;
const index_t $column = first_column + x + at % 4 * $side;
if (rest < rows && $column < columns) {
$row_position
const $T product = results[at];
$epilogue
}
}
"""


def for_gpu(group: Group, buffers: Sequence[Buffer], needed: Collection[int], target: Target) -> Launch:
    product = _Product(group, buffers, needed, 1)
    side = next(side for side in (16, 8, 4, 2, 1) if side * side <= target.work_group_size)
    tile, printer = 4 * side, product.printer
    row_blocks, column_blocks = -(-product.rows // tile), -(-product.columns // tile)
    printer.size(row_blocks, "row_blocks")
    printer.size(column_blocks, "column_blocks")
    position, left_offset, right_offset = product.depth_offsets()
    left_order, right_order = (
        "k = at % 16, across = at / 16" if stride == 1 else f"k = at / {tile}, across = at % {tile}"
        for stride in product.depth[-1][1:]
    )
    body = fill(
        _GPU,
        **product.parts,
        side=side,
        tile=tile,
        depth_position=position,
        left_offset=left_offset,
        right_offset=right_offset,
        left_order=left_order,
        right_order=right_order,
    )
    return printer.finish("gemm", body, product.batches * row_blocks * column_blocks, side * side)
