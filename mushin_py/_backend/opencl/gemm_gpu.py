"""The GPU's matrix product: tiles of the operands in local memory, and of the results in registers."""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._backend.opencl.launch import Launch
from mushin_py._backend.opencl.printer import fill
from mushin_py._backend.opencl.product import ProductParts
from mushin_py._compile.target import Target, Tile
from mushin_py._dtypes import float32
from mushin_py._graph.sizes import estimate, varies

#: A longer sum is banked now and then, which keeps it accurate, and takes twice the registers.
_LONGEST_UNBANKED = 4096

# A work-group owns a square of the result, and each item $R by $R of its elements, in runs of four. The
# operands pass through local memory $D terms at a time. While one half of it is multiplied, the next terms
# are on their way to the other, so a round needs one barrier.
_KERNEL = """
__local ${T}4 fours[$D * $pitch];
__local $T *const tiles = (__local $T *)fours;
const int lane = get_local_id(0), x = lane % $side, y = lane / $side;
$corner
$declarations
$T sums[$R * $R] = {0};
for (index_t done = 0, turn = 0; done < length + $D; done += $D, turn ^= 1) {
$fetch
if (done > 0) {
__local const ${T}4 *terms = fours + (turn ^ 1) * ($D * $pitch / 2);
#pragma unroll
for (int k = 0; k < $D; ++k) {
$multiply
}
$bank
}
$stage
barrier(CLK_LOCAL_MEM_FENCE);
}
$unbank
// A row of each item at a time, by way of local memory, so that neighbours store neighbouring columns.
#pragma nounroll
for (int r = 0; r < $R; ++r) {
#pragma unroll
for (int c = 0; c < $R; ++c) tiles[y * $span + (c / 4 * $side + x) * 4 + c % 4] = sums[c];
#pragma unroll
for (int at = $R; at < $R * $R; ++at) sums[at - $R] = sums[at];
barrier(CLK_LOCAL_MEM_FENCE);
#pragma nounroll
for (int at = lane; at < $side * $span; at += $side * $side) {
index_t rest = first_row + (r / 4 * $side + at / $span) * 4 + r % 4;
const index_t $column = first_column + at % $span;
if (rest < rows && $column < columns) {
$row_position
const $T product = tiles[at];
$epilogue
}
}
barrier(CLK_LOCAL_MEM_FENCE);
}
"""

_CORNER = """
index_t block = get_group_id(0);
const index_t first_column = block % column_blocks * $span; block /= column_blocks;
const index_t first_row = block % row_blocks * $span; block /= row_blocks;
$batch
__global const $LEFT *left = $left;
$RIGHT right = $right;
"""

# Each item carries $count parts of an operand's tile, each of one element or of a vector.
_PARTS = """
#pragma unroll
for (int part = 0; part < $count; ++part) {
const int at = part * $items + lane, $place;
if (at >= $total) continue;
$body
}
"""

_FETCH = """
${name}_part[part] = 0;
if (done + k < length) {
index_t rest = done + k;
$position
${name}_part[part] = $load;
}
"""

_BANK = """
if (done % 512 == 0) {
#pragma unroll
for (int at = 0; at < $count; ++at) banked[at] += sums[at], sums[at] = 0;
}
"""


def fits(tile: Tile, target: Target, itemsize: int) -> bool:
    memory = 4 * tile.depth * (tile.side * tile.results + 4) * itemsize
    return tile.side**2 <= target.work_group_size and memory <= target.local_memory


def is_banked(product: ProductParts) -> bool:
    return varies(product.length) or product.length > _LONGEST_UNBANKED


def _tile(product: ProductParts, target: Target) -> Tile:
    """The largest that the result fills and that keeps every core busy, or else a small one."""
    own = [] if product.dtype.itemsize > 4 or (is_banked(product) and target.cores > 1) else [target.tile]
    tiles = [*own, *[Tile(side, 4, 16) for side in (16, 8, 4, 2, 1)]]
    rows, columns, batches = map(estimate, (product.rows, product.columns, product.batches))
    for tile in filter(lambda tile: fits(tile, target, product.dtype.itemsize), tiles):
        span = tile.side * tile.results
        groups = batches * -(-rows // span) * -(-columns // span)
        if span <= 32 or (min(rows, columns) >= span and groups >= target.cores):
            return tile
    return tiles[-1]


def _can_load_fours(offset: int, loops: Sequence[tuple[int, int]], along: int) -> bool:
    """Whether each run of four along one of the loops, as (extent, stride), is an aligned vector."""
    sizes = (offset, loops[along][0], *[stride for at, (_, stride) in enumerate(loops) if at != along])
    return not varies(sizes) and loops[along][1] == 1 and not any(size % 4 for size in sizes)


def _operand(product: ProductParts, tile: Tile, name: str, as_bits: bool) -> tuple[str, str, str]:
    """What declares its parts, what fetches them into registers, and what puts them in local memory."""
    is_left, span, depth = name == "left", tile.side * tile.results, tile.depth
    strides, across = (
        (product.left_strides, product.row_loops) if is_left else (product.right_strides, [product.column])
    )
    loops = [
        *zip(product.printer.extents, strides, strict=True),
        *[(t[0], t[2 - is_left]) for t in product.depth],
    ]
    by_terms = loops[-1][1] == 1
    is_plain = as_bits or (product.left_type if is_left else product.right_type) is float32
    along = len(loops) - 1 if by_terms or not across else across[-1]
    width = 4 if is_plain and _can_load_fours(product.offsets[not is_left], loops, along) else 1
    total, items = depth * span // width, tile.side**2
    inner, outer, extent = ("k", "across", depth) if by_terms else ("across", "k", span)
    place = f"{inner} = at % {extent // width} * {width}, {outer} = at / {extent // width}"

    def for_parts(body: str | list[str]) -> str:
        return fill(_PARTS, count=-(-total // items), items=items, total=total, place=place, body=body)

    room = 1 if by_terms else width
    start = (
        [f"index_t rest = min(first_row + across, rows - {room});", *product.row_position]
        if is_left
        else [f"const index_t column = min(first_column + across, columns - {room});"]
    )
    start.append(f"{name}_at[part] = {product.parts['row_offset'] if is_left else 'column * column_stride'};")
    kind = f"{'ushort' if as_bits else product.parts['T']}{'4' * (width > 1)}"
    declarations = f"index_t {name}_at[{-(-total // items)}];\n{kind} {name}_part[{-(-total // items)}];"
    position, *offsets = product.depth_offsets()
    address = f"{name} + {name}_at[part] + {offsets[not is_left]}"
    if width > 1 or as_bits:
        load = f"*(__global const {kind} *)({address})"
    elif is_left:
        load = product.printer.decoded(f"*({address})", product.left_type)
    else:
        load = product.right_element(address)
    half = f"(turn * 2 + {int(not is_left)})"
    if as_bits:
        first, apart = f"({half} * {span} + across) * {depth + 8} + k", 1 if by_terms else depth + 8
    else:
        first, apart = f"({half} * {depth} + k) * {span + 4} + across", span + 4 if by_terms else 1
    stage = [
        f"tiles[{first} + {at * apart}] = {name}_part[part]{f'.s{at}' * (width > 1)};" for at in range(width)
    ]
    fetch = fill(_FETCH, name=name, position=position, load=load)
    return declarations + for_parts(start), for_parts(fetch), for_parts(stage)


def _multiply(tile: Tile, kind: object) -> list[str]:
    side, results, depth = tile
    pitch = side * results // 4 + 1
    lines = [
        f"const {kind}4 left{at} = terms[k * {pitch} + {at * side} + y], "
        f"right{at} = terms[({depth} + k) * {pitch} + {at * side} + x];"
        for at in range(results // 4)
    ]
    for at in range(results * results):
        r, c = divmod(at, results)
        lines.append(f"sums[{at}] = left{r // 4}.s{r % 4} * right{c // 4}.s{c % 4} + sums[{at}];")
    return lines


def tiled(product: ProductParts, tile: Tile, as_bits: bool = False) -> tuple[int, dict[str, object]]:
    """The number of groups, and the parts of a template that walks the operands in these tiles."""
    span, count, banked = tile.side * tile.results, tile.results**2, is_banked(product)
    row_blocks, column_blocks = -(-product.rows // span), -(-product.columns // span)
    product.printer.size(row_blocks, "row_blocks")
    product.printer.size(column_blocks, "column_blocks")
    declarations, fetch, stage = map(
        list, zip(*[_operand(product, tile, name, as_bits) for name in ("left", "right")], strict=True)
    )
    return product.batches * row_blocks * column_blocks, {
        **product.parts,
        "span": span,
        "D": tile.depth,
        "corner": fill(_CORNER, **product.parts, span=span),
        "declarations": declarations + [f"{product.parts['T']} banked[{count}] = {{0}};"] * banked,
        "fetch": fetch,
        "stage": stage,
        "bank": fill(_BANK, count=count) * banked,
        "unbank": [f"sums[{at}] += banked[{at}];" for at in range(count * banked)],
    }


def print_kernel(product: ProductParts, target: Target) -> Launch:
    side, results, _ = tile = _tile(product, target)
    groups, parts = tiled(product, tile)
    multiply = _multiply(tile, product.parts["T"])
    body = fill(_KERNEL, **parts, side=side, pitch=side * results + 4, R=results, multiply=multiply)
    return product.printer.finish("gemm", body, groups, side * side)
