"""Schedules, each a pure function from the step and the last rate to the next rate.

jit calls that function again on each replay, so it may branch on the step as the code around it may not.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from mushin_py._errors import CheckpointError
from mushin_py._graph.cells import Cell, Stateful
from mushin_py._graph.numbers import derive
from mushin_py._runtime.state import commit
from mushin_py._tensor import AnyConstant, as_array
from mushin_py.optim._groups import checked_count, checked_option, watch
from mushin_py.optim._optimizer import Optimizer
from mushin_py.optim._state import as_count, check_fit, exact


class LRScheduler(Stateful):
    """The base of the schedules, for annotations. Making one sets the rates for the first step."""

    _holds_parameters = False
    _follows_a_metric = False

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a schedule needs an optimizer, not a {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._step = Cell(0)
        changes: dict[Cell[Any], Any] = {}
        for index, group in enumerate(optimizer.param_groups):
            # A later schedule shares the base of the first, which may have changed the rate already.
            base = changes[group._base_rate] = group._base_rate.get() if optimizer._scheduled else group["lr"]
            changes[group._options["lr"]] = self._checked_rate(0, group["lr"], base, index)
        commit(changes)
        optimizer._scheduled = True

    def _rate(self, step: int, last: float, base: float, group: int) -> float:
        """The rate of the group at this position after `step` steps."""
        raise NotImplementedError

    def _checked_rate(self, step: int, last: float, base: float, group: int) -> float:
        return checked_option("a scheduled rate", self._rate(step, last, base, group))

    def step(self) -> None:
        """Move on by one step, and set the rate of every parameter group."""
        watch(self)
        step = self._step.get() + 1
        changes: dict[Cell[Any], Any] = {self._step: step}
        for index, group in enumerate(self.optimizer.param_groups):
            cell = group._options["lr"]
            changes[cell] = derive(self._checked_rate, step, cell.get(), group._base_rate.get(), index)
        commit(changes)

    @property
    def last_epoch(self) -> int:
        """How many times `step` has been called."""
        return self._step.get()

    def get_last_lr(self) -> list[float]:
        """The rate of each parameter group, as it stands."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, AnyConstant]:
        """How far the schedule has got. Its constructor's arguments are no part of this."""
        bases = [group._base_rate.get() for group in self.optimizer.param_groups]
        return {
            "last_epoch": exact(self.last_epoch),
            "base_lrs": exact(bases),
            "last_lr": exact(self.get_last_lr()),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go back to a `state_dict`, the optimizer's rates included. On an error nothing changes."""
        groups = self.optimizer.param_groups
        try:
            check_fit(self, state, {"last_epoch": (), "base_lrs": (len(groups),), "last_lr": (len(groups),)})
            changes: dict[Cell[Any], Any] = {self._step: as_count("last_epoch", state["last_epoch"])}
            bases, rates = as_array(state["base_lrs"]).tolist(), as_array(state["last_lr"]).tolist()
            for group, base, rate in zip(groups, bases, rates, strict=True):
                changes[group._base_rate] = checked_option("base_lrs", base)
                changes[group._options["lr"]] = checked_option("last_lr", rate)
        except (TypeError, ValueError) as error:
            raise CheckpointError(f"the state does not fit this {type(self).__name__}: {error}") from error
        commit(changes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(last_epoch={self.last_epoch}, lr={self.get_last_lr()})"


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` after every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self._step_size, self._gamma = (
            checked_count("step_size", step_size, 1),
            checked_option("gamma", gamma),
        )
        super().__init__(optimizer)

    def _rate(self, step: int, last: float, base: float, group: int) -> float:
        return last * self._gamma if step > 0 and step % self._step_size == 0 else last


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` after every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` as the count of steps reaches each of `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self._milestones = tuple(checked_count("a milestone", milestone, 0) for milestone in milestones)
        self._gamma = checked_option("gamma", gamma)
        super().__init__(optimizer)

    def _rate(self, step: int, last: float, base: float, group: int) -> float:
        return last * self._gamma ** self._milestones.count(step)


class LinearLR(LRScheduler):
    """Warm-up: scales the rate from `start_factor` to `end_factor`, evenly over `total_iters` steps."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        self._start, self._end = (
            checked_option("start_factor", start_factor),
            checked_option("end_factor", end_factor),
        )
        if not 0 < self._start <= 1:
            raise ValueError(f"start_factor must be above 0 and at most 1, not {start_factor}")
        if self._end > 1:
            raise ValueError(f"end_factor must be at most 1, not {end_factor}")
        self._length = checked_count("total_iters", total_iters, 1)
        super().__init__(optimizer)

    def _factor(self, step: int) -> float:
        progress = step / self._length
        return (1 - progress) * self._start + progress * self._end

    def _rate(self, step: int, last: float, base: float, group: int) -> float:
        if step > self._length:
            return last
        return last * self._factor(step) / (self._factor(step - 1) if step else 1)


def _half_cosine(progress: float) -> float:
    """From 1 at 0 down to 0 at 1. As a square, it keeps its precision near the end."""
    return math.cos(math.pi / 2 * progress) ** 2


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine in `T_max` steps. After those it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self._length, self._floor = checked_count("T_max", T_max, 1), checked_option("eta_min", eta_min)
        super().__init__(optimizer)

    def _rate(self, step: int, last: float, base: float, group: int) -> float:
        if step == 0:
            return last
        height = _half_cosine(step / self._length)
        if (step - 1) % (2 * self._length) == self._length:
            # At the bottom there was no height left to scale.
            return last + (base - self._floor) * height
        if step % (2 * self._length) == self._length:
            return self._floor
        # A rate that was set below the floor by hand must not be driven below zero.
        return max(0.0, self._floor + (last - self._floor) * height / _half_cosine((step - 1) / self._length))


class WarmupCosineLR(LRScheduler):
    """Rises in a line to the full rate in `warmup_steps`, then falls along half a cosine.

    It reaches `eta_min` after `total_steps`, which include the warm-up, and stays there.
    """

    def __init__(
        self, optimizer: Optimizer, warmup_steps: int, total_steps: int, eta_min: float = 0.0
    ) -> None:
        self._warmup = checked_count("warmup_steps", warmup_steps, 0)
        self._total = checked_count("total_steps", total_steps, self._warmup)
        self._floor = checked_option("eta_min", eta_min)
        super().__init__(optimizer)

    def _rate(self, step: int, last: float, base: float, group: int) -> float:
        if step >= self._total:
            return self._floor
        if step < self._warmup:
            return base * (step + 1) / self._warmup
        return self._floor + (base - self._floor) * _half_cosine(
            (step - self._warmup) / (self._total - self._warmup)
        )


class LambdaLR(LRScheduler):
    """The base rate times `lr_lambda(step)`: one function, or one for each group. They must be pure."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]]
    ) -> None:
        self._factors = lr_lambda if callable(lr_lambda) else tuple(lr_lambda)
        super().__init__(optimizer)

    def _rate(self, step: int, last: float, base: float, group: int) -> float:
        if not isinstance(self._factors, tuple):
            return base * self._factors(step)
        if len(self._factors) != (count := len(self.optimizer.param_groups)):
            raise ValueError(f"lr_lambda has {len(self._factors)} functions for {count} parameter groups")
        return base * self._factors[group](step)


class SequentialLR(LRScheduler):
    """One schedule after another. The next starts, from the base rate, at each of `milestones`."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        self._schedules = tuple(schedulers)
        self._starts = (0, *[checked_count("a milestone", milestone, 0) for milestone in milestones])
        if len(self._schedules) != len(self._starts):
            raise ValueError(
                f"there must be one schedule more than there are milestones, not {len(self._schedules)} "
                f"and {len(milestones)}"
            )
        if list(self._starts) != sorted(self._starts):
            raise ValueError(f"milestones must be in rising order, not {list(milestones)}")
        if any(schedule.optimizer is not optimizer for schedule in self._schedules):
            raise ValueError("the schedules in a SequentialLR must all be of its own optimizer")
        if any(schedule._follows_a_metric for schedule in self._schedules):
            raise ValueError(
                "a SequentialLR has no metric to give to a ReduceLROnPlateau: step that by itself"
            )
        super().__init__(optimizer)

    def _rate(self, step: int, last: float, base: float, group: int) -> float:
        current = bisect_right(self._starts, step) - 1
        step -= self._starts[current]
        return self._schedules[current]._rate(step, last if step else base, base, group)
