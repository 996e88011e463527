"""Noticing a loop that feeds derivatives back in without freezing them, so that its tape never ends."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from mushin_py._errors import user_line, warn_at
from mushin_py._graph.tape import Value, ancestors, ids, thread, tracked_inputs

#: Every so many calls, look at the tape made since the last look, which adds a fixed share to their cost.
#: A prime, so that each of the calls in a loop has its turn.
_INTERVAL = 997
_SUSPICIOUS = 300
_DERIVATIVES = {"grad", "jvp", "vjp", "jacobian"}

_calls = itertools.count(1)
_last_look = 0
_warned: set[str] = set()


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()


def call(function: Callable[[Any], Any], argument: Any, given: Sequence[Value]) -> Any:
    """`function(argument)`, for a function that is being differentiated at `given`."""
    # Inside another transform a long tape is what was asked for, and it ends with that transform.
    if not _nesting.depth and not thread.scopes and next(_calls) % _INTERVAL == 0:
        _look(given)
    _nesting.depth += 1
    try:
        return function(argument)
    finally:
        _nesting.depth -= 1


def _look(arguments: Sequence[Value]) -> None:
    global _last_look
    recent = ancestors(arguments, tracked_inputs, _last_look)
    _last_look = next(ids)
    operations = [value.operation for value in recent if value.operation is not None]
    # The derivatives from one call share their operands.
    calls = {operation.operands[0] for operation in operations if operation.name in _DERIVATIVES}
    if len(calls) < _SUSPICIOUS or (place := user_line()) in _warned:
        return
    _warned.add(place)
    warn_at(
        place,
        "the tape of this argument holds hundreds of earlier derivatives, and its memory grows with every "
        "step: unless you mean to differentiate through the whole loop, write `x = (x - step).freeze()`",
    )
