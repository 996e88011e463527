"""The compiler's front door: from a program to the launches that compute it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from mushin_py._compiler import gemm_cpu, gemm_gpu, loops, memo
from mushin_py._compiler.access import row_major
from mushin_py._compiler.bundle import bundle
from mushin_py._compiler.fuse import Group, fuse
from mushin_py._compiler.launch import MEMORY, Kernel, Launch, kernel_name
from mushin_py._compiler.lower import Lowering
from mushin_py._compiler.roots import choose_roots, deduplicate
from mushin_py._compiler.stage import Buffer, Call
from mushin_py._compiler.target import Target
from mushin_py._dtypes import DType
from mushin_py._ir.node import Shape
from mushin_py._ir.program import Program


class Kept(NamedTuple):
    """A value of the program that is in a buffer when the plan has run."""

    position: int
    buffer: int
    #: None if row-major.
    strides: Shape | None


class Plan(NamedTuple):
    buffers: list[Buffer]
    #: (position in the program, buffer).
    inputs: list[tuple[int, int]]
    #: Each buffer of scalars, with its type and the positions of its members.
    scalars: list[tuple[int, DType, list[int]]]
    #: Each launch, with the buffers that nothing needs after it.
    launches: list[tuple[Launch, list[int]]]
    #: The outputs in their order, and then the held values that happened to be stored.
    kept: list[Kept]
    #: (buffer of a fault, message).
    checks: list[tuple[int, str]]


def make_plan(program: Program, target: Target) -> Plan:
    instructions, moved = deduplicate(program)
    origin = {new: old for old, new in enumerate(moved)}
    outputs = [moved[position] for position in program.outputs]
    # A fault that is data already was checked when it was computed.
    faults = [
        (sources[1], message)
        for kind, sources, _, _, message in instructions
        if kind == "check" and instructions[sources[1]][0] != "data"
    ]
    roots = choose_roots(instructions, outputs, program.unfused_size)

    lowering, wanted_dense = Lowering(instructions, target), set(outputs)
    purposes: dict[int, int] = {}
    for position in sorted(roots):
        count = len(lowering.buffers)
        kind, dense = instructions[position][0], position in wanted_dense
        if kind != "kernel" and not (dense and kind == "reshape"):
            memo.store(lowering, position, dense)
        if dense:
            lowering.dense(position)
        purposes.update(dict.fromkeys(range(count, len(lowering.buffers)), origin[position]))
    kept = [Kept(position, lowering.dense(moved[position]).buffer, None) for position in program.outputs]
    checks = [(lowering.dense(fault).buffer, message) for fault, message in faults]
    kernels = fuse(lowering.stages, lowering.buffers, target, program.unfused_size)

    lasting = {each.buffer for each in kept} | {buffer for buffer, _ in checks}
    needed = lasting.union(*map(_read_from_memory, kernels))
    launches = [
        _described(_print(each, lowering.buffers, needed, target), each, purposes) for each in kernels
    ]
    if program.repeats:
        launches = bundle(launches, lowering.buffers, target)
    written = frozenset[int]().union(*[launch.written for launch in launches])
    for position in _still_wanted(program, moved, lowering, written):
        buffer, strides, _ = lowering.stored[moved[position]]
        kept.append(
            Kept(
                position, buffer, None if strides == row_major(program.instructions[position][2]) else strides
            )
        )
        lasting.add(buffer)

    last_use = {buffer: index for index, launch in enumerate(launches) for buffer in launch.buffers}
    return Plan(
        lowering.buffers,
        [(origin[position], buffer) for position, buffer in lowering.inputs.items()],
        [
            (buffer, dtype, [origin[at] for at in members])
            for dtype, (buffer, members) in lowering.scalars.items()
        ],
        [
            (
                launch,
                # A kernel may take one buffer in two places.
                [
                    each
                    for each in dict.fromkeys(launch.buffers)
                    if last_use[each] == index and each not in lasting
                ],
            )
            for index, launch in enumerate(launches)
        ],
        kept,
        checks,
    )


def _read_from_memory(kernel: Group | Call) -> set[int]:
    return set(kernel.operands) if isinstance(kernel, Call) else kernel.buffers - kernel.members.keys()


def _still_wanted(
    program: Program, moved: list[int], lowering: Lowering, written: Collection[int]
) -> list[int]:
    """The stored values that are held, or that a held value would otherwise have to compute again."""
    held, outputs, wanted = set(program.held), set(program.outputs), []
    for position in reversed(range(len(moved))):
        if position in held and position not in outputs:
            stored = lowering.stored.get(moved[position])
            if stored and stored.buffer in written:
                wanted.append(position)
            else:
                held.update(program.instructions[position][1])
    return wanted


def _described(launch: Launch, kernel: Group | Call, purposes: Mapping[int, int]) -> Launch:
    computed, operations = (
        (launch.written, 0) if isinstance(kernel, Call) else (kernel.members, kernel.operations())
    )
    positions = tuple([purposes[buffer] for buffer in computed if buffer in purposes])
    return launch._replace(operations=operations, positions=positions)


def _print(
    kernel: Group | Call, buffers: Sequence[Buffer], needed: Collection[int], target: Target
) -> Launch:
    if isinstance(kernel, Call):
        return _print_call(kernel, buffers, target)
    for_product = gemm_cpu.print_kernel if target.cpu else gemm_gpu.print_kernel
    for_loops = loops.for_cpu if target.cpu else loops.for_gpu
    return memo.printed(for_product if kernel.product else for_loops, kernel, buffers, needed, target)


def _print_call(call: Call, buffers: Sequence[Buffer], target: Target) -> Launch:
    custom, own = call.kernel, (*call.operands, *call.results)
    if custom.host:
        return Launch(Kernel(custom.name, ""), own, frozenset(call.results), (), 1, 1, custom.host)
    items = min(custom.items, target.cores) if target.cpu and custom.elastic else custom.items
    parameters = [
        f"__global {'const ' if at < len(call.operands) else ''}{MEMORY[buffers[buffer].dtype]} *{name}"
        for at, (buffer, name) in enumerate(zip(own, custom.names, strict=True))
    ]
    sizes = (("items", items), *custom.sizes)
    lines = [
        f"({', '.join(parameters)}, __global const long *mushin_sizes) {{",
        *[f"const long {name} = mushin_sizes[{at}];" for at, (name, _) in enumerate(sizes)],
        "const long item = get_global_id(0);",
        "if (item >= items) return;",
        custom.body,
        "}",
    ]
    source = "\n".join(lines)
    name = kernel_name(f"custom_{custom.name}" if custom.foreign else custom.name, source)
    kernel = Kernel(name, f"__kernel void {name}{source}", (), custom.name if custom.foreign else None)
    # On a CPU the items of one group share a core, which suits many light items and not a few heavy ones.
    width = 1 if target.cpu and not custom.foreign else min(64, target.work_group_size)
    return Launch(
        kernel, own, frozenset(call.results), tuple([size for _, size in sizes]), -(-items // width), width
    )
