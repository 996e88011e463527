"""The tracer of a jitted function, which may read and write any state and depend on Python's numbers."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

from mushin_py._errors import JitError, MushinError, ShapeError, user_line
from mushin_py._graph import origins
from mushin_py._graph.cells import Cell, current
from mushin_py._graph.numbers import LiveSymbols, NumberTrace, plain
from mushin_py._graph.tape import Value, thread
from mushin_py._jit.arguments import Inventory
from mushin_py._ops.sources import identity
from mushin_py._tensor import is_leaf
from mushin_py._trace.tracer import StateTracer


def _signature(content: object, varying: bool) -> object:
    """What a Cell's content must have in common with another for one recording to serve both."""
    if type(content) is Value:
        shape = None if varying else content.shape
        return shape, content.dtype, content.tracked, content.tracked and is_leaf(content)
    return type(content) if type(content) in (int, float) else (content,)


class Recorder(StateTracer):
    error = JitError
    replays = True

    def __init__(self, name: str, inventory: Inventory, sizes: Mapping[str, int]) -> None:
        super().__init__(f"the jitted function `{name}`")
        self.numbers = NumberTrace(self)
        self.symbols = LiveSymbols(sizes, self.numbers)
        self._shapes = inventory.shapes
        #: Of each Cell that was read before it was written.
        self.signatures: dict[Cell[Any], object] = {}
        #: Holders that the inventory did not reach, and their keys when the function first touched them.
        self.met: list[tuple[weakref.ref[Any], list[object]]] = []
        self._listed = set(inventory.holders)
        self._beyond: set[Cell[Any]] = set()
        #: Where the function left its own tensors, each with the line that did so.
        self.stores: list[tuple[str, str | None]] = []

    def run(self, function: Callable[[], Any]) -> Any:
        # No `with`: Ctrl-C can strike as `__exit__` is entered, and this thread would then record for ever.
        try:
            self.__enter__()
            thread.sized = self if self.symbols.sizes else None
            with origins.noted():
                return function()
        except ShapeError as error:
            if sizes := [f"{name} was {size}" for name, size in self.symbols.example.items()]:
                error.add_note(
                    f"{' and '.join(sizes)} in this call, but `dynamic_axes` lets each be any size"
                )
            if line := self.numbers.size_fixed_at:
                error.add_note(
                    f"{line} turned a varying size into a plain number: use `x.shape[...]` as it is"
                )
            raise
        finally:
            current.recorder, self.open = None, False
            thread.scopes, thread.keeps_history, thread.sized = [], False, None

    def read(self, cell: Cell[Any]) -> Any:
        if cell.id < self.id and cell not in self.writes and cell not in self.reads:
            content = plain(cell.content)
            self.signatures[cell] = _signature(content, cell in self._shapes)
            self.reads[cell] = self._stand_in_for(content, cell)
        return super().read(cell)

    def _stand_in_for(self, content: object, cell: Cell[Any]) -> object:
        if type(content) is not Value:
            return self.numbers.add(content) if type(content) in (int, float) else content
        if content.scope is not None:
            raise content.scope.escaped()
        sizes = self._shapes.get(cell, content.shape)
        shape = tuple([self.symbols.sizes[size] if isinstance(size, str) else size for size in sizes])
        stand_in = self.stand_in(shape, content.dtype, content.tracked)
        if content.tracked and not is_leaf(content):
            # Its tape goes on outside the function, where a recorded `backward` cannot follow.
            stand_in.gradient = Cell(None)
            self._beyond.add(stand_in.gradient)
            stand_in = identity(stand_in)
        stand_in.gradient = content.gradient
        return stand_in

    def write(self, cell: Cell[Any], content: object) -> None:
        if cell in self._beyond:
            raise JitError(
                f"{user_line()}: inside {self.name}, the tape leads to a Variable that was computed "
                "outside it: compute that inside too, or freeze it, or return the result and differentiate it"
            )
        super().write(cell, content)

    def escaped(self) -> MushinError:
        stores = [f"`{path}` at {line}" if line else f"`{path}`" for path, line in self.stores[:3]]
        where = f". It stores one in {', and in '.join(stores)}" if stores else ""
        where += ". To keep it as state, call `assign` on an nn.Buffer" * bool(stores)
        return self.error(f"{user_line()}: {super().escaped()}{where}")

    def met_beyond(self, inventory: Inventory) -> list[object]:
        """The holders that are still alive, and that this later inventory does not reach either."""
        holders = [reference() for reference, _ in self.met]
        return [holder for holder in holders if holder is not None and id(holder) not in inventory.holders]

    def left_holders_alone(self) -> bool:
        """False if the function itself changed a holder that it met."""
        return all((holder := reference()) is None or _key_of(holder) == key for reference, key in self.met)

    def watch(self, holder: object) -> None:
        if id(holder) not in self._listed:
            inventory = Inventory()
            inventory.visit(holder)
            self._listed.add(id(holder))
            forget = self._listed.discard
            number = id(holder)
            # Weakly, so that what the function makes and drops again is not watched.
            self.met.append((weakref.ref(holder, lambda _: forget(number)), inventory.key))


def _key_of(holder: object) -> list[object]:
    inventory = Inventory()
    inventory.visit(holder)
    return inventory.key
