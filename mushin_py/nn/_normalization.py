"""Layer, RMS and batch normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Generic, overload

import numpy as np

from mushin_py import _shapes as shapes
from mushin_py._composite.normalization import normalize, standardize
from mushin_py._dtypes import FloatType, float32, int64
from mushin_py._graph.cells import Cell, current
from mushin_py._graph.numbers import live
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.reductions import mean
from mushin_py._ops.sources import detached, stop_gradient, track
from mushin_py._ops.structure import reshape
from mushin_py._runtime.state import commit
from mushin_py._tensor import (
    AnyConstant,
    AnyTensor,
    AnyVariable,
    Result,
    Variable,
    from_number,
    value_of,
    wrap,
)
from mushin_py.nn._buffer import Buffer
from mushin_py.nn._common import (
    Fixed,
    In,
    Input,
    Options,
    Sizes,
    apply,
    count,
    fraction,
    number,
    scaled,
    shape_of,
)
from mushin_py.nn._initial_values import filled, stored
from mushin_py.nn._module import Module


def _trailing_norm(
    name: str, x: Input, normalized_shape: Sizes, weight: Input | None, bias: Input | None, eps: float | None
) -> Result:
    def compute(x: Value, weight: Value | None, bias: Value | None) -> Value:
        shapes.layer_norm(x.shape, tail, shape_of(weight), shape_of(bias))
        epsilon = from_number(float(np.finfo(x.dtype.wide.numpy).eps) if eps is None else eps, x.dtype)
        return scaled(normalize(x, epsilon, len(tail), centred=name == "layer_norm"), weight, bias)

    tail = _sizes(normalized_shape)
    return apply(name, compute, x, weight, bias)


def _sizes(normalized_shape: Sizes) -> tuple[int, ...]:
    sizes = normalized_shape if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    if not sizes:
        raise shapes.refuse("normalize over no axis", "normalized_shape needs at least one size")
    return tuple([count(size, "normalized_shape") for size in sizes])


def declared(layer: Module, result: Result) -> Result:
    """A layer's type promises a Variable, even where its options leave it no parameter to make one."""
    return result if layer._is_frozen_copy or value_of(result).tracked else wrap(track(value_of(result)))


@overload
def layer_norm(
    x: AnyVariable,
    normalized_shape: Sizes,
    weight: Input | None = None,
    bias: Input | None = None,
    eps: float = 1e-5,
) -> AnyVariable: ...
@overload
def layer_norm(
    x: Input, normalized_shape: Sizes, weight: AnyVariable, bias: Input | None = None, eps: float = 1e-5
) -> AnyVariable: ...
@overload
def layer_norm(
    x: Fixed,
    normalized_shape: Sizes,
    weight: Fixed | None = None,
    bias: Fixed | None = None,
    eps: float = 1e-5,
) -> AnyConstant: ...
@overload
def layer_norm(
    x: Input,
    normalized_shape: Sizes,
    weight: Input | None = None,
    bias: Input | None = None,
    eps: float = 1e-5,
) -> AnyTensor: ...
def layer_norm(
    x: Input,
    normalized_shape: Sizes,
    weight: Input | None = None,
    bias: Input | None = None,
    eps: float = 1e-5,
) -> AnyTensor:
    """Bring the last axes, of `normalized_shape`, to mean 0 and variance 1; then scale and shift."""
    return _trailing_norm("layer_norm", x, normalized_shape, weight, bias, eps)


class LayerNorm(Module, Generic[In, Options]):
    """`layer_norm` with a weight and a bias: `[*, *normalized_shape]` keeps its shape."""

    def __init__(
        self,
        normalized_shape: In | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: FloatType = float32,
    ) -> None:
        shape = self.normalized_shape = _sizes(normalized_shape)
        self.eps = eps
        self.weight: AnyVariable | None = filled(shape, 1, dtype) if elementwise_affine else None
        self.bias: AnyVariable | None = filled(shape, 0, dtype) if elementwise_affine and bias else None

    def __call__(self, x: Input) -> AnyVariable:
        result = _trailing_norm("layer_norm", x, self.normalized_shape, self.weight, self.bias, self.eps)
        return declared(self, result)


class RMSNorm(Module, Generic[In, Options]):
    """Divide the last axes, of `normalized_shape`, by their root mean square; then scale.

    `eps` defaults to the machine epsilon of the input's type.
    """

    def __init__(
        self,
        normalized_shape: In | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: FloatType = float32,
    ) -> None:
        shape = self.normalized_shape = _sizes(normalized_shape)
        self.eps = eps
        self.weight: AnyVariable | None = filled(shape, 1, dtype) if elementwise_affine else None

    def __call__(self, x: Input) -> AnyVariable:
        return declared(
            self, _trailing_norm("rms_norm", x, self.normalized_shape, self.weight, None, self.eps)
        )


class ChannelNorm(Module, Generic[In]):
    """Normalization of each channel, by the input's statistics or by running ones."""

    _name: ClassVar[str]
    _spatial: ClassVar[int]
    weight: Variable[In] | None
    bias: Variable[In] | None
    #: These three exist only with `track_running_stats`.
    running_mean: Buffer[In]
    running_var: Buffer[In]
    num_batches_tracked: Buffer[()]

    def __init__(
        self,
        num_features: In,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: FloatType = float32,
    ) -> None:
        size = self.num_features = count(num_features, "num_features")
        self.eps = eps
        self.momentum = None if momentum is None else fraction(momentum, "momentum")
        self.track_running_stats = track_running_stats
        self.weight = filled((size,), 1, dtype) if affine else None
        self.bias = filled((size,), 0, dtype) if affine else None
        if track_running_stats:
            self.running_mean = Buffer(wrap(stored((size,), 0, dtype)))
            self.running_var = Buffer(wrap(stored((size,), 1, dtype)))
            self.num_batches_tracked = Buffer(np.zeros((), np.int64), int64)

    def __call__(self, x: Input) -> AnyVariable:
        if current.inference and self.track_running_stats:
            operands = (x, self.weight, self.bias, self.running_mean, self.running_var)
            return declared(self, apply(self._name, self._by_running_statistics, *operands))
        return declared(self, apply(self._name, self._by_input, x, self.weight, self.bias))

    def _trailing(self, x: Value) -> int:
        """How many axes follow the channels, if `x` fits."""
        raise NotImplementedError

    def _by_input(self, x: Value, weight: Value | None, bias: Value | None) -> Value:
        raise NotImplementedError

    def _by_running_statistics(
        self, x: Value, weight: Value | None, bias: Value | None, centre: Value, variance: Value
    ) -> Value:
        trailing = self._trailing(x)
        scale = each.divide(weight or 1, each.sqrt(each.add(variance, number(self.eps, variance))))
        return scaled(scaled(x, None, each.negate(centre), trailing), scale, bias, trailing)

    def _track(self, centre: Value, variance: Value, samples: int, counts: bool = True) -> None:
        """Take in the statistics of `samples` values. Unless it `counts`, the number of batches stays."""
        variance = each.multiply(stop_gradient(variance), number(live(samples) / live(samples - 1), variance))
        batches = each.add(value_of(self.num_batches_tracked), 1)
        changes: dict[Cell[Any], Value] = (
            {self.num_batches_tracked._cell: detached(batches)} if counts else {}
        )
        for buffer, seen in ((self.running_mean, stop_gradient(centre)), (self.running_var, variance)):
            old = value_of(buffer)
            if self.momentum is None:
                share = each.divide(1, each.cast(batches, old.dtype))
            else:
                share = number(self.momentum, old)
            new = each.multiply(each.cast(reshape(seen, old.shape), old.dtype), share)
            changes[buffer._cell] = detached(each.add(each.multiply(old, each.subtract(1, share)), new))
        commit(changes)


class _BatchNorm(ChannelNorm[In]):
    _name = "batch_norm"

    def _trailing(self, x: Value) -> int:
        return len(shapes.batch_norm(x.shape, self.num_features, self._spatial)) - 2

    def _by_input(self, x: Value, weight: Value | None, bias: Value | None) -> Value:
        trailing, axes = self._trailing(x), (0, *range(2, len(x.shape)))
        samples = math.prod([x.shape[axis] for axis in axes])
        if samples < 2:
            reason = "each channel needs more than one value; for inference, call the model's freeze()"
            raise shapes.refuse("take batch statistics of {}", reason, x.shape)
        centre = mean(x, axes)
        result, variance = standardize(x, axes, from_number(self.eps, x.dtype), centre)
        if self.track_running_stats:
            self._track(centre, variance, samples)
        return scaled(result, weight, bias, trailing)


class BatchNorm1d(_BatchNorm[In]):
    """`BatchNorm2d` for `[batch, num_features]` or `[batch, num_features, length]`."""

    _spatial = 1


class BatchNorm2d(_BatchNorm[In]):
    """Normalize each channel of `[batch, num_features, height, width]` over the batch; then scale and shift.

    Each call moves the running statistics toward the batch's by `momentum`, or with None keeps their plain
    average. A model that is frozen for inference normalizes by those instead.
    """

    _spatial = 2


class BatchNorm3d(_BatchNorm[In]):
    """`BatchNorm2d` for `[batch, num_features, depth, height, width]`."""

    _spatial = 3
