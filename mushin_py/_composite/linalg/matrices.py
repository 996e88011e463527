"""Arithmetic on batches of matrices, and what the rules of their primitives share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from mushin_py._dtypes import DType, float32, int32, int64
from mushin_py._graph.function import Equation
from mushin_py._graph.primitive import JointPrimitive, Processor, placeholder
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Scope, Value, opens_scopes
from mushin_py._ops import core
from mushin_py._ops import elementwise as each
from mushin_py._ops.movement import extract_diagonal, slice_axis
from mushin_py._ops.reductions import reduce_max
from mushin_py._ops.sources import LinearPrimitive, iota, literal
from mushin_py._ops.structure import all_batched, move_axis, reshape
from mushin_py._trace.derivatives import pull_back

#: For a decomposition that no device will run.
ANY_PROCESSOR = Processor(cpu=True, cores=1)


def epsilon(dtype: DType) -> float:
    return 2.0 ** (-23 if dtype.wide is float32 else -52)


def transposed(a: Value) -> Value:
    return move_axis(a, len(a.shape) - 1, len(a.shape) - 2)


def diagonal(a: Value) -> Value:
    return extract_diagonal(a, len(a.shape) - 2, len(a.shape) - 1)


def as_row(vector: Value) -> Value:
    return reshape(vector, (*vector.shape[:-1], 1, vector.shape[-1]))


def as_column(vector: Value) -> Value:
    return reshape(vector, (*vector.shape, 1))


def as_matrix(number: Value) -> Value:
    return reshape(number, (*number.shape, 1, 1))


def rows_of(a: Value, start: int, stop: int) -> Value:
    return slice_axis(a, len(a.shape) - 2, start, stop - start)


def columns_of(a: Value, start: int, stop: int) -> Value:
    return slice_axis(a, len(a.shape) - 1, start, stop - start)


def last_axes(a: Value, count: int) -> Shape:
    return tuple(range(len(a.shape) - count, len(a.shape)))


def any_in(marks: Value, count: int) -> Value:
    """Whether any is true, along the last `count` axes."""
    return reshape(reduce_max(marks, last_axes(marks, count)), marks.shape[: len(marks.shape) - count])


def where_row(relation: each.Elementwise, shape: Shape) -> Value:
    """Where the number of the row is in this relation to that of the column."""
    return relation(iota(shape[-2:], 0, int32), iota(shape[-2:], 1, int32))


def part(a: Value, relation: each.Elementwise) -> Value:
    """A triangle or the diagonal of `a`: see `where_row`."""
    return each.where(where_row(relation, a.shape), a, 0)


def identity_matrix(shape: Shape, dtype: DType) -> Value:
    return part(literal(1, dtype, shape), each.equal)


def symmetric_part(a: Value) -> Value:
    return each.add(each.multiply(a, 0.5), each.multiply(transposed(a), 0.5))


@opens_scopes
def transpose_linear(
    linear: Callable[[Value], Sequence[Value]], like: Value, cotangents: Sequence[Value | None]
) -> Value | None:
    """The transpose of a function that is linear in a Value `like` this one."""
    with Scope("a derivative of linear algebra") as scope:
        tangent = placeholder(scope, like.shape, like.dtype)
        return pull_back(zip(linear(tangent), cotangents, strict=True), [tangent], tracked_only=False)[0]


class OfMatrix(JointPrimitive):
    """A function of its first input. Any other has been worked out from that, and has no tangent."""

    def compute(self, processor: Processor, parameter: Any, *inputs: Value) -> list[Value]:
        """The decomposition, for matrices that have elements."""
        raise NotImplementedError

    def push(self, call: Value, tangent: Value) -> Sequence[Value]:
        """The tangents of the results."""
        raise NotImplementedError

    def decompose(self, parameter: Any, *inputs: Value) -> list[Value]:
        return self.decompose_for(ANY_PROCESSOR, parameter, *inputs)

    def decompose_for(self, processor: Processor, parameter: Any, *inputs: Value) -> list[Value]:
        if 0 not in inputs[0].shape:
            return self.compute(processor, parameter, *inputs)
        # What still has elements is an orthogonal matrix, or a product of no factors.
        return [
            identity_matrix(shape, dtype) if len(shape) == len(inputs[0].shape) else literal(1, dtype, shape)
            for shape, dtype in self.infer_all(parameter, *inputs)
        ]

    def linearize_all(self, call: Value, tangents: Sequence[Value | None]) -> Sequence[Value | None]:
        return self.push(call, tangents[0]) if tangents[0] else [None] * len(call.results)

    def transpose_all(
        self, call: Value, cotangents: Sequence[Value | None], positions: Sequence[int]
    ) -> Sequence[Value | None]:
        share = transpose_linear(lambda tangent: self.push(call, tangent), call.inputs[0], cotangents)
        return [None if at else share for at in positions]

    def batch_all(self, parameter: Any, inputs: Sequence[Value], batched: Sequence[bool]) -> Sequence[Value]:
        return self.bind_all(all_batched(inputs, batched), parameter)


class _Require(LinearPrimitive):
    def __call__(self, value: Value, failed: Value, text: str) -> Value:
        """`value`, but computing it raises a LinAlgError for the first matrix that has `failed`."""
        return self.bind((value, failed), text)

    def decompose(self, parameter: str, *inputs: Value) -> Value:
        return inputs[0]

    def decompose_for(self, processor: Processor, parameter: str, *inputs: Value) -> Value:
        value, failed = inputs
        flat = reshape(failed, (math.prod(failed.shape),))
        faults = each.where(flat, each.negate(iota(flat.shape, 0, int64)), core.NO_FAULT)
        return core.check(value, reduce_max(faults, (0,)), core.BadMatrix(parameter, failed.shape))

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        return tangents[0]

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        return cotangent

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self.bind(all_batched(inputs, batched), example.parameter)


require = _Require("require")


def require_diagonal(a: Value, text: str) -> Value:
    """`a`, as long as no diagonal has a zero."""
    return require(a, any_in(each.equal(diagonal(a), 0), 1), text)
