"""The Python state that a function reads: all that its arguments and globals lead to, by the names it uses.

Settings go into a key. Tensors and models are handed on to the inventory, and floats and arrays that have
been seen to change are fed to the function like arguments.
"""

from __future__ import annotations

import argparse
import contextvars
import dataclasses
import io
import os
import threading
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from operator import attrgetter, call, getitem, setitem
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from mushin_py._graph.cells import Stateful
from mushin_py._jit import places
from mushin_py._jit.arguments import LONGEST_SEARCH, is_feedable, is_table, is_tensors
from mushin_py._jit.callables import CACHED, WRAPPERS, cached_objects, runs_any
from mushin_py._jit.findings import Findings
from mushin_py._jit.places import MISSING, Slot, is_atom, or_missing
from mushin_py._jit.usage import GROWERS, GROWS, REPLACED, SIZE, Usage, Use, package_of

_CONTAINERS = (dict, list, tuple, deque, set, frozenset)
#: Nothing but their items decides what these give.
_PLAIN_CONTAINERS = frozenset({*_CONTAINERS, OrderedDict, defaultdict, Counter})
#: An instance of only these and the user's classes is no more than its attributes and items.
_TRANSPARENT = ("object", "Generic", "ABC", "Protocol", "_AttributeHolder", "Mapping", "Sequence")
_BAGS = (SimpleNamespace, argparse.Namespace, *_CONTAINERS)
#: In the place of a use: a part of a model that no user's code names, where only more code is looked for.
_UNNAMED: Use = {object(): None}
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_attribute = object.__getattribute__


class Survey(Findings):
    def __init__(
        self, usage: Usage, function: object, roots: Iterable[object], sites: Collection[object] = ()
    ) -> None:
        """`roots` are objects among the arguments, and what is at one of the `sites` is fed."""
        super().__init__()
        self._usage, self.sites = usage, sites
        self._pending: deque[tuple[Slot, Any, Use, bool]] = deque()
        self._visited: set[tuple[int, int, bool]] = set()
        for root in roots:
            self._fixed("self" if isinstance(function, FunctionType) else "an argument", root, inside=True)
        self._fixed("self", function)
        for namespace, uses in list(usage.namespaces.values()):
            for name, use in list(uses.items()):
                self._entry(name, name, namespace, name, use, (id(namespace), name))
        while self._pending:
            self._visit(*self._pending.popleft())
        self.finish()

    def _fixed(self, path: str, thing: object, use: Use = None, inside: bool = False, name: str = "") -> None:
        """What cannot be replaced."""
        is_weak = issubclass(type(thing), Stateful)
        self._take(
            Slot(path, name, weakref.ref(thing) if is_weak else lambda: thing), thing, use, inside, False
        )

    def _entry(
        self, path: str, name: str, holder: Any, key: object, use: Use, site: object, inside: bool = False
    ) -> None:
        """An item of a dict."""
        slot = Slot(path, name, partial(dict.get, holder, key, MISSING), partial(setitem, holder, key), site)
        self._follow((id(holder), key), slot, use, inside)

    def _follow(self, identity: object, slot: Slot, use: Use, inside: bool = False) -> None:
        """What is `inside` a model or an argument is in the inventory already."""
        thing = slot.read()
        self.note(identity, slot, thing)
        self.is_read[identity] = self.is_read.get(identity) or use != {REPLACED: None}
        if slot.write and is_feedable(thing):
            if slot.site in self.sites:
                return self.feed(slot)
            if use is None or (GROWS not in use and use.keys() - {SIZE, REPLACED}):
                self.note_candidate(slot, thing)
        self._take(slot, thing, use, inside, True)

    def _take(self, slot: Slot, thing: Any, use: Use, inside: bool, may_change: bool) -> None:
        # A container that the user's code names is watched for what that writes to it.
        may_be_bare = use is _UNNAMED or issubclass(type(thing), Stateful)
        if is_tensors(thing) and GROWS not in (use or ()):
            return None if inside else self.hand_on(slot, is_model=False)
        if inside and (is_atom(thing) or (may_be_bare and self._usage.is_bare(thing))):
            return
        if may_change:
            self.expect_same(slot.read, thing)
        if is_atom(thing):
            return self.add(slot, places.atom_key(thing))
        if issubclass(type(thing), Stateful) and not inside:
            self.hand_on(slot, is_model=True)
            if self._usage.is_bare(thing):
                return self.add(slot, self.number_of(thing))
        self._pending.append((slot, thing, use, inside or issubclass(type(thing), Stateful)))

    def _visit(self, slot: Slot, thing: Any, use: Use, inside: bool) -> None:
        kind: type = type(thing)
        is_container, is_array = issubclass(kind, (*_CONTAINERS, Mapping)), places.has_elements(kind)
        if use is _UNNAMED and is_array:
            return
        if kind is not tuple:
            # An object that is met twice must be so in every call. Equal tuples may or may not be shared.
            self.add(slot, self.number_of(thing))
        visit = id(thing), id(use if is_container or is_array else None), inside
        if visit in self._visited and kind is not tuple:
            return
        self._visited.add(visit)
        if is_array:
            self._array(slot, thing, use)
        elif kind in WRAPPERS:
            for name in WRAPPERS[kind]:
                self._fixed(
                    slot.path, getattr(thing, name), name=slot.name, inside=inside and kind is MethodType
                )
            for result in cached_objects(thing) if kind is CACHED else ():
                self._fixed(f"{slot.path}()", result, name=slot.name)
        elif kind is FunctionType:
            self._function(slot, thing)
        elif kind in (BuiltinMethodType, MethodWrapperType):
            self.add(slot, thing.__qualname__)
            self._fixed(
                slot.path,
                thing.__self__,
                {GROWS: None} if thing.__name__ in GROWERS else None,
                name=slot.name,
            )
        elif issubclass(kind, type):
            self._class(slot, thing)
        elif issubclass(kind, ModuleType):
            self.identify(slot, thing)
            if package_of(thing.__name__) not in ("mushin_py", "numpy", "builtins"):
                self._attributes(slot, thing, vars(thing), self._usage.is_users(vars(thing)))
        else:
            if is_container and not issubclass(kind, Stateful):
                self._container(slot, thing, use, inside)
            if kind not in _PLAIN_CONTAINERS and kind is not MappingProxyType:
                self._instance(slot, thing, inside)

    def _array(self, slot: Slot, array: Any, use: Use) -> None:
        self.watch(
            (id(array), SIZE), slot, partial(places.layout_of, array), polled=type(array) is not np.ndarray
        )
        if use is not None and use.keys() <= {SIZE, REPLACED}:
            return self.expect_equal(partial(np.shape, array))
        self.watch_elements(slot, array)

    def _container(self, slot: Slot, container: Any, use: Use, inside: bool) -> None:
        kind, is_mapping = type(container), issubclass(type(container), Mapping)
        if not issubclass(kind, _CONTAINERS):
            return self._mapping(slot, container, use)
        if inside and is_table(container):
            if use is _UNNAMED:
                return
            inside = False
        self.add(slot, kind)
        if use is _UNNAMED or use is None or kind not in _PLAIN_CONTAINERS:
            items = list(container.values() if is_mapping else container)
            if len(items) > LONGEST_SEARCH and set(map(type, items)) <= places.ATOMS:
                return self.watch_table(slot, container)
            if is_mapping or issubclass(kind, set | frozenset):
                self.watch_keys(slot, container)
                for key in [key for key in container if not is_atom(key)]:
                    self._fixed(slot.path, key, name=slot.name)
            elif not issubclass(kind, tuple):
                self.watch((id(container), SIZE), slot, container.__len__)
            keys = list(container) if is_mapping else range(len(items) * hasattr(kind, "__getitem__"))
            self.add(slot, len(items))
            use = dict.fromkeys(keys, use if use is _UNNAMED else None)
        for key, own in use.items():
            if key is SIZE:
                self.watch((id(container), SIZE), slot, container.__len__)
            elif key is GROWS:
                self.note_log(slot, container)
            elif key is not REPLACED:
                self._item(slot, container, key, own, inside)

    def _item(self, slot: Slot, container: Any, key: Any, use: Use, inside: bool) -> None:
        path = f"{slot.path}[{repr(key) if is_atom(key) else '...'}]"
        if issubclass(type(container), dict):
            return self._entry(path, slot.name, container, key, use, path, inside)
        is_there = places.item_or_missing(container, key) is not MISSING
        read = partial(getitem if is_there else places.item_or_missing, container, key)
        write = partial(setitem, container, key) if type(container) is list else None
        if issubclass(type(container), tuple):
            return self._take(Slot(path, slot.name, read), read(), use, inside, False)
        self._follow((id(container), key), Slot(path, slot.name, read, write, path), use, inside)

    def _mapping(self, slot: Slot, mapping: Any, use: Use) -> None:
        """One that is no dict, such as `os.environ`. A user's own methods show what they read."""
        if mapping is os.environ:
            if not (keys := [key for key in use or () if type(key) is str]):
                self.watch_table(slot, vars(mapping)["_data"])
            for key in keys:
                self.watch((id(mapping), key), slot, partial(mapping.get, key))
        elif type(mapping) is MappingProxyType:
            self.watch_keys(slot, mapping)
            for key in mapping:
                self._item(slot, mapping, key, None, False)
        elif not self._usage.is_users(getattr(type(mapping).__getitem__, "__globals__", vars(os))):
            for name, part in getattr(mapping, "__dict__", {}).items():
                if type(part) in _PLAIN_CONTAINERS:
                    self._entry(slot.path, slot.name, vars(mapping), name, None, None)

    def _function(self, slot: Slot, function: FunctionType) -> None:
        self.identify(slot, function)
        code, usage = function.__code__, self._usage
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if function is os.getenv:
            self._mapping(slot, os.environ, None)
        elif not usage.is_users(function.__globals__):
            # What a decorator or a transform has wrapped.
            parts = [or_missing(getattr, cell, "cell_contents") for cell in cells.values()]
            parts += [
                each
                for part in parts
                if type(part) is dict
                for each in part.values()
                if type(each) is FunctionType
            ]
            for part in filter(callable, [*parts, vars(function).get("__wrapped__")]):
                if package_of(type(part).__module__) != "mushin_py" or issubclass(type(part), Stateful):
                    self._fixed(slot.path, part, name=slot.name)
        else:
            self._attributes(slot, function, vars(function), is_open=False)
            if code not in usage.codes:
                return
            self.expect_same(partial(getattr, function, "__code__"), code)
            self.identify(slot, code)
            for name in ("__defaults__", "__kwdefaults__"):
                default = Slot(
                    f"a default of {function.__name__}", slot.name, partial(getattr, function, name)
                )
                self._follow((id(function), name), default, None)
            for name, cell in cells.items():
                if name in usage.variables:
                    read = partial(getattr, cell, "cell_contents")
                    read = partial(or_missing, read) if or_missing(read) is MISSING else read
                    variable = Slot(name, name, read, partial(setattr, cell, "cell_contents"), name)
                    self._follow(id(cell), variable, usage.variables[name])

    def _class(self, slot: Slot, kind: type) -> None:
        self.identify(slot, kind)
        if not self._usage.is_users_class(kind):
            return
        # Python and this library call methods that the user's code never names.
        members = vars(kind)
        self.expect_keys(members)
        for name in [*members, *self._usage.stored.difference(members)]:
            read, write = partial(members.get, name, MISSING), partial(setattr, kind, name)
            member = Slot(f"{kind.__name__}.{name}", name, read, write, (id(kind), name))
            if name not in members:
                self.note((id(kind), name), member, MISSING)
            elif (is_named := self._usage.names(name) and name != "__dict__") or runs_any(
                members[name], self._usage.codes
            ):
                self.add(member, name)
                self._follow((id(kind), name), member, self._usage.attribute(name) if is_named else None)
        for base in (*kind.__bases__, type(kind)):
            self._fixed(slot.path, base)

    def _instance(self, slot: Slot, thing: Any, inside: bool) -> None:
        kind, usage = type(thing), self._usage
        bases = [base for base in kind.__mro__ if usage.is_users_class(base)]
        is_model = issubclass(kind, Stateful)
        others = [base for base in kind.__mro__ if base not in bases and base not in _BAGS]
        if not is_model and (kind is object or any(base.__name__ not in _TRANSPARENT for base in others)):
            self.identify(slot, thing)
            self._outsider(slot, thing)
            if not bases and package_of(kind.__module__) == "mushin_py":
                return
        if bases or not is_model:
            self._fixed(slot.path, kind)
        for base in bases:
            for name, member in vars(base).items():
                if type(member) is MemberDescriptorType and usage.names(name):
                    read, write = partial(or_missing, member.__get__, thing), partial(member.__set__, thing)
                    part = Slot(f"{slot.path}.{name}", name, read, write, (kind, name))
                    self._follow((id(thing), name), part, usage.attribute(name))
        attributes = (
            vars(thing) if issubclass(kind, threading.local) else or_missing(_attribute, thing, "__dict__")
        )
        if type(attributes) is not dict and not issubclass(type(attributes), dict):
            return
        for name, member in [pair for base in bases for pair in vars(base).items()]:
            # It stores its result without any code that names it being seen to.
            if type(member) is cached_property and name not in attributes:
                read, write = partial(attributes.get, name, MISSING), partial(setitem, attributes, name)
                self.note((id(attributes), name), Slot(f"{slot.path}.{name}", name, read, write), MISSING)
        if is_model:
            if bases and others[0].__name__ == "Module":
                self.unread.update(
                    (kind, name) for name in attributes if not usage.names(name) and name[0] != "_"
                )
            return self._attributes(slot, thing, attributes, bool(bases), listed=attributes)
        self.expect_holder(thing, attributes)
        fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
        is_open = bool(bases) or issubclass(kind, _BAGS)
        self._attributes(slot, thing, attributes, is_open, listed=fields if inside else ())

    def _outsider(self, slot: Slot, thing: Any) -> None:
        """An object of some other library, whose own code is not followed."""
        kind = type(thing)
        if kind in (contextvars.ContextVar, weakref.ref):
            read = partial(or_missing, *([thing.get] if kind is contextvars.ContextVar else [call, thing]))
            self._follow(id(thing), Slot(slot.path, slot.name, read), None)
        elif kind in weakref.ProxyTypes:
            self._fixed(slot.path, or_missing(attrgetter("__repr__.__self__"), thing), name=slot.name)
        elif kind in _VIEWS:
            self._fixed(slot.path, thing.mapping, name=slot.name)
        elif kind is attrgetter:
            self._usage.add_strings(tuple(".".join(thing.__reduce__()[1]).split(".")))
        elif places.progress_of(thing) is not None or (
            issubclass(kind, Iterator) and not issubclass(kind, io.IOBase) and not hasattr(kind, "write")
        ):
            self.streams.setdefault(id(thing), (slot, thing, places.progress_of(thing)))

    def _attributes(
        self,
        slot: Slot,
        holder: object,
        attributes: dict[str, Any],
        is_open: bool,
        listed: Collection[str] = (),
    ) -> None:
        """Those that are `listed` are in the inventory. Only one that `is_open` is read by reflection."""
        usage, kind = self._usage, type(holder)
        is_model = issubclass(kind, Stateful)
        if not is_model:
            self.expect_keys(attributes)
        for name in list(attributes):
            if usage.names(name) if is_open else (name in usage.attributes and not is_model):
                self.add(slot, name)
                site = (kind if kind not in (ModuleType, FunctionType) else id(holder), name)
                use = usage.attribute(name)
            elif name in listed and (name in usage.stored or not is_atom(attributes[name])):
                # A layer of this library may have been given an attribute of the user's.
                site, use = None, usage.attributes.get(name, _UNNAMED)
            else:
                continue
            self._entry(f"{slot.path}.{name}", name, attributes, name, use, site, name in listed)
        for name in usage.stored.difference(attributes):
            absent = Slot(f"{slot.path}.{name}", name, partial(attributes.get, name, MISSING))
            self.note((id(attributes), name), absent, MISSING)
            self.is_read[id(attributes), name] = usage.attribute(name) != {REPLACED: None}
