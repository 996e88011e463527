"""The warnings of one jitted function. Each is given once, at the user's call."""

from __future__ import annotations

import inspect
import os
import traceback
import warnings
from collections.abc import Iterable

from mushin_py._jit.call import JitCall
from mushin_py._jit.foreign import Difference
from mushin_py._jit.observer import Effect
from mushin_py._jit.survey import Survey

#: Comparing more bytes than this on each call takes milliseconds.
_MOST_COMPARED = 32 << 20
_MOST_REMEMBERED = 1024
_HERE = os.path.dirname(__file__)


class Notices:
    def __init__(self, name: str, line: str) -> None:
        """`line` is where the function starts."""
        self._function, self._line = f"the jitted function `{name}`", line
        self._given: set[object] = set()
        #: For each sort of arguments, what the last call with them did that no replay can.
        self._last: dict[object, set[tuple[str | None, str]]] = {}

    def _warn(self, subject: object, message: str) -> None:
        if subject not in self._given:
            frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
            ours = (at for at, frame in enumerate(frames) if not frame.f_code.co_filename.startswith(_HERE))
            warnings.warn(message, RuntimeWarning, stacklevel=next(ours, 0) + 1)
            self._given.add(subject)

    def effects(self, call: JitCall, effects: list[Effect]) -> None:
        """What happens only once for like arguments, such as filling a cache, is no cause for alarm."""
        last = self._last.pop(likeness := call.likeness(), ())
        if effects and len(self._last) < _MOST_REMEMBERED:
            self._last[likeness] = {(each.line, each.action) for each in effects}
        for line, action, remedy in effects:
            if (line, action) in last:
                self._warn(
                    "effect",
                    f"{line or self._line}: {self._function} {action}, which a replay cannot repeat. So "
                    f"it is recorded again on each call, which is right but slower than no jit: {remedy}",
                )

    def replaying(self, call: JitCall, appends: Iterable[Effect]) -> None:
        if self._last:
            self._last.pop(call.likeness(), None)
        for line, action, remedy in appends:
            self._warn(
                action,
                f"{line or self._line}: {self._function} {action} only as it is recorded, and not in a "
                f"replay: {remedy}",
            )

    def differences(self, differences: Iterable[Difference]) -> None:
        for line, message, _ in differences:
            self._warn(line, f"{line}: {self._function} {message}")

    def cost(self, survey: Survey) -> None:
        if survey.cost > _MOST_COMPARED:
            self._warn(
                "cost",
                f"{self._line}: {self._function} reads `{survey.costliest[1]}`, which is large, and each "
                "call has to see whether it has changed: pass the part that is needed as an argument, make "
                "it a mu.Constant, or set an array's `flags.writeable` to False",
            )

    def fixed(self, line: str | None) -> None:
        self._warn(
            ("fixed", line),
            f"{self._function} is recorded for each shape, despite `dynamic_axes`, because {line} turns a "
            "varying size into a plain number: use `x.shape[...]` as it is. "
            "The length of a Fourier transform cannot vary",
        )

    def recorded_often(self, count: int, reason: str) -> None:
        if "effect" not in self._given:
            self._warn(
                "often",
                f"{self._function} has been recorded {count} times, because {reason}. Each recording costs "
                "more than a call without jit: pass what changes as a tensor, a float or a bool, and name "
                "sizes that change in `dynamic_axes`",
            )
