"""Values that come from no other, and the primitives that start and stop a history."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from mushin_py._dtypes import DType, int64
from mushin_py._graph.cells import Cell
from mushin_py._graph.function import Equation
from mushin_py._graph.node import PADDING, Node
from mushin_py._graph.numbers import LiveNumber, is_live, plain, size_in
from mushin_py._graph.primitive import DATA, LITERAL, PLACEHOLDER, SCALAR, CorePrimitive, Primitive
from mushin_py._graph.sizes import Shape, VaryingSize, varies
from mushin_py._graph.tape import Value, thread

IOTA, CONSTANT = CorePrimitive("iota"), CorePrimitive("constant")
#: How many have been copied from arrays since the program began.
bytes_taken_in = 0


def padded_copy(array: npt.ArrayLike, dtype: DType) -> npt.NDArray[Any]:
    """A flat, row-major copy in `dtype`, with the slack that all data has."""
    array = np.asarray(array)
    flat = np.empty(array.size + PADDING // dtype.itemsize, dtype.numpy)
    flat[array.size :] = 0
    if array.dtype == flat.dtype and array.flags.c_contiguous:
        flat[: array.size] = array.ravel()
        return flat
    # As in a kernel, a float too large for its type becomes infinite.
    with np.errstate(over="ignore"):
        flat[: array.size].reshape(array.shape)[...] = array
    return flat


def from_array(array: npt.NDArray[Any], dtype: DType) -> Value:
    """A copy of `array`, converted to `dtype`. It reaches the device when it is first needed."""
    global bytes_taken_in
    if not array.size:
        return literal(0, dtype, array.shape)
    bytes_taken_in += array.size * dtype.itemsize
    return Value(Node(DATA, (), array.shape, dtype, None, padded_copy(array, dtype)))


def number_text(number: float, dtype: DType) -> str:
    """A number as text, which unlike a float equals itself when NaN and tells -0.0 from 0.0."""
    return repr(float(number)) if dtype.is_floating else str(int(number))


def literal(number: float, dtype: DType, shape: Shape = ()) -> Value:
    """A number that is part of the formula, and so of the kernel's source."""
    return LITERAL.apply((), number_text(number, dtype), shape, dtype)


def constant(size: int, dtype: DType, shape: Shape = ()) -> Value:
    """A number that follows from shapes. It is part of the graph's structure, but of no kernel's source."""
    return CONSTANT.apply((), size, shape, dtype)


def scalar(number: Any, dtype: DType, shape: Shape = ()) -> Value:
    """A number that may differ next time, and so is an argument of the kernel. It may be a LiveNumber."""
    scope = None
    if type(number) in (LiveNumber, VaryingSize):
        if size := size_in(number):
            return constant(size, dtype, shape)
        scope = number.trace.scope if is_live(number) else None
    if 0 in shape:
        return literal(0, dtype, shape)
    node = Node(SCALAR, (), shape, dtype, None, number if scope else plain(number))
    return Value(node, scope=scope or (thread.sized and (thread.sized if varies(shape) else None)))


def iota(shape: Shape, axis: int, dtype: DType = int64) -> Value:
    """Each element's position along `axis`."""
    return IOTA.apply((), axis, shape, dtype)


def zeros_like(value: Value) -> Value:
    return literal(0, value.dtype, value.shape)


def or_zeros(values: Sequence[Value | None], like: Sequence[Value]) -> list[Value]:
    return [value or zeros_like(other) for value, other in zip(values, like, strict=True)]


class LinearPrimitive(Primitive):
    """A primitive that is linear in its floating inputs together, and so is its own linearization."""

    transposes = True

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        inputs = [
            tangent or (zeros_like(value) if value.dtype.is_floating else value)
            for value, tangent in zip(result.inputs, tangents, strict=True)
        ]
        return self.apply(tuple(inputs), result.parameter, result.shape, result.dtype)

    def is_linear(self, result: Value, varying: Sequence[bool]) -> bool:
        return all(
            varies == value.dtype.is_floating or is_zero(value)
            for value, varies in zip(result.inputs, varying, strict=True)
        )


def is_zero(value: Value) -> bool:
    """Whether `value` is known to be zero without computing it."""
    node = value.node
    while isinstance(node.primitive, LinearPrimitive) and len(node.inputs) == 1:
        node = node.inputs[0]
    if node.primitive is SCALAR:
        return bool(node.payload == 0)
    return node.primitive is LITERAL and float(node.parameter) == 0


class _Rounded(LinearPrimitive):
    """Until it passes through this, a value of a small type has the precision of its wide one."""

    core = True

    def __call__(self, value: Value) -> Value:
        if value.dtype is value.dtype.wide or value.node.primitive in (DATA, PLACEHOLDER, self):
            return value
        return self.bind((value,)) if value.node.primitive is not LITERAL or not is_zero(value) else value

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return cotangent

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0])


rounded = _Rounded("rounded")


class Alias(LinearPrimitive):
    """The elements of its last input. It is on the tape, and not in the graph."""

    def __call__(self, *values: Value) -> Value:
        return self.apply(values, None, values[0].shape, values[0].dtype)

    def apply(
        self, inputs: tuple[Value, ...], parameter: Any, shape: Shape, dtype: DType, node: Node | None = None
    ) -> Value:
        return super().apply(inputs, None, shape, dtype, inputs[-1].node)

    def decompose(self, parameter: None, *inputs: Value) -> Value:
        return inputs[-1]

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        return tangents[0]

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value | None:
        return None if position else cotangent

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0])


class _StopGradient(Alias):
    differentiable = False


class _Track(Alias):
    def apply(
        self, inputs: tuple[Value, ...], parameter: Any, shape: Shape, dtype: DType, node: Node | None = None
    ) -> Value:
        result = super().apply(inputs, None, shape, dtype)
        result.tracked = True
        return result


#: The same elements under a fresh identity.
identity = Alias("identity")
stop_gradient = _StopGradient("stop_gradient")
#: Like `identity`, but the result is tracked even if the input is not.
track = _Track("track")


def untracked(value: Value) -> Value:
    """The same elements, as a Constant that nobody has frozen.

    A loop's carry may start as a Constant and depend on Variables in later rounds, so a body must not stop
    derivatives where it merely saw none.
    """
    if value.scope is None:
        return stop_gradient(value)
    result = identity(value)
    result.tracked = False
    return result


def leaf(value: Value) -> Value:
    """The same elements as the start of a new tape, with a gradient of its own."""
    result = track(stop_gradient(rounded(value)))
    result.gradient = Cell(None)
    return result


def detached(value: Value, like: Value | None = None) -> Value:
    """`value` cut off from its tape, to be stored in a Cell. With `like`, it is a leaf if that one is."""
    tracked, gradient = (False, None) if like is None else (like.tracked, like.gradient)
    value = rounded(value)
    if value.scope is None and not thread.keeps_history:
        return Value(value.node, tracked, None, gradient)
    # A tracer must still see where it came from.
    result = track(stop_gradient(value)) if tracked else stop_gradient(value)
    result.gradient = gradient
    return result
