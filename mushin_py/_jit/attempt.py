"""Running the function once, on stand-ins, and finding out whether a replay would do the same."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mushin_py._errors import JitError
from mushin_py._graph.cells import Cell
from mushin_py._graph.numbers import LiveNumber
from mushin_py._jit.arguments import Inventory, is_tensors
from mushin_py._jit.call import JitCall
from mushin_py._jit.edits import GivenContainers
from mushin_py._jit.foreign import ArrayWatch
from mushin_py._jit.observer import Effect, Observer
from mushin_py._jit.places import is_atom
from mushin_py._jit.recorder import Recorder
from mushin_py._jit.recording import Outcome, Returned
from mushin_py._jit.survey import Survey
from mushin_py._jit.usage import Usage
from mushin_py._tensor import Tensor, value_of
from mushin_py._transforms.trees import leaves, map_leaves, outline


class Attempt:
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        call: JitCall,
        usage: Usage,
        again: Callable[[], Survey],
    ) -> None:
        """`call` has a fresh survey, and `again` gives another."""
        self._name, self._function, self._usage, self._again = name, function, usage, again
        #: Once it has run, with a survey of all that it read.
        self.call = self._first = call
        self.recorder = Recorder(name, call.inventory, call.sizes)
        self.stand_ins = ArrayWatch(usage)
        self._observer = Observer(usage, call.survey, again, self.stand_ins)
        #: What it did that changes the next call.
        self.effects: list[Effect] = []

    def run(self, is_watched: bool) -> Outcome:
        """The library's own methods need not be watched."""
        try:
            results, structure, edits = self.recorder.run(lambda: self._run(is_watched))
        finally:
            self.effects = self._observer.effects(self._is_spare, self._is_stand_in) if is_watched else []
        self.recorder.stores = list(self._observer.stores(self._is_stand_in))
        self.call = self._first.again(self._again())
        appends = list(self._observer.appends())
        return Outcome(results, structure, edits, appends, *self._pinned(results))

    def left_state_alone(self) -> bool:
        """Whether running the function again would be like running it for the first time."""
        inventory = self._first.inventory
        return (
            not self.effects
            and self.recorder.left_holders_alone()
            and inventory.same_as(self._first.again().inventory, self._is_spare)
        )

    def is_repeatable(self, is_watched: bool) -> bool:
        fed = [[slot.path for slot in call.survey.fed] for call in (self._first, self.call)]
        return (self._observer.is_complete or not is_watched) and fed[0] == fed[1] and self.left_state_alone()

    def _is_spare(self, old: Cell[Any], new: Cell[Any]) -> bool:
        """A tensor that it makes and keeps, but does not read back, refuses to be used outside."""
        return new.id > self.recorder.id and old not in self.recorder.reads

    def _is_stand_in(self, thing: object) -> bool:
        scopes = [each._cell.content.scope for each in leaves(thing)] if is_tensors(thing) else []
        return bool(scopes) and all(scope is not None and scope.id >= self.recorder.id for scope in scopes)

    def _run(self, is_watched: bool) -> tuple[list[Any], Any, Any]:
        """Give the leaves and the containers of what it returns, and what it wrote to its arguments."""
        call = self._first
        given = map_leaves(lambda leaf: leaf.get() if type(leaf) is Cell else leaf, call.inputs)
        (arguments, keywords, fed), before, contents = given, leaves(given), GivenContainers(given)
        for at, (leaf, origin) in enumerate(zip(before, call.origins, strict=True)):
            if origin:
                self.stand_ins.add(leaf, origin, is_fed=at >= len(before) - len(leaves(fed)))

        def run() -> Any:
            return self._function(*arguments, **(keywords or {}))

        swaps: list[Any] = list(zip(call.survey.fed, fed, call.given[2], strict=True))
        try:
            for slot, stand_in, _ in swaps:
                slot.write(stand_in)
            returned = self._observer.run(run) if is_watched else run()
        except (AttributeError, TypeError) as error:
            if any(origin and origin.package == "pandas" for origin in call.origins):
                error.add_note("under jit, a pandas argument is a tensor: pass the columns that are needed")
            raise
        finally:
            for slot, stand_in, real in swaps:
                if slot.read() is stand_in:
                    slot.write(real)
        results = leaves(returned)
        self._refuse(results, [leaf for leaf in leaves(given) if isinstance(leaf, Tensor)], before)
        edits, new = contents.edits()
        returned = (returned, new) if edits else returned
        paired = [
            Returned(each, value_of(each)) if isinstance(each, Tensor) else each for each in leaves(returned)
        ]
        return paired, outline(returned), edits

    def _refuse(self, results: list[Any], tensors: list[Any], before: list[Any]) -> None:
        stand_ins, function = self.stand_ins, f"the jitted function `{self._name}`"
        # Nothing tells what `isinstance` is asked about.
        asks_types = self._usage.mentions("isinstance") or self._usage.mentions("type")
        exposed = stand_ins.origins.keys() & map(id, [*results, *(before if asks_types else ())])
        if stand_ins.has_misused_fed or any(stand_ins.origins[each].is_fed for each in exposed):
            raise JitError(
                f"{function} changes Python's state, and computes with NumPy on an array that keeps "
                "changing: do one of the two outside"
            )
        for line, message, is_fatal in stand_ins.differences:
            if is_fatal:
                raise JitError(f"{line}: {function} {message}")
        if not set(map(id, tensors)) <= set(map(id, [*before, *results])):
            raise JitError(
                f"{function} put a tensor into a list or dict that it was given. It only has a copy of "
                "that, so the caller would never see it: return the tensor, or assign it to an nn.Buffer"
            )
        if any(isinstance(leaf, Iterator) for leaf in results):
            raise JitError(f"{function} returned an iterator: return a list")

    def _pinned(self, results: list[Any]) -> tuple[set[Cell[Any]], set[int]]:
        """The Cells and objects that no others can take the place of: a result or a callback holds them."""
        opaque = [
            each
            for each in results
            if type(each) not in (Returned, LiveNumber, np.ndarray) and not is_atom(each)
        ]
        objects = set(self.call.objects() if self._usage.mentions("callback") else ())
        if not opaque:
            return set(), objects
        everything = Usage()
        everything.is_reflective = True
        survey, inventory = Survey(everything, tuple(opaque), ()), Inventory()
        inventory.visit([slot.read() for slot in survey.handed])
        return set(inventory.cells), {*objects, *inventory.holders, *survey.objects}
