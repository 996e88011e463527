"""The nodes of the lazy graph, and the functions that make them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from mushin_py._dtypes import DType, int64

Shape: TypeAlias = tuple[int, ...]
Kind: TypeAlias = Literal[
    "data", "placeholder", "scalar", "literal", "iota", "map", "view", "reshape",
    "reduce", "contract", "gather", "check", "kernel", "result",
]  # fmt: skip

#: Where one axis of a view's source is read: an offset, and (axis of the view, step) terms.
AxisMap: TypeAlias = tuple[int, tuple[tuple[int, int], ...]]
#: A label for each axis of the left operand, of the right operand and of the result.
Labels: TypeAlias = tuple[Shape, Shape, Shape]

#: What a check's `fault` holds when every index was in range.
NO_FAULT = -(2**63)

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Formula:
    """OpenCL C for one element, which must hold for scalars and vectors alike.

    `code` is an expression, or the body of a function if it has a `return`. In it `$x`, `$y` and `$z`
    are the operands, `$T` is the result's type, `$I` and `$U` are the signed and unsigned integer types
    of the same width, and `$N` is the number of lanes, empty for scalars. A boolean is an int, 0 or 1.
    """

    name: str
    code: str
    #: Roughly, in additions. Fusion stores a dear value rather than compute it twice.
    cost: int = 1
    #: One-operand functions that `code` calls, as `name_$T`.
    calls: tuple[Formula, ...] = ()


class Reducer(NamedTuple):
    """An associative formula, and the value that it leaves others unchanged by."""

    formula: Formula
    identity: str


class CustomKernel(NamedTuple):
    """A kernel given as OpenCL C, over row-major operands.

    `body` runs once for each `item` below `items`. It sees its operands, then its results, as pointers
    under `names`, and each of `sizes` as a `long`.
    """

    name: str
    body: str
    names: tuple[str, ...]
    results: tuple[tuple[Shape, DType], ...]
    items: int
    sizes: tuple[tuple[str, int], ...] = ()
    #: The body shares its work out over however many items there are, so a CPU may run fewer.
    elastic: bool = False
    #: A user's source is built alone, so that a mistake in it fails no other kernel.
    foreign: bool = False
    #: In place of a body: a function of flat arrays, the operands and the results to fill, run on the host.
    host: Callable[[list[Any], list[Any]], None] | None = None


class Node:
    """One value. Once it is computed it becomes a `data` node, and lets go of its sources."""

    __slots__ = (
        "argument",
        "depth",
        "dtype",
        "kind",
        "origin",
        "payload",
        "seen",
        "serial",
        "shape",
        "sources",
    )

    def __init__(
        self,
        kind: Kind,
        sources: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        argument: Any = None,
        payload: Any = None,
    ) -> None:
        if 0 in shape:
            # Nothing to compute, and so nothing that could reach the device.
            kind, sources, argument, payload = "literal", (), "0", None
        self.kind: Kind = kind
        self.sources = sources
        self.shape = shape
        self.dtype = dtype
        #: Hashable, and part of the graph's structure. For data, the strides, or None if row-major.
        self.argument = argument
        #: Not part of the structure: the elements of data, or the number in a scalar.
        self.payload = payload
        #: The user's line, if anyone asked.
        self.origin: str | None = None
        self.serial = next(_serials)
        #: How many times it has been computed on the way to something else, without being stored.
        self.seen = 0
        depth = 0
        for source in sources:
            if source.depth > depth:
                depth = source.depth
        #: The longest chain of pending nodes that ends here.
        self.depth: int = depth + 1 if sources else 0

    def become(self, payload: Any, strides: Shape | None) -> None:
        """Turn into data. Python runs no signal handler within one plain assignment."""
        self.sources, self.kind, self.payload, self.argument, self.depth = (), "data", payload, strides, 0


def number_text(number: float, dtype: DType) -> str:
    """A number as text, which unlike a float equals itself when NaN and tells -0.0 from 0.0."""
    return repr(float(number)) if dtype.is_floating else str(int(number))


def literal(number: float, dtype: DType, shape: Shape) -> Node:
    """A number that is written into the kernel's source."""
    return Node("literal", (), shape, dtype, number_text(number, dtype))


def iota(shape: Shape, axis: int, dtype: DType = int64) -> Node:
    """Each element's position along `axis`."""
    return Node("iota", (), shape, dtype, axis)


def view(source: Node, shape: Shape, axes: tuple[AxisMap, ...]) -> Node:
    """Read `source` at an affine function of the position. What lies outside it is zero."""
    if 0 in source.shape:
        return literal(0, source.dtype, shape)
    return Node("view", (source,), shape, source.dtype, axes)


def reshape(source: Node, shape: Shape) -> Node:
    if source.shape == shape:
        return source
    # A copy of the tuple, since another thread may be computing `source`.
    inner = source.sources
    return Node("reshape", inner if inner and source.kind == "reshape" else (source,), shape, source.dtype)


def reduce(source: Node, reducer: Reducer, axes: Shape) -> Node:
    """Combine the elements along `axes`, which keep a length of 1."""
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(source.shape)])
    if 0 in source.shape:
        return Node("literal", (), shape, source.dtype, reducer.identity)
    if shape == source.shape:
        return source
    return Node("reduce", (source,), shape, source.dtype, (reducer, axes))


def contract(left: Node, right: Node, labels: Labels, total: Reducer) -> Node:
    """Sum the products over the labels that the result lacks.

    There must be something to sum, and only one operand may have the result's last axis longer than 1.
    """
    sizes = dict(zip(labels[0] + labels[1], left.shape + right.shape, strict=True))
    shape = tuple([sizes[label] for label in labels[2]])
    if math.prod(sizes.values()) == 0:
        return literal(0, left.dtype, shape)
    return Node("contract", (left, right), shape, left.dtype, (labels, total))


def gather(source: Node, rows: Node) -> Node:
    """`source[rows]`, for rows that are in range."""
    return Node("gather", (source, rows), rows.shape + source.shape[1:], source.dtype)


def check(source: Node, fault: Node, message: str) -> Node:
    """`source`, but computing it raises `IndexError(message.format(fault))` unless `fault` is NO_FAULT."""
    return Node("check", (source, fault), source.shape, source.dtype, message)


def run_kernel(kernel: CustomKernel, *operands: Node) -> list[Node]:
    call = Node("kernel", operands, (), int64, kernel)
    return [Node("result", (call,), *result, position) for position, result in enumerate(kernel.results)]
