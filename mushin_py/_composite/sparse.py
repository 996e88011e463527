"""A sparse matrix times a dense one, and a dense product that is taken only at the sparse one's entries.

Each is the other's transpose, so derivatives of any order cost by the entries. The first two inputs have a
leading axis of groups, which share one pattern. The other inputs are that `Pattern`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from mushin_py._dtypes import int64
from mushin_py._graph.function import Equation
from mushin_py._graph.primitive import Primitive, Processor, Type
from mushin_py._graph.tape import Value
from mushin_py._ops.core import Routine, routine
from mushin_py._ops.elementwise import accumulate, cast, multiply, widened
from mushin_py._ops.indexing import gather, scatter
from mushin_py._ops.sources import literal
from mushin_py._ops.structure import all_batched, move_axis, reduce_sum, reshape
from mushin_py._trace.evaluation import evaluate_for_each
from mushin_py._trace.tracer import trace, types_of

Indices = TypeVar("Indices")

#: A run of this many entries of one row is summed by itself, so that a long row is shared out, and its
#: rounding error stays small.
_BLOCK = 256


class Pattern(NamedTuple, Generic[Indices]):
    """Where the entries are. All indices are known to be in range."""

    #: For each entry, in the order of the values.
    rows: Indices
    #: The entries sorted by row, where each row begins among those, and their columns.
    by_row: Indices
    row_starts: Indices
    columns_by_row: Indices
    #: The same for the transpose.
    columns: Indices
    by_column: Indices
    column_starts: Indices
    rows_by_column: Indices

    @property
    def transposed(self) -> Pattern[Indices]:
        return Pattern(*self[4:], *self[:4])


class _OverPattern(Primitive):
    """It is linear in each of its first two inputs."""

    transposes = True
    costly = True

    def __call__(self, left: Value, right: Value, pattern: Pattern[Value]) -> Value:
        return self.bind((left, right, *pattern))

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        (left, right, *pattern), (left_tangent, right_tangent, *_) = result.inputs, tangents
        return accumulate(
            left_tangent and self.bind((left_tangent, right, *pattern)),
            right_tangent and self.bind((left, right_tangent, *pattern)),
        )

    def is_linear(self, result: Value, varying: Sequence[bool]) -> bool:
        return sum(varying) == 1 and any(varying[:2])

    def decompose_for(self, processor: Processor, parameter: None, *inputs: Value) -> Value:
        (left, right, *pattern), (shape, dtype) = inputs, self.infer(parameter, *inputs)
        if 0 in left.shape + right.shape:
            return literal(0, dtype, shape)
        where = Pattern(*pattern)
        groups, depth, width = right.shape
        sizes = {"groups": groups, "height": where.row_starts.shape[0] - 1, "depth": depth, "width": width}
        sizes["entries"] = where.rows.shape[0]
        return cast(self._launch(widened(left), widened(right), where, sizes), dtype)

    def _launch(self, left: Value, right: Value, pattern: Pattern[Value], sizes: dict[str, int]) -> Value:
        raise NotImplementedError

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        if any(batched[2:]):
            size = inputs[list(batched).index(True)].shape[0]
            types = [
                (shape[has:], dtype) for (shape, dtype), has in zip(types_of(inputs), batched, strict=True)
            ]
            parts = trace(self.name, partial(_in_a_list, self), types)
            return evaluate_for_each(parts.function, inputs, batched, size)[0]
        left, right = all_batched(inputs[:2], batched[:2])
        joined = [reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:])) for x in (left, right)]
        return reshape(self.bind((*joined, *inputs[2:])), (left.shape[0], *example.shape))


def _in_a_list(primitive: Primitive, *inputs: Value) -> list[Value]:
    return [primitive.decompose(None, *inputs)]


def _picked(dense: Value, indices: Value) -> Value:
    """From `[groups, rows, width]`, `[entries, groups, width]`."""
    return gather(move_axis(dense, 0, 1), cast(indices, int64))


def _run(name: str, shape: tuple[int, ...], sizes: dict[str, int], *operands: Value) -> Value:
    return routine(Routine(name, ((shape, operands[0].dtype),), sizes=tuple(sizes.items())), *operands)[0]


class _SparseProduct(_OverPattern):
    """From values `[groups, entries]` and a dense `[groups, depth, width]`, `[groups, height, width]`."""

    def infer(self, parameter: None, *inputs: Value) -> Type:
        (groups, _, width), starts = inputs[1].shape, Pattern(*inputs[2:]).row_starts
        return (groups, starts.shape[0] - 1, width), inputs[1].dtype

    def decompose(self, parameter: None, *inputs: Value) -> Value:
        values, dense, pattern = *inputs[:2], Pattern(*inputs[2:])
        terms = multiply(
            move_axis(reshape(values, (*values.shape, 1)), 0, 1), _picked(dense, pattern.columns)
        )
        return move_axis(scatter(terms, cast(pattern.rows, int64), pattern.row_starts.shape[0] - 1), 1, 0)

    def _launch(self, left: Value, right: Value, pattern: Pattern[Value], sizes: dict[str, int]) -> Value:
        groups, width, blocks = sizes["groups"], sizes["width"], sizes["entries"] // _BLOCK + 1
        sizes, terms = sizes | {"block": _BLOCK, "blocks": blocks}, (pattern.by_row, pattern.columns_by_row)
        sums = _run("sparse_blocks", (groups, blocks, width), sizes, left, right, *terms, pattern.rows)
        shape = (groups, sizes["height"], width)
        return _run("sparse_rows", shape, sizes, left, right, *terms, pattern.row_starts, sums)

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        values, dense, pattern = *result.inputs[:2], Pattern(*result.inputs[2:])
        if position == 0:
            return sampled_product(cotangent, dense, pattern)
        return self(values, cotangent, pattern.transposed)

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        if batched[0] or any(batched[2:]):
            return super().batch(example, inputs, batched)
        # One matrix serves the whole batch, as more columns.
        (size, groups, depth, width), height = inputs[1].shape, example.shape[1]
        wide = reshape(move_axis(inputs[1], 0, 2), (groups, depth, size * width))
        product = self.bind((inputs[0], wide, *inputs[2:]))
        return move_axis(reshape(product, (groups, height, size, width)), 2, 0)


class _SampledProduct(_OverPattern):
    """For each entry, its row of `[groups, height, width]` times its column's of `[groups, depth, width]`."""

    def infer(self, parameter: None, *inputs: Value) -> Type:
        return (inputs[0].shape[0], inputs[2].shape[0]), inputs[0].dtype

    def decompose(self, parameter: None, *inputs: Value) -> Value:
        left, right, pattern = *inputs[:2], Pattern(*inputs[2:])
        sums = reduce_sum(multiply(_picked(left, pattern.rows), _picked(right, pattern.columns)), (2,))
        return move_axis(reshape(sums, sums.shape[:2]), 1, 0)

    def _launch(self, left: Value, right: Value, pattern: Pattern[Value], sizes: dict[str, int]) -> Value:
        shape = (sizes["groups"], sizes["entries"])
        return _run("sparse_samples", shape, sizes, left, right, pattern.rows, pattern.columns)

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        left, right, pattern = *result.inputs[:2], Pattern(*result.inputs[2:])
        if position == 0:
            return sparse_product(cotangent, right, pattern)
        return sparse_product(cotangent, left, pattern.transposed)


sparse_product = _SparseProduct("sparse_product")
sampled_product = _SampledProduct("sampled_product")
