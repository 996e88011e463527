"""The compiler's front door: it runs the passes, from a Function to the kernels that compute it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from mushin_py._compile import memo
from mushin_py._compile.access import row_major
from mushin_py._compile.decompose import Rewrite, decompose
from mushin_py._compile.fuse import Group, fuse
from mushin_py._compile.hasten import hasten
from mushin_py._compile.in_place import Journal, write_in_place
from mushin_py._compile.loops import Nest
from mushin_py._compile.lower import Lowering
from mushin_py._compile.overwrite import overwrite
from mushin_py._compile.roots import CALLS, choose_roots, instructions_of
from mushin_py._compile.schedule import Placement, place
from mushin_py._compile.simplify import simplify
from mushin_py._compile.split import split
from mushin_py._compile.stage import Allocation, Invocation
from mushin_py._compile.target import Target
from mushin_py._compile.tasks import Control, Fused, Task, written
from mushin_py._compile.widen import widen
from mushin_py._composite.loops import Loop
from mushin_py._dtypes import DType
from mushin_py._graph.function import Equation, Function
from mushin_py._graph.primitive import DATA, Processor
from mushin_py._graph.sizes import Shape, varies
from mushin_py._ops.core import BadMatrix, Routine

#: How many rounds a `while_loop` inside another loop is taken to have.
_LIKELY_ROUNDS = 8


class Options(NamedTuple):
    #: Positions that are wanted later. If one is stored anyway, its buffer is not reused.
    held: tuple[int, ...] = ()
    #: Results with at most this many elements each get a kernel of their own.
    unfused_size: int = 0
    #: It will run many times, which pays for kernels that no other function can share.
    repeats: bool = False
    #: Positions of data that nothing will read afterwards, so that an update may write into it.
    lent: tuple[int, ...] = ()
    #: The outputs that are new state, by their places, each with the position of the old if that is an input.
    replaces: tuple[tuple[int, int | None], ...] = ()


class Kept(NamedTuple):
    """A value of the function that is in a buffer when the plan has run."""

    position: int
    buffer: int
    #: None if row-major.
    strides: Shape | None


class Wiring(NamedTuple):
    """How the buffers of a plan connect to its function."""

    buffers: tuple[Allocation, ...]
    #: (position in the function, buffer), for each input that is data.
    inputs: tuple[tuple[int, int], ...]
    #: Each buffer of scalars, with the positions of its members; and each of constants, with their values.
    scalars: tuple[tuple[int, DType, tuple[int, ...]], ...]
    constants: tuple[tuple[int, DType, tuple[int, ...]], ...]
    #: The outputs in their order, and then the held values that happened to be stored.
    kept: tuple[Kept, ...]
    #: (buffer of a fault, message).
    checks: tuple[tuple[int, str], ...]
    #: The positions whose check this runs.
    checked: tuple[int, ...]
    journal: Journal | None
    #: The inputs that hold a result afterwards, and the results that may be given memory which is in use.
    overwritten: tuple[int, ...]
    renewed: tuple[int, ...]
    #: How many tasks come before those that write to either, which must all run or none.
    fallible: int
    #: The inputs and outputs that hold complex numbers, as twice as many real ones.
    interleaved: tuple[int, ...]

    def tables(self) -> set[int]:
        """The inputs that are updated in place."""
        return {entry.table for entry in self.journal.entries} if self.journal else set()

    def lasting(self) -> set[int]:
        own = [*[buffer for buffer, _ in self.checks], *(self.journal or ())[:1]]
        return {*[each.buffer for each in self.kept], *own}


class Plan(NamedTuple):
    wiring: Wiring
    #: In order, each with the positions in the function that it computes.
    tasks: tuple[tuple[Task, tuple[int, ...]], ...]

    def everything(self) -> Iterator[tuple[Plan, Task]]:
        """The tasks, those inside loops and branches included."""
        for task, _ in self.tasks:
            yield self, task
            for plan in task.plans if isinstance(task, Control) else ():
                yield from plan.everything()


#: Is shown what each pass gives, under its name.
Show: TypeAlias = Callable[[str, object], None]


def make_plan(function: Function, target: Target, options: Options, show: Show | None = None) -> Plan:
    return plan_from(function, to_core(function, target, show), target, options, show)


def to_core(function: Function, target: Target, show: Show | None = None) -> Rewrite:
    """The passes from a Function to a Function."""
    decomposed = decompose(function, Processor(target.cpu, target.cores))
    if apart := split(decomposed.function, target.cpu):
        decomposed = decomposed.then(apart)
    widened = decomposed.then(widen(decomposed.function))
    simplified = widened.then(simplify(widened.function))
    if show:
        show("graph", function)
        show("decompose", decomposed.function)
        show("widen", widened.function)
        show("simplify", simplified.function)
    hastened = hasten(simplified.function)
    return simplified.then(hastened) if hastened else simplified


def plan_from(
    function: Function, core: Rewrite, target: Target, options: Options, show: Show | None = None
) -> Plan:
    """The remaining passes, given what `to_core` made of `function`."""
    instructions, (_, _, outputs, effects) = instructions_of(core.function), core.function
    checks = {
        at: (sources[1], text)
        for at, (kind, sources, _, _, text) in enumerate(instructions)
        if kind == "check"
    }
    # Unlike a check, a reshape shares the buffer of its source. That saves a copy of a matrix's factors.
    of_matrices = {at: fault for at, (fault, text) in checks.items() if isinstance(text, BadMatrix)}
    for at in of_matrices:
        _, sources, shape, dtype, _ = instructions[at]
        instructions[at] = "reshape", sources[:1], shape, dtype, None
    lowering = Lowering(instructions, target)
    purposes = _lower(lowering, (*outputs, *of_matrices.values()), effects, options.unfused_size)
    kept = [
        Kept(old, lowering.dense(new).buffer, None)
        for old, new in zip(function.outputs, outputs, strict=True)
    ]
    faults = [(lowering.dense(fault).buffer, message) for fault, message in checks.values()]
    kernels = fuse(lowering.stages, lowering.buffers, target, options.unfused_size)

    needed = {each.buffer for each in kept} | {buffer for buffer, _ in faults}
    needed.update(*[each.reads() for each in kernels])
    tasks, positions = list[Task](), list[tuple[int, ...]]()
    for kernel in kernels:
        computed = kernel.members if isinstance(kernel, Group) else kernel.results
        positions.append(tuple([core.origins[purposes[buffer]] for buffer in computed if buffer in purposes]))
        tasks.append(_task(kernel, lowering.buffers, needed, target, show))
    kept += _still_wanted(
        function, options.held, core.moved, lowering, {b for t in tasks for b in written(t)}
    )
    # A callback could read the old value while it is being overwritten.
    lent = {
        buffer for at, buffer in lowering.inputs.items() if core.origins[at] in options.lent and not effects
    }
    tasks, places, journal = write_in_place(tasks, lowering.buffers, {each.buffer for each in kept}, lent)
    kept = [each._replace(buffer=places.get(each.buffer, each.buffer)) for each in kept]
    given = {core.origins[position]: buffer for position, buffer in lowering.inputs.items()}
    # A table that is updated in place must stay as its journal has it, until the step is complete.
    tables = set(places.values())
    replaces = {
        kept[at].buffer: None if old is None else given.get(old)
        for at, old in (options.replaces if target.cpu and not effects else ())
        if tables.isdisjoint([kept[at].buffer, None if old is None else given.get(old)])
    }
    tasks, places, renewed, fallible = overwrite(
        tasks, lowering.buffers, replaces, [each.buffer for each in kept], dict(faults)
    )
    ends = [*given.items(), *[(each.position, places.get(each.buffer, each.buffer)) for each in kept]]
    wiring = Wiring(
        tuple(lowering.buffers),
        tuple([(core.origins[position], buffer) for position, buffer in lowering.inputs.items()]),
        tuple(
            [
                (b, dtype, tuple([core.origins[at] for at in own]))
                for dtype, (b, own) in lowering.scalars.items()
            ]
        ),
        tuple([(b, dtype, tuple(own)) for dtype, (b, own) in lowering.constants.items()]),
        tuple([each._replace(buffer=places.get(each.buffer, each.buffer)) for each in kept]),
        tuple(faults),
        tuple([core.origins[position] for position in checks]),
        journal,
        tuple(places.values()),
        renewed,
        fallible,
        tuple([buffer for at, buffer in ends if function.equations[at].dtype.is_complex]),
    )
    return Plan(wiring, tuple(zip(tasks, positions, strict=True)))


def _lower(
    lowering: Lowering, outputs: Sequence[int], effects: Sequence[int], unfused_size: int
) -> dict[int, int]:
    """Make the stages, and give the position that each buffer is for."""
    instructions, wanted_dense, purposes = lowering.instructions, set(outputs), dict[int, int]()
    barriers = {position for position, instruction in enumerate(instructions) if instruction[0] == "barrier"}
    roots = choose_roots(instructions, outputs, unfused_size)
    for position in sorted(roots | barriers):
        count, kind, dense = len(lowering.buffers), instructions[position][0], position in wanted_dense
        if position in barriers:
            lowering.stages.append(None)
        if kind in CALLS:
            lowering.invoke(position, is_effect=position in effects)
        elif position in roots and not (dense and kind == "reshape"):
            memo.store(lowering, position, dense)
        if dense:
            lowering.dense(position)
        purposes.update(dict.fromkeys(range(count, len(lowering.buffers)), position))
    return purposes


def _task(
    kernel: Group | Invocation,
    buffers: Sequence[Allocation],
    needed: Collection[int],
    target: Target,
    show: Show | None,
) -> Task:
    if isinstance(kernel, Group):
        scheduled, order = memo.scheduled(kernel, buffers, needed, target)
        if show:
            show("fuse", f"{len(kernel.members)} stages over {kernel.size} elements, in the buffers {order}")
            show("loops", scheduled.nest)
            show("schedule", scheduled.schedule or "the template for products")
        return Fused(scheduled, order, kernel.operations())
    if isinstance(kernel.parameter, Routine):
        return kernel
    loop = kernel.parameter._replace(functions=()) if isinstance(kernel.parameter, Loop) else None
    # A loop's index comes first, and a cond's predicate is no input of its functions.
    layouts = (None, *kernel.layouts) if loop else kernel.layouts[1:]
    plans = tuple([_plan_inside(function, layouts, target, show) for function in kernel.parameter.functions])
    work = max(map(_work, plans))
    placement = _placement(plans, work, len(kernel.operands) + len(kernel.results), target)
    if show:
        show("schedule", f"the kernels of that {'loop' if loop else 'cond'} run as: {placement}")
    return Control(loop, plans, kernel.operands, kernel.results, placement, work)


def _plan_inside(
    function: Function, layouts: Sequence[tuple[Shape, int] | None], target: Target, show: Show | None
) -> Plan:
    equations = list(function.equations)
    for position, layout in zip(function.inputs, layouts, strict=True):
        equations[position] = Equation(DATA, (), equations[position].shape, equations[position].dtype, layout)
    function, positions = function._replace(equations=tuple(equations)), list(range(len(equations)))
    core = Rewrite(function, dict(enumerate(positions)), positions)
    return plan_from(function, core, target, Options(), show)


def _work(plan: Plan) -> int:
    total = 1
    for task, _ in plan.tasks:
        if isinstance(task, Control):
            total += task.work * (1 if task.loop is None else task.loop.length or _LIKELY_ROUNDS)
        elif isinstance(task, Fused):
            total += task.kernel.nest.work()
    return total


def _placement(plans: Sequence[Plan], work: int, arguments: int, target: Target) -> Placement:
    nests: list[Nest] = []
    inner = list(plans)
    for _, task in [pair for plan in plans for pair in plan.everything()]:
        if isinstance(task, Invocation):
            return "host"
        if isinstance(task, Fused):
            nests.append(task.kernel.nest)
        else:
            inner += task.plans
    memory = 0
    for plan in inner:
        # What a body is given stays where it is, but for the carries, which are as large as its results.
        own = {buffer for task, _ in plan.tasks for buffer in written(task)}
        memory += sum(
            plan.wiring.buffers[at].size for at in [*own, *[kept.buffer for kept in plan.wiring.kept]]
        )
    if arguments + 3 > target.arguments:
        return "host"
    sizes = tuple([buffer.size for plan in inner for buffer in plan.wiring.buffers])
    return place(nests, work, memory, varies((*sizes, *nests)), target)


def _still_wanted(
    function: Function,
    positions: Sequence[int],
    moved: Mapping[int, int],
    lowering: Lowering,
    stored: Collection[int],
) -> Iterator[Kept]:
    """The stored values that are held, or that a held value would otherwise have to compute again."""
    held, outputs = set(positions), set(function.outputs)
    for position in reversed(range(len(function.equations)) if held else ()):
        if position in held and position not in outputs:
            found = lowering.whole(moved[position]) if position in moved else None
            if found and found.buffer in stored:
                dense = found.strides == row_major(function.equations[position].shape)
                yield Kept(position, found.buffer, None if dense else found.strides)
            else:
                held.update(function.equations[position].inputs)
