"""State that can be replaced: the values of leaves, gradients, and an optimizer's numbers.

All of it lives in Cells, so that a tracer can see each read and write, and repeat them.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import Any, Generic, TypeVar

from mushin_py._dtypes import DType
from mushin_py._graph.tape import Scope, Value, ids

Content = TypeVar("Content")


class StateScope(Scope):
    """A scope that stands between a function and all state."""

    #: Whether the function may do anything to state, and not only assign to Buffers.
    replays = False
    #: Whether nothing that is made inside will ever be computed, so that no elements need exist.
    shapes_only = False

    def read(self, cell: Cell[Content]) -> Content:
        raise NotImplementedError

    def write(self, cell: Cell[Content], content: Content) -> None:
        raise NotImplementedError

    def unknown_size(self) -> int:
        """With `shapes_only`, what stands for a size that depends on elements."""
        raise NotImplementedError

    def watch(self, holder: object) -> None:
        """The function uses this object's attributes."""


class _Current(threading.local):
    #: The innermost one.
    recorder: StateScope | None = None
    #: A method of a model that is frozen for inference is running, so dropout is off.
    inference = False
    #: The half type that products take their operands in.
    autocast: DType | None = None
    #: While a function is differentiated: the new Values of leaves, and what each was assigned from.
    assignments: dict[Value, Value] | None = None


current = _Current()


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


def replacing(cells: list[Cell[Any]], contents: list[Any]) -> Callable[[], object]:
    """What replaces all the contents in one call into C, which Ctrl-C cannot interrupt half way."""
    return partial(deque, map(setattr, cells, repeat("content"), contents), 0)
