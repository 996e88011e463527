"""What one call reaches: the structure that selects a recording, and the Cells that are its inputs."""

from __future__ import annotations

import dataclasses
import weakref
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, partial
from itertools import islice
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mushin_py._graph.cells import Cell, Stateful
from mushin_py._graph.numbers import LiveNumber, plain
from mushin_py._jit.snapshots import Snapshot
from mushin_py._tensor import ArrayInput, Constant, Tensor, array_dtype, as_array, from_numbers, wrap

_BY_VALUE = (bool, int, str, bytes, range, frozenset, type(None), np.integer, np.bool_)
#: A longer container that does not begin with a tensor is taken for a table, and not looked through.
LONGEST_SEARCH = 256
#: A longer container of floats and arrays is no batch, and is not fed as one.
_LONGEST_BATCH = 16


@cache
def is_array(kind: type) -> bool:
    """NumPy's or another library's, such as a pandas column. Their elements change in place."""
    readable = hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")
    return readable and not issubclass(kind, Tensor | np.generic)


def is_table(container: Any) -> bool:
    items = container.values() if isinstance(container, dict) else container
    return len(container) > LONGEST_SEARCH and not issubclass(type(next(iter(items))), _SEARCHED)


def is_tensors(thing: Any, depth: int = 4) -> bool:
    """Whether it is a tensor, or plain containers with nothing else in them."""
    if (kind := type(thing)) not in (tuple, list, dict):
        return issubclass(kind, Tensor)
    parts = thing.values() if kind is dict else thing
    return bool(depth and parts) and all(is_tensors(part, depth - 1) for part in parts)


def is_feedable(thing: object) -> bool:
    """Whether it can be passed like an argument, and must be for a new one to need no new recording."""
    return _is_data(thing, 3) and not is_tensors(thing)


def _is_data(thing: Any, depth: int) -> bool:
    if (kind := type(thing)) in (tuple, list, dict) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        parts = thing.values() if kind is dict else thing
        return bool(depth) and 0 < len(parts) <= _LONGEST_BATCH and all(_is_data(p, depth - 1) for p in parts)
    if kind is np.ndarray:
        return thing.dtype.kind in "biufc"
    return kind in (float, np.float32, np.float64, Constant) or (kind.__module__, kind.__name__) == (
        "torch",
        "Tensor",
    )


def _is_record(thing: Any) -> bool:
    """Whether it is a number or a list of them, as a counter or a history is. It leads to no tensor."""
    parts = thing if type(thing) in (list, deque) else [thing]
    return all(issubclass(kind, (*_BY_VALUE, float, np.floating)) for kind in set(map(type, parts)))


def as_input(argument: Any) -> Any:
    """One leaf of the arguments, as something that has a Cell if it is an input of each replay.

    A Constant gets a Cell of its own, so that it stays a different input from the same tensor under
    some other name.
    """
    kind: type = type(argument)
    if kind is Constant or kind is ArrayInput:
        return wrap(argument._cell.content, kind is ArrayInput)
    if is_array(kind):
        array = as_array(argument)
        return wrap(from_numbers(array, array_dtype(array)), array=True)
    return Cell(float(argument)) if isinstance(argument, float | np.floating) else argument


class _Walk(NamedTuple):
    """What visiting one holder added to an inventory."""

    root: weakref.ref[Any]
    snapshot: Snapshot
    #: How many Cells and holders there were before, and the numbers of those among them that it met again.
    counts: tuple[int, int]
    earlier: dict[Cell[Any] | int, int]
    key: list[object]
    slots: dict[Cell[Any], int]
    holders: dict[int, int]
    alive: list[object]
    unread: Collection[object]


#: The last walk from each holder that is alive, by its id.
Walks: TypeAlias = dict[int, _Walk]


class Inventory:
    """Two calls with equal keys have the same structure, and their `cells` correspond one to one."""

    def __init__(
        self,
        shapes: Mapping[Cell[Any], tuple[int | str, ...]] = {},
        walks: Walks | None = None,
        sites: Collection[object] = (),
        unread: Collection[object] = (),
    ) -> None:
        """An attribute is left out if its class and name are among the fed `sites`, or the `unread`."""
        self._sites, self._unread = sites, unread
        self._walks = {} if walks is None else walks
        #: For the Cells with varying sizes, which go into the key by name.
        self.shapes = shapes
        self.key: list[object] = []
        self.cells: list[Cell[Any]] = []
        #: The position of each Cell, and of the id of each holder in order of meeting.
        self.slots: dict[Cell[Any], int] = {}
        self.holders: dict[int, int] = {}
        #: What the key names by id, and must outlive it.
        self.alive: list[object] = []
        self._sections: list[tuple[int, str]] = []
        #: While the outermost holder is being visited: what is looked at, and what is met a second time.
        self._snapshot: Snapshot | None = None
        self._met_again: dict[Cell[Any] | int, int] = {}

    def visit_named(self, name: str, thing: object) -> None:
        self._sections.append((len(self.key), name))
        self.visit(thing)

    def changed_since(self, key: tuple[object, ...]) -> str:
        """What differs from an earlier key, in words."""
        pairs = enumerate(zip(key, self.key, strict=False))
        position = next((position for position, (old, new) in pairs if old != new), len(key))
        section = bisect_right(self._sections, position, key=lambda section: section[0])
        if not section:
            return "the shapes, types, integers or other objects among its arguments keep changing"
        return f"`{self._sections[section - 1][1]}` keeps changing"

    def same_as(self, later: Inventory, is_spare: Callable[[Cell[Any], Cell[Any]], bool]) -> bool:
        """Whether nothing was rebound before `later`, other than where `is_spare(old, new)`."""
        pairs = zip(self.cells, later.cells, strict=True)
        return self.key == later.key and all(new is old or is_spare(old, new) for old, new in pairs)

    def visit(self, thing: object) -> None:
        (_VISITORS.get(type(thing)) or _visitor(type(thing)))(self, thing)

    def _cell(self, cell: Cell[Any]) -> bool:
        slot = self.slots.setdefault(cell, len(self.cells))
        self.key.append(slot)
        if new := slot == len(self.cells):
            self.cells.append(cell)
        else:
            self._met_again[cell] = slot
        return new

    def _tensor(self, tensor: Tensor) -> None:
        if self._snapshot:
            self._snapshot.tensors.append(tensor)
        if self._cell(tensor._cell):
            value = tensor._cell.content
            self.key += (
                type(tensor),
                self.shapes.get(tensor._cell, value.shape),
                value.dtype,
                value.gradient is None,
            )
            if value.gradient is not None:
                self._cell(value.gradient)

    def _by_value(self, thing: object) -> None:
        self.key += (type(thing), thing)

    def _float(self, number: float) -> None:
        self.key.append(float(plain(number)).hex())

    def _by_identity(self, thing: object) -> None:
        self.key.append((id(thing),))
        self.alive.append(thing)

    def _first_meeting(self, holder: object) -> bool:
        count = len(self.holders)
        number = self.holders.setdefault(id(holder), count)
        self.key += (type(holder), number)
        if number != count:
            self._met_again[id(holder)] = number
        return number == count

    def _items(self, container: Any, items: Iterable[object], is_own: bool = False) -> None:
        """A container that `is_own` is noted in some other way."""
        # An argument is a copy, whose identity would never match again.
        if self.holders and not is_own and is_table(container):
            self._note(lambda: (len(container) > LONGEST_SEARCH, type(next(iter(items), None))))
            return self._by_identity(container)
        if self._snapshot and type(container) is not tuple and not is_own:
            if type(container) in (list, dict):
                (self._snapshot.lists if type(container) is list else self._snapshot.dicts).append(container)
            else:
                self._note(lambda: (*container, *items))
        self.key += (type(container), tuple(container) if isinstance(container, dict) else len(container))
        for item in items:
            (_VISITORS.get(type(item)) or _visitor(type(item)))(self, item)

    def _note(self, look: Callable[[], Iterable[object]]) -> None:
        if self._snapshot:
            self._snapshot.others.append(look)

    def _sequence(self, sequence: list[object] | tuple[object, ...]) -> None:
        self._items(sequence, sequence)

    def _mapping(self, mapping: dict[object, object]) -> None:
        self._items(mapping, mapping.values())

    def _set(self, members: set[object]) -> None:
        self._note(lambda: members if len(members) <= LONGEST_SEARCH else [None] * (LONGEST_SEARCH + 1))
        if len(members) > LONGEST_SEARCH:
            return self._by_identity(members)
        self.key += (set, frozenset(members))

    def _slice(self, span: slice) -> None:
        self.key.append(slice)
        self._sequence((span.start, span.stop, span.step))

    def _method(self, method: MethodType) -> None:
        # Each `model.encode` is a new object.
        self._by_identity(method.__func__)
        self.visit(method.__self__)

    def _holder(self, holder: object) -> None:
        if self._snapshot or id(holder) in self.holders:
            self._attributes(holder)
        elif not self._repeat_walk(holder):
            self._new_walk(holder)

    def _attributes(self, holder: object) -> None:
        if self._first_meeting(holder):
            if self._snapshot:
                self._snapshot.holders.append(holder)
            # Not `vars`, which a Module would report to the recorder.
            attributes = object.__getattribute__(holder, "__dict__")
            self._items(attributes, self._unfed(holder, attributes), is_own=True)

    def _unfed(self, holder: object, attributes: dict[str, object]) -> Iterable[object]:
        if not (self._sites or self._unread):
            return attributes.values()

        def is_left_out(site: object, part: object) -> bool:
            return (site in self._sites and is_feedable(part)) or (site in self._unread and _is_record(part))

        return [... if is_left_out((type(holder), name), part) else part for name, part in attributes.items()]

    def _new_walk(self, root: object) -> None:
        counts, number = (len(self.cells), len(self.holders)), id(root)
        key, alive = len(self.key), len(self.alive)
        self._snapshot = snapshot = Snapshot()
        self._met_again = {}
        self._attributes(root)
        self._snapshot = None
        slots = dict(islice(self.slots.items(), counts[0], None))
        holders = dict(islice(self.holders.items(), counts[1], None))
        self._walks.pop(number, None)
        # A part that refers back to the root would keep it alive.
        if number in self._met_again or slots.keys() & self.shapes.keys():
            return
        del snapshot.holders[0]
        snapshot.take(root)
        again = self._met_again.items()
        earlier = {thing: at for thing, at in again if thing not in slots and thing not in holders}
        reference, added = weakref.ref(root, partial(self._walks.pop, number)), self.key[key:]
        self._walks[number] = _Walk(
            reference, snapshot, counts, earlier, added, slots, holders, self.alive[alive:], self._unread
        )

    def _repeat_walk(self, root: object) -> bool:
        """Add what the last walk from `root` did, if another would do the same."""
        walk = self._walks.get(id(root))
        if walk is None or walk.counts != (len(self.cells), len(self.holders)) or walk.unread != self._unread:
            return False
        cells, holders = walk.slots.keys(), walk.holders.keys()
        if not (
            cells.isdisjoint(self.slots.keys())
            and cells.isdisjoint(self.shapes)
            and holders.isdisjoint(self.holders.keys())
        ):
            return False
        if walk.earlier and not walk.earlier.items() <= {*self.slots.items(), *self.holders.items()}:
            return False
        if not walk.snapshot.holds(root):
            return False
        self.key += walk.key
        self.cells += cells
        self.slots |= walk.slots
        self.holders |= walk.holders
        self.alive += walk.alive
        return True

    def _record(self, record: Any) -> None:
        if self._first_meeting(record):

            def values() -> list[object]:
                return [getattr(record, name, None) for name in names]

            names = [field.name for field in dataclasses.fields(record)]
            self._note(values)
            self._items(names, self._unfed(record, dict(zip(names, values(), strict=True))), is_own=True)


def snapshot_of(root: Stateful) -> Snapshot | None:
    """All that a visit looks at, unless that would keep `root` alive."""
    Inventory(walks=(walks := Walks())).visit(root)
    return walks.pop(id(root)).snapshot if walks else None


def is_opaque(thing: object) -> bool:
    """Whether the same object always adds the same to a key."""
    visitor = _VISITORS.get(type(thing)) or _visitor(type(thing))
    return visitor in (Inventory._by_identity, Inventory._by_value) or type(thing) in (float, np.float64)


_SEARCHED = (Tensor, Cell, Stateful, list, tuple, dict)
_Visitor: TypeAlias = Callable[[Inventory, Any], object]
_VISITORS: dict[type, _Visitor] = {}
_BY_BASE: list[tuple[Any, _Visitor]] = [
    (Tensor, Inventory._tensor),
    (Cell, Inventory._cell),
    (Stateful, Inventory._holder),
    (_BY_VALUE, Inventory._by_value),
    ((float, np.floating, LiveNumber), Inventory._float),
    ((list, tuple, deque), Inventory._sequence),
    (set, Inventory._set),
    (slice, Inventory._slice),
    (MethodType, Inventory._method),
    (dict, Inventory._mapping),
]


def _visitor(kind: type) -> _Visitor:
    otherwise = Inventory._record if dataclasses.is_dataclass(kind) else Inventory._by_identity
    _VISITORS[kind] = next((visitor for base, visitor in _BY_BASE if issubclass(kind, base)), otherwise)
    return _VISITORS[kind]
