"""Attention as a layer."""

from __future__ import annotations

import math
from typing import Generic, Literal, overload

from mushin_py import _shapes as shapes
from mushin_py._composite.attention import attention, attention_weights
from mushin_py._dtypes import FloatType, boolean, float32
from mushin_py._graph.numbers import live
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.movement import slice_axis
from mushin_py._ops.reductions import mean
from mushin_py._ops.structure import move_axis, reshape
from mushin_py._tensor import (
    AnyVariable,
    Unknown,
    Variable,
    promoted,
    push,
)
from mushin_py._tensor.autocast import factor
from mushin_py.nn._common import In, Input, Options, count, fraction
from mushin_py.nn._dot_product import Offset, mask_of, offset_of, scoring_of
from mushin_py.nn._initial_values import filled, uniform
from mushin_py.nn._linear import Linear, affine
from mushin_py.nn._module import Module


class MultiheadAttention(Module, Generic[In, Options]):
    """Attention in `num_heads` heads, between projections of the inputs and one of the output.

    The keys are `kdim` wide and the values `vdim`. If either differs from `embed_dim`, then `q_proj_weight`,
    `k_proj_weight` and `v_proj_weight` take the place of `in_proj_weight`.
    """

    in_proj_weight: Variable[Unknown, In]
    q_proj_weight: Variable[In, In]
    k_proj_weight: Variable[In, Unknown]
    v_proj_weight: Variable[In, Unknown]
    in_proj_bias: Variable[Unknown] | None
    kdim: int | None = None
    vdim: int | None = None

    def __init__(
        self,
        embed_dim: In,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        dtype: FloatType = float32,
        kdim: int | None = None,
        vdim: int | None = None,
    ) -> None:
        width = self.embed_dim = count(embed_dim, "embed_dim")
        self.num_heads = count(num_heads, "num_heads")
        self.head_dim: int = shapes.heads(width, self.num_heads)
        self.dropout = fraction(dropout, "dropout")
        self.batch_first = batch_first
        # Glorot's bound is sqrt(6 / (rows + columns)).
        if all(own is None or own == width for own in (kdim, vdim)):
            self.in_proj_weight = uniform((3 * width, width), 4 * live(width) / 6, dtype)
        else:
            self.kdim = width if kdim is None else count(kdim, "kdim")
            self.vdim = width if vdim is None else count(vdim, "vdim")
            self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
                uniform((width, own), live(width + own) / 6, dtype) for own in (width, self.kdim, self.vdim)
            )
        self.in_proj_bias = filled((3 * width,), 0, dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias=False, dtype=dtype)
        self.out_proj.bias = filled((width,), 0, dtype) if bias else None

    @overload
    def __call__(
        self,
        query: Input,
        key: Input,
        value: Input,
        key_padding_mask: Input | None = None,
        *,
        need_weights: Literal[True] = True,
        attn_mask: Input | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        causal_offset: Offset = None,
    ) -> tuple[AnyVariable, AnyVariable]: ...
    @overload
    def __call__(
        self,
        query: Input,
        key: Input,
        value: Input,
        key_padding_mask: Input | None = None,
        *,
        need_weights: Literal[False],
        attn_mask: Input | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        causal_offset: Offset = None,
    ) -> tuple[AnyVariable, None]: ...
    @overload
    def __call__(
        self,
        query: Input,
        key: Input,
        value: Input,
        key_padding_mask: Input | None = None,
        *,
        need_weights: bool,
        attn_mask: Input | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        causal_offset: Offset = None,
    ) -> tuple[AnyVariable, AnyVariable | None]: ...
    def __call__(
        self,
        query: Input,
        key: Input,
        value: Input,
        key_padding_mask: Input | None = None,
        *,
        need_weights: bool = True,
        attn_mask: Input | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        causal_offset: Offset = None,
    ) -> tuple[AnyVariable, AnyVariable | None]:
        """The output, in the query's shape, and the weights `[batch, queries, keys]`.

        Inputs are `[length, batch, embed_dim]`, or batch first, or have no batch. `key_padding_mask` is
        `[batch, keys]`, and `attn_mask` is `[queries, keys]` or `[batch * num_heads, queries, keys]`. Here,
        as in PyTorch, a boolean mask is true where attention is forbidden. `is_causal` needs no mask.
        """
        if self.kdim is None:
            projections: list[AnyVariable] = [self.in_proj_weight]
        else:
            projections = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        biases = (self.in_proj_bias, self.out_proj.bias)
        parameters = [*projections, self.out_proj.weight, *[one for one in biases if one is not None]]
        operands = promoted([query, key, value, *parameters], floating=True)
        inputs, rest = operands[:3], iter(operands[3:])
        in_weights, out_weight = [next(rest) for _ in projections], next(rest)
        in_bias, out_bias = (None if one is None else next(rest) for one in biases)
        options = (self.embed_dim, self.batch_first, self.kdim, self.vdim)
        shape = shapes.multihead_attention(inputs[0].shape, inputs[1].shape, inputs[2].shape, *options)
        if len(shape) == 3 and not self.batch_first:
            inputs = [move_axis(x, 1, 0) for x in inputs]
        queries, keys, values = self._heads(inputs, query is key is value, in_weights, in_bias)
        offset = None if causal_offset is None else 0
        shapes.attention(queries.shape, keys.shape, values.shape, None, is_causal, offset)
        masks = self._masks(queries, keys, key_padding_mask, attn_mask)
        start = offset_of(causal_offset, is_causal, queries.shape[:-2] if len(shape) == 3 else ())
        masking, scoring = scoring_of(queries, keys, masks, self.dropout, is_causal, None, start)

        head_axis = len(shape) - 2
        mixed = move_axis(
            attention.bind_all([factor(values), *scoring], masking)[0], head_axis, head_axis + 1
        )
        result = affine(reshape(mixed, inputs[0].shape), out_weight, out_bias)
        if len(shape) == 3 and not self.batch_first:
            result = move_axis(result, 0, 1)
        output = push("multihead_attention", result, operands + masks)
        if not need_weights:
            return output, None
        weights = attention_weights(masking, *scoring)
        if average_attn_weights:
            weights = reshape(mean(weights, (head_axis,)), (*weights.shape[:-3], *weights.shape[-2:]))
        return output, push("attention_weights", weights, operands + masks)

    def _heads(
        self, inputs: list[Value], alike: bool, weights: list[Value], bias: Value | None
    ) -> list[Value]:
        """The queries, keys and values, each as `[batch, heads, length, head_dim]`."""
        thirds = [(part * self.embed_dim, self.embed_dim) for part in range(3)]
        last = len(inputs[0].shape) - 1
        if alike and len(weights) == 1:
            joined = affine(inputs[0], weights[0], bias)
            projected = [slice_axis(joined, last, *third) for third in thirds]
        else:
            weights = weights if len(weights) == 3 else [slice_axis(weights[0], 0, *one) for one in thirds]
            projected = [
                affine(x, weight, bias and slice_axis(bias, 0, *third))
                for x, weight, third in zip(inputs, weights, thirds, strict=True)
            ]
        heads = (self.num_heads, self.head_dim)
        return [move_axis(reshape(x, (*x.shape[:-1], *heads)), last, last - 1) for x in projected]

    def _masks(self, queries: Value, keys: Value, padding: Input | None, pairs: Input | None) -> list[Value]:
        """The masks, as `Attention` takes them."""
        batch, lengths = queries.shape[:-3], (queries.shape[-2], keys.shape[-2])
        masks = []
        if padding is not None:
            mask = mask_of(padding, queries, "key_padding_mask")
            shapes.same(mask.shape, (*batch, lengths[1]), "use a key_padding_mask {} where {} is needed")
            masks.append(reshape(mask, (*batch, 1, 1, lengths[1])))
        if pairs is not None:
            mask = mask_of(pairs, queries, "attn_mask")
            heads = queries.shape[:-2] if len(mask.shape) == 3 else ()
            needed = (math.prod(heads), *lengths) if heads else lengths
            shapes.same(mask.shape, needed, "use an attn_mask {} where {} is needed")
            masks.append(reshape(mask, (*heads, *lengths)))
        return [each.equal(mask, 0) if mask.dtype is boolean else mask for mask in masks]
