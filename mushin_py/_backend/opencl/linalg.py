"""The kernels of `mu.linalg`."""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._backend.opencl import factors, small_matrices, spectra
from mushin_py._backend.opencl.launch import MEMORY, Launch, RoutinePrinter
from mushin_py._backend.opencl.matrix_blocks import blocks_for, with_parts
from mushin_py._backend.opencl.printer import Printer, fill
from mushin_py._backend.opencl.rows import row_by_row
from mushin_py._backend.opencl.teams import print_team
from mushin_py._compile.stage import Allocation, Invocation
from mushin_py._compile.target import Target
from mushin_py._composite.linalg.routines import NOTED_SWEEPS

#: What each kernel calls its operands and results, and its body.
_BY_TEAMS = {
    "cholesky": ("matrix factor", factors.CHOLESKY),
    "lu": ("matrix factors order sign", factors.LU),
    "solve_triangular": ("matrix given solution", factors.SOLVE_TRIANGULAR),
    "qr": ("matrix q r", factors.QR),
    "eigh": ("matrix failed values vectors", spectra.spectrum("eigh", NOTED_SWEEPS)),
    "svd": ("matrix failed values u vh", spectra.spectrum("svd", NOTED_SWEEPS)),
}
_BY_TEAMS |= {
    f"{name}_of_small": (_BY_TEAMS[name][0], with_parts(small_matrices.RUN, each_vector=body))
    for name, body in (
        ("cholesky", small_matrices.CHOLESKY),
        ("lu", small_matrices.LU),
        ("solve_triangular", small_matrices.SOLVE_TRIANGULAR),
    )
}


def _print_factorisation(call: Invocation, buffers: Sequence[Allocation], target: Target) -> Launch:
    functions = blocks_for(target) | spectra.functions_for(target.cpu) | small_matrices.FUNCTIONS
    return print_team(call, buffers, target, *_BY_TEAMS[call.parameter.name], functions)


def _print_product(call: Invocation, buffers: Sequence[Allocation], target: Target) -> Launch:
    printer, (source, divisor) = Printer.for_routine(buffers, target.lanes), call.operands
    body = fill(
        factors.PRODUCT,
        S=MEMORY[buffers[source].dtype],
        source=printer.pointer(source),
        divisor=printer.pointer(divisor),
        result=printer.pointer(call.results[0], written=True),
    )
    return row_by_row(call, printer, body, target, cost=40)


ROUTINES: dict[str, RoutinePrinter] = {
    **dict.fromkeys(_BY_TEAMS, _print_factorisation),
    "pivot_product": _print_product,
}
