"""Telling in a few steps that a call is like an earlier one, so that it needs no inventory.

It compares identities, where a key compares structures. So it may miss, but never finds the wrong recording.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterable
from itertools import chain, islice
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from mushin_py._dtypes import DType, boolean
from mushin_py._graph.cells import Cell, Stateful
from mushin_py._jit.arguments import as_input, is_opaque, snapshot_of
from mushin_py._jit.call import JitCall
from mushin_py._jit.recording import Recording
from mushin_py._jit.snapshots import Fact, Snapshot, are_true, facts_of
from mushin_py._ops.sources import from_array
from mushin_py._tensor import ArrayInput, Constant, Tensor

#: Follows the parts of each container, so that a change in length moves all that comes after.
_END = object()
_kind = attrgetter("__class__", "_cell")
#: Beyond this many, some container is likely a table, which the inventory does not look through.
_MOST_THINGS = 4096
_PARTS: dict[type, Callable[[Any], Iterable[object]]] = {
    tuple: tuple.__iter__,
    list: list.__iter__,
    dict: lambda mapping: chain(mapping, dict.values(mapping)),
}


class Input(NamedTuple):
    """An argument whose elements may differ."""

    at: int
    slot: int
    kind: Any
    shape: Any
    dtype: Any
    #: For an array, our type if that needs no conversion.
    own: DType | None


class Unsuitable(Exception):
    """The call reaches something whose identity says too little."""


class Shortcut:
    def __init__(
        self,
        recording: Recording,
        call: JitCall,
        cells: list[Cell[Any]],
        drop: Callable[[object], object],
    ) -> None:
        """For calls like `call`, which has just matched `recording` and found `cells`.

        It keeps no model or tensor alive: `drop` is called when one that it depends on is freed.
        """
        if recording.edits or (values := call.survey.values()) is None:
            raise Unsuitable
        self.recording, self.sizes, self.context = recording, call.sizes, call.inventory.key[:3]
        self._survey, self._drop = call.survey, drop
        self._cells: list[Any] = list(cells)
        #: The place of each container among the things, and how to list its parts.
        self._containers: list[tuple[int, Callable[[Any], Iterable[object]]]] = []
        self.inputs: list[Input] = []
        self._holders: list[tuple[int, Snapshot]] = []
        #: The places of the tensors that are in no holder, and what all tensors were like.
        self._tensors: list[int] = []
        self._facts: list[Fact] = []
        #: What makes sure that an id is not used again for something else.
        self._watched: list[object] = []
        (arguments, keywords, _), inputs = call.given, call.inputs
        things = self._roots(arguments, keywords, values)
        converted = [*inputs[0], *([_END, inputs[1]] if keywords else []), _END, *inputs[2]]
        given, fixed, surveyed = dict(enumerate(converted)), list[int](), set(call.survey.objects)
        for at, thing in enumerate(things):
            # Containers may hold one another, too.
            if len(things) > _MOST_THINGS:
                raise Unsuitable
            if at in given and given[at] is not thing and not isinstance(thing, dict | list | tuple):
                self._add_input(at, thing, given[at], call)
            elif (parts := _parts_of(thing)) is not None:
                self._containers.append((at, parts))
                # The survey holds only for the dataclass that it has looked at.
                if type(thing) not in _PARTS and id(thing) in surveyed:
                    fixed.append(at)
                if at in given and type(thing) in _PARTS:
                    given.update(enumerate(parts(given[at]), len(things)))
                things += [*islice(parts(thing), _MOST_THINGS), _END, type(thing)]
            else:
                fixed.append(at)
                self._add_fixed(at, thing)
        self._count, self._fixed = len(things), itemgetter(*fixed, -1)
        self._ids = list(map(id, self._fixed(things)))
        self._kinds = self._kinds_of(things)

    def _kinds_of(self, things: list[Any]) -> list[object]:
        return list(map(_kind, map(things.__getitem__, self._tensors)))

    def _roots(self, arguments: tuple[Any, ...], keywords: dict[str, Any], values: list[Any]) -> list[Any]:
        own = [*arguments, _END, keywords] if keywords else arguments
        return [*own, _END, *values, *self.recording.met, _END]

    def _add_input(self, at: int, argument: Any, converted: Any, call: JitCall) -> None:
        if (kind := type(argument)) not in (Constant, ArrayInput, np.ndarray, float):
            raise Unsuitable
        slot = call.inventory.slots[converted if kind is float else converted._cell]
        self._cells[slot] = None
        if kind is float:
            return self.inputs.append(Input(at, slot, kind, None, None, None))
        if (value := converted._cell.content).gradient is not None:
            raise Unsuitable
        dtype = argument.dtype if kind is np.ndarray else value.dtype
        is_same = kind is np.ndarray and value.dtype is not boolean and dtype == value.dtype.numpy
        self.inputs.append(Input(at, slot, kind, value.shape, dtype, value.dtype if is_same else None))

    def _add_fixed(self, at: int, thing: object) -> None:
        if isinstance(thing, Tensor):
            self._tensors.append(at)
            self._facts += facts_of([thing])
            self._watched.append(weakref.ref(thing, self._drop))
        elif isinstance(thing, Stateful):
            if (snapshot := snapshot_of(thing)) is None:
                raise Unsuitable
            self._holders.append((at, snapshot))
            self._facts += snapshot.facts
            self._watched.append(weakref.ref(thing, self._drop))
        elif is_opaque(thing):
            self._watched.append(thing)
        else:
            raise Unsuitable

    def things(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any] | None:
        """The arguments, what the survey hands on and their parts, or None if anything has changed."""
        if (values := self._survey.values()) is None:
            return None
        things = self._roots(arguments, keywords, values)
        try:
            for at, parts in self._containers:
                things += [*parts(thing := things[at]), _END, type(thing)]
        except (TypeError, IndexError):
            return None
        if len(things) != self._count or list(map(id, self._fixed(things))) != self._ids:
            return None
        for at, snapshot in self._holders:
            if not snapshot.is_same(things[at]):
                return None
        return None if self._tensors and self._kinds_of(things) != self._kinds else things

    def cells(self, things: list[Any]) -> list[Cell[Any]] | None:
        """Those for the recording, or None if some tensor is of another type."""
        if not are_true(self._facts):
            return None
        cells = self._cells.copy()
        for at, slot, kind, shape, dtype, own in self.inputs:
            if type(argument := things[at]) is not kind:
                return None
            if kind is float:
                cells[slot] = Cell(argument)
                continue
            if kind is not np.ndarray:
                argument = argument._cell.content
            if argument.shape != shape or argument.dtype != dtype:
                return None
            if kind is np.ndarray:
                cells[slot] = Cell(from_array(argument, own)) if own else as_input(argument)._cell
            elif argument.gradient is None:
                cells[slot] = Cell(argument)
            else:
                return None
        return cells


def _parts_of(thing: Any) -> Callable[[Any], Iterable[object]] | None:
    kind = type(thing)
    if kind in _PARTS:
        return _PARTS[kind]
    if dataclasses.is_dataclass(kind) and not isinstance(thing, Stateful):
        names = [field.name for field in dataclasses.fields(kind)]
        return lambda record: [getattr(record, name, None) for name in names]
    return None
