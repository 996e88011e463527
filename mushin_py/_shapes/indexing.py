"""Rules for `x[...]`, gathering and scattering. They follow NumPy."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import TypeAlias

from mushin_py._errors import ShapeError
from mushin_py._shapes.axes import format_shape, limit_rank, normalize_axis, refuse, replace
from mushin_py._shapes.basic import arange, try_broadcast, whole
from mushin_py._shapes.sizes import UNKNOWN, Shape, Size, Symbolic, terms_of


class BadIndex(ShapeError, IndexError):
    """An index that the shape alone rules out."""


@dataclass(frozen=True, slots=True)
class Gather:
    """Stands for an integer tensor in an index expression, or for a boolean one."""

    shape: Shape
    is_mask: bool = False


Index: TypeAlias = Size | slice | EllipsisType | Gather | None


def _bad(shape: Sequence[Size], reason: str) -> BadIndex:
    return BadIndex(f"cannot index {format_shape(shape)}: {reason}")


def expand_index(shape: Shape, key: Sequence[Index]) -> list[Size | slice | Gather | None]:
    """`key` with one entry for each axis, and its `None`s: `...` and missing axes become full slices."""
    ellipses = [position for position, entry in enumerate(key) if entry is ...]
    used = sum(entry is not None for entry in key) - len(ellipses)
    if len(ellipses) > 1:
        raise _bad(shape, "`...` may appear only once")
    if used > len(shape):
        raise _bad(shape, f"{used} indices for {len(shape)} axes")
    entries: list[Size | slice | Gather | None] = [e for e in key if not isinstance(e, EllipsisType)]
    position = ellipses[0] if ellipses else len(entries)
    entries[position:position] = [slice(None)] * (len(shape) - used)
    return entries


def mask_axes(shape: Shape, key: Sequence[Index]) -> list[Index]:
    """`key` with a vector of positions for each axis of a mask, which must have the sizes that it covers."""
    entries: list[Index] = []
    sizes: dict[int, Size] = {}
    for entry in key:
        if isinstance(entry, Gather) and entry.is_mask:
            sizes |= dict(enumerate(entry.shape, start=len(entries)))
            entries += [Gather((UNKNOWN,))] * len(entry.shape)
        else:
            entries.append(entry)
    if sizes:
        expand_index(shape, entries)
    for at, size in sizes.items():
        # After `...`, the axes count from the end.
        from_end = any(entry is ... for entry in entries[:at])
        passed = sum(entry is not None for entry in (entries[at:] if from_end else entries[:at]))
        axis = len(shape) - passed if from_end else passed
        if size != shape[axis]:
            raise _bad(shape, f"a mask does not fit axis {axis}: {size} != {shape[axis]}")
    return entries


def gathers_lead(key: Sequence[Index]) -> bool:
    """Whether the gathered axes go first, as when anything parts the tensors and integers of `key`."""
    places = [i for i, e in enumerate(key) if not (e is None or e is ... or isinstance(e, slice))]
    return bool(places) and places[-1] - places[0] >= len(places)


def _falls_short(margin: Size) -> bool:
    return bool(margin.falls_short()) if hasattr(margin, "falls_short") else margin < 0


def slice_span(size: Size, entry: slice) -> tuple[Size, Size, int]:
    """The start, length and step of a slice at run time, where sizes may vary but can always be compared."""
    step = 1 if entry.step is None else operator.index(entry.step)
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def place(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        bound = whole(bound)
        if bound < 0:
            return lowest if _falls_short(bound + size - lowest) else bound + size
        return highest if _falls_short(highest - bound) else bound

    start = place(entry.start, lowest if step > 0 else highest)
    return start, arange(start, place(entry.stop, highest if step > 0 else lowest), step)[0], step


def slice_length(size: Size, entry: slice) -> Size:
    """How many elements a slice takes. A bound that cannot be compared with the size counts as inside.

    A crop such as `[:64]` or `[-64:]` is the exception, since it is often meant to be too long.
    """
    parts = (entry.start, entry.stop, entry.step)
    if entry.step is not None and entry.step == 0:
        raise BadIndex("cannot slice with a step of 0")
    if Symbolic not in map(type, (size, *parts)):
        return slice_span(size, entry)[1]
    step = 1 if entry.step is None else entry.step
    if any(part is UNKNOWN for part in parts) or isinstance(step, Symbolic):
        return UNKNOWN
    lowest: Size = 0 if step > 0 else -1
    highest: Size = size + lowest

    def place(bound: Size | None, default: Size) -> Size:
        if bound is None:
            return default
        if bound < 0 or (isinstance(bound, Symbolic) and all(c < 0 for _, c in bound.terms)):
            bound = bound + size
        return lowest if bound < lowest else highest if bound > highest else bound

    start, stop = (lowest, highest) if step > 0 else (highest, lowest)
    length = arange(place(entry.start, start), place(entry.stop, stop), step)[0]
    is_crop = (entry.start is None or entry.stop is None) and not isinstance(length, Symbolic)
    return UNKNOWN if is_crop and length > max(1, terms_of(size).get((), 0)) else length


def index(shape: Shape, key: Sequence[Index]) -> Shape:
    """`x[key]`, where `key` is always a sequence and holds a `Gather` for each integer tensor."""
    result: list[Size] = []
    gathered: Shape | None = None
    place = None
    axis = 0
    for entry in expand_index(shape, key):
        if entry is None:
            result.append(1)
            continue
        size = shape[axis]
        if isinstance(entry, slice):
            result.append(slice_length(size, entry))
        else:
            place = len(result) if place is None else place
            if isinstance(entry, Gather):
                joined = try_broadcast(gathered or (), entry.shape)
                if isinstance(joined, str):
                    pair = f"{format_shape(gathered or ())} and {format_shape(entry.shape)}"
                    raise _bad(shape, f"the indices {pair} do not broadcast: {joined}")
                gathered = joined
            elif whole(entry) >= size or entry < -size:
                raise _bad(shape, f"index {entry} is out of range for axis {axis}")
        axis += 1
    if gathered is not None:
        place = 0 if gathers_lead(key) else place
        result[place:place] = gathered
    return limit_rank(tuple(result))


def take_along_axis(shape: Shape, indices: Shape, axis: int = -1) -> Shape:
    """The two have one rank, and broadcast on every axis but `axis`, where the indices give the size."""
    action = f"take from {{}} at indices {{}} along axis {axis}"
    axis = normalize_axis(shape, axis, "take from")
    if len(shape) != len(indices):
        raise refuse(action, f"rank {len(shape)} != rank {len(indices)}", shape, indices)
    result = try_broadcast(replace(shape, axis, 1), indices)
    if isinstance(result, str):
        raise refuse(action, result, shape, indices)
    return result


def scatter_add(target: Shape, indices: Shape, updates: Shape, axis: int = 0) -> Shape:
    """The reverse of `take_along_axis`: `updates` broadcasts to the shape of what that would take."""
    action = f"scatter {{}} into {{}} at indices {{}} along axis {axis}"
    axis = normalize_axis(target, axis, "scatter into")
    if len(target) != len(indices):
        raise refuse(action, f"rank {len(target)} != rank {len(indices)}", updates, target, indices)
    if len(updates) > len(target):
        raise refuse(action, f"rank {len(updates)} > rank {len(target)}", updates, target, indices)
    taken = replace(target, axis, indices[axis])
    for operand in (indices, updates):
        for have, want in zip(reversed(operand), reversed(taken), strict=False):
            if have != want and have != 1:
                raise refuse(action, f"{have} != {want}", updates, target, indices)
    return target


def update(places: Shape, values: Shape) -> Shape:
    """`values` must broadcast to the `places` that an index picks. As in NumPy, leading ones do not count."""
    for at, have in enumerate(reversed(values), start=1):
        want = places[-at] if at <= len(places) else 1
        if have != want and have != 1:
            reason = f"{have} != {want}" if at <= len(places) else "the values have more axes"
            raise refuse("put {} into the places {}", reason, values, places)
    return places
