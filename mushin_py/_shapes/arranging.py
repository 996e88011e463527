"""Rules for repeating, windowing, ranking, counting and drawing."""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._shapes.axes import (
    limit_rank,
    mismatch,
    normalize_axes,
    normalize_axis,
    product,
    refuse,
    replace,
    require_rank,
)
from mushin_py._shapes.basic import broadcast, create, extremum, same, whole
from mushin_py._shapes.movement import broadcast_to
from mushin_py._shapes.sizes import UNKNOWN, Shape, Size


def roll(shape: Shape, shift: Size | Sequence[Size], axis: int | Sequence[int] | None = None) -> Shape:
    """The shape is kept. One shift serves any number of axes, and one axis any number of shifts."""
    for one in axis if isinstance(axis, Sequence) else [axis]:
        normalize_axes(shape, one, "roll")
    counts = {len(each) for each in (shift, axis) if isinstance(each, Sequence)}
    if len(counts - {1}) > 1:
        raise refuse(f"roll {{}} by {shift} along axes {axis}", "give one shift for each axis", shape)
    return shape


def tile(shape: Shape, *repeats: Size) -> Shape:
    """The shorter of the two gets leading ones."""
    if any(count < 0 for count in repeats):
        raise refuse("tile {} by {}", "a count is negative", shape, repeats)
    rank = max(len(shape), len(repeats))
    sizes, counts = ((1,) * (rank - len(each)) + each for each in (shape, repeats))
    return limit_rank(tuple([size * whole(count) for size, count in zip(sizes, counts, strict=True)]))


def unfold(shape: Shape, axis: int, size: Size, step: Size) -> Shape:
    """`axis` counts the windows, and a new last axis runs along each."""
    axis, size, step = normalize_axis(shape, axis, "unfold"), whole(size), whole(step)
    action = f"unfold {{}} along axis {axis} into windows of {size}"
    if size < 0 or step < 1:
        raise refuse(action, f"{size} is negative" if size < 0 else f"the step {step} is not positive", shape)
    if size > shape[axis]:
        raise refuse(action, f"it has {shape[axis]} elements", shape)
    return limit_rank((*replace(shape, axis, (shape[axis] - size) // step + 1), size))


def outer(a: Shape, b: Shape) -> Shape:
    """Both are flattened."""
    return product(a), product(b)


def meshgrid(*tensors: Shape, indexing: str = "xy") -> list[Shape]:
    """An axis for each flattened tensor. With "xy" the first two swap."""
    sizes = [product(shape) for shape in tensors]
    if indexing == "xy":
        sizes[:2] = reversed(sizes[:2])
    return [limit_rank(tuple(sizes))] * len(sizes)


def one_hot(shape: Shape, num_classes: Size) -> Shape:
    """A new last axis."""
    if num_classes < 1:
        raise refuse(f"encode {{}} in {num_classes} classes", "give their number, which is at least 1", shape)
    return create(*shape, num_classes)


def nonzero(shape: Shape) -> list[Shape]:
    """A vector for each axis, whose length depends on the elements."""
    require_rank(shape, 1, "find the non-zero elements of")
    return [(UNKNOWN,)] * len(shape)


def median(shape: Shape, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Shape:
    """There must be elements to choose from."""
    return extremum(shape, axis, keepdims, "take the median of")


def quantile(
    shape: Shape, q: Shape, axis: int | Sequence[int] | None = None, keepdims: bool = False
) -> Shape:
    """The axes of `q` come first."""
    return limit_rank((*q, *extremum(shape, axis, keepdims, "take a quantile of")))


def searchsorted(a: Shape, v: Shape) -> Shape:
    """One sorted vector serves values of any shape. Several need a row of values each."""
    require_rank(a, 1, "search in")
    if len(a) > 1 and (reason := mismatch(a[:-1], v[:-1])):
        raise refuse("search in {} for {}", f"{reason} in the leading axes", a, v)
    return v


def bincount(x: Shape, weights: Shape | None = None, length: Size | None = None) -> Shape:
    """The last axis is counted, into `length` bins or as many as the elements need."""
    require_rank(x, 1, "count the elements of")
    x = x if weights is None else same(x, weights, "count {} with the weights {}")
    return (*x[:-1], UNKNOWN) if length is None else create(*x[:-1], length)


def draws(first: Shape, second: Shape = (), shape: Sequence[Size] | None = None) -> Shape:
    """The parameters of a distribution broadcast with each other, and to `shape` if that is given."""
    joint = broadcast(first, second)
    return joint if shape is None else broadcast_to(joint, *shape)


def dirichlet(concentration: Shape, shape: Sequence[Size] | None = None) -> Shape:
    """`shape` leaves out the last axis."""
    require_rank(concentration, 1, "draw shares with the concentrations")
    return create(*draws(concentration[:-1], (), shape), concentration[-1])
