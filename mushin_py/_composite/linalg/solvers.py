"""Linear systems. A solver is given its matrix, and factors of that which derivatives use again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from mushin_py import _shapes as shapes
from mushin_py._composite.linalg.matrices import (
    ANY_PROCESSOR,
    OfMatrix,
    as_column,
    part,
    transpose_linear,
    transposed,
)
from mushin_py._composite.linalg.routines import lu_factors, substitute, take_rows
from mushin_py._dtypes import int64
from mushin_py._graph.function import Equation
from mushin_py._graph.primitive import Primitive, Processor, Type
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.contraction import matrix_product
from mushin_py._ops.sequences import argsort
from mushin_py._ops.structure import batch_size, broadcast, permute, reshape


class _LU(OfMatrix):
    differentiable = False

    def infer_all(self, parameter: None, *inputs: Value) -> Sequence[Type]:
        shape, dtype = inputs[0].shape, inputs[0].dtype
        return [(shape, dtype), (shape[:-1], int64), (shape[:-2], dtype)]

    def compute(self, processor: Processor, parameter: None, *inputs: Value) -> list[Value]:
        return lu_factors(processor, inputs[0])

    def linearize_all(self, call: Value, tangents: Sequence[Value | None]) -> Sequence[Value | None]:
        return [None] * 3


#: See `lu_factors`.
lu = _LU("lu")


class _LinearSolver(Primitive):
    """Its inputs are `b`, `a` and the factors of `a`. All have each batch axis, and `b` has it whole."""

    transposes = True
    costly = True

    def __call__(self, b: Value, a: Value, *factors: Value, parameter: Any = None) -> Value:
        batch = shapes.broadcast(a.shape[:-2], b.shape[:-2])
        ones = (1,) * (len(batch) + 2 - len(a.shape))
        own = [reshape(value, ones + value.shape) for value in (a, *factors)]
        return self.bind((broadcast(b, batch + b.shape[-2:]), *own), parameter)

    def infer(self, parameter: Any, *inputs: Value) -> Type:
        b, a = inputs[:2]
        return (*b.shape[:-2], a.shape[-1], b.shape[-1]), b.dtype

    def push(self, result: Value, tangent: Value) -> Value:
        """The tangent of the solution, given that of `a`."""
        raise NotImplementedError

    def adjoint(self, parameter: Any, b: Value, *matrices: Value) -> Value:
        """Solve with the transpose of `a`."""
        raise NotImplementedError

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        b, a = tangents[:2]
        return each.accumulate(
            b and self.bind((b, *result.inputs[1:]), result.parameter), a and self.push(result, a)
        )

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value | None:
        if position == 0:
            return self.adjoint(result.parameter, cotangent, *result.inputs[1:])
        if position > 1:
            return None
        return transpose_linear(lambda tangent: [self.push(result, tangent)], result.inputs[1], [cotangent])

    def is_linear(self, result: Value, varying: Sequence[bool]) -> bool:
        return not any(varying[1:])

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        size = batch_size(inputs, batched)
        # A matrix that all examples share stays one matrix.
        sizes = [size, *[size if any(batched[1:]) else 1] * (len(inputs) - 1)]
        return self.bind(
            tuple(
                value if has else broadcast(value, (own, *value.shape))
                for value, has, own in zip(inputs, batched, sizes, strict=True)
            ),
            example.parameter,
        )


class _Substitution(_LinearSolver):
    """A solver for square matrices, whose kernel takes one right-hand side for each."""

    def solved(self, processor: Processor, parameter: Any, b: Value, *matrices: Value) -> Value:
        raise NotImplementedError

    def decompose(self, parameter: Any, *inputs: Value) -> Value:
        return self.decompose_for(ANY_PROCESSOR, parameter, *inputs)

    def decompose_for(self, processor: Processor, parameter: Any, *inputs: Value) -> Value:
        (b, *matrices), batch = inputs, inputs[1].shape[:-2]
        # The right-hand sides that share a matrix become its columns.
        shared = [axis for axis, size in enumerate(batch) if size != b.shape[axis]]
        axes = (*[axis for axis in range(len(batch) + 1) if axis not in shared], *shared, len(batch) + 1)
        gathered = permute(b, axes)
        columns = math.prod([b.shape[axis] for axis in shared]) * b.shape[-1]
        x = self.solved(processor, parameter, reshape(gathered, (*batch, b.shape[-2], columns)), *matrices)
        return permute(reshape(x, gathered.shape), tuple(map(axes.index, range(len(axes)))))


class Triangle(NamedTuple):
    #: Which half of `a` is read.
    lower: bool
    #: The system is that of the transpose.
    flipped: bool = False
    #: The diagonal is taken to hold ones.
    unit: bool = False


class _SolveTriangular(_Substitution):
    def solved(self, processor: Processor, parameter: Triangle, b: Value, *matrices: Value) -> Value:
        lower, flipped, unit = parameter
        return substitute(processor, matrices[0], b, lower != flipped, flipped, unit)

    def push(self, result: Value, tangent: Value) -> Value:
        lower, flipped, unit = result.parameter
        relations = (each.less_equal, each.less), (each.greater_equal, each.greater)
        moved = matrix_product(part(tangent, relations[lower][unit]), result, trans_a=flipped)
        return each.negate(self.bind((moved, result.inputs[1]), result.parameter))

    def adjoint(self, parameter: Triangle, b: Value, *matrices: Value) -> Value:
        return self.bind((b, *matrices), parameter._replace(flipped=not parameter.flipped))


class _Solve(_Substitution):
    """The factors are the first two results of `lu`. With a true parameter, it solves with the transpose."""

    def solved(self, processor: Processor, parameter: bool, b: Value, *matrices: Value) -> Value:
        _, factors, order = matrices
        x = b if parameter else take_rows(b, order)
        for lower in (True, False):
            x = substitute(processor, factors, x, lower, bool(parameter), lower != bool(parameter))
        return take_rows(x, argsort(order)) if parameter else x

    def push(self, result: Value, tangent: Value) -> Value:
        moved = matrix_product(tangent, result, trans_a=bool(result.parameter))
        return each.negate(self.bind((moved, *result.inputs[1:]), result.parameter))

    def adjoint(self, parameter: bool, b: Value, *matrices: Value) -> Value:
        return self.bind((b, *matrices), not parameter or None)


class _LeastSquares(_LinearSolver):
    """`pinv(a) @ b`. The factors are those of `svd`, with infinity for each singular value that is left out.

    The derivative is Golub and Pereyra's, which holds along matrices of the same rank.
    """

    def decompose(self, parameter: None, *inputs: Value) -> Value:
        b, _, u, values, vh = inputs
        return matrix_product(vh, each.divide(matrix_product(u, b, trans_a=True), as_column(values)), True)

    def push(self, result: Value, tangent: Value) -> Value:
        b, *matrices = result.inputs
        a = matrices[0]
        residual = each.subtract(b, matrix_product(a, result))
        turned = matrix_product(tangent, self.adjoint(None, result, *matrices), trans_a=True)
        within = each.subtract(
            self.adjoint(None, matrix_product(tangent, residual, trans_a=True), *matrices),
            each.add(matrix_product(tangent, result), matrix_product(a, turned)),
        )
        return each.add(self.bind((within, *matrices)), turned)

    def adjoint(self, parameter: None, b: Value, *matrices: Value) -> Value:
        a, u, values, vh = matrices
        return self.bind((b, transposed(a), transposed(vh), values, transposed(u)))


solve_triangular = _SolveTriangular("solve_triangular")
solve = _Solve("solve")
least_squares = _LeastSquares("least_squares")
