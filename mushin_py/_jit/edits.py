"""What a function writes to the copies that it has of its lists and dicts, which each call passes on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from mushin_py._jit.places import is_unchanged


class Edit(NamedTuple):
    #: Among all the lists and dicts of the arguments.
    container: int
    keys: list[Any] | None
    #: For each item, the container and the position that it came from, or None if it is new.
    sources: list[tuple[int, int] | None]


def _containers(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | dict):
        yield tree
    if isinstance(tree, list | dict | tuple):
        for branch in _items(tree):
            yield from _containers(branch)


def _items(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _keys(container: Any) -> list[Any] | None:
    return list(container) if isinstance(container, dict) else None


class GivenContainers:
    """The lists and dicts in `tree`, with what they hold now."""

    def __init__(self, tree: Any) -> None:
        self._containers = list(_containers(tree))
        self._keys, self._items = list(map(_keys, self._containers)), list(map(_items, self._containers))

    def edits(self) -> tuple[list[Edit], list[Any]]:
        """What has been written since, and the new items."""
        places = {id(item): (at, i) for at, items in enumerate(self._items) for i, item in enumerate(items)}
        edits, new = [], []
        for at, container in enumerate(self._containers):
            keys, items = _keys(container), _items(container)
            if keys != self._keys[at] or not is_unchanged(self._items[at], items, lambda *_: False):
                edits.append(Edit(at, keys, [places.get(id(item)) for item in items]))
                new += [item for item in items if id(item) not in places]
        return edits, new

    def apply(self, edits: Iterable[Edit], new: Iterable[Any]) -> None:
        remaining = iter(new)
        for at, keys, sources in edits:
            items = [self._items[source[0]][source[1]] if source else next(remaining) for source in sources]
            if keys is None:
                self._containers[at][:] = items
            else:
                self._containers[at].clear()
                for key, item in zip(keys, items, strict=True):
                    self._containers[at][key] = item
