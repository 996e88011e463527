"""What decompositions end in, besides elementwise primitives, reshapes, gathers and sources."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mushin_py._dtypes import DType
from mushin_py._errors import LinAlgError
from mushin_py._graph.primitive import LITERAL, CorePrimitive, JointPrimitive, Type
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value

#: Where one axis of a view's source is read: an offset, and (axis of the view, step) terms.
AxisMap: TypeAlias = tuple[int, tuple[tuple[int, int], ...]]
#: A label for each axis of the left operand, of the right operand and of the result.
Labels: TypeAlias = tuple[Shape, Shape, Shape]

#: What a check's `fault` holds when every index was in range.
NO_FAULT = -(2**63)

VIEW, REDUCE, PRODUCT, CHECK = map(CorePrimitive, ("view", "reduce", "product", "check"))


class Reducer(NamedTuple):
    """The name of an associative elementwise primitive, the literal that it ignores, and the total's type."""

    combine: str
    identity: str
    dtype: DType

    def __repr__(self) -> str:
        return f"{self.combine} from {self.identity}"


def along(axis: int, start: int = 0, step: int = 1) -> AxisMap:
    """Read a source axis along `axis` of the view."""
    return start, ((axis, step),)


def view(source: Value, shape: Shape, axes: Sequence[AxisMap]) -> Value:
    """Read `source` at an affine function of the position. What lies outside it is zero."""
    if 0 in source.shape:
        return LITERAL.apply((), "0", shape, source.dtype)
    return VIEW.apply((source,), tuple(axes), shape, source.dtype)


def reduced(shape: Shape, axes: Shape) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def reduce(source: Value, reducer: Reducer, axes: Shape) -> Value:
    """Combine the elements along `axes`, which keep a length of 1."""
    shape = reduced(source.shape, axes)
    if 0 in source.shape:
        return LITERAL.apply((), reducer.identity, shape, source.dtype)
    return source if shape == source.shape else REDUCE.apply((source,), (reducer, axes), shape, source.dtype)


def contracted(labels: Labels, left: Shape, right: Shape) -> Shape:
    sizes = dict(zip(labels[0] + labels[1], left + right, strict=True))
    return tuple([sizes[label] for label in labels[2]])


#: A CPU streams a matrix of at least this many elements past a few rows of at most this length.
SMALLEST_STREAM, LONGEST_STREAM = 8192, 16384
#: A GPU does the same for at most this many rows, and otherwise gives a work-group about so many results.
GPU_STREAM_ROWS, GPU_TILE = 4, 64 * 64


class Packing(NamedTuple):
    """How a row of `width` weights is kept: each is its level times the scale of its group.

    Eight bits are a signed level. With four, a run of 32 weights takes 16 bytes: their low halves hold the
    first 16 levels, plus 8, and their high halves the rest.
    """

    bits: int
    group: int
    width: int

    @property
    def step(self) -> int:
        """The shortest run of whole bytes and groups."""
        return math.lcm(32, self.group)

    @property
    def padded(self) -> int:
        return -(-self.width // self.step) * self.step


def product(left: Value, right: Value, labels: Labels, total: Reducer) -> Value:
    """Sum the products over the labels that the result lacks.

    There must be something to sum, and only one operand may have the result's last axis longer than 1.
    """
    shape = contracted(labels, left.shape, right.shape)
    if math.prod(left.shape + right.shape) == 0:
        return LITERAL.apply((), "0", shape, left.dtype)
    return PRODUCT.apply((left, right), (labels, total, None), shape, left.dtype)


class BadMatrix(NamedTuple):
    """The message of a check whose fault is minus the row-major position of a matrix in `batch`."""

    #: It has `{}` where the matrix is named.
    text: str
    batch: Shape


def check(source: Value, fault: Value, message: str | BadMatrix) -> Value:
    """`source`, but computing it raises `error_of(message, fault)` unless `fault` is NO_FAULT."""
    return CHECK.apply((source, fault), message, source.shape, source.dtype)


def error_of(message: str | BadMatrix, fault: int) -> Exception:
    if isinstance(message, str):
        return IndexError(message.format(fault))
    item = ", ".join(map(str, np.unravel_index(-fault, message.batch)))
    return LinAlgError(message.text.format(f"the matrix at batch item [{item}]" if item else "the matrix"))


class Routine(NamedTuple):
    """Work over row-major operands that is no loop nest. A back end knows its own by `name`.

    It runs once for each of `items`, and sees each of `sizes` by name.
    """

    name: str
    results: tuple[Type, ...]
    items: int = 1
    sizes: tuple[tuple[str, int], ...] = ()
    #: It takes each operand in a small type or in its wide one, whichever that is stored in.
    widens: bool = False
    #: It takes each operand in whatever layout that has.
    strided: bool = False
    #: For a user's kernel: its source, and what that calls the operands and results.
    source: tuple[str, tuple[str, ...]] | None = None
    #: In place of a kernel: a function of arrays, the operands and the results to fill, run on the host.
    host: Callable[[list[Any], list[Any]], None] | None = None
    #: It only starts work that goes on beside the kernels, and so should run as soon as it can.
    early: bool = False

    def __repr__(self) -> str:
        return ", ".join([self.name, *[f"{name}={size}" for name, size in self.sizes]])


class RoutinePrimitive(JointPrimitive):
    core = True

    def __call__(self, parameter: Routine, *operands: Value) -> list[Value]:
        return self.bind_all(operands, parameter)

    def infer_all(self, parameter: Routine, *inputs: Value) -> Sequence[Type]:
        return parameter.results


routine = RoutinePrimitive("routine")
