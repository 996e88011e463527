"""Which rule gives the shape of which layer, loss or functional form.

The keyword-only parameters of a layer's rule are arguments of its constructor. The first of them are the
layer's type arguments, and the rest are kept in its last one, `Options`. A flag is annotated as a `Size` if
the rule can do without knowing it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from mushin_py import _shapes as shapes
from mushin_py._shapes import UNKNOWN, Shape, Size, channels, losses, resampling, sequence_layers
from mushin_py._shapes.layers import PerAxis, PerAxisOrPair
from mushin_py._shapes.resampling import Factors
from mushin_py.mypy_plugin._calls import Rule
from mushin_py.mypy_plugin._operations import BoundRule, uses


def _linear(x: Shape, *, in_features: Size, out_features: Size) -> Shape:
    return shapes.linear(x, (out_features, in_features))


def _embedding(indices: Shape, *, num_embeddings: Size, embedding_dim: Size) -> Shape:
    return shapes.embedding(indices, (num_embeddings, embedding_dim))


def _conv(
    x: Shape,
    spatial: int,
    *,
    in_channels: Size,
    out_channels: Size,
    kernel_size: PerAxis,
    stride: PerAxis = 1,
    padding: PerAxisOrPair | str = 0,
    dilation: PerAxis = 1,
    groups: Size = 1,
) -> Shape:
    weight = (
        out_channels,
        per_group(in_channels, groups),
        *shapes.per_axis(kernel_size, spatial, "kernel_size"),
    )
    return shapes.conv(x, weight, None, stride, padding, dilation, groups, spatial)


def _conv_transpose(
    x: Shape,
    spatial: int,
    *,
    in_channels: Size,
    out_channels: Size,
    kernel_size: PerAxis,
    stride: PerAxis = 1,
    padding: PerAxisOrPair = 0,
    output_padding: PerAxis = 0,
    groups: Size = 1,
    dilation: PerAxis = 1,
) -> Shape:
    kernel = shapes.per_axis(kernel_size, spatial, "kernel_size")
    weight = (in_channels, per_group(out_channels, groups), *kernel)
    shape = shapes.conv_transpose(x, weight, None, stride, padding, output_padding, groups, dilation, spatial)
    return (*shape[: -spatial - 1], out_channels, *shape[-spatial:])


def per_group(count: Size, groups: Size) -> Size:
    if groups < 1 or count % groups != 0:
        raise shapes.refuse(f"use groups={groups}", f"it does not divide {count} channels")
    return count // groups


def _pool(
    x: Shape,
    spatial: int,
    *,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxisOrPair = 0,
    dilation: PerAxis = 1,
    ceil_mode: Size = False,
    return_indices: Size = False,
) -> Shape:
    shape = shapes.pool(x, kernel_size, stride, padding, dilation, spatial, ceil_mode is not False)
    return shape if isinstance(ceil_mode, bool) else shape[:-spatial] + (UNKNOWN,) * spatial


def _adaptive_pool(x: Shape, spatial: int, *, output_size: PerAxis, return_indices: Size = False) -> Shape:
    return shapes.adaptive_pool(x, output_size, spatial)


def _upsample(
    x: Shape,
    *,
    size: PerAxis | None = None,
    scale_factor: Factors | None = None,
    mode: Size | str = "nearest",
) -> Shape:
    return resampling.interpolate(x, size, scale_factor, mode)


def _pixel_shuffle(x: Shape, *, upscale_factor: Size) -> Shape:
    return channels.pixel_shuffle(x, upscale_factor)


def _pixel_unshuffle(x: Shape, *, downscale_factor: Size) -> Shape:
    return channels.pixel_unshuffle(x, downscale_factor)


def _prelu(x: Shape, *, num_parameters: Size = 1) -> Shape:
    return channels.prelu(x, (num_parameters,))


def _glu(x: Shape, *, dim: int = -1) -> Shape:
    return channels.glu(x, dim)


def _cosine_similarity(x1: Shape, x2: Shape, *, dim: int = 1) -> Shape:
    return losses.cosine_similarity(x1, x2, dim)


def _bags(
    indices: Shape,
    weight: Shape,
    offsets: Shape | None = None,
    per_sample_weights: Shape | None = None,
    include_last_offset: Size = False,
) -> Shape:
    # Offsets that may be None come as None.
    starts = (UNKNOWN,) if offsets is None and len(indices) == 1 else offsets
    options = (starts, per_sample_weights, include_last_offset is True)
    bags, width = sequence_layers.embedding_bag(indices, weight, *options)
    return (bags if isinstance(include_last_offset, bool) or starts is None else UNKNOWN, width)


def _embedding_bag(
    indices: Shape,
    offsets: Shape | None = None,
    per_sample_weights: Shape | None = None,
    *,
    num_embeddings: Size,
    embedding_dim: Size,
    include_last_offset: Size = False,
) -> Shape:
    return _bags(indices, (num_embeddings, embedding_dim), offsets, per_sample_weights, include_last_offset)


def _flatten(x: Shape, *, start_dim: int = 1, end_dim: int = -1) -> Shape:
    return shapes.flatten(x, start_dim, end_dim)


def _layer_norm(x: Shape, *, width: Size = UNKNOWN, normalized_shape: PerAxis) -> Shape:
    return shapes.layer_norm(x, normalized_shape if isinstance(normalized_shape, Sequence) else width)


def _batch_norm(x: Shape, spatial: int, *, num_features: Size) -> Shape:
    return shapes.batch_norm(x, num_features, spatial)


def _instance_norm(x: Shape, spatial: int, *, num_features: Size) -> Shape:
    return channels.instance_norm_layer(x, num_features, spatial)


def _group_norm(x: Shape, *, num_channels: Size, num_groups: Size) -> Shape:
    return channels.group_norm(channels.has_channels(x, num_channels, 1) if len(x) > 1 else x, num_groups)


def _multihead_attention(
    query: Shape,
    key: Shape,
    value: Shape,
    key_padding_mask: Shape | None = None,
    attn_mask: Shape | None = None,
    average_attn_weights: bool = True,
    *,
    embed_dim: Size,
    num_heads: Size,
    batch_first: bool = False,
    kdim: Size | None = None,
    vdim: Size | None = None,
) -> list[Shape]:
    shapes.heads(embed_dim, num_heads)
    output = shapes.multihead_attention(query, key, value, embed_dim, batch_first, kdim, vdim)
    weights = sequence_layers.attention_weights(
        query, key, key_padding_mask, attn_mask, num_heads, batch_first
    )
    return [output, weights if average_attn_weights else (*weights[:-2], num_heads, *weights[-2:])]


def _encoder(
    src: Shape,
    src_mask: Shape | None = None,
    mask: Shape | None = None,
    src_key_padding_mask: Shape | None = None,
    *,
    d_model: Size,
    nhead: Size,
    batch_first: bool = False,
) -> Shape:
    """A layer has a `src_mask`, and a stack a `mask`."""
    output, pairs = shapes.multihead_attention(src, src, src, d_model, batch_first), mask or src_mask
    sequence_layers.attention_weights(src, src, src_key_padding_mask, pairs, nhead, batch_first)
    return output


def _decoder(
    tgt: Shape,
    memory: Shape,
    tgt_mask: Shape | None = None,
    memory_mask: Shape | None = None,
    tgt_key_padding_mask: Shape | None = None,
    memory_key_padding_mask: Shape | None = None,
    *,
    d_model: Size,
    nhead: Size,
    batch_first: bool = False,
) -> Shape:
    output = shapes.multihead_attention(tgt, memory, memory, d_model, batch_first)
    sequence_layers.attention_weights(tgt, tgt, tgt_key_padding_mask, tgt_mask, nhead, batch_first)
    sequence_layers.attention_weights(tgt, memory, memory_key_padding_mask, memory_mask, nhead, batch_first)
    return output


def _cell(x: Shape, hx: Shape | None = None, *, input_size: Size, hidden_size: Size) -> Shape:
    return sequence_layers.cell(x, input_size, hidden_size, () if hx is None else (hx,))


def _lstm_cell(x: Shape, hx: Sequence[Shape] = (), *, input_size: Size, hidden_size: Size) -> Shape:
    return sequence_layers.cell(x, input_size, hidden_size, hx)


def _lstm(
    x: Shape,
    hx: Sequence[Shape] = (),
    *,
    input_size: Size,
    hidden_size: Size,
    num_layers: Size = 1,
    batch_first: bool = False,
    bidirectional: bool = False,
    proj_size: Size = 0,
) -> list[Shape | list[Shape]]:
    options = (input_size, hidden_size, num_layers, batch_first, bidirectional)
    output, *states = shapes.recurrent(x, *options, hx, proj_size)
    return [output, states]


def _gru(
    x: Shape,
    hx: Shape | None = None,
    *,
    input_size: Size,
    hidden_size: Size,
    num_layers: Size = 1,
    batch_first: bool = False,
    bidirectional: bool = False,
) -> list[Shape]:
    states = () if hx is None else (hx,)
    return [*shapes.recurrent(x, input_size, hidden_size, num_layers, batch_first, bidirectional, states)[:2]]


def _attention(
    query: Shape,
    key: Shape,
    value: Shape,
    attn_mask: Shape | None = None,
    is_causal: Size = 0,
    causal_offset: Shape | None = None,
    enable_gqa: Size = False,
) -> Shape:
    offset = None if causal_offset is None else UNKNOWN
    return shapes.attention(query, key, value, attn_mask, is_causal is True, offset, enable_gqa is not False)


_SPATIAL: Final[dict[str, Rule]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    **dict.fromkeys(("MaxPool", "AvgPool"), _pool),
    **dict.fromkeys(("AdaptiveAvgPool", "AdaptiveMaxPool"), _adaptive_pool),
    "BatchNorm": _batch_norm,
    "InstanceNorm": _instance_norm,
}
_SPATIAL_FUNCTIONS: Final[dict[str, Rule]] = {
    "conv": shapes.conv,
    "conv_transpose": shapes.conv_transpose,
    **dict.fromkeys(("max_pool", "avg_pool"), _pool),
    **dict.fromkeys(("adaptive_avg_pool", "adaptive_max_pool"), _adaptive_pool),
}


def _at_each_rank(rules: dict[str, Rule]) -> dict[str, BoundRule]:
    return {f"{name}{n}d": uses(rule, spatial=n) for name, rule in rules.items() for n in (1, 2, 3)}


LAYERS: Final[dict[str, BoundRule]] = {
    "Linear": uses(_linear),
    "Embedding": uses(_embedding),
    "EmbeddingBag": uses(_embedding_bag),
    "Flatten": uses(_flatten),
    "PReLU": uses(_prelu),
    "GLU": uses(_glu),
    "CosineSimilarity": uses(_cosine_similarity),
    "Upsample": uses(_upsample),
    "PixelShuffle": uses(_pixel_shuffle),
    "PixelUnshuffle": uses(_pixel_unshuffle),
    **dict.fromkeys(("LayerNorm", "RMSNorm"), uses(_layer_norm)),
    "GroupNorm": uses(_group_norm),
    "MultiheadAttention": uses(_multihead_attention),
    **dict.fromkeys(("TransformerEncoderLayer", "TransformerEncoder"), uses(_encoder)),
    **dict.fromkeys(("TransformerDecoderLayer", "TransformerDecoder"), uses(_decoder)),
    "LSTM": uses(_lstm),
    **dict.fromkeys(("GRU", "RNN"), uses(_gru)),
    "LSTMCell": uses(_lstm_cell),
    **dict.fromkeys(("GRUCell", "RNNCell"), uses(_cell)),
    **_at_each_rank(_SPATIAL),
}

_POINTWISE: Final = "mse_loss l1_loss huber_loss smooth_l1_loss kl_div binary_cross_entropy_with_logits"
_NAMESAKES: Final = {
    channels: "glu group_norm instance_norm pixel_shuffle pixel_unshuffle prelu",
    losses: "cosine_embedding_loss cosine_similarity cross_entropy ctc_loss",
    resampling: "grid_sample interpolate",
}

FUNCTIONAL: Final[dict[str, BoundRule]] = {
    **dict.fromkeys(_POINTWISE.split(), uses(shapes.pointwise_loss)),
    **{name: uses(getattr(module, name)) for module, names in _NAMESAKES.items() for name in names.split()},
    **_at_each_rank(_SPATIAL_FUNCTIONS),
    "embedding_bag": uses(_bags),
    "layer_norm": uses(shapes.layer_norm),
    "nll_loss": uses(shapes.class_loss),
    "sample": uses(shapes.categorical),
    "scaled_dot_product_attention": uses(_attention),
}
