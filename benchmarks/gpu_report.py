"""What the kernels of four steps would ask of a GPU, with no GPU at hand.

It needs `apt install clang-19 libclc-19 intel-opencl-icd` and `pip install nvidia-cuda-nvcc-cu12`. A maker's
own OpenCL compiler may differ from these, and none of this says anything about speed.
"""

import argparse
import math
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

sys.path.append(str(Path(__file__).parents[1] / "examples"))
os.environ["MUSHIN_SCHEDULE"] = "gpu"

import chat
import numpy as np
import resnet18
import workloads
from gpu_compilers import COMPILERS

import mushin_py as mu
from mushin_py._backend.opencl import session
from mushin_py._backend.opencl.launch import Launch
from mushin_py._backend.opencl.listing import print_plan
from mushin_py._backend.opencl.programs import PREAMBLE
from mushin_py._compile.loops import Let
from mushin_py._compile.plan import Options, Wiring, make_plan
from mushin_py._compile.target import DEFAULT_TILE, SMALL_TILE, Target
from mushin_py._compile.tasks import Fused, Task
from mushin_py._graph.function import Function

#: An H100's multiprocessors, and limits that all three devices have.
TARGET = Target(1, cores=132, local_memory=48 << 10, work_group_size=256, arguments=128, tile=DEFAULT_TILE)


def training(model: Any, inputs: mu.Constant, labels: mu.Constant) -> None:
    mu.jit(workloads.our_step(model))(inputs, labels)


def resnet() -> None:
    training(resnet18.ResNet18(), mu.zeros(32, 3, 224, 224), mu.zeros(32, dtype=mu.int64))


def gpt2() -> None:
    workloads.WORKLOADS["gpt2"] = workloads.Gpt(8, 1024, width=768, heads=12, blocks=12, vocabulary=50_257)
    training(workloads.our_model("gpt2"), mu.zeros(8, 1024, dtype=mu.int64), mu.zeros(8192, dtype=mu.int64))


def gpt2_autocast() -> None:
    with mu.autocast(mu.bfloat16):
        gpt2()


def decoding() -> None:
    """One token of SmolLM2-135M, with a cache of 2,048 places."""
    config = chat.Config(49_152, 576, 1536, 30, 9, 3, 64, 1e-5, 1e5, tied=True)
    model, cache = chat.Llama(config).freeze(), chat.new_cache(config, 2048, "float32")
    chat.choose_next(model, mu.Constant(np.zeros((1, 1), np.int64)), cache, 0.0, 1.0)


class Planned(Exception):
    """The step is not run."""


def function_of(step: Callable[[], None]) -> tuple[Function, Options]:
    def stop(function: Function, options: Options, _: session.Session) -> None:
        raise Planned(function, options)

    try:
        with mock.patch("mushin_py._jit.varying.compile_function", stop):
            step()
    except Planned as planned:
        return planned.args
    raise AssertionError("nothing was recorded")


def _bytes(task: Task, launch: Launch, wiring: Wiring) -> int:
    """All of each buffer, but of a table that rows are looked up in, no more than is looked up."""
    elements = {at: wiring.buffers[at].size for at in launch.buffers}
    if isinstance(task, Fused):
        for statement in task.kernel.nest.statements():
            if isinstance(statement, Let) and statement.step.kind == "gather":
                table = task.buffers[statement.step.buffer]
                elements[table] = min(elements[table], math.prod(task.kernel.nest.extents))
    return sum(count * wiring.buffers[at].dtype.itemsize for at, count in elements.items())


def report(function: Function, options: Options, compiler: str, each_kernel: bool) -> bool:
    """Print one line, and say whether no kernel spills."""
    target = TARGET._replace(
        tile=SMALL_TILE if compiler == "DG2" else DEFAULT_TILE, tensor_cores=compiler == "sm_90"
    )
    plan = make_plan(function, target, options)
    wiring, launches = print_plan(plan, target)
    kernels = {launch.kernel.name: launch.kernel for launch in launches if launch.kernel.source}
    helpers = dict.fromkeys(helper for kernel in kernels.values() for helper in kernel.helpers)
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "step.cl")
        source.write_text("\n\n".join([PREAMBLE, *helpers, *[kernel.source for kernel in kernels.values()]]))
        needs = COMPILERS[compiler](source)
    sizes = np.array(
        [_bytes(task, launch, wiring) for (task, _), launch in zip(plan.tasks, launches, strict=True)]
    )
    groups, operations = np.array([(launch.groups, launch.operations) for launch in launches]).T
    arithmetic, traffic = (np.average(groups >= TARGET.cores, weights=each) for each in (operations, sizes))
    registers, spilled, local = zip(*[needs[kernel] for kernel in kernels], strict=True)
    print(
        f"  {compiler:<8}{len(launches):5} launches, at most {max(registers)} registers and {max(local):,} "
        f"bytes of local memory, {np.count_nonzero(spilled)} of {len(kernels)} kernels spill; "
        f"{arithmetic:.1%} of the arithmetic and {traffic:.1%} of the bytes in at least {TARGET.cores} groups"
    )
    for kernel in kernels if each_kernel else ():
        own = np.array([launch.kernel.name == kernel for launch in launches])
        share = sizes[own].sum() / sizes.sum()
        print(f"    {kernel:<32}{own.sum():4} x {groups[own].min():8} groups {share:6.1%} {needs[kernel]}")
    return not any(spilled)


def main() -> int:
    steps = {"resnet": resnet, "gpt2": gpt2, "autocast": gpt2_autocast, "decoding": decoding}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", default=list(steps), help=", ".join(steps))
    parser.add_argument("--compilers", nargs="*", default=list(COMPILERS), choices=list(COMPILERS))
    parser.add_argument("--kernels", action="store_true", help="a line for each kernel too")
    arguments = parser.parse_args()
    clean = []
    for name in arguments.steps:
        print(name, flush=True)
        recorded = function_of(steps[name])
        clean += [report(*recorded, compiler, arguments.kernels) for compiler in arguments.compilers]
    return not all(clean)


if __name__ == "__main__":
    sys.exit(main())
