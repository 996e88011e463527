"""Whole matrices of derivatives, from one batched pass over the tape."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Concatenate, Literal, overload

from mushin_py import _shapes as shapes
from mushin_py._composite.loops import NoReverseMode
from mushin_py._dtypes import promote
from mushin_py._errors import DTypeError
from mushin_py._graph.tape import Value, opens_scopes
from mushin_py._ops.elementwise import cast, equal
from mushin_py._ops.sources import iota, literal
from mushin_py._ops.structure import move_axis, reshape
from mushin_py._tensor import AnyTensor, AnyVariable, Array, Scalar, Tensor, Unknown, Variable
from mushin_py._trace.derivatives import pull_back, push_forward
from mushin_py._trace.evaluation import evaluate_for_each
from mushin_py._trace.tracer import Tracer
from mushin_py._transforms import trees
from mushin_py._transforms.differentiation import AnyFunction, Differentiation, wrapping
from mushin_py._transforms.signatures import Argnums, In, Rest


@opens_scopes
def _on_basis(linear: Callable[[Value], list[Value | None]], like: Value) -> list[Value | None]:
    """What `linear` gives for each unit vector of the shape of `like`, along a new first axis."""
    size = math.prod(like.shape)
    if size == 1:
        images = linear(literal(1, like.dtype, like.shape))
        return [image and reshape(image, (1, *image.shape)) for image in images]
    with Tracer("jacobian", hoists=True) as tracer:
        direction = tracer.stand_in(like.shape, like.dtype)
        images = linear(direction)
    basis = reshape(
        cast(equal(iota((size, size), 0), iota((size, size), 1)), like.dtype), (size, *like.shape)
    )
    function, captured, _ = tracer.finish([direction], [image for image in images if image])
    found = iter(evaluate_for_each(function, [basis, *captured], [at == 0 for at in function.inputs], size))
    return [image and next(found) for image in images]


def _blocks(trace: Differentiation) -> list[list[Value | None]]:
    """For each result and each source, the derivatives in the order that the Jacobian has them."""

    def size(values: Sequence[Value]) -> int:
        return sum([math.prod(value.shape) for value in values])

    def forward(source: Value, tangent: Value) -> list[Value | None]:
        return push_forward({source: tangent}, trace.results)

    def backward(result: Value, cotangent: Value) -> list[Value | None]:
        return pull_back([(result, cotangent)], trace.sources)

    # The batch is as long as the side that it starts from.
    if size(trace.results) < size(trace.sources):
        with contextlib.suppress(NoReverseMode):
            return [_on_basis(partial(backward, result), result) for result in trace.results]
    columns = [_on_basis(partial(forward, source), source) for source in trace.sources]
    return [
        [(block := column[at]) and move_axis(block, 0, len(result.shape)) for column in columns]
        for at, result in enumerate(trace.results)
    ]


def _jacobian(name: str, function: AnyFunction, argnums: Argnums) -> AnyFunction:
    def matrix(*arguments: Any, **keywords: Any) -> Any:
        trace = Differentiation.of_call(name, function, argnums, arguments, keywords)
        if any(value.dtype.is_complex for value in (*trace.sources, *trace.results)):
            raise DTypeError(f"{name} takes no complex numbers: take their parts apart, or use mu.jvp")
        rows = []
        for result, blocks in zip(trace.results, _blocks(trace), strict=True):
            row = []
            for source, block in zip(trace.sources, blocks, strict=True):
                shape, dtype = result.shape + source.shape, promote(result.dtype, source.dtype)
                shapes.limit_rank(shape)
                whole = cast(reshape(block, shape), dtype) if block else literal(0, dtype, shape)
                row.append(trace.variable("jacobian", whole))
            rows.append(trees.rebuild(trace.argument, row))
        return trees.rebuild(trace.result, rows)

    return wrapping(function, matrix)


@overload
def jacobian(
    function: Callable[Concatenate[Variable[*In], Rest], AnyTensor], argnums: Literal[0] = 0
) -> Callable[Concatenate[Tensor[*In] | Array | Scalar, Rest], AnyVariable]: ...
@overload
def jacobian(function: AnyFunction, argnums: Argnums = 0) -> Callable[..., Unknown]: ...
def jacobian(function: AnyFunction, argnums: Argnums = 0) -> AnyFunction:
    """The derivative of each element of the result by each element of the argument at `argnums`.

    Its shape is the result's followed by the argument's. Containers nest likewise, the result's outside.
    Reverse mode is used if the result has fewer elements than the argument, and otherwise forward mode.
    """
    return _jacobian("jacobian", function, argnums)


@overload
def hessian(
    function: Callable[Concatenate[Variable[*In], Rest], AnyTensor], argnums: Literal[0] = 0
) -> Callable[Concatenate[Tensor[*In] | Array | Scalar, Rest], AnyVariable]: ...
@overload
def hessian(function: AnyFunction, argnums: Argnums = 0) -> Callable[..., Unknown]: ...
def hessian(function: AnyFunction, argnums: Argnums = 0) -> AnyFunction:
    """The Jacobian of the Jacobian: the result's shape, followed by the argument's twice."""
    return _jacobian("hessian", _jacobian("hessian", function, argnums), argnums)
