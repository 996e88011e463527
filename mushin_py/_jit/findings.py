"""What a survey has found, and telling without a new one that it still holds."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from operator import call, eq
from typing import Any

import numpy as np

from mushin_py._jit import places
from mushin_py._jit.arguments import is_feedable, is_tensors
from mushin_py._jit.places import Slot
from mushin_py._transforms.trees import leaves

#: Follows the keys of each dict.
_END = (None,)


class Settings:
    """All that selects a recording, as one part of its key. It is hashed once, however long it is."""

    def __init__(self, parts: list[object], paths: list[str], alive: list[object]) -> None:
        self._parts, self._paths, self._alive = parts, paths, alive
        self._hash = hash(tuple(parts))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Settings and self._hash == other._hash and self._parts == other._parts

    def difference(self, other: Settings) -> str | None:
        """The first place that is not as in `other`."""
        triples = zip(self._paths, self._parts, other._parts, strict=False)
        return next((path for path, new, old in triples if new != old), None)


class Findings:
    def __init__(self) -> None:
        self._parts: list[object] = []
        self._paths: list[str] = []
        self._alive: list[object] = []
        #: Each object that was met, with its number, by its id.
        self._met: dict[int, tuple[int, object]] = {}
        #: What must give the very same objects, what must give equal ones, and dicts whose keys must stay.
        self._same: list[Callable[[], object]] = []
        self._objects: list[object] = []
        self._equal: list[Callable[[], object]] = []
        self._values: list[object] = []
        self._keyed: list[Iterable[object]] = []
        #: The places whose contents are passed like arguments, and those with tensors or a model.
        self.fed: list[Slot] = []
        self.handed: list[Slot] = []
        self._tensors: list[Slot] = []
        #: For each site that could be fed, what tells whether it has changed.
        self.candidates: dict[object, list[object]] = {}
        #: Every place with its content, each container that is only added to with its length, and each
        #: iterator or random generator with its progress.
        self.contents: dict[object, tuple[Slot, Any]] = {}
        self.is_read: dict[object, bool] = {}
        self.logs: dict[int, tuple[Slot, Any, int]] = {}
        self.streams: dict[int, tuple[Slot, Any, object]] = {}
        #: The attributes of the user's own models that no code names, each with its class.
        self.unread: set[tuple[type, str]] = set()
        #: The bytes that each call compares, and the place with the most.
        self.cost, self.costliest = 0, (0, "")

    def add(self, slot: Slot, part: object) -> None:
        self._parts.append(part)
        self._paths.append(slot.path)

    def identify(self, slot: Slot, thing: object) -> None:
        self.add(slot, id(thing))
        self._alive.append(thing)

    def number_of(self, thing: object) -> int:
        return self._met.setdefault(id(thing), (len(self._met), thing))[0]

    def note(self, identity: object, slot: Slot, content: object) -> None:
        self.contents.setdefault(identity, (slot, content))

    def note_log(self, slot: Slot, container: Any) -> None:
        self.logs[id(container)] = slot, container, len(container)

    def note_candidate(self, slot: Slot, content: Any) -> None:
        # A list or dict that is changed in place is fed item by item.
        parts = [content] if isinstance(content, list | dict) else leaves(content)
        marks = [
            hash(each.tobytes())
            if type(each) is np.ndarray
            else repr(each)
            if isinstance(each, float)
            else id(each)
            for each in parts
        ]
        if slot.site is not None:
            self.candidates.setdefault(slot.site, []).extend(marks)

    def feed(self, slot: Slot) -> None:
        self.add(slot, "fed")
        self.fed.append(slot)

    def hand_on(self, slot: Slot, is_model: bool) -> None:
        self.add(slot, "handed on")
        self.handed.append(slot)
        if not is_model:
            self._tensors.append(slot)

    def expect_same(self, read: Callable[[], object], content: object) -> None:
        self._same.append(read)
        self._objects.append(content)

    def expect_equal(self, read: Callable[[], object]) -> None:
        self._equal.append(read)
        self._values.append(read())

    def expect_keys(self, mapping: Iterable[object]) -> None:
        self._keyed += (mapping, _END)

    def expect_holder(self, holder: object, attributes: object) -> None:
        """Its class and its dict of attributes can be replaced too."""
        try:
            held: Any = weakref.proxy(holder)
        except TypeError:
            held = holder
        self.expect_same(partial(getattr, held, "__class__"), type(holder))
        self.expect_same(partial(getattr, held, "__dict__"), attributes)

    def watch(self, identity: object, slot: Slot, read: Callable[[], object], polled: bool = True) -> None:
        """A fact that is worked out anew each time."""
        self.note(identity, Slot(slot.path, slot.name, read), fact := read())
        self.add(slot, fact)
        if polled:
            self._equal.append(read)
            self._values.append(fact)

    def watch_keys(self, slot: Slot, container: Any) -> None:
        self.expect_keys(container)
        self.note(
            (id(container), _END), Slot(slot.path, slot.name, partial(list, container)), list(container)
        )
        self.add(slot, tuple([places.atom_key(key) if places.is_atom(key) else None for key in container]))

    def watch_table(self, slot: Slot, table: Any) -> None:
        """A long container of numbers and strings."""
        before = copy.copy(table)
        self.note((id(table), _END), Slot(slot.path, slot.name, read := partial(eq, table, before)), True)
        self.expect_same(read, True)
        self.add(slot, tuple(table.items() if isinstance(table, dict) else table))
        self._charge(slot, 32 * len(table))

    def watch_elements(self, slot: Slot, array: Any) -> None:
        is_plain = type(array) is np.ndarray and array.flags.c_contiguous and array.dtype.kind in "biufc"
        self.watch(id(array), slot, partial(places.elements_of, array), polled=not is_plain)
        if type(elements := self._parts[-1]) is bytes:
            self._charge(slot, len(elements))
            if is_plain:
                self.expect_same(partial(places.has_bytes, array, array.shape, array.dtype, elements), True)
        elif type(elements) is int:
            self.identify(slot, array)
            self.expect_equal(partial(places.elements_of, array))

    def _charge(self, slot: Slot, size: int) -> None:
        self.cost += size
        self.costliest = max(self.costliest, (size, slot.path))

    def finish(self) -> None:
        self.settings = Settings(self._parts, self._paths, self._alive)
        self.objects = list(self._met)
        if (count := len(self._same)) > 1000:
            # Looking at one place takes as long as comparing about 400 bytes.
            self.cost += 400 * count
            self.costliest = max(self.costliest, (400 * count, self._paths[-1].partition("[")[0]))
        self._reads = [slot.read for slot in self.fed + self.handed]
        self._keys = list(chain.from_iterable(self._keyed))
        self._ids = list(map(id, self._objects + self._keys))

    def keep(self, drop: Callable[[object], object]) -> None:
        """Let go of what only a recording needs. `drop` is called when an object that it met is freed."""
        self._watched: list[object] = []
        for thing in [*self._objects, *[thing for _, thing in self._met.values()]]:
            try:
                self._watched.append(weakref.ref(thing, drop))
            except TypeError:
                self._watched.append(thing)
        self._objects, self._met, self.contents, self.logs, self.streams = [], {}, {}, {}, {}

    def values(self) -> list[Any] | None:
        """What is in the places that are fed and handed on, or None if anything else has changed."""
        try:
            if list(map(id, chain(map(call, self._same), *self._keyed))) != self._ids:
                return None
            if self._equal and list(map(call, self._equal)) != self._values:
                return None
            return list(map(call, self._reads))
        except Exception:
            # A place has gone, or holds what cannot be compared.
            return None

    def holds(self) -> bool:
        return (
            self.values() is not None
            and all(is_feedable(slot.read()) for slot in self.fed)
            and all(is_tensors(slot.read()) for slot in self._tensors)
        )
