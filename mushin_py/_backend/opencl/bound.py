"""An executable with kernels of its own, whose arguments stay set from one run to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from operator import call
from typing import Any

from mushin_py._backend.opencl.executable import Command, Executable, call_together
from mushin_py._backend.opencl.session import DeviceBuffer
from mushin_py._backend.opencl.steps import ReadyLaunch
from mushin_py._backend.opencl.storage import Payload, Storage
from mushin_py._ops.core import NO_FAULT, error_of

#: It keeps its temporaries between runs. A plan that is any larger would not notice the time that this saves.
_MOST_BYTES, _MOST_LAUNCHES = 8 << 20, 256


def can_bind(executable: Executable) -> bool:
    steps, wiring = executable.steps + executable.final_steps, executable.wiring
    kept = {each.buffer for each in wiring.kept}
    return (
        0 < len(steps) <= _MOST_LAUNCHES
        and wiring.journal is None
        and all(step.launch.host is None for step in steps)
        and all(buffer in executable.arrays for buffer, _ in wiring.checks)
        and kept.isdisjoint({buffer for _, buffer in wiring.inputs}.difference(wiring.overwritten))
        and sum(size for step in steps for buffer, size in step.made if buffer not in kept) <= _MOST_BYTES
    )


class Bound:
    def __init__(self, executable: Executable, buffers: list[DeviceBuffer], wanted: Collection[int]) -> None:
        """`buffers` has the inputs that stay the same, which the caller keeps alive during each run.

        Each run gives the `wanted` results new memory.
        """
        self._executable, self._session = executable, executable.session
        #: For each buffer, what sets it as an argument.
        self._uses: dict[int, list[Callable[[DeviceBuffer], None]]] = defaultdict(list)
        self._temporaries: list[DeviceBuffer] = []
        self._fresh: list[tuple[int, int]] = []
        self._results: dict[int, DeviceBuffer] = {}
        self._early = [self._bind(step, buffers, wanted) for step in executable.steps]
        self._final = [self._bind(step, buffers, wanted) for step in executable.final_steps]
        self._checks = [(executable.arrays[buffer], message) for buffer, message in executable.wiring.checks]
        steps = executable.steps + executable.final_steps
        if steps[0].launch.kernel.inline:
            self._early.insert(0, self._session.queue.finish)
        self._is_queued = not steps[-1].launch.kernel.inline

    def _bind(self, step: ReadyLaunch, buffers: list[DeviceBuffer], wanted: Collection[int]) -> Command:
        session, kernel = self._session, self._session.new_kernel(step.launch.kernel)
        for buffer, size in step.made:
            if buffer in wanted:
                self._fresh.append((buffer, size))
            elif buffers[buffer] is None:
                buffers[buffer] = session.allocate(size)
                self._temporaries.append(buffers[buffer])
        for position, buffer in enumerate(step.launch.buffers):
            self._uses[buffer].append(partial(kernel.set_arg, position))
        for position, memory in enumerate([buffers[at] for at in step.launch.buffers] + step.rest):
            kernel.set_arg(position, memory)
        for buffer, successor in step.released:
            buffers[successor] = buffers[buffer]
        return partial(session.cl.enqueue_nd_range_kernel, step.queue, kernel, *step.grid)

    def set(self, buffer: int, memory: DeviceBuffer) -> None:
        """Give an input for the next run. The caller keeps it alive until then."""
        for use in self._uses[buffer]:
            use(memory)

    def run(
        self, scalars: Sequence[Sequence[Any]], commit: Sequence[Command], condition: Iterable[bool]
    ) -> bool:
        """`Executable.run`, and then `finish` with the final launches and `commit`."""
        session = self._session
        for at, numbers in enumerate(scalars):
            self.set(*self._executable.set_scalars(at, numbers))
        for buffer, size in self._fresh:
            self._results[buffer] = session.allocate(size)
            self.set(buffer, self._results[buffer])
        try:
            events = list(map(call, self._early))
            for fault, message in self._checks:
                if fault.item(0) != NO_FAULT:
                    raise error_of(message, fault[0])
            if self._final or commit:
                if not (results := call_together([*self._final, *commit], condition)):
                    return False
                events += results[: len(self._final)]
            if self._is_queued:
                session.throttle(events[-1])
        except session.cl.Error as error:
            raise session.failure(error, self._executable.peak) from None
        return True

    def result(self, buffer: int) -> Payload:
        """One of those that are wanted, once after each run."""
        array = self._executable.arrays.get(buffer)
        return Storage(self._session, self._results.pop(buffer)) if array is None else array.copy()
