"""The schedule that goes by a metric, and not by the count of steps."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, SupportsFloat

from mushin_py._errors import CheckpointError, JitError, user_line
from mushin_py._graph.cells import Cell
from mushin_py._graph.tape import thread
from mushin_py._runtime.state import commit
from mushin_py._tensor import AnyConstant, as_array
from mushin_py.optim._groups import checked_count, checked_option
from mushin_py.optim._optimizer import Optimizer
from mushin_py.optim._schedules import LRScheduler
from mushin_py.optim._state import as_count, check_fit, exact

_KEYS = ("best", "num_bad_epochs", "cooldown_counter")


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for more than `patience` steps.

    An improvement must exceed `threshold`, as a share of the best so far or with `threshold_mode="abs"` as
    it is. The count starts again `cooldown` steps after a cut. No rate goes below `min_lr`, which may be one
    for each group, and a cut of less than `eps` is left out.
    """

    _follows_a_metric = True

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max"):
            raise ValueError(f'mode must be "min" or "max", not {mode!r}')
        if threshold_mode not in ("rel", "abs"):
            raise ValueError(f'threshold_mode must be "rel" or "abs", not {threshold_mode!r}')
        self._factor, self._eps = checked_option("factor", factor), checked_option("eps", eps)
        if self._factor >= 1:
            raise ValueError(f"factor must be less than 1, not {factor}")
        #: What makes the metric one that should fall.
        self._sign = 1 if mode == "min" else -1
        self._threshold, self._is_relative = checked_option("threshold", threshold), threshold_mode == "rel"
        self._patience = checked_count("patience", patience, 0)
        self._cooldown = checked_count("cooldown", cooldown, 0)
        self._floors = (
            tuple(checked_option("min_lr", floor) for floor in min_lr)
            if isinstance(min_lr, Sequence)
            else checked_option("min_lr", min_lr)
        )
        self._progress: tuple[Cell[Any], ...] = Cell(self._sign * math.inf), Cell(0), Cell(0)
        super().__init__(optimizer)

    def _rate(self, step: int, last: float, base: float, group: int) -> float:
        """After the first step, the rate that a cut gives."""
        count = len(self.optimizer.param_groups)
        floors = self._floors if isinstance(self._floors, tuple) else (self._floors,) * count
        if len(floors) != count:
            raise ValueError(f"min_lr has {len(floors)} rates for {count} parameter groups")
        lower = max(last * self._factor, floors[group])
        return lower if step and last - lower > self._eps else last

    @property
    def best(self) -> float:
        """The best metric so far."""
        return float(self._progress[0].get())

    @property
    def num_bad_epochs(self) -> int:
        """For how many steps the metric has not improved, since the last cut and its cooldown."""
        return int(self._progress[1].get())

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Note the metric, a number or a tensor of one element. NaN is no improvement. Not for use in jit."""
        if thread.scopes:
            raise JitError(
                f"{user_line()}: ReduceLROnPlateau.step cannot run inside {thread.scopes[-1].name}, since it "
                "decides by the metric's value: return the metric, and step outside"
            )
        metric, step = float(metrics), self._step.get() + 1
        best, bad, cooling = (cell.get() for cell in self._progress)
        margin = self._sign * self._threshold
        bar = best * (1 - margin) if self._is_relative else best - margin
        best, bad = (metric, 0) if self._sign * metric < self._sign * bar else (best, bad + 1)
        if cooling:
            bad, cooling = 0, cooling - 1
        changes: dict[Cell[Any], Any] = {self._step: step}
        if bad > self._patience:
            bad, cooling = 0, self._cooldown
            for index, group in enumerate(self.optimizer.param_groups):
                changes[group._options["lr"]] = self._rate(step, group["lr"], group["lr"], index)
        commit(changes | dict(zip(self._progress, (best, bad, cooling), strict=True)))

    def state_dict(self) -> dict[str, AnyConstant]:
        progress = {key: exact(cell.get()) for key, cell in zip(_KEYS, self._progress, strict=True)}
        return super().state_dict() | progress

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        try:
            check_fit(self, state, {key: tensor.shape for key, tensor in self.state_dict().items()})
            progress = float(as_array(state["best"])), *[as_count(key, state[key]) for key in _KEYS[1:]]
        except (TypeError, ValueError) as error:
            raise CheckpointError(f"the state does not fit this ReduceLROnPlateau: {error}") from error
        super().load_state_dict({key: value for key, value in state.items() if key not in _KEYS})
        commit(dict(zip(self._progress, progress, strict=True)))
