"""Taking arguments in, running a function once on the tape, and handing its derivatives back."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from mushin_py import _shapes as shapes
from mushin_py._dtypes import float32
from mushin_py._errors import DTypeError
from mushin_py._graph.tape import Value, opens_scopes
from mushin_py._ops.sources import or_zeros, track
from mushin_py._tensor import Tensor, array_dtype, as_array, as_value, from_numbers, push, value_of, wrap
from mushin_py._tensor.operands import checked, converted, operand_shape
from mushin_py._trace.derivatives import pull_back, push_forward
from mushin_py._trace.evaluation import evaluate
from mushin_py._trace.tracer import Tracer
from mushin_py._transforms import lost, runaway, trees

AnyFunction: TypeAlias = Callable[..., Any]


def wrapping(function: AnyFunction, transformed: AnyFunction) -> AnyFunction:
    """`transformed` under the name of `function`, which jit can find through it."""
    if not callable(function):
        raise TypeError(f"a transform takes a function, not {type(function).__name__}")
    # A model's attributes are not the wrapper's to copy.
    return functools.update_wrapper(transformed, function, updated=())


def taken_in(leaf: Any, name: str) -> Value:
    """A tensor, array or number as a Value. An array keeps its type."""
    if isinstance(leaf, Tensor):
        return value_of(leaf)
    if isinstance(leaf, float | int) and not isinstance(leaf, np.generic):
        return as_value(leaf)
    if type(leaf) is complex:
        return as_value(leaf)
    if not hasattr(leaf, "__array__"):
        raise TypeError(
            f"{name} works on tensors, arrays and numbers, in any tuples, lists and dicts, "
            f"but not on {type(leaf).__name__}. For a model, pass `dict(model.named_parameters())`, and use "
            "`nn.functional_call`"
        )
    array = as_array(leaf)
    return from_numbers(array, array_dtype(array))


def floating_argument(leaf: Any, name: str) -> Value:
    # A Python integer is a number like any other, whereas an array of them is labels or positions.
    value = as_value(leaf, float32) if type(leaf) is int else taken_in(leaf, name)
    if not value.dtype.is_floating:
        raise DTypeError(f"{name} cannot differentiate with respect to {value.dtype}: use a floating type")
    return value


def floating_result(leaf: Any, name: str) -> Value:
    if not isinstance(leaf, Tensor):
        # Its derivative would silently be zero.
        raise TypeError(
            f"{name} needs a function that returns tensors, not {type(leaf).__name__}: "
            "derivatives cannot follow a value through `item`, `math` or NumPy"
        )
    if not leaf.dtype.is_floating:
        raise DTypeError(f"{name} cannot differentiate a result of {leaf.dtype}: it must be floating")
    return value_of(leaf)


def directions(tree: Any, values: Sequence[Value], given: Any, name: str) -> list[Value]:
    """`given` as one tangent or cotangent for each of `values`, which are the leaves of `tree`."""
    found = []
    for value, leaf in zip(values, trees.matching(tree, given, name), strict=True):
        ready = checked(leaf)
        wording = name.replace("{", "{{").replace("}", "}}")
        shapes.same(operand_shape(ready), value.shape, f"use {{}} in {wording} for a tensor of {{}}")
        found.append(converted(ready, value.dtype))
    return found


def positions(argnums: int | Sequence[int], count: int, name: str) -> list[int]:
    """The positions that `argnums` picks out of `count` arguments."""
    numbers = list(argnums) if isinstance(argnums, tuple | list) else [argnums]
    for number in numbers:
        if type(number) is not int:
            raise TypeError(f"argnums must be an integer or a tuple of integers, not {argnums!r}")
        if not -count <= number < count:
            raise TypeError(
                f"{name} differentiates positional argument {number}, but the call has {count} of them"
            )
    picked = [number % count for number in numbers if isinstance(number, int)]
    if len(set(picked)) < len(picked):
        raise ValueError(f"argnums names an argument twice: {argnums!r}")
    return picked


class Differentiation:
    """One call of a function, and the stretch of tape between its arguments and its results."""

    def __init__(
        self, name: str, function: Callable[[Any], Any], argument: Any, has_aux: bool = False
    ) -> None:
        given = [floating_argument(leaf, name) for leaf in trees.leaves(argument)]
        # Fresh identities tell these apart from the same tensors reached in any other way.
        self.sources = [track(value) for value in given]
        self.argument = trees.outline(argument)
        with lost.noting_assignments() as assigned:
            result = runaway.call(function, trees.rebuild(argument, map(wrap, self.sources)), given)
        self.aux: Any = None
        if has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(
                    f"{name} with has_aux=True needs a function that returns (scalar, aux), "
                    f"not {trees.describe(result)}"
                )
            result, self.aux = result
        self.results = [floating_result(leaf, name) for leaf in trees.leaves(result)]
        self.result = trees.outline(result)
        listed = argument if type(argument) is tuple else (argument,)
        several = any(isinstance(each, list | tuple | dict) for each in listed)
        lost.require_derivatives(name, given, self.sources, self.results, assigned, several)

    @classmethod
    def of_call(
        cls,
        name: str,
        function: AnyFunction,
        argnums: Any,
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        has_aux: bool = False,
    ) -> Differentiation:
        """For the argument at `argnums`, or a tuple if that is one."""
        picked = positions(argnums, len(arguments), name)
        several = isinstance(argnums, tuple | list)

        def partial(argument: Any) -> Any:
            new = dict(zip(picked, argument if several else [argument], strict=True))
            return function(*[new.get(at, old) for at, old in enumerate(arguments)], **keywords)

        chosen = tuple([arguments[at] for at in picked])
        return cls(name, partial, chosen if several else chosen[0], has_aux)

    def value(self) -> Any:
        """What the function returned, as Variables."""
        variables = [wrap(value if value.tracked else track(value)) for value in self.results]
        return trees.rebuild(self.result, variables)

    def forward(self, tangents: Any, name: str) -> Any:
        given = directions(self.argument, self.sources, tangents, name)
        found = push_forward(dict(zip(self.sources, given, strict=True)), self.results)
        return trees.rebuild(self.result, self._derivatives("jvp", found, self.results))

    @opens_scopes
    def linear_map(self) -> Callable[[Any], Any]:
        """`forward`, traced once into a Function of the tangents."""
        with Tracer("linearize", hoists=True) as tracer:
            tangents = [tracer.stand_in(source.shape, source.dtype) for source in self.sources]
            found = or_zeros(
                push_forward(dict(zip(self.sources, tangents, strict=True)), self.results), self.results
            )
        function, captured, _ = tracer.finish(tangents, found)

        def apply(tangents: Any) -> Any:
            images = evaluate(
                function, [*directions(self.argument, self.sources, tangents, "tangents"), *captured]
            )
            return trees.rebuild(self.result, self._derivatives("jvp", images, self.results))

        return apply

    def backward(self, cotangents: Sequence[Value], label: str) -> Any:
        found = pull_back(zip(self.results, cotangents, strict=True), self.sources)
        return trees.rebuild(self.argument, self._derivatives(label, found, self.sources))

    def _derivatives(self, label: str, found: Sequence[Value | None], like: Sequence[Value]) -> list[Any]:
        return [self.variable(label, derivative) for derivative in or_zeros(found, like)]

    def variable(self, label: str, derivative: Value) -> Any:
        """`derivative` as a Variable, whose tape shows the function's operations and then `label`."""
        operands = [value for value in self.results if value.tracked] or self.sources
        return push(label, track(derivative), operands)
