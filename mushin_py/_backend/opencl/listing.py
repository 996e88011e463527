"""The printing pass: a plan as launches of OpenCL C."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from mushin_py._backend.opencl import (
    attention_cpu,
    attention_gpu,
    fft,
    gemm_cpu,
    gemm_gpu,
    gemm_tensor,
    gemv_cpu,
    gemv_gpu,
    linalg,
    nests,
    sparse,
)
from mushin_py._backend.opencl.control import print_control
from mushin_py._backend.opencl.launch import KernelSource, Launch, RoutinePrinter
from mushin_py._backend.opencl.product import ProductParts
from mushin_py._backend.opencl.routines import print_routine
from mushin_py._backend.opencl.rows import print_cumsum
from mushin_py._backend.opencl.scatter import print_scatter, print_segments
from mushin_py._backend.opencl.sorting import print_merging, print_sort
from mushin_py._backend.opencl.updates import print_update
from mushin_py._compile.in_place import is_update
from mushin_py._compile.plan import Plan, Wiring
from mushin_py._compile.schedule import Scheduled
from mushin_py._compile.stage import Allocation, Invocation
from mushin_py._compile.target import Target
from mushin_py._compile.tasks import Control, Fused

_ROUTINES: dict[str, RoutinePrinter] = {
    "argsort": print_sort,
    "select": print_sort,
    "rank": print_merging,
    "merge": print_merging,
    "segments": print_segments,
    "cumsum": print_cumsum,
    "scatter": print_scatter,
    **fft.ROUTINES,
    **linalg.ROUTINES,
    **sparse.ROUTINES,
}


class Listing(NamedTuple):
    wiring: Wiring
    launches: tuple[Launch, ...]


class HostControl(NamedTuple):
    """A loop or cond that the host drives, with a listing in the place of each plan."""

    control: Control
    listings: tuple[Listing, ...]


def print_plan(plan: Plan, target: Target) -> Listing:
    buffers, launches = list(plan.wiring.buffers), list[Launch]()
    overwritten = frozenset(plan.wiring.overwritten)
    for task, positions in plan.tasks:
        if isinstance(task, Fused):
            launch = _print_kernel(task.kernel, target).renumbered(task.buffers.__getitem__)
            launch = launch._replace(operations=task.operations)
        elif not isinstance(task, Control):
            launch = _print_invocation(task, buffers, target)
        elif task.placement == "host":
            listings = tuple([print_plan(inner, target) for inner in task.plans])
            own, host = (*task.operands, *task.results), HostControl(task._replace(plans=()), listings)
            launch = Launch(KernelSource("control", ""), own, frozenset(task.results), (), 1, 1, host)
        else:
            launch = print_control(
                task, buffers, target, partial(_print_kernel, target=target._replace(cores=1))
            )
        written, final = launch.written - overwritten, len(launches) >= plan.wiring.fallible
        launches.append(launch._replace(written=written, positions=positions, final=final))
    return Listing(plan.wiring._replace(buffers=tuple(buffers)), tuple(launches))


def _print_invocation(call: Invocation, buffers: Sequence[Allocation], target: Target) -> Launch:
    if is_update(call):
        return print_update(call, buffers, target)
    if call.parameter.strided and call.parameter.name.startswith("attention"):
        printer = attention_cpu.print_attention if target.cpu else attention_gpu.print_attention
        return printer(call, buffers, target)
    if call.parameter.source or call.parameter.host:
        return print_routine(call, buffers, target)
    return _ROUTINES[call.parameter.name](call, buffers, target)


@lru_cache(2048)
def _print_kernel(kernel: Scheduled, target: Target) -> Launch:
    nest, schedule = kernel.nest, kernel.schedule
    if schedule is None:
        product = ProductParts(nest, target.lanes)
        if not target.cpu:
            if gemv_gpu.suits(product):
                return gemv_gpu.print_kernel(product, target)
            on_tensor_cores = gemm_tensor.suits(product, target)
            return (gemm_tensor.print_kernel if on_tensor_cores else gemm_gpu.print_kernel)(product, target)
        return (gemv_cpu.print_kernel if gemv_cpu.suits(product, target) else gemm_cpu.print_kernel)(
            product, target
        )
    return nests.for_cpu(nest, schedule, target.lanes) if target.cpu else nests.for_gpu(nest, schedule)
