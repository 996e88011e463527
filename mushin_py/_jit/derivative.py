"""The derivative of a replayed result: its recorded primitives are applied again, to real Values."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from mushin_py._autodiff.derivatives import JointPrimitive, pull_back, push_forward
from mushin_py._autodiff.replay import replay
from mushin_py._primitives.sources import track
from mushin_py._tape.value import Scope, Value, ancestors


class _Replayed(JointPrimitive):
    """Its parameter is (the stand-ins that its inputs replace, the recorded result)."""

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        moving = {position: tangent for position, tangent in enumerate(tangents) if tangent}
        inputs, again = _again(result, list(moving))
        return push_forward(dict(zip(inputs, moving.values(), strict=True)), [again])[0]

    def transpose_jointly(
        self, result: Value, cotangent: Value, positions: Sequence[int]
    ) -> list[Value | None]:
        inputs, again = _again(result, positions)
        return pull_back([(again, cotangent)], inputs)


def _again(result: Value, positions: Sequence[int]) -> tuple[list[Value], Value]:
    """The inputs at `positions`, and the result of the recorded primitives on them."""
    (stand_ins, recorded), inputs = result.parameter, list(result.inputs)
    for position in positions:
        # A fresh identity for each, since one Value may have been passed in two places.
        inputs[position] = track(inputs[position])
    (again,) = replay(dict(zip(stand_ins, inputs, strict=True)), [recorded])
    assert again is not None
    return [inputs[position] for position in positions], again


_replayed = _Replayed("jit")


def sources(recorded: Value, scope: Scope, leaves: Collection[Value]) -> tuple[Value, ...]:
    """What a recorded result starts from.

    That is stand-ins, what the function assigned, `leaves`, and Values from before the recording.
    """
    made = ancestors([recorded], lambda value: () if value in leaves else value.inputs, scope.id)
    starts = [
        value
        for value in made
        if value in leaves or (not value.inputs and (value.scope is scope or value.gradient is not None))
    ]
    older = [parent for value in made for parent in value.inputs if parent.id < scope.id]
    return (*starts, *dict.fromkeys(older))


def link(result: Value, inputs: tuple[Value, ...], stand_ins: tuple[Value, ...], recorded: Value) -> None:
    """Give a replayed result its history."""
    result.tracked = True
    result.primitive, result.inputs, result.parameter = _replayed, inputs, (stand_ins, recorded)
