"""The kernels of `mu.sparse`. Each result is one work-item's, and is summed in a fixed order."""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._backend.opencl import vectors
from mushin_py._backend.opencl.launch import MEMORY, Launch, RoutinePrinter
from mushin_py._backend.opencl.printer import Printer, fill
from mushin_py._backend.opencl.rows import item_by_item
from mushin_py._compile.stage import Allocation, Invocation
from mushin_py._compile.target import Target
from mushin_py._dtypes import DType
from mushin_py._graph.sizes import deferred

#: How many entries ahead a CPU asks for the dense rows, which lie anywhere in memory.
_AHEAD = 12
#: How many vectors of a row a CPU keeps in registers.
_VECTORS = 4
#: Fewer elements than this are not worth waking another core for.
_ELEMENTS_TO_SHARE = 100_000

# A unit is a row, a block of entries or one entry, of one group.
_UNITS_OF_CPU = """
for (index_t group = 0, first = units * groups * item / items, last = units * groups * (item + 1) / items;
first < last; first = (group + 1) * units) {
group = first / units;
for (index_t unit = first - group * units; unit < min(units, last - group * units); ++unit) {
$body
}
}
"""

# Neighbours take neighbouring columns.
_UNIT_OF_GPU = """
const index_t column = item % $across, unit = item / $across % units, group = item / $across / units;
$body
"""

# Only a block that lies within one row is summed, and only such a block is read.
_BLOCK = """
const index_t begin = unit * block, end = begin + block, gap = end, skipped = 0;
if (end <= entries && $keys[$order[begin]] == $keys[$order[end - 1]]) {
$body
}
"""

# The whole blocks of a row are a gap in its entries.
_ROW = """
const index_t begin = $keys[unit], end = $keys[unit + 1];
index_t gap = end, skipped = 0;
if (end - begin >= block) {
gap = (begin + block - 1) / block * block;
skipped = end / block * block - gap;
}
$body
"""

_COLUMNS_OF_CPU = """
index_t column = 0;
if (width == 1) {
$one
continue;
}
for (; column + $step <= width; column += $step) {
$several
}
for (; column < width; column += $N) {
$rest
}
"""

_SUM = """
$T total[$U] = {0};
$blocks
#pragma nounroll
for (index_t step = begin; step < end - skipped; ++step) {
const index_t at = step < gap ? step : step + skipped;
const $M weight = $values[group * entries + $order[at]];
__global const $M *from = $dense + (group * depth + $others[at]) * width + column;
$fetch
#pragma unroll
for (int part = 0; part < $U; ++part) total[part] += weight * $load(from + part * $N);
}
__global $M *to = $result + (group * units + unit) * width + column;
#pragma unroll
for (int part = 0; part < $U; ++part) $store;
"""

_ADD_BLOCKS = """
#pragma nounroll
for (index_t at = gap; at < gap + skipped; at += block) {
__global const $M *from = $sums + (group * blocks + at / block) * width + column;
#pragma unroll
for (int part = 0; part < $U; ++part) total[part] += $load(from + part * $N);
}
"""

_FETCH_TERM = """
const index_t soon = min(at + $ahead, entries - 1);
fetch_early($values + group * entries + $order[soon]);
#pragma unroll
for (int part = 0; part < $U * $N; part += 64 / sizeof($M)) {
fetch_early($dense + (group * depth + $others[soon]) * width + column + part);
}
"""

_SAMPLE = """
__global const $M *a = $left + (group * height + $rows[unit]) * width;
__global const $M *b = $right + (group * depth + $columns[unit]) * width;
$M total = 0;
index_t at = 0;
$vectors
#pragma nounroll
for (; at < width; ++at) total += a[at] * b[at];
$result[group * units + unit] = total;
"""

_SAMPLE_BY_VECTORS = """
if (width >= $N) {
const index_t soon = min(unit + $ahead, units - 1);
$T lanes = 0;
#pragma nounroll
for (; at + $N <= width; at += $N) {
fetch_early($left + (group * height + $rows[soon]) * width + at);
fetch_early($right + (group * depth + $columns[soon]) * width + at);
lanes += $load(a + at) * $load(b + at);
}
$folds
total = lanes.s0;
}
"""


def _items(units: int, elements: int, cores: int) -> int:
    # Many for each core, since some rows are fuller than others.
    return 1 if elements < _ELEMENTS_TO_SHARE else min(units, 16 * cores)


def _parts(call: Invocation, printer: Printer, dtype: DType, names: str) -> dict[str, object]:
    """What all the templates are filled with. `names` are those of the operands."""
    pointers = dict(zip(names.split(), map(printer.pointer, call.operands), strict=False))
    result = printer.pointer(call.results[0], written=True)
    return {**pointers, "result": result, "M": MEMORY[dtype], "ahead": _AHEAD}


def _launch(
    call: Invocation, printer: Printer, target: Target, body: str, units: int, by_columns: bool
) -> Launch:
    sizes = dict(call.parameter.sizes)
    printer.size(units, "units")
    count = sizes["groups"] * units
    if not target.cpu:
        body = fill(_UNIT_OF_GPU, across="width" if by_columns else 1, body=body)
        return item_by_item(call, printer, body, count * (sizes["width"] if by_columns else 1), target)
    for name, size in sizes.items():
        printer.size(size, name)
    elements = sizes["groups"] * (sizes["entries"] + units) * (sizes["width"] + 4)
    items = deferred(_items, count, elements, target.cores)
    return printer.finish(call.parameter.name, fill(_UNITS_OF_CPU, body=body), items)


def _print_sums(call: Invocation, buffers: Sequence[Allocation], target: Target) -> Launch:
    printer, dtype = Printer.for_routine(buffers, target.lanes), buffers[call.results[0]].dtype
    parts, sizes = _parts(call, printer, dtype, "values dense order others keys sums"), call.parameter.sizes
    of_rows = "sums" in parts

    def summed(count: int, lanes: int) -> str:
        own = parts | {"U": count, "N": lanes, "T": MEMORY[dtype], "load": "*", "store": "*to = total[0]"}
        # One element takes far less time than a row.
        own["ahead"] = _AHEAD if lanes > 1 else 5 * _AHEAD
        if lanes > 1:
            load, store = (printer.helper(template, dtype) for template in (vectors.LOAD, vectors.STORE))
            stored = (
                f"{store}(to + part * {lanes}, 1, {lanes if count > 1 else 'width - column'}, total[part])"
            )
            own |= {"T": printer.type(dtype), "load": load, "store": stored}
        blocks, fetch = fill(_ADD_BLOCKS, **own) if of_rows else "", fill(_FETCH_TERM, **own)
        return fill(_SUM, blocks=blocks, fetch=fetch if target.cpu else "", **own)

    body, lanes = summed(1, 1), target.lanes
    if target.cpu:
        several, rest = summed(_VECTORS, lanes), summed(1, lanes)
        body = fill(_COLUMNS_OF_CPU, one=body, several=several, rest=rest, step=_VECTORS * lanes, N=lanes)
    body = fill(_ROW if of_rows else _BLOCK, body=body, **parts)
    return _launch(call, printer, target, body, dict(sizes)["height" if of_rows else "blocks"], True)


def _print_samples(call: Invocation, buffers: Sequence[Allocation], target: Target) -> Launch:
    printer, dtype = Printer.for_routine(buffers, target.lanes), buffers[call.results[0]].dtype
    parts, wide = _parts(call, printer, dtype, "left right rows columns"), ""
    if target.cpu:
        folds = [f"lanes += lanes.{swap};" for swap in vectors.swaps(target.lanes)]
        load = printer.helper(vectors.LOAD, dtype)
        wide = fill(
            _SAMPLE_BY_VECTORS, N=target.lanes, T=printer.type(dtype), load=load, folds=folds, **parts
        )
    body = fill(_SAMPLE, vectors=wide, **parts)
    return _launch(call, printer, target, body, dict(call.parameter.sizes)["entries"], False)


ROUTINES: dict[str, RoutinePrinter] = {
    "sparse_blocks": _print_sums,
    "sparse_rows": _print_sums,
    "sparse_samples": _print_samples,
}
