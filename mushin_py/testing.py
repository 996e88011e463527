"""Checking derivatives against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from mushin_py._dtypes import float64
from mushin_py._errors import DTypeError
from mushin_py._runtime import random
from mushin_py._runtime.state import commit, compute
from mushin_py._tensor import AnyTensor, Array, Constant, Variable, value_of, wrap
from mushin_py._transforms import trees
from mushin_py._transforms.derivatives import jvp, vjp
from mushin_py._transforms.differentiation import floating_result, taken_in

__all__ = ["check_grads"]

_Mode: TypeAlias = Literal["forward", "reverse"]
_Flat: TypeAlias = Callable[[list[AnyTensor]], list[AnyTensor]]


def check_grads(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    order: int = 2,
    *,
    modes: Sequence[_Mode] = ("forward", "reverse"),
    step: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    seed: int = 0,
) -> None:
    """Raise an AssertionError unless the derivatives of `function(*arguments)` match finite differences.

    Every nesting of `modes` is tried, up to `order`, along random directions that `seed` fixes. Floating
    tensors, arrays and floats in `arguments`, which may hold containers, are differentiated in float64.
    The rest are passed as they are. Each evaluation gets the same random draws, so dropout can be checked.
    """
    if not isinstance(arguments, tuple | list):
        raise TypeError("check_grads takes a tuple of arguments: write `check_grads(f, (x,))`")
    if order < 1 or not modes or not set(modes) <= {"forward", "reverse"}:
        raise ValueError("check_grads needs an order of 1 or more, and modes among 'forward' and 'reverse'")
    leaves = trees.leaves(arguments)
    floating = [at for at, leaf in enumerate(leaves) if _is_floating(leaf)]
    if not floating:
        raise ValueError("check_grads has nothing to differentiate: no argument is floating")
    if any(taken_in(leaves[at], "check_grads").dtype.is_complex for at in floating):
        raise DTypeError(
            "check_grads takes no complex argument: pass its parts, and join them as `x + 1j * y`"
        )
    first_draw = random.draws.get()

    def flat(values: list[AnyTensor]) -> list[AnyTensor]:
        commit({random.draws: first_draw})
        new = dict(zip(floating, values, strict=True))
        given = trees.rebuild(arguments, [new.get(at, leaf) for at, leaf in enumerate(leaves)])
        results = [wrap(floating_result(leaf, "check_grads")) for leaf in trees.leaves(function(*given))]
        if not results or any(result.dtype is not float64 for result in results):
            raise DTypeError(
                "check_grads needs float64 results from float64 arguments: float32 is too coarse"
            )
        return list(results)

    point = [Constant(leaves[at], float64).numpy() for at in floating]
    places = _places(arguments)
    checker = _Checker(point, [places[at] for at in floating], modes, step, np.random.default_rng(seed))
    trials = list(checker.trials(flat, order, ()))
    # Together, since each separate read could compile a program.
    compute([value_of(x) for trial in trials for x in (*trial.above, *trial.below, *trial.derivatives)])
    for trial in sorted(trials, key=lambda trial: len(trial.nesting)):
        trial.judge(step, rtol, atol)


def _is_floating(leaf: object) -> bool:
    is_data = isinstance(leaf, float) or hasattr(leaf, "__array__")
    return is_data and taken_in(leaf, "check_grads").dtype.is_floating


def _places(tree: Any, place: str = "arguments") -> list[str]:
    """How to get at each leaf, in Python."""
    if not isinstance(tree, dict | tuple | list):
        return [] if tree is None else [place]
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [found for key, branch in branches for found in _places(branch, f"{place}[{key!r}]")]


def _tensors(arrays: Sequence[Array]) -> list[AnyTensor]:
    return [Constant(array, float64) for array in arrays]


class _Trial(NamedTuple):
    """One derivative along one direction, and the function a step to either side."""

    #: The modes, outermost first.
    nesting: tuple[_Mode, ...]
    place: str
    direction: list[Array]
    above: list[AnyTensor]
    below: list[AnyTensor]
    #: The tangents of the results or, in reverse mode, the gradients that `weights` give the arguments.
    derivatives: list[AnyTensor]
    weights: list[Array]

    def judge(self, step: float, rtol: float, atol: float) -> None:
        above, below, actual = map(_joined, (self.above, self.below, self.derivatives))
        with np.errstate(invalid="ignore", over="ignore"):
            expected = (above - below) / (2 * step)
            # A difference of large values is itself uncertain.
            allowed = atol + rtol * abs(expected) + 8 * np.finfo(np.float64).eps * abs(above) / step
            if self.nesting[0] == "reverse":
                weights = _joined(self.weights)
                actual, expected = actual @ _joined(self.direction), weights @ expected
                allowed = np.linalg.norm(weights * allowed)
            wrong = np.flatnonzero(~(np.isfinite(expected) & (abs(actual - expected) <= allowed)))
        if wrong.size:
            raise AssertionError(
                f"the derivative of order {len(self.nesting)} ({' over '.join(self.nesting)} mode) along "
                f"{self.place} is {np.ravel(actual)[wrong[0]]:.9g}, but finite differences give "
                f"{np.ravel(expected)[wrong[0]]:.9g}"
            )


def _joined(parts: Sequence[Any]) -> Array:
    return np.concatenate([np.asarray(part).ravel() for part in parts])


class _Checker(NamedTuple):
    point: list[Array]
    places: list[str]
    modes: Sequence[_Mode]
    step: float
    generator: np.random.Generator

    def _noise(self, like: Sequence[Any]) -> list[Array]:
        return [self.generator.standard_normal(each.shape) for each in like]

    def _moved(self, direction: list[Array], distance: float) -> list[AnyTensor]:
        return [Variable(x + distance * v, float64) for x, v in zip(self.point, direction, strict=True)]

    def trials(self, function: _Flat, order: int, inner: tuple[_Mode, ...]) -> Iterator[_Trial]:
        """Those of `function`, which is a derivative in the modes `inner`, and of its derivatives."""
        noise, point = self._noise(self.point), _tensors(self.point)
        weights = self._noise(function(self._moved(noise, 0)))

        def derivative(mode: _Mode, direction: list[Array]) -> _Flat:
            if mode == "forward":
                return lambda at: list(jvp(function, (at,), (direction,))[1])
            return lambda at: list(vjp(function, at)[1](weights)[0])

        # The first order tries each argument alone, so that a failure can name it.
        directions = (
            {"all arguments": noise}
            if inner
            else {
                place: [v * (at == chosen) for at, v in enumerate(noise)]
                for chosen, place in enumerate(self.places)
            }
        )
        for place, direction in directions.items():
            above, below = (function(self._moved(direction, side * self.step)) for side in (1, -1))
            for mode in self.modes:
                derivatives = derivative(mode, direction)(point)
                yield _Trial((mode, *inner), place, direction, above, below, derivatives, weights)
        if order > 1:
            for mode in self.modes:
                yield from self.trials(derivative(mode, noise), order - 1, (mode, *inner))
