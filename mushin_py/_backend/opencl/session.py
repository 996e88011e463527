"""The device in use: its queue, its memory and its compiled kernels."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
import numpy.typing as npt

from mushin_py._backend.opencl import devices, pairs, pinning
from mushin_py._backend.opencl.devices import Device
from mushin_py._backend.opencl.launch import KernelSource, Launch
from mushin_py._backend.opencl.programs import PREAMBLE, PoclProgram, Program
from mushin_py._compile.target import Target
from mushin_py._dtypes import DType
from mushin_py._errors import DeviceError
from mushin_py._graph.node import PADDING

if TYPE_CHECKING:
    import pyopencl as cl

#: A `pyopencl.Buffer`, or one from the pool, which goes back there when it is dropped.
DeviceBuffer: TypeAlias = Any

#: Held while the graph is read or changed, and while kernels are given arguments and launched.
lock = threading.RLock()

#: The pool may keep this many bytes beyond twice the most that was ever in use.
_POOL_SLACK = 64 << 20
#: How many runs may wait in the queue. A short queue bounds memory, and lets Ctrl-C be heard.
_QUEUED_RUNS = 4
#: A smaller upload is not worth the time that it takes to count.
_COUNTED_UPLOAD = 64 << 10


class GroupTooLarge(Exception):
    """A kernel allows fewer items in a group than its device does. The target now says so: plan again."""


class Session:
    def __init__(self, wanted: int | str | None) -> None:
        self.device, self.handle = devices.choose(wanted)
        import pyopencl as cl
        import pyopencl.tools

        self.cl = cl
        debug = os.environ.get("MUSHIN_DEBUG") or "0"
        if debug not in ("0", "1", "2", "3"):
            raise DeviceError(f"MUSHIN_DEBUG must be 0, 1, 2 or 3, not {debug!r}")
        self.debug = int(debug)
        self._twin = devices.inline_twin(self.handle)
        self.context = cl.Context([self.handle, *filter(None, [self._twin])])
        timed = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(self.context, self.handle, timed)
        #: Its commands have run when they return. They do not wait for `queue`, which must be finished first.
        self.inline = self._twin and cl.CommandQueue(self.context, self._twin, timed)
        on_cpu, self._on_pocl = self.device.kind == "cpu", "Portable Computing Language" in self.device.driver
        if on_cpu:
            pinning.pin(self.handle.max_compute_units)
        schedule = os.environ.get("MUSHIN_SCHEDULE") or ("cpu" if on_cpu else "gpu")
        lanes = {"cpu": devices.lanes_of(self.device), "cpu8": 8, "cpu16": 16, "gpu": 1}
        if schedule not in lanes:
            raise DeviceError(f"MUSHIN_SCHEDULE must be one of {', '.join(lanes)}, not {schedule!r}")
        self.target = Target(
            lanes=lanes[schedule],
            cores=self.handle.max_compute_units,
            local_memory=self.handle.local_mem_size,
            work_group_size=min(self.handle.max_work_group_size, self.handle.max_work_item_sizes[0]),
            arguments=self.handle.max_parameter_size // 8,
            tile=devices.tile_of(self.device),
            # OpenCL promises no such thing, but PoCL's are threads of this process.
            teamwork=on_cpu and self._on_pocl,
            inline=bool(self.inline) and schedule != "gpu",
            bfloat16_pairs=on_cpu and self._on_pocl and lanes[schedule] == 16 and pairs.has_instruction(),
        )
        #: They are checked when a half type is first used.
        self.untried_tensor_cores = not self.target.cpu and devices.has_tensor_cores(self.handle)
        self.has_float64 = bool(self.handle.double_fp_config)
        self._largest_buffer, self._memory = self.handle.max_mem_alloc_size, self.handle.global_mem_size
        # Without ALLOC_HOST_PTR a CPU driver allocates at first use, where failure is a crash. With it, the
        # command by which the other allocator forces each allocation is a waste, whatever pyopencl warns.
        on_host = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR
        with warnings.catch_warnings(action="ignore"):
            self.pool = pyopencl.tools.MemoryPool(
                pyopencl.tools.DeferredAllocator(self.context, on_host)
                if on_cpu
                else pyopencl.tools.ImmediateAllocator(self.queue)
            )
        self._copy_flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        #: Uploads are outside the pool, whose memory could only be filled by waiting for the queue.
        self._counted = type("Upload", (cl.Buffer,), {})
        self._uploads: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._freed: list[weakref.ref[Any]] = []
        self._uploaded_bytes = self._most_in_use = 0
        #: How many plans have been started.
        self.runs = 0
        self._queued: deque[cl.Event] = deque()
        self.kernels: dict[tuple[str, bool], cl.Kernel] = {}
        self._programs: dict[tuple[str, bool], Program] = {}

    def upload(self, array: npt.NDArray[Any]) -> DeviceBuffer:
        """A buffer holding a copy of `array`. It does not wait for the queue."""
        if is_counted := array.nbytes >= _COUNTED_UPLOAD:
            self.reserve(array.nbytes, array.nbytes)
        try:
            buffer = (self._counted if is_counted else self.cl.Buffer)(
                self.context, self._copy_flags, hostbuf=array
            )
        except self.cl.Error as error:
            raise self.failure(error, array.nbytes) from None
        if is_counted:
            # This callback is written in C, so it cannot swallow a Ctrl-C.
            reference = weakref.ref(buffer, self._freed.append)
            self._uploads[id(reference)] = reference, array.nbytes
            self._uploaded_bytes += array.nbytes
        return buffer

    def allocate(self, size: int) -> DeviceBuffer:
        self.reserve(size, size)
        try:
            return self.pool.allocate(size)
        except self.cl.Error as error:
            raise self.failure(error, size) from None

    def shared(self, size: int, dtype: DType) -> tuple[DeviceBuffer, npt.NDArray[Any]]:
        """A buffer for inline kernels, and its very memory as an array, padding and all."""
        alignment, length = self.handle.mem_base_addr_align // 8, size * dtype.itemsize + PADDING
        memory = np.zeros(length + alignment, np.uint8)
        array = memory[-memory.ctypes.data % alignment :][:length].view(dtype.numpy)
        flags = self.cl.mem_flags.READ_WRITE | self.cl.mem_flags.USE_HOST_PTR
        return self.cl.Buffer(self.context, flags, hostbuf=array.view(np.uint8)), array

    def copy(self, buffer: DeviceBuffer, size: int) -> DeviceBuffer:
        """A new buffer with the first `size` bytes of this one."""
        copied = self.allocate(size + PADDING)
        try:
            self.cl.enqueue_copy(self.queue, copied, buffer, byte_count=size)
        except self.cl.Error as error:
            raise self.failure(error, size) from None
        return copied

    def failure(self, error: cl.Error, size: int) -> Exception:
        """What to raise for the driver's error, in work that needed `size` bytes."""
        status = self.cl.status_code
        if error.code in (
            status.MEM_OBJECT_ALLOCATION_FAILURE,
            status.OUT_OF_HOST_MEMORY,
            status.OUT_OF_RESOURCES,
            status.INVALID_BUFFER_SIZE,
        ):
            self.pool.free_held()
            return MemoryError(f"{self.device.name} could not allocate {size:,} bytes: {error}")
        return DeviceError(
            f"{self.device.name} failed to run a kernel: {error}. `python -m mushin_py doctor` may say why"
        )

    def read(
        self, buffer: DeviceBuffer, count: int, dtype: DType, start: int = 0, ready: cl.Event | None = None
    ) -> npt.NDArray[Any]:
        """Its elements from `start` on, once they are `ready`, or else all that was launched has run."""
        array = np.empty(count, dtype.numpy)
        # Each queue is for one thread at a time.
        with lock:
            if self.inline:
                (ready.wait if ready else self.queue.finish)()
            self.cl.enqueue_copy(self.inline or self.queue, array, buffer, src_offset=start * dtype.itemsize)
        return array

    def reserve(self, total: int, largest: int) -> None:
        """Make sure that `total` more bytes fit, of which `largest` are one buffer."""
        pool = self.pool
        while self._freed:
            self._uploaded_bytes -= self._uploads.pop(id(self._freed.pop()), (None, 0))[1]
        in_use = pool.active_bytes + self._uploaded_bytes + total
        if largest > self._largest_buffer:
            raise MemoryError(
                f"cannot allocate a tensor of {largest - PADDING:,} bytes: the most that {self.device.name} "
                f"allows is {self._largest_buffer:,}"
            )
        if in_use > self._memory:
            raise MemoryError(
                f"cannot allocate {total:,} more bytes: {self.device.name} has {self._memory:,}, "
                f"and {in_use - total:,} are in use"
            )
        if (pooled := in_use - self._uploaded_bytes) > self._most_in_use:
            self._most_in_use = pooled
        room = self._memory - total - self._uploaded_bytes
        if pool.managed_bytes > min(2 * self._most_in_use + _POOL_SLACK, room):
            pool.free_held()

    def throttle(self, event: cl.Event) -> None:
        """Note the end of a run, and wait for an earlier one if we are far ahead of the device."""
        self.queue.flush()
        self._queued.append(event)
        if len(self._queued) > _QUEUED_RUNS:
            self._queued.popleft().wait()

    def build(self, kernels: Iterable[KernelSource]) -> None:
        """Compile those that are new. Ours share one program, since each program has a high fixed cost."""
        new = {kernel.key: kernel for kernel in kernels if kernel.source and kernel.key not in self.kernels}
        own = [kernel for kernel in new.values() if kernel.foreign is None]
        batches = [[kernel for kernel in own if kernel.inline == inline] for inline in (False, True)]
        for batch in [*batches, *[[kernel] for kernel in new.values() if kernel.foreign is not None]]:
            if batch:
                self._build_program(batch)

    def _build_program(self, kernels: list[KernelSource]) -> None:
        cl, handle = self.cl, self._twin if self._twin and kernels[0].inline else self.handle
        helpers = dict.fromkeys(helper for kernel in kernels for helper in kernel.helpers)
        source = "\n\n".join([PREAMBLE, *helpers, *[k.source for k in kernels]])
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = (PoclProgram if self._on_pocl else Program)(self.context, handle, source)
        except cl.Error as error:
            what = f"the kernel of {kernels[0].foreign!r}" if kernels[0].foreign is not None else "a kernel"
            raise DeviceError(f"{self.device.name} cannot compile {what}: {error}") from None
        self._programs.update({kernel.key: program for kernel in kernels})
        self.kernels.update({kernel.key: self.new_kernel(kernel) for kernel in kernels})

    def new_kernel(self, kernel: KernelSource) -> cl.Kernel:
        """One that has been built, with arguments of its own."""
        return self.cl.Kernel(self._programs[kernel.key].handle, kernel.name)

    def check_groups(self, launches: Iterable[Launch]) -> None:
        """A kernel that needs many registers has a lower limit than the device."""
        for launch in launches:
            if launch.group_size > (most := self._largest_group(launch)):
                self.target = self.target._replace(work_group_size=min(most, self.target.work_group_size))
                raise GroupTooLarge

    def _largest_group(self, launch: Launch) -> int:
        if launch.group_size == 1:
            return 1
        asked = self.cl.kernel_work_group_info.WORK_GROUP_SIZE
        return max(1, cast(int, self.kernels[launch.kernel.key].get_work_group_info(asked, self.handle)))

    def keep(self, kernels: Iterable[KernelSource]) -> None:
        """Store these kernels, which have just run, for later processes."""
        for program in {self._programs[kernel.key] for kernel in kernels if kernel.source}:
            program.keep()


_current: Session | None = None
_forked = False


def current() -> Session:
    """The session, which begins when the first value is computed."""
    global _current
    if _current is None:
        with lock:
            _current = _current or _begin(os.environ.get("MUSHIN_DEVICE") or None)
    return _current


def allocated_bytes() -> int:
    """In the results of kernels that are still in use."""
    return 0 if _current is None else _current.pool.active_bytes


def _begin(wanted: int | str | None) -> Session:
    refuse_if_forked()
    return Session(wanted)


def is_forked() -> bool:
    return _forked


def refuse_if_forked() -> None:
    if _forked:
        raise DeviceError(
            "OpenCL cannot be used in a process that was forked after its parent began to use it: start "
            'processes with multiprocessing.get_context("spawn"), or let a data loader\'s workers give arrays'
        )


def _after_fork() -> None:
    global _current, _forked
    if devices.drivers_started:
        # Its threads did not come along, so even releasing it could hang.
        _abandoned.append(_current)
        _current, _forked = None, True
    lock.release()


_abandoned: list[Session | None] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=_after_fork)


def device() -> Device:
    """The device in use. If none is yet, this chooses one, as computing a value would."""
    return current().device


def synchronize() -> None:
    """Wait for the kernels that have been launched, as a timing must. Reading a value waits by itself."""
    current().queue.finish()


def use_device(wanted: int | str | Device) -> Device:
    """Compute on the device with this number, or with this text in its name, kind or driver.

    Tensors move over when they are next used. A device that does not work raises a DeviceError,
    and the one in use stays so.
    """
    global _current
    if isinstance(wanted, bool) or not isinstance(wanted, int | str | Device):
        raise TypeError(f"a device is chosen by its number or by part of its name, not by {wanted!r}")
    with lock:
        session = _begin(wanted.number if isinstance(wanted, Device) else wanted)
        if _current is None or session.device != _current.device:
            _current = session
        return _current.device
