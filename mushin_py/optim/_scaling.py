"""Loss scaling, which keeps small gradients from vanishing in float16."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, Final, TypeVar

import numpy as np

from mushin_py._dtypes import boolean, float16, float32, int64
from mushin_py._errors import CheckpointError, DTypeError, MushinError
from mushin_py._graph.cells import Cell, Stateful
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.complex import interleaved
from mushin_py._ops.sources import detached, from_array, literal, scalar
from mushin_py._ops.structure import reduce_sum, reshape
from mushin_py._runtime.state import commit, read
from mushin_py._tensor import AnyConstant, AnyTensor, Tensor, as_array, push, value_of, wrap
from mushin_py.optim._groups import checked_option, watch
from mushin_py.optim._optimizer import Optimizer
from mushin_py.optim._state import as_count, check_fit, exact

Loss = TypeVar("Loss", bound=AnyTensor)

#: A scale that had reached 0 could never grow again.
_LEAST_SCALE: Final = 2.0**-100
_OPTIONS: Final = ("growth_factor", "backoff_factor", "growth_interval")


class GradScaler(Stateful):
    """Scales a loss up before `backward`, and its gradients down again before the step.

    Call `scale(loss).backward()`, `step(optimizer)` and `update()`. A step with an infinite or NaN gradient
    is skipped, and the scale is multiplied by `backoff_factor`. After `growth_interval` good steps in a row
    it is multiplied by `growth_factor`. All this is decided on the device, so it works inside jit. Without
    `enabled`, `step` is the optimizer's and the rest does nothing.
    """

    _holds_parameters = False

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = bool(enabled)
        self._scale: AnyConstant = wrap(_checked_scale("init_scale", init_scale))
        options = _checked_options(growth_factor, backoff_factor, operator.index(growth_interval))
        self._options = tuple(Cell(option) for option in options)
        self._good_steps: AnyConstant = wrap(from_array(np.array(0), int64))
        #: Whether all gradients since the last `update` were finite.
        self._finite: AnyConstant = wrap(from_array(np.array(True), boolean))
        #: The ids of the optimizers that have been unscaled since then, and of those that have been stepped.
        self._unscaled: Cell[tuple[int, ...]] = Cell(())
        self._stepped: Cell[tuple[int, ...]] = Cell(())

    def scale(self, loss: Loss) -> Loss:
        """`loss` times the scale, in float32 at least."""
        watch(self)
        if not isinstance(loss, Tensor) or not loss.dtype.is_floating:
            found = loss.dtype if isinstance(loss, Tensor) else type(loss).__name__
            raise TypeError(f"a GradScaler scales one floating tensor, not {found}")
        if not self._enabled:
            return loss
        value, scale, wide = value_of(loss), value_of(self._scale), loss.dtype.wide
        return push("scale", each.multiply(each.cast(value, wide), each.cast(scale, wide)), (value, scale))

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, to clip them before `step`."""
        if not self._takes(optimizer):
            return
        if id(optimizer) in self._unscaled.get():
            raise MushinError("these gradients are unscaled already: call `update()` after each step")
        if any(gradient.dtype is float16 for gradient in optimizer._gradients().values()):
            raise DTypeError(
                "float16 gradients would vanish when unscaled: keep the parameters in float32 and use "
                "mu.autocast, or call `step` without `unscale_`"
            )
        commit(self._unscaling(optimizer)[0])

    def step(self, optimizer: Optimizer) -> None:
        """Unscale the gradients unless `unscale_` has, and step the optimizer if all of them are finite.

        A skipped step leaves every parameter, moment and count of steps as it was.
        """
        if not self._takes(optimizer):
            return optimizer.step()
        if id(optimizer) in self._stepped.get():
            raise MushinError("this optimizer has been stepped already: call `update()` after each step")
        changes, gradients, finite = self._unscaling(optimizer)
        changes[self._stepped] = (*self._stepped.get(), id(optimizer))
        commit(changes | optimizer._changes(gradients, finite))

    def update(self) -> None:
        """Move the scale for the next step. Call it once, after all optimizers have been stepped."""
        watch(self)
        if not self._enabled:
            return
        if not self._unscaled.get():
            raise MushinError("there is nothing to update the scale by: call `scaler.step(optimizer)` first")
        growth, backoff, interval = (cell.get() for cell in self._options)
        scale, finite = value_of(self._scale), value_of(self._finite)
        good_steps = each.where(finite, each.add(value_of(self._good_steps), 1), 0)
        is_due = each.greater_equal(good_steps, scalar(interval, int64))
        grown = each.multiply(scale, scalar(growth, float32))
        grown = each.where(each.bitwise_and(is_due, each.less(grown, math.inf)), grown, scale)
        shrunk = each.maximum(each.multiply(scale, scalar(backoff, float32)), _LEAST_SCALE)
        changes = {
            self._scale._cell: detached(each.where(finite, grown, shrunk)),
            self._good_steps._cell: detached(each.where(is_due, 0, good_steps)),
        }
        commit(self._afresh() | changes)

    def get_scale(self) -> float:
        """The scale, or 1 if this is not enabled. It is read, so this cannot be used inside jit."""
        return float(read(value_of(self._scale))) if self._enabled else 1.0

    def state_dict(self) -> dict[str, AnyConstant]:
        """A snapshot that `mu.save` can write, under PyTorch's keys. It is empty if this is not enabled."""
        options = {name: exact(cell.get()) for name, cell in zip(_OPTIONS, self._options, strict=True)}
        state = {"scale": self._scale.freeze(), **options, "_growth_tracker": self._good_steps.freeze()}
        return state if self._enabled else {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over a `state_dict`, ours or PyTorch's. If it does not fit, nothing changes."""
        if not isinstance(state, Mapping):
            raise TypeError(
                f"a state dict maps names to tensors, as mu.load gives: not a {type(state).__name__}"
            )
        if not self._enabled:
            return
        check_fit(self, state, dict.fromkeys(("scale", *_OPTIONS, "_growth_tracker"), ()))
        try:
            scale = _checked_scale("scale", as_array(state["scale"]).item())
            growth, backoff = (as_array(state[name]).item() for name in _OPTIONS[:2])
            options = _checked_options(growth, backoff, as_count("growth_interval", state["growth_interval"]))
            good_steps = from_array(np.array(as_count("_growth_tracker", state["_growth_tracker"])), int64)
        except (TypeError, ValueError) as error:
            raise CheckpointError(f"the state does not fit this GradScaler: {error}") from error
        changes = {self._scale._cell: scale, self._good_steps._cell: good_steps}
        commit(self._afresh() | changes | dict(zip(self._options, options, strict=True)))

    def _afresh(self) -> dict[Cell[Any], Any]:
        return {self._finite._cell: literal(1, boolean), self._unscaled: (), self._stepped: ()}

    def _takes(self, optimizer: Optimizer) -> bool:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"a GradScaler takes an optimizer, not a {type(optimizer).__name__}")
        watch(self)
        watch(optimizer)
        return self._enabled

    def _unscaling(self, optimizer: Optimizer) -> tuple[dict[Cell[Any], Any], dict[Cell[Any], Value], Value]:
        """What to commit, the true gradients in float32 at least, and whether all of them are finite."""
        changes: dict[Cell[Any], Any] = {}
        gradients, scale = optimizer._gradients(), value_of(self._scale)
        if id(optimizer) not in self._unscaled.get():
            changes[self._unscaled] = (*self._unscaled.get(), id(optimizer))
            for cell, gradient in gradients.items():
                wide = gradient.dtype.wide
                gradients[cell] = each.divide(each.cast(gradient, wide), each.cast(scale, wide))
                changes[cell] = detached(each.cast(gradients[cell], gradient.dtype))
        finite = _all_finite(list(gradients.values()))
        changes[self._finite._cell] = detached(each.bitwise_and(value_of(self._finite), finite))
        return changes, gradients, finite


def _all_finite(values: list[Value]) -> Value:
    counts = [literal(0, float32)]
    for value in [interleaved(value) if value.dtype.is_complex else value for value in values]:
        faults = each.where(each.less(each.absolute(value), math.inf), 0, literal(1, float32, value.shape))
        counts.append(reshape(reduce_sum(faults, tuple(range(len(value.shape)))), ()))
    # In pairs, so that the graph stays shallow however many parameters there are.
    while len(counts) > 1:
        counts = [functools.reduce(each.add, counts[at : at + 2]) for at in range(0, len(counts), 2)]
    return each.equal(counts[0], 0)


def _checked_scale(name: str, scale: float) -> Value:
    if not _LEAST_SCALE <= checked_option(name, scale) <= 2.0**127:
        raise ValueError(f"{name} must be from 2**-100 to 2**127, not {scale}")
    return from_array(np.array(scale), float32)


def _checked_options(growth: float, backoff: float, interval: int) -> tuple[float, float, int]:
    if not checked_option("growth_factor", growth) > 1:
        raise ValueError(f"growth_factor must be above 1, not {growth}")
    if not 0 < checked_option("backoff_factor", backoff) < 1:
        raise ValueError(f"backoff_factor must be above 0 and below 1, not {backoff}")
    if not 1 <= interval < 2**63:
        raise ValueError(f"growth_interval must be at least 1, not {interval}")
    return float(growth), float(backoff), interval
