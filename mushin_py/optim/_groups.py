"""Parameters that are trained with the same options, and what an optimizer remembers of each."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from mushin_py._errors import JitError
from mushin_py._graph.cells import Cell, Stateful, current
from mushin_py._graph.numbers import derive
from mushin_py._graph.tape import Value
from mushin_py._ops.sources import literal
from mushin_py._runtime.state import commit, read
from mushin_py._tensor import AnyConstant, AnyVariable, Tensor, Variable, is_leaf, wrap

_FLAGS = frozenset({"amsgrad", "centered", "decoupled_weight_decay", "maximize", "nesterov"})
_COUNTS = frozenset({"max_iter", "max_eval"})
_BETAS = ("betas.0", "betas.1")


class Algorithm(Protocol):
    """An optimizer's class, as its groups see it."""

    @property
    def _all_moments(self) -> tuple[str, ...]: ...
    def _moment_names(self, options: Mapping[str, Any]) -> tuple[str, ...]: ...


def checked_count(name: str, steps: Any, least: int) -> int:
    if not isinstance(steps, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {steps!r}")
    if int(steps) < least:
        raise ValueError(f"{name} must be at least {least}, not {steps}")
    return int(steps)


def checked_option(name: str, value: Any) -> float:
    """The value as a Python float, int or bool, if the option can have it."""
    if name in _FLAGS:
        if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
            raise TypeError(f"{name} must be True or False, not {value!r}")
        return bool(value)
    if name in _COUNTS:
        return checked_count(name, value, 0)
    if not isinstance(value, float | numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    number = float(value)
    if name in _BETAS and not 0 <= number < 1:
        raise ValueError(f"betas must be at least 0 and less than 1, not {value}")
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}")
    return number


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """One number under each name, which takes the pair `betas` apart."""
    flat = dict(options)
    if "betas" in flat:
        betas = flat.pop("betas")
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise ValueError(f"betas must be a pair of numbers, not {betas!r}")
        flat.update(zip(_BETAS, betas, strict=True))
    return {name: derive(checked_option, name, value) for name, value in flat.items()}


def distinct_leaves(parameters: Any, skips_frozen: bool = False) -> list[AnyVariable]:
    """Each of the leaf Variables once, in order."""
    if isinstance(parameters, Tensor):
        parameters = [parameters]
    if isinstance(parameters, set | frozenset):
        raise TypeError("parameters must come in the same order in every run: pass a list, not a set")
    if not isinstance(parameters, Iterable) or hasattr(parameters, "parameters"):
        raise TypeError(f"expected parameters, not a {type(parameters).__name__}: pass `model.parameters()`")
    # A list may be older than the freezing of some of its members.
    listed = [each for each in parameters if not (skips_frozen and getattr(each, "_was_leaf", False))]
    for position, parameter in enumerate(listed):
        if not isinstance(parameter, Variable):
            raise TypeError(f"parameter {position} is a {type(parameter).__name__}, and must be a Variable")
        if not is_leaf(parameter._cell.content):
            raise ValueError(
                f"parameter {position} is the result of an operation, so it cannot be trained: "
                "make a leaf of it with `unfreeze()`"
            )
    return list(dict.fromkeys(listed))


def watch(holder: Stateful) -> None:
    """Let jit know of `holder`, which the function may have reached by a way that jit does not follow."""
    if current.recorder is not None:
        current.recorder.watch(holder)


class ParameterGroup(Stateful, Mapping[str, Any]):
    """One of `optimizer.param_groups`: `group["params"]`, and options to read and set, as `group["lr"]`."""

    _holds_parameters = False
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self, algorithm: Algorithm, parameters: list[AnyVariable], options: Mapping[str, Any], name: object
    ) -> None:
        self._algorithm = algorithm
        self._name = name
        self._parameters = tuple(parameters)
        checked = checked_options({**options, "initial_lr": options["lr"]})
        self._options: dict[str, Cell[Any]] = {key: Cell(value) for key, value in checked.items()}
        #: The rate when the first schedule was made.
        self._base_rate: Cell[float] = Cell(checked["lr"])
        #: Integers, or scalar Values once a GradScaler has stepped the parameter.
        self._steps: tuple[Cell[Any], ...] = tuple(Cell(0) for _ in parameters)
        #: By name, a running statistic for each parameter.
        self._moments: dict[str, tuple[AnyConstant, ...]] = {}
        self._provide(algorithm._moment_names(checked))

    def _provide(self, names: Iterable[str]) -> None:
        """Start from zero those of the moments that do not exist yet."""
        for name in names:
            if name not in self._moments:
                # A group that the jitted function made itself is gone afterwards, and needs no recording.
                if current.recorder is not None and self._base_rate.id < current.recorder.id:
                    raise JitError(
                        f"an optimizer cannot begin to keep {name} inside jit: set the option outside"
                    )
                self._moments[name] = self._zeros()

    def _zeros(self) -> tuple[AnyConstant, ...]:
        # In a half type, a running average would stop moving or underflow.
        weights = [parameter._cell.content for parameter in self._parameters]
        return tuple(wrap(literal(0, weight.dtype.wide, weight.shape)) for weight in weights)

    def __getstate__(self) -> dict[str, Any]:
        counts = [
            int(read(cell.content)) if type(cell.content) is Value else cell.content for cell in self._steps
        ]
        return vars(self) | {"_steps": tuple(map(Cell, counts))}

    def _read_options(self) -> dict[str, Any]:
        return {name: cell.get() for name, cell in self._options.items() if name != "initial_lr"}

    def __getitem__(self, key: str) -> Any:
        if key == "params":
            return self._parameters
        if key == "name" and self._name is not None:
            return self._name
        if key == "betas" and _BETAS[0] in self._options:
            return tuple(self._options[name].get() for name in _BETAS)
        return self._options[key].get()

    def __setitem__(self, key: str, value: Any) -> None:
        if key in ("params", "name") or key not in list(self):
            options = ", ".join(name for name in self if name not in ("params", "name"))
            raise KeyError(f"cannot set {key!r}: the options of this group are {options}")
        changes = checked_options({key: value})
        self._provide(self._algorithm._moment_names(self._read_options() | changes))
        commit({self._options[name]: number for name, number in changes.items()})

    def __iter__(self) -> Iterator[str]:
        named = [] if self._name is None else ["name"]
        return iter(dict.fromkeys(["params", *named, *[name.partition(".")[0] for name in self._options]]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        options = ", ".join(f"{key}={value!r}" for key, value in self.items() if key != "params")
        return f"ParameterGroup({len(self._parameters)} parameters, {options})"
