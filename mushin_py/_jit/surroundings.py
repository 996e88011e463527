"""The Python state around one jitted function, from call to call."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

from mushin_py._graph.cells import Stateful
from mushin_py._jit.arguments import is_array, is_tensors
from mushin_py._jit.callables import entry_points
from mushin_py._jit.places import is_atom
from mushin_py._jit.survey import Survey
from mushin_py._jit.usage import Usage, package_of
from mushin_py._tensor import Tensor

_MOST_SURVEYS = 16


def roots_among(given: list[Any]) -> list[object]:
    """The leaves of the arguments that may lead to more than the inventory sees."""
    roots: list[object] = []
    for leaf in given:
        kind: type = type(leaf)
        if type(leaf) is MethodType:
            roots += (leaf.__func__, leaf.__self__)
        elif not (is_array(kind) or is_atom(leaf) or issubclass(kind, Tensor | slice)):
            # A batch is another object in each call.
            roots.append(kind if _is_batch(leaf) else leaf)
    return roots


def _is_batch(thing: Any) -> bool:
    if not dataclasses.is_dataclass(kind := type(thing)) or issubclass(kind, Stateful):
        return False
    names = [field.name for field in dataclasses.fields(kind)]
    parts = [getattr(thing, name, None) for name in names]
    is_data = all(is_tensors(part) or type(part) in (int, str, bool, type(None)) for part in parts)
    return is_data and set(getattr(thing, "__dict__", ())) <= set(names)


class Surroundings:
    def __init__(self, function: object, drop: Callable[[object], object]) -> None:
        """`drop` is called when something that a kept survey has met is freed."""
        self._function, self._drop = function, drop
        entries = list(entry_points(function))
        self.usage = Usage(package_of(entries[-1].__globals__.get("__name__")) if entries else "")
        code = entries[-1].__code__ if entries else None
        #: Where the function starts.
        self.line = f"{code.co_filename}:{code.co_firstlineno}" if code else "<unknown line>"
        for entry in entries:
            if self.usage.is_users(entry.__globals__):
                self.usage.add(entry.__code__, entry.__globals__)
        #: The sites whose floats and arrays are fed, and those where the function needs the real thing.
        self.sites: frozenset[object] = frozenset()
        self._unfit: frozenset[object] = frozenset()
        self._candidates: dict[object, list[object]] = {}
        #: By the ids of their roots.
        self.surveys: dict[tuple[int, ...], Survey] = {}

    def fresh(self, roots: list[object]) -> Survey:
        count, survey = len(self.usage.attributes), Survey(self.usage, self._function, roots, self.sites)
        # It may have met an `attrgetter`, which names more.
        return survey if len(self.usage.attributes) == count else self.fresh(roots)

    def current(self, roots: list[object]) -> Iterator[Survey]:
        """The last survey if it holds, and then a new one: a model may have gained a user's layer."""
        survey = self.surveys.get(key := tuple(map(id, roots)))
        if survey is not None and survey.holds():
            yield survey
        (survey := self.fresh(roots)).keep(self._drop)
        if len(self.surveys) >= _MOST_SURVEYS:
            self.surveys = {}
        self.surveys[key] = survey
        yield survey

    def remember(self, survey: Survey | None) -> None:
        """After a recording: its survey, unless the function itself changes what it reads."""
        self._candidates = survey.candidates if survey else {}
        self.surveys = {}

    def feed_what_changed(self, survey: Survey) -> frozenset[object]:
        """Since the last recording. Give those sites."""
        old = self._candidates
        changed = frozenset(
            site for site, marks in survey.candidates.items() if old.get(site, marks) != marks
        ).difference(self._unfit)
        self.sites, self.surveys = self.sites | changed, {}
        return changed

    @contextmanager
    def without(self, sites: frozenset[object]) -> Iterator[None]:
        """Stop feeding them, for good if the function then works."""
        before = self.sites, self._unfit
        self.sites, self._unfit, self.surveys = self.sites - sites, self._unfit | sites, {}
        try:
            yield
        except BaseException:
            (self.sites, self._unfit), self.surveys = before, {}
            raise
