"""What all optimizers share: groups, the learning rate, and a step that commits whole or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar, TypeAlias

from mushin_py._dtypes import DType, int64
from mushin_py._graph.cells import Cell
from mushin_py._graph.numbers import derive
from mushin_py._graph.tape import Value
from mushin_py._jit.hot import Repeating, replayed_when_hot
from mushin_py._ops.complex import from_parts, imaginary, parts, real
from mushin_py._ops.elementwise import add, cast, where
from mushin_py._ops.sources import detached, scalar, zeros_like
from mushin_py._runtime.state import commit
from mushin_py._tensor import AnyConstant, AnyVariable, Tensor, value_of
from mushin_py.optim import _state
from mushin_py.optim._groups import ParameterGroup, checked_option, checked_options, distinct_leaves, watch

Parameters: TypeAlias = Iterable[AnyVariable | Mapping[str, Any]]
#: From a weight, its gradient, its moments and the number of this step (from 1), to the new weight.
#: It replaces the moments in the dict. The step may be a LiveNumber or a Value, so nothing may branch on it.
Update: TypeAlias = Callable[[Value, Value, dict[str, Value], Any], Value]


class Optimizer(Repeating):
    """The base of the optimizers, for annotations.

    `params` is leaf Variables, or groups of them: dicts that hold "params", any options that differ from
    the constructor's, and perhaps a "name".
    """

    _holds_parameters = False
    #: The statistics that it keeps under some options or other.
    _all_moments: ClassVar[tuple[str, ...]]

    def __init__(self, params: Parameters, defaults: Mapping[str, Any]) -> None:
        self._moment_names(checked_options(defaults))
        # A tuple, which jit can compare whole.
        self._defaults = tuple(defaults.items())
        self.param_groups: list[ParameterGroup] = []
        #: A schedule has taken the rates as its starting point.
        self._scheduled = False
        ordered = isinstance(params, Iterable) and not isinstance(params, Tensor | set | frozenset | Mapping)
        listed: list[Any] = list(params) if ordered and not hasattr(params, "parameters") else []
        grouped = bool(listed) and all(isinstance(entry, Mapping) for entry in listed)
        for group in listed if grouped else [{"params": listed or params}]:
            self.add_param_group(group)
        if not any(group._parameters for group in self.param_groups):
            raise ValueError(f"{type(self).__name__} got no parameters to train")

    @classmethod
    def _moment_names(cls, options: Mapping[str, Any]) -> tuple[str, ...]:
        """The statistics to keep for each parameter. Raises if the options do not go together."""
        raise NotImplementedError

    def _update(self, options: Mapping[str, Any]) -> Update:
        raise NotImplementedError

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Train more parameters from now on, such as a backbone that has just been unfrozen."""
        defaults, given = dict(self._defaults), dict(param_group)
        if "params" not in given:
            raise ValueError('a parameter group must hold its parameters under "params"')
        parameters, name = distinct_leaves(given.pop("params")), given.pop("name", None)
        if unknown := [key for key in given if key not in defaults]:
            raise ValueError(
                f"{type(self).__name__} has no option {unknown[0]!r}: it has {', '.join(defaults)}"
            )
        if any(not set(parameters).isdisjoint(group._parameters) for group in self.param_groups):
            raise ValueError("a parameter is in more than one group, so it is unclear which options it has")
        self.param_groups.append(ParameterGroup(type(self), parameters, defaults | given, name))

    @property
    def lr(self) -> float:
        """The learning rate. Setting it scales every group in proportion to its initial rate.

        With several groups it is the rate of the first that began at the constructor's `lr`, or else of
        the first that did not begin at zero.
        """
        rate: float = self._leading_group()["lr"]
        return rate

    @lr.setter
    def lr(self, rate: float) -> None:
        rate, leading = derive(checked_option, "lr", rate), self._leading_group()["initial_lr"]
        commit(
            {
                group._options["lr"]: derive(_in_proportion, rate, group["initial_lr"], leading)
                for group in self.param_groups
            }
        )

    def _leading_group(self) -> ParameterGroup:
        watch(self)
        default = dict(self._defaults)["lr"]
        moving = [group for group in self.param_groups if group["initial_lr"] != 0] or self.param_groups
        return next((group for group in moving if group["initial_lr"] == default), moving[0])

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients. Without `set_to_none`, those that exist become zeros, which a step uses."""
        watch(self)
        changes: dict[Cell[Any], Value | None] = {}
        for group in self.param_groups:
            for parameter in group._parameters:
                value = value_of(parameter)
                # A parameter that has been frozen since has no place for one.
                if (cell := value.gradient) is not None:
                    changes[cell] = None if set_to_none or not cell.get() else zeros_like(value)
        commit(changes)

    @replayed_when_hot
    def step(self) -> None:
        """Update every parameter that has a gradient, or on an error none. The gradients stay."""
        watch(self)
        commit(self._changes(self._gradients()))

    def _gradients(self) -> dict[Cell[Any], Value]:
        """Those that there are, by the Cells that hold them."""
        cells = [
            value_of(parameter).gradient for group in self.param_groups for parameter in group._parameters
        ]
        return {cell: gradient for cell in cells if cell is not None and (gradient := cell.get())}

    def _changes(self, gradients: Mapping[Any, Value], only_if: Value | None = None) -> dict[Cell[Any], Any]:
        """What to commit for one step. Where the scalar `only_if` is false, it is what there was before."""

        def chosen(new: Value, old: Value) -> Value:
            return new if only_if is None else where(only_if, new, old)

        changes: dict[Cell[Any], Any] = {}
        for group in self.param_groups:
            options = group._read_options()
            update, names = self._update(options), self._moment_names(options)
            counts = _shared_counts(group) if names else []
            for position, parameter in enumerate(group._parameters):
                weight = value_of(parameter)
                if (gradient := gradients.get(weight.gradient)) is None:
                    continue
                cells = {name: group._moments[name][position]._cell for name in names}
                moments = {name: cell.get() for name, cell in cells.items()}
                wide, step = weight.dtype.wide, None
                if moments:
                    changes[group._steps[position]], step = _counted(counts[position], only_if, wide.real)
                old = cast(detached(weight), wide)
                own = partial(_part_by_part, update) if wide.is_complex else update
                new = chosen(own(old, cast(gradient, wide), moments, step), old)
                changes[parameter._cell] = detached(cast(new, weight.dtype), like=weight)
                for name, cell in cells.items():
                    changes[cell] = detached(chosen(moments[name], cell.get()))
        return changes

    def state_dict(self) -> dict[str, AnyConstant]:
        """A snapshot that `mu.save` can write: PyTorch's nested keys joined by dots, as "state.0.exp_avg"."""
        return _state.snapshot(self.param_groups)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over the options and moments of a `state_dict`, ours or PyTorch's.

        If it does not fit, one `CheckpointError` lists every fault, and nothing changes.
        """
        _state.restore(self, self.param_groups, state)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.param_groups))})"


def _part_by_part(
    update: Update, weight: Value, gradient: Value, moments: dict[str, Value], step: Any
) -> Value:
    """A complex parameter is trained as two real ones."""
    apart = [{name: part(moment) for name, moment in moments.items()} for part in (real, imaginary)]
    new = from_parts(*map(update, parts(weight), parts(gradient), apart, [step] * 2))
    moments.update({name: from_parts(apart[0][name], apart[1][name]) for name in moments})
    return new


def _in_proportion(rate: float, initial: float, leading: float) -> float:
    return rate if initial == leading else rate * (initial / leading)


def _shared_counts(group: ParameterGroup) -> list[Any]:
    """The steps that each parameter has taken. If all are one number, a replay does its arithmetic once."""
    counts = [cell.get() for cell in group._steps]
    if Value not in map(type, counts) and derive(_are_equal, *counts):
        return counts[:1] * len(counts)
    return counts


def _are_equal(*counts: int) -> bool:
    return len(set(counts)) == 1


def _counted(before: Any, only_if: Value | None, dtype: DType) -> tuple[Any, Any]:
    """The count of steps after this one, and this one's number: Values, once a step may be skipped."""
    if type(before) is not Value:
        if only_if is None:
            return (after := before + 1), after
        before = scalar(before, int64)
    step = add(before, 1)
    return detached(step if only_if is None else where(only_if, step, before)), cast(step, dtype)
