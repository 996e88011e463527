"""Losses. The prediction comes first, and nothing broadcasts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias, overload

from mushin_py import _shapes as shapes
from mushin_py._dtypes import int32, int64
from mushin_py._graph.numbers import live
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.indexing import check_range
from mushin_py._ops.reductions import log_softmax, mean
from mushin_py._ops.sources import iota, scalar
from mushin_py._ops.structure import reduce_sum, replaced, reshape
from mushin_py._shapes.losses import soft_label_loss
from mushin_py._tensor import (
    AnyConstant,
    AnyTensor,
    AnyVariable,
    ConstantLike,
    HasKind,
    Kind,
    Result,
    as_value,
    promoted,
    push,
)
from mushin_py.nn._common import Fixed, Input, apply, fraction, number, require_integers, scaled, shape_of

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def reduced(losses: Value, reduction: str, weights: Value | None = None) -> Value:
    """The mean divides by the sum of `weights`, if there are any."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f'reduction is "mean", "sum" or "none", not {reduction!r}')
    if reduction == "none":
        return losses
    axes = tuple(range(len(losses.shape)))
    if reduction == "sum":
        return reshape(reduce_sum(losses, axes), ())
    if weights is None:
        return reshape(mean(losses, axes), ())
    return reshape(each.divide(reduce_sum(losses, axes), reduce_sum(weights, axes)), ())


def _weights(data: object, like: Value, name: str) -> Value:
    value = as_value(data, like.dtype)
    if value.tracked:
        raise TypeError(f"{name} is a Constant: freeze it, or multiply the unreduced loss by it")
    return each.cast(value, like.dtype)


def pointwise(
    name: str, loss: Callable[[Value, Value], Value], prediction: Input, target: Input, reduction: str
) -> Result:
    def compute(prediction: Value, target: Value) -> Value:
        shapes.pointwise_loss(prediction.shape, target.shape, reduction)
        return reduced(loss(prediction, target), reduction)

    return apply(name, compute, prediction, target)


@overload
def mse_loss(prediction: AnyVariable, target: Input, *, reduction: Reduction = "mean") -> AnyVariable: ...
@overload
def mse_loss(prediction: Input, target: AnyVariable, *, reduction: Reduction = "mean") -> AnyVariable: ...
@overload
def mse_loss(prediction: Fixed, target: Fixed, *, reduction: Reduction = "mean") -> AnyConstant: ...
@overload
def mse_loss(prediction: Input, target: Input, *, reduction: Reduction = "mean") -> AnyTensor: ...
def mse_loss(prediction: Input, target: Input, *, reduction: Reduction = "mean") -> AnyTensor:
    """The squared difference of two tensors of the same shape."""

    def loss(prediction: Value, target: Value) -> Value:
        difference = each.subtract(prediction, target)
        return each.multiply(difference, difference)

    return pointwise("mse_loss", loss, prediction, target, reduction)


@overload
def l1_loss(prediction: AnyVariable, target: Input, *, reduction: Reduction = "mean") -> AnyVariable: ...
@overload
def l1_loss(prediction: Input, target: AnyVariable, *, reduction: Reduction = "mean") -> AnyVariable: ...
@overload
def l1_loss(prediction: Fixed, target: Fixed, *, reduction: Reduction = "mean") -> AnyConstant: ...
@overload
def l1_loss(prediction: Input, target: Input, *, reduction: Reduction = "mean") -> AnyTensor: ...
def l1_loss(prediction: Input, target: Input, *, reduction: Reduction = "mean") -> AnyTensor:
    """The absolute difference of two tensors of the same shape."""
    return pointwise(
        "l1_loss", lambda a, b: each.absolute(each.subtract(a, b)), prediction, target, reduction
    )


@overload
def binary_cross_entropy_with_logits(
    prediction: AnyVariable,
    target: Input,
    weight: ConstantLike | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: ConstantLike | None = None,
) -> AnyVariable: ...
@overload
def binary_cross_entropy_with_logits(
    prediction: Input,
    target: AnyVariable,
    weight: ConstantLike | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: ConstantLike | None = None,
) -> AnyVariable: ...
@overload
def binary_cross_entropy_with_logits(
    prediction: Fixed,
    target: Fixed,
    weight: ConstantLike | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: ConstantLike | None = None,
) -> AnyConstant: ...
@overload
def binary_cross_entropy_with_logits(
    prediction: Input,
    target: Input,
    weight: ConstantLike | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: ConstantLike | None = None,
) -> AnyTensor: ...
def binary_cross_entropy_with_logits(
    prediction: Input,
    target: Input,
    weight: ConstantLike | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: ConstantLike | None = None,
) -> AnyTensor:
    """The cross-entropy of `sigmoid(prediction)` against probabilities of the same shape.

    `weight` scales each element's loss, and `pos_weight` its positive term. Both broadcast to that shape.
    """

    def weighted(term: Value, factor: ConstantLike | None, name: str) -> Value:
        if factor is None:
            return term
        value = _weights(factor, term, name)
        shapes.broadcast_to(value.shape, *term.shape)
        return each.multiply(term, value)

    def loss(logits: Value, target: Value) -> Value:
        positive = weighted(
            each.multiply(target, each.softplus(each.negate(logits))), pos_weight, "pos_weight"
        )
        negative = each.multiply(each.subtract(1, target), each.softplus(logits))
        return weighted(each.add(positive, negative), weight, "weight")

    return pointwise("binary_cross_entropy_with_logits", loss, prediction, target, reduction)


def nll_loss(
    prediction: HasKind[Kind],
    target: Input,
    weight: Fixed | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Kind:
    """Like `cross_entropy`, for a prediction that holds log-probabilities already."""
    (scores,), labels = promoted([prediction], floating=True), as_value(target)
    return _class_loss("nll_loss", scores, labels, weight, ignore_index, reduction, 0)


def cross_entropy(
    prediction: HasKind[Kind],
    target: Input,
    weight: Fixed | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Kind:
    """Logits `[batch, classes, *space]` against integer labels `[batch, *space]`.

    `weight` is `[classes]`. Labels equal to `ignore_index` count for nothing, in the mean too, and any
    other that is not a class is an `IndexError`.

    A floating target of the logits' shape holds the probability of each class. A class with none may have a
    logit of -inf.
    """
    smoothing = fraction(label_smoothing, "label_smoothing")
    (scores,), labels = promoted([prediction], floating=True), as_value(target)
    if not labels.dtype.is_floating or len(labels.shape) != len(scores.shape):
        return _class_loss("cross_entropy", scores, labels, weight, ignore_index, reduction, smoothing)
    if ignore_index >= 0:
        raise ValueError("ignore_index is for class numbers: give a row of probabilities zeros instead")
    compute = partial(_soft_label_loss, weight=weight, reduction=reduction, smoothing=smoothing)
    return apply("cross_entropy", compute, prediction, target)


def weighable(logs: Value, shares: Value) -> Value:
    """`logs`, with 0 in the place of a -inf whose share is 0, so that their product is 0."""
    return each.where(each.bitwise_and(each.equal(shares, 0), each.equal(logs, -math.inf)), 0, logs)


def _soft_label_loss(
    scores: Value, shares: Value, weight: Fixed | None, reduction: str, smoothing: float
) -> Value:
    weights = None if weight is None else _weights(weight, scores, "weight")
    shape = soft_label_loss(scores.shape, shares.shape, shape_of(weights), "none")
    axis = min(1, len(scores.shape) - 1)
    if smoothing > 0:
        even = number(smoothing / live(max(scores.shape[axis], 1)), shares)
        shares = each.add(each.multiply(shares, number(1 - smoothing, shares)), even)
    shares = scaled(shares, weights, None, len(scores.shape) - axis - 1)
    gains = each.multiply(shares, weighable(log_softmax(scores, (axis,)), shares))
    return reduced(reshape(each.subtract(0, reduce_sum(gains, (axis,))), shape), reduction)


def _class_loss(
    name: str,
    scores: Value,
    labels: Value,
    weight: Fixed | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Result:
    require_integers(labels, "class labels")
    weights = None if weight is None else _weights(weight, scores, "weight")
    shapes.class_loss(scores.shape, labels.shape, shape_of(weights), reduction)
    axis = min(1, len(scores.shape) - 1)
    classes, axes = scores.shape[axis], (axis,)
    logs = log_softmax(scores, axes) if name == "cross_entropy" else scores

    rows = reshape(each.cast(labels, int64), replaced(scores.shape, axis, 1))
    counted = each.not_equal(rows, scalar(ignore_index, int64, rows.shape))
    message = "label {} is out of range for {stop} classes"
    rows = each.where(counted, check_range(each.where(counted, rows, 0), 0, classes, message), -1)
    # Selecting along the row keeps the loss and its gradient in that row's kernel, and unlike a product
    # with a one-hot row it is not spoilt by -inf elsewhere.
    chosen = each.equal(iota(scores.shape, axis, int32), each.cast(rows, int32))
    if weights is None:
        shares = each.cast(counted, scores.dtype)
    else:
        weights = reshape(weights, (classes, *[1] * (len(scores.shape) - axis - 1)))
        logs, shares = each.multiply(logs, weights), reduce_sum(each.where(chosen, weights, 0), axes)
    gains = reduce_sum(each.where(chosen, logs, 0), axes)
    if smoothing > 0:
        spread = each.where(counted, mean(logs, axes), 0)
        gains = each.add(
            each.multiply(gains, number(1 - smoothing, gains)),
            each.multiply(spread, number(smoothing, gains)),
        )
    losses = each.subtract(0, gains)
    result = reduced(losses, reduction, shares)
    return push(name, reshape(result, labels.shape) if reduction == "none" else result, (scores, labels))
