"""`mu.jit` itself: find the recording that fits a call, or make one."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from mushin_py._jit.names import Names
from mushin_py._jit.recorder import Recorder
from mushin_py._jit.recording import Recording
from mushin_py._jit.survey import Survey, as_input
from mushin_py._runtime import session as sessions
from mushin_py._tape.state import Cell, current
from mushin_py._tape.value import thread
from mushin_py._tensor import Tensor, value_of
from mushin_py._transforms.trees import leaves, map_leaves, outline, rebuild

Function = TypeVar("Function", bound=Callable[..., Any])

#: A function keeps this many recordings, and drops the one that it has not used for longest.
_MOST_RECORDINGS = 64


class _Jitted:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self._names = Names(function)
        self._by_key: dict[tuple[object, ...], list[Recording]] = {}
        #: Each recording's key and the structure of its results, the most recently used last.
        self._recent: dict[Recording, tuple[tuple[object, ...], Any]] = {}
        self._last_key: tuple[object, ...] = ()
        self._count = 0

    def __call__(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if thread.scopes:
            # Another transform is tracing, and needs to see the primitives themselves.
            if current.recorder is not None:
                current.recorder.watch(self._names)
            return self._function(*arguments, **keywords)
        session, survey = sessions.current(), Survey()
        inputs = map_leaves(as_input, (arguments, keywords or None))
        survey.key += (session, current.inference)
        survey.visit(inputs)
        survey.names(self._names)
        key, reason = tuple(survey.key), None
        with sessions.lock:
            for recording in self._by_key.get(key, ()):
                found = recording.match(survey)
                if not isinstance(found, str):
                    entry = self._recent[recording] = self._recent.pop(recording)
                    return rebuild(entry[1], recording.replay(*found))
                reason = found
        self._note_recording(reason or survey.changed_since(self._last_key))
        self._last_key = key

        with Recorder(self._name, survey) as recorder:
            arguments, keywords = map_leaves(lambda leaf: leaf.get() if type(leaf) is Cell else leaf, inputs)
            returned = self._function(*arguments, **(keywords or {}))
            results = [value_of(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves(returned)]
        structure = outline(returned)
        del returned
        with sessions.lock:
            recording = Recording(self._name, recorder, survey, results, session)
            found = recording.match(survey)
            if isinstance(found, str):
                raise recorder.scope.error(
                    f"another thread changed the state of {recorder.scope.name} as it recorded"
                )
            if recording.reusable:
                self._keep(recording, key, structure)
            return rebuild(structure, recording.replay(*found))

    def _keep(self, recording: Recording, key: tuple[object, ...], structure: Any) -> None:
        self._by_key.setdefault(key, []).insert(0, recording)
        self._recent[recording] = key, structure
        if len(self._recent) > _MOST_RECORDINGS:
            oldest = next(iter(self._recent))
            key, _ = self._recent.pop(oldest)
            self._by_key[key].remove(oldest)
            if not self._by_key[key]:
                del self._by_key[key]

    def _note_recording(self, reason: str) -> None:
        self._count += 1
        if self._count == _MOST_RECORDINGS // 2:
            warnings.warn(
                f"the jitted function `{self._name}` has been recorded {self._count} times, because {reason}. "
                "Each recording costs more than a call without jit: pass what changes as a tensor or a float",
                RuntimeWarning,
                stacklevel=4,
            )


def jit(function: Function) -> Function:
    """Record the kernels of `function` on its first call, and replay them on later ones.

    Tensors, arrays and floats among the arguments are inputs of each replay. Their shapes, types and kinds,
    and all other arguments, select a recording. Leaves, buffers, gradients, optimizers and the random
    generator are live: a replay reads them, and repeats `backward`, `assign` and `step`, all or none.

    The globals and closed-over names that `function` itself reads are watched, as are the attributes of
    models. All other Python state is captured by the recording, and side effects such as `print` happen
    only then. Reading a tensor's value inside raises `JitError`.
    """
    if not callable(function):
        raise TypeError(f"jit needs a function, not {type(function).__name__}")
    jitted = _Jitted(function)

    # A model's attributes must not be copied, only its name.
    @functools.wraps(function, updated=())
    def call(*arguments: Any, **keywords: Any) -> Any:
        return jitted(arguments, keywords)

    return cast(Function, call)
