"""Kernels in which a team works on one matrix at a time, written once for CPUs and GPUs.

On a GPU the team is a work-group, whose members share out the loops `EACH` and `ACROSS`, and meet at `SYNC`.
All go through every other loop. Of those only `ROUNDS` may hold a `SYNC`, and it runs at least once: PoCL
copies all the code after each barrier that might be skipped.

On a CPU the team is one work-item. `ACROSS` and `ALONG` go by whole vectors, from the one that holds the
first column. So the rows of a workspace are padded, with zeros.

`$S` is a scalar, `$V` a vector of `$W` of them, `$at(p)` the vector at `p`, and `$lanes` numbers its lanes.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from mushin_py._backend.opencl import vectors
from mushin_py._backend.opencl.launch import MEMORY, Launch
from mushin_py._backend.opencl.printer import Printer, fill
from mushin_py._compile.stage import Allocation, Invocation
from mushin_py._compile.target import Target
from mushin_py._dtypes import DType, float32
from mushin_py._graph.sizes import deferred, estimate

# A compiler that unrolled or vectorised these loops would only take longer.
_LOOPS = """#define PLAINLY _Pragma("clang loop vectorize(disable) interleave(disable) unroll(disable)")
#define ROUNDS(i, from, to, by) PLAINLY for (long i = (from), more = 1; more; i += (by), more = i < (to))
#define STEP(i, from, to, by) PLAINLY for (long i = (from) + OWN_ZERO; i < (to); i += (by))
#define FOR(i, from, to) STEP(i, from, to, 1)
#define EACH(i, from, to) STEP(i, (from) + MEMBER, to, MEMBERS)
#define ALONG(j, from, to, width) STEP(j, (from) & -width, to, width)
#define ACROSS(j, from, to, width) STEP(j, ((from) & -width) + MEMBER * width, to, MEMBERS * width)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))"""

_TEAM_OF_CPU = """#define WORKER item
#define MEMBER 0
#define OWN_ZERO 0
#define MEMBERS 1
#define SYNC"""

# PoCL adds barriers to each loop that it knows all members to go through alike, which is slow to compile.
_TEAM_OF_GPU = """#define WORKER (long)get_group_id(0)
#define MEMBER (long)get_local_id(0)
#define OWN_ZERO (MEMBER >> 20)
#define MEMBERS (long)get_local_size(0)
#define SYNC barrier(CLK_GLOBAL_MEM_FENCE)"""

_VECTOR = "typedef $V part_of_${S}_row __attribute__((aligned(sizeof($S))));"

_TASKS = """
__global $S *const work = $workspace + WORKER * room;
const long first_task = tasks * WORKER / workers, last_task = tasks * (WORKER + 1) / workers;
ROUNDS(task, first_task, last_task, 1) {
$body
SYNC;
}
"""

#: A call would take longer than these functions do.
_BRIEF = ("accumulate", "dot", "givens", "note")
#: A GPU's team for a small matrix, and for any other.
_SMALL_TEAM, _LARGE_TEAM = 32, 256


def width_of(dtype: DType, target: Target) -> int:
    """The elements in one register."""
    return max(1, target.lanes * 4 // dtype.itemsize)


def _words(dtype: DType, target: Target) -> dict[str, object]:
    scalar, width, single = MEMORY[dtype], width_of(dtype, target), dtype is float32
    vector = f"{scalar}{width if width > 1 else ''}"
    return {
        "S": scalar,
        "V": vector,
        "W": width,
        "at": f"*(__global part_of_{scalar}_row *)",
        "lanes": f"({vector})({', '.join(map(str, range(width)))})",
        "spaced": ", ".join(f"from[{lane} * step]" for lane in range(width)),
        "total": " + ".join(f"sum.s{lane:x}" for lane in range(width)) if width > 1 else "sum",
        "bits": "uint" if single else "ulong",
        "LIMIT": "FLT" if single else "DBL",
    }


def print_team(
    call: Invocation,
    buffers: Sequence[Allocation],
    target: Target,
    names: str,
    body: str,
    functions: Mapping[str, str],
) -> Launch:
    """`body` does one `task`. It has the operands and results by their `names`, and memory at `work`.

    Each of the `functions` that it comes to call is defined. One may only call those before it.
    """
    printer, sizes = Printer.for_routine(buffers, target.lanes), dict(call.parameter.sizes)
    sizes["workers"] = deferred(min, sizes["workers"], sizes["tasks"])
    words = _words(buffers[call.operands[0]].dtype, target)
    for name, buffer in zip([*names.split(), "workspace"], (*call.operands, *call.results), strict=True):
        words[name] = printer.pointer(buffer, written=buffer in call.results)
    for name, size in sizes.items():
        printer.size(size, name)
    called, text = list[str](), body
    for name, function in reversed(list(functions.items())):
        if re.search(rf"\b{name}_\$S\(", text):
            qualifiers = vectors.INLINE if name in _BRIEF else "FUNCTION" * target.cpu
            called.insert(0, f"{qualifiers} {function}")
            text += function
    for helper in (_LOOPS, _TEAM_OF_CPU if target.cpu else _TEAM_OF_GPU, _VECTOR, *called):
        printer.helpers[fill(helper, **words)] = None
    is_small = max(estimate(sizes.get(side, 0)) for side in ("m", "n", "chunk")) <= _SMALL_TEAM
    members = min(target.work_group_size, _SMALL_TEAM if is_small else _LARGE_TEAM)
    source = fill(_TASKS, body=fill(body, **words), **words)
    launch = printer.finish(call.parameter.name, source, sizes["workers"], members)
    # Each bundle that it joined would have to compile it again, which takes about a second.
    return launch._replace(kernel=launch.kernel._replace(function=None))
