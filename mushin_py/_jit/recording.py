"""What one run of a function left behind: a plan, and how to wire it to the Cells of any later call."""

from __future__ import annotations

import copy
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np

from mushin_py._backend.opencl.executable import lines_at
from mushin_py._backend.opencl.storage import Payload
from mushin_py._compile.plan import Options
from mushin_py._dtypes import DType
from mushin_py._graph.cells import Cell, replacing
from mushin_py._graph.function import Function
from mushin_py._graph.node import Node
from mushin_py._graph.numbers import LiveNumber, plain
from mushin_py._graph.primitive import DATA, SCALAR
from mushin_py._graph.sizes import Shape, varies, with_sizes
from mushin_py._graph.tape import Value
from mushin_py._jit import derivative
from mushin_py._jit.arguments import Inventory, Walks
from mushin_py._jit.binding import Binding
from mushin_py._jit.call import JitCall
from mushin_py._jit.edits import Edit
from mushin_py._jit.observer import Effect
from mushin_py._jit.recorder import Recorder
from mushin_py._jit.varying import Executables
from mushin_py._ops.sources import literal, scalar
from mushin_py._runtime import lending
from mushin_py._tensor import ArrayInput, Constant, Tensor, is_leaf, push, value_of, wrap
from mushin_py._transforms.trees import rebuild

_content = attrgetter("content")
_STATE_CHANGES = "the state that it reads keeps changing"


class Returned(NamedTuple):
    tensor: Tensor
    value: Value


class Outcome(NamedTuple):
    #: The leaves of what the function returned, each tensor as a `Returned`, and their containers.
    results: list[Any]
    structure: Any
    #: With any of these, the results are a pair: the function's own, and the new items.
    edits: list[Edit]
    #: What it added to containers, as a replay does not.
    appends: list[Effect]
    #: The Cells, and the ids of the objects, that no others can take the place of.
    cells: set[Cell[Any]]
    objects: set[int]


class _Output(NamedTuple):
    """A Value that the plan computes."""

    #: Among the plan's outputs; None if it is empty.
    position: Any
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
    #: What its derivative runs again, and the inputs of that.
    function: Function
    sources: list[Value]
    has_users_rules: bool
    #: The function called `retain_grad` on it, and the gradient that it has so far.
    retains: bool
    gradient: _Output | None


class _Live(NamedTuple):
    """A leaf or a Buffer from outside that is itself returned."""

    kind: type[Any]
    slot: int


class Recording:
    def __init__(
        self, name: str, recorder: Recorder, call: JitCall, outcome: Outcome, own_kernels: bool
    ) -> None:
        inventory, session, results = call.inventory, call.session, outcome.results
        self._name, self._numbers = name, recorder.numbers
        self.edits, self.appends = outcome.edits, outcome.appends
        self._walks: Walks = {}
        self.met = recorder.met_beyond(inventory)
        self._met_key, cells = self._extend(inventory)
        self._alive = [*inventory.alive, *self._further(inventory).alive]
        slots = {cell: slot for slot, cell in enumerate(cells)}
        #: State that the function reached in some other way. It is live too, but always the same Cells.
        self._captured = [cell for cell in {**recorder.reads, **recorder.writes} if cell not in slots]
        slots.update({cell: slot for slot, cell in enumerate(self._captured, start=len(slots))})

        #: Inputs that no other can take the place of.
        self._pinned = [(slot, cell) for slot, cell in enumerate(inventory.cells) if cell in outcome.cells]
        self._objects = [(at, each) for at, each in enumerate(call.objects()) if each in outcome.objects]
        #: What the Values that it read were like.
        self._values: list[tuple[Any, ...]] = []
        #: The slots of the numbers that it read, with their types and positions; and of all else, with that.
        self._number_slots, self._number_types, self._positions = list[int](), list[object](), list[int]()
        self._other_slots, self._others = list[int](), list[object]()
        for cell, expected in recorder.signatures.items():
            if type(stand_in := recorder.reads[cell]) is LiveNumber:
                self._number_slots.append(slots[cell])
                self._number_types.append(expected)
                self._positions.append(stand_in.position)
            elif type(stand_in) is Value:
                self._values.append((slots[cell], *cast(tuple[Any, ...], expected)))
            else:
                self._other_slots.append(slots[cell])
                self._others.append(stand_in)
        stand_ins = [(slots[cell], stand_in) for cell, stand_in in recorder.reads.items()]
        self._value_slots = {
            each.inputs[0] if each.inputs else each: slot for slot, each in stand_ins if type(each) is Value
        }
        outputs: dict[Node, tuple[int, Value]] = {}
        uses = Counter[int | None]()

        def described(content: object) -> object:
            if type(content) is Value:
                if content.scope not in (None, recorder):
                    raise content.scope.escaped()
                position = (
                    None
                    if 0 in content.shape
                    else outputs.setdefault(content.node, (len(outputs), content))[0]
                )
                uses[position] += 1
                return _Output(position, content.shape, content.dtype)
            return _Number(self._position(content)) if type(content) is LiveNumber else content

        def output(value: Value) -> _Output:
            return cast(_Output, described(value))

        values = [result.value for result in results if type(result) is Returned]
        new_leaves = {
            each for each in values if each.gradient and each.gradient.id > recorder.id and is_leaf(each)
        }
        # A result that another was computed from stays on that one's tape, where `retain_grad` can see it.
        between = {
            each.value
            for each in results
            if type(each) is Returned and each.tensor._cell not in slots and each.value.id > recorder.id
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
            function, sources = derivative.function_for(value, recorder, between)
            for source in sources:
                if source.id > recorder.id and is_leaf(source) and source not in self._value_slots:
                    cell = source.gradient
                    gradient = cell.content if cell and source in new_leaves else None
                    self._starts[source] = _Start(
                        output(source),
                        source.tracked,
                        slots.get(cell) if cell else None,
                        output(gradient) if gradient else None,
                    )
            own = value.gradient if value.gradient and value.gradient.id > recorder.id else None
            retained = output(own.content) if own and own.content else None
            computed = None if value in new_leaves else output(value)
            has_rules = derivative.has_users_rules(function)
            return _Variable(computed, value, function, sources, has_rules, bool(own), retained)

        # The gradient of a leaf that was assigned and then used is part of the wiring, touched or not.
        for cell in recorder.writes:
            gradient = cell.content.gradient if type(cell.content) is Value else None
            if gradient is not None and gradient not in slots:
                slots[gradient] = len(slots)
                self._captured.append(gradient)
        self._writes = [(slots[cell], described(content)) for cell, content in recorder.writes.items()]
        self._results = [described_result(result) for result in results]
        self._structure = outcome.structure
        variables = {each.recorded: each for each in self._results if type(each) is _Variable and each.output}
        #: Each after those that it was computed from.
        self._variables = sorted(variables.values(), key=lambda each: each.recorded.id)

        function, _, traced = recorder.finish(
            list(self._value_slots), [value for _, value in outputs.values()]
        )
        needed = function.needed_by(function.outputs + function.effects)
        used = [at for at in function.inputs if at in needed and 0 not in traced[at].shape]
        self._symbols = recorder.symbols
        generic = not any(guard.exact for guard in self._symbols.guards)
        # A result's derivative reads the old state after the call.
        replaced = {slot for slot, _ in self._writes}.difference(
            [self._value_slots.get(source) for each in variables.values() for source in each.sources]
        )
        tables = lending.updated_inputs(function.equations)
        lent = tuple([at for at in tables if self._value_slots.get(traced[at]) in replaced])
        self._lines = lines_at([value.node.origin for value in traced])
        inputs: dict[int, Any] = {
            at: self._position(traced[at].node.payload)
            if function.equations[at].primitive is SCALAR
            else self._value_slots.get(traced[at], traced[at].node)
            for at in used
        }
        olds = {self._value_slots[traced[at]]: at for at in used if traced[at] in self._value_slots}
        state = {
            new.position: (slot, new.shape, new.dtype)
            for slot, new in self._writes
            if type(new) is _Output and slot in replaced and new.position is not None
            if uses[new.position] == 1 and not varies(new.shape)
            if slot not in olds or (traced[olds[slot]].shape, traced[olds[slot]].dtype) == new[1:]
        }
        options = Options(
            repeats=own_kernels,
            lent=lent,
            replaces=tuple([(at, olds.get(slot)) for at, (slot, _, _) in state.items()]),
        )
        bind = partial(Binding, inputs=inputs, state=state, writes=self._writes)
        self._executables = Executables(
            function._replace(inputs=tuple(used)), generic, session, options, bind
        )
        self._executables.at(self._symbols.example)

    def _position(self, number: Any) -> int:
        ours = type(number) is LiveNumber and number.trace is self._numbers
        return (number if ours else self._numbers.add(plain(number))).position

    def _extend(self, inventory: Inventory) -> tuple[list[object], list[Cell[Any]]]:
        """The key of the holders that were met on the way, and the inventory's Cells followed by theirs."""
        if not self.met:
            return [], inventory.cells
        further = self._further(inventory)
        return further.key, further.cells

    def _further(self, inventory: Inventory) -> Inventory:
        further = Inventory(walks=self._walks)
        further.cells, further.slots = list(inventory.cells), dict(inventory.slots)
        further.holders = dict(inventory.holders)
        for holder in self.met:
            further.visit(holder)
        return further

    def match(self, call: JitCall) -> tuple[list[Cell[Any]], list[Any]] | str:
        """The Cells and numbers for a replay, or why this recording does not fit a call with our key."""
        (key, cells), sizes = self._extend(call.inventory), call.sizes
        if key != self._met_key:
            return "an attribute of a model that it uses keeps changing"
        if self._captured:
            if not set(cells).isdisjoint(self._captured):
                return "it reaches the same tensors in different ways"
            cells = cells + self._captured
        if any(cells[slot] is not cell for slot, cell in self._pinned) or (
            self._objects and not set(self._objects) <= set(enumerate(call.objects()))
        ):
            return "it returns one of its inputs inside an object, or gives one to a callback"
        for guard, line in self._symbols.guards.items():
            if not guard.holds(sizes):
                return f"{line} depends on the value of a varying size"
        numbers = self.numbers_for(cells, sizes)
        return numbers if isinstance(numbers, str) else (cells, numbers)

    def numbers_for(self, cells: Sequence[Cell[Any]], sizes: Mapping[str, int]) -> list[Any] | str:
        """The rest of `match`, which depends on what the Cells hold."""
        for slot, shape, dtype, tracked, leaf in self._values:
            value = cells[slot].content
            if type(value) is not Value or value.dtype is not dtype or value.tracked != tracked:
                return _STATE_CHANGES
            if (shape is not None and value.shape != shape) or (tracked and leaf != is_leaf(value)):
                return _STATE_CHANGES
        return self.numbers_from(cells, sizes)

    def numbers_from(self, cells: Sequence[Cell[Any]], sizes: Mapping[str, int]) -> list[Any] | str:
        """The same, if the Cells that hold Values are known to fit."""
        numbers = self._numbers.values.copy()
        if self._other_slots and [cells[slot].content for slot in self._other_slots] != self._others:
            return _STATE_CHANGES
        if self._number_slots:
            contents = list(map(_content, map(cells.__getitem__, self._number_slots)))
            if list(map(type, contents)) != self._number_types:
                return _STATE_CHANGES
            deque(map(numbers.__setitem__, self._positions, contents), 0)
        if not self._numbers.replay(numbers, sizes):
            if self._numbers.size_read_at:
                return f"Python itself reads a varying size, at {self._numbers.size_read_at}"
            return "Python itself reads a float that keeps changing"
        return numbers

    def binding(self, sizes: Mapping[str, int]) -> Binding:
        return self._executables.at(sizes)

    def plain_results(self) -> tuple[list[_Output], Any] | None:
        """The outputs and their containers, if all that it returns is Constants that have elements."""
        outputs = [each.output for each in self._results if type(each) is _Constant]
        is_plain = len(outputs) == len(self._results) and all(each.position is not None for each in outputs)
        return (outputs, self._structure) if is_plain else None

    @staticmethod
    def plain_writes(writes: Sequence[tuple[int, Any]]) -> list[tuple[int, int | None, object]] | None:
        """Each one's slot, and the position of its number or else its content, if none is a Value."""
        if any(type(content) is _Output for _, content in writes):
            return None
        return [(slot, each.position if type(each) is _Number else None, each) for slot, each in writes]

    def replay(self, cells: Sequence[Cell[Any]], numbers: list[Any], sizes: Mapping[str, int]) -> Any:
        """Run the plan, replace all the state that the function did or else none, and give the results."""
        binding = self._executables.at(sizes)
        executable = binding.executable
        loan = binding.fill(cells, buffers := executable.start())
        writes, condition = binding.own_state(cells, buffers)
        scalars = binding.scalars and [list(map(numbers.__getitem__, own)) for own in binding.scalars]
        payloads: dict[int, Payload] = {}

        def made(described: Any, old: Any = None) -> Any:
            if type(described) is not _Output:
                return numbers[described.position] if type(described) is _Number else described
            at, shape, dtype = described
            shape = with_sizes(shape, sizes) if sizes else shape
            if 0 in shape:
                node = literal(0, dtype, shape).node
            else:
                if at not in payloads:
                    payloads[at] = executable.result(final, binding.kept[at], commands)
                node = Node(DATA, (), shape, dtype, None, payloads[at])
            return Value(node, old.tracked, None, old.gradient) if type(old) is Value else Value(node)

        try:
            executable.run(buffers, scalars, self._lines, loan.journals if loan else None)
            while True:
                commands = executable.prepare(final := buffers.copy())
                result = rebuild(self._structure, self._results_of(made, cells, numbers, sizes))
                if writes:
                    contents = [made(described, cells[slot].content) for slot, described in writes]
                    commands.append(replacing([cells[slot] for slot, _ in writes], contents))
                if not commands or executable.finish(commands, condition):
                    return result
                # Someone has just got hold of state that was to be overwritten.
                for held in (final, commands, payloads):
                    held.clear()
                writes, condition = binding.own_state(cells, buffers)
        except BaseException:
            if loan:
                loan.undo()
            raise

    def _results_of(
        self,
        made: Callable[[Any], Any],
        cells: Sequence[Cell[Any]],
        numbers: list[Any],
        sizes: Mapping[str, int],
    ) -> list[Any]:
        actual: dict[Value, Value] = {}
        for source, start in self._starts.items():
            value = actual[source] = made(start.output)
            value.tracked = start.tracked
            if source.gradient is not None:
                value.gradient = Cell(made(start.gradient)) if start.slot is None else cells[start.slot]
        for variable in self._variables:
            value = self._linked(variable, made(variable.output), cells, numbers, sizes, actual)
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
        return results

    def _linked(
        self,
        result: _Variable,
        value: Value,
        cells: Sequence[Cell[Any]],
        numbers: list[Any],
        sizes: Mapping[str, int],
        actual: dict[Value, Value],
    ) -> Value:
        for source in result.sources:
            if source in self._value_slots:
                actual[source] = cells[self._value_slots[source]].content
            elif source.scope is not None and source not in actual:
                number = source.node.payload
                number = numbers[number.position] if type(number) is LiveNumber else number
                actual[source] = scalar(number, source.dtype, with_sizes(source.shape, sizes))
        inputs = [actual.get(source, source) for source in result.sources]
        if not any(each.tracked for each in inputs):
            value.tracked = True
            return value
        function = with_sizes(result.function, sizes) if sizes else result.function
        if result.has_users_rules:
            function = derivative.for_replay(function, {self._numbers: numbers})
        return value_of(push(self._name, derivative.linked(value.node, function, inputs), inputs))
