"""Reading and adding rows at positions that are themselves data."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mushin_py._dtypes import int64
from mushin_py._ir import node as ir
from mushin_py._ir.node import NO_FAULT, CustomKernel, Node
from mushin_py._primitives import elementwise as each
from mushin_py._primitives.reductions import reduce_max
from mushin_py._primitives.sources import Linear, iota, scalar
from mushin_py._primitives.structure import all_batched, move_axis, reshape
from mushin_py._tape.value import Primitive, Value, lowering


class _CheckRange(Primitive):
    def __call__(self, indices: Value, start: int, stop: int, message: str) -> Value:
        """`indices` as int64. Computing them raises an IndexError unless each is in `range(start, stop)`.

        The error is `message`, with an offending index in the place of `{}`.
        """
        return self.bind((each.cast(indices, int64),), (start, stop, message))

    def lower(self, parameter: tuple[int, int, str], *nodes: Node) -> Node:
        (start, stop, message), indices = parameter, lowering(nodes[0])
        below = each.less(indices, scalar(start, int64, indices.shape))
        outside = each.bitwise_or(below, each.greater_equal(indices, scalar(stop, int64, indices.shape)))
        offenders = each.where(outside, each.maximum(indices, NO_FAULT + 1), NO_FAULT)
        return ir.check(nodes[0], reduce_max(offenders, tuple(range(len(indices.shape)))).node, message)

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self.bind(tuple(inputs), result.parameter)


check_range = _CheckRange("check_range")


def positions(indices: Value, size: int) -> Value:
    """Users' indices into an axis of `size`: checked, and with the negative ones counted from the end."""
    message = f"index {{}} is out of range for an axis of size {size}"
    if size == 0 and 0 not in indices.shape:
        raise IndexError("every index is out of range for an axis of size 0")
    indices = check_range(indices, -size, size, message)
    return each.where(each.less(indices, 0), each.add(indices, scalar(size, int64, indices.shape)), indices)


def _rows_in_batch(rows: Value, count: int) -> Value:
    """Rows of each of a batch of tables, as rows of those tables laid end to end."""
    return each.add(rows, each.multiply(iota(rows.shape, 0), scalar(count, int64, rows.shape)))


class _Gather(Linear):
    def __call__(self, table: Value, rows: Value) -> Value:
        """`table[rows]`, for int64 rows of any shape that are known to be in range."""
        return self.bind((table, rows))

    def lower(self, parameter: None, *nodes: Node) -> Node:
        return ir.gather(*nodes)

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        table, rows = result.inputs
        return scatter(cotangent, rows, table.shape[0])

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        table, rows = inputs
        if not batched[0]:
            return self(table, rows)
        if not batched[1]:
            return move_axis(self(move_axis(table, 0, 1), rows), len(rows.shape), 0)
        size, count, *rest = table.shape
        return self(reshape(table, (size * count, *rest)), _rows_in_batch(rows, count))


# Each item owns a part of the result and goes through the updates in order: the same bits on every run,
# with no atomics. Where there are items enough, neighbours take neighbouring columns.
_SCATTER = """
const long lanes = items >= 2 * width ? width : 1, bands = items / lanes, band = item / lanes;
if (band >= bands) return;
const long first = count * band / bands, last = count * (band + 1) / bands;
const long left = item % lanes, right = lanes > 1 ? left + 1 : width;
for (long row = first; row < last; ++row)
    for (long column = left; column < right; ++column) table[row * width + column] = 0;
for (long update = 0; update < length; ++update) {
    const long row = rows[update];
    if (row >= first && row < last)
        for (long column = left; column < right; ++column)
            table[row * width + column] += updates[update * width + column];
}
"""
# Every band reads all the row numbers, so a bound on bands keeps the time linear.
_MOST_BANDS = 256


class _Scatter(Linear):
    def __call__(self, updates: Value, rows: Value, count: int) -> Value:
        """A table of `count` rows of zeros, with `updates[i]` added to row `rows[i]`."""
        return self.bind((updates, rows), count)

    def lower(self, parameter: int, *nodes: Node) -> Node:
        updates, rows = nodes
        shape = (parameter, *updates.shape[len(rows.shape) :])
        if 0 in updates.shape:
            return ir.literal(0, updates.dtype, shape)
        width = math.prod(shape[1:])
        kernel = CustomKernel(
            "scatter",
            _SCATTER,
            ("updates", "rows", "table"),
            ((shape, updates.dtype),),
            items=width * min(parameter, _MOST_BANDS),
            sizes=(("count", parameter), ("width", width), ("length", math.prod(rows.shape))),
            elastic=True,
        )
        return ir.run_kernel(kernel, updates, rows)[0]

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return gather(cotangent, result.inputs[1])

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        updates, rows = all_batched(inputs, batched)
        size, count = rows.shape[0], result.parameter
        return reshape(self(updates, _rows_in_batch(rows, count), size * count), (size, *result.shape))


gather = _Gather("gather")
scatter = _Scatter("scatter")
