"""Primitives that pick and place elements. Each becomes index arithmetic in the kernel that reads it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from mushin_py._dtypes import boolean
from mushin_py._ir import node as ir
from mushin_py._ir.node import Node, Shape
from mushin_py._primitives import elementwise as each
from mushin_py._primitives.sources import Linear, iota, literal
from mushin_py._primitives.structure import all_batched, along, broadcast, reduce_sum, reshape
from mushin_py._tape.value import Value, lowering

#: How many elements to add before and after each axis. A negative number removes them.
Widths: TypeAlias = tuple[tuple[int, int], ...]


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class _Pad(Linear):
    def __call__(self, value: Value, widths: Widths) -> Value:
        """Surround `value` with zeros."""
        return self.bind((value,), widths) if any(map(any, widths)) else value

    def lower(self, parameter: Widths, *nodes: Node) -> Node:
        shape = tuple([size + sum(width) for size, width in zip(nodes[0].shape, parameter, strict=True)])
        return ir.view(
            nodes[0], shape, tuple([along(axis, -width[0]) for axis, width in enumerate(parameter)])
        )

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return self(cotangent, tuple([(-before, -after) for before, after in result.parameter]))

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], ((0, 0), *result.parameter))


pad = _Pad("pad")


def pad_axis(value: Value, axis: int, before: int, after: int) -> Value:
    rank = len(value.shape)
    return pad(value, tuple([(before, after) if other == axis else (0, 0) for other in range(rank)]))


def pad_with(value: Value, widths: Widths, fill: Value | float) -> Value:
    """Surround `value` with `fill`."""
    return each.where(pad(literal(1, boolean, value.shape), widths), pad(value, widths), fill)


def spread(value: Value, axis: int, step: int) -> Value:
    """Put `step - 1` zeros after each element along `axis`."""
    shape = value.shape
    spaced = pad_axis(reshape(value, replaced(shape, axis, shape[axis], 1)), axis + 1, 0, step - 1)
    return reshape(spaced, replaced(shape, axis, shape[axis] * step))


class _Slice(Linear):
    def __call__(self, value: Value, ranges: tuple[range, ...]) -> Value:
        """The elements at `ranges`, one for each axis and all within it."""
        return value if ranges == tuple(map(range, value.shape)) else self.bind((value,), ranges)

    def lower(self, parameter: tuple[range, ...], *nodes: Node) -> Node:
        axes = [along(axis, picked.start, picked.step) for axis, picked in enumerate(parameter)]
        return ir.view(nodes[0], tuple(map(len, parameter)), tuple(axes))

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value | None:
        if 0 in result.shape:
            return None
        widths = []
        for axis, picked in enumerate(result.parameter):
            if picked.step < 0:
                cotangent, picked = slice_axis(cotangent, axis, range(len(picked))[::-1]), picked[::-1]
            if picked.step > 1 and len(picked) > 1:
                cotangent = spread(cotangent, axis, picked.step)
            widths.append((picked.start, result.inputs[0].shape[axis] - picked.start - cotangent.shape[axis]))
        return pad(cotangent, tuple(widths))

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], (range(inputs[0].shape[0]), *result.parameter))


slice_axes = _Slice("slice")


def slice_axis(value: Value, axis: int, picked: range) -> Value:
    numbered = enumerate(value.shape)
    return slice_axes(value, tuple([picked if other == axis else range(size) for other, size in numbered]))


class _Concat(Linear):
    def __call__(self, values: Sequence[Value], axis: int) -> Value:
        starts = tuple(accumulate([value.shape[axis] for value in values], initial=0))
        return self.bind(tuple(values), (axis, starts))

    def lower(self, parameter: tuple[int, Shape], *nodes: Node) -> Node:
        axis = parameter[0]
        # A balanced tree keeps the work near linear, however fusion cuts it.
        parts = [node for node in nodes if node.shape[axis]] or [nodes[0]]
        while len(parts) > 1:
            joined = [
                self._join(parts[start], parts[start + 1], axis) for start in range(0, len(parts) - 1, 2)
            ]
            parts = joined + parts[2 * len(joined) :]
        return parts[0]

    @staticmethod
    def _join(first: Node, second: Node, axis: int) -> Node:
        def placed(node: Node, before: int, after: int) -> Node:
            rank = len(node.shape)
            return pad.lower(
                tuple((before, after) if other == axis else (0, 0) for other in range(rank)), node
            )

        # Selecting, unlike adding, keeps -0.0.
        in_first = placed(ir.literal(1, boolean, first.shape), 0, second.shape[axis])
        return each.where.lower(
            None, in_first, placed(first, 0, second.shape[axis]), placed(second, first.shape[axis], 0)
        )

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        axis, starts = result.parameter
        return slice_axis(cotangent, axis, range(starts[position], starts[position + 1]))

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(all_batched(inputs, batched), result.parameter[0] + 1)


concat = _Concat("concat")


class _ExtractDiagonal(Linear):
    def __call__(self, value: Value, kept: int, dropped: int) -> Value:
        """Drop one axis; the diagonal takes the other's place, with the shorter of the two lengths."""
        return self.bind((value,), (kept, dropped))

    def lower(self, parameter: tuple[int, int], *nodes: Node) -> Node:
        (kept, dropped), shape = parameter, nodes[0].shape
        sources = [kept if axis == dropped else axis for axis in range(len(shape))]
        result = replaced(replaced(shape, kept, min(shape[kept], shape[dropped])), dropped)
        return ir.view(nodes[0], result, tuple([along(axis - (axis > dropped)) for axis in sources]))

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        kept, dropped = result.parameter
        square = embed_diagonal(cotangent, kept - (dropped < kept), dropped)
        sizes = zip(result.inputs[0].shape, square.shape, strict=True)
        return pad(square, tuple([(0, wanted - size) for wanted, size in sizes]))

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], result.parameter[0] + 1, result.parameter[1] + 1)


class _EmbedDiagonal(Linear):
    def __call__(self, value: Value, axis: int, inserted: int) -> Value:
        """Insert an axis as long as `axis` at position `inserted`, with zeros off the diagonal."""
        return self.bind((value,), (axis, inserted))

    def lower(self, parameter: tuple[int, int], *nodes: Node) -> Node:
        (axis, inserted), value = parameter, lowering(nodes[0])
        before, after = value.shape[:inserted], value.shape[inserted:]
        shape = (*before, value.shape[axis], *after)
        on_diagonal = each.equal(iota(shape, axis + (inserted <= axis)), iota(shape, inserted))
        return each.where(on_diagonal, broadcast(reshape(value, (*before, 1, *after)), shape), 0).node

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        axis, inserted = result.parameter
        return extract_diagonal(cotangent, axis + (inserted <= axis), inserted)

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], result.parameter[0] + 1, result.parameter[1] + 1)


extract_diagonal = _ExtractDiagonal("extract_diag")
embed_diagonal = _EmbedDiagonal("embed_diag")


class Window(NamedTuple):
    """`windows` along `axis`, `stride` apart, each of `size` elements that are `dilation` apart."""

    axis: int
    windows: int
    size: int
    stride: int = 1
    dilation: int = 1


class _Slide(Linear):
    def __call__(self, value: Value, window: Window) -> Value:
        """Replace an axis by two: the windows, and the elements of each. What lies past the end is zero."""
        return self.bind((value,), window)

    def lower(self, parameter: Window, *nodes: Node) -> Node:
        axis, count, size, stride, dilation = parameter
        axes = [along(other + (other > axis)) for other in range(len(nodes[0].shape))]
        axes[axis] = (0, ((axis, stride), (axis + 1, dilation)))
        return ir.view(nodes[0], replaced(nodes[0].shape, axis, count, size), tuple(axes))

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        window = result.parameter
        return overlap_add(cotangent, window, result.inputs[0].shape[window.axis])

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], result.parameter._replace(axis=result.parameter.axis + 1))


class _OverlapAdd(Linear):
    def __call__(self, value: Value, window: Window, length: int) -> Value:
        """Add the windows that `slide` gives back into one axis of `length` elements."""
        return self.bind((value,), (window, length))

    def lower(self, parameter: tuple[Window, int], *nodes: Node) -> Node:
        (axis, _, _, stride, dilation), length = parameter
        value = spread(lowering(nodes[0]), axis + 1, dilation)
        # Position stride * q + r gets element stride * j + r of window q - j, for each j: an affine view.
        shape, rank = value.shape, len(value.shape)
        blocks, overlaps = -(-length // stride), -(-shape[axis + 1] // stride)
        axes = [along(other) for other in range(rank)]
        axes[axis], axes[axis + 1] = (0, ((axis, 1), (rank, -1))), (0, ((axis + 1, 1), (rank, stride)))
        terms = ir.view(
            value.node, (*shape[:axis], blocks, stride, *shape[axis + 2 :], overlaps), tuple(axes)
        )
        total = reshape(
            reduce_sum(lowering(terms), (rank,)), (*shape[:axis], blocks * stride, *shape[axis + 2 :])
        )
        return slice_axis(total, axis, range(length)).node

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return slide(cotangent, result.parameter[0])

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        window, length = result.parameter
        return self(inputs[0], window._replace(axis=window.axis + 1), length)


slide = _Slide("slide")
overlap_add = _OverlapAdd("overlap_add")
