"""A listing whose kernels are compiled: running it is only allocating, setting arguments and launching."""

from __future__ import annotations

import sys
from array import array as typed_array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress, count
from operator import call, is_
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from mushin_py._backend.opencl import host, updates
from mushin_py._backend.opencl.bundle import bundled
from mushin_py._backend.opencl.clock import seconds_of
from mushin_py._backend.opencl.gemm_tensor import HALVES
from mushin_py._backend.opencl.inline import shared_buffers
from mushin_py._backend.opencl.launch import Launch
from mushin_py._backend.opencl.listing import HostControl, Listing, print_plan
from mushin_py._backend.opencl.self_check import try_tensor_cores
from mushin_py._backend.opencl.session import DeviceBuffer, GroupTooLarge, Session
from mushin_py._backend.opencl.steps import steps_of
from mushin_py._backend.opencl.storage import Payload, Storage
from mushin_py._compile.memory import plan_memory
from mushin_py._compile.plan import Options, Show, make_plan
from mushin_py._dtypes import complex128, float32, float64
from mushin_py._errors import DeviceError
from mushin_py._graph.function import Function, functions_in
from mushin_py._graph.node import PADDING
from mushin_py._ops.core import NO_FAULT, error_of

if TYPE_CHECKING:
    import pyopencl as cl

#: The user's lines that a launch came from.
Lines: TypeAlias = Callable[[Launch], tuple[str, ...]]
#: A call that takes no arguments and runs no Python.
Command: TypeAlias = Callable[[], Any]
#: The event of reading a check, what it is read into, and the check's message.
_Fault: TypeAlias = tuple["cl.Event | None", npt.NDArray[np.int64], str]
#: Each is told of every launch: its lines, the bytes in its buffers, and its event.
observers: list[Callable[[Launch, tuple[str, ...], int, cl.Event], None]] = []


def call_together(commands: Sequence[Command], condition: Iterable[bool]) -> list[Any]:
    """Their results, or none if the one item of `condition` is false.

    All this runs in C, so neither Ctrl-C nor another thread can come between the condition and the last.
    """
    return list(map(call, chain.from_iterable(compress([commands], condition))))


def compile_function(function: Function, options: Options, session: Session) -> Executable:
    require_types(function, session)
    while True:
        plan = make_plan(function, session.target, options, shown_passes(session))
        listing = bundled(print_plan(plan, session.target), session.target, options.repeats)
        with suppress(GroupTooLarge):
            return Executable(listing, session)


def require_types(function: Function, session: Session) -> None:
    """Refuse a type that the device lacks, and get it ready for one that it has not met."""
    for equation in function.equations if session.untried_tensor_cores or not session.has_float64 else ():
        if equation.dtype in (float64, complex128) and not session.has_float64:
            raise DeviceError(f"{session.device.name} has no float64: use float32, or another device")
        if equation.dtype in HALVES and session.untried_tensor_cores:
            try_tensor_cores(session, compile_function)
        for inner in functions_in(equation.parameter):
            require_types(inner, session)


def shown_passes(session: Session) -> Show | None:
    return (lambda name, made: print(f"-- {name}\n{made}", file=sys.stderr)) if session.debug > 2 else None


def no_lines(launch: Launch) -> tuple[str, ...]:
    return ()


def lines_at(origins: Sequence[str | None]) -> Lines:
    """Given the line of each position in the function."""
    return lambda launch: tuple(
        dict.fromkeys(filter(None, [origins[at] for at in launch.positions if origins]))
    )


def _all_launches(listing: Listing) -> Iterator[Launch]:
    for launch in listing.launches:
        yield launch
        for inner in launch.host.listings if isinstance(launch.host, HostControl) else ():
            yield from _all_launches(inner)


class Executable:
    def __init__(self, listing: Listing, session: Session) -> None:
        self.session = session
        self.wiring, self._launches = wiring, launches = listing
        self._sizes = sizes = [buffer.size * buffer.dtype.itemsize + PADDING for buffer in wiring.buffers]
        memory = plan_memory(launches, sizes, wiring.lasting())
        self.peak, self._largest = memory.peak, max(memory.allocations.values(), default=0)
        session.reserve(self.peak, self._largest)
        session.build(launch.kernel for launch in _all_launches(listing))
        session.check_groups(_all_launches(listing))
        self.has_run = False
        #: The buffers that outlast a run: those of constants, and of scalars.
        self._lasting: list[DeviceBuffer] = [None] * len(sizes)
        for buffer, dtype, numbers in wiring.constants:
            self._lasting[buffer] = session.upload(np.array(numbers, dtype.numpy))
        self._bodies = {
            id(launch): [Executable(inner, session) for inner in launch.host.listings]
            for launch in launches
            if isinstance(launch.host, HostControl)
        }
        #: The numbers that each buffer of scalars was last given.
        self._numbers: list[Sequence[Any]] = [()] * len(wiring.scalars)
        shared = shared_buffers(listing)
        #: The inputs that `put` takes.
        self.shared_inputs = shared.inputs
        #: The memory of each buffer that is shared with the host. An input's is made when it is needed.
        self.arrays: dict[int, npt.NDArray[Any]] = {}
        self._lengths = {buffer: len(positions) for buffer, _, positions in wiring.scalars}
        for buffer in shared.scalars | shared.results:
            self.shared(buffer)
        self._ready: dict[int, cl.Event] = {}
        steps = list(steps_of(listing, session, sizes, memory, shared.results))
        self.steps = [step for step in steps if not step.launch.final]
        self.final_steps = steps[len(self.steps) :]
        self._starts_inline = bool(launches) and launches[0].kernel.inline

    def shared(self, buffer: int) -> tuple[DeviceBuffer, npt.NDArray[Any]]:
        if buffer not in self.arrays:
            size, dtype = self.wiring.buffers[buffer]
            self._lasting[buffer], array = self.session.shared(self._lengths.get(buffer, size), dtype)
            self.arrays[buffer] = array
        return self._lasting[buffer], self.arrays[buffer]

    def start(self) -> list[DeviceBuffer]:
        """The buffers for one run, by their numbers. The caller adds the inputs, and any that are renewed."""
        self.session.runs += 1
        return self._lasting.copy()

    def put(self, buffer: int, elements: npt.NDArray[Any]) -> DeviceBuffer:
        """A buffer for one of `shared_inputs`, with these padded elements until the next run."""
        memory, array = self.shared(buffer)
        array[:] = elements
        return memory

    def run(
        self,
        buffers: list[DeviceBuffer],
        scalars: Sequence[Sequence[Any]],
        lines: Lines = no_lines,
        journals: list[DeviceBuffer] | None = None,
    ) -> None:
        """Fill in the `buffers` of `wiring.kept`, given the numbers of its `scalars`.

        The caller holds the session's lock. No input is changed, but for the tables of `wiring.journal`,
        whose buffer is first added to `journals`. The final launches, which overwrite state, are left for
        `prepare` and `finish`.
        """
        session, wiring = self.session, self.wiring
        session.reserve(self.peak, self._largest)
        try:
            for at, numbers in enumerate(scalars):
                buffer, buffers[buffer] = self.set_scalars(at, numbers)
            if self._starts_inline:
                session.queue.finish()
            if wiring.journal:
                assert journals is not None
                buffers[wiring.journal.buffer] = notes = session.pool.allocate(
                    self._sizes[wiring.journal.buffer]
                )
                queue = (self.steps or self.final_steps)[0].queue
                session.cl.enqueue_fill_buffer(queue, notes, np.int64(0), 0, 8 * len(wiring.journal.entries))
                journals.append(notes)
            if self.steps:
                self._launch(buffers, lines)
        except session.cl.Error as error:
            raise session.failure(error, self.peak) from None

    def result(
        self, buffers: list[DeviceBuffer], buffer: int, commands: list[Command] | None = None
    ) -> Payload:
        """One of `wiring.kept`, given what `prepare` returned."""
        if (array := self.arrays.get(buffer)) is None:
            return Storage(self.session, buffers[buffer], False, self._ready.get(buffer))
        copy = array.copy()
        if commands:
            commands.append(partial(copy.__setitem__, ..., array))
        return copy

    def compute(self, inputs: Sequence[DeviceBuffer], lines: Lines = no_lines) -> list[DeviceBuffer]:
        """The results of a plan that has no scalars and no state, and is not inline."""
        buffers = self.start()
        for (_, buffer), given in zip(self.wiring.inputs, inputs, strict=True):
            buffers[buffer] = given
        self.run(buffers, (), lines)
        return [buffers[kept.buffer] for kept in self.wiring.kept]

    def set_scalars(self, at: int, numbers: Sequence[Any]) -> tuple[int, DeviceBuffer]:
        """The number and the memory of one of `wiring.scalars`, which from now on holds `numbers`."""
        buffer, dtype, _ = self.wiring.scalars[at]
        # Most are the very same objects in every replay.
        if not self._numbers[at] or not all(map(is_, numbers, self._numbers[at])):
            # Unlike NumPy, this makes a float that is too large infinite with no warning.
            elements = typed_array("f", numbers) if dtype is float32 else np.array(numbers, dtype.numpy)
            self._numbers[at] = ()
            if buffer in self.arrays:
                self.arrays[buffer][: len(numbers)] = np.frombuffer(elements, dtype.numpy)
            else:
                self._lasting[buffer] = self.session.upload(np.frombuffer(elements, dtype.numpy))
            self._numbers[at] = numbers
        return buffer, self._lasting[buffer]

    def finish(self, commands: list[Command], condition: Iterable[bool]) -> bool:
        """Call what `prepare` gave, and whatever the caller added, if `condition` holds. Say if it did."""
        session = self.session
        try:
            if not (results := call_together(commands, condition)):
                return False
            for step, event in zip(self.final_steps, results[1::2], strict=False):
                if not self.has_run:
                    event.wait()
                elif step.pauses:
                    session.throttle(event)
        except session.cl.Error as error:
            raise session.failure(error, self.peak) from None
        if not self.has_run:
            self._keep()
        return True

    def _keep(self) -> None:
        self.session.keep(launch.kernel for launch in self._launches)
        self.has_run = True

    def before(self, journal: DeviceBuffer, table: int, buffer: DeviceBuffer) -> npt.NDArray[Any]:
        """What `buffer` held when it was given as the input `table` to the run that kept `journal`."""
        layout, buffers = self.wiring.journal, self.wiring.buffers
        assert layout is not None
        elements = self.session.read(buffer, *buffers[table])
        updates.undo(layout, self.session.read(journal, *buffers[layout.buffer]), table, elements)
        return elements

    def _launch(self, buffers: list[DeviceBuffer], lines: Lines) -> None:
        """Start the kernels before the final ones, and wait for their checks."""
        session = self.session
        allocate, enqueue = session.pool.allocate, session.cl.enqueue_nd_range_kernel
        watched = session.debug or not self.has_run
        faults: list[_Fault] = []
        for step in self.steps:
            launch, kernel, queue, made, rest, grid, needs_host, checks, released, numbers, pauses = step
            for buffer, size in made:
                buffers[buffer] = allocate(size)
            if needs_host:
                # What follows from a bad index means nothing, so neither a loop nor the user may see it.
                _raise_any(faults)
            if kernel is None:
                event = self._on_host(launch, buffers, lines)
            else:
                deque(map(kernel.set_arg, count(), [buffers[at] for at in launch.buffers] + rest), 0)
                event = enqueue(queue, kernel, *grid)
                if needs_host:
                    event = host.resume(session, launch, buffers, kernel) or event
            for buffer, message in checks:
                copying = None
                if (fault := self.arrays.get(buffer)) is None:
                    fault = np.empty(1, np.int64)
                    copying = session.cl.enqueue_copy(queue, fault, buffers[buffer], is_blocking=False)
                faults.append((copying, fault, message))
            for buffer in numbers:
                self._ready[buffer] = event
            # The queue is in order, so whoever gets these next will wait for this kernel.
            for buffer, successor in released:
                buffers[successor] = buffers[buffer]
                buffers[buffer] = None
            if watched:
                # A driver may finish compiling only now, and tell of a failure only in this event.
                event.wait()
                if session.debug:
                    self._report(launch, event)
            for observer in observers and (() if isinstance(launch.host, HostControl) else observers):
                size = sum(self._sizes[buffer] - PADDING for buffer in launch.buffers)
                observer(launch, lines(launch), size, event)
            if pauses:
                session.throttle(event)
        if not (self.has_run or self.final_steps):
            self._keep()
        if faults:
            _raise_any(faults)

    def prepare(self, buffers: list[DeviceBuffer]) -> list[Command]:
        """Allocate all that the final kernels need, and give two commands for each."""
        commands: list[Command] = []
        allocate, enqueue = self.session.allocate, self.session.cl.enqueue_nd_range_kernel
        for launch, kernel, queue, made, rest, grid, _, _, released, _, _ in self.final_steps:
            assert kernel is not None
            for buffer, size in made:
                if buffers[buffer] is None:
                    buffers[buffer] = allocate(size)
            arguments = map(kernel.set_arg, count(), [buffers[at] for at in launch.buffers] + rest)
            commands += partial(deque, arguments, 0), partial(enqueue, queue, kernel, *grid)
            for buffer, successor in released:
                buffers[successor] = buffers[buffer]
                buffers[buffer] = None
        return commands

    def _on_host(self, launch: Launch, buffers: list[DeviceBuffer], lines: Lines) -> cl.Event:
        if not isinstance(launch.host, HostControl):
            return host.call_function(self.session, launch.host, self.wiring.buffers, buffers)

        own = self._bodies[id(launch)]
        bodies = [partial(body.compute, lines=lambda _: lines(launch)) for body in own]
        return host.drive(self.session, launch.host, bodies, buffers)

    def _report(self, launch: Launch, event: cl.Event) -> None:
        microseconds = seconds_of(event) * 1e6
        size = max([self.wiring.buffers[buffer].size for buffer in launch.buffers], default=0)
        if self.session.debug > 1:
            print(*launch.kernel.helpers, launch.kernel.source, sep="\n", file=sys.stderr)
        print(
            f"{launch.kernel.name:<24} {microseconds:10.1f} us {launch.groups:6} groups "
            f"{len(launch.buffers):3} buffers, the largest of {size} elements",
            file=sys.stderr,
        )


def _raise_any(faults: list[_Fault]) -> None:
    for copying, fault, message in faults:
        if copying:
            copying.wait()
        if fault[0] != NO_FAULT:
            raise error_of(message, fault[0])
    faults.clear()
