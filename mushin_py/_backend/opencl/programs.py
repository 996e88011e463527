"""Building a program from source, or from what an earlier process kept of it."""

from __future__ import annotations

import contextlib
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from mushin_py._backend.opencl import cache

if TYPE_CHECKING:
    import pyopencl as cl

#: What every program starts with. Clang's built-in functions come and go between its versions.
PREAMBLE = """#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef __has_builtin
#define HAS(name) __has_builtin(name)
#else
#define HAS(name) 0
#endif"""


def options_for(handle: cl.Device) -> list[str]:
    import pyopencl as cl

    # Without it, a GPU's quotients and roots may be off by several units in the last place.
    can_round = handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(can_round)]


class Program:
    """For a driver that compiles all of a program when it is built."""

    def __init__(self, context: cl.Context, handle: cl.Device, source: str) -> None:
        self._devices, self._options = [handle], options_for(handle)
        self._key = cache.digest(handle.name, handle.version, handle.driver_version, self._options, source)
        self.handle = self._build(context, source, cache.fetch(self._key))

    def _build(self, context: cl.Context, source: str, files: dict[str, bytes]) -> cl.Program:
        import pyopencl as cl

        if "binary" in files:
            with contextlib.suppress(cl.Error):
                return self._built(cl.Program(context, self._devices, [files["binary"]]))
        program = self._built(cl.Program(context, source))
        cache.store(self._key, {"binary": program.binaries[0]})
        return program

    def _built(self, program: cl.Program) -> cl.Program:
        program.build(self._options, self._devices)
        return program

    def keep(self) -> None:
        """Some of its kernels have now run: store whatever that added."""


class PoclProgram(Program):
    """PoCL makes a kernel's machine code at its first launch, in a folder that it names for the program."""

    def _build(self, context: cl.Context, source: str, files: dict[str, bytes]) -> cl.Program:
        import pyopencl as cl

        root = cache.own_folder()
        root.mkdir(parents=True, exist_ok=True)
        cache.require_room(source)
        self._kept = set(files)
        self._folder = _unpack(files, root)
        before = _folders(root)
        program = self._built(cl.Program(context, source))
        if len(made := _folders(root) - before) == 1:
            self._folder = Path(made.pop())
        return program

    def keep(self) -> None:
        if self._folder is None:
            return
        root = cache.own_folder()
        with contextlib.suppress(OSError):
            paths = [self._folder / "program.bc", *self._folder.glob("*/*/*.so")]
            named = {path.relative_to(root).as_posix(): path for path in paths}
            if named.keys() != self._kept:
                cache.store(self._key, {name: path.read_bytes() for name, path in named.items()})
                self._kept = set(named)


def _folders(root: Path) -> set[str]:
    return {inner.path for outer in os.scandir(root) if outer.is_dir() for inner in os.scandir(outer)}


def _unpack(files: dict[str, bytes], root: Path) -> Path | None:
    """Put a program's files where PoCL will look for them. It sees all of them or none."""
    if not files:
        return None
    name = Path(*Path(next(iter(files))).parts[:2])
    draft = root / "draft"
    try:
        shutil.rmtree(draft, ignore_errors=True)
        for file, content in files.items():
            path = draft / Path(file).relative_to(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        (root / name).parent.mkdir(exist_ok=True)
        return draft.rename(root / name)
    except OSError:
        return None
