"""What one run of a function left behind: a plan, and how to wire it to the Cells of any later call."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from mushin_py._dtypes import DType
from mushin_py._ir.node import Node, Shape
from mushin_py._ir.program import describe, pending_nodes
from mushin_py._jit import derivative
from mushin_py._jit.aliases import hidden_cells
from mushin_py._jit.recorder import Recorder, signature
from mushin_py._jit.survey import Survey
from mushin_py._primitives.sources import scalar
from mushin_py._runtime.executable import Executable
from mushin_py._runtime.realize import on_device, realize
from mushin_py._runtime.session import Session
from mushin_py._tape.numbers import LiveNumber, plain
from mushin_py._tape.state import Cell, replace_all
from mushin_py._tape.value import Value
from mushin_py._tensor import ArrayInput, Constant, Tensor, is_leaf, push, value_of, wrap


class Returned(NamedTuple):
    tensor: Tensor
    value: Value


class _Output(NamedTuple):
    """A Value that the plan computes."""

    #: Among the plan's outputs; None if it is empty.
    position: int | None
    shape: Shape
    dtype: DType


class _Number(NamedTuple):
    position: int


class _Start(NamedTuple):
    """A Value that the function assigned or made a leaf of, and that a Variable among its results needs."""

    output: _Output
    tracked: bool
    #: The slot of its gradient's Cell, if that is from before the recording.
    slot: int | None
    #: Otherwise, for a new leaf that is returned, the gradient that it has.
    gradient: _Output | None


class _Constant(NamedTuple):
    output: _Output


class _Variable(NamedTuple):
    #: None for a new leaf, which is its own start.
    output: _Output | None
    recorded: Value
    sources: tuple[Value, ...]
    #: The function called `retain_grad` on it, and the gradient that it has so far.
    retains: bool
    gradient: _Output | None


class _Live(NamedTuple):
    """A leaf or a Buffer from outside that is itself returned."""

    kind: type[Any]
    slot: int


class Recording:
    def __init__(
        self, name: str, recorder: Recorder, survey: Survey, results: list[Any], session: Session
    ) -> None:
        """`results` are the leaves of what the function returned, each tensor as a `Returned`."""
        self._name, self._session, self._numbers = name, session, recorder.numbers
        self._met = [holder for reference, _ in recorder.met if (holder := reference()) is not None]
        #: False if the function itself changed a holder, as it must then do again.
        self.reusable = all(
            (holder := reference()) is None or _key_of(holder) == key for reference, key in recorder.met
        )
        self._met_key, cells = self._extend(survey)
        self._alive = [*survey.alive, *self._further(survey).alive]
        slots = {cell: slot for slot, cell in enumerate(cells)}
        #: State that the function reached in some other way. It is live too, but always the same Cells.
        self._captured = [cell for cell in {**recorder.reads, **recorder.writes} if cell not in slots]
        slots.update({cell: slot for slot, cell in enumerate(self._captured, start=len(slots))})

        hidden = hidden_cells(survey, [result for result in results if type(result) is not Returned])
        #: Inputs that no other can take the place of.
        self._pinned = [(slot, cell) for slot, cell in enumerate(survey.cells) if cell in hidden]
        self._signatures = [(slots[cell], expected) for cell, (expected, _) in recorder.reads.items()]
        stand_ins = [(slots[cell], stand_in) for cell, (_, stand_in) in recorder.reads.items()]
        self._number_slots = [(slot, each.position) for slot, each in stand_ins if type(each) is LiveNumber]
        self._value_slots = {
            each.inputs[0] if each.inputs else each: slot for slot, each in stand_ins if type(each) is Value
        }
        outputs: dict[Node, int] = {}

        def described(content: object) -> object:
            if type(content) is Value:
                if content.scope not in (None, recorder.scope):
                    raise content.scope.escaped()
                position = None if 0 in content.shape else outputs.setdefault(content.node, len(outputs))
                return _Output(position, content.shape, content.dtype)
            return _Number(self._position(content)) if type(content) is LiveNumber else content

        def output(value: Value) -> _Output:
            return cast(_Output, described(value))

        scope = recorder.scope
        values = [result.value for result in results if type(result) is Returned]
        new_leaves = {
            each for each in values if each.gradient and each.gradient.id > scope.id and is_leaf(each)
        }
        # A result that another was computed from stays on that one's tape, where `retain_grad` can see it.
        between = {
            each.value
            for each in results
            if type(each) is Returned and each.tensor._cell not in slots and each.value.id > scope.id
            if each.value.tracked and each.value.inputs and each.value not in new_leaves
        }
        self._starts: dict[Value, _Start] = {}

        def described_result(result: object) -> object:
            if type(result) is not Returned:
                return described(result)
            tensor, value = result
            if tensor._cell in slots and type(tensor) not in (Constant, ArrayInput):
                return _Live(type(tensor), slots[tensor._cell])
            if not value.tracked:
                return _Constant(output(value))
            sources = derivative.sources(value, scope, new_leaves | (between - {value}))
            for source in [each for each in sources if each not in between]:
                is_number = type(source.node.payload) is LiveNumber and not source.tracked
                if source.id > scope.id and source not in self._value_slots and not is_number:
                    cell = source.gradient
                    gradient = cell.content if cell and source in new_leaves else None
                    self._starts[source] = _Start(
                        output(source),
                        source.tracked,
                        slots.get(cell) if cell else None,
                        output(gradient) if gradient else None,
                    )
            own = value.gradient if value.gradient and value.gradient.id > scope.id else None
            retained = output(own.content) if own and own.content else None
            return _Variable(
                None if value in new_leaves else output(value), value, sources, bool(own), retained
            )

        # The gradient of a leaf that was assigned and then used is part of the wiring, touched or not.
        for cell in recorder.writes:
            gradient = cell.content.gradient if type(cell.content) is Value else None
            if gradient is not None and gradient not in slots:
                slots[gradient] = len(slots)
                self._captured.append(gradient)
        self._writes = [(slots[cell], described(content)) for cell, content in recorder.writes.items()]
        self._results = [described_result(result) for result in results]
        variables = {each.recorded: each for each in self._results if type(each) is _Variable and each.output}
        #: Each after those that it was computed from.
        self._variables = sorted(variables.values(), key=lambda each: each.recorded.id)

        nodes = pending_nodes(list(outputs))
        self._executable = Executable(describe(nodes, list(outputs))._replace(repeats=True), session)
        self._lines = [node.origin for node in nodes]
        plan = self._executable.plan
        node_slots = {stand_in.node: slot for stand_in, slot in self._value_slots.items()}
        #: For each input of the plan, a slot, or data that is the same for every replay. That is a copy,
        #: since reading the original may change the layout that the plan was compiled for.
        self._inputs = [
            node_slots[nodes[position]] if nodes[position] in node_slots else copy.copy(nodes[position])
            for position, _ in plan.inputs
        ]
        self._scalars = [
            [self._position(nodes[at].payload) for at in members] for _, _, members in plan.scalars
        ]

    def _position(self, number: Any) -> int:
        ours = type(number) is LiveNumber and number.trace is self._numbers
        return (number if ours else self._numbers.add(plain(number))).position

    def _extend(self, survey: Survey) -> tuple[list[object], list[Cell[Any]]]:
        """The key of the holders that were met on the way, and the survey's Cells followed by theirs."""
        if not self._met:
            return [], survey.cells
        further = self._further(survey)
        return further.key, further.cells

    def _further(self, survey: Survey) -> Survey:
        further = Survey()
        further.cells, further.slots = list(survey.cells), dict(survey.slots)
        further.holders = dict(survey.holders)
        for holder in self._met:
            further.visit(holder)
        return further

    def match(self, survey: Survey) -> tuple[list[Cell[Any]], list[Any]] | str:
        """The Cells and numbers for a replay, or why this recording does not fit a call with our key."""
        key, cells = self._extend(survey)
        if key != self._met_key:
            return "an attribute of a model that it uses keeps changing"
        if self._captured:
            if not set(cells).isdisjoint(self._captured):
                return "it reaches the same tensors in different ways"
            cells = cells + self._captured
        for slot, cell in self._pinned:
            if cells[slot] is not cell:
                return "it can reach one of its inputs in some other way too"
        for slot, expected in self._signatures:
            if signature(cells[slot].content) != expected:
                return "the state that it reads keeps changing"
        numbers = list(self._numbers.values)
        for slot, position in self._number_slots:
            numbers[position] = cells[slot].content
        if not self._numbers.replay(numbers):
            return "Python itself reads a float that keeps changing"
        return cells, numbers

    def replay(self, cells: Sequence[Cell[Any]], numbers: list[Any]) -> list[Any]:
        """Run the plan, replace all the state that the function did or else none, and give the results."""
        session = self._session
        nodes = [each if isinstance(each, Node) else _concrete(cells[each].content) for each in self._inputs]
        if pending := [node for node in nodes if node.kind != "data" or node.argument]:
            # Captured data was compiled for in the layout that it has.
            captured = set(self._inputs)
            realize([node for node in pending if node not in captured])
        payloads = self._executable.run(
            [on_device(node, session) for node in nodes],
            [[numbers[position] for position in positions] for positions in self._scalars],
            self._lines,
        )

        def made(described: Any, old: Any = None) -> Any:
            if type(described) is not _Output:
                return numbers[described.position] if type(described) is _Number else described
            position, shape, dtype = described
            node = Node("data", (), shape, dtype, None, position is not None and payloads[position])
            return Value(node, old.tracked, None, old.gradient) if type(old) is Value else Value(node)

        actual: dict[Value, Value] = {}
        for source, start in self._starts.items():
            value = actual[source] = made(start.output)
            value.tracked = start.tracked
            if source.gradient is not None:
                value.gradient = Cell(made(start.gradient)) if start.slot is None else cells[start.slot]
        for variable in self._variables:
            value = self._linked(variable, made(variable.output), cells, numbers, actual)
            actual[variable.recorded] = value
            if variable.retains:
                value.gradient = Cell(made(variable.gradient))
        results: list[Any] = []
        for each in self._results:
            if type(each) is _Constant:
                results.append(wrap(made(each.output)))
            elif type(each) is _Variable:
                results.append(wrap(actual[each.recorded]))
            elif type(each) is _Live:
                results.append(object.__new__(each.kind))
                results[-1]._cell = cells[each.slot]
            else:
                results.append(copy.copy(each) if isinstance(each, np.ndarray | set) else made(each))
        replace_all(
            [cells[slot] for slot, _ in self._writes],
            [made(described, cells[slot].content) for slot, described in self._writes],
        )
        return results

    def _linked(
        self,
        result: _Variable,
        value: Value,
        cells: Sequence[Cell[Any]],
        numbers: list[Any],
        actual: dict[Value, Value],
    ) -> Value:
        for source in result.sources:
            if source in self._value_slots:
                actual[source] = cells[self._value_slots[source]].content
            elif source.scope is not None and source not in actual:
                actual[source] = scalar(numbers[source.node.payload.position], source.dtype, source.shape)
        inputs = tuple([actual.get(source, source) for source in result.sources])
        derivative.link(value, inputs, result.sources, result.recorded)
        return value_of(push(self._name, value, inputs))


def _concrete(value: Value) -> Node:
    if value.scope is not None:
        raise value.scope.escaped()
    return value.node


def _key_of(holder: object) -> list[object]:
    survey = Survey()
    survey.visit(holder)
    return survey.key
