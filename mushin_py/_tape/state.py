"""State that can be replaced: the values of leaves, gradients, and an optimizer's numbers.

All of it lives in Cells, so that `jit` sees each read and write while it records, and repeats them.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Mapping
from itertools import repeat
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import numpy.typing as npt

from mushin_py._errors import user_line
from mushin_py._runtime.realize import download, realize
from mushin_py._tape import nans
from mushin_py._tape.value import Scope, Value, ids

Content = TypeVar("Content")


class Recorder(Protocol):
    """What `jit` puts in the way of this thread's state while it records."""

    @property
    def scope(self) -> Scope: ...
    def read(self, cell: Cell[Content]) -> Content: ...
    def write(self, cell: Cell[Content], content: Content) -> None: ...
    def watch(self, holder: object) -> None: ...


class _ThreadState(threading.local):
    recorder: Recorder | None = None
    #: A method of a model that is frozen for inference is running, so dropout is off.
    inference = False


current = _ThreadState()


class Stateful:
    """An object whose attributes `jit` looks through, for tensors and Cells, on every call.

    Two with the same type and structure can stand in for each other in a recording.
    """

    __slots__ = ()


class Cell(Generic[Content]):
    """A replaceable Value, Python number or None."""

    __slots__ = ("content", "id")

    def __init__(self, content: Content) -> None:
        self.content = content
        self.id = next(ids)

    def get(self) -> Content:
        recorder = current.recorder
        return self.content if recorder is None else recorder.read(self)

    def __reduce__(self) -> tuple[type[Cell[Content]], tuple[Content]]:
        # A copy needs an id of this process.
        return Cell, (self.content,)


def commit(changes: Mapping[Cell[Any], Any]) -> None:
    """Compute the new contents, then replace them all; if anything fails, replace none.

    A new Value must have no history. One that replaces a leaf's takes over its gradient.
    """
    recorder = current.recorder
    if recorder is not None:
        for cell, content in changes.items():
            if isinstance(content, Value) and content.scope not in (None, recorder.scope):
                raise _unreadable(content)
            recorder.write(cell, content)
        return
    compute([content for content in changes.values() if isinstance(content, Value)])
    if nans.watches:
        nans.check_state(changes.values())
    replace_all(list(changes), list(changes.values()))


def replace_all(cells: list[Cell[Any]], contents: list[Any]) -> None:
    # One call into C, which Ctrl-C cannot interrupt half way.
    deque(map(setattr, cells, repeat("content"), contents), maxlen=0)


def detached(value: Value, like: Value | None = None) -> Value:
    """`value` without its history, ready to `commit`. With `like`, it is a leaf if that one is."""
    if like is None:
        return Value(value.node, False, value.scope)
    return Value(value.node, like.tracked, value.scope, like.gradient)


def compute(values: list[Value]) -> None:
    """Compute what is pending for all of `values` together, which takes one program at most."""
    for value in values:
        if value.scope is not None:
            raise _unreadable(value)
    realize([value.node for value in values])


def read(value: Value) -> npt.NDArray[Any]:
    """The elements, in an array that is the caller's own."""
    recorder = current.recorder
    if recorder is not None:
        raise _unreadable(Value(value.node, scope=recorder.scope))
    compute([value])
    if 0 in value.shape:
        return np.empty(value.shape, value.dtype.numpy)
    return download(value.node)


def _unreadable(value: Value) -> Exception:
    scope = value.scope
    assert scope is not None
    if not scope.open:
        return scope.escaped()
    return scope.error(
        f"{user_line()}: a tensor's value cannot be read or stored inside {scope.name}, which runs the "
        "function on stand-ins: return the tensor, and read it outside"
    )
