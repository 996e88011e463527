"""Rules for operations that move elements: reshaping, joining, splitting and diagonals."""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._shapes.axes import (
    better,
    limit_rank,
    normalize_axes,
    normalize_axis,
    product,
    refuse,
    replace,
    require_rank,
    smaller,
)
from mushin_py._shapes.basic import create, differ, require_known, same, whole
from mushin_py._shapes.sizes import Shape, Size


def reshape(shape: Shape, *sizes: Size) -> Shape:
    """One size may be -1, and takes what is left."""
    action = "reshape {} to {}"
    free = -1
    given: Size = 1
    result = []
    for axis, size in enumerate(sizes):
        size = whole(size)
        result.append(size)
        if not size < 0:
            given = given * size
        elif size == -1 and free < 0:
            free = axis
        else:
            raise refuse(action, "only one size may be negative, and it must be -1", shape, sizes)
    total = product(shape)
    if free < 0:
        if differ(total, given):
            raise refuse(action, f"{total} != {given} elements", shape, sizes)
    elif given < 1:
        raise refuse(action, "-1 could be any size beside a 0", shape, sizes)
    elif differ(total % given, 0):
        raise refuse(action, f"{total} elements do not divide by {given}", shape, sizes)
    else:
        result[free] = total // given
    return limit_rank(tuple(result))


def flatten(shape: Shape, start: int = 0, end: int = -1) -> Shape:
    """Axes `start` to `end`, both included, become one. A scalar becomes `[1]`."""
    shape = shape or (1,)
    start, end = normalize_axis(shape, start, "flatten"), normalize_axis(shape, end, "flatten")
    if start > end:
        raise refuse("flatten {}", f"axis {start} comes after axis {end}", shape)
    return (*shape[:start], product(shape[start : end + 1]), *shape[end + 1 :])


def transpose(shape: Shape, a: int = -2, b: int = -1) -> Shape:
    """Two axes swap. The defaults are those of `.T`."""
    a, b = normalize_axis(shape, a, "transpose"), normalize_axis(shape, b, "transpose")
    result = list(shape)
    result[a], result[b] = shape[b], shape[a]
    return tuple(result)


def permutation(shape: Sequence[Size], axes: Sequence[int]) -> tuple[int, ...]:
    """The argument of `permute`, with every axis counted from the front."""
    order = tuple([normalize_axis(shape, axis, "permute") for axis in axes])
    if not len(set(order)) == len(order) == len(shape):
        raise refuse(f"permute {{}} by {tuple(axes)}", f"name each of its {len(shape)} axes once", shape)
    return order


def permute(shape: Shape, *axes: int) -> Shape:
    """Axis `i` of the result is axis `axes[i]`."""
    return tuple([shape[axis] for axis in permutation(shape, axes)])


def _is_one(size: Size) -> bool:
    # Under jit, the order guards a varying size that is not 1, and `differ` one that is.
    return 1 <= size <= 1 and not differ(size, 1)


def squeeze(shape: Shape, axis: int | Sequence[int] | None = None) -> Shape:
    """The given axes, which must have size 1, go. By default all those of size 1 do."""
    if axis is None:
        for size in shape:
            require_known(size)
        return tuple([size for size in shape if not _is_one(size)])
    axes = normalize_axes(shape, axis, "squeeze")
    for position in axes:
        if differ(shape[position], 1):
            raise refuse(f"squeeze axis {position} of {{}}", f"{shape[position]} != 1", shape)
    return tuple([size for position, size in enumerate(shape) if position not in axes])


def unsqueeze(shape: Shape, axis: int) -> Shape:
    """A new axis of size 1, at position `axis` of the result."""
    axis = normalize_axis(shape, axis, "unsqueeze", 1)
    return limit_rank((*shape[:axis], 1, *shape[axis:]))


def broadcast_to(shape: Shape, *sizes: Size) -> Shape:
    """`sizes`, which `shape` must broadcast to."""
    action = "broadcast {} to {}"
    if len(shape) > len(sizes):
        raise refuse(action, f"rank {len(shape)} > rank {len(sizes)}", shape, sizes)
    for have, want in zip(reversed(shape), reversed(sizes), strict=False):
        if have != want and have != 1:
            raise refuse(action, f"{have} != {want}", shape, sizes)
    return create(*sizes)


def flip(shape: Shape, axis: int | Sequence[int] | None = None) -> Shape:
    """The shape is kept."""
    normalize_axes(shape, axis, "flip")
    return shape


def triangle(shape: Shape) -> Shape:
    """`tril` and `triu`, on the last two axes."""
    require_rank(shape, 2, "take a triangle of")
    return shape


def pad(shape: Shape, widths: Sequence[Sequence[Size]], mode: str = "constant") -> Shape:
    """`widths` holds one pair (before, after) for each axis."""
    if len(widths) != len(shape) or any(not isinstance(p, Sequence) or len(p) != 2 for p in widths):
        raise refuse(
            f"pad {{}} by {widths}", f"give a (before, after) pair for each of {len(shape)} axes", shape
        )
    for size, pair in zip(shape, widths, strict=True):
        removed = [width for width in pair if width < 0]
        left = size + sum(map(whole, removed))
        if removed and left < 0:
            raise refuse(f"pad {{}} by {widths}", f"that removes more than {size} elements", shape)
        if mode != "constant" and left < 1 and any(width > 0 for width in pair):
            raise refuse(f"pad {{}} by {widths}", f'"{mode}" needs an element to go on from', shape)
    return tuple([size + whole(pair[0]) + whole(pair[1]) for size, pair in zip(shape, widths, strict=True)])


def chunk(shape: Shape, count: int, axis: int = 0) -> list[Shape]:
    """`count` equal parts."""
    axis = normalize_axis(shape, axis, "chunk")
    if count < 1 or differ(shape[axis] % count, 0):
        reason = f"{shape[axis]} does not divide by {count}"
        raise refuse(f"chunk {{}} into {count} along axis {axis}", reason, shape)
    return [replace(shape, axis, shape[axis] // whole(count))] * count


def split(shape: Shape, sizes: Sequence[Size], axis: int = 0) -> list[Shape]:
    """Parts of the given sizes, which add up to the axis."""
    axis = normalize_axis(shape, axis, "split")
    action = f"split {{}} into {{}} along axis {axis}"
    if not isinstance(sizes, Sequence):
        raise refuse(f"split {{}} by {sizes}", "give a list of sizes, or use chunk for equal parts", shape)
    total: Size = 0
    for size in sizes:
        if size < 0:
            raise refuse(action, f"{size} is negative", shape, sizes)
        total = total + size
    if differ(total, shape[axis]):
        raise refuse(action, f"{shape[axis]} != {total}", shape, sizes)
    return [replace(shape, axis, whole(size)) for size in sizes]


def repeat_interleave(shape: Shape, repeats: Size, axis: int | None = None) -> Shape:
    """Each element `repeats` times along `axis`, or along the flattened tensor."""
    if repeats < 0:
        raise refuse(f"repeat {{}} {repeats} times", f"{repeats} is negative", shape)
    if axis is None:
        return (product(shape) * whole(repeats),)
    axis = normalize_axis(shape, axis, "repeat")
    return replace(shape, axis, shape[axis] * whole(repeats))


def concat(tensors: Sequence[Shape], axis: int = 0) -> Shape:
    """The sizes along `axis` add up, and all others agree."""
    if not tensors:
        raise refuse("concatenate", "there are no tensors")
    first = tensors[0]
    position = normalize_axis(first, axis, "concatenate")
    action = f"concatenate {{}} and {{}} along axis {axis}"
    result = list(first)
    for shape in tensors[1:]:
        if len(shape) != len(first):
            raise refuse(action, f"rank {len(first)} != rank {len(shape)}", first, shape)
        for other, size in enumerate(shape):
            if other == position:
                result[other] = result[other] + size
            elif result[other] != size:
                raise refuse(action, f"{result[other]} != {size}", first, shape)
            else:
                result[other] = better(result[other], size)
    return tuple(result)


def stack(tensors: Sequence[Shape], axis: int = 0) -> Shape:
    """A new axis, at position `axis` of the result, over tensors of one shape."""
    if not tensors:
        raise refuse("stack", "there are no tensors")
    result = tensors[0]
    for shape in tensors[1:]:
        result = same(result, shape, "stack {} and {}")
    axis = normalize_axis(result, axis, "stack", 1)
    return limit_rank((*result[:axis], len(tensors), *result[axis:]))


def diagonal_axes(shape: Sequence[Size], a: int, b: int) -> tuple[int, int]:
    """The two distinct axes of a diagonal, counted from the front."""
    name = "take the diagonal of"
    first, second = normalize_axis(shape, a, name), normalize_axis(shape, b, name)
    if first == second:
        raise refuse(f"{name} {{}} over axes {a} and {b}", "they are the same axis", shape)
    return first, second


def extract_diag(shape: Shape, a: int = 0, b: int = 1) -> Shape:
    """Axis `b` goes, and axis `a` gets the shorter of the two lengths."""
    a, b = diagonal_axes(shape, a, b)
    shape = replace(shape, a, smaller(shape[a], shape[b]))
    return shape[:b] + shape[b + 1 :]


def embed_diag(shape: Shape, a: int = 0, b: int = 1) -> Shape:
    """A new axis as long as axis `a`, at position `b` of the result."""
    name = "embed a diagonal in"
    a, b = normalize_axis(shape, a, name), normalize_axis(shape, b, name, 1)
    return limit_rank((*shape[:b], shape[a], *shape[b:]))


def trace(shape: Shape, a: int = 0, b: int = 1) -> Shape:
    """Both axes go."""
    axes = diagonal_axes(shape, a, b)
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


def pad_to_match(shape: Shape, other: Shape, axis: int) -> Shape:
    """`axis` grows to the length that it has in `other`."""
    position, size = normalize_axis(shape, axis, "pad"), other[normalize_axis(other, axis, "match")]
    if shape[position] > size:
        raise refuse(f"pad {{}} to match {{}} along axis {axis}", f"{shape[position]} > {size}", shape, other)
    return replace(shape, position, size)
