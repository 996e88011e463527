"""Operations that rearrange, join and split. None of them copies until a kernel needs the result."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Literal, Self, overload

from mushin_py import _shapes as shapes
from mushin_py._dtypes import int64
from mushin_py._errors import DTypeError
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops import movement
from mushin_py._ops.movement import embed_diagonal, extract_diagonal, slice_axis
from mushin_py._ops.sources import iota
from mushin_py._ops.structure import broadcast, permute, reduce_sum, replaced, reshape
from mushin_py._tensor.arithmetic import widened
from mushin_py._tensor.arranging import Arranging, continued
from mushin_py._tensor.base import (
    Array,
    Axes,
    HasKind,
    HasValue,
    Kind,
    Scalar,
    TensorBase,
    as_sizes,
    shape_of,
    spelled_out,
)
from mushin_py._tensor.intake import as_number, from_number
from mushin_py._tensor.operands import checked_operand, operand_shape, promoted
from mushin_py._tensor.pushing import Result, push, push_unary

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant, AnyTensor, AnyVariable, ConstantLike, Operand


class Movement(Arranging):
    __slots__ = ()

    def assert_shape(self: HasKind[Kind], *sizes: int | tuple[int, ...]) -> Kind:
        """This very tensor, if its shape is `sizes`, which mypy then takes it to be."""
        shapes.assert_shape(shape_of(self), *spelled_out(sizes))
        return self  # type: ignore[return-value]

    def reshape(self: HasKind[Kind], *sizes: int | tuple[int, ...]) -> Kind:
        """The same elements, in row-major order, in another shape. One size may be -1."""
        return push_unary("reshape", reshape, self, shapes.reshape(shape_of(self), *spelled_out(sizes)))

    def flatten(self: HasKind[Kind], start: int = 0, end: int = -1) -> Kind:
        """Axes `start` to `end`, both included, as one: `[2, 3, 4]` gives `[2, 12]` from 1."""
        return push_unary("flatten", reshape, self, shapes.flatten(shape_of(self), start, end))

    def squeeze(self: HasKind[Kind], axis: Axes = None) -> Kind:
        """Without the given axes, which must have size 1, or without all such axes."""
        return push_unary("squeeze", reshape, self, shapes.squeeze(shape_of(self), axis))

    def unsqueeze(self: HasKind[Kind], axis: int) -> Kind:
        """With a new axis of size 1, at position `axis` of the result."""
        return push_unary("unsqueeze", reshape, self, shapes.unsqueeze(shape_of(self), axis))

    def transpose(self: HasKind[Kind], a: int = -2, b: int = -1) -> Kind:
        """With axes `a` and `b` swapped."""
        return _transposed(self, a, b)

    @property
    def T(self: HasKind[Kind]) -> Kind:
        """With the last two axes swapped."""
        return _transposed(self, -2, -1)

    def permute(self: HasKind[Kind], *axes: int | tuple[int, ...]) -> Kind:
        """With axis `axes[i]` as axis `i`."""
        return push_unary("permute", permute, self, shapes.permutation(shape_of(self), spelled_out(axes)))

    def broadcast_to(self: HasKind[Kind], *sizes: int | tuple[int, ...]) -> Kind:
        """Repeated along new leading axes, and along those of size 1, to the shape `sizes`."""
        shape = shapes.broadcast_to(shape_of(self), *spelled_out(sizes))
        return push_unary("broadcast_to", broadcast, self, shape)

    def flip(self, axis: Axes = None) -> Self:
        """In reverse order along the given axes, or along all."""
        axes = shapes.normalize_axes(shape_of(self), axis, "flip")
        return push_unary("flip", movement.flip, self, *axes)

    def tril(self, k: int = 0) -> Self:
        """With zeros above the diagonal of the last two axes. `k` moves that diagonal to the right."""
        return push_unary("tril", _triangle, self, each.less_equal, k)

    def triu(self, k: int = 0) -> Self:
        """With zeros below the diagonal of the last two axes. `k` moves that diagonal to the right."""
        return push_unary("triu", _triangle, self, each.greater_equal, k)

    def pad(
        self: HasKind[Kind],
        widths: Sequence[tuple[int, int]],
        value: Scalar = 0,
        mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    ) -> Kind:
        """Surrounded by `value`. `widths` holds a (before, after) pair for each axis, in order.

        In the place of `value`, "reflect" mirrors about the end elements, "edge" repeats them, and "wrap"
        goes on from the other end. A negative width removes elements first.
        """
        if mode not in ("constant", "reflect", "edge", "wrap"):
            raise ValueError(f'mode is "constant", "reflect", "edge" or "wrap", not {mode!r}')
        shape = shapes.pad(shape_of(self), as_sizes(widths), mode)
        pairs = tuple([(shapes.whole(before), shapes.whole(after)) for before, after in widths])
        if mode == "constant":
            return push_unary("pad", _padded, self, pairs, value, shape)
        if as_number(value) != 0:
            raise ValueError(f'`value` is only for the mode "constant", not for "{mode}"')
        return push_unary("pad", _continued, self, pairs, mode)

    def pad_to_match(self: HasKind[Kind], other: AnyTensor | Array, axis: int) -> Kind:
        """With zeros appended along `axis`, up to its length in `other`. Only its shape is used."""
        shape = shapes.pad_to_match(shape_of(self), operand_shape(checked_operand(other)), axis)
        widths = tuple([(0, wanted - size) for wanted, size in zip(shape, shape_of(self), strict=True)])
        return push_unary("pad_to_match", movement.pad, self, widths)

    def chunk(self: HasKind[Kind], count: int, axis: int = 0) -> tuple[Kind, ...]:
        """`count` equal parts along `axis`."""
        return _parts("chunk", self, shapes.chunk(shape_of(self), count, axis), axis)

    def split(self: HasKind[Kind], sizes: Sequence[int], axis: int = 0) -> tuple[Kind, ...]:
        """Parts of the given sizes along `axis`, which they must add up to."""
        return _parts("split", self, shapes.split(shape_of(self), as_sizes(sizes), axis), axis)

    def repeat_interleave(self: HasKind[Kind], repeats: int, axis: int | None = None) -> Kind:
        """Each element `repeats` times in a row, along `axis` or along the flattened tensor."""
        source, repeats = shape_of(self), shapes.whole(repeats)
        shape = shapes.repeat_interleave(source, repeats, axis)
        after = len(source) if axis is None else shapes.normalize_axis(source, axis) + 1
        single, repeated = ((*source[:after], size, *source[after:]) for size in (1, repeats))
        return push_unary(
            "repeat_interleave", lambda x: reshape(broadcast(reshape(x, single), repeated), shape), self
        )

    def extract_diag(self: HasKind[Kind], a: int = 0, b: int = 1) -> Kind:
        """The diagonal over two axes. It takes the place of `a`, with the shorter length, and `b` goes."""
        return push_unary("extract_diag", extract_diagonal, self, *shapes.diagonal_axes(shape_of(self), a, b))

    def embed_diag(self: HasKind[Kind], a: int = 0, b: int = 1) -> Kind:
        """With a new axis as long as `a`, at position `b` of the result, and zeros off their diagonal."""
        shape = shapes.embed_diag(shape_of(self), a, b)
        axes = shapes.normalize_axis(shape_of(self), a), shapes.normalize_axis(shape, b)
        return push_unary("embed_diag", embed_diagonal, self, *axes)

    def trace(self: HasKind[Kind], a: int = 0, b: int = 1) -> Kind:
        """The sum of the diagonal over two axes, which both go."""
        shape = shapes.trace(shape_of(self), a, b)
        first, second = sorted(shapes.diagonal_axes(shape_of(self), a, b))
        return push_unary(
            "trace",
            lambda x: reshape(reduce_sum(widened(extract_diagonal(x, first, second)), (first,)), shape),
            self,
        )


def _transposed(tensor: HasValue, a: int, b: int) -> Result:
    shape = shape_of(tensor)
    a, b = shapes.normalize_axis(shape, a, "transpose"), shapes.normalize_axis(shape, b, "transpose")
    axes = list(range(len(shape)))
    axes[a], axes[b] = b, a
    return push_unary("transpose", permute, tensor, tuple(axes))


def _triangle(x: Value, kept: each.Elementwise, k: int) -> Value:
    rank = len(shapes.triangle(x.shape))
    offset = each.subtract(iota(x.shape, rank - 1), iota(x.shape, rank - 2))
    return each.where(kept(offset, from_number(shapes.whole(k), int64, x.shape)), x, 0)


def _padded(x: Value, widths: movement.Widths, fill: Scalar, shape: Shape) -> Value:
    if type(fill) is int and fill == 0:
        return movement.pad(x, widths)
    number = as_number(fill)
    if number is None or (isinstance(number, float) and not x.dtype.is_floating):
        raise DTypeError(f"cannot pad {x.dtype} with a {fill.__class__.__name__}")
    return movement.pad_with(x, widths, from_number(number, x.dtype, shape))


def _continued(x: Value, widths: movement.Widths, mode: str) -> Value:
    for axis, (before, after) in enumerate(widths):
        start, dropped = max(-before, 0), max(-after, 0)
        x = slice_axis(x, axis, start, x.shape[axis] - start - dropped)
        x = continued(x, axis, before + start, after + dropped, mode)
    return x


def _parts(name: str, tensor: HasKind[Kind], parts: list[Shape], axis: int) -> tuple[Kind, ...]:
    axis = shapes.normalize_axis(shape_of(tensor), axis)
    lengths = [part[axis] for part in parts]
    spans = zip(accumulate(lengths, initial=0), lengths, strict=False)
    return tuple([push_unary(name, slice_axis, tensor, axis, *span) for span in spans])


def _joined(name: str, tensors: Sequence[Operand]) -> list[Value]:
    if isinstance(tensors, TensorBase):
        raise TypeError(f"{name} takes its tensors in one list")
    return promoted(tensors)


@overload
def concat(tensors: Sequence[AnyVariable], axis: int = 0) -> AnyVariable: ...
@overload
def concat(tensors: Sequence[AnyConstant | Array], axis: int = 0) -> AnyConstant: ...
@overload
def concat(tensors: Sequence[AnyTensor | Array], axis: int = 0) -> AnyTensor: ...
def concat(tensors: Sequence[AnyTensor | Array], axis: int = 0) -> AnyTensor:
    """Any number of tensors, end to end along `axis`. Their other sizes must agree."""
    values = _joined("concat", tensors)
    shape = shapes.concat([value.shape for value in values], axis)
    return push("concat", movement.concat(values, shapes.normalize_axis(shape, axis)), values)


@overload
def stack(tensors: Sequence[AnyVariable], axis: int = 0) -> AnyVariable: ...
@overload
def stack(tensors: Sequence[ConstantLike], axis: int = 0) -> AnyConstant: ...
@overload
def stack(tensors: Sequence[Operand], axis: int = 0) -> AnyTensor: ...
def stack(tensors: Sequence[Operand], axis: int = 0) -> AnyTensor:
    """Tensors of one shape, side by side along a new axis at position `axis` of the result."""
    values = _joined("stack", tensors)
    shape = shapes.stack([value.shape for value in values], axis)
    axis = shapes.normalize_axis(shape, axis)
    layers = [reshape(value, replaced(shape, axis, 1)) for value in values]
    return push("stack", movement.concat(layers, axis), values)
