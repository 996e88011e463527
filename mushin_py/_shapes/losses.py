"""Rules for the losses whose operands are distributions, vectors or sequences."""

from __future__ import annotations

from mushin_py._shapes.axes import mismatch, normalize_axis, refuse, require_rank
from mushin_py._shapes.basic import broadcast, same
from mushin_py._shapes.layers import class_loss
from mushin_py._shapes.sizes import Shape


def soft_label_loss(
    prediction: Shape, target: Shape, weight: Shape | None = None, reduction: str = "mean"
) -> Shape:
    """`cross_entropy` against a probability for each class."""
    require_rank(prediction, 1, "score the prediction")
    shape = same(prediction, target, "score a prediction {} against probabilities {}")
    return class_loss(shape, shape[:1] + shape[2:] if len(shape) > 1 else (), weight, reduction)


def cross_entropy(
    prediction: Shape, target: Shape, weight: Shape | None = None, reduction: str = "mean"
) -> Shape:
    """Where the target's type is not known, its shape tells which sort of labels it holds."""
    return (class_loss if mismatch(prediction, target) else soft_label_loss)(
        prediction, target, weight, reduction
    )


def cosine_similarity(x1: Shape, x2: Shape, dim: int = 1) -> Shape:
    """The two broadcast, and the axis `dim` goes."""
    shape = broadcast(x1, x2, "eq")
    axis = normalize_axis(shape, dim, "take cosines of")
    return shape[:axis] + shape[axis + 1 :]


def cosine_embedding_loss(input1: Shape, input2: Shape, target: Shape, reduction: str = "mean") -> Shape:
    """Two of `[batch, width]` with a target `[batch]`. The batch is optional."""
    shape = same(input1, input2, "compare embeddings {} with {}")
    if len(shape) not in (1, 2):
        raise refuse("compare embeddings {}", "they need 2 axes, or 1 without a batch", shape)
    batch = same(target, shape[:-1], "use a target {} where {} is needed")
    return batch if reduction == "none" else ()


def ctc_loss(
    log_probs: Shape, targets: Shape, input_lengths: Shape, target_lengths: Shape, reduction: str = "mean"
) -> Shape:
    """`[time, batch, classes]` with targets `[batch, longest]`, or end to end. The batch is optional."""
    action = "align {} with targets {}"
    if len(log_probs) not in (2, 3):
        raise refuse(
            action, "it needs 3 axes: time, batch and classes, or 2 without a batch", log_probs, targets
        )
    batch = log_probs[1:-1]
    if len(targets) not in (1, 2):
        raise refuse(action, "the targets need 2 axes, or 1 if they lie end to end", log_probs, targets)
    if len(targets) == 2 and (reason := mismatch(batch or (1,), targets[:1])):
        raise refuse(action, f"{reason} in the batch", log_probs, targets)
    for name, lengths in (("input_lengths", input_lengths), ("target_lengths", target_lengths)):
        if batch or lengths:
            same(lengths, batch or (1,), f"use {name} {{}} where {{}} is needed")
    return batch if reduction == "none" else ()
