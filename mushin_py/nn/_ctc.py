"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from mushin_py._composite.loops import LoopBuilder
from mushin_py._dtypes import int64
from mushin_py._graph.tape import Value, opens_scopes
from mushin_py._ops import elementwise as each
from mushin_py._ops.indexing import check_range, gather
from mushin_py._ops.movement import pad_axis, slice_axis
from mushin_py._ops.sequences import cumsum
from mushin_py._ops.sources import constant, iota, literal, scalar
from mushin_py._ops.structure import move_axis, reduce_sum, reshape
from mushin_py._shapes import losses
from mushin_py._tensor import HasKind, Kind, promoted, push
from mushin_py._trace.tracer import Tracer
from mushin_py.nn._common import Input, integers
from mushin_py.nn._losses import Reduction, reduced

Lengths: TypeAlias = Input | Sequence[int] | int


def _either(a: Value, b: Value) -> Value:
    """`log(exp(a) + exp(b))`. An operand of -inf adds no NaN to any derivative, even if both are."""
    is_first = each.greater_equal(a, b)
    high, low = each.where(is_first, a, b), each.where(is_first, b, a)
    gap = each.where(each.equal(low, -math.inf), -math.inf, each.subtract(low, high))
    return each.add(high, each.softplus(gap))


def _earlier(states: Value, by: int) -> Value:
    """What lies `by` places before each state, or 0."""
    return slice_axis(pad_axis(states, 1, by, 0), 1, 0, states.shape[1])


def _states(targets: Value, lengths: Value, longest: int, classes: int, blank: Value) -> Value:
    """The class of each state `[batch, 2 * longest + 1]`: labels, with blanks between and after them."""
    batch, total = lengths.shape[0], math.prod(targets.shape)
    if len(targets.shape) == 2:
        starts = each.multiply(iota((batch, 1), 0), constant(targets.shape[1], int64))
    else:
        surplus = each.subtract(reduce_sum(lengths, (0,)), constant(total, int64))
        message = "the sum of target_lengths differs by {} from the length of the targets"
        ends = each.add(
            reshape(cumsum(reshape(lengths, (batch,))), (batch, 1)), check_range(surplus, 0, 1, message)
        )
        starts = each.subtract(ends, lengths)
    states = iota((1, 2 * longest + 1), 1)
    turns = each.floor_divide(states, 2)
    is_label = each.bitwise_and(each.not_equal(each.add(turns, turns), states), each.less(turns, lengths))
    # One more element stands for all that are not read.
    places = each.minimum(each.maximum(each.add(starts, turns), 0), constant(total, int64))
    labels = gather(pad_axis(reshape(each.cast(targets, int64), (total,)), 0, 0, 1), places)
    is_blank = each.bitwise_and(is_label, each.equal(labels, blank))
    zeros = check_range(is_blank, 0, 1, "a target of ctc_loss holds the blank")
    labels = each.add(each.where(is_label, labels, blank), zeros)
    return check_range(labels, 0, classes, "label {} is out of range for {stop} classes")


@opens_scopes
def _log_likelihoods(logs: Value, states: Value, steps: Value, lengths: Value) -> Value:
    """The forward algorithm. Its transpose is the backward one."""
    (time, batch, classes), shape = logs.shape, states.shape
    places = each.add(each.multiply(iota(shape, 0), constant(classes, int64)), states)
    table = move_axis(reshape(logs, (time, batch * classes)), 1, 0)
    emissions, positions = move_axis(gather(table, places), 2, 0), iota(shape, 1)
    # A path may pass over a blank, unless that parts two equal labels.
    may_skip = each.bitwise_and(each.not_equal(states, _earlier(states, 2)), each.greater(positions, 1))
    start = each.where(each.equal(positions, 0), literal(0, logs.dtype), -math.inf)
    with Tracer("ctc_loss") as tracer:
        builder = LoopBuilder(tracer)
        old = builder.carry(start)
        moved = each.where(each.greater(positions, 0), _earlier(old, 1), -math.inf)
        arrived = _either(_either(old, moved), each.where(may_skip, _earlier(old, 2), -math.inf))
        new = each.where(each.less(builder.index, steps), each.add(arrived, builder.row(emissions)), old)
    (last,), _ = builder.finish([new], [], time)
    # A path ends on the last label or on the blank after it.
    behind = each.subtract(each.add(lengths, lengths), positions)
    ends = [reduce_sum(each.where(each.equal(behind, back), last, 0), (1,)) for back in (0, 1)]
    total = _either(ends[0], each.where(each.greater(lengths, 0), ends[1], -math.inf))
    return each.where(each.greater(lengths, steps), -math.inf, total)


def ctc_loss(
    log_probs: HasKind[Kind],
    targets: Input,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> Kind:
    """Minus the log-probability of each target, over all of its alignments with `[time, batch, classes]`.

    `targets` is `[batch, longest]`, or has them all end to end. The mean first divides each loss by its
    target's length. A target that cannot be aligned has an infinite loss, or with `zero_infinity` none, and
    either way a gradient of zeros. A label or a length that is out of range is an `IndexError`.
    """
    (given,), labels = promoted([log_probs], floating=True), integers(targets, "the targets of ctc_loss")
    steps, lengths = integers(input_lengths, "input_lengths"), integers(target_lengths, "target_lengths")
    shape = losses.ctc_loss(given.shape, labels.shape, steps.shape, lengths.shape, "none")
    time, batch, classes, longest = given.shape[0], math.prod(shape), given.shape[-1], labels.shape[-1]
    if not 0 <= blank < classes:
        raise IndexError(f"blank={blank} is out of range for {classes} classes")
    steps = check_range(reshape(steps, (batch, 1)), 0, time + 1, "input length {} does not fit in log_probs")
    lengths = check_range(
        reshape(lengths, (batch, 1)), 0, longest + 1, "target length {} does not fit in targets"
    )
    if not shape:
        labels = reshape(labels, (1, longest))
    elif len(labels.shape) == 1:
        # No target that is longer than the input can be aligned.
        is_known = isinstance(target_lengths, list | tuple | np.ndarray)
        longest = min(int(np.max(target_lengths, initial=0)), longest) if is_known else min(longest, time)
    states = _states(labels, lengths, longest, classes, scalar(blank, int64))
    logs = reshape(each.widened(given), (time, batch, classes))
    total = _log_likelihoods(logs, states, steps, lengths)
    result = each.where(
        each.equal(total, -math.inf), 0 if zero_infinity else math.inf, each.subtract(0, total)
    )
    if reduction == "mean":
        result = each.divide(result, each.cast(each.maximum(lengths, 1), result.dtype))
    return push(
        "ctc_loss", each.cast(reduced(reshape(result, shape), reduction), given.dtype), (given, labels)
    )
