"""A search along a line for a step that meets the strong Wolfe conditions.

It follows algorithms 3.5 and 3.6 of Nocedal and Wright's "Numerical Optimization", with PyTorch's constants.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from mushin_py._tensor import AnyConstant

#: The share of the predicted decrease that a step must achieve, and of the slope that may be left.
_DECREASE, _CURVATURE = 1e-4, 0.9
#: The search ends once the ends of its bracket differ by less than this in every weight.
_NARROWEST = 1e-9
#: How often a step that leaves the loss's domain is shortened, each time to a quarter.
_MOST_RETREATS = 30


class Trial(NamedTuple):
    """What the closure gave for one step along the line. Where anything is not finite, the loss is inf."""

    step: float
    loss: float
    slope: float
    gradient: AnyConstant
    #: The gradient's largest magnitude.
    largest: float


Line: TypeAlias = Callable[[float], Trial]


def first_finite(line: Line, origin: Trial, step: float) -> Trial:
    """The trial at `step`, or nearer if the loss is not finite there, or else `origin`."""
    for _ in range(_MOST_RETREATS):
        if (trial := line(step)).loss < math.inf:
            return trial
        step /= 4
    return origin


def strong_wolfe(line: Line, origin: Trial, step: float, reach: float, budget: int) -> Trial:
    """An acceptable trial, or the best that `budget` more after the first can find. It may be `origin`.

    `reach` is the most that a weight moves in a step of 1.
    """

    def is_too_far(trial: Trial) -> bool:
        return trial.loss > origin.loss + _DECREASE * trial.step * origin.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * origin.slope

    before, trial, spent = origin, first_finite(line, origin, step), 0
    if trial is origin:
        return origin
    while True:
        if spent >= budget:
            return trial if trial.loss < origin.loss else before
        if is_too_far(trial) or (spent > 1 and trial.loss >= before.loss):
            break
        if is_flat(trial):
            return trial
        if trial.slope >= 0:
            break
        further = _least_of_cubic(
            before, trial, trial.step + (trial.step - before.step) / 100, 10 * trial.step
        )
        before, trial, spent = trial, line(further), spent + 1

    low, high = (before, trial) if before.loss <= trial.loss else (trial, before)
    was_near_an_end = False
    for _ in range(budget - spent):
        left, right = sorted((low.step, high.step))
        if (right - left) * reach < _NARROWEST:
            break
        step, margin = _least_of_cubic(low, high, left, right), (right - left) / 10
        # Steps that keep to one end would hardly shrink the bracket.
        is_near_an_end = min(step - left, right - step) < margin
        if is_near_an_end and (was_near_an_end or not left < step < right):
            step, is_near_an_end = min(max(step, left + margin), right - margin), False
        trial, was_near_an_end = line(step), is_near_an_end
        if is_too_far(trial) or trial.loss >= low.loss:
            low, high = (low, trial) if low.loss <= trial.loss else (trial, low)
        elif is_flat(trial):
            return trial
        else:
            low, high = trial, low if trial.slope * (high.step - low.step) >= 0 else high
    return low


def _least_of_cubic(first: Trial, second: Trial, left: float, right: float) -> float:
    """Where the cubic through two trials has its minimum, within bounds. Without one, their middle."""
    near, far = sorted((first, second), key=lambda trial: trial.step)
    try:
        bend = near.slope + far.slope - 3 * (far.loss - near.loss) / (far.step - near.step)
        root = math.sqrt(bend * bend - near.slope * far.slope)
        step = far.step - (far.step - near.step) * (far.slope + root - bend) / (
            far.slope - near.slope + 2 * root
        )
    except (ValueError, ZeroDivisionError):
        step = math.nan
    return min(max(step, left), right) if math.isfinite(step) else (left + right) / 2
