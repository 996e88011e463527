"""Counterparts of ONNX's operators that make, move, pick and place elements."""

import math

import numpy as np
from onnx_graphs import TYPES, counterpart, listed, tensor_of

import mushin_py as mu
from mushin_py import nn

FORMULAS = {
    "Identity": lambda x: x.copy(),
    "Shape": lambda x, start=0, end=None: tensor_of(np.int64(x.shape[start:end])),
    "Size": lambda x: mu.Constant(x.size),
    "Concat": lambda *tensors, axis: mu.concat(tensors, axis),
    "Transpose": lambda x, perm=None: x.permute(*(perm or reversed(range(x.ndim)))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(listed(axes))),
    "Expand": lambda x, shape: x.broadcast_to(*np.broadcast_shapes(x.shape, shape.tolist())),
    "Tile": lambda x, repeats: x.tile(*repeats.tolist()),
    "Trilu": lambda x, k=0, upper=1: x.triu(listed(k)) if upper else x.tril(listed(k)),
    "EyeLike": lambda x, k=0, dtype=None: mu.ones_like(x, TYPES.get(dtype)).triu(k).tril(k),
    "Gather": lambda x, indices, axis=0: x[_along(x, axis, indices)],
    "NonZero": lambda x: mu.stack(x.nonzero()),
}
for name, formula in FORMULAS.items():
    counterpart(name)(formula)


def _along(x, axis, index):
    return (*[slice(None)] * (axis % x.ndim), index)


@counterpart("Constant")
def constant(value=None, value_int=None, value_ints=None, value_float=None, value_floats=None):
    if value is not None:
        return tensor_of(value)
    if value_int is None and value_ints is None:
        return tensor_of(np.float32(value_floats if value_float is None else value_float))
    return tensor_of(np.int64(value_ints if value_int is None else value_int))


@counterpart("ConstantOfShape")
def filled(shape, value=None):
    value = mu.zeros(1) if value is None else tensor_of(value)
    return mu.full(tuple(shape.tolist()), value.item(), value.dtype)


@counterpart("Range")
def steps(start, limit, delta):
    return mu.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype)


@counterpart("Reshape")
def reshape(x, shape, allowzero=0):
    return x.reshape(*[size if size or allowzero else x.shape[at] for at, size in enumerate(shape.tolist())])


@counterpart("Unsqueeze")
def unsqueeze(x, axes):
    axes = np.ravel(listed(axes))
    for axis in sorted(axes % (x.ndim + len(axes))):
        x = x.unsqueeze(int(axis))
    return x


@counterpart("Split")
def split(x, sizes=None, *, outputs, axis=0, num_outputs=None):
    part = math.ceil(x.shape[axis] / outputs)
    return x.split(listed(sizes) or [*[part] * (outputs - 1), x.shape[axis] - part * (outputs - 1)], axis)


@counterpart("Slice")
def sliced(x, starts, ends, axes=None, steps=None):
    axes, steps = listed(axes) or range(len(starts)), listed(steps) or [1] * len(starts)
    for axis, *bounds in zip(axes, starts.tolist(), ends.tolist(), steps, strict=True):
        x = x[_along(x, axis, slice(*bounds))]
    return x


def _widths(x, axes, before, after):
    pairs = {axis % x.ndim: pair for axis, *pair in zip(axes or range(x.ndim), before, after, strict=True)}
    return [tuple(pairs.get(axis, (0, 0))) for axis in range(x.ndim)]


@counterpart("Pad")
def pad(x, pads, value=None, axes=None, mode="constant"):
    pads = pads.tolist()
    widths = _widths(x, listed(axes), pads[: len(pads) // 2], pads[len(pads) // 2 :])
    if mode != "constant":
        return x.pad(widths, mode=mode)
    # ONNX may cut into what it adds at the other end.
    grown = x.pad(np.maximum(widths, 0).tolist(), 0 if value is None else value.item())
    return grown.pad(np.minimum(widths, 0).tolist())


@counterpart("CenterCropPad")
def crop_or_pad(x, shape, axes=None):
    growth = [size - x.shape[axis] for axis, size in zip(axes or range(x.ndim), shape.tolist(), strict=True)]
    return x.pad(_widths(x, axes, [int(n / 2) for n in growth], [n - int(n / 2) for n in growth]))


def _swap_channels(x, outer):
    """The mode DCR orders channels by their place in the block first, and `pixel_shuffle` by that last."""
    return x.reshape(len(x), outer, -1, *x.shape[2:]).transpose(1, 2).reshape(*x.shape)


@counterpart("DepthToSpace")
def depth_to_space(x, blocksize, mode="DCR"):
    return nn.pixel_shuffle(_swap_channels(x, blocksize**2) if mode == "DCR" else x, blocksize)


@counterpart("SpaceToDepth")
def space_to_depth(x, blocksize, mode="DCR"):
    deep = nn.pixel_unshuffle(x, blocksize)
    return _swap_channels(deep, x.shape[1]) if mode == "DCR" else deep


@counterpart("Compress")
def compress(x, mask, axis=None):
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    return x[_along(x, axis, mask.pad([(0, x.shape[axis] - len(mask))], False))]


@counterpart("OneHot")
def one_hot(indices, depth, values, axis=-1):
    depth, indices = int(depth.item()), indices.astype(mu.int64)
    # An index out of range is an error here, and a row with nothing set in ONNX.
    hot = (indices % depth).one_hot(depth) * ((indices >= -depth) & (indices < depth))[..., None]
    order = list(range(indices.ndim))
    order.insert(axis % hot.ndim, indices.ndim)
    return mu.where(hot.permute(*order) > 0, values[1], values[0])


@counterpart("ReverseSequence")
def reverse_sequences(x, lengths, batch_axis=1, time_axis=0):
    time, lengths = mu.arange(x.shape[time_axis])[:, None], lengths[None]
    source = mu.where(time < lengths, lengths - 1 - time, time)
    return x.transpose(0, time_axis)[source, mu.arange(x.shape[batch_axis])].transpose(0, time_axis)


@counterpart("GatherElements")
def gather_elements(x, indices, axis=0):
    return x.take_along_axis(indices, axis)


@counterpart("GatherND")
def gather_slices(x, indices, batch_dims=0):
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batch, *[indices[..., at] for at in range(indices.shape[-1])])]


def _averages(*_, reduction=None, **__):
    return reduction == "mean" and "the mean"


def _update(place, updates, reduction):
    return getattr(place, "set" if reduction == "none" else reduction)(updates)


@counterpart("Scatter", "ScatterElements", lacks=_averages)
def scatter_elements(x, indices, updates, axis=0, reduction="none"):
    index = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return _update(x.at[tuple(index)], updates, reduction)


@counterpart("ScatterND", lacks=_averages)
def scatter_slices(x, indices, updates, reduction="none"):
    # With a leading axis, an index of no numbers still has a shape.
    index = np.zeros(indices.shape[:-1], int), *[indices[..., at] for at in range(indices.shape[-1])]
    return _update(x[None].at[index], updates, reduction)[0]


@counterpart("TensorScatter")
def write_to_cache(cache, update, starts, axis=-2, mode="linear"):
    places = starts[:, None] + mu.arange(update.shape[axis])
    places = places % cache.shape[axis] if mode == "circular" else places
    rows = mu.arange(len(cache))[:, None]
    return cache.transpose(1, axis).at[rows, places].set(update.transpose(1, axis)).transpose(1, axis)
