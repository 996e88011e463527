"""Repeating, rotating and windowing. All of it becomes index arithmetic in the kernel that reads it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self, TypeVar, overload

from mushin_py import _shapes as shapes
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value
from mushin_py._ops.movement import Window, concat, flip, slice_axis, slide
from mushin_py._ops.structure import broadcast, move_axis, replaced, reshape
from mushin_py._tensor.base import Array, Axes, HasKind, Kind, TensorBase, as_sizes, shape_of, spelled_out
from mushin_py._tensor.operands import as_value, checked_operand
from mushin_py._tensor.pushing import push, push_unary

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyTensor

_Second = TypeVar("_Second", bound=TensorBase)
_Third = TypeVar("_Third", bound=TensorBase)


class Arranging(TensorBase):
    __slots__ = ()

    def roll(self, shift: int | Sequence[int], axis: Axes = None) -> Self:
        """Moved on by `shift` along `axis`, or along the flattened tensor. What falls off comes back in."""
        shape = shapes.roll(shape_of(self), shift := as_sizes(shift), axis)
        source = (math.prod(shape),) if axis is None else shape
        shifts = list(shift) if isinstance(shift, Sequence) else [shift]
        axes = list(axis) if isinstance(axis, Sequence) else [axis or 0]

        if 1 in (len(shifts), len(axes)):
            shifts, axes = shifts * len(axes), axes * len(shifts)

        def rolled(x: Value) -> Value:
            x = reshape(x, source)
            for places, along in zip(shifts, axes, strict=True):
                x = _rolled(x, shapes.whole(places), shapes.normalize_axis(source, along))
            return reshape(x, shape)

        return push_unary("roll", rolled, self)

    def tile(self: HasKind[Kind], *repeats: int | tuple[int, ...]) -> Kind:
        """Copies of the whole tensor, so many along each of the last axes: `[2, 3]` by 2 gives `[2, 6]`."""
        counts = tuple(map(shapes.whole, spelled_out(repeats)))
        shape = shapes.tile(shape_of(self), *counts)

        def tiled(x: Value) -> Value:
            x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
            for axis, count in enumerate(counts, start=len(shape) - len(counts)):
                x = _repeated(x, axis, count)
            return x

        return push_unary("tile", tiled, self)

    def unfold(self: HasKind[Kind], axis: int, size: int, step: int) -> Kind:
        """Windows of `size`, `step` apart. `axis` counts them, and a new last axis runs along each."""
        size, step = map(shapes.whole, as_sizes((size, step)))
        shape = shapes.unfold(shape_of(self), axis, size, step)
        axis = shapes.normalize_axis(shape_of(self), axis)
        window = Window(axis, shape[axis], size, step)
        return push_unary("unfold", lambda x: move_axis(slide(x, window), axis + 1, len(shape) - 1), self)


def _rolled(x: Value, shift: int, axis: int) -> Value:
    size = x.shape[axis]
    if size == 0 or (moved := shift % size) == 0:
        return x
    return concat([slice_axis(x, axis, size - moved, moved), slice_axis(x, axis, 0, size - moved)], axis)


def _repeated(x: Value, axis: int, count: int) -> Value:
    size = x.shape[axis]
    copies = broadcast(reshape(x, replaced(x.shape, axis, 1, size)), replaced(x.shape, axis, count, size))
    return reshape(copies, replaced(x.shape, axis, count * size))


def continued(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    """`x` with more elements at the ends of `axis`, by "edge", "reflect" or "wrap"."""
    size = x.shape[axis]
    if before == 0 and after == 0:
        return x
    if mode == "edge" or size == 1:
        ends = [_repeated(slice_axis(x, axis, at, 1), axis, n) for at, n in ((0, before), (size - 1, after))]
    elif before >= size or after >= size:
        period = x if mode == "wrap" else concat([x, flip(slice_axis(x, axis, 1, size - 2), axis)], axis)
        start, length = -before % period.shape[axis], before + size + after
        return slice_axis(
            _repeated(period, axis, -(-(start + length) // period.shape[axis])), axis, start, length
        )
    elif mode == "wrap":
        ends = [slice_axis(x, axis, size - before, before), slice_axis(x, axis, 0, after)]
    else:
        ends = [slice_axis(x, axis, before, before, -1), slice_axis(x, axis, size - 2, after, -1)]
    return concat([part for part in (ends[0], x, ends[1]) if part.shape[axis] != 0], axis)


# fmt: off
@overload
def meshgrid(  # type: ignore[overload-overlap]
    first: HasKind[Kind], second: HasKind[_Second], /, *, indexing: Literal["xy", "ij"] = "xy"
) -> tuple[Kind, _Second]: ...
@overload
def meshgrid(  # type: ignore[overload-overlap]
    first: HasKind[Kind], second: HasKind[_Second], third: HasKind[_Third], /, *,
    indexing: Literal["xy", "ij"] = "xy",
) -> tuple[Kind, _Second, _Third]: ...
@overload
def meshgrid(*tensors: AnyTensor | Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[AnyTensor, ...]: ...
# fmt: on
def meshgrid(*tensors: object, indexing: Literal["xy", "ij"] = "xy") -> tuple[object, ...]:
    """Each vector, repeated over the grid that all of them span. Each keeps its own kind and type.

    With "ij", PyTorch's default, vector `n` runs along axis `n`. With "xy", NumPy's, the first two swap.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f'indexing is "xy" or "ij", not {indexing!r}')
    values = [as_value(checked_operand(tensor)) for tensor in tensors]
    grids = shapes.meshgrid(*[value.shape for value in values], indexing=indexing)
    axes = list(range(len(values)))
    axes[:2] = reversed(axes[:2]) if indexing == "xy" else axes[:2]
    return tuple(
        [push("meshgrid", _along(*each), each[:1]) for each in zip(values, axes, grids, strict=True)]
    )


def _along(x: Value, axis: int, grid: Shape) -> Value:
    return broadcast(reshape(x, replaced((1,) * len(grid), axis, grid[axis])), grid)
