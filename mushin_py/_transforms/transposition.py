"""Turning a linear function around."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, overload

from mushin_py._autodiff.derivatives import pull_back
from mushin_py._primitives.sources import is_zero, track, zeros_like
from mushin_py._tape.value import Scope, Value, between
from mushin_py._tensor import Array, Scalar, Tensor, Unknown, Variable, push, wrap
from mushin_py._transforms import trees
from mushin_py._transforms.signatures import In, Out
from mushin_py._transforms.tracing import Function, directions, floating_argument, floating_result, wrapping

_NAME = "linear_transpose"


def _require_linear(sources: Sequence[Value], results: Sequence[Value]) -> None:
    path = between(sources, results, tracked_only=False)
    varying = {*sources, *path}
    for value in path:
        assert value.primitive is not None
        if not value.primitive.is_linear(value, [parent in varying for parent in value.inputs]):
            raise ValueError(
                f"{_NAME} needs a linear function, but this one's `{value.primitive.name}` is not linear in "
                "its arguments: use mu.vjp to transpose its derivative at a point"
            )
    if not all(result in varying or is_zero(result) for result in results):
        raise ValueError(f"{_NAME} needs a linear function, but this one returns a constant")


@overload
def linear_transpose(
    function: Callable[[Variable[*In]], Tensor[*Out]], primal: Tensor[*In] | Array | Scalar, /
) -> Callable[[Tensor[*Out] | Array | Scalar], tuple[Variable[*In]]]: ...
@overload
def linear_transpose(function: Function, /, *primals: Any) -> Callable[[Any], tuple[Unknown, ...]]: ...
def linear_transpose(function: Function, /, *primals: Any) -> Function:
    """The transpose of a linear function. Of `primals`, only the shapes and types matter.

    It takes a value shaped like the result, and returns a tuple with an entry for each primal.
    A function that is not linear, as one that adds a constant is not, is a ValueError.
    """
    if not primals:
        raise TypeError(f"{_NAME} needs an example of each argument: write `{_NAME}(f, x)`")
    examples = [floating_argument(leaf, _NAME) for leaf in trees.leaves(primals)]
    with Scope(_NAME) as scope:
        sources = [scope.placeholder(example.shape, example.dtype, tracked=True) for example in examples]
        returned = function(*trees.rebuild(primals, map(wrap, sources)))
    results = [floating_result(leaf, _NAME) for leaf in trees.leaves(returned)]
    _require_linear(sources, results)
    arguments, result = trees.outline(primals), trees.outline(returned)

    def transposed(cotangent: Any) -> Any:
        given = directions(result, results, cotangent, "the cotangent")
        found = pull_back(zip(results, given, strict=True), sources, tracked_only=False)
        shares = [track(share or zeros_like(source)) for share, source in zip(found, sources, strict=True)]
        return trees.rebuild(arguments, [push(_NAME, share, given) for share in shares])

    return wrapping(function, transposed)
