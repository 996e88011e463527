"""The arithmetic of attention. Long sequences go by blocks of queries, which keeps memory linear."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from mushin_py import _shapes as shapes
from mushin_py._autodiff.recomputing import recomputed
from mushin_py._dtypes import boolean, int32
from mushin_py._primitives import elementwise as each
from mushin_py._primitives.movement import concat, slice_axis
from mushin_py._primitives.reductions import masked_softmax
from mushin_py._primitives.sources import iota, literal
from mushin_py._tape.value import Value
from mushin_py._tensor import Constant, matrix_product
from mushin_py.nn._common import integers, number
from mushin_py.nn._dropout import dropped

Offset: TypeAlias = int | Constant[()] | None

#: Sequences are long when one head has more scores than this.
_LONG = 512 * 512
#: A block has about this many scores over all heads, but no fewer queries than fill a product's tiles.
_BLOCK_SCORES, _FEWEST_QUERIES = 2**21, 96


def _softmax(query: Value, key: Value, scale: Value, *masks: Value) -> Value:
    scores = each.multiply(matrix_product(query, key, False, True), scale)
    for mask in masks:
        scores = each.where(mask, scores, -math.inf) if mask.dtype is boolean else each.add(scores, mask)
    return masked_softmax(scores, (len(scores.shape) - 1,))


def _block(query: Value, key: Value, value: Value, kept: Value, scale: Value, *masks: Value) -> Value:
    return matrix_product(each.multiply(_softmax(query, key, scale, *masks), kept), value, False, False)


def _cut(value: Value, from_last: int, span: range) -> Value:
    """Part of an axis, unless the value only broadcasts along it."""
    axis = len(value.shape) - from_last
    return slice_axis(value, axis, span) if axis >= 0 and value.shape[axis] > 1 else value


class Attention(NamedTuple):
    query: Value
    key: Value
    scale: Value
    #: A boolean one is true where a query may take anything of a key's value.
    masks: Sequence[Value]
    #: Dropout, as a factor for each score.
    kept: Value | None
    #: No query sees a key at a later position than its own.
    triangular: bool

    @staticmethod
    def of(
        query: Value,
        key: Value,
        masks: Sequence[Value],
        dropout_p: float,
        is_causal: bool,
        scale: float | None,
        offset: Offset,
    ) -> Attention:
        if offset is not None and not is_causal:
            raise ValueError("causal_offset only means something with is_causal=True")
        lengths = (query.shape[-2], key.shape[-2])
        if is_causal:
            # The offset is an argument of the kernel, so a growing cache compiles nothing.
            start = integers(0 if offset is None else offset, "causal_offset")
            shapes.same(start.shape, (), "use a causal_offset {} where {} is needed")
            ahead = each.subtract(iota(lengths, 1, int32), iota(lengths, 0, int32))
            masks = [*masks, each.less_equal(ahead, each.cast(start, int32))]
        shape = (*shapes.broadcast(query.shape[:-2], key.shape[:-2]), *lengths)
        for mask in masks:
            shape = shapes.broadcast(shape, mask.shape)
        ones = literal(1, query.dtype, shape)
        kept = dropped(ones, dropout_p)
        factor = number(max(query.shape[-1], 1) ** -0.5 if scale is None else scale, literal(1, query.dtype))
        return Attention(
            query, key, factor, masks, None if kept is ones else kept, is_causal and offset is None
        )

    def weights(self) -> Value:
        """How much each query takes of each key's value."""
        weights = _softmax(self.query, self.key, self.scale, *self.masks)
        return each.multiply(weights, self.kept) if self.kept else weights

    def mix(self, value: Value) -> Value:
        """`weights() @ value`. For long sequences, the weights are never in memory all at once."""
        *batch, queries, _ = self.query.shape
        keys = self.key.shape[-2]
        size = max(_FEWEST_QUERIES, _BLOCK_SCORES // max(1, keys * math.prod(batch)))
        if queries * keys <= _LONG or queries <= size:
            return matrix_product(self.weights(), value, False, False)
        blocks = []
        for start in range(0, queries, size):
            own = range(start, min(start + size, queries))
            seen = range(own.stop if self.triangular else keys)
            for_scores = (self.kept or literal(1, value.dtype), self.scale, *self.masks)
            operands = [_cut(self.query, 2, own), _cut(self.key, 2, seen), _cut(value, 2, seen)]
            operands += [_cut(_cut(operand, 2, own), 1, seen) for operand in for_scores]
            blocks.append(recomputed(_block, *operands))
        return concat(blocks, len(blocks[0].shape) - 2)
