"""The one matrix product.

Axes carry labels, as in einsum. A label on both operands and the result is a batch axis; one that the
result lacks is summed over. So a shared matrix against a batch, and its gradient, which sums over that
batch, are each a single product, and no operand is ever transposed in memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from mushin_py._ir import node as ir
from mushin_py._ir.node import Labels, Node, Shape
from mushin_py._primitives.elementwise import accumulate, multiply
from mushin_py._primitives.structure import permute, reduce_sum, reshape, summation
from mushin_py._tape.value import Primitive, Value, lowering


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


@lru_cache(4096)
def _is_matrix_product(labels: Labels, left: Shape, right: Shape) -> bool:
    """Whether there are rows, columns and a sum, with the columns last."""
    first, second = (
        {label for label, size in zip(own, shape, strict=True) if size > 1}
        for own, shape in zip(labels, (left, right), strict=False)
    )
    kept = [label for label in labels[2] if label in first | second]
    summed = first.difference(kept)
    return bool(summed and first - second and second - first) and kept[-1] in first ^ second


def _aligned(value: Value, labels: Shape, space: Shape) -> Value:
    """`value` with its axes where `space` has their labels, ready to broadcast."""
    ordered = permute(value, tuple([labels.index(label) for label in space if label in labels]))
    return reshape(ordered, tuple([value.shape[labels.index(at)] if at in labels else 1 for at in space]))


class _Contract(Bilinear):
    def __call__(self, left: Value, right: Value, labels: Labels) -> Value:
        """Each label is in two or three of the lists, at most once in each, and always of one length.

        The kernel's vectors run along the result's last axis.
        """
        return self.bind((left, right), labels)

    def lower(self, parameter: Labels, *nodes: Node) -> Node:
        left, right = nodes
        if _is_matrix_product(parameter, left.shape, right.shape):
            return ir.contract(left, right, parameter, summation(left.dtype))
        # No element is used often enough to be worth packing: multiply and add, which fuses freely.
        kept = parameter[2]
        space = (*kept, *[label for label in parameter[0] if label not in kept])
        terms = multiply(*[_aligned(lowering(node), parameter[at], space) for at, node in enumerate(nodes)])
        total = reduce_sum(terms, tuple(range(len(kept), len(space))))
        return reshape(total, total.shape[: len(kept)]).node

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        labels, other = result.parameter, 1 - position
        return self(cotangent, result.inputs[other], (labels[2], labels[other], labels[position]))

    def batch(self, result: Value, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        left, right, kept = result.parameter
        new = (max((*left, *right), default=0) + 1,)
        return self.bind(tuple(inputs), (new * batched[0] + left, new * batched[1] + right, new + kept))


contract = _Contract("contract")
