"""Noticing a running total of Variables, whose tape keeps every batch that went into it."""

from __future__ import annotations

from mushin_py._errors import user_line, warn_at
from mushin_py._graph.node import pending_nodes
from mushin_py._graph.primitive import DATA
from mushin_py._graph.tape import Value, ancestors, tracked_inputs
from mushin_py._ops import sources

#: A long total is looked at whenever so many more bytes have been taken in. Half of that is suspicious.
_BYTES = 256 << 20
#: Fewer terms than this may be the parts of one loss.
_TERMS = 32

_last_look = 0
_warned: set[str] = set()


def note(total: Value) -> None:
    """Two scalars have been added, to give a Variable."""
    global _last_look
    if sources.bytes_taken_in - _last_look < _BYTES or len(sums := ancestors([total], _summands)) < _TERMS:
        return
    _last_look = sources.bytes_taken_in
    tape = ancestors([total], tracked_inputs, sums[0].id)
    constants = [parent.node for value in tape for parent in value.inputs if not parent.tracked]
    # What is older than the total, such as frozen weights, would be there without it.
    kept = sum(
        node.nbytes
        for node in pending_nodes(constants)
        if node.primitive is DATA and node.serial > sums[0].node.serial
    )
    if kept >= _BYTES // 2 and (line := user_line()) not in _warned:
        _warned.add(line)
        warn_at(
            line,
            f"this running total is a Variable, so its tape keeps every batch: {kept >> 20} MiB so far. "
            "Unless you need its gradient, add `loss.freeze()`, or evaluate with `model.freeze()`",
        )


def _summands(value: Value) -> list[Value]:
    operands = value.operation.operands if value.operation else ()
    return [each for each in operands if each.operation and each.operation.name == "add"]
