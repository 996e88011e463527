"""A function whose intermediate values are not kept for its derivative, but computed again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mushin_py._autodiff.derivatives import JointPrimitive, pull_back, push_forward
from mushin_py._autodiff.replay import replay
from mushin_py._ir.node import Node
from mushin_py._primitives.elementwise import Elementwise
from mushin_py._primitives.sources import identity
from mushin_py._tape.value import Scope, Value, lowering

# A copy that the compiler cannot see through. It would otherwise notice that the work has been done.
_again = Elementwise("again", "$x", lambda t, *_: t)


class _Recomputed(JointPrimitive):
    def __call__(self, function: Callable[..., Value], *inputs: Value) -> Value:
        """`function(*inputs)`, which must use no other Values. What follows from the first is not kept."""
        return self.bind(inputs, function)

    def lower(self, parameter: Callable[..., Value], *nodes: Node) -> Node:
        return parameter(*map(lowering, nodes)).node

    def _once_more(self, result: Value) -> tuple[list[Value], Value]:
        inputs = [_again(result.inputs[0]), *map(identity, result.inputs[1:])]
        return inputs, result.parameter(*inputs)

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        inputs, output = self._once_more(result)
        given = {value: tangent for value, tangent in zip(inputs, tangents, strict=True) if tangent}
        return push_forward(given, [output])[0]

    def transpose_jointly(
        self, result: Value, cotangent: Value, positions: Sequence[int]
    ) -> list[Value | None]:
        inputs, output = self._once_more(result)
        return pull_back([(output, cotangent)], [inputs[position] for position in positions])

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        shapes = [value.shape for value in result.inputs]

        def for_all(*values: Value) -> Value:
            with Scope("a batch") as scope:
                given = [
                    scope.placeholder(shape, value.dtype) if has else value
                    for value, shape, has in zip(values, shapes, batched, strict=True)
                ]
                substitutes = {
                    each: value for each, value in zip(given, values, strict=True) if each is not value
                }
                (output,) = replay(substitutes, [result.parameter(*given)], batch=True)
            assert output is not None
            return output

        return self(for_all, *inputs)


recomputed = _Recomputed("recomputed")
