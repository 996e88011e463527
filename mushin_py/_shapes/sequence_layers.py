"""Rules for bags of embeddings, recurrent cells and the masks of attention."""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._shapes.axes import product, refuse
from mushin_py._shapes.basic import same
from mushin_py._shapes.layers import embedding
from mushin_py._shapes.sizes import Shape, Size


def embedding_bag(
    indices: Shape,
    weight: Shape,
    offsets: Shape | None = None,
    per_sample_weights: Shape | None = None,
    include_last_offset: bool = False,
) -> Shape:
    """`[bags, size]`, or `[count]` with offsets `[bags]`, with a table give `[bags, width]`."""
    action, (width,) = "pool the embeddings of {}", embedding((), weight)
    if per_sample_weights is not None:
        same(per_sample_weights, indices, "use per_sample_weights {} for indices {}")
    if len(indices) != (2 if offsets is None else 1):
        raise refuse(action, "the indices need 2 axes and no offsets, or 1 axis and offsets", indices)
    if offsets is None:
        return (indices[0], width)
    if len(offsets) != 1:
        raise refuse("use offsets {}", "they need 1 axis", offsets)
    if include_last_offset and offsets[0] < 1:
        raise refuse("use offsets {}", "include_last_offset needs at least one", offsets)
    return (offsets[0] - 1 if include_last_offset else offsets[0], width)


def cell(x: Shape, input_size: Size, hidden_size: Size, states: Sequence[Shape] = ()) -> Shape:
    """`[batch, input_size]` gives states `[batch, hidden_size]`, as `states` are. The batch is optional."""
    action = f"run a recurrent cell of input size {input_size} on {{}}"
    if len(x) not in (1, 2):
        raise refuse(action, "it needs 2 axes, or 1 without a batch", x)
    if x[-1] != input_size:
        raise refuse(action, f"{x[-1]} != {input_size}", x)
    state = (*x[:-1], hidden_size)
    for given in states:
        same(given, state, "start from a state {} where {} is needed")
    return state


def attention_weights(
    query: Shape, key: Shape, padding: Shape | None, mask: Shape | None, num_heads: Size, batch_first: bool
) -> Shape:
    """`[batch, queries, keys]` for the inputs of a `MultiheadAttention`, whose masks must fit that."""
    time = int(batch_first and len(query) == 3)
    batch, lengths = query[1 - time : 2 - time] if len(query) == 3 else (), (query[time], key[time])
    if padding is not None:
        same(padding, (*batch, lengths[1]), "use a key_padding_mask {} where {} is needed")
    if mask is not None:
        needed = lengths if len(mask) == 2 else (product(batch) * num_heads, *lengths)
        same(mask, needed, "use an attn_mask {} where {} is needed")
    return (*batch, *lengths)
