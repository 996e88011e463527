"""A graph's structure, apart from its data: what is compiled, and the key that it is cached under."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from mushin_py._dtypes import DType
from mushin_py._ir.node import Kind, Node, Shape

#: A node's kind, the positions of its sources, its shape, its type and its argument.
Instruction: TypeAlias = tuple[Kind, tuple[int, ...], Shape, DType, Any]


class Program(NamedTuple):
    instructions: tuple[Instruction, ...]
    #: The positions to store, row-major.
    outputs: tuple[int, ...]
    #: Positions that are wanted later. If one is stored anyway, its buffer is not reused.
    held: tuple[int, ...] = ()
    #: Results with at most this many elements each get a kernel of their own.
    unfused_size: int = 0
    #: It will run many times, which pays for kernels that no other program can share.
    repeats: bool = False


def pending_nodes(outputs: Sequence[Node]) -> list[Node]:
    """`outputs` and all that they are computed from, each after its sources."""
    nodes = list(dict.fromkeys(outputs))
    found = set(nodes)
    for node in nodes:
        for source in node.sources:
            if source not in found:
                found.add(source)
                nodes.append(source)
    # The order of creation is the user's order, which is what keeps few buffers alive at once.
    nodes.sort(key=attrgetter("serial"))
    # An input goes at its first use, so that the structure does not depend on the inputs' ages.
    ordered: dict[Node, None] = {}
    for node in nodes:
        if node.sources:
            for source in node.sources:
                ordered[source] = None
            ordered[node] = None
    return list(ordered | dict.fromkeys(outputs))


def describe(nodes: Sequence[Node], outputs: Sequence[Node]) -> Program:
    position = {node: index for index, node in enumerate(nodes)}.__getitem__
    instructions = [
        (node.kind, tuple(map(position, node.sources)), node.shape, node.dtype, node.argument)
        for node in nodes
    ]
    return Program(tuple(instructions), tuple(map(position, outputs)))
