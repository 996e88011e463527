"""Attention as a function."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias, overload

from mushin_py import _shapes as shapes
from mushin_py._composite.attention import Masking, attention
from mushin_py._dtypes import boolean, int64
from mushin_py._errors import DTypeError
from mushin_py._graph.numbers import live
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.sources import literal
from mushin_py._ops.structure import reshape
from mushin_py._tensor import (
    AnyConstant,
    AnyTensor,
    AnyVariable,
    Array,
    as_value,
    promoted,
    push,
)
from mushin_py._tensor.autocast import factor
from mushin_py.nn._common import Fixed, Input, integers, number, shape_of
from mushin_py.nn._dropout import dropped

Offset: TypeAlias = int | Sequence[int] | AnyTensor | Array | None


def scoring_of(
    query: Value,
    key: Value,
    masks: list[Value],
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    offset: Value | None,
) -> tuple[Masking, list[Value]]:
    """The parameter and the operands of `attention_weights`."""
    lengths, masks = (query.shape[-2], key.shape[-2]), [offset, *masks] if offset else masks
    shape = (*shapes.broadcast(query.shape[:-2], key.shape[:-2]), *lengths)
    ones = literal(1, query.dtype, shapes.broadcast_all(shape, *[mask.shape for mask in masks]))
    kept = dropped(ones, dropout_p)
    scaling = number(
        live(max(query.shape[-1], 1)) ** -0.5 if scale is None else scale, literal(1, query.dtype)
    )
    masking = Masking(dropout=kept is not ones, causal=is_causal, offset=offset is not None)
    return masking, [factor(query), factor(key), scaling, *masks, *[kept] * masking.dropout]


def offset_of(data: Offset, is_causal: bool, batch: tuple[int, ...]) -> Value | None:
    """In the rank of the scores. It is an operand of the kernel, so a growing cache compiles nothing."""
    if data is None:
        return None
    if not is_causal:
        raise ValueError("causal_offset only means something with is_causal=True")
    offset = each.cast(integers(data, "causal_offset"), int64)
    if offset.shape not in ((), (1,)):
        shapes.same(offset.shape, batch[:1], "use a causal_offset {} for a batch of {}")
    return reshape(offset, (offset.shape + (1,) * (len(batch) + 2))[: len(batch) + 2])


def _grouped(value: Value, heads: int, groups: int) -> Value:
    """With its heads as two axes, of which the first goes with the `groups` of keys."""
    if len(value.shape) < 3:
        return value
    *rest, own, rows, columns = value.shape
    split = (groups, heads // groups) if own == heads else (own, 1)
    return reshape(value, (*rest, *split, rows, columns))


def mask_of(data: Input, like: Value, name: str) -> Value:
    mask = as_value(data)
    if mask.dtype is boolean:
        return mask
    if not mask.dtype.is_floating:
        raise DTypeError(
            f"{name} is boolean, or floats to add to the scores, not {mask.dtype}: compare it with 0"
        )
    return each.cast(as_value(data, like.dtype), like.dtype)


@overload
def scaled_dot_product_attention(
    query: AnyVariable,
    key: Input,
    value: Input,
    attn_mask: Input | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    causal_offset: Offset = None,
    enable_gqa: bool = False,
) -> AnyVariable: ...
@overload
def scaled_dot_product_attention(
    query: Input,
    key: AnyVariable,
    value: Input,
    attn_mask: Input | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    causal_offset: Offset = None,
    enable_gqa: bool = False,
) -> AnyVariable: ...
@overload
def scaled_dot_product_attention(
    query: Input,
    key: Input,
    value: AnyVariable,
    attn_mask: Input | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    causal_offset: Offset = None,
    enable_gqa: bool = False,
) -> AnyVariable: ...
@overload
def scaled_dot_product_attention(
    query: Fixed,
    key: Fixed,
    value: Fixed,
    attn_mask: Fixed | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    causal_offset: Offset = None,
    enable_gqa: bool = False,
) -> AnyConstant: ...
@overload
def scaled_dot_product_attention(
    query: Input,
    key: Input,
    value: Input,
    attn_mask: Input | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    causal_offset: Offset = None,
    enable_gqa: bool = False,
) -> AnyTensor: ...
def scaled_dot_product_attention(
    query: Input,
    key: Input,
    value: Input,
    attn_mask: Input | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    causal_offset: Offset = None,
    enable_gqa: bool = False,
) -> AnyTensor:
    """`softmax(query @ key.T * scale) @ value`, where `scale` defaults to `1 / sqrt(width)`.

    `[*, queries, width]`, `[*, keys, width]` and `[*, keys, out]` give `[*, queries, out]`. `attn_mask`
    broadcasts to `[*, queries, keys]`: booleans are true where a query may attend, and floats are added to
    the scores. A query with no key left gives zeros.

    With `is_causal`, query `i` sees the keys up to `i + causal_offset`. For a cache, that offset is the
    number of earlier keys; it must be given when the two lengths differ. It may hold one number for each row
    of the first axis. Keys that no query sees cost nothing.

    With `enable_gqa`, the axis before the lengths is the heads, and each head of the keys and values serves
    a run of the queries' heads.
    """
    queries, keys, values = promoted((query, key, value), floating=True)
    mask = None if attn_mask is None else mask_of(attn_mask, queries, "attn_mask")
    offset = None if causal_offset is None else 0
    shape = shapes.attention(
        queries.shape, keys.shape, values.shape, shape_of(mask), is_causal, offset, bool(enable_gqa)
    )
    given, start = (
        [queries, keys, values, *filter(None, [mask])],
        offset_of(causal_offset, is_causal, shape[:-2]),
    )
    operands = given
    if enable_gqa:
        grouped = partial(_grouped, heads=queries.shape[-3], groups=keys.shape[-3])
        operands, start = list(map(grouped, given)), start and grouped(start)
    masking, scoring = scoring_of(operands[0], operands[1], operands[3:], dropout_p, is_causal, scale, start)
    (result,) = attention.bind_all([factor(operands[2]), *scoring], masking)
    return push("scaled_dot_product_attention", reshape(result, shape), given)
