"""Computing pending nodes, and reading the results."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import count
from operator import attrgetter, sub
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from mushin_py._backend.opencl import session as sessions
from mushin_py._backend.opencl.executable import (
    Executable,
    compile_function,
    lines_at,
    no_lines,
    observers,
)
from mushin_py._backend.opencl.session import DeviceBuffer, Session
from mushin_py._backend.opencl.storage import Payload, Storage
from mushin_py._compile.plan import Options
from mushin_py._graph.cells import Cell
from mushin_py._graph.function import Equation, Function
from mushin_py._graph.node import Node, pending_nodes
from mushin_py._graph.primitive import DATA, SCALAR, JointPrimitive, on_urgent
from mushin_py._graph.sizes import Shape
from mushin_py._ops.elementwise import Elementwise
from mushin_py._ops.indexing import check_range
from mushin_py._ops.sources import identity, padded_copy, rounded
from mushin_py._ops.updates import Update
from mushin_py._runtime import lending

#: A loop that reads nothing is cut at arbitrary places, and fusing across the cuts would give ever new
#: kernels. So its small values, for which fusion gains little, are computed one by one.
_UNFUSED_IN_LOOPS = 16384
#: The cache of executables holds functions of about this many equations in all.
_CACHED_EQUATIONS = 100_000

_UNHELD = next(map(sys.getrefcount, [object()]))
_depth = attrgetter("depth")


#: A Function's equations as plain tuples, which are quicker to make, its outputs and effects, and Options.
_Key: TypeAlias = tuple[tuple[Any, ...], Shape, Shape, Shape, int, Shape, Session]


class _Executables:
    """The most recently used executables, by the structure of their graphs."""

    def __init__(self) -> None:
        self._cache: dict[_Key, Executable] = {}
        self._used: dict[Executable, _Key] = {}
        self._equations = 0

    def get(self, key: _Key) -> Executable:
        executable = self._cache.get(key)
        if executable is None:
            equations, outputs, effects, held, unfused_size, lent, session = key
            options = Options(held, unfused_size, lent=lent)
            inputs = [at for at, (primitive, *_) in enumerate(equations) if primitive in (DATA, SCALAR)]
            function = Function(tuple(map(Equation._make, equations)), tuple(inputs), outputs, effects)
            executable = self._cache[key] = compile_function(function, options, session)
            self._equations += _weight(executable, key)
        self._used[executable] = self._used.pop(executable, key)
        while self._equations > _CACHED_EQUATIONS and len(self._used) > 1:
            oldest = next(iter(self._used))
            del self._cache[key := self._used.pop(oldest)]
            self._equations -= _weight(oldest, key)
        return executable


def _weight(executable: Executable, key: _Key) -> int:
    # Even the smallest executable has a plan, and one equation may stand for many kernels.
    return len(key[0]) + 2 * len(executable.wiring.buffers) + 100


_executables = _Executables()


def realize(
    outputs: Sequence[Node],
    overflow: bool = False,
    fuse: bool = True,
    replaced: Collection[Cell[Any]] = (),
    replace: Callable[[], None] | None = None,
) -> None:
    """Make each of `outputs` row-major data, or on an error change nothing. It does not wait for them.

    The node of a call among them is run for its effects. `replace` then gives the `replaced` Cells new
    contents, so their old ones need not outlast it.
    """
    with sessions.lock:
        outputs = [
            node
            for node in dict.fromkeys(outputs)
            if (node.primitive is not DATA or node.parameter) and 0 not in node.shape
        ]
        if not outputs:
            return replace() if replace else None
        session, nodes = sessions.current(), pending_nodes(outputs)
        survey, effects = _Survey(nodes), list[Node]()
        if survey.has_calls:
            effects = [node for node in outputs if isinstance(node.primitive, JointPrimitive)]
            nodes = list(dict.fromkeys(nodes + (siblings := _other_results(nodes))))
            outputs = [node for node in dict.fromkeys(outputs + siblings) if node not in effects]
            survey = _Survey(nodes)
        if survey.has_chains:
            outputs += _growing_chains(nodes)
        equations, position = survey.equations, survey.positions.__getitem__
        structure = (tuple(equations), tuple(map(position, outputs)), tuple(map(position, effects)))
        holders = list(map(sub, map(sys.getrefcount, nodes), survey.references))
        held = tuple([at for at, others in enumerate(holders) if others and equations[at][1]])
        lent = _lendable(nodes, structure, holders, replaced) if survey.has_updates else ()
        unfused_size = sys.maxsize if not fuse else _UNFUSED_IN_LOOPS if overflow or survey.loops else 0
        executable = _executables.get((*structure, held, unfused_size, lent, session))
        _run(executable, nodes, overflow, replace)


def _run(
    executable: Executable, nodes: list[Node], overflow: bool, replace: Callable[[], None] | None
) -> None:
    wiring, buffers, loan = executable.wiring, executable.start(), None
    if wiring.journal:
        tables = wiring.tables()
        loan = lending.Loan(executable, {own: nodes[at] for at, own in wiring.inputs if own in tables})
    try:
        for position, buffer in wiring.inputs:
            buffers[buffer] = give(executable, buffer, nodes[position])
        scalars = wiring.scalars and [[nodes[at].payload for at in own] for _, _, own in wiring.scalars]
        lines = lines_at([node.origin for node in nodes]) if observers else no_lines
        executable.run(buffers, scalars, lines, loan.journals if loan else None)
        for position in wiring.checked:
            if nodes[position].primitive is check_range:
                nodes[position].primitive, nodes[position].parameter = identity, None
        for position, buffer, strides in wiring.kept:
            payload = executable.result(buffers, buffer)
            if overflow:
                own = payload.buffer if isinstance(payload, Storage) else executable.session.upload(payload)
                payload = Storage(executable.session, own, overflow)
            _become(nodes[position], payload, strides)
        if replace:
            replace()
    except BaseException:
        if loan:
            loan.undo()
        raise
    for node in nodes:
        if node.inputs:
            node.seen += 1
            node.depth = 1 + max(map(_depth, node.inputs))


on_urgent.append(lambda node: realize([node], overflow=not isinstance(node.primitive, JointPrimitive)))


def _become(node: Node, payload: Payload, strides: Shape | None) -> None:
    layout = None if strides is None else (strides, 0)
    # Python runs no signal handler within one plain assignment.
    node.inputs, node.primitive, node.payload, node.parameter, node.depth = (), DATA, payload, layout, 0


class _Survey:
    """What one walk over a graph finds. A small program spends most of its time on such walks."""

    __slots__ = ("equations", "has_calls", "has_chains", "has_updates", "loops", "positions", "references")

    def __init__(self, nodes: list[Node]) -> None:
        self.positions = positions = dict(zip(nodes, count()))
        self.equations: list[Any] = []
        #: For each node, what `getrefcount` says if nothing besides this graph refers to it.
        self.references = references = [_UNHELD + 1] * len(nodes)
        self.has_calls = self.has_chains = self.has_updates = self.loops = False
        position = positions.__getitem__
        for node in nodes:
            primitive, inputs = node.primitive, tuple(map(position, node.inputs))
            self.equations.append((primitive, inputs, node.shape, node.dtype, node.parameter))
            for at in inputs:
                references[at] += 1
            if primitive is DATA:
                self.loops = self.loops or (type(node.payload) is Storage and node.payload.overflow)
            elif isinstance(primitive, (JointPrimitive, Update)):
                self.has_calls = self.has_calls or isinstance(primitive, JointPrimitive)
                self.has_updates = self.has_updates or isinstance(primitive, Update)
            if node.seen > 1:
                self.has_chains = True


def _other_results(nodes: list[Node]) -> list[Node]:
    """Those still in use of each call that gives all or none, which would otherwise have to run again."""
    links = [link for node in nodes if type(node.payload) is list for link in node.payload]
    return [result for link in links if (result := link()) is not None and result.inputs]


def _lendable(
    nodes: list[Node], structure: tuple[Any, ...], holders: list[int], replaced: Collection[Cell[Any]]
) -> tuple[int, ...]:
    """The tables of updates that nothing can read once the outputs are data, and the Cells are replaced."""
    equations, outputs, _ = structure
    if not (tables := lending.updated_inputs(equations)):
        return ()
    leaving = Counter([id(cell.content.node) for cell in replaced if lending.has_own_value(cell)])
    readable = {at for at, others in enumerate(holders) if others > leaving[id(nodes[at])]}
    for at in reversed(range(len(nodes))):
        if at in readable and at not in outputs:
            readable.update(equations[at][1])
    return tuple([at for at in tables if at not in readable and lending.has_own_elements(nodes[at])])


def _growing_chains(nodes: list[Node]) -> list[Node]:
    """Formulas to store at last: `x = x * decay` in a loop would otherwise give a longer kernel each time."""
    chains = [parent for node in nodes if node.seen == 1 for parent in node.inputs if parent.seen > 1]
    # Storing a small type before it is `rounded` would round it twice.
    formulas = [node for node in chains if isinstance(node.primitive, Elementwise)]
    wide = [node for node in formulas if node.dtype is node.dtype.wide]
    return list(dict.fromkeys(wide + [node for node in chains if node.primitive is rounded]))


def give(executable: Executable, buffer: int, node: Node) -> DeviceBuffer:
    """The elements of a data node, for the input with this number."""
    payload = node.payload
    if type(payload) is Storage:
        if payload.session is executable.session:
            return payload.buffer
    elif buffer in executable.shared_inputs:
        return executable.put(buffer, payload)
    return on_device(node, executable.session)


def on_device(node: Node, session: Session) -> DeviceBuffer:
    """The buffer of a data node, which is brought to this device if it is elsewhere."""
    payload = node.payload
    if type(payload) is Storage:
        if payload.session is session:
            return payload.buffer
        payload = padded_copy(_flat(node), node.dtype)
    node.payload = Storage(session, session.upload(payload))
    return node.payload.buffer


def _flat(node: Node) -> npt.NDArray[Any]:
    payload, size = node.payload, math.prod(node.shape)
    if type(payload) is not Storage:
        return np.array((payload.view(node.dtype.numpy) if node.dtype.is_complex else payload)[:size])
    sessions.refuse_if_forked()
    return payload.session.read(payload.buffer, size, node.dtype, 0, payload.ready)


def download(node: Node) -> npt.NDArray[Any]:
    """The elements of a node that `realize` has been given, in a new array."""
    return _flat(node).reshape(node.shape)
