"""Normalization within each example: of groups of channels, or of each channel."""

from __future__ import annotations

import math
from functools import partial
from typing import Generic

from mushin_py import _shapes as shapes
from mushin_py._composite.normalization import normalize
from mushin_py._dtypes import FloatType, float32
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.reductions import mean
from mushin_py._ops.structure import reshape
from mushin_py._shapes import channels
from mushin_py._tensor import AnyTensor, AnyVariable, Variable, from_number
from mushin_py.nn._common import In, Input, Options, apply, count, scaled, shape_of
from mushin_py.nn._initial_values import filled
from mushin_py.nn._module import Module
from mushin_py.nn._normalization import ChannelNorm, declared


def _by_groups(x: Value, weight: Value | None, bias: Value | None, groups: int, eps: float) -> Value:
    batch, width, *space = channels.group_norm(x.shape, groups, shape_of(weight), shape_of(bias))
    rows = reshape(x, (batch, groups, width // groups * math.prod(space)))
    result = normalize(rows, from_number(eps, x.dtype), 1, centred=True)
    return scaled(reshape(result, x.shape), weight, bias, len(space))


def _by_channels(x: Value, weight: Value | None, bias: Value | None, spatial: int, eps: float) -> Value:
    if math.prod(x.shape[-spatial:]) < 2:
        raise shapes.refuse("normalize each channel of {}", "it needs more than one value", x.shape)
    return scaled(normalize(x, from_number(eps, x.dtype), spatial, centred=True), weight, bias, spatial)


def group_norm(
    x: Input, num_groups: int, weight: Input | None = None, bias: Input | None = None, eps: float = 1e-5
) -> AnyTensor:
    """Bring each group of channels of `[batch, channels, *space]` to mean 0 and variance 1, in each example.

    Then scale and shift each channel.
    """
    groups = count(num_groups, "num_groups")
    return apply("group_norm", partial(_by_groups, groups=groups, eps=eps), x, weight, bias)


def instance_norm(
    x: Input, *, weight: Input | None = None, bias: Input | None = None, eps: float = 1e-5
) -> AnyTensor:
    """`group_norm` with a group for each channel. Only the layers keep running statistics."""

    def compute(x: Value, weight: Value | None, bias: Value | None) -> Value:
        channels.instance_norm(x.shape, shape_of(weight), shape_of(bias))
        return _by_channels(x, weight, bias, len(x.shape) - 2, eps)

    return apply("instance_norm", compute, x, weight, bias)


class GroupNorm(Module, Generic[In, Options]):
    """`group_norm` with a weight and a bias: `[batch, num_channels, *space]` keeps its shape."""

    weight: Variable[In] | None
    bias: Variable[In] | None

    def __init__(
        self,
        num_groups: int,
        num_channels: In,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        bias: bool = True,
        dtype: FloatType = float32,
    ) -> None:
        self.num_groups = count(num_groups, "num_groups")
        size = self.num_channels = count(num_channels, "num_channels")
        channels.per_group(size, self.num_groups)
        self.eps = eps
        self.weight = filled((size,), 1, dtype) if affine else None
        self.bias = filled((size,), 0, dtype) if affine and bias else None

    def __call__(self, x: Input) -> AnyVariable:
        return declared(self, apply("group_norm", self._compute, x, self.weight, self.bias))

    def _compute(self, x: Value, weight: Value | None, bias: Value | None) -> Value:
        if len(x.shape) > 1:
            channels.has_channels(x.shape, self.num_channels, 1)
        return _by_groups(x, weight, bias, self.num_groups, self.eps)


class _InstanceNorm(ChannelNorm[In]):
    _name = "instance_norm"

    def __init__(
        self,
        num_features: In,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        *,
        dtype: FloatType = float32,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, dtype=dtype)

    def _trailing(self, x: Value) -> int:
        channels.instance_norm_layer(x.shape, self.num_features, self._spatial)
        return self._spatial

    def _by_input(self, x: Value, weight: Value | None, bias: Value | None) -> Value:
        result = _by_channels(x, weight, bias, self._trailing(x), self.eps)
        # As in PyTorch, no batches are counted, so without a momentum the statistics stay.
        if self.track_running_stats and self.momentum is not None and 0 not in x.shape:
            rank = len(x.shape)
            space, batch = tuple(range(rank - self._spatial, rank)), tuple(range(rank - self._spatial - 1))
            centre = mean(x, space)
            centred = each.subtract(x, centre)
            variance = mean(each.multiply(centred, centred), space)
            samples = math.prod(x.shape[-self._spatial :])
            self._track(mean(centre, batch), mean(variance, batch), samples, counts=False)
        return result


class InstanceNorm1d(_InstanceNorm[In]):
    """`InstanceNorm2d` for `[batch, num_features, length]`."""

    _spatial = 1


class InstanceNorm2d(_InstanceNorm[In]):
    """Normalize each channel of each example of `[batch, num_features, height, width]`, or of one example.

    By default it has no parameters and keeps no statistics. If it keeps them, a frozen model uses those.
    """

    _spatial = 2


class InstanceNorm3d(_InstanceNorm[In]):
    """`InstanceNorm2d` for `[batch, num_features, depth, height, width]`."""

    _spatial = 3
