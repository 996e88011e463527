"""Replaying one of the library's own methods, once an object has called it often enough to pay for that."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

from mushin_py._graph.cells import Stateful
from mushin_py._graph.tape import thread
from mushin_py._jit.decorator import Jitted


class Repeating(Stateful):
    """It keeps its replays in a slot, which neither an inventory nor a copy looks at."""

    __slots__ = ("_replays",)
    #: Until it is hot, the number of calls.
    _replays: int | Jitted

    def __getstate__(self) -> dict[str, object]:
        return vars(self)


Holder = TypeVar("Holder", bound=Repeating)

#: A recording costs about as much as this many plain calls.
_PLAIN_CALLS = 8
#: With more recordings than this, the calls are too unlike one another.
_MOST_RECORDINGS = 8


def replayed_when_hot(method: Callable[[Holder], None]) -> Callable[[Holder], None]:
    """The replays run the very kernels that the plain calls did, so nothing is compiled. A class has one."""

    @functools.wraps(method)
    def call(self: Holder) -> None:
        if thread.scopes:
            return method(self)
        state = getattr(self, "_replays", 0)
        if isinstance(state, int):
            self._replays = state + 1 if state < _PLAIN_CALLS else Jitted(method, None, is_users=False)
        elif state.recordings <= _MOST_RECORDINGS:
            state((self,), {})
            return
        method(self)

    return call
