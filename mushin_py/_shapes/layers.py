"""Rules for layers and losses. Weights are laid out, and sizes computed, as in PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from mushin_py._shapes.axes import limit_rank, mismatch, refuse, require_rank, smaller
from mushin_py._shapes.basic import same, try_broadcast, whole
from mushin_py._shapes.sizes import UNKNOWN, Shape, Size

PerAxis: TypeAlias = Size | Sequence[Size]
#: Some axes may have a pair: what comes before, and what comes after.
PerAxisOrPair: TypeAlias = Size | Sequence[PerAxis]


def per_axis(value: PerAxis, count: int, name: str, least: int = 0) -> Shape:
    """An option such as a stride, given once or for each of `count` spatial axes."""
    values = tuple([whole(one) for one in value]) if isinstance(value, Sequence) else (whole(value),) * count
    if len(values) != count:
        raise refuse(f"use {name}={value}", f"give one number, or {count}")
    if any(one < least for one in values):
        raise refuse(f"use {name}={value}", f"it must be at least {least}")
    return values


def margins(padding: PerAxisOrPair, count: int) -> tuple[Shape, ...]:
    """The padding before and after each of `count` spatial axes."""
    given = padding if isinstance(padding, Sequence) else (padding,) * count
    if len(given) != count:
        reason = f"give one number, or {count}, each of which may be a pair, as in {[(1, 2)] * count}"
        raise refuse(f"use padding={padding}", reason)
    return tuple([per_axis(one, 2, "padding") for one in given])


def linear(x: Shape, weight: Shape, bias: Shape | None = None) -> Shape:
    """`[*, in]` with a weight `[out, in]` gives `[*, out]`."""
    if len(weight) != 2:
        raise refuse("use {} as a linear weight", "it needs 2 axes", weight)
    if not x or x[-1] != weight[1]:
        reason = f"{x[-1]} != {weight[1]}" if x else "a scalar has no axis to contract"
        raise refuse("multiply {} by {}", reason, x, weight[::-1])
    _check_bias(bias, weight[0])
    return (*x[:-1], weight[0])


def _check_bias(bias: Shape | None, size: Size) -> None:
    if bias is not None:
        same(bias, (size,), "use a bias {} where {} is needed")


def _windows(
    action: str, x: Shape, kernel: Shape, stride: PerAxis, padding: Sequence[Shape], dilation: PerAxis
) -> Shape:
    """How many windows fit along each of the last `len(kernel)` axes."""
    count = len(kernel)
    steps, gaps = per_axis(stride, count, "stride", 1), per_axis(dilation, count, "dilation", 1)
    result = []
    for size, width, step, (before, after), gap in zip(x[-count:], kernel, steps, padding, gaps, strict=True):
        padded, reach = size + before + after, gap * (width - 1) + 1
        if padded < reach:
            raise refuse(action, f"a window of {reach} does not fit in {padded}", x, kernel)
        result.append((padded - reach) // step + 1)
    return tuple(result)


def _check_convolution(action: str, x: Shape, weight: Shape, spatial: int, groups: Size) -> None:
    if len(weight) != spatial + 2:
        raise refuse(action, f"the weight needs {spatial + 2} axes", x, weight)
    if len(x) not in (spatial + 1, spatial + 2):
        reason = (
            f"the input needs {spatial + 2} axes: batch, channels and space, or {spatial + 1} without a batch"
        )
        raise refuse(action, reason, x, weight)
    if groups < 1 or weight[0] % groups != 0:
        raise refuse(action, f"{weight[0]} channels do not divide into {groups} groups", x, weight)
    per_axis(weight[2:], spatial, "kernel_size", 1)


def conv(
    x: Shape,
    weight: Shape,
    bias: Shape | None = None,
    stride: PerAxis = 1,
    padding: PerAxisOrPair | str = 0,
    dilation: PerAxis = 1,
    groups: Size = 1,
    spatial: int = 2,
) -> Shape:
    """`[batch, in, *space]` with a weight `[out, in // groups, *kernel]`. The batch is optional."""
    action = "convolve {} with {}"
    _check_convolution(action, x, weight, spatial, groups)
    *batch, channels = x[:-spatial]
    if channels != weight[1] * groups:
        raise refuse(action, f"{channels} != {weight[1] * groups} channels", x, weight)
    _check_bias(bias, weight[0])
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise refuse(action, f'padding is a size, "same" or "valid", not {padding!r}', x, weight)
        if padding == "same":
            if any(step != 1 for step in per_axis(stride, spatial, "stride", 1)):
                raise refuse(action, 'padding="same" needs a stride of 1', x, weight)
            return (*batch, weight[0], *x[-spatial:])
        padding = 0
    return (*batch, weight[0], *_windows(action, x, weight[2:], stride, margins(padding, spatial), dilation))


def conv_transpose(
    x: Shape,
    weight: Shape,
    bias: Shape | None = None,
    stride: PerAxis = 1,
    padding: PerAxisOrPair = 0,
    output_padding: PerAxis = 0,
    groups: Size = 1,
    dilation: PerAxis = 1,
    spatial: int = 2,
) -> Shape:
    """`[batch, in, *space]` with a weight `[in, out // groups, *kernel]`. The batch is optional."""
    action = "apply a transposed convolution to {} with {}"
    _check_convolution(action, x, weight, spatial, groups)
    *batch, channels = x[:-spatial]
    if channels != weight[0]:
        raise refuse(action, f"{channels} != {weight[0]} channels", x, weight)
    result = [*batch, weight[1] * groups]
    _check_bias(bias, result[-1])
    for size, width, step, (before, after), extra, gap in zip(
        x[-spatial:],
        weight[2:],
        per_axis(stride, spatial, "stride", 1),
        margins(padding, spatial),
        per_axis(output_padding, spatial, "output_padding"),
        per_axis(dilation, spatial, "dilation", 1),
        strict=True,
    ):
        if extra >= step and extra >= gap:
            raise refuse(action, "output_padding must be less than the stride or the dilation", x, weight)
        result.append((size - 1) * step - before - after + gap * (width - 1) + extra + 1)
        if result[-1] < 1:
            raise refuse(action, f"the output would have a size of {result[-1]}", x, weight)
    return tuple(result)


def _check_pooling(x: Shape, spatial: int) -> None:
    if len(x) not in (spatial + 1, spatial + 2):
        raise refuse("pool {}", f"it needs {spatial + 2} axes, or {spatial + 1} without a batch", x)


def overhang(width: Size, step: Size, gap: Size, after: Size) -> Size:
    """What `ceil_mode` lets a window reach past the padding. It must still start before that padding."""
    return smaller(step - 1, gap * (width - 1) - after)


def pool(
    x: Shape,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxisOrPair = 0,
    dilation: PerAxis = 1,
    spatial: int = 2,
    ceil_mode: bool = False,
) -> Shape:
    """Max and average pooling over the last `spatial` axes. The stride defaults to the window."""
    action = "pool {} with a window of {}"
    _check_pooling(x, spatial)
    kernel = per_axis(kernel_size, spatial, "kernel_size", 1)
    steps = kernel if stride is None else per_axis(stride, spatial, "stride", 1)
    gaps, pairs = per_axis(dilation, spatial, "dilation", 1), []
    for width, step, gap, (before, after) in zip(kernel, steps, gaps, margins(padding, spatial), strict=True):
        if before + after > width and before == after:
            raise refuse(action, f"a padding of {before} is more than half the window", x, kernel)
        if before >= width or after >= width:
            raise refuse(action, f"a padding of {(before, after)} fills a whole window", x, kernel)
        pairs.append((before, after + overhang(width, step, gap, after) if ceil_mode else after))
    return x[:-spatial] + _windows(action, x, kernel, steps, pairs, gaps)


def adaptive_pool(x: Shape, output_size: PerAxis | Sequence[Size | None], spatial: int = 2) -> Shape:
    """The last `spatial` axes become `output_size`, in which None keeps a size."""
    _check_pooling(x, spatial)
    if any(size < 1 for size in x[-spatial:]):
        raise refuse("pool {}", "it is empty", x)
    wanted = optional_per_axis(output_size, spatial, "output_size")
    pairs = zip(x[-spatial:], wanted, strict=True)
    return x[:-spatial] + tuple([own if size is None else size for own, size in pairs])


def optional_per_axis(value: Size | Sequence[Size | None], count: int, name: str) -> tuple[Size | None, ...]:
    """Like `per_axis`, for sizes of at least 1 among which may be None."""
    if not isinstance(value, Sequence):
        return per_axis(value, count, name, 1)
    sizes = per_axis([1 if one is None else one for one in value], count, name, 1)
    return tuple([None if one is None else size for one, size in zip(value, sizes, strict=True)])


def embedding(indices: Shape, weight: Shape) -> Shape:
    """`[*]` with a table `[count, width]` gives `[*, width]`."""
    if len(weight) != 2:
        raise refuse("use {} as an embedding table", "it needs 2 axes", weight)
    return limit_rank((*indices, weight[1]))


def layer_norm(
    x: Shape,
    normalized_shape: PerAxis,
    weight: Shape | None = None,
    bias: Shape | None = None,
) -> Shape:
    """Layer and RMS normalization: `x` ends in `normalized_shape`, which the weight and bias have."""
    tail = tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    if reason := mismatch(x[max(len(x) - len(tail), 0) :], tail):
        raise refuse("normalize {} over {}", reason, x, tail)
    for parameter in (weight, bias):
        if parameter is not None:
            same(parameter, tail, "use a weight or bias {} to normalize over {}")
    return x


def batch_norm(x: Shape, num_features: Size, spatial: int = 2) -> Shape:
    """`[batch, features, *space]`. With one spatial axis, that axis may be missing."""
    action = f"normalize {{}} over {num_features} channels"
    if len(x) != spatial + 2 and not (spatial == 1 and len(x) == 2):
        raise refuse(action, f"it needs {'2 or 3' if spatial == 1 else spatial + 2} axes", x)
    if x[1] != num_features:
        raise refuse(action, f"{x[1]} != {num_features}", x)
    return x


def attention(
    query: Shape,
    key: Shape,
    value: Shape,
    attn_mask: Shape | None = None,
    is_causal: bool = False,
    causal_offset: Size | None = None,
    enable_gqa: bool = False,
) -> Shape:
    """`[*, queries, width]`, `[*, keys, width]` and `[*, keys, out]` give `[*, queries, out]`."""
    for shape in (query, key, value):
        require_rank(shape, 2 + enable_gqa, "attend with")

    def bad(reason: str) -> Exception:
        return refuse("attend from {} to keys {} and values {}", reason, query, key, value)

    if reason := mismatch((query[-1], key[-2]), (key[-1], value[-2])):
        raise bad(reason)
    of_keys, of_values = key[:-2], value[:-2]
    if enable_gqa:
        if reason := mismatch(key[-3:-2], value[-3:-2]):
            raise bad(f"{reason} heads")
        if key[-3] == 0 or query[-3] % key[-3] != 0:
            raise bad(f"{query[-3]} heads do not divide evenly among {key[-3]}")
        of_keys, of_values = (*key[:-3], 1), (*value[:-3], 1)
    batch = try_broadcast(query[:-2], of_keys)
    if not isinstance(batch, str):
        batch = try_broadcast(batch, of_values)
    if isinstance(batch, str):
        heads = query[-3:-2] + key[-3:-2]
        grouped = not enable_gqa and len(query) > 3 and all(type(size) is int for size in heads)
        grouped = grouped and len(heads) == 2 and heads[0] > heads[1] > 1 and heads[0] % heads[1] == 0
        raise bad(f"{batch} in the batch axes" + "; for fewer heads of keys, pass enable_gqa=True" * grouped)
    if is_causal and causal_offset is None and query[-2] != key[-2]:
        raise bad(f"{query[-2]} != {key[-2]}, so is_causal needs causal_offset")
    if attn_mask is not None:
        _check_mask(attn_mask, (*batch, query[-2], key[-2]))
    return (*batch, query[-2], value[-1])


def _check_mask(mask: Shape, scores: Shape) -> None:
    action = "apply a mask {} to scores {}"
    if len(mask) > len(scores):
        raise refuse(action, f"rank {len(mask)} > rank {len(scores)}", mask, scores)
    for have, want in zip(reversed(mask), reversed(scores), strict=False):
        if have != want and have != 1:
            raise refuse(action, f"{have} != {want}", mask, scores)


def heads(embed_dim: Size, num_heads: Size) -> Size:
    """The width of one head."""
    if num_heads < 1 or embed_dim % num_heads != 0:
        raise refuse(f"split a width of {embed_dim} into {num_heads} heads", "it does not divide evenly")
    return embed_dim // num_heads


def multihead_attention(
    query: Shape,
    key: Shape,
    value: Shape,
    embed_dim: Size,
    batch_first: bool = False,
    kdim: Size | None = None,
    vdim: Size | None = None,
) -> Shape:
    """The output has the query's shape: `[length, batch, width]`, batch first, or with no batch."""
    action = "attend from {} to keys {} and values {}"
    if not len(query) == len(key) == len(value) or len(query) not in (2, 3):
        raise refuse(action, "all need 3 axes, or 2 without a batch", query, key, value)
    batch = slice(0, 0) if len(query) == 2 else slice(0, 1) if batch_first else slice(1, 2)
    widths = [embed_dim if width is None else width for width in (None, kdim, vdim)]
    if reason := (
        mismatch((query[-1], key[-1], value[-1]), widths)
        or mismatch(key[:-1], value[:-1])
        or mismatch(query[batch], key[batch])
    ):
        raise refuse(action, reason, query, key, value)
    return (*query[:-1], embed_dim)


def recurrent(
    x: Shape,
    input_size: Size,
    hidden_size: Size,
    num_layers: Size = 1,
    batch_first: bool = False,
    bidirectional: bool = False,
    states: Sequence[Shape] = (),
    proj_size: Size = 0,
) -> tuple[Shape, Shape, Shape]:
    """The output of an LSTM or GRU, its hidden state and its cell state. Initial `states` are like those."""
    action = f"run a recurrent layer of input size {input_size} over {{}}"
    if len(x) not in (2, 3):
        raise refuse(action, "it needs 3 axes, or 2 without a batch", x)
    if x[-1] != input_size:
        raise refuse(action, f"{x[-1]} != {input_size}", x)
    directions = 2 if bidirectional else 1
    batch = () if len(x) == 2 else x[:1] if batch_first else x[1:2]
    width = hidden_size if proj_size == 0 else proj_size if proj_size != 0 else UNKNOWN
    hidden, cell = ((num_layers * directions, *batch, size) for size in (width, hidden_size))
    for given, state in zip(states, (hidden, cell), strict=False):
        same(given, state, "start from a state {} where {} is needed")
    return (*x[:-1], width * directions), hidden, cell


def pointwise_loss(prediction: Shape, target: Shape, reduction: str = "mean") -> Shape:
    """`mse_loss` and the other losses of each element alone, which never broadcast."""
    shape = same(prediction, target, "compare a prediction {} with a target {}")
    return shape if reduction == "none" else ()


def class_loss(
    prediction: Shape,
    target: Shape,
    weight: Shape | None = None,
    reduction: str = "mean",
) -> Shape:
    """`nll_loss` and `cross_entropy`: `[batch, classes, *space]` against labels `[batch, *space]`.

    `[classes]` goes with a scalar label.
    """
    require_rank(prediction, 1, "score the prediction")
    axis = min(1, len(prediction) - 1)
    labels = prediction[:axis] + prediction[axis + 1 :]
    if labels != target and (reason := mismatch(labels, target)):
        reason += f" (the classes are on axis {axis})"
        raise refuse("score a prediction {} against labels {}", reason, prediction, target)
    if weight is not None:
        same(weight, (prediction[axis],), "use class weights {} where {} are needed")
    return labels if reduction == "none" else ()
