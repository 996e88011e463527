"""The kind table: what kind an operation's result has, and which node it leaves on the tape.

Each `push_*` runs a function from Values to a Value. However many primitives that takes, it is one node.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final

from mushin_py import _shapes as shapes
from mushin_py._dtypes import float32, float64
from mushin_py._graph.cells import Cell
from mushin_py._graph.primitive import SCALAR
from mushin_py._graph.tape import Operation, Value
from mushin_py._ops.elementwise import cast
from mushin_py._ops.sources import identity, rounded, scalar, track
from mushin_py._runtime import backlog, nans, totals
from mushin_py._tensor.base import HasValue, Kinds, TensorBase
from mushin_py._tensor.complex_rules import applied_to_complex, require_complex_rule
from mushin_py._tensor.numbers import Widenable, remembering
from mushin_py._tensor.operands import (
    as_value,
    checked_operand,
    common_dtype,
    converted,
    is_tensor,
    operand_shape,
    promoted,
)

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyTensor


class Result(Any):  # type: ignore[misc]
    """To a type checker, whichever tensor type the caller's own signature promises."""


#: A tensor that is never stored could otherwise outgrow a kernel's index arithmetic.
MAXIMUM_ELEMENTS: Final = 2**48

#: Goes round `Tensor.__setattr__`, which only words errors and would slow every operation.
_set_cell: Final = vars(TensorBase)["_cell"].__set__

#: By which operands are Variables. Any other mix with a Variable in it is "nary".
_NODE_KINDS: Final[dict[tuple[bool, ...], str]] = {
    (True,): "unary",
    (True, True): "varvar",
    (True, False): "varconst",
    (False, True): "constvar",
}


def wrap(value: Value, array: bool = False) -> Result:
    """A new tensor that holds `value`. With `array`, a Constant stands for a NumPy array."""
    if type(count := math.prod(value.shape)) is int and count > MAXIMUM_ELEMENTS:
        raise shapes.refuse("make a tensor of shape {}", "it has more than 2**48 elements", value.shape)
    tensor: Any = object.__new__(
        Kinds.Variable if value.tracked else Kinds.ArrayInput if array else Kinds.Constant
    )
    _set_cell(tensor, Cell(value if value.dtype is value.dtype.wide else rounded(value)))
    if not value.tracked and value.node.inputs and value.scope is None:
        backlog.note(tensor)
    return tensor  # type: ignore[no-any-return]


def push(name: str, result: Value, operands: Sequence[Value], array: bool = False) -> Result:
    """`result` as a tensor: a Variable if it is floating and an operand is tracked, else a Constant."""
    if result.dtype is not result.dtype.wide:
        result = rounded(result)
    line = nans.check_forward(name, result, operands) if nans.watches else None
    tracked = tuple([operand for operand in operands if operand.tracked])
    if tracked and result.dtype.is_floating:
        if not result.tracked:
            result = track(result)
        elif result.operation is not None or result.gradient is not None or result in tracked:
            result = identity(result)
        kind = _NODE_KINDS.get(tuple([operand.tracked for operand in operands]), "nary")
        constants = () if len(tracked) == len(operands) else _constants(operands)
        result.operation = Operation(name, kind, tracked, line, constants)
        if name == "add" and not result.shape and result.scope is None:
            totals.note(result)
    return wrap(result, array)


def _constants(operands: Sequence[Value]) -> tuple[tuple[int, tuple[int, ...] | None], ...]:
    return tuple([(v.id, None if v.node.primitive is SCALAR else v.shape) for v in operands if not v.tracked])


def push_unary(
    name: str, function: Callable[..., Value], operand: HasValue, *parameters: Any, floating: bool = False
) -> Result:
    """`function(value, *parameters)`. With `floating`, integers and booleans are converted first."""
    value, array = operand._cell.get(), type(operand) is Kinds.ArrayInput
    if value.dtype.is_complex:
        return push(name, applied_to_complex(name, function, value, *parameters), (value,), array)
    if floating and not value.dtype.is_floating:
        value = cast(value, float64 if array else float32)
    if type(operand._cell) is not Widenable:
        return push(name, function(value, *parameters), (value,), array)

    def in_float64() -> Value:
        return function(converted(operand, float64), *parameters)  # type: ignore[arg-type]

    result = function(value, *parameters)
    result = in_float64() if result.dtype.real is float64 else result
    return remembering(name, push(name, result, (value,)), (operand,), in_float64)


def push_binary(
    name: str, function: Callable[[Value, Value], Value], left: object, right: object, promote: bool = True
) -> Result:
    """`function(left, right)`; see `push_nary`."""
    return push_nary(name, function, (left, right), promote)


def push_nary(
    name: str, function: Callable[..., Value], operands: Sequence[object], promote: bool = True
) -> Result:
    """`function(*values)`, for tensors, arrays and numbers. With `promote`, they get one type first."""
    values = promoted(operands) if promote else [as_value(operand) for operand in operands]
    if any(value.dtype.is_complex for value in values):
        require_complex_rule(name)
    return push(name, function(*values), values)


def push_elementwise(
    name: str,
    function: Callable[[Value, Value], Value],
    left: object,
    right: object,
    floating: bool = False,
    operator: bool = True,
) -> Result:
    """`function(left, right)` for operands that broadcast. `name` also picks the wording of a shape error.

    An `operator` between arrays is NumPy's own without jit, so its result stands for an array too.
    """
    if values := _floating_pair(left, right):
        shapes.broadcast(values[0].shape, values[1].shape, name)
        return push(name, function(*values), values)
    first, second = checked_operand(left), checked_operand(right)
    shape = shapes.broadcast(operand_shape(first), operand_shape(second), name)
    array = operator and not is_tensor(first) and not is_tensor(second)
    dtype = common_dtype((first, second), floating, array)
    if dtype.is_complex:
        require_complex_rule(name)
    a, b = converted(first, dtype, shape), converted(second, dtype, shape)

    def in_float64() -> Value:
        return function(converted(first, float64, shape), converted(second, float64, shape))

    return remembering(name, push(name, function(a, b), (a, b), array), (first, second), in_float64)


def _floating_pair(left: Any, right: Any) -> tuple[Value, Value] | None:
    """The Values of what most of a program is made of: a floating tensor beside its like, or a number."""
    plain = Kinds.Variable, Kinds.Constant
    if type(left) in plain and type(left._cell) is Cell:
        a = left._cell.get()
        if a.dtype.is_floating and not a.dtype.is_complex:
            if type(right) in plain:
                b = right._cell.get()
                return (a, b) if b.dtype is a.dtype else None
            if type(right) in (float, int):
                return a, scalar(float(right), a.dtype, a.shape)
    elif type(left) in (float, int) and type(right) in plain and type(right._cell) is Cell:
        b = right._cell.get()
        if b.dtype.is_floating and not b.dtype.is_complex:
            return scalar(float(left), b.dtype, b.shape), b
    return None


def as_tensor(data: object, like: HasValue | None = None) -> AnyTensor:
    """A tensor as it is, and anything else as a Constant, of the type of `like` if that is floating."""
    if is_tensor(data):
        return data  # type: ignore[return-value]
    return wrap(as_value(data, None if like is None else like._cell.content.dtype))
