"""A plan whose kernels are compiled: running it is only allocating, setting arguments and launching."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from mushin_py._compiler.launch import Launch
from mushin_py._compiler.plan import Plan, make_plan
from mushin_py._compiler.reuse import plan_reuse
from mushin_py._compiler.target import PADDING
from mushin_py._dtypes import float64
from mushin_py._errors import DeviceError
from mushin_py._ir.node import NO_FAULT
from mushin_py._ir.program import Program
from mushin_py._runtime import profiling
from mushin_py._runtime.session import DeviceBuffer, Session

if TYPE_CHECKING:
    import pyopencl as cl

#: Ctrl-C is not heard during a wait, so a long plan is waited for in runs of about this many bytes, counting
#: the largest buffer of each launch.
_BYTES_PER_RUN = 8 << 20
_BYTES_PER_LAUNCH = _BYTES_PER_RUN // 256


class Storage(NamedTuple):
    """The payload of a data node that is on a device."""

    session: Session
    buffer: DeviceBuffer
    #: The elements, if they have been read already.
    copy: npt.NDArray[Any] | None = None
    #: It was computed because its chain had got too long.
    overflow: bool = False


def _copied_to_host(plan: Plan) -> list[int]:
    """The checks and, as the host waits for those anyway, the single numbers that are ready by then."""
    when = {buffer: at for at, (launch, _) in enumerate(plan.launches) for buffer in launch.written}
    checks = [buffer for buffer, _ in plan.checks]
    end = max([when[buffer] for buffer in checks], default=-1)
    numbers = [each.buffer for each in plan.kept if plan.buffers[each.buffer].size == 1]
    return list(dict.fromkeys([*checks, *[buffer for buffer in numbers if when.get(buffer, end + 1) <= end]]))


class Executable:
    def __init__(self, program: Program, session: Session) -> None:
        if not session.has_float64 and any(instruction[3] is float64 for instruction in program.instructions):
            raise DeviceError(f"{session.device.name} has no float64: use float32, or another device")
        self.session = session
        self.plan = plan = make_plan(program, session.target)
        sizes = [buffer.size * buffer.dtype.itemsize + PADDING for buffer in plan.buffers]
        allocations, heirs, self._peak = plan_reuse(plan.launches, sizes)
        self._largest = max(allocations.values(), default=0)
        session.reserve(self._peak, self._largest)
        session.build(launch.kernel for launch, _ in plan.launches)
        self._has_run = False
        work = accumulate(
            max(_BYTES_PER_LAUNCH, *[sizes[buffer] for buffer in launch.buffers])
            for launch, _ in plan.launches
        )
        runs = [0, *[done // _BYTES_PER_RUN for done in work]]
        #: How many launches remain at the end of each run.
        self._pauses = {0, *[len(runs) - 1 - at for at in range(1, len(runs)) if runs[at] > runs[at - 1]]}
        copied = _copied_to_host(plan)
        kept = {each.buffer for each in plan.kept}
        #: The buffers that are mailboxes, and whether each is a result.
        self._mailed = {buffer: buffer in kept for buffer in copied if session.mailboxes_work}
        allocations = {buffer: size for buffer, size in allocations.items() if buffer not in self._mailed}
        self._steps = [
            (
                launch,
                session.kernels.get(launch.kernel.name),
                [(buffer, allocations[buffer]) for buffer in launch.written if buffer in allocations],
                list(enumerate(launch.buffers)),
                session.upload(np.array([*launch.sizes, 0], np.int64)),
                (launch.groups * launch.group_size,),
                (launch.group_size,),
                [(buffer, plan.buffers[buffer].dtype.numpy) for buffer in copied if buffer in launch.written],
                [(buffer, heirs.get(buffer, buffer)) for buffer in released],
            )
            for launch, released in plan.launches
        ]

    def run(
        self,
        inputs: Sequence[DeviceBuffer],
        scalars: Sequence[Sequence[Any]],
        lines: Sequence[str | None] = (),
    ) -> list[Storage]:
        """The values of `plan.kept`, given the buffers of `plan.inputs` and the numbers of `plan.scalars`.

        No input is changed, so an error loses nothing. The caller holds the session's lock. For profiles,
        `lines` has the origin of each position in the program.
        """
        session, plan = self.session, self.plan
        session.reserve(self._peak, self._largest)
        buffers: list[DeviceBuffer] = [None] * len(plan.buffers)
        for (_, buffer), given in zip(plan.inputs, inputs, strict=True):
            buffers[buffer] = given
        try:
            with np.errstate(over="ignore"):
                for (buffer, dtype, _), numbers in zip(plan.scalars, scalars, strict=True):
                    buffers[buffer] = session.upload(np.array(numbers, dtype.numpy))
            copies = self._launch(buffers, lines)
        except session.cl.Error as error:
            raise session.failure(error, self._peak) from None
        for buffer, message in plan.checks:
            if copies[buffer][0] != NO_FAULT:
                raise IndexError(message.format(copies[buffer][0]))
        return [Storage(session, buffers[kept.buffer], copies.get(kept.buffer)) for kept in plan.kept]

    def _launch(
        self, buffers: list[DeviceBuffer], lines: Sequence[str | None]
    ) -> dict[int, npt.NDArray[Any]]:
        """Start every kernel, and wait for the buffers that the host needs copies of."""
        session = self.session
        allocate, enqueue, queue = session.pool.allocate, session.cl.enqueue_nd_range_kernel, session.queue
        remaining, watched = len(self._steps), session.debug or not self._has_run
        copies, copying = {}, []
        mailboxes = {buffer: session.mailboxes.take() for buffer in self._mailed}
        for buffer, mailbox in mailboxes.items():
            buffers[buffer] = mailbox.buffer
        for launch, kernel, written, arguments, sizes, everything, group, copied, released in self._steps:
            for buffer, size in written:
                buffers[buffer] = allocate(size)
            if kernel is None:
                event = self._on_host(launch, buffers)
            else:
                set_argument = kernel.set_arg
                for position, buffer in arguments:
                    set_argument(position, buffers[buffer])
                set_argument(len(arguments), sizes)
                event = enqueue(queue, kernel, everything, group)
            for buffer, dtype in copied:
                copies[buffer] = np.empty(1, dtype)
                copying.append(event if mailboxes else session.download(buffers[buffer], copies[buffer]))
            # The queue is in order, so whoever gets these next will wait for this kernel.
            for buffer, heir in released:
                buffers[heir] = buffers[buffer]
                buffers[buffer] = None
            if watched:
                # A driver may finish compiling only now, and tell of a failure only in this event.
                event.wait()
                if session.debug:
                    self._report(launch, event)
            for profile in profiling.active:
                profile._add(self._described(launch, lines), event)
            remaining -= 1
            if remaining in self._pauses:
                queue.flush()
                session.throttle(event)
        if not self._has_run:
            session.keep(launch.kernel for launch, _ in self.plan.launches)
            self._has_run = True
        for event in reversed(copying):
            event.wait()
        for buffer, mailbox in mailboxes.items():
            copies[buffer][0] = mailbox.memory.view(copies[buffer].dtype)[0]
            if self._mailed[buffer]:
                buffers[buffer] = session.upload(mailbox.memory)
            session.mailboxes.free.append(mailbox)
        return copies

    def _described(self, launch: Launch, lines: Sequence[str | None]) -> profiling.KernelProfile:
        known = dict.fromkeys(filter(None, [lines[position] for position in launch.positions if lines]))
        buffers = [self.plan.buffers[buffer] for buffer in launch.buffers]
        size = sum(buffer.size * buffer.dtype.itemsize for buffer in buffers)
        return profiling.KernelProfile(launch.kernel.name, tuple(known), 1, 0.0, launch.operations, size)

    def _on_host(self, launch: Launch, buffers: list[DeviceBuffer]) -> cl.Event:
        assert launch.host is not None
        opencl, queue = self.session.cl, self.session.queue
        operands: list[Any] = []
        results: list[Any] = []
        for buffer in launch.buffers:
            written, (size, dtype) = buffer in launch.written, self.plan.buffers[buffer]
            flags = opencl.map_flags.WRITE_INVALIDATE_REGION if written else opencl.map_flags.READ
            array, mapped = opencl.enqueue_map_buffer(
                queue, buffers[buffer], flags, 0, (size,), dtype.numpy, is_blocking=False
            )
            (results if written else operands).append(array)
        mapped.wait()
        try:
            launch.host(operands, results)
        finally:
            events: list[cl.Event] = [array.base.release(queue) for array in operands + results]
        return events[-1]

    def _report(self, launch: Launch, event: cl.Event) -> None:
        microseconds = (event.profile.end - event.profile.start) / 1000
        size = max(self.plan.buffers[buffer].size for buffer in launch.buffers)
        if self.session.debug > 1:
            print(*launch.kernel.helpers, launch.kernel.source, sep="\n", file=sys.stderr)
        print(
            f"{launch.kernel.name:<24} {microseconds:10.1f} us {launch.groups:6} groups "
            f"{len(launch.buffers):3} buffers, the largest of {size} elements",
            file=sys.stderr,
        )
