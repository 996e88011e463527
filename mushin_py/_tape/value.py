"""Values, and the primitives that lead from one to the next.

The tape is the parent pointers of Values. Ids only grow, so sorting by id gives the order of execution,
two tapes merge by having a common child, and dropping a result frees the part that only it needed.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from mushin_py._dtypes import DType
from mushin_py._errors import MushinError
from mushin_py._ir import origins
from mushin_py._ir.node import Node, Shape
from mushin_py._runtime.realize import MAXIMUM_DEPTH, realize

if TYPE_CHECKING:
    from mushin_py._tape.state import Cell

#: Shared by Values, Scopes and Cells, so that any two can be told apart by age.
ids = itertools.count()


class Operation(NamedTuple):
    """The tensor operation that a Value is the result of, however many primitives it took."""

    name: str
    kind: str
    #: The tracked operands.
    operands: tuple[Value, ...]
    #: The user's, noted only under `detect_nan`.
    line: str | None = None
    #: The id and the shape of each other operand, for pictures. A plain number has no shape.
    constants: tuple[tuple[int, Shape | None], ...] = ()


class Value:
    """An array with a history: the node type of the tape."""

    __slots__ = (
        "dtype", "gradient", "id", "inputs", "node", "operation", "parameter",
        "primitive", "scope", "shape", "tracked",
    )  # fmt: skip

    def __init__(
        self,
        node: Node,
        tracked: bool = False,
        scope: Scope | None = None,
        gradient: Cell[Value | None] | None = None,
    ) -> None:
        self.node = node
        self.shape: Shape = node.shape
        self.dtype: DType = node.dtype
        self.id = next(ids)
        #: Derivatives flow through it.
        self.tracked = tracked
        #: The innermost transform whose stand-ins it depends on. With one, it has no elements to read.
        self.scope = scope
        #: Where `backward` adds its cotangent: set on leaves, and by `retain_grad`.
        self.gradient = gradient
        self.primitive: Primitive | None = None
        self.inputs: tuple[Value, ...] = ()
        self.parameter: Any = None
        self.operation: Operation | None = None


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.scopes: list[Scope] = []


thread = _ThreadState()


class Scope:
    """A stretch of code that runs on stand-ins, so that a transform can see what it does with them."""

    error: type[MushinError] = MushinError

    def __init__(self, name: str) -> None:
        self.name = name
        self.id = next(ids)
        self.open = False

    def __enter__(self) -> Self:
        self.open = True
        thread.scopes.append(self)
        return self

    def __exit__(self, *details: object) -> None:
        self.open = False
        thread.scopes.pop()

    def placeholder(self, shape: Shape, dtype: DType, tracked: bool = False) -> Value:
        return Value(Node("placeholder", (), shape, dtype), tracked, self)

    def escaped(self) -> MushinError:
        return self.error(
            f"this tensor was made inside {self.name} and left it other than by being returned or "
            "assigned, so it has no value: return it, alone or in tuples, lists and dicts"
        )


_LOWERING = Scope("a lowering")
_LOWERING.open = True


def lowering(node: Node) -> Value:
    """`node` as a Value, for a primitive that lowers through others. Nothing made of it is computed."""
    return Value(node, scope=_LOWERING)


class Primitive:
    """One step that the transforms understand. Each keeps all its rules side by side.

    A non-linear primitive defines `linearize`, and a linear one `transpose`. Rules emit primitives,
    so derivatives can be differentiated again and fuse like any other code.
    """

    #: Whether `transpose` turns this primitive's linearization around directly.
    transposes = False
    #: False for a primitive that derivatives stop at.
    differentiable = True

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def bind(self, inputs: tuple[Value, ...], parameter: Any = None) -> Value:
        """Apply the primitive, and remember how if anything may need to know."""
        tracked, scope = False, None
        for value in inputs:
            tracked = tracked or value.tracked
            if value.scope is not None:
                if not value.scope.open:
                    raise value.scope.escaped()
                if scope is None or value.scope.id > scope.id:
                    scope = value.scope
        node = self.lower(parameter, *[value.node for value in inputs])
        if origins.requests:
            origins.note(node)
        if node.depth > MAXIMUM_DEPTH and scope is None:
            realize([node], overflow=True)
        result = Value(node, tracked and self.differentiable and node.dtype.is_floating, scope)
        if result.tracked or scope is not None:
            result.primitive, result.inputs, result.parameter = self, inputs, parameter
        return result

    def lower(self, parameter: Any, *nodes: Node) -> Node:
        """The result, as a node of the lazy graph. That gives its shape and type too."""
        raise NotImplementedError

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        """The tangent of `result`. None stands for zero; at least one of `tangents` is not."""
        raise NotImplementedError

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value | None:
        """The cotangent of the input at `position`."""
        raise NotImplementedError

    def is_linear(self, result: Value, varying: Sequence[bool]) -> bool:
        """Whether `result` is linear in the inputs marked as `varying`, taken together."""
        return False

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        """`result` for a whole batch. The inputs marked as `batched` have it as a new first axis."""
        raise NotImplementedError


def ancestors(
    values: Iterable[Value], parents: Callable[[Value], Iterable[Value]], oldest: int = 0
) -> list[Value]:
    """`values` and all that `parents` leads to, back to the id `oldest`; oldest first."""
    order = [value for value in dict.fromkeys(values) if value.id >= oldest]
    found = set(order)
    for value in order:
        for parent in parents(value):
            if parent.id >= oldest and parent not in found:
                found.add(parent)
                order.append(parent)
    order.sort(key=attrgetter("id"))
    return order


def tracked_inputs(value: Value) -> list[Value]:
    return [parent for parent in value.inputs if parent.tracked]


def between(sources: Iterable[Value], results: Iterable[Value], tracked_only: bool) -> list[Value]:
    """The Values that lie on a path from one of `sources` to one of `results`, without `sources`."""
    reached = set(sources)
    if not reached:
        return []
    oldest = min(source.id for source in reached)
    path = []
    for value in ancestors(results, tracked_inputs if tracked_only else attrgetter("inputs"), oldest):
        followed = value.tracked or not tracked_only
        if followed and value not in reached and not reached.isdisjoint(value.inputs):
            reached.add(value)
            path.append(value)
    return path
