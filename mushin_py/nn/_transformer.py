"""The layers of a Transformer, and stacks of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Generic, Literal, TypeAlias

from mushin_py._dtypes import FloatType, float32
from mushin_py._tensor import AnyVariable, Unknown
from mushin_py._transforms.wrappers import bare
from mushin_py.nn._attention import MultiheadAttention
from mushin_py.nn._common import In, Input, Options, count
from mushin_py.nn._dropout import Dropout
from mushin_py.nn._linear import Linear
from mushin_py.nn._module import Frozen, Module, copied_tensor
from mushin_py.nn._normalization import LayerNorm
from mushin_py.nn._tree import Copier

Block: TypeAlias = Callable[[Unknown], Unknown]


def _attend(
    attention: MultiheadAttention,
    memory: Input | None,
    mask: Input | None,
    padding: Input | None,
    is_causal: bool,
    x: Unknown,
) -> AnyVariable:
    """From `x` to `memory`, or without that to itself."""
    keys, offset = (x, None) if memory is None else (memory, 0 if is_causal else None)
    return attention(
        x, keys, keys, padding, need_weights=False, attn_mask=mask, is_causal=is_causal, causal_offset=offset
    )[0]


class _TransformerLayer(Module, Generic[In, Options]):
    self_attn: MultiheadAttention[In]
    linear1: Linear[In, Unknown]
    linear2: Linear[Unknown, In]
    norm1: LayerNorm[In]
    norm2: LayerNorm[In]
    dropout1: Dropout
    dropout2: Dropout
    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: In,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Literal["relu", "gelu"] | Block = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: FloatType = float32,
    ) -> None:
        if not callable(activation) and activation not in ("relu", "gelu"):
            raise ValueError(f'activation is "relu", "gelu" or a function, not {activation!r}')
        self.d_model, self.nhead = count(d_model, "d_model"), count(nhead, "nhead")
        self.dim_feedforward = count(dim_feedforward, "dim_feedforward")
        self.batch_first, self.norm_first = batch_first, norm_first
        # In PyTorch's order, which is that of the keys.
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
            )
            setattr(self, name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype))
        for block in blocks:
            setattr(self, f"dropout{block}", Dropout(dropout))
        self.activation = activation

    def _feed_forward(self, x: Unknown) -> AnyVariable:
        hidden = self.linear1(x)
        hidden = self.activation(hidden) if callable(self.activation) else getattr(hidden, self.activation)()
        return self.linear2(self.dropout(hidden))

    def _residual(self, x: Unknown, block: Block, norm: Block, dropout: Block) -> AnyVariable:
        result: AnyVariable = x + dropout(block(norm(x))) if self.norm_first else norm(dropout(block(x)) + x)
        return result


class TransformerEncoderLayer(_TransformerLayer[In, Options]):
    """Self-attention and then two linear layers. Each block is added to its input, which is then normalized.

    With `norm_first`, a block's input is normalized instead.
    """

    _attentions = ("self_attn",)

    def __call__(
        self,
        src: Input,
        src_mask: Input | None = None,
        src_key_padding_mask: Input | None = None,
        is_causal: bool = False,
    ) -> AnyVariable:
        """`[length, batch, d_model]`, or batch first, or with no batch, keeps its shape.

        The masks are as in `MultiheadAttention`, and `is_causal` needs none.
        """
        attend = partial(_attend, self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        x = self._residual(src, attend, self.norm1, self.dropout1)
        return self._residual(x, self._feed_forward, self.norm2, self.dropout2)


class TransformerDecoderLayer(_TransformerLayer[In, Options]):
    """A `TransformerEncoderLayer` that also attends to an encoder's output, between its two blocks."""

    multihead_attn: MultiheadAttention[In]
    norm3: LayerNorm[In]
    dropout3: Dropout
    _attentions = ("self_attn", "multihead_attn")

    def __call__(
        self,
        tgt: Input,
        memory: Input,
        tgt_mask: Input | None = None,
        memory_mask: Input | None = None,
        tgt_key_padding_mask: Input | None = None,
        memory_key_padding_mask: Input | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> AnyVariable:
        """`tgt` keeps its shape. `memory` is laid out like it, and may have another length."""
        if memory is None:
            raise TypeError(
                "a TransformerDecoderLayer needs a memory: without one, use a causal encoder layer"
            )
        attend = partial(_attend, self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        recall = partial(
            _attend, self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        x = self._residual(tgt, attend, self.norm1, self.dropout1)
        x = self._residual(x, recall, self.norm2, self.dropout2)
        return self._residual(x, self._feed_forward, self.norm3, self.dropout3)


class _Stack(Module, Generic[In, Options]):
    def __init__(self, layer: Module, num_layers: int, norm: Block | None) -> None:
        if not isinstance(bare(layer), Module | Frozen):
            raise TypeError(f"a {type(self).__name__} is made of a layer, not of {layer!r:.60}")
        self.num_layers = count(num_layers, "num_layers")
        self.layers: list[Unknown] = [
            Copier(layer, lambda tensor, wrapped: copied_tensor(tensor)).result
            for _ in range(self.num_layers)
        ]
        self.norm = norm

    def _through(self, x: Unknown, *arguments: object, **options: object) -> AnyVariable:
        for layer in self.layers:
            x = layer(x, *arguments, **options)
        result: AnyVariable = x if self.norm is None else self.norm(x)
        return result


class TransformerEncoder(_Stack[In, Options]):
    """`num_layers` copies of `encoder_layer`, and then `norm`. As in PyTorch, all start with its weights.

    `enable_nested_tensor` and `mask_check` change nothing.
    """

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Block | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def __call__(
        self,
        src: Input,
        mask: Input | None = None,
        src_key_padding_mask: Input | None = None,
        is_causal: bool | None = None,
    ) -> AnyVariable:
        """Each layer is given these arguments."""
        masks = {"src_mask": mask, "src_key_padding_mask": src_key_padding_mask}
        return self._through(src, **masks, is_causal=bool(is_causal))


class TransformerDecoder(_Stack[In, Options]):
    """`num_layers` copies of `decoder_layer`, and then `norm`. As in PyTorch, all start with its weights."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Block | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def __call__(
        self,
        tgt: Input,
        memory: Input,
        tgt_mask: Input | None = None,
        memory_mask: Input | None = None,
        tgt_key_padding_mask: Input | None = None,
        memory_key_padding_mask: Input | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> AnyVariable:
        """Each layer is given these arguments."""
        return self._through(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )
