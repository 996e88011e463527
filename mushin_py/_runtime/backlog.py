"""A bound on the data that is kept alive only by results which nobody has read yet."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections import Counter
from typing import Any

from mushin_py._backend.opencl import session as sessions
from mushin_py._errors import MushinError
from mushin_py._graph.node import Node, pending_nodes
from mushin_py._graph.primitive import DATA
from mushin_py._graph.tape import thread
from mushin_py._ops import sources
from mushin_py._runtime.realize import realize

#: The pending results are looked at whenever so many more bytes have come into use.
_BYTES = 16 << 20
#: With more pieces of data than this, a result is a running total, whose kernels are not worth fusing.
_FEW_PIECES = 4

#: Tensors that were pending when they were made, oldest first.
_tensors: list[weakref.ref[Any]] = []
_room = 1024
_uploaded = _allocated = 0


def note(tensor: Any) -> None:
    """A Constant has been made, and not computed."""
    global _tensors, _room, _uploaded, _allocated
    _tensors.append(weakref.ref(tensor))
    if len(_tensors) % 3 and sources.bytes_taken_in - _uploaded < _BYTES:
        return
    allocated = sessions.allocated_bytes()
    _allocated = min(_allocated, allocated)
    is_due = sources.bytes_taken_in - _uploaded + allocated - _allocated >= _BYTES and not thread.scopes
    if is_due or len(_tensors) > _room:
        _tensors = [link for link in _tensors if (node := _node_of(link)) and node.inputs]
        _room = 1024 + 2 * len(_tensors)
    if is_due:
        _uploaded = sources.bytes_taken_in
        # The newest is left out: its operands are still in the caller's hands, and more may fuse with it.
        _settle([*filter(None, map(_node_of, _tensors[:-1]))])
        _allocated = sessions.allocated_bytes()


def _node_of(link: weakref.ref[Any]) -> Node | None:
    return None if (tensor := link()) is None else tensor._cell.content.node


def _settle(results: list[Node]) -> None:
    """Compute each of these that is much smaller than what it alone, with the others, keeps alive."""
    nodes = pending_nodes(results)
    readers = Counter([id(parent) for node in nodes for parent in node.inputs])
    counts = list(map(sys.getrefcount, nodes))
    (unheld,) = map(sys.getrefcount, [object()])
    orphans = {
        id(node): node.nbytes
        for node, count in zip(nodes, counts, strict=True)
        if node.primitive is DATA and count == unheld + readers[id(node)]
    }
    del nodes
    for result in results if sum(orphans.values()) >= _BYTES // 8 else ():
        held = [orphans[at] for at in map(id, pending_nodes([result])) if at in orphans]
        if sum(held) > 2 * result.nbytes:
            # A failure belongs to whoever reads it, and will come again then.
            with contextlib.suppress(IndexError, MemoryError, MushinError):
                realize([result], fuse=len(held) <= _FEW_PIECES)
