"""Layers that are one matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic

from mushin_py import _shapes as shapes
from mushin_py._dtypes import FloatType, float32, int64
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.contraction import contract
from mushin_py._ops.indexing import check_range, gather
from mushin_py._ops.sources import scalar, stop_gradient
from mushin_py._ops.structure import reshape
from mushin_py._tensor import AnyVariable, Variable, push, value_of
from mushin_py._tensor.autocast import factor, product_of_factors
from mushin_py.nn._common import In, Input, Out, apply, count, integers, shape_of
from mushin_py.nn._initial_values import normal_rows, uniform
from mushin_py.nn._module import Module
from mushin_py.nn._packed import PackedWeight


def affine(x: Value, weight: Value, bias: Value | None) -> Value:
    """`x @ weight.T + bias`, as one product whatever the leading axes."""
    shapes.linear(x.shape, weight.shape, shape_of(bias))
    leading = tuple(range(2, len(x.shape) + 1))
    product = product_of_factors(contract(factor(x), factor(weight), ((*leading, 0), (1, 0), (*leading, 1))))
    return product if bias is None else each.add(product, bias)


class Linear(Module, Generic[In, Out]):
    """`x @ weight.T + bias`: `[*, in_features]` gives `[*, out_features]`."""

    weight: Variable[Out, In]
    bias: Variable[Out] | None
    if not TYPE_CHECKING:
        weight = PackedWeight()

    def __init__(
        self, in_features: In, out_features: Out, bias: bool = True, *, dtype: FloatType = float32
    ) -> None:
        self.in_features = count(in_features, "in_features", 0)
        self.out_features = count(out_features, "out_features", 0)
        self.weight = uniform((self.out_features, self.in_features), self.in_features, dtype)
        self.bias = uniform((self.out_features,), self.in_features, dtype) if bias else None

    def __call__(self, x: Input) -> AnyVariable:
        return apply("linear", affine, x, self.weight, self.bias)


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    """Counted from the front."""
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise IndexError(f"padding_idx={padding_idx} is out of range for {rows} embeddings")
    return None if padding_idx is None else padding_idx % rows


def checked_rows(rows: Value, table: Value) -> Value:
    return check_range(rows, 0, table.shape[0], "index {} is out of range for {stop} embeddings")


class Embedding(Module, Generic[In, Out]):
    """A table of vectors: integers `[*]` give `[*, embedding_dim]`. One out of range is an `IndexError`.

    The row `padding_idx` starts as zeros, and gets no gradient.
    """

    weight: Variable[In, Out]
    if not TYPE_CHECKING:
        weight = PackedWeight()

    def __init__(
        self,
        num_embeddings: In,
        embedding_dim: Out,
        padding_idx: int | None = None,
        *,
        dtype: FloatType = float32,
    ) -> None:
        rows = self.num_embeddings = count(num_embeddings, "num_embeddings")
        width = self.embedding_dim = count(embedding_dim, "embedding_dim")
        self.padding_idx = padding_row(padding_idx, rows)
        self.weight = normal_rows(rows, width, self.padding_idx, dtype)

    def __call__(self, indices: Input) -> AnyVariable:
        table, rows = value_of(self.weight), integers(indices, "the indices of an Embedding")
        shapes.embedding(rows.shape, table.shape)
        rows = checked_rows(rows, table)
        result = gather(table, rows)
        if self.padding_idx is not None:
            padding = each.equal(reshape(rows, (*rows.shape, 1)), scalar(self.padding_idx, int64))
            result = each.where(padding, stop_gradient(result), result)
        return push("embedding", result, (rows, table))
