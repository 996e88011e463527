"""Try OpenCL in a process that may die of it. This file runs as a script, without the package.

With no argument it lists the devices. With an index, it builds and runs a kernel on that one.
"""

import contextlib
import sys

import numpy as np
import pyopencl as cl

_SOURCE = """
__kernel void probe(__global float *numbers) { vstore8(2 * sqrt(vload8(0, numbers)), 0, numbers); }
"""


def listed() -> list[cl.Device]:
    """The devices of all drivers. One driver's refusal does not hide the others."""
    devices: list[cl.Device] = []
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                devices += platform.get_devices()
    return devices


def main(arguments: list[str]) -> None:
    devices = listed()
    if not arguments:
        return
    context = cl.Context([devices[int(arguments[0])]])
    queue = cl.CommandQueue(context)
    numbers = np.arange(8, dtype=np.float32) ** 2
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=numbers)
    cl.Kernel(cl.Program(context, _SOURCE).build(), "probe")(queue, (1,), (1,), buffer).wait()
    cl.enqueue_copy(queue, numbers, buffer)
    if not np.allclose(numbers, 2 * np.arange(8)):
        sys.exit("the test kernel was skipped, or gave wrong numbers")


if __name__ == "__main__":
    main(sys.argv[1:])
