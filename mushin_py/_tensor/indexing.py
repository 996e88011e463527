"""`x[...]`, and reading or adding at positions that are themselves tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex, TypeAlias, overload

import numpy as np

from mushin_py import _shapes as shapes
from mushin_py._dtypes import DType, boolean, float32, int64
from mushin_py._errors import DTypeError
from mushin_py._graph.sizes import Shape, varies
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.indexing import check_range, gather, positions, scatter
from mushin_py._ops.movement import Span, slice_axes
from mushin_py._ops.sources import from_array, iota, scalar
from mushin_py._ops.structure import broadcast, permute, replaced, reshape
from mushin_py._tensor import arithmetic
from mushin_py._tensor.base import Array, HasKind, HasValue, Kind, TensorBase, as_sizes, shape_of, value_of
from mushin_py._tensor.intake import array_dtype, as_array, as_dtype
from mushin_py._tensor.masks import true_positions
from mushin_py._tensor.operands import is_tensor, promoted
from mushin_py._tensor.pushing import Result, push, wrap

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant, AnyTensor, AnyVariable, ConstantLike, Operand

Indices: TypeAlias = "AnyTensor | Array | list[int] | list[bool] | list[list[int]] | range"
Index: TypeAlias = "SupportsIndex | slice | EllipsisType | Indices | None"


class Indexing(TensorBase):
    __slots__ = ()

    def __getitem__(self: HasKind[Kind], key: Index | tuple[Index, ...]) -> Kind:
        """NumPy's indexing: integers, slices, `None`, `...`, and integer or boolean tensors or arrays.

        What a boolean tensor picks has a size that depends on its elements, so `jit` and `vmap` refuse it.
        """
        return _indexed(self, key if isinstance(key, tuple) else (key,))

    def __iter__(self: HasKind[Kind]) -> Iterator[Kind]:
        if not shape_of(self):
            raise TypeError("cannot iterate over a tensor with no axes")
        return (_indexed(self, (row,)) for row in range(shape_of(self)[0]))

    def take_along_axis(self: HasKind[Kind], indices: Indices, axis: int = -1) -> Kind:
        """`x[i, indices[i, j]]`, and so on for any rank and `axis`. The other axes broadcast."""
        value, picked = value_of(self), _integers(indices)
        shapes.take_along_axis(value.shape, picked.shape, axis)
        axis = shapes.normalize_axis(value.shape, axis)
        rows = _in_range(picked, value.shape[axis])
        return push("take_along_axis", take_along(value, rows, axis), (value, rows), not is_tensor(self))

    def nonzero(self) -> tuple[AnyConstant, ...]:
        """For each axis, the int64 positions of the non-zero elements. `jit` and `vmap` refuse it."""
        shapes.nonzero(shape_of(self))
        return tuple(map(wrap, true_positions(value_of(self), "`nonzero`")))

    def one_hot(self, num_classes: int, dtype: DType = float32) -> AnyConstant:
        """A new last axis, with 1 at each integer's position and 0 elsewhere.

        An integer that is negative, or not below `num_classes`, is an `IndexError` when the result is read.
        """
        labels, shape = value_of(self), shapes.one_hot(shape_of(self), as_sizes(num_classes))
        if labels.dtype.is_floating:
            raise DTypeError(f"one_hot encodes integers, not {labels.dtype}: use `astype`")
        labels = check_range(labels, 0, shape[-1], "one_hot has no class {} among {stop}")
        hot = each.equal(reshape(labels, (*labels.shape, 1)), iota(shape, len(shape) - 1))
        return push("one_hot", each.cast(hot, as_dtype(dtype)), (labels,))

    if not TYPE_CHECKING:

        def __setitem__(self, key, value):
            raise TypeError(
                "tensors are immutable: `x.at[index].set(value)` gives a new one, as mu.where does"
            )


def _integers(indices: object, or_mask: bool = False) -> Value | Array:
    found = value_of(indices) if isinstance(indices, TensorBase) else as_array(indices)
    # An empty list has no type of its own.
    if not isinstance(indices, TensorBase | np.ndarray) and 0 in found.shape:
        return found
    dtype = found.dtype if isinstance(found, Value) else array_dtype(found)
    if dtype.is_floating:
        raise DTypeError(f"indices are integers, not {dtype}: use `astype`")
    if dtype is boolean and not (or_mask and found.shape):
        raise DTypeError(
            "indices are integers, not bool: only `x[mask]` takes a mask, with axes; use mu.where"
        )
    return found


def _in_range(indices: Value | Array, size: int) -> Value:
    """Positions from 0 to `size`. Those on the host are checked now, and others when they are computed."""
    if isinstance(indices, Value):
        return positions(indices, size)
    if varies(size):
        return positions(from_array(indices, int64), size)
    for extreme in (indices.min(), indices.max()) if indices.size else ():
        if not -size <= int(extreme) < size:
            raise IndexError(f"index {extreme} is out of range for an axis of size {size}")
    return from_array(indices.astype(np.int64) % max(size, 1), int64)


def _entry(entry: Any) -> Any:
    if type(entry) is int or entry is None or entry is ... or isinstance(entry, slice):
        return entry
    if isinstance(entry, int | np.integer) and not isinstance(entry, bool):
        return shapes.whole(entry)  # type: ignore[arg-type]
    return _integers(entry, or_mask=True)


def _outline(entries: Sequence[Any]) -> list[shapes.Index]:
    return [
        shapes.Gather(each.shape, each.dtype.name == "bool") if isinstance(each, Value | np.ndarray) else each
        for each in entries
    ]


def _without_masks(entries: Sequence[Any]) -> Iterator[Any]:
    for entry, outline in zip(entries, _outline(entries), strict=True):
        if not (isinstance(outline, shapes.Gather) and outline.is_mask):
            yield entry
        else:
            yield from true_positions(entry, "`x[mask]`") if isinstance(entry, Value) else entry.nonzero()


class Selection(NamedTuple):
    """What an index picks."""

    #: For each axis.
    spans: tuple[Span, ...]
    #: The positions on the axes that are gathered.
    rows: dict[int, Value]
    #: The axes that a slice keeps, and how many of them stand before the gathered ones in the result.
    sliced: list[int]
    before: int
    shape: Shape


def select(source: Shape, key: Sequence[object]) -> Selection:
    entries = [_entry(entry) for entry in key]
    outline = _outline(entries)
    if any(type(entry) is shapes.Gather and entry.is_mask for entry in outline):
        shapes.mask_axes(source, outline)
        outline = _outline(entries := list(_without_masks(entries)))
    shape = shapes.index(source, outline)
    pickers = iter([entry for entry in entries if isinstance(entry, Value | np.ndarray)])
    spans: list[Span] = []
    rows: dict[int, Value] = {}
    sliced: list[int] = []
    before = None
    for entry in shapes.expand_index(source, outline):
        if entry is None:
            continue
        axis = len(spans)
        size = source[axis]
        if isinstance(entry, slice):
            sliced.append(axis)
            start, length, step = shapes.slice_span(size, entry)
            # With one element or none, a slice may have any start and step, which a kernel need not see.
            spans.append(Span(start if length else 0, length, 1 if length in (0, 1) else step))
            continue
        before = len(sliced) if before is None else before
        if isinstance(entry, shapes.Gather):
            rows[axis] = _in_range(next(pickers), size)
            spans.append(Span(0, size))
        else:
            spans.append(Span(entry + size if entry < 0 else entry, 1))
    return Selection(tuple(spans), rows, sliced, 0 if shapes.gathers_lead(outline) else before or 0, shape)


def _indexed(tensor: HasValue, key: Sequence[object]) -> Result:
    value = value_of(tensor)
    spans, rows, sliced, before, shape = select(value.shape, key)
    result = slice_axes(value, spans)
    if rows:
        result = _gathered(result, rows, sliced, before)
    return push("index", reshape(result, shape), (value, *rows.values()), not is_tensor(tensor))


def _gathered(value: Value, rows: dict[int, Value], sliced: list[int], before: int) -> Value:
    """One gather, from a table whose rows run over all the axes that are not `sliced`."""
    picked = [axis for axis in range(len(value.shape)) if axis not in sliced]
    count = math.prod([value.shape[axis] for axis in picked])
    table = reshape(permute(value, (*picked, *sliced)), (count, *[value.shape[axis] for axis in sliced]))
    flat = flat_positions(list(rows.values()), [value.shape[axis] for axis in rows])
    axes, rank = list(range(len(flat.shape) + len(sliced))), len(flat.shape)
    return permute(gather(table, flat), (*axes[rank : rank + before], *axes[:rank], *axes[rank + before :]))


def flat_positions(coordinates: Sequence[Value], sizes: Sequence[int]) -> Value:
    flat = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        flat = each.add(each.multiply(flat, scalar(size, int64, flat.shape)), coordinate)
    return flat


def _positions_along(source: Shape, rows: Value, axis: int) -> Value:
    """Where in the flattened `source` each of `rows` lies, once the other axes are broadcast."""
    shape = shapes.broadcast(replaced(source, axis, 1), rows.shape)
    axes = [other for other, size in enumerate(source) if other == axis or size != 1]
    coordinates = [broadcast(rows, shape) if other == axis else iota(shape, other) for other in axes]
    return flat_positions(coordinates, [source[other] for other in axes])


def take_along(value: Value, rows: Value, axis: int) -> Value:
    """`take_along_axis`, for int64 positions that are known to be in range."""
    return gather(reshape(value, (math.prod(value.shape),)), _positions_along(value.shape, rows, axis))


@overload
def scatter_add(target: AnyVariable, indices: Indices, updates: Operand, axis: int = 0) -> AnyVariable: ...
@overload
def scatter_add(target: Operand, indices: Indices, updates: AnyVariable, axis: int = 0) -> AnyVariable: ...
@overload
def scatter_add(
    target: ConstantLike, indices: Indices, updates: ConstantLike, axis: int = 0
) -> AnyConstant: ...
@overload
def scatter_add(target: Operand, indices: Indices, updates: Operand, axis: int = 0) -> AnyTensor: ...
def scatter_add(target: Operand, indices: Indices, updates: Operand, axis: int = 0) -> AnyTensor:
    """`target`, with `updates[i, j]` added to `target[indices[i, j], j]`, and so on for any rank and `axis`.

    `indices` has the rank of `target`; it and `updates` broadcast along the other axes. Repeated indices
    accumulate, in the same order on every run.
    """
    (base, added), picked = promoted((target, updates)), _integers(indices)
    shapes.scatter_add(base.shape, picked.shape, added.shape, axis)
    axis = shapes.normalize_axis(base.shape, axis)
    rows = _in_range(picked, base.shape[axis])
    flat = _positions_along(base.shape, rows, axis)
    sums = scatter(broadcast(arithmetic.counted(added), flat.shape), flat, math.prod(base.shape))
    result = arithmetic.add(base, each.cast(reshape(sums, base.shape), base.dtype))
    return push("scatter_add", result, (base, rows, added))
