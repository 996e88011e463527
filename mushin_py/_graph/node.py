"""A node of the graph: a primitive, its inputs and its parameter."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from mushin_py._dtypes import DType
from mushin_py._graph.sizes import Shape

if TYPE_CHECKING:
    from mushin_py._graph.primitive import Primitive

#: Bytes of slack after the elements of any data, so that the last vector of a row can be loaded whole.
PADDING = 128

_serials = itertools.count()


class Node:
    """One array. Once it is computed its primitive is `data`, and it lets go of its inputs.

    A primitive with several results has a node of its own, and a `result` node for each.
    """

    __slots__ = (
        "__weakref__", "depth", "dtype", "inputs", "origin", "parameter",
        "payload", "primitive", "seen", "serial", "shape",
    )  # fmt: skip

    def __init__(
        self,
        primitive: Primitive,
        inputs: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        parameter: Any = None,
        payload: Any = None,
    ) -> None:
        self.primitive = primitive
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        #: Hashable, and part of the graph's structure.
        self.parameter = parameter
        #: Not part of the structure: the elements of data, a scalar's number, or weak links to results.
        self.payload = payload
        #: The user's line, if anyone asked.
        self.origin: str | None = None
        self.serial = next(_serials)
        #: How many times it has been computed on the way to something else, without being stored.
        self.seen = 0
        depth = 0
        for parent in inputs:
            if parent.depth > depth:
                depth = parent.depth
        #: The longest chain of pending nodes that ends here.
        self.depth: int = depth + 1 if inputs else 0

    @property
    def kind(self) -> str:
        return self.primitive.kind

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def pending_nodes(outputs: Sequence[Node]) -> list[Node]:
    """`outputs` and all that they are computed from, each after its inputs."""
    nodes = list(dict.fromkeys(outputs))
    found = set(nodes)
    for node in nodes:
        for parent in node.inputs:
            if parent not in found:
                found.add(parent)
                nodes.append(parent)
    # The order of creation is the user's order, which is what keeps few buffers alive at once.
    nodes.sort(key=attrgetter("serial"))
    # Data goes at its first use, so that the structure does not depend on its age.
    ordered: dict[Node, None] = {}
    for node in nodes:
        if node.inputs:
            for parent in node.inputs:
                ordered[parent] = None
            ordered[node] = None
    return list(ordered | dict.fromkeys(outputs))
