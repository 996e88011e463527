"""Losses that measure how far apart two numbers, distributions or directions are."""

from __future__ import annotations

import math
from typing import Final, Generic, Literal, get_args, overload

from mushin_py import _shapes as shapes
from mushin_py._dtypes import int64
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.indexing import check_range
from mushin_py._ops.reductions import reduce_max
from mushin_py._ops.sources import constant, stop_gradient
from mushin_py._ops.structure import broadcast, reduce_sum, reshape
from mushin_py._shapes import losses
from mushin_py._tensor import AnyTensor, AnyVariable, from_number
from mushin_py.nn._common import Input, Options, apply, number, one_of
from mushin_py.nn._losses import Reduction, pointwise, reduced, weighable
from mushin_py.nn._module import Module

#: `cosine_embedding_loss` adds the square of this to each squared length, as PyTorch does.
_SHORTEST: Final = 1e-6


def _bent(prediction: Value, target: Value, width: float, is_huber: bool) -> Value:
    """A parabola within `width` of the target, and its tangents beyond. Their slope is `width`, or else 1."""
    difference = each.subtract(prediction, target)
    distance, bend = each.absolute(difference), number(width, difference)
    is_near = each.less(distance, bend)
    near, far = each.where(is_near, difference, 0), each.subtract(distance, each.multiply(bend, 0.5))
    slope, far = (near, each.multiply(far, bend)) if is_huber else (each.divide(near, bend), far)
    return each.where(is_near, each.multiply(each.multiply(near, 0.5), slope), far)


@overload
def huber_loss(
    prediction: AnyVariable, target: Input, reduction: Reduction = "mean", delta: float = 1.0
) -> AnyVariable: ...
@overload
def huber_loss(
    prediction: Input, target: Input, reduction: Reduction = "mean", delta: float = 1.0
) -> AnyTensor: ...
def huber_loss(
    prediction: Input, target: Input, reduction: Reduction = "mean", delta: float = 1.0
) -> AnyTensor:
    """Half the squared difference of two tensors of the same shape, and linear beyond `delta`."""
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta}")
    return pointwise("huber_loss", lambda a, b: _bent(a, b, delta, True), prediction, target, reduction)


@overload
def smooth_l1_loss(
    prediction: AnyVariable, target: Input, *, reduction: Reduction = "mean", beta: float = 1.0
) -> AnyVariable: ...
@overload
def smooth_l1_loss(
    prediction: Input, target: Input, *, reduction: Reduction = "mean", beta: float = 1.0
) -> AnyTensor: ...
def smooth_l1_loss(
    prediction: Input, target: Input, *, reduction: Reduction = "mean", beta: float = 1.0
) -> AnyTensor:
    """`huber_loss` with a delta of `beta`, divided by that. At 0 it is `l1_loss`."""
    if not beta >= 0:
        raise ValueError(f"beta must not be negative, but is {beta}")

    def loss(a: Value, b: Value) -> Value:
        return _bent(a, b, beta, False) if beta > 0 else each.absolute(each.subtract(a, b))

    return pointwise("smooth_l1_loss", loss, prediction, target, reduction)


@overload
def kl_div(
    prediction: AnyVariable,
    target: Input,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> AnyVariable: ...
@overload
def kl_div(
    prediction: Input,
    target: Input,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> AnyTensor: ...
def kl_div(
    prediction: Input,
    target: Input,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> AnyTensor:
    """`target * (log(target) - prediction)`, for a prediction that holds log-probabilities.

    "batchmean" divides the sum by the first axis, which gives the Kullback-Leibler divergence. With
    `log_target` the target holds logarithms too. A probability of 0 adds nothing, whatever is predicted.
    """
    one_of(reduction, (*get_args(Reduction), "batchmean"), "reduction")

    def compute(logs: Value, target: Value) -> Value:
        shapes.pointwise_loss(logs.shape, target.shape)
        if log_target:
            shares = each.exp(target)
            own = weighable(target, shares)
        else:
            shares, own = target, each.log(each.where(each.equal(target, 0), 1, target))
        terms = each.multiply(shares, each.subtract(own, weighable(logs, shares)))
        if reduction != "batchmean":
            return reduced(terms, reduction)
        return each.divide(reduced(terms, "sum"), constant(math.prod(terms.shape[:1]), terms.dtype))

    return apply("kl_div", compute, prediction, target)


def _rescaled(x: Value, axis: int, least: float) -> tuple[Value, Value, Value]:
    """On a scale at which no square overflows or vanishes: `x`, its squared length, and `least` squared."""
    x = each.widened(x)
    floor = from_number(least, x.dtype)
    peak = each.maximum(reduce_max(each.absolute(stop_gradient(x)), (axis,)), floor)
    x, floor = each.divide(x, peak), each.divide(floor, peak)
    return x, reduce_sum(each.multiply(x, x), (axis,)), each.multiply(floor, floor)


def cosine_similarity(x1: Input, x2: Input, dim: int = 1, eps: float = 1e-8) -> AnyTensor:
    """The cosine of the angle between vectors along the axis `dim`, once the two have been broadcast.

    A vector shorter than `eps` counts as that long.
    """
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, but is {eps}")

    def compute(x1: Value, x2: Value) -> Value:
        shape, both = losses.cosine_similarity(x1.shape, x2.shape, dim), shapes.broadcast(x1.shape, x2.shape)
        axis, directions = dim % len(both), []
        for x in (x1, x2):
            aligned = [
                both[at] if at == axis else size
                for at, size in enumerate((1,) * (len(both) - len(x.shape)) + x.shape)
            ]
            x, squared, floor = _rescaled(broadcast(x, tuple(aligned)), axis, eps)
            directions.append(
                each.divide(x, each.sqrt(each.where(each.less(squared, floor), floor, squared)))
            )
        return each.cast(reshape(reduce_sum(each.multiply(*directions), (axis,)), shape), x1.dtype)

    return apply("cosine_similarity", compute, x1, x2)


class CosineSimilarity(Module, Generic[Options]):
    """`cosine_similarity` as a layer."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        self.dim = dim
        self.eps = eps

    def __call__(self, x1: Input, x2: Input) -> AnyTensor:
        return cosine_similarity(x1, x2, self.dim, self.eps)


def _one_less_cosine(first: Value, second: Value) -> Value:
    """As half the squared distance between their directions, which does not cancel at small angles."""
    axis, directions, shortfalls = len(first.shape) - 1, [], []
    for x in (first, second):
        x, squared, floor = _rescaled(x, axis, _SHORTEST)
        directions.append(each.divide(x, each.sqrt(total := each.add(squared, floor))))
        shortfalls.append(each.divide(floor, total))
    chord = each.subtract(*directions)
    return each.multiply(
        each.add(reduce_sum(each.multiply(chord, chord), (axis,)), each.add(*shortfalls)), 0.5
    )


@overload
def cosine_embedding_loss(
    input1: AnyVariable, input2: Input, target: Input, margin: float = 0.0, *, reduction: Reduction = "mean"
) -> AnyVariable: ...
@overload
def cosine_embedding_loss(
    input1: Input, input2: Input, target: Input, margin: float = 0.0, *, reduction: Reduction = "mean"
) -> AnyTensor: ...
def cosine_embedding_loss(
    input1: Input, input2: Input, target: Input, margin: float = 0.0, *, reduction: Reduction = "mean"
) -> AnyTensor:
    """For pairs of rows: `1 - cosine` where the target is 1, and `max(0, cosine - margin)` where it is -1.

    Any other target is an `IndexError`.
    """

    def compute(first: Value, second: Value, signs: Value) -> Value:
        shape = losses.cosine_embedding_loss(first.shape, second.shape, signs.shape, "none")
        is_other = each.not_equal(each.absolute(signs), 1)
        zeros = check_range(is_other, 0, 1, "a target of cosine_embedding_loss is neither 1 nor -1")
        apart = reshape(_one_less_cosine(first, second), shape)
        excess = each.subtract(number(1 - margin, apart), apart)
        is_alike = each.greater(each.cast(signs, int64), zeros)
        result = each.where(is_alike, apart, each.where(each.less(excess, 0), 0, excess))
        return each.cast(reduced(result, reduction), first.dtype)

    return apply("cosine_embedding_loss", compute, input1, input2, target)
