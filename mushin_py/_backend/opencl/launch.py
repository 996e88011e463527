"""A kernel's source, and how to launch it."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from mushin_py._compile.stage import Allocation, Invocation
from mushin_py._compile.target import Target
from mushin_py._dtypes import BY_NAME, bfloat16, boolean, float16, float32, float64, int8, int32, int64, uint8

_WIDE = {float32: "float", float64: "double", int32: "int", int64: "long", boolean: "int"}
REGISTER = {dtype: _WIDE[dtype.wide] for dtype in BY_NAME.values() if not dtype.is_complex}
MEMORY = {**_WIDE, boolean: "uchar", int8: "char", uint8: "uchar", bfloat16: "ushort", float16: "ushort"}
SUBROUTINE_PARAMETERS = ["long item", "long items", "__local void *scratch"]


class Subroutine(NamedTuple):
    """The work of a CPU's kernel, as a function that other kernels can call too.

    After the buffers and their sizes, it takes `item` and `items`, and `scratch` bytes of local memory.
    """

    name: str
    scratch: int


class KernelSource(NamedTuple):
    name: str
    source: str
    #: Functions that the source calls. Kernels in one program share them.
    helpers: tuple[str, ...] = ()
    #: The name of the user's operation that it came from, if any.
    foreign: str | None = None
    function: Subroutine | None = None
    #: It is built to run in the calling thread.
    inline: bool = False
    #: How many buffers it takes, if a launch may give it fewer.
    slots: int = 0

    @property
    def key(self) -> tuple[str, bool]:
        return self.name, self.inline


class Launch(NamedTuple):
    """A kernel takes its buffers, and then one more that holds `sizes` as longs."""

    kernel: KernelSource
    buffers: tuple[int, ...]
    #: Those that it makes. An update in place makes none.
    written: frozenset[int]
    sizes: tuple[int, ...]
    groups: int
    group_size: int
    #: What the host has to do, in the place of the kernel or around it.
    host: Any = None
    #: For profiles: its arithmetic operations, and the positions in the function that it computes.
    operations: int = 0
    positions: tuple[int, ...] = ()
    #: It comes after all that can fail, in a plan that overwrites state.
    final: bool = False

    def renumbered(self, number: Callable[[int], int]) -> Launch:
        """The same over other buffers."""
        return self._replace(
            buffers=tuple(map(number, self.buffers)), written=frozenset(map(number, self.written))
        )


def kernel_name(kind: str, source: str, helpers: Iterable[str] = ()) -> str:
    digest = hashlib.blake2b("".join([*helpers, source]).encode(), digest_size=6).hexdigest()
    return f"{re.sub('[^A-Za-z0-9]', '_', kind)[:40]}_{digest}"


def calling_kernel(part: Launch, buffers: Sequence[Allocation]) -> Launch:
    """`part`, whose kernel is only a function so far, with a kernel that calls that."""
    function, names = part.kernel.function, [f"b{at}" for at in range(len(part.buffers))]
    assert function is not None
    parameters = [
        f"__global {'' if buffer in part.written else 'const '}{MEMORY[buffers[buffer].dtype]} *{name}"
        for buffer, name in zip(part.buffers, names, strict=True)
    ]
    name = kernel_name(function.name.rpartition("_")[0], function.name)
    lines = [
        f"__kernel void {name}({', '.join(parameters)}, __global const long *sizes) {{",
        f"    __local long16 scratch[{max(1, -(-function.scratch // 128))}];",
        f"    {function.name}({', '.join(names)}, sizes, get_global_id(0), get_global_size(0), scratch);",
        "}",
    ]
    return part._replace(kernel=part.kernel._replace(name=name, source="\n".join(lines)))


#: Prints the kernel of a `Routine` that the back end knows by name.
RoutinePrinter: TypeAlias = Callable[[Invocation, Sequence[Allocation], Target], Launch]
