"""The kernels of `mu.fft`."""

from mushin_py._backend.opencl.launch import RoutinePrinter

ROUTINES: dict[str, RoutinePrinter] = {}
