"""Reshape, permute, and the pair that transpose to each other: broadcast and sum."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

from mushin_py._dtypes import DType
from mushin_py._ir import node as ir
from mushin_py._ir.node import AxisMap, Formula, Node, Reducer, Shape
from mushin_py._primitives.sources import Linear
from mushin_py._tape.value import Value


def along(axis: int, start: int = 0, step: int = 1) -> AxisMap:
    """Read a source axis along `axis` of the view."""
    return start, ((axis, step),)


def shifted(axes: Shape) -> Shape:
    """The same axes, once a batch axis stands before them."""
    return tuple([axis + 1 for axis in axes])


class _Reshape(Linear):
    def __call__(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self.bind((value,), shape)

    def lower(self, parameter: Shape, *nodes: Node) -> Node:
        return ir.reshape(nodes[0], parameter)

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return self(cotangent, result.inputs[0].shape)

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], (inputs[0].shape[0], *result.shape))


class _Permute(Linear):
    def __call__(self, value: Value, axes: Shape) -> Value:
        return value if axes == tuple(range(len(axes))) else self.bind((value,), axes)

    def lower(self, parameter: Shape, *nodes: Node) -> Node:
        shape = tuple([nodes[0].shape[axis] for axis in parameter])
        return ir.view(nodes[0], shape, _permuted_axes(parameter))

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return self(cotangent, tuple(map(result.parameter.index, range(len(result.shape)))))

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], (0, *shifted(result.parameter)))


@lru_cache(1024)
def _permuted_axes(axes: Shape) -> tuple[AxisMap, ...]:
    return tuple(along(axes.index(axis)) for axis in range(len(axes)))


class _Broadcast(Linear):
    def __call__(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self.bind((value,), shape)

    def lower(self, parameter: Shape, *nodes: Node) -> Node:
        return ir.view(nodes[0], parameter, _broadcast_axes(nodes[0].shape, len(parameter)))

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        source = result.inputs[0].shape
        aligned = (1,) * (len(result.shape) - len(source)) + source
        axes = tuple([axis for axis, size in enumerate(result.shape) if size != aligned[axis]])
        return reshape(reduce_sum(cotangent, axes), source)

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        size, *source = inputs[0].shape
        aligned = (size, *[1] * (len(result.shape) - len(source)), *source)
        return self(reshape(inputs[0], aligned), (size, *result.shape))


@lru_cache(1024)
def _broadcast_axes(source: Shape, rank: int) -> tuple[AxisMap, ...]:
    numbered = enumerate(source, start=rank - len(source))
    return tuple((0, ()) if size == 1 else along(axis) for axis, size in numbered)


@cache
def wrapping(name: str, symbol: str, floating: bool) -> Formula:
    """An arithmetic operator. Signed overflow is undefined in C, so integers go through unsigned ones."""
    return Formula(name, f"$x {symbol} $y" if floating else f"as_$T(as_$U($x) {symbol} as_$U($y))")


def summation(dtype: DType) -> Reducer:
    return Reducer(wrapping("add", "+", dtype.is_floating), ir.number_text(0, dtype))


class _Sum(Linear):
    def __call__(self, value: Value, axes: Shape) -> Value:
        """The sum over `axes`, which keep a length of 1."""
        return self.bind((value,), axes) if axes else value

    def lower(self, parameter: Shape, *nodes: Node) -> Node:
        return ir.reduce(nodes[0], summation(nodes[0].dtype), parameter)

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return broadcast(cotangent, result.inputs[0].shape)

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], shifted(result.parameter))


reshape = _Reshape("reshape")
permute = _Permute("permute")
broadcast = _Broadcast("broadcast")
reduce_sum = _Sum("sum")


def move_axis(value: Value, source: int, destination: int) -> Value:
    axes = [axis for axis in range(len(value.shape)) if axis != source]
    axes.insert(destination, source)
    return permute(value, tuple(axes))


def all_batched(inputs: Sequence[Value], batched: Sequence[bool]) -> tuple[Value, ...]:
    """The inputs of a batching rule, with those that lack the batch axis broadcast along it."""
    size = inputs[list(batched).index(True)].shape[0]
    return tuple(
        value if has_axis else broadcast(value, (size, *value.shape))
        for value, has_axis in zip(inputs, batched, strict=True)
    )
