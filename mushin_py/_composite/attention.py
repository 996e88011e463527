"""Attention. Where it can, it is one kernel that never stores the scores.

Its decomposition, which serves all else, goes by blocks of queries, so memory is linear there too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mushin_py import _shapes as shapes
from mushin_py._composite.base import Composite, Pullback
from mushin_py._composite.call import recompute
from mushin_py._dtypes import boolean, float32, int64
from mushin_py._graph.primitive import Processor, Type
from mushin_py._graph.sizes import Shape, estimate, varies
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.contraction import matrix_product
from mushin_py._ops.core import Routine, routine
from mushin_py._ops.movement import concat, slice_axis
from mushin_py._ops.reductions import masked_softmax, reduce_max
from mushin_py._ops.sources import constant, iota
from mushin_py._ops.structure import broadcast, move_axis, reduce_sum, reshape, sum_to

#: Sequences are long when one head has more scores than this.
_LONG = 512 * 512
#: A block has about this many scores over all heads, but no fewer queries than fill a product's tiles.
_BLOCK_SCORES, _FEWEST_QUERIES = 2**21, 96
#: A head with fewer scores is left to formulas, which can stay inside a loop's kernel.
_FEWEST_SCORES = 256
_WIDEST_HEAD = 256
#: The most cores that share the gradient of one head. Each has its own copy of the keys' and values'.
_MOST_SHARES = 8
#: A GPU gives each of so few queries a work-group, or one for each run of at least so many keys.
FEW_QUERIES, _FEWEST_KEYS = 8, 64


class Masking(NamedTuple):
    #: Whether the last input is dropout, as a factor for each weight.
    dropout: bool
    #: No query sees a key at a later position than its own, plus the offset if there is one.
    causal: bool
    #: Whether the first mask is such an offset: integers, with a length of 1 for queries and keys.
    offset: bool


def _as_masks(masking: Masking, query: Value, key: Value, masks: Sequence[Value]) -> list[Value]:
    """The masks, with causality as one of them."""
    if not masking.causal:
        return list(masks)
    lengths = (query.shape[-2], key.shape[-2])
    ahead = each.subtract(iota(lengths, 1), iota(lengths, 0))
    return [each.less_equal(ahead, masks[0] if masking.offset else 0), *masks[masking.offset :]]


def attention_weights(masking: Masking, query: Value, key: Value, scale: Value, *given: Value) -> Value:
    """How much each query takes of each key's value. A boolean mask is true where it may take anything."""
    scores = each.multiply(matrix_product(query, key, False, True), scale)
    masks = _as_masks(masking, query, key, given)
    for mask in masks[: len(masks) - masking.dropout]:
        scores = each.where(mask, scores, -math.inf) if mask.dtype is boolean else each.add(scores, mask)
    weights = masked_softmax(scores, (len(scores.shape) - 1,))
    return each.multiply(weights, masks[-1]) if masking.dropout else weights


def attend_at_once(masking: Masking, value: Value, *operands: Value) -> list[Value]:
    return [matrix_product(attention_weights(masking, *operands), value)]


def _cut(value: Value, from_last: int, start: int, length: int) -> Value:
    """Part of an axis, unless the value only broadcasts along it."""
    axis = len(value.shape) - from_last
    return slice_axis(value, axis, start, length) if axis >= 0 and value.shape[axis] != 1 else value


def _batch_of(inputs: Sequence[Value]) -> Shape:
    return shapes.broadcast_all(*[operand.shape[:-2] for operand in inputs])


def _has_kernel(masking: Masking, inputs: Sequence[Value]) -> bool:
    value, query, key = inputs[:3]
    widths, scores = (query.shape[-1], value.shape[-1]), query.shape[-2] * key.shape[-2]
    if masking.dropout or value.dtype.wide is not float32 or any(0 in each.shape for each in inputs):
        return False
    if varies(widths) or max(widths) > _WIDEST_HEAD:
        return False
    return masking.offset or varies(scores) or scores >= _FEWEST_SCORES


def _kernel_operands(masking: Masking, inputs: Sequence[Value]) -> list[Value]:
    """The queries, keys, values, scale, offset and masks, each with all the axes of the batch."""
    (value, query, key, scale, *masks), batch = inputs, _batch_of(inputs)
    offset = masks.pop(0) if masking.offset else constant(0 if masking.causal else key.shape[-2], int64)
    return [
        *[broadcast(each, (*batch, *each.shape[-2:])) for each in (query, key, value)],
        *[broadcast(each, (*batch, 1, 1)) for each in (scale, offset)],
        *[broadcast(mask, (*batch, query.shape[-2], key.shape[-2])) for mask in masks],
    ]


def _forward(operands: Sequence[Value]) -> list[Value]:
    """The result, and for each query its greatest score and the reciprocal of its weights' sum."""
    (*batch, queries, _), width = operands[0].shape, operands[2].shape[-1]
    results = tuple([(shape, float32) for shape in ((*batch, queries, width), *[(*batch, queries)] * 2)])
    return routine(Routine("attention", results, widens=True, strided=True), *operands)


def _parts_of_keys(query: Shape, keys: int, cores: int) -> int:
    """How many equal runs of keys would keep a GPU's cores busy."""
    if varies((query, keys)) or query[-2] > FEW_QUERIES:
        return 1
    wanted = min(keys // _FEWEST_KEYS, 4 * cores // math.prod(query[:-1]))
    return max([parts for parts in range(1, wanted + 1) if keys % parts == 0], default=1)


def _in_parts(operands: Sequence[Value], parts: int) -> Value:
    """Each run of keys is attended to as if it were a head, and then counts by the sum of its weights."""
    query, key, value, scale, offset, *masks = operands
    (*batch, queries, _), length = query.shape, key.shape[-2] // parts
    axis = len(batch)
    query, scale, offset = (
        broadcast(reshape(x, (*batch, 1, *x.shape[-2:])), (*batch, parts, *x.shape[-2:]))
        for x in (query, scale, offset)
    )
    key, value = (reshape(x, (*batch, parts, length, x.shape[-1])) for x in (key, value))
    masks = [move_axis(reshape(x, (*batch, queries, parts, length)), axis + 1, axis) for x in masks]
    # No further below zero than hides every key, so that this cannot overflow.
    offset = each.maximum(each.cast(offset, int64), constant(-queries, int64))
    offset = each.subtract(offset, each.multiply(iota(offset.shape, axis), constant(length, int64)))
    output, *statistics = _forward([query, key, value, scale, offset, *masks])
    peaks, reciprocals = (reshape(x, (*x.shape, 1)) for x in statistics)
    is_blind = each.equal(reciprocals, 0)
    peak = reduce_max(each.where(is_blind, -math.inf, peaks), (axis,))
    shares = each.where(is_blind, 0, each.divide(each.exp(each.subtract(peaks, peak)), reciprocals))
    # Unless no key is seen, the run that holds the peak has a share of 1 or more.
    shares = each.divide(shares, each.maximum(reduce_sum(shares, (axis,)), 0.5))
    return reshape(reduce_sum(each.multiply(output, shares), (axis,)), (*batch, *output.shape[-2:]))


class _Attention(Composite):
    """Its inputs are the values, and then those of `attention_weights`."""

    def infer_all(self, parameter: Masking, *inputs: Value) -> Sequence[Type]:
        value, query = inputs[:2]
        return [((*_batch_of(inputs), query.shape[-2], value.shape[-1]), value.dtype)]

    def decompose_for(self, processor: Processor, parameter: Masking, *inputs: Value) -> list[Value]:
        if not _has_kernel(parameter, inputs):
            return self.decompose(parameter, *inputs)
        operands = _kernel_operands(parameter, inputs)
        parts = (
            1 if processor.cpu else _parts_of_keys(operands[0].shape, operands[1].shape[-2], processor.cores)
        )
        return [
            each.cast(_forward(operands)[0] if parts == 1 else _in_parts(operands, parts), inputs[0].dtype)
        ]

    def gradient_for(self, processor: Processor, pullback: Pullback, *inputs: Value) -> list[Value] | None:
        masking, (*primals, cotangent) = pullback.parameter, inputs
        if max(pullback.positions) > 2 or not _has_kernel(masking, primals):
            return None
        operands = _kernel_operands(masking, primals)
        query, key, value = operands[:3]
        heads = estimate(math.prod(query.shape[:-2]))
        shares = max(1, min(processor.cores // heads, _MOST_SHARES, estimate(query.shape[-2]) // 256))
        shares = shares if processor.cpu else 1
        results = ((shares, *value.shape), query.shape, (shares, *key.shape))
        parameters = Routine(
            "attention_gradient", tuple([(shape, float32) for shape in results]), widens=True, strided=True
        )
        # The compiler merges this with the forward pass, if they are computed together.
        output, *statistics = _forward(operands)
        if not processor.cpu:
            output = reduce_sum(each.multiply(output, each.widened(cotangent)), (len(output.shape) - 1,))
        found = routine(parameters, *operands, output, *statistics, cotangent)
        return [each.cast(sum_to(found[at], primals[at].shape), cotangent.dtype) for at in pullback.positions]

    def decompose(self, parameter: Masking, *inputs: Value) -> list[Value]:
        value, query, key, scale, *masks = inputs
        (*batch, queries, _), keys = query.shape, key.shape[-2]
        if queries * keys <= _LONG:
            return attend_at_once(parameter, *inputs)
        size = max(_FEWEST_QUERIES, _BLOCK_SCORES // max(1, keys * math.prod(batch)))
        if queries <= size:
            return attend_at_once(parameter, *inputs)
        blocks, for_scores = [], [scale, *_as_masks(parameter, query, key, masks)]
        masked = Masking(parameter.dropout, causal=False, offset=False)
        for start in range(0, queries, size):
            own = min(size, queries - start)
            seen = start + own if parameter.causal and not parameter.offset else keys
            operands = [_cut(value, 2, 0, seen), _cut(query, 2, start, own), _cut(key, 2, 0, seen)]
            operands += [_cut(_cut(operand, 2, start, own), 1, 0, seen) for operand in for_scores]
            blocks += recompute(partial(attend_at_once, masked, *operands))
        return [concat(blocks, len(blocks[0].shape) - 2)]

    def batch_all(
        self, parameter: Masking, inputs: Sequence[Value], batched: Sequence[bool]
    ) -> Sequence[Value]:
        # It stays whole, because decomposing it now would tie a varying length to one number of blocks.
        rank = 1 + max(len(value.shape) - has for value, has in zip(inputs, batched, strict=True))
        aligned = [
            reshape(x, (x.shape[0], *[1] * (rank - len(x.shape)), *x.shape[1:])) if has else x
            for x, has in zip(inputs, batched, strict=True)
        ]
        return self.bind_all(aligned, parameter)


attention = _Attention("attention")
