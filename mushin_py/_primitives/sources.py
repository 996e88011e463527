"""Values that come from no other, and the primitives that start and stop a history."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy.typing as npt

from mushin_py._dtypes import DType, int64
from mushin_py._ir import node as ir
from mushin_py._ir.node import Node, Shape
from mushin_py._runtime.memory import padded_copy
from mushin_py._tape.numbers import is_live, plain
from mushin_py._tape.state import Cell
from mushin_py._tape.value import Primitive, Value


def from_array(array: npt.NDArray[Any], dtype: DType) -> Value:
    """A copy of `array`, converted to `dtype`. It reaches the device when it is first needed."""
    return Value(Node("data", (), array.shape, dtype, None, padded_copy(array, dtype)))


def literal(number: float, dtype: DType, shape: Shape = ()) -> Value:
    """A number that is part of the formula, and so of the kernel's source."""
    return Value(ir.literal(number, dtype, shape))


def scalar(number: Any, dtype: DType, shape: Shape = ()) -> Value:
    """A number that may differ next time, and so is an argument of the kernel. It may be a LiveNumber."""
    if is_live(number):
        return Value(Node("scalar", (), shape, dtype, None, number), scope=number.trace.scope)
    return Value(Node("scalar", (), shape, dtype, None, plain(number)))


def iota(shape: Shape, axis: int, dtype: DType = int64) -> Value:
    """Each element's position along `axis`."""
    return Value(ir.iota(shape, axis, dtype))


def zeros_like(value: Value) -> Value:
    return literal(0, value.dtype, value.shape)


class Linear(Primitive):
    """A primitive that is linear in its floating inputs together, and so is its own linearization."""

    transposes = True

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        inputs = [
            tangent or (zeros_like(value) if value.dtype.is_floating else value)
            for value, tangent in zip(result.inputs, tangents, strict=True)
        ]
        return self.bind(tuple(inputs), result.parameter)

    def is_linear(self, result: Value, varying: Sequence[bool]) -> bool:
        return all(
            varies == value.dtype.is_floating or is_zero(value)
            for value, varies in zip(result.inputs, varying, strict=True)
        )


def is_zero(value: Value) -> bool:
    """Whether `value` is known to be zero without computing it."""
    node = value.node
    while node.kind in ("view", "reshape"):
        node = node.sources[0]
    if node.kind == "scalar":
        return bool(node.payload == 0)
    return node.kind == "literal" and float(node.argument) == 0


class _Identity(Linear):
    def __call__(self, value: Value) -> Value:
        return self.bind((value,))

    def lower(self, parameter: None, *nodes: Node) -> Node:
        return nodes[0]

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        return tangents[0]

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return cotangent

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0])


class _StopGradient(_Identity):
    differentiable = False


class _Track(_Identity):
    def bind(self, inputs: tuple[Value, ...], parameter: Any = None) -> Value:
        result = super().bind(inputs)
        result.tracked = True
        return result


#: The same elements under a fresh identity.
identity = _Identity("identity")
stop_gradient = _StopGradient("stop_gradient")
#: Like `identity`, but the result is tracked even if the input is not.
track = _Track("track")


def leaf(value: Value) -> Value:
    """The same elements as the start of a new tape, with a gradient of its own."""
    result = track(stop_gradient(value))
    result.gradient = Cell(None)
    return result
