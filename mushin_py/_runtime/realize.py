"""Computing pending nodes, and reading the results."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import numpy.typing as npt

from mushin_py._ir.node import Node
from mushin_py._ir.program import Program, describe, pending_nodes
from mushin_py._runtime import profiling
from mushin_py._runtime import session as sessions
from mushin_py._runtime.executable import Executable, Storage
from mushin_py._runtime.memory import padded_copy
from mushin_py._runtime.session import DeviceBuffer, Session

#: A chain of pending nodes is computed when it gets this long, so a loop that reads nothing stays bounded.
MAXIMUM_DEPTH = 1024
#: Such a loop is cut at arbitrary places, and fusing across the cuts would give ever new kernels. So its
#: small values, for which fusion gains little, are computed one by one.
_UNFUSED_IN_LOOPS = 16384
#: The cache of executables holds programs of about this many instructions in all.
_CACHED_INSTRUCTIONS = 100_000

_UNHELD = next(map(sys.getrefcount, [object()]))


class _Executables:
    """The most recently used executables, by the structure of their graphs."""

    def __init__(self) -> None:
        self._cache: dict[tuple[Program, Session], Executable] = {}
        self._used: dict[Executable, tuple[Program, Session]] = {}
        self._instructions = 0

    def get(self, program: Program, session: Session) -> Executable:
        key = (program, session)
        executable = self._cache.get(key)
        if executable is None:
            executable = self._cache[key] = Executable(program, session)
            self._instructions += _weight(program)
        self._used[executable] = self._used.pop(executable, key)
        while self._instructions > _CACHED_INSTRUCTIONS and len(self._used) > 1:
            oldest = self._used.pop(next(iter(self._used)))
            del self._cache[oldest]
            self._instructions -= _weight(oldest[0])
        return executable


def _weight(program: Program) -> int:
    # Even the smallest executable has a plan and buffers of sizes.
    return len(program.instructions) + 100


_executables = _Executables()


def realize(outputs: Sequence[Node], overflow: bool = False, fuse: bool = True) -> None:
    """Make each of `outputs` row-major data, or on an error change nothing. It does not wait for them."""
    with sessions.lock:
        outputs = [
            node
            for node in dict.fromkeys(outputs)
            if (node.kind != "data" or node.argument) and 0 not in node.shape
        ]
        if not outputs:
            return
        session = sessions.current()
        nodes = pending_nodes(outputs)
        program = describe(nodes, [*outputs, *_growing_chains(nodes)])
        looping = overflow or any(type(node.payload) is Storage and node.payload.overflow for node in nodes)
        unfused_size = sys.maxsize if not fuse else _UNFUSED_IN_LOOPS if looping else 0
        executable = _executables.get(
            Program(program.instructions, program.outputs, _held(nodes, program), unfused_size), session
        )
        plan = executable.plan
        payloads = executable.run(
            [on_device(nodes[position], session) for position, _ in plan.inputs],
            [[nodes[position].payload for position in positions] for _, _, positions in plan.scalars],
            [node.origin for node in nodes] if profiling.active else (),
        )
        for (position, _, strides), payload in zip(plan.kept, payloads, strict=True):
            nodes[position].become(payload._replace(overflow=True) if overflow else payload, strides)
        for node in nodes:
            if node.sources:
                node.seen += 1
                node.depth = 1 + max([source.depth for source in node.sources])


def _held(nodes: list[Node], program: Program) -> tuple[int, ...]:
    """The pending nodes that something besides this graph refers to.

    A wrong guess here costs memory or work done twice, and never changes a result.
    """
    inside = Counter(chain.from_iterable([instruction[1] for instruction in program.instructions]))
    references = list(map(sys.getrefcount, nodes))
    return tuple(
        [
            at
            for at, count in enumerate(references)
            if count - inside.get(at, 0) > _UNHELD and nodes[at].sources
        ]
    )


def _growing_chains(nodes: list[Node]) -> list[Node]:
    """Formulas to store at last: `x = x * decay` in a loop would otherwise give a longer kernel each time."""
    chains = [source for node in nodes if node.seen == 1 for source in node.sources if source.seen > 1]
    return [node for node in dict.fromkeys(chains) if node.kind == "map"]


def on_device(node: Node, session: Session) -> DeviceBuffer:
    """The buffer of a data node, which is brought to this device if it is elsewhere."""
    payload = node.payload
    if type(payload) is Storage:
        if payload.session is session:
            return payload.buffer
        payload = padded_copy(_flat(node), node.dtype)
    node.payload = Storage(session, session.upload(payload))
    return node.payload.buffer


def _flat(node: Node) -> npt.NDArray[Any]:
    payload, size = node.payload, math.prod(node.shape)
    if type(payload) is not Storage:
        return np.array(payload[:size])
    if payload.copy is not None:
        return payload.copy.copy()
    sessions.refuse_if_forked()
    array = np.empty(size, node.dtype.numpy)
    payload.session.download(payload.buffer, array).wait()
    return array


def download(node: Node) -> npt.NDArray[Any]:
    """The elements of a node that `realize` has been given, in a new array."""
    return _flat(node).reshape(node.shape)
