"""Pooled embeddings."""

from __future__ import annotations

import math
from typing import Generic, Literal, TypeAlias, get_args

from mushin_py._dtypes import FloatType, float32, int64
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.indexing import check_range, gather, scatter
from mushin_py._ops.movement import pad_axis, slice_axis
from mushin_py._ops.reductions import attains, reduce_max, reduce_min
from mushin_py._ops.sequences import cumsum
from mushin_py._ops.sources import constant, iota, literal, scalar, stop_gradient
from mushin_py._ops.structure import broadcast, reduce_sum, reshape
from mushin_py._ops.updates import update_max, update_min
from mushin_py._shapes import sequence_layers
from mushin_py._tensor import AnyTensor, AnyVariable, Result, Variable, promoted, push
from mushin_py.nn._common import In, Input, Options, Out, count, integers, one_of, shape_of
from mushin_py.nn._initial_values import normal_rows
from mushin_py.nn._linear import checked_rows, padding_row
from mushin_py.nn._module import Module

Statistic: TypeAlias = Literal["sum", "mean", "max"]


class _EqualBags:
    """Each row of the indices is a bag. Values for each index have those two axes, and then a width."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.positions = reshape(iota((math.prod(shape),), 0), (*shape, 1))

    def total(self, values: Value) -> Value:
        return self._dropped(reduce_sum(values, (1,)))

    def peak_for_each(self, values: Value) -> Value:
        """For each index, the greatest in its bag."""
        return reduce_max(values, (1,))

    def least(self, values: Value, beyond: Value) -> Value:
        """In an empty bag, it is at least `beyond`."""
        return self._dropped(reduce_min(values, (1,)))

    @staticmethod
    def _dropped(values: Value) -> Value:
        return reshape(values, (values.shape[0], values.shape[2]))


class _RaggedBags:
    """The same for bags that start at offsets. One more takes what follows the last of `bags`."""

    def __init__(self, length: int, offsets: Value, bags: int) -> None:
        self.positions, self._bags, given = iota((length, 1), 0), bags, offsets.shape[0]
        starts = check_range(offsets, 0, length + 1, "offset {} lies outside the indices")
        gaps = each.subtract(starts, slice_axis(pad_axis(starts, 0, 1, 0), 0, 0, given))
        gaps = check_range(gaps, 0, length + 1, "the offsets must not decrease, but one changes by {}")
        first = check_range(slice_axis(gaps, 0, 0, 1), 0, 1, "the first offset must be 0, not {}")
        # `first` is 0, and brings the checks along.
        opened = scatter(literal(1, int64, (given,)), each.add(starts, first), length + 1)
        owners = each.subtract(cumsum(slice_axis(opened, 0, 0, length)), 1)
        self._owners = each.minimum(each.maximum(owners, 0), constant(bags, int64))

    def total(self, values: Value) -> Value:
        return slice_axis(scatter(values, self._owners, self._bags + 1), 0, 0, self._bags)

    def peak_for_each(self, values: Value) -> Value:
        start = literal(-math.inf, values.dtype, (self._bags + 1, values.shape[1]))
        return gather(update_max(start, self._owners, values), self._owners)

    def least(self, values: Value, beyond: Value) -> Value:
        start = broadcast(beyond, (self._bags + 1, values.shape[1]))
        return slice_axis(update_min(start, self._owners, values), 0, 0, self._bags)


def _greatest(table: Value, rows: Value, counted: Value, bags: _EqualBags | _RaggedBags) -> Value:
    """The winners are found first and then read again, so a tie's derivative goes to the first alone."""
    length, width = math.prod(rows.shape), table.shape[1]
    vectors, beyond = (
        each.where(counted, gather(stop_gradient(table), rows), -math.inf),
        constant(length, int64),
    )
    wins = each.bitwise_and(counted, attains(vectors, bags.peak_for_each(vectors)))
    first = bags.least(each.where(wins, bags.positions, beyond), beyond)
    winners = gather(reshape(rows, (length,)), each.minimum(first, constant(length - 1, int64)))
    places = each.add(each.multiply(winners, constant(width, int64)), iota(first.shape, 1))
    return each.where(each.less(first, beyond), gather(reshape(table, (math.prod(table.shape),)), places), 0)


def _pooled(
    indices: Input,
    weight: Input,
    offsets: Input | None,
    mode: Statistic,
    per_sample_weights: Input | None,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Result:
    one_of(mode, get_args(Statistic), "mode")
    if per_sample_weights is not None and mode != "sum":
        raise ValueError(f'per_sample_weights needs mode="sum", not "{mode}"')
    operands = promoted(
        [weight] if per_sample_weights is None else [weight, per_sample_weights], floating=True
    )
    table, shares = operands[0], None if per_sample_weights is None else operands[1]
    rows = integers(indices, "the indices of an EmbeddingBag")
    starts = None if offsets is None else integers(offsets, "offsets")
    shape = sequence_layers.embedding_bag(
        rows.shape, table.shape, shape_of(starts), shape_of(shares), include_last_offset
    )
    operands, padding = [rows, *operands], padding_row(padding_idx, table.shape[0])
    if 0 in shape + rows.shape:
        return push("embedding_bag", literal(0, table.dtype, shape), operands)

    bags = _EqualBags(rows.shape) if starts is None else _RaggedBags(rows.shape[0], starts, shape[0])
    rows = checked_rows(rows, table)
    counted = each.not_equal(
        reshape(rows, (*rows.shape, 1)), scalar(-1 if padding is None else padding, int64)
    )
    if mode == "max":
        return push("embedding_bag", _greatest(table, rows, counted, bags), operands)
    vectors = gather(table, rows) if padding is None else each.where(counted, gather(table, rows), 0)
    result = bags.total(each.multiply(vectors, reshape(shares, counted.shape)) if shares else vectors)
    if mode == "mean":
        sizes = each.maximum(bags.total(each.cast(counted, int64)), 1)
        result = each.divide(result, each.cast(sizes, result.dtype))
    return push("embedding_bag", result, operands)


def embedding_bag(
    indices: Input,
    weight: Input,
    offsets: Input | None = None,
    *,
    mode: Statistic = "mean",
    per_sample_weights: Input | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> AnyTensor:
    """The sum, mean or maximum of the rows of `weight` in each bag of `indices`, as `[bags, width]`.

    The bags are the rows of `indices`, or its runs that start at `offsets`. With `include_last_offset`, one
    more offset ends the last bag. An index equal to `padding_idx` does not count, and an empty bag gives
    zeros. For a sum, `per_sample_weights` scales each index's row. An index or an offset that is out of
    range or of order is an `IndexError`.
    """
    return _pooled(indices, weight, offsets, mode, per_sample_weights, include_last_offset, padding_idx)


class EmbeddingBag(Module, Generic[In, Out, Options]):
    """`embedding_bag` with a table of its own. The row `padding_idx` starts as zeros."""

    weight: Variable[In, Out]

    def __init__(
        self,
        num_embeddings: In,
        embedding_dim: Out,
        *,
        mode: Statistic = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        dtype: FloatType = float32,
    ) -> None:
        one_of(mode, get_args(Statistic), "mode")
        self.num_embeddings = count(num_embeddings, "num_embeddings")
        self.embedding_dim = count(embedding_dim, "embedding_dim")
        self.mode = mode
        self.include_last_offset = include_last_offset
        self.padding_idx = padding_row(padding_idx, self.num_embeddings)
        self.weight = normal_rows(self.num_embeddings, self.embedding_dim, self.padding_idx, dtype)

    def __call__(
        self, indices: Input, offsets: Input | None = None, per_sample_weights: Input | None = None
    ) -> AnyVariable:
        options = (self.include_last_offset, self.padding_idx)
        return _pooled(indices, self.weight, offsets, self.mode, per_sample_weights, *options)
