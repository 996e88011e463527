"""Kernels of formulas and reductions.

Each row, which is one result of the reductions or else one element, belongs to one work-item or one
work-group. That walks the row once for each reduction that waits on another, so softmax or a layer norm
is a single kernel, whose later passes find the row in cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence

from mushin_py._compiler.access import loop_nest
from mushin_py._compiler.fuse import Group
from mushin_py._compiler.launch import Launch
from mushin_py._compiler.printer import Printer, decompose, fill
from mushin_py._compiler.stage import Buffer
from mushin_py._compiler.target import Target
from mushin_py._dtypes import DType
from mushin_py._ir.node import Reducer

#: Less work than this, in additions of vectors, is not worth waking another core for.
_WORK_TO_SHARE = 60_000
#: A loop shorter than this wastes too many lanes, if another could fill them.
_FEW_LANES = 4


class _Rows:
    """The code for one row, in which a schedule says how to loop and how to share a reduction's total."""

    def __init__(self, group: Group, buffers: Sequence[Buffer], needed: Collection[int]) -> None:
        self.group, self.buffers = group, buffers
        extents = loop_nest(group.breaks)
        assert extents is not None
        self.extents = extents
        strides = group.rows.strides(extents) if group.rows else [1] * len(extents)
        self.outer = [loop for loop, stride in enumerate(strides) if stride]
        self.inner = [loop for loop, stride in enumerate(strides) if not stride]
        # A later pass loads what an earlier one computed for each element.
        self.stored = {buffer for buffer in group.members if buffer in needed}
        for member in group.members.values():
            for producer in filter(None, map(group.members.get, member.stage.reads())):
                if not (producer.per_row or producer.stage.reducer) and producer.phase < member.phase:
                    self.stored.add(producer.stage.buffer)
        # One such value can wait in the place of the last result, which is written after all its loads.
        *_, (last, final) = sorted(group.members.items(), key=lambda item: item[1].phase)
        self.borrowed = {
            buffer: last
            for buffer in sorted(self.stored.difference(needed))[-1:]
            if last in needed
            and (buffers[buffer], group.members[buffer].stage.store) == (buffers[last], final.stage.store)
        }

    def count(self, loops: Sequence[int]) -> int:
        return math.prod([self.extents[loop] for loop in loops])

    def body(
        self,
        printer: Printer,
        loop: Callable[[list[str]], list[str]],
        term: Callable[[str, str, DType], str] = lambda value, identity, dtype: value,
        share: Callable[[str, Reducer, DType], list[str]] = lambda total, reducer, dtype: [],
        only_once: str = "",
    ) -> list[str]:
        printer.borrowed = self.borrowed
        lines: list[str] = []
        held: dict[int, str] = {}
        members = self.group.members.items()
        for phase in range(1 + max(member.phase for _, member in members)):
            for buffer, (stage, own, per_row) in members:
                if own == phase and per_row:
                    held[buffer] = printer.compute(lines, stage, held)
                    if buffer in self.stored:
                        lines.append(only_once + printer.store(stage, held[buffer]))
            walk: list[str] = []
            after: list[str] = []
            outside, local = dict(printer.known), dict(held)
            for buffer, (stage, own, per_row) in members:
                if own != phase or per_row:
                    continue
                value = local[buffer] = printer.compute(walk, stage, local)
                if stage.reducer:
                    (formula, identity), dtype = stage.reducer, self.buffers[buffer].dtype
                    total = held[buffer] = printer.define(lines, dtype, printer.literal(identity, dtype))
                    value = printer.define(walk, dtype, term(value, printer.literal(identity, dtype), dtype))
                    walk.append(
                        f"{total} = {printer.formula(formula, dtype, [(total, dtype), (value, dtype)])};"
                    )
                    after += share(total, stage.reducer, dtype)
                    if buffer in self.stored:
                        after.append(only_once + printer.store(stage, total))
                elif buffer in self.stored:
                    walk.append(printer.store(stage, value))
            lines += (loop(walk) if walk else []) + after
            printer.known = outside
        return lines


def _nested(printer: Printer, loops: Sequence[int], body: list[str], vector: int | None = None) -> list[str]:
    for loop in reversed(loops):
        head = f"for (index_t i{loop} = 0; i{loop} < {printer.extent(loop)}; i{loop} += "
        head += f"{printer.lanes}) {{\nconst index_t count = n{loop} - i{loop};" if loop == vector else "1) {"
        body = ["#pragma nounroll", head, *body, "}"]
    return ["{", *body, "}"] if not loops else body


def _fetch_ahead(printer: Printer) -> list[str]:
    """Prefetch the streams that were printed since the last call. The CPU's own stops at each page."""
    streams, printer.streams = printer.streams, []
    return [f"fetch_early({address} + 512);" for address in dict.fromkeys(streams)]


def _combined(printer: Printer, reducer: Reducer, dtype: DType, first: str, second: str) -> str:
    return printer.formula(reducer.formula, dtype, [(first, dtype), (second, dtype)])


# An item takes a run of units, where a unit is a row, or a vector of them side by side. It divides once to
# find its first, and from there on only counts.
_CPU = """
index_t first = units * item / items, left = units * (item + 1) / items - first;
index_t from$last = first % steps; first /= steps;
$starts
$outer_loops
const index_t to = min(steps, from$last + left);
left -= to - from$last;
#pragma nounroll
for (index_t i$last = from$last * $width; i$last < to * $width; i$last += $width) {
$count
$row
}
$closing
"""


def for_cpu(group: Group, buffers: Sequence[Buffer], needed: Collection[int], target: Target) -> Launch:
    rows = _Rows(group, buffers, needed)
    extents = rows.extents
    wide = [loop for loop, extent in enumerate(extents) if extent >= 2 * _FEW_LANES]
    vector = (wide[-1] if wide and extents[-1] < _FEW_LANES else len(extents) - 1) if extents else None
    outer, inner = (sorted(loops, key=lambda loop: loop == vector) for loops in (rows.outer, rows.inner))
    printer = Printer(buffers, extents, target.lanes, vector)

    def loop(body: list[str]) -> list[str]:
        return _nested(printer, inner, [*_fetch_ahead(printer), *body], vector)

    def real_lanes(value: str, identity: str, dtype: DType) -> str:
        kind = "long" if dtype.itemsize == 8 else "int"
        real = f"convert_{kind}{target.lanes}(LANES) < ({kind})count"
        return f"count >= {target.lanes} ? {value} : ({real} ? {value} : {identity})"

    def across_lanes(total: str, reducer: Reducer, dtype: DType) -> list[str]:
        reaches = [reach for reach in (8, 4, 2, 1) if reach < target.lanes]
        swaps = ["s" + "".join(f"{lane ^ reach:x}" for lane in range(target.lanes)) for reach in reaches]
        return [
            f"{total} = {_combined(printer, reducer, dtype, total, f'{total}.{swap}')};" for swap in swaps
        ]

    row = rows.body(printer, loop, real_lanes, across_lanes) if vector in inner else rows.body(printer, loop)
    kind = "reduce" if inner else "map"
    if not outer:
        return printer.finish(kind, "\n".join(row), 1)
    *leading, last = outer
    width = target.lanes if last == vector else 1
    steps = -(-extents[last] // width)
    units = steps * rows.count(leading)
    printer.size(steps, "steps")
    printer.size(units, "units")
    body = fill(
        _CPU,
        last=last,
        width=width,
        starts=decompose(printer, "first", leading, "from"),
        outer_loops=[
            f"for (index_t i{loop} = from{loop}; left > 0 && i{loop} < {printer.extent(loop)}; "
            f"++i{loop}, from{following} = 0) {{"
            for loop, following in zip(leading, outer[1:], strict=True)
        ],
        count=f"const index_t count = {printer.extent(last)} - i{last};" if last == vector else "",
        row=row,
        closing=["}"] * len(leading),
    )
    steps_of = [step for member in group.members.values() for step in member.stage.steps]
    cost = sum(step.detail.cost if step.kind == "formula" else 2 for step in steps_of)
    alone = group.size * (cost + 2) < _WORK_TO_SHARE * target.lanes
    return printer.finish(kind, body, 1 if alone else min(units, 4 * target.cores))


_GPU_ITEM_PER_ROW = """
index_t row = get_global_id(0);
if (row >= rows) return;
$position
$row
"""

_GPU_GROUP_PER_ROW = """
__local $widest scratch[$width];
const int lane = get_local_id(0);
index_t row = get_group_id(0);
$position
$row
"""

_GPU_WALK = """
for (index_t step = lane; step < length; step += $width) {
index_t at = step;
$position
$body
}
"""

_GPU_TREE = """
{
__local $type *totals = (__local $type *)scratch;
totals[lane] = $total;
barrier(CLK_LOCAL_MEM_FENCE);
for (int reach = $width / 2; reach > 0; reach /= 2) {
if (lane < reach) totals[lane] = $combined;
barrier(CLK_LOCAL_MEM_FENCE);
}
$total = totals[0];
barrier(CLK_LOCAL_MEM_FENCE);
}
"""


def for_gpu(group: Group, buffers: Sequence[Buffer], needed: Collection[int], target: Target) -> Launch:
    rows = _Rows(group, buffers, needed)
    innermost = len(rows.extents) - 1
    printer = Printer(buffers, rows.extents, 1, innermost)
    count, length = rows.count(rows.outer), rows.count(rows.inner)
    position = decompose(printer, "row", rows.outer)
    kind = "reduce" if rows.inner else "map"
    width = 1 << (min(target.work_group_size, 256).bit_length() - 1)
    # Neighbouring items must touch neighbouring addresses: they share a row that runs along memory.
    if innermost not in rows.inner or length < 32:
        printer.size(count, "rows")
        row = rows.body(printer, lambda body: _nested(printer, rows.inner, body))
        return printer.finish(
            kind, fill(_GPU_ITEM_PER_ROW, position=position, row=row), -(-count // width), width
        )

    width = min(width, 256 if length > 512 else 64)
    printer.size(length, "length")

    def walk(body: list[str]) -> list[str]:
        return [fill(_GPU_WALK, width=width, position=decompose(printer, "at", rows.inner), body=body)]

    def tree(total: str, reducer: Reducer, dtype: DType) -> list[str]:
        combined = _combined(printer, reducer, dtype, "totals[lane]", "totals[lane + reach]")
        return [fill(_GPU_TREE, type=printer.type(dtype), total=total, width=width, combined=combined)]

    row = rows.body(printer, walk, share=tree, only_once="if (lane == 0) ")
    body = fill(_GPU_GROUP_PER_ROW, widest="long", width=width, position=position, row=row)
    return printer.finish(kind, body, count, width)
