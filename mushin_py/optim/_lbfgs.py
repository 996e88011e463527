"""Limited-memory BFGS. Vectors stay on the device, and the host decides by a few numbers read from them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce
from itertools import accumulate
from typing import Any, Literal, TypeVar

from mushin_py._dtypes import promote
from mushin_py._errors import CheckpointError, DTypeError, JitError, LinAlgError, MushinError, user_line
from mushin_py._graph.tape import thread
from mushin_py._runtime.state import commit
from mushin_py._tensor import AnyConstant, AnyTensor, AnyVariable, Tensor, Variable, replacement
from mushin_py._tensor.constructors import zeros_like
from mushin_py._tensor.movement import concat
from mushin_py.optim._curvature import Curvature, read_numbers
from mushin_py.optim._groups import checked_count
from mushin_py.optim._line_search import Trial, first_finite, strong_wolfe
from mushin_py.optim._optimizer import Optimizer, Parameters, Update

ClosureLoss = TypeVar("ClosureLoss", bound=AnyTensor | float)


class LBFGS(Optimizer):
    """Limited-memory BFGS (Nocedal, 1980), for a smooth loss over the whole data set. It takes one group.

    With `line_search_fn="strong_wolfe"` each iteration searches for its step, and otherwise takes `lr`.
    The history takes up to `2 * history_size` times the parameters' memory.
    """

    # In a slot, where a jitted closure does not see it change.
    __slots__ = ("_curvature",)
    _all_moments = ()

    def __init__(
        self,
        params: Parameters,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: Literal["strong_wolfe"] | None = None,
    ) -> None:
        if line_search_fn not in (None, "strong_wolfe"):
            raise ValueError(f'line_search_fn must be None or "strong_wolfe", not {line_search_fn!r}')
        self._searches = line_search_fn is not None
        max_eval = checked_count("max_iter", max_iter, 0) * 5 // 4 if max_eval is None else max_eval
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(params, {"lr": lr, "max_iter": max_iter, "max_eval": max_eval, **tolerances})
        dtype = reduce(promote, [parameter.dtype.wide for parameter in self._parameters])
        if dtype.is_complex:
            raise DTypeError(f"LBFGS cannot train {dtype}: keep the real and imaginary parts in two leaves")
        size = sum(parameter.size for parameter in self._parameters)
        self._curvature = Curvature(size, dtype, checked_count("history_size", history_size, 1))

    @property
    def _parameters(self) -> tuple[AnyVariable, ...]:
        return self.param_groups[0]._parameters

    @classmethod
    def _moment_names(cls, options: Mapping[str, Any]) -> tuple[str, ...]:
        return ()

    def _update(self, options: Mapping[str, Any]) -> Update:
        raise TypeError("LBFGS compares losses, so it cannot step on gradients alone: call its own `step`")

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """An error: all the parameters make one vector, with one set of options."""
        if self.param_groups:
            raise ValueError("LBFGS takes a single parameter group")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], ClosureLoss]) -> ClosureLoss:  # type: ignore[override]
        """Take up to `max_iter` iterations, and return the loss from before them.

        `closure` computes the loss, calls `backward` on it and returns it. It may be jitted, but `step` may
        not. A step to where the loss or a gradient is not finite is shortened, and from such a place none is
        taken. If the closure raises, the weights are those of the last whole iteration.
        """
        if thread.scopes:
            raise JitError(
                f"{user_line()}: LBFGS.step cannot run inside {thread.scopes[-1].name}, since it decides by "
                "the values of losses: jit the closure, and call `step` outside"
            )
        if not callable(closure):
            raise TypeError(
                f"LBFGS.step takes a function that gives the loss, not a {type(closure).__name__}"
            )
        options, memory = self.param_groups[0]._read_options(), self._curvature
        tolerance, losses = options["tolerance_change"], list[Any]()

        def measured(step: float, direction: AnyConstant | None) -> Trial:
            self.zero_grad()
            loss = closure()
            # Only the first is returned, and the others would hold on to their tapes.
            losses.append(None if losses else loss)
            return self._trial(step, loss, direction)

        def line(start: AnyConstant, direction: AnyConstant, step: float) -> Trial:
            self._place(start + direction * step)
            count = len(losses)
            try:
                return measured(step, direction)
            except LinAlgError:
                # Too long a step, like one that gives NaN.
                losses[count:] = [None]
                return Trial(step, math.inf, math.nan, direction, math.inf)

        here = measured(0.0, None)
        for iteration in range(1, options["max_iter"] + 1):
            if here.loss == math.inf or here.largest <= options["tolerance_grad"]:
                break
            start, direction = self._joined(self._parameters), memory.direction(here.gradient)
            sums = [(here.gradient * direction).sum(), direction.abs().max(), direction.abs().sum()]
            slope, reach, length = read_numbers(sums, keeping=[start, direction])
            step = options["lr"] * (1 if memory.iterations else min(1, 1 / length))
            memory.iterations += 1
            if not (slope <= -tolerance and step * reach < math.inf):
                break
            origin, along = here._replace(step=0.0, slope=slope), partial(line, start, direction)
            here = origin
            try:
                if self._searches:
                    here = strong_wolfe(along, origin, step, reach, options["max_eval"] - len(losses))
                elif iteration < options["max_iter"]:
                    here = first_finite(along, origin, step)
                else:
                    # The next call of `step` evaluates this point anyway.
                    here = origin._replace(step=step)
            finally:
                self._place(start + direction * here.step if here.step else start)
            memory.pending = direction * here.step, origin.gradient
            is_stuck = here.step * reach <= tolerance or abs(here.loss - origin.loss) < tolerance
            if is_stuck or len(losses) >= options["max_eval"]:
                break
        first: ClosureLoss = losses[0]
        return first

    def _joined(self, tensors: Any) -> AnyConstant:
        dtype = self._curvature.dtype
        parts: list[AnyConstant] = [tensor.freeze().astype(dtype).flatten() for tensor in tensors]
        return concat(parts)

    def _place(self, weights: AnyConstant) -> None:
        """Set all the parameters, but for those that have been frozen since."""
        changes, starts = {}, accumulate([parameter.size for parameter in self._parameters], initial=0)
        for parameter, start in zip(self._parameters, starts, strict=False):
            if isinstance(parameter, Variable):
                part = weights[start : start + parameter.size].reshape(parameter.shape)
                changes[parameter._cell] = replacement(parameter, part.astype(parameter.dtype))
        commit(changes)

    def _trial(self, step: float, loss: Any, direction: AnyConstant | None) -> Trial:
        if not isinstance(loss, Tensor | float) and not hasattr(loss, "__float__"):
            raise TypeError(f"the closure must return the loss, not a {type(loss).__name__}")
        if not self._gradients():
            raise MushinError("the closure left no gradient on any parameter: call `backward` on the loss")
        parts = [each.grad if isinstance(each, Variable) else zeros_like(each) for each in self._parameters]
        gradient = self._joined(parts)
        if not gradient.size:
            return Trial(step, float(loss), 0.0, gradient, 0.0)
        along = gradient if direction is None else direction
        largest, slope = read_numbers([gradient.abs().max(), (gradient * along).sum()], keeping=[gradient])
        is_finite = math.isfinite(number := float(loss)) and math.isfinite(largest)
        return Trial(step, number if is_finite else math.inf, slope, gradient, largest)

    def state_dict(self) -> dict[str, AnyConstant]:
        """The history and the options, but for `history_size` and `line_search_fn`, for `mu.save`."""
        return super().state_dict() | self._curvature.snapshot()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over a `state_dict`, ours or PyTorch's. On a `CheckpointError` nothing changes."""
        if not isinstance(state, Mapping):
            return super().load_state_dict(state)
        try:
            if isinstance(groups := state.get("param_groups"), list):
                curvature = self._curvature.from_pytorch(state.get("state", {}).get(0, {}))
                fixed = ("history_size", "line_search_fn")
                kept = [{key: value for key, value in group.items() if key not in fixed} for group in groups]
                options: dict[str, Any] = {"param_groups": kept}
            else:
                own = {key: value for key, value in state.items() if key.startswith("state.")}
                curvature = self._curvature.restored(self, own)
                options = {key: value for key, value in state.items() if key not in own}
        except (TypeError, ValueError) as error:
            raise CheckpointError(f"the state does not fit this LBFGS: {error}") from error
        super().load_state_dict(options)
        self._curvature = curvature

    def __getstate__(self) -> Any:
        return vars(self), {"_curvature": self._curvature}
