"""`vmap`: a function of one example, run on a whole batch at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, overload

from mushin_py import _shapes as shapes
from mushin_py._autodiff.replay import replay
from mushin_py._errors import ShapeError
from mushin_py._primitives.random import BatchScope
from mushin_py._primitives.sources import iota, track
from mushin_py._primitives.structure import broadcast, move_axis
from mushin_py._tape.value import Value, between
from mushin_py._tensor import AnyConstant, AnyTensor, AnyVariable, Unknown, push, wrap
from mushin_py._transforms import trees
from mushin_py._transforms.tracing import Function, taken_in, wrapping

Axes: TypeAlias = int | Sequence[Any] | dict[Any, Any] | None


def _axis(axis: object, rank: int, name: str, shape: tuple[int, ...]) -> int:
    if type(axis) is not int:
        raise TypeError(f"{name} must hold integers, not {axis!r}")
    if not -rank <= axis < rank:
        raise ShapeError(f"vmap's {name} names axis {axis}, which {shapes.format_shape(shape)} does not have")
    return axis % rank


def _batch_size(batches: Sequence[Value]) -> int:
    sizes = list(dict.fromkeys([batch.shape[0] for batch in batches]))
    if not sizes:
        raise ValueError("vmap has nothing to map over: pass a positional argument whose axis is not None")
    if len(sizes) > 1:
        raise ShapeError(f"cannot map over axes of different lengths: {sizes[0]} != {sizes[1]}")
    return sizes[0]


def _tracked_operands(substitutes: dict[Value, Value], results: Sequence[Value]) -> list[Value]:
    """The Variables that went in, as arguments or by being closed over."""
    path = between(substitutes, results, tracked_only=False)
    inside = set(path)
    read = [*[parent for value in path for parent in value.inputs], *results]
    outside = [substitutes.get(value, value) for value in read if value not in inside]
    return [value for value in dict.fromkeys(outside) if value.tracked]


@overload
def vmap(
    function: Callable[..., AnyVariable], in_axes: Axes = 0, out_axes: int = 0
) -> Callable[..., AnyVariable]: ...
@overload
def vmap(
    function: Callable[..., AnyConstant], in_axes: Axes = 0, out_axes: int = 0
) -> Callable[..., AnyConstant]: ...
@overload
def vmap(
    function: Callable[..., AnyTensor], in_axes: Axes = 0, out_axes: int = 0
) -> Callable[..., AnyTensor]: ...
@overload
def vmap(function: Function, in_axes: Axes = 0, out_axes: Axes = 0) -> Callable[..., Unknown]: ...
def vmap(function: Function, in_axes: Axes = 0, out_axes: Axes = 0) -> Function:
    """`function` for each example of a batch, with the results stacked. It is called only once.

    `in_axes` is the batch's axis in every positional argument, or a tuple with an entry for each: an axis,
    None for an argument that all examples share, or containers of those. Keyword arguments are shared.
    `out_axes` is where the results get the batch's axis. Each example has random draws of its own.
    """

    def mapped(*arguments: Any, **keywords: Any) -> Any:
        leaves = trees.leaves(arguments)
        batches: dict[int, Value] = {}
        for at, axis in enumerate(trees.matching(arguments, in_axes, "in_axes", spread=True)):
            if axis is not None:
                value = taken_in(leaves[at], "vmap")
                batches[at] = move_axis(value, _axis(axis, len(value.shape), "in_axes", value.shape), 0)
        size = _batch_size(list(batches.values()))

        with BatchScope("vmap") as scope:
            substitutes = {scope.position: iota((size,), 0)}
            for at, batch in batches.items():
                example = scope.placeholder(batch.shape[1:], batch.dtype, batch.tracked)
                substitutes[example], leaves[at] = batch, wrap(example)
            returned = function(*trees.rebuild(arguments, leaves), **keywords)
            results = [taken_in(leaf, "vmap") for leaf in trees.leaves(returned)]

        operands = _tracked_operands(substitutes, results)
        axes = trees.matching(returned, out_axes, "out_axes", spread=True)
        stacked = []
        for result, found, axis in zip(results, replay(substitutes, results, batch=True), axes, strict=True):
            whole = found or broadcast(result, (size, *result.shape))
            shapes.limit_rank(whole.shape)
            whole = move_axis(whole, 0, _axis(axis, len(whole.shape), "out_axes", whole.shape))
            # The kind is the one that the function gave, whatever else went in.
            stacked.append(push("vmap", track(whole), operands) if result.tracked else wrap(whole))
        return trees.rebuild(returned, stacked)

    return wrapping(function, mapped)
