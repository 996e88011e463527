"""Primitives that go along the last axis in order: running sums and sorting."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mushin_py._dtypes import DType, int64
from mushin_py._ir import node as ir
from mushin_py._ir.node import CustomKernel, Node
from mushin_py._primitives.movement import slice_axis
from mushin_py._primitives.sources import Linear
from mushin_py._tape.value import Primitive, Value


def _row_by_row(name: str, body: str, source: Node, results: dict[str, DType]) -> Node:
    """Run `body` once for each row of `length` elements, and give the first result."""
    *rows, length = source.shape
    outputs = tuple((source.shape, dtype) for dtype in results.values())
    kernel = CustomKernel(name, body, ("source", *results), outputs, math.prod(rows), (("length", length),))
    return ir.run_kernel(kernel, source)[0]


# Summing within blocks first keeps the rounding error of a long row small.
_CUMSUM = """
source += item * length, sums += item * length;
TYPE before = 0;
for (long start = 0; start < length; start += 1024) {
    TYPE within = 0;
    for (long at = start; at < min(start + 1024, length); ++at) {
        within += source[at];
        sums[at] = before + within;
    }
    before += within;
}
"""
_ACCUMULATORS = {"float32": "float", "float64": "double", "int32": "uint", "int64": "ulong"}


class _Cumsum(Linear):
    def __call__(self, value: Value) -> Value:
        return self.bind((value,))

    def lower(self, parameter: None, *nodes: Node) -> Node:
        body = _CUMSUM.replace("TYPE", _ACCUMULATORS[nodes[0].dtype.name])
        return _row_by_row("cumsum", body, nodes[0], {"sums": nodes[0].dtype})

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        last, backward = len(result.shape) - 1, range(result.shape[-1])[::-1]
        return slice_axis(self(slice_axis(cotangent, last, backward)), last, backward)

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0])


# A bottom-up merge sort.
_ARGSORT = """
source += item * length;
__global long *from = order + item * length, *to = spare + item * length;
for (long at = 0; at < length; ++at) from[at] = at;
for (long run = 1; run < length; run *= 2) {
    for (long start = 0; start < length; start += 2 * run) {
        const long middle = min(start + run, length), end = min(middle + run, length);
        long left = start, right = middle;
        for (long at = start; at < end; ++at) {
            bool from_right = left == middle;
            if (left < middle && right < end) {
                const long low = from[descending ? left : right], high = from[descending ? right : left];
                from_right = source[low] < source[high]
                    || (source[high] != source[high] && source[low] == source[low]);
            }
            to[at] = from[from_right ? right++ : left++];
        }
    }
    __global long *merged = to;
    to = from, from = merged;
}
for (long at = 0; at < length; ++at) order[item * length + at] = from[at];
"""


class _Argsort(Primitive):
    def __call__(self, value: Value, descending: bool = False) -> Value:
        """The positions that sort each row. Equal elements keep their order, and NaN is the greatest."""
        return self.bind((value,), descending)

    def lower(self, parameter: bool, *nodes: Node) -> Node:
        body = f"const bool descending = {int(parameter)};{_ARGSORT}"
        return _row_by_row("argsort", body, nodes[0], {"order": int64, "spare": int64})

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], result.parameter)


cumsum = _Cumsum("cumsum")
argsort = _Argsort("argsort")
