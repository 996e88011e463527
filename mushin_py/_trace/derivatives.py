"""Forward and reverse mode. Throughout, a derivative that is None or missing from a mapping is zero."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

from mushin_py._graph import origins
from mushin_py._graph.primitive import RESULT, JointPrimitive, placeholder
from mushin_py._graph.tape import Operation, Scope, Value, between, opens_scopes
from mushin_py._ops.complex import conjugate, has_complex_coefficients
from mushin_py._ops.elementwise import accumulate, add
from mushin_py._ops.sources import is_zero, track

_LONG_PATH = 4096

#: While there are any, the first is told of every cotangent, its operation, and the operand that gets it.
observers: list[Callable[[Operation, Value, Value], None]] = []


def push_forward(tangents: Mapping[Value, Value], results: Sequence[Value]) -> list[Value | None]:
    """The tangents of `results`, given those of some tracked Values that they were computed from."""
    # The call of a JointPrimitive has a list of them.
    known: dict[Value, Any] = dict(tangents)
    for value in between(tangents, results, tracked_only=True):
        primitive, inputs = value.primitive, [known.get(parent) for parent in value.inputs]
        if primitive is None or not any(inputs):
            continue
        if primitive is RESULT:
            known[value] = known[value.inputs[0]][value.parameter]
        elif isinstance(primitive, JointPrimitive):
            known[value] = primitive.linearize_all(value, inputs)
        else:
            known[value] = primitive.linearize(value, inputs)
    return [known.get(result) for result in results]


def pull_back(
    cotangents: Iterable[tuple[Value, Value | None]], sources: Sequence[Value], tracked_only: bool = True
) -> list[Value | None]:
    """The cotangents of `sources`, given pairs of a result and its cotangent.

    Without `tracked_only` it follows untracked Values too, which transposes a linear function of
    stand-ins.
    """
    known: dict[Value, Value] = {}
    for result, cotangent in cotangents:
        if cotangent is not None:
            known[result] = add(known[result], cotangent) if result in known else cotangent
    path = between(sources, known, tracked_only)
    transpose_path(path, known, {*path, *sources}, keep=())
    return [known.get(source) for source in sources]


def transpose_path(
    path: Sequence[Value], cotangents: dict[Value, Value], wanted: Collection[Value], keep: Collection[Value]
) -> None:
    """Hand the cotangents down `path` to the `wanted` inputs. Those on it are dropped, but for `keep`."""
    # A tape has no cycles, and searching a long one for them again and again would double the time.
    paused = len(path) > _LONG_PATH and gc.isenabled()
    try:
        if paused:
            gc.disable()
        _hand_down(path, cotangents, wanted, keep)
    finally:
        if paused:
            gc.enable()


def _hand_down(
    path: Sequence[Value], cotangents: dict[Value, Any], wanted: Collection[Value], keep: Collection[Value]
) -> None:
    operation = None
    for value in reversed(path):
        # An operation's primitives come just before its result.
        operation = value.operation or operation
        cotangent = cotangents.get(value) if value in keep else cotangents.pop(value, None)
        if cotangent is None or value.primitive is None:
            continue
        if value.primitive is RESULT:
            (call,) = value.inputs
            shares = cotangents.setdefault(call, [None] * len(call.results))
            shares[value.parameter] = accumulate(shares[value.parameter], cotangent)
            continue
        if origins.requests:
            origins.differentiating(value.node)
        positions = [position for position, parent in enumerate(value.inputs) if parent in wanted]
        for position, share in zip(positions, _transposed(value, cotangent, positions), strict=True):
            parent = value.inputs[position]
            if total := accumulate(cotangents.get(parent), share):
                cotangents[parent] = total
                if observers and operation is not None:
                    observers[0](operation, parent, total)
    origins.differentiating(None)


@opens_scopes
def _transposed(value: Value, cotangent: Any, positions: list[int]) -> Sequence[Value | None]:
    primitive = value.primitive
    assert primitive is not None
    if primitive.transposes or not positions:
        if value.dtype.is_complex and has_complex_coefficients(primitive):
            shares = [primitive.transpose(value, conjugate(cotangent), position) for position in positions]
            return [share and conjugate(share) for share in shares]
        return [primitive.transpose(value, cotangent, position) for position in positions]
    if isinstance(primitive, JointPrimitive):
        return primitive.transpose_all(value, cotangent, positions)
    # Linearize on stand-ins, which leaves a trace of linear primitives, and transpose that.
    with Scope(f"the derivative of {primitive.name}") as scope:
        stand_ins = {
            at: placeholder(scope, value.inputs[at].shape, value.inputs[at].dtype) for at in positions
        }
        tangent = primitive.linearize(value, [stand_ins.get(at) for at in range(len(value.inputs))])
        seeds = [(tangent, cotangent)] if tangent else []
        return pull_back(seeds, list(stand_ins.values()), tracked_only=False)


def push_through(
    compute: Callable[[list[Value]], Sequence[Value]],
    inputs: Sequence[Value],
    tangents: Sequence[Value | None],
) -> tuple[Sequence[Value], list[Value | None]]:
    """`compute(inputs)`, and the tangents of that."""
    # A fresh identity for each, since one Value may have been passed in two places.
    inputs = [track(value) if tangent else value for value, tangent in zip(inputs, tangents, strict=True)]
    outputs = compute(inputs)
    return outputs, push_forward({x: t for x, t in zip(inputs, tangents, strict=True) if t}, outputs)


def pull_through(
    compute: Callable[[list[Value]], Sequence[Value]],
    inputs: Sequence[Value],
    cotangents: Sequence[Value | None],
    positions: Sequence[int],
) -> list[Value | None]:
    """The cotangents of the inputs at `positions`, given those of `compute(inputs)`."""
    inputs = [track(value) if at in positions else value for at, value in enumerate(inputs)]
    return pull_back(zip(compute(inputs), cotangents, strict=True), [inputs[at] for at in positions])


def step_of(value: Value) -> Value:
    """The call that `value` is a result of, or else itself."""
    return value.inputs[0] if value.primitive is RESULT else value


def is_linear_in(varying: Collection[Value], value: Value) -> bool:
    """Whether the step that made `value` is linear. Of a call, only the results that are used need be."""
    step = step_of(value)
    assert step.primitive is not None
    return isinstance(value.primitive, JointPrimitive) or step.primitive.is_linear(
        value, [parent in varying for parent in step.inputs]
    )


@opens_scopes
def computes_linearly(
    compute: Callable[[list[Value]], Sequence[Value]], inputs: Sequence[Value], varying: Sequence[bool]
) -> bool:
    """Whether `compute(inputs)` is linear in those that are `varying`."""
    with Scope("a test of linearity") as scope:
        inputs = [
            placeholder(scope, value.shape, value.dtype) if varies else value
            for value, varies in zip(inputs, varying, strict=True)
        ]
        return first_nonlinear(list(compress(inputs, varying)), compute(inputs)) is None


def first_nonlinear(sources: Sequence[Value], results: Sequence[Value]) -> Value | None:
    """What keeps `results` from being linear in `sources`, if anything does: a step, or a constant result."""
    path = between(sources, results, tracked_only=False)
    varying = {*sources, *path}
    for value in path:
        if not is_linear_in(varying, value):
            return step_of(value)
    return next((result for result in results if result not in varying and not is_zero(result)), None)
