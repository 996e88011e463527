"""Rules for layers that treat channels apart, or rearrange them."""

from __future__ import annotations

from mushin_py._shapes.axes import normalize_axis, refuse, replace, require_rank
from mushin_py._shapes.basic import differ, same, whole
from mushin_py._shapes.sizes import Shape, Size


def _leaves_a_rest(size: Size, divisor: Size) -> bool:
    return divisor < 1 or differ(size % divisor, 0)


def _check_parameters(channels: Size, *parameters: Shape | None) -> None:
    for parameter in parameters:
        if parameter is not None:
            same(parameter, (channels,), "use a weight or bias {} for channels {}")


def per_group(channels: Size, num_groups: Size) -> Size:
    """The channels in one group."""
    if _leaves_a_rest(channels, num_groups):
        raise refuse(f"use num_groups={num_groups}", f"it does not divide {channels} channels")
    return channels // num_groups


def group_norm(x: Shape, num_groups: Size, weight: Shape | None = None, bias: Shape | None = None) -> Shape:
    """`[batch, channels, *space]`, with a weight and a bias for each channel."""
    require_rank(x, 2, "normalize the groups of")
    per_group(x[1], num_groups)
    _check_parameters(x[1], weight, bias)
    return x


def instance_norm(x: Shape, weight: Shape | None = None, bias: Shape | None = None) -> Shape:
    """`[batch, channels, *space]`, with at least one spatial axis."""
    require_rank(x, 3, "normalize each channel of")
    _check_parameters(x[1], weight, bias)
    return x


def has_channels(x: Shape, channels: Size, axis: int) -> Shape:
    """`x`, which must have this many channels along `axis`."""
    if x[axis] != channels:
        raise refuse(f"normalize {{}} over {channels} channels", f"{x[axis]} != {channels}", x)
    return x


def instance_norm_layer(x: Shape, num_features: Size, spatial: int) -> Shape:
    """`[batch, features, *space]`. The batch is optional."""
    if len(x) not in (spatial + 1, spatial + 2):
        reason = f"it needs {spatial + 2} axes, or {spatial + 1} without a batch"
        raise refuse("normalize each channel of {}", reason, x)
    return has_channels(x, num_features, -spatial - 1)


def prelu(x: Shape, weight: Shape) -> Shape:
    """One weight, or one for each channel on axis 1."""
    action, channels = "apply prelu to {} with a weight {}", x[1] if len(x) > 1 else 1
    if len(weight) > 1:
        raise refuse(action, "the weight needs 1 axis", x, weight)
    if weight and weight[0] != 1 and weight[0] != channels:
        raise refuse(action, f"{channels} != {weight[0]} channels", x, weight)
    return x


def glu(x: Shape, dim: int = -1) -> Shape:
    """The axis `dim` is halved."""
    axis = normalize_axis(x, dim, "gate")
    if _leaves_a_rest(x[axis], 2):
        raise refuse(f"gate {{}} along axis {dim}", f"{x[axis]} does not split into two halves", x)
    return replace(x, axis, x[axis] // 2)


def pixel_shuffle(x: Shape, upscale_factor: Size) -> Shape:
    """`[*, channels * r * r, height, width]` gives `[*, channels, height * r, width * r]`."""
    require_rank(x, 3, "shuffle the pixels of")
    (*rest, channels, height, width), factor = x, whole(upscale_factor)
    if factor < 1 or _leaves_a_rest(channels, factor * factor):
        reason = f"{channels} channels do not divide into blocks of {factor} by {factor}"
        raise refuse("shuffle the pixels of {}", reason, x)
    return (*rest, channels // (factor * factor), height * factor, width * factor)


def pixel_unshuffle(x: Shape, downscale_factor: Size) -> Shape:
    """The inverse of `pixel_shuffle`."""
    require_rank(x, 3, "unshuffle the pixels of")
    (*rest, channels, height, width), factor = x, whole(downscale_factor)
    for size in (height, width):
        if _leaves_a_rest(size, factor):
            raise refuse("unshuffle the pixels of {}", f"{size} does not divide into blocks of {factor}", x)
    return (*rest, channels * factor * factor, height // factor, width // factor)
