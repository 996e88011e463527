"""The kernels of `mu.sparse`."""

from mushin_py._backend.opencl.launch import RoutinePrinter

ROUTINES: dict[str, RoutinePrinter] = {}
