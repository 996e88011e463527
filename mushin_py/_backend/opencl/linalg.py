"""The kernels of `mu.linalg`."""

from mushin_py._backend.opencl.launch import RoutinePrinter

ROUTINES: dict[str, RoutinePrinter] = {}
