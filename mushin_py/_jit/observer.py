"""Watching a function as it is recorded: which code runs, and what it does that a replay would not.

It listens through `sys.setprofile`, which debuggers and coverage tools leave alone.
"""

from __future__ import annotations

import io
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, GeneratorType
from typing import Any, NamedTuple

from mushin_py._graph.cells import Cell
from mushin_py._graph.numbers import LiveNumber, plain
from mushin_py._jit import places
from mushin_py._jit.foreign import ArrayWatch
from mushin_py._jit.places import Slot
from mushin_py._jit.survey import Survey
from mushin_py._jit.usage import Usage, package_of

_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "thread_time"}
_DATES = {"now", "utcnow", "today", "localtime", "gmtime", "ctime", "strftime"}
_READS = {"read", "readline", "readlines", "readinto"}
_NOTABLE = frozenset(
    {*_CLOCKS, *[f"{name}_ns" for name in _CLOCKS], *_DATES, *_READS, "urandom", "input", "next"}
)

#: What this library calls. The code of any other package may draw random numbers for the user.
_DRAW_NOTHING = sys.stdlib_module_names | {"mushin_py", "numpy", "einops", "opt_einsum", "typing_extensions"}

_PASS_IT = "do that outside, and pass the result as an argument"
_DRAW = "use mu.rand, mu.randn or mu.randint, or draw outside and pass the numbers as an argument"
_KEEP = "do that outside, keep it in an nn.Buffer and `assign` to that, or use mu.callback"


class Effect(NamedTuple):
    line: str | None
    #: Follows "the function".
    action: str
    remedy: str


class Observer:
    def __init__(
        self, usage: Usage, first: Survey, again: Callable[[], Survey], stand_ins: ArrayWatch
    ) -> None:
        """`again` gives a new survey, whenever code is about to run that the `first` did not know."""
        self._usage, self._again, self._stand_ins = usage, again, stand_ins
        #: Everything as it was before any code that names it had run.
        self._contents: dict[object, tuple[Slot, Any]] = {}
        self._logs: dict[int, tuple[Slot, Any, int]] = {}
        self._streams: dict[int, tuple[Slot, Any, object]] = {}
        #: They keep alive what the above name by id.
        self._surveys: list[Survey] = []
        self._generators: dict[object, bool] = {}
        self._absorb(first)
        self._draws = {owner: places.progress_of(each) for owner, each in places.global_generators().items()}
        self._codes: dict[int, CodeType] = {}
        self._calls: list[Effect] = []
        self._has_called_next = self._has_called_others = False
        #: False if it may have missed something, as at a debugger's prompt.
        self.is_complete = False

    def _absorb(self, survey: Survey) -> None:
        self._surveys.append(survey)
        self._contents = survey.contents | self._contents
        self._logs = survey.logs | self._logs
        self._streams = survey.streams | self._streams
        for _, stream, frame in survey.streams.values():
            if type(stream) is GeneratorType:
                self._generators.setdefault(frame, False)

    def run(self, function: Callable[[], Any]) -> Any:
        codes, generators, stand_ins = self._codes, self._generators, self._stand_ins

        def listen(frame: FrameType, event: str, argument: Any) -> None:
            if event == "call":
                if id(frame.f_code) not in codes:
                    self._enter(frame)
                if generators and frame in generators:
                    generators[frame] = True
                if stand_ins.origins:
                    stand_ins.called(frame)
            elif event == "c_call":
                if argument.__name__ in _NOTABLE:
                    self._builtin(frame, argument)
            elif frame is stand_ins.pending and event == "return":
                stand_ins.returned(argument)

        previous: Any = sys.getprofile()
        try:
            sys.setprofile(listen)
            return function()
        finally:
            self.is_complete = bool(codes) and sys.getprofile() is listen
            sys.setprofile(previous if callable(previous) else None)
            # cProfile's is no function.
            if not callable(previous) and hasattr(previous, "enable"):
                previous.enable()

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        is_import = code.co_name == "<module>" and not code.co_filename.startswith("<")
        if not is_import and self._usage.is_users(frame.f_globals) and self._usage.add(code, frame.f_globals):
            self._absorb(self._again())
        elif not self._usage.is_users(frame.f_globals):
            package = package_of(frame.f_globals.get("__name__"))
            self._has_called_others |= package == "random" or package not in _DRAW_NOTHING
        self._codes[id(code)] = code

    def _builtin(self, frame: FrameType | None, function: Any) -> None:
        name, owner = function.__name__, getattr(function, "__self__", None)
        home = getattr(owner, "__name__", None) if type(owner) in (type(sys), type) else None
        if name == "urandom":
            # Whoever asks for entropy does so for the user, unless it is only being imported.
            while frame and not self._usage.is_users(frame.f_globals) and frame.f_code.co_name != "<module>":
                frame = frame.f_back
        if frame is None or not self._usage.is_users(frame.f_globals):
            return
        line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        if name == "urandom":
            self._calls.append(Effect(line, "draws from the system's random numbers", _DRAW))
        elif home in ("time", "datetime", "date"):
            self._calls.append(Effect(line, "reads the clock", _PASS_IT))
        elif (name in _READS and issubclass(type(owner), io.IOBase)) or (home, name) == ("builtins", "input"):
            self._calls.append(Effect(line, "reads a file", _PASS_IT))
        self._has_called_next |= name == "next"

    def _line(self, slot: Slot) -> str | None:
        return self._usage.line_of([slot.name])

    def effects(
        self, is_spare: Callable[[Cell[Any], Cell[Any]], bool], is_stand_in: Callable[[object], bool]
    ) -> list[Effect]:
        """What makes the next call another than this one. See `is_unchanged` for `is_spare`."""
        return [*self._calls, *self._advances(), *self._global_draws(), *self._changes(is_spare, is_stand_in)]

    def _advances(self) -> Iterator[Effect]:
        for slot, stream, progress in self._streams.values():
            if type(stream) is GeneratorType:
                has_moved = self._generators.get(progress, False)
            elif progress is None:
                has_moved = self._has_called_next or not self._usage.mentions("next")
            else:
                has_moved = places.progress_of(stream) != progress
            if has_moved and (hasattr(stream, "random") or hasattr(stream, "manual_seed")):
                yield Effect(self._line(slot), f"draws random numbers from `{slot.path}`", _DRAW)
            elif has_moved:
                yield Effect(self._line(slot), f"advances `{slot.path}`", _PASS_IT)

    def _global_draws(self) -> Iterator[Effect]:
        for owner, generator in places.global_generators().items():
            if places.progress_of(generator) != self._draws.get(owner):
                line = self._usage.line_of(["torch"] if owner == "PyTorch's" else ["random", "rvs"])
                # Otherwise it may well have been a thread that loads data.
                if line or self._has_called_others or threading.active_count() == 1:
                    yield Effect(line, f"draws {owner} random numbers", _DRAW)

    def _changes(
        self, is_spare: Callable[[Cell[Any], Cell[Any]], bool], is_stand_in: Callable[[object], bool]
    ) -> Iterator[Effect]:
        for identity, (slot, old) in self._contents.items():
            try:
                new = slot.read()
            except Exception:
                new = places.MISSING
            if type(new) is LiveNumber and slot.write:
                slot.write(plain(new))
            # A stand-in that is only stored refuses to be used.
            is_leak = not self._surveys[-1].is_read.get(identity, True) and is_stand_in(new)
            if not is_leak and not places.is_unchanged(old, new, is_spare):
                yield Effect(self._line(slot), f"changes `{slot.path}`", _KEEP)

    def appends(self) -> Iterator[Effect]:
        """To containers that it does not read. Adding None is how recordings are counted, and is let pass."""
        for slot, log, length in self._logs.values():
            added = list(log)[length:] if len(log) > length else list(log)[-1:] * _is_full(log)
            if any(item is not None for item in added):
                remedy = "return the value and add it outside, or use mu.callback"
                yield Effect(self._line(slot), f"adds to `{slot.path}`", remedy)

    def stores(self, is_stand_in: Callable[[object], bool]) -> Iterator[tuple[str, str | None]]:
        """The places in which it has left a stand-in, each with a line."""
        for slot, old in self._contents.values():
            new = places.or_missing(slot.read) if slot.write or old is places.MISSING else None
            if new is not old and is_stand_in(new):
                yield slot.path, self._line(slot)
        for slot, log, length in self._logs.values():
            if any(map(is_stand_in, list(log)[length:])):
                yield slot.path, self._line(slot)


def _is_full(log: Any) -> bool:
    return getattr(log, "maxlen", None) == len(log)
