"""The one matrix product.

Axes carry labels, as in einsum. A label on both operands and the result is a batch axis; one that the
result lacks is summed over. So a shared matrix against a batch, and its gradient, which sums over that
batch, are each a single product, and no operand is ever transposed in memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._ir import node as ir
from mushin_py._ir.node import Labels, Node
from mushin_py._primitives.elementwise import accumulate, multiply
from mushin_py._primitives.structure import summation
from mushin_py._tape.value import Primitive, Value


class Bilinear(Primitive):
    """A primitive that is linear in each of its two inputs."""

    transposes = True

    def linearize(self, result: Value, tangents: Sequence[Value | None]) -> Value | None:
        (left, right), (left_tangent, right_tangent) = result.inputs, tangents
        return accumulate(
            left_tangent and self.bind((left_tangent, right), result.parameter),
            right_tangent and self.bind((left, right_tangent), result.parameter),
        )

    def is_linear(self, result: Value, varying: Sequence[bool]) -> bool:
        return sum(varying) == 1


class _Contract(Bilinear):
    def __call__(self, left: Value, right: Value, labels: Labels) -> Value:
        """Each label is in two or three of the lists, at most once in each, and always of one length.

        The kernel's vectors run along the result's last axis.
        """
        return self.bind((left, right), labels)

    def lower(self, parameter: Labels, *nodes: Node) -> Node:
        left, right = nodes
        return ir.contract(left, right, parameter, multiply.formula(left.dtype), summation(left.dtype))

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        labels, other = result.parameter, 1 - position
        return self(cotangent, result.inputs[other], (labels[2], labels[other], labels[position]))

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        left, right, kept = result.parameter
        new = (max((*left, *right), default=0) + 1,)
        return self(*inputs, labels=(new * batched[0] + left, new * batched[1] + right, new + kept))


contract = _Contract("contract")
