"""Forward and reverse mode. Throughout, a derivative that is missing from a mapping is zero."""

from __future__ import annotations

import gc
from collections.abc import Collection, Iterable, Mapping, Sequence

from mushin_py._ir import origins
from mushin_py._primitives.elementwise import accumulate, add
from mushin_py._tape import nans
from mushin_py._tape.value import Primitive, Scope, Value, between

_LONG_PATH = 4096


class JointPrimitive(Primitive):
    """A primitive that finds the cotangents of all its inputs in one go."""

    def transpose_jointly(
        self, result: Value, cotangent: Value, positions: Sequence[int]
    ) -> list[Value | None]:
        """The cotangents of the inputs at `positions`."""
        raise NotImplementedError


def push_forward(tangents: Mapping[Value, Value], results: Sequence[Value]) -> list[Value | None]:
    """The tangents of `results`, given those of some tracked Values that they were computed from."""
    known = dict(tangents)
    for value in between(tangents, results, tracked_only=True):
        inputs = [known.get(parent) for parent in value.inputs]
        if any(inputs):
            assert value.primitive is not None
            if tangent := value.primitive.linearize(value, inputs):
                known[value] = tangent
    return [known.get(result) for result in results]


def pull_back(
    cotangents: Iterable[tuple[Value, Value]], sources: Sequence[Value], tracked_only: bool = True
) -> list[Value | None]:
    """The cotangents of `sources`, given pairs of a result and its cotangent.

    Without `tracked_only` it follows untracked Values too, which transposes a linear function of
    stand-ins.
    """
    known: dict[Value, Value] = {}
    for result, cotangent in cotangents:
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
    path: Sequence[Value], cotangents: dict[Value, Value], wanted: Collection[Value], keep: Collection[Value]
) -> None:
    operation = None
    for value in reversed(path):
        # An operation's primitives come just before its result.
        operation = value.operation or operation
        cotangent = cotangents.get(value) if value in keep else cotangents.pop(value, None)
        if cotangent is None or value.primitive is None:
            continue
        if origins.requests:
            origins.differentiating(value.node)
        positions = [position for position, parent in enumerate(value.inputs) if parent in wanted]
        for position, share in zip(positions, _transposed(value, cotangent, positions), strict=True):
            parent = value.inputs[position]
            if total := accumulate(cotangents.get(parent), share):
                cotangents[parent] = total
                if nans.watches and operation is not None:
                    nans.check_backward(operation, parent, total)
    origins.differentiating(None)


def _transposed(value: Value, cotangent: Value, positions: list[int]) -> list[Value | None]:
    primitive = value.primitive
    assert primitive is not None
    if positions and isinstance(primitive, JointPrimitive):
        return primitive.transpose_jointly(value, cotangent, positions)
    if primitive.transposes or not positions:
        return [primitive.transpose(value, cotangent, position) for position in positions]
    # Linearize on stand-ins, which leaves a trace of linear primitives, and transpose that.
    with Scope(f"the derivative of {primitive.name}") as scope:
        stand_ins = {
            at: scope.placeholder(value.inputs[at].shape, value.inputs[at].dtype) for at in positions
        }
        tangent = primitive.linearize(value, [stand_ins.get(at) for at in range(len(value.inputs))])
        seeds = [(tangent, cotangent)] if tangent else []
        return pull_back(seeds, list(stand_ins.values()), tracked_only=False)
