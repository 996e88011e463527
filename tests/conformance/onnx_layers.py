"""Counterparts of ONNX's convolutions, pools, normalizations, losses, attention and recurrent layers."""

import functools
import math

import numpy as np
from onnx_graphs import counterpart, in_wide_type, listed

import mushin_py as mu
from mushin_py import nn


def _for_rank(name, x):
    return getattr(nn, f"{name}{x.ndim - 2}d")


def _shared_out(totals, auto_pad):
    halves = [(int(total // 2), int(total - total // 2)) for total in totals]
    return halves if auto_pad == "SAME_UPPER" else [pair[::-1] for pair in halves]


def _padding(x, kernel, strides, dilations, pads, auto_pad):
    """A (before, after) pair for each spatial axis."""
    if auto_pad.startswith("SAME"):
        sizes, spans = np.array(x.shape[2:]), (np.array(kernel) - 1) * dilations + 1
        return _shared_out(np.maximum((-(-sizes // strides) - 1) * strides + spans - sizes, 0), auto_pad)
    pads = pads or [0, 0] * len(kernel)
    return list(zip(pads[: len(kernel)], pads[len(kernel) :], strict=True))


@counterpart("Conv")
def convolve(x, w, bias=None, kernel_shape=None, strides=1, dilations=1, pads=None, auto_pad="", group=1):
    padding = _padding(x, w.shape[2:], strides, dilations, pads, auto_pad)
    return _for_rank("conv", x)(x, w, bias, strides, padding, dilations, group)


@counterpart("ConvTranspose")
def convolve_transposed(
    x, w, kernel_shape=None, strides=1, dilations=1, pads=None, auto_pad="", group=1,
    output_padding=0, output_shape=None,
):  # fmt: skip
    whole = _for_rank("conv_transpose", x)(x, w, None, strides, 0, output_padding, group, dilations)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape or np.multiply(x.shape[2:], strides)
        cuts = _shared_out(np.subtract(whole.shape[2:], wanted), auto_pad)
    else:
        cuts = _padding(x, w.shape[2:], strides, dilations, pads, auto_pad)
    return whole.pad([(0, 0), (0, 0), *[(-before, -after) for before, after in cuts]])


@counterpart("CausalConvWithState")
def convolve_causally(x, w, bias=None, past=None, dilation=1, activation="none"):
    kept = (w.shape[-1] - 1) * dilation
    joined = x.pad([(0, 0), (0, 0), (kept, 0)]) if past is None else mu.concat([past, x], 2)
    # A window must fit at least once, though `x` be empty.
    y = nn.conv1d(joined, w, bias, 1, [(0, 1)], dilation, x.shape[1])[..., :-1]
    return y if activation == "none" else y.silu(), joined[..., x.shape[2] :]


def _pool_padding(x, kernel, padding, value):
    """The input and the pool's own padding, which as in PyTorch is even and at most half a window."""
    if all(before == after <= size // 2 for (before, after), size in zip(padding, kernel, strict=True)):
        return x, [before for before, _ in padding]
    return x.pad([(0, 0), (0, 0), *padding], value), 0


@counterpart("MaxPool")
def max_pool(
    x, outputs, kernel_shape, strides=1, dilations=1, pads=None, auto_pad="", ceil_mode=0, storage_order=0
):
    padding = _padding(x, kernel_shape, strides, dilations, pads, auto_pad)
    padded, own = _pool_padding(x, kernel_shape, padding, -math.inf)
    result = _for_rank("max_pool", x)(
        padded, kernel_shape, strides, own, dilations, bool(ceil_mode), outputs > 1
    )
    if outputs == 1:
        return result.astype(x.dtype)
    # ONNX counts places through the whole batch, by rows or by columns, and we count within a channel.
    places = np.arange(x.size).reshape(*x.shape[:2], -1)
    places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).swapaxes(2, -1) if storage_order else places
    places = mu.Constant(places).reshape(*x.shape).flatten(2).take_along_axis(result[1].flatten(2))
    return result[0], places.reshape(*result[1].shape)


@counterpart("AveragePool")
def average_pool(x, kernel_shape, strides=1, pads=None, auto_pad="", ceil_mode=0, count_include_pad=0):
    padding = _padding(x, kernel_shape, strides, 1, pads, auto_pad)

    def pool(x):
        padded, own = _pool_padding(x, kernel_shape, padding, 0)
        options = {"count_include_pad": bool(count_include_pad), "ceil_mode": bool(ceil_mode)}
        return _for_rank("avg_pool", x)(padded, kernel_shape, strides, own, **options), padded is x

    mean, counted = pool(x)
    return mean if counted or count_include_pad else mean / pool(mu.ones_like(x))[0]


@counterpart("LpPool")
def norm_pool(x, kernel_shape, p=2, strides=1, pads=None, auto_pad=""):
    mean = average_pool(x.abs() ** p, kernel_shape, strides, pads, auto_pad, count_include_pad=1)
    return (mean * math.prod(kernel_shape)) ** (1 / p)


FORMULAS = {
    "GlobalAveragePool": lambda x: _for_rank("adaptive_avg_pool", x)(x, 1),
    "GlobalMaxPool": lambda x: _for_rank("adaptive_max_pool", x)(x, 1),
    "GlobalLpPool": lambda x, p=2: (x.abs() ** p).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / p),
    "InstanceNormalization": lambda x, w, b, epsilon=1e-5: nn.instance_norm(x, weight=w, bias=b, eps=epsilon),
    "GroupNormalization": lambda x, w, b, *, num_groups, epsilon=1e-5: nn.group_norm(
        x, num_groups, w, b, epsilon
    ),
    "Upsample": lambda x, scales, mode: nn.interpolate(x, scale_factor=scales.tolist()[2:], mode=mode),
}
for name, formula in FORMULAS.items():
    counterpart(name)(formula)


@counterpart("LayerNormalization")
def layer_norm(x, weight, bias=None, axis=-1, epsilon=1e-5):
    axes = tuple(range(axis % x.ndim, x.ndim))
    statistics = x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + epsilon).rsqrt()
    return nn.layer_norm(x, x.shape[axis:], weight, bias, epsilon), *statistics


@counterpart("RMSNormalization")
def rms_norm(x, weight, axis=-1, epsilon=1e-5):
    return nn.functional_call(nn.RMSNorm(x.shape[axis:], epsilon), {"weight": weight}, x)


@counterpart("BatchNormalization")
def batch_norm(x, weight, bias, mean, variance, epsilon=1e-5, momentum=0.9, training_mode=0):
    layer, rows = nn.BatchNorm1d(len(weight), epsilon), x.flatten(2)
    state = {"weight": weight, "bias": bias, "running_mean": mean, "running_var": variance}
    layer.load_state_dict(state, strict=False)
    y = (layer if training_mode else layer.freeze())(rows).reshape(*x.shape)
    # The layer keeps an unbiased variance, as PyTorch's does, and ONNX a biased one.
    moved = [(mean, rows.mean((0, 2))), (variance, rows.var((0, 2)))]
    return y, *[momentum * old + (1 - momentum) * new for old, new in moved]


@counterpart("MeanVarianceNormalization")
def standardize(x, axes=(0, 2, 3), epsilon=1e-9):
    axes = tuple(axes) or None
    return (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + epsilon)


@counterpart("LpNormalization")
def normalize(x, axis=-1, p=2):
    length = x.norm(axis, keepdims=True) if p == 2 else x.abs().sum(axis, keepdims=True)
    return mu.where(length == 0, 0, x / length)


@counterpart("LRN")
@in_wide_type
def local_response_norm(x, size, alpha=1e-4, beta=0.75, bias=1.0):
    squares = x.square().pad([(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    return x / (bias + alpha * squares.unfold(1, size, 1).mean(-1)) ** beta


def _draws(x, ratio=None, training=None, /, **_):
    return training is not None and bool(training and ratio) and "the draws of NumPy's generator"


@counterpart("Dropout", lacks=_draws)
def dropout(x, ratio=0.5, training=False, seed=None):
    return nn.dropout(x, listed(ratio) if listed(training) else 0), mu.ones_like(x, mu.bool)


@counterpart("NegativeLogLikelihoodLoss")
def negative_log_likelihood(x, labels, weight=None, reduction="mean", ignore_index=-100):
    return nn.nll_loss(x, labels, weight, ignore_index=ignore_index, reduction=reduction)


@counterpart("SoftmaxCrossEntropyLoss")
def cross_entropy(x, labels, weight=None, reduction="mean", ignore_index=-100):
    return nn.cross_entropy(x, labels, weight, ignore_index=ignore_index, reduction=reduction), x.log_softmax(
        1
    )


@counterpart("GridSample")
def grid_sample(x, grid, mode="linear", padding_mode="zeros", align_corners=0):
    return nn.grid_sample(
        x, grid, mode if mode == "nearest" else f"bi{mode}", padding_mode, bool(align_corners)
    )


def _other_sampling(x, region=None, scales=None, sizes=None, /, *, mode, **options):
    coordinates = options.get("coordinate_transformation_mode", "half_pixel")
    if coordinates not in ("half_pixel", "align_corners"):
        return coordinates
    # Only whole factors put no sample halfway between two pixels.
    if mode == "nearest" and (scales is None or any(scales % 1)):
        return "halves that round down"
    return coordinates == "align_corners" and any(scales * x.shape % 1) and "corners at a fractional size"


@counterpart("Resize", lacks=_other_sampling)
def resize(x, region, scales, sizes=None, *, mode, coordinate_transformation_mode="half_pixel"):
    size, factor = (None, scales.tolist()[2:]) if sizes is None else (sizes.tolist()[2:], None)
    if mode == "nearest":
        return nn.interpolate(x, size, factor, "nearest-exact")
    return nn.interpolate(x, size, factor, f"bi{mode}", coordinate_transformation_mode == "align_corners")


def _by_head(x, heads):
    return x.reshape(*x.shape[:2], heads, -1).transpose(1, 2) if x.ndim == 3 else x


def _laid_out_as(given, y):
    return y.transpose(1, 2).flatten(2) if given.ndim == 3 else y


def _mask_as_bias(mask, keys, dtype):
    bias = mu.where(mask, 0.0, -math.inf).astype(dtype) if mask.dtype is mu.bool else mask
    return bias.pad([*[(0, 0)] * (mask.ndim - 1), (0, keys - mask.shape[-1])], -math.inf)


@counterpart("Attention", "FlexAttention")
def attention(
    query, key, value, mask=None, past_key=None, past_value=None, lengths=None, *,
    scale=None, is_causal=0, softcap=0.0, q_num_heads=None, kv_num_heads=None,
    left_window_size=-1, right_window_size=-1, qk_matmul_output_mode=0, softmax_precision=None,
):  # fmt: skip
    q, k, v = _by_head(query, q_num_heads), _by_head(key, kv_num_heads), _by_head(value, kv_num_heads)
    earlier, masks = 0, [] if mask is None else [mask]
    if past_key is not None:
        k, v, earlier = mu.concat([past_key, k], 2), mu.concat([past_value, v], 2), past_key.shape[2]
    places = mu.arange(k.shape[2])
    if lengths is not None:
        lengths = lengths.reshape(-1, 1, 1, 1)
        earlier, masks = lengths - q.shape[2], [*masks, places < lengths]
    ahead = places - mu.arange(q.shape[2])[:, None] - earlier
    masks += [
        side <= size for side, size in [(-ahead, left_window_size), (ahead, right_window_size)] if size >= 0
    ]
    biases = [_mask_as_bias(each, len(places), q.dtype) for each in masks]

    # The operator can also return its scores at each stage, which our attention never stores.
    group, scale = q.shape[1] // k.shape[1], scale or q.shape[-1] ** -0.5
    scores = mu.gemm(q.astype(q.dtype.wide), k.repeat_interleave(group, 1), alpha=scale, trans_b=True)
    capped = softcap * (scores / softcap).tanh() if softcap else scores
    masked = mu.where(ahead <= 0, sum(biases, capped), -math.inf) if is_causal else sum(biases, capped)
    weights = mu.where((masked == -math.inf).all(-1, keepdims=True), 0, masked.softmax())
    stage = [scores, capped, masked, weights][qk_matmul_output_mode].astype(q.dtype)

    if softcap:
        y = (weights @ v.repeat_interleave(group, 1)).astype(q.dtype)
    else:
        offset = (earlier if lengths is None else earlier.flatten()) if is_causal else None
        bias = sum(biases[1:], biases[0]) if biases else None
        y = nn.scaled_dot_product_attention(
            q, k, v, bias, is_causal=bool(is_causal), scale=scale, causal_offset=offset, enable_gqa=True
        )
    return _laid_out_as(query, y), k, v, stage


@counterpart("RotaryEmbedding")
def rotate(given, cos, sin, positions=None, interleaved=0, num_heads=None, rotary_embedding_dim=0):
    # The tables hold any numbers, not the cosines and sines of angles that `nn.rotary_embedding` could take.
    x, turn = _by_head(given, num_heads), cos + 1j * sin
    width = rotary_embedding_dim or x.shape[-1]
    a, b = (x[..., 0:width:2], x[..., 1:width:2]) if interleaved else x[..., :width].chunk(2, -1)
    z = (a + 1j * b) * (turn if positions is None else turn[positions])[:, None]
    turned = mu.stack([z.real, z.imag], -1 if interleaved else -2).flatten(-2)
    return _laid_out_as(given, mu.concat([turned, x[..., width:]], -1))


def recur(kind, gates, x, w, r, bias=None, *, hidden_size, direction="forward", layout=0):
    """`gates` lists where ONNX keeps each of our gates."""
    rows = np.arange(w.shape[1]).reshape(len(gates), -1)[gates].ravel()
    parameters = {"weight_ih": w, "weight_hh": r}
    if bias is not None:
        parameters["bias_ih"], parameters["bias_hh"] = bias.chunk(2, 1)
    state = {
        f"{name}_l0{suffix}": parameter[at, rows]
        for name, parameter in parameters.items()
        for at, suffix in enumerate(["", "_reverse"][: len(w)])
    }
    layer = kind(x.shape[-1], hidden_size, bias=bias is not None, bidirectional=len(w) == 2)
    x = x.transpose(0, 1) if layout else x
    y, last = nn.functional_call(layer, state, x.flip(0) if direction == "reverse" else x)
    y = (y.flip(0) if direction == "reverse" else y).reshape(*x.shape[:2], len(w), -1)
    last = last if isinstance(last, tuple) else [last]
    return y.transpose(0 if layout else 2, 1), *[each.transpose(0, 1) if layout else each for each in last]


def _more_inputs(*given, **_):
    return len(given) > 4 and "lengths or peepholes"


# ONNX's cases of GRU all reset the state before its product, where ours, like PyTorch's, does so after.
counterpart("RNN", lacks=_more_inputs)(functools.partial(recur, nn.RNN, [0]))
counterpart("LSTM", lacks=_more_inputs)(functools.partial(recur, nn.LSTM, [0, 2, 3, 1]))
