"""The primitive that puts a derivative rule of the user's on results that were computed without one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from mushin_py._autodiff.derivatives import JointPrimitive, pull_back
from mushin_py._autodiff.replay import replay
from mushin_py._errors import MushinError
from mushin_py._ir.node import Node
from mushin_py._primitives.sources import is_zero, zeros_like
from mushin_py._primitives.structure import broadcast, reduce_sum, reshape
from mushin_py._tape.value import Scope, Value, between

#: From the cotangents, the outputs, the inputs and some positions among those, to the cotangents there.
Pullback: TypeAlias = Callable[
    [Sequence[Value], Sequence[Value], Sequence[Value], Sequence[int]], list[Value | None]
]


class Rule(NamedTuple):
    name: str
    outputs: int
    pullback: Pullback


class _Attach(JointPrimitive):
    """Its inputs are all the untracked outputs, and then the operation's inputs. It gives one output."""

    def __call__(self, rule: Rule, values: tuple[Value, ...]) -> list[Value]:
        return [self.bind(values, (rule, output)) for output in range(rule.outputs)]

    def lower(self, parameter: tuple[Rule, int], *nodes: Node) -> Node:
        return nodes[parameter[1]]

    def _pull(self, result: Value, cotangents: list[Value], positions: Sequence[int]) -> list[Value | None]:
        rule: Rule = result.parameter[0]
        # The outputs carry the rule again, so that a rule that is written in terms of them has derivatives.
        outputs, inputs = self(rule, result.inputs), result.inputs[rule.outputs :]
        return rule.pullback(cotangents, outputs, inputs, [at - rule.outputs for at in positions])

    def transpose_jointly(
        self, result: Value, cotangent: Value, positions: Sequence[int]
    ) -> list[Value | None]:
        rule, output = result.parameter
        cotangents = [zeros_like(value) for value in result.inputs[: rule.outputs]]
        cotangents[output] = cotangent
        return self._pull(result, cotangents, positions)

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        # The rule is a linear map of the cotangents, and forward mode is its transpose.
        rule, output = result.parameter
        moving = {at: tangent for at, tangent in enumerate(tangents) if tangent}
        with Scope(f"the forward mode of {rule.name}") as scope:
            outputs = result.inputs[: rule.outputs]
            cotangents = [scope.placeholder(value.shape, value.dtype, tracked=True) for value in outputs]
            shares = zip(self._pull(result, cotangents, list(moving)), moving.values(), strict=True)
            seeds = [(share, tangent) for share, tangent in shares if share]
            if _is_linear(scope, cotangents, [share for share, _ in seeds]):
                (tangent,) = pull_back(seeds, [cotangents[output]])
                # Another Op on the way was linear too, if its derivative did not depend on the point.
                if tangent is None or tangent.scope is not scope:
                    return tangent
        raise MushinError(
            f"{rule.name} has no forward mode, which needs a backward that is linear in the cotangent, and "
            "that neither freezes it nor hands it to a bare Kernel"
        )

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        rule, output = result.parameter
        size, count = inputs[list(batched).index(True)].shape[0], rule.outputs
        outputs = [
            value if has_axis else broadcast(value, (size, *value.shape))
            for value, has_axis in zip(inputs[:count], batched, strict=False)
        ]
        return self.bind((*outputs, *inputs[count:]), (_batched(rule, size, batched[count:]), output))


attach = _Attach("Op")


def _is_linear(scope: Scope, cotangents: Sequence[Value], shares: Sequence[Value]) -> bool:
    path = between(cotangents, shares, tracked_only=True)
    varying = {*cotangents, *path}
    for value in path:
        assert value.primitive is not None
        inputs = value.inputs
        if value.primitive is attach:
            inputs = inputs[value.parameter[0].outputs :]
        elif not value.primitive.is_linear(value, [parent in varying for parent in inputs]):
            return False
        # It depends on a cotangent, but by a way that derivatives do not follow.
        if any(parent.scope is scope and parent not in varying for parent in inputs):
            return False
    return all(share in varying or is_zero(share) for share in shares)


def _batched(rule: Rule, size: int, batched: Sequence[bool]) -> Rule:
    """`rule` for a batch of outputs, and of those inputs that are marked. It still sees one example."""

    def pullback(
        cotangents: Sequence[Value], outputs: Sequence[Value], inputs: Sequence[Value], wanted: Sequence[int]
    ) -> list[Value | None]:
        substitutes: dict[Value, Value] = {}
        with Scope(f"the backward of {rule.name} under vmap") as scope:

            def example(batch: Value) -> Value:
                stand_in = scope.placeholder(batch.shape[1:], batch.dtype, batch.tracked)
                substitutes[stand_in] = batch
                return stand_in

            shares = rule.pullback(
                [example(value) for value in cotangents],
                [example(value) for value in outputs],
                [
                    example(value) if has_axis else value
                    for value, has_axis in zip(inputs, batched, strict=True)
                ],
                wanted,
            )
        found = [share for share in shares if share]
        stacked = dict(zip(found, replay(substitutes, found, batch=True), strict=True))

        def gathered(share: Value, at: int) -> Value:
            whole = stacked[share] or broadcast(share, (size, *share.shape))
            return whole if batched[at] else reshape(reduce_sum(whole, (0,)), share.shape)

        return [share and gathered(share, at) for share, at in zip(shares, wanted, strict=True)]

    return rule._replace(pullback=pullback)
