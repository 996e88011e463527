"""`mu.jit` itself: find the recording that fits a call, or make one."""

from __future__ import annotations

import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, TypeVar, overload

from mushin_py._backend.opencl import session as sessions
from mushin_py._backend.opencl.executable import observers
from mushin_py._errors import ShapeError
from mushin_py._graph.cells import Cell, current
from mushin_py._graph.tape import thread
from mushin_py._jit.arguments import Walks
from mushin_py._jit.attempt import Attempt
from mushin_py._jit.call import JitCall
from mushin_py._jit.checking import checked
from mushin_py._jit.edits import GivenContainers
from mushin_py._jit.notices import Notices
from mushin_py._jit.recording import Outcome, Recording
from mushin_py._jit.shortcut import Shortcut, Unsuitable
from mushin_py._jit.steady import DIFFERENT, STALE, Steady
from mushin_py._jit.surroundings import Surroundings, roots_among
from mushin_py._jit.survey import Survey
from mushin_py._jit.varying import Declaration, DynamicAxes
from mushin_py._transforms.trees import leaves, map_leaves

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

#: A function keeps this many recordings, and drops the one that it has not used for longest.
_MOST_RECORDINGS = 64


class _Patience:
    """Something that costs a few calls to make is made ever more seldom, if it does not last."""

    def __init__(self) -> None:
        self.count, self._limit = 0, 1

    def is_due(self) -> bool:
        self.count += 1
        if self.count < self._limit:
            return False
        self.count, self._limit = 0, min(2 * self._limit, 64)
        return True


class Jitted:
    def __init__(
        self,
        function: Callable[..., Any],
        dynamic_axes: DynamicAxes | None,
        is_users: bool = True,
        check: bool = False,
    ) -> None:
        """The library's own methods read only what an inventory sees, and run a plain call's kernels."""
        self._is_users, self._check = is_users, check
        self._declaration = None if dynamic_axes is None else Declaration(function, dynamic_axes)
        self._function = function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._drop = functools.partial(_drop_shortcut, weakref.ref(self))
        self._surroundings = Surroundings(function if is_users else None, self._drop)
        self._notices = Notices(self._name, self._surroundings.line)
        self._by_key: dict[tuple[object, ...], list[Recording]] = {}
        #: Each recording's key, the most recently used last.
        self._recent: OrderedDict[Recording, tuple[object, ...]] = OrderedDict()
        self._last_key: tuple[object, ...] = ()
        self._walks: Walks = {}
        self.recordings = 0
        self._shortcut: Shortcut | None = None
        self._steady: Steady | None = None
        #: The replays in a row that did without the one, and the other.
        self._misses, self._unsteady = _Patience(), _Patience()
        #: The keys whose sizes cannot vary after all, because the function needs them as plain numbers.
        self._fixed: set[tuple[object, ...]] = set()

    def __call__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if thread.scopes:
            # Another transform is tracing, and needs to see the primitives themselves.
            return self._function(*arguments, **keywords)
        session, shortcut = sessions.current(), self._shortcut
        if shortcut and shortcut.context == [session, current.inference, current.autocast]:
            with sessions.lock:
                # Another thread may have replaced it, and the steady replay with it.
                if shortcut is self._shortcut and (things := shortcut.things(arguments, keywords)):
                    if (steady := self._steady) and not observers:
                        if (result := steady.replay(things)) is STALE:
                            self._steady = None
                        elif result is not DIFFERENT:
                            self._misses.count = 0
                            return result
                    if found := self._through(shortcut, things):
                        return shortcut.recording.replay(*found, shortcut.sizes)
        # As it records, stand-ins lie in the places that are fed, where no other thread's call may find them.
        with sessions.lock if self._surroundings.sites else nullcontext():
            return self._call(session, arguments, keywords)

    def _through(self, shortcut: Shortcut, things: list[Any]) -> tuple[list[Cell[Any]], list[Any]] | None:
        """The Cells and numbers for a replay, if the shortcut leads to one."""
        if (cells := shortcut.cells(things)) is None:
            return None
        if isinstance(numbers := shortcut.recording.numbers_for(cells, shortcut.sizes), str):
            return None
        self._misses.count = 0
        if not self._steady and not observers and self._unsteady.is_due():
            with suppress(Unsuitable):
                self._steady = Steady(shortcut, cells)
        return cells, numbers

    def _call(self, session: sessions.Session, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        def prepare(survey: Survey) -> JitCall:
            call = JitCall(session, arguments, keywords, survey, self._declaration, self._walks)
            return call.again(is_fixed=True) if self._fixed and call.key in self._fixed else call

        roots = roots_among(leaves((arguments, keywords))) if self._is_users else []
        reason = None
        for call in map(prepare, self._surroundings.current(roots)):
            with sessions.lock:
                for recording in self._by_key.get(call.key, ()):
                    if not isinstance(found := recording.match(call), str):
                        self._prepare_shortcut(recording, call, found[0])
                        return self._replay(recording, call, found, self._check)
                    reason = found
        self.recordings += 1
        if self.recordings == _MOST_RECORDINGS // 2:
            self._notices.recorded_often(self.recordings, reason or call.changed_since(self._last_key))
        return self._record(prepare, roots)

    def _prepare_shortcut(self, recording: Recording, call: JitCall, cells: list[Cell[Any]]) -> None:
        self._recent.move_to_end(recording)
        if self._check:
            return
        self._notices.replaying(call, recording.appends)
        if self._misses.is_due():
            self._steady = None
            with suppress(Unsuitable):
                self._shortcut = Shortcut(recording, call, cells, self._drop)

    def _replay(
        self,
        recording: Recording,
        call: JitCall,
        found: tuple[list[Cell[Any]], list[Any]],
        check: bool = False,
    ) -> Any:
        def replay() -> Any:
            result = recording.replay(*found, call.sizes)
            if not recording.edits:
                return result
            GivenContainers(call.given).apply(recording.edits, result[1])
            return result[0]

        def plain() -> Any:
            arguments, keywords, _ = map_leaves(lambda leaf: leaf, call.given)
            return self._function(*arguments, **(keywords or {}))

        return checked(self._name, found[0], plain, replay) if check else replay()

    def _record(self, prepare: Callable[[Survey], JitCall], roots: list[object]) -> Any:
        attempt, outcome = self._attempt_feeding(prepare, roots)
        call, recorder = attempt.call, attempt.recorder
        is_repeatable = attempt.is_repeatable(self._is_users)
        self._surroundings.remember(call.survey if is_repeatable else None)
        self._last_key = call.key
        self._notices.differences(attempt.stand_ins.differences)
        self._notices.effects(call, attempt.effects)
        self._notices.cost(call.survey)
        with sessions.lock:
            recording = Recording(self._name, recorder, call, outcome, self._is_users)
            if isinstance(found := recording.match(call), str):
                raise recorder.error(f"another thread changed the state of {recorder.name} as it recorded")
            if is_repeatable:
                self._keep(recording, call.key)
            return self._replay(recording, call, found)

    def _attempt_feeding(
        self, prepare: Callable[[Survey], JitCall], roots: list[object]
    ) -> tuple[Attempt, Outcome]:
        """With stand-ins for the floats and arrays that have been seen to change, if it takes those."""
        surroundings = self._surroundings
        if new := surroundings.feed_what_changed(survey := surroundings.fresh(roots)):
            survey = surroundings.fresh(roots)
            self._walks.clear()
        attempts: list[Attempt] = []
        with sessions.lock if survey.fed else nullcontext():
            try:
                return self._attempt(prepare(survey), roots, attempts)
            except Exception:
                if not (survey.fed and attempts and attempts[-1].left_state_alone()):
                    raise
            # The likeliest first: arrays, and what has not been tried before.
            arrays = frozenset(slot.site for slot in survey.fed if type(slot.read()) is not float)
            sites = new & arrays or new or arrays or frozenset(slot.site for slot in survey.fed)
            try:
                with surroundings.without(sites):
                    self._walks.clear()
                    return self._attempt_feeding(prepare, roots)
            finally:
                self._walks.clear()

    def _attempt(
        self, call: JitCall, roots: list[object], attempts: list[Attempt]
    ) -> tuple[Attempt, Outcome]:
        """With varying sizes, if it takes those. Each run is added to `attempts`."""
        again = functools.partial(self._surroundings.fresh, roots)
        attempts.append(attempt := Attempt(self._name, self._function, call, self._surroundings.usage, again))
        try:
            return attempt, attempt.run(self._is_users)
        except ShapeError:
            # A size may have met itself as a plain number. A second run must not change anything twice.
            if not ((line := attempt.recorder.numbers.size_fixed_at) and attempt.left_state_alone()):
                raise
        attempt, outcome = self._attempt(call.again(again(), is_fixed=True), roots, attempts)
        if len(self._fixed) >= _MOST_RECORDINGS:
            self._fixed.clear()
        self._fixed.add(call.again(attempt.call.survey).key)
        self._notices.fixed(line)
        return attempt, outcome

    def _keep(self, recording: Recording, key: tuple[object, ...]) -> None:
        # In this order, so that Ctrl-C never leaves a recording in `_by_key` alone.
        self._recent[recording] = key
        self._by_key.setdefault(key, []).insert(0, recording)
        while len(self._recent) > _MOST_RECORDINGS:
            oldest, key = next(iter(self._recent.items()))
            if others := [each for each in self._by_key.pop(key, ()) if each is not oldest]:
                self._by_key[key] = others
            del self._recent[oldest]


def _drop_shortcut(reference: weakref.ref[Jitted], _: object) -> None:
    if jitted := reference():
        jitted._shortcut = jitted._steady = None
        jitted._surroundings.surveys = {}


@overload
def jit(
    function: Decorated, dynamic_axes: DynamicAxes | None = None, *, check: bool = False
) -> Decorated: ...
@overload
def jit(
    *, dynamic_axes: DynamicAxes | None = None, check: bool = False
) -> Callable[[Decorated], Decorated]: ...
def jit(function: Any = None, dynamic_axes: DynamicAxes | None = None, *, check: bool = False) -> Any:
    """Record the kernels of `function` on its first call, and replay them on later ones.

    Tensors, arrays and floats among the arguments are inputs of each replay. Their shapes, types and kinds,
    and all other arguments, select a recording. Leaves, buffers, gradients, optimizers and the random
    generator are live: a replay reads them, and repeats `backward`, `assign` and `step`, all or none.

    The globals, attributes and items that it reads are watched, through all the functions that it calls.
    What a replay cannot repeat, such as `next(loader)` or `self.count += 1`, gives a `RuntimeWarning`.
    `print` happens only as it records, and reading a tensor's value inside raises `JitError`.

    With `check`, each replay is compared with a plain call, and a difference raises `JitError`. The step is
    applied once.

    `dynamic_axes` has a dict or None for each positional argument, such as `{0: "batch", 1: "time"}`. One
    recording then serves all values of those sizes, and equal names are equal sizes. For a container, the
    entry may name its parts, as in `{"ids": {1: "time"}}`.
    """
    if function is None:
        return functools.partial(jit, dynamic_axes=dynamic_axes, check=check)
    if not callable(function):
        raise TypeError(f"jit needs a function, not {type(function).__name__}")
    jitted = Jitted(function, dynamic_axes, check=check)

    # A model's attributes must not be copied, only its name.
    @functools.wraps(function, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        return jitted(arguments, keywords)

    return call
