"""`@`, `gemm` and `einsum`. Each product of two operands is one contraction, whatever their layout."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, overload

from mushin_py import _shapes as shapes
from mushin_py._graph.sizes import Shape, estimate
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.contraction import (
    Term,
    aligned,
    matrix_product,
    multiplied,
    summed,
    without_broadcast_axes,
)
from mushin_py._ops.movement import extract_diagonal
from mushin_py._ops.structure import reshape
from mushin_py._tensor.arithmetic import add, counted
from mushin_py._tensor.autocast import factor, product_of_factors
from mushin_py._tensor.base import Array, Scalar
from mushin_py._tensor.intake import as_number, from_number
from mushin_py._tensor.operands import is_tensor, promoted
from mushin_py._tensor.pushing import Result, push

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant, AnyTensor, AnyVariable, ConstantLike, Operand


def matmul(left: object, right: object) -> Result:
    array = not is_tensor(left) and not is_tensor(right)
    a, b = promoted((left, right), as_numpy=array)
    shapes.matmul(a.shape, b.shape)
    return push("matmul", product_of_factors(matrix_product(factor(a), factor(b))), (a, b), array)


# fmt: off
@overload
def gemm(
    a: AnyVariable, b: AnyTensor | Array, c: Operand | None = None, alpha: Scalar = 1, beta: Scalar = 1,
    trans_a: bool = False, trans_b: bool = False, reduce_batch: bool = False,
) -> AnyVariable: ...
@overload
def gemm(
    a: AnyTensor | Array, b: AnyVariable, c: Operand | None = None, alpha: Scalar = 1, beta: Scalar = 1,
    trans_a: bool = False, trans_b: bool = False, reduce_batch: bool = False,
) -> AnyVariable: ...
@overload
def gemm(
    a: AnyTensor | Array, b: AnyTensor | Array, c: AnyVariable, alpha: Scalar = 1, beta: Scalar = 1,
    trans_a: bool = False, trans_b: bool = False, reduce_batch: bool = False,
) -> AnyVariable: ...
@overload
def gemm(
    a: AnyConstant | Array, b: AnyConstant | Array, c: ConstantLike | None = None, alpha: Scalar = 1,
    beta: Scalar = 1, trans_a: bool = False, trans_b: bool = False, reduce_batch: bool = False,
) -> AnyConstant: ...
@overload
def gemm(
    a: AnyTensor | Array, b: AnyTensor | Array, c: Operand | None = None, alpha: Scalar = 1, beta: Scalar = 1,
    trans_a: bool = False, trans_b: bool = False, reduce_batch: bool = False,
) -> AnyTensor: ...
def gemm(
    a: AnyTensor | Array, b: AnyTensor | Array, c: Operand | None = None, alpha: Scalar = 1, beta: Scalar = 1,
    trans_a: bool = False, trans_b: bool = False, reduce_batch: bool = False,
) -> AnyTensor:
    """`alpha * a @ b + beta * c`, for `[..., M, K]` and `[..., K, N]` with batch axes that broadcast.

    `trans_a` and `trans_b` swap an operand's last two axes first, without a copy. `reduce_batch` sums the
    products over the batch, and gives `[M, N]`. `c` broadcasts to the result; with `beta=0` it is not read.
    """
    numbers = as_number(alpha), as_number(beta)
    if any(number is None for number in numbers):
        raise TypeError("alpha and beta are numbers: multiply by a tensor outside gemm")
    operands = (a, b) if c is None else (a, b, c)
    # A factor takes part in choosing the type, as it would in `alpha * a`, unless it is left at 1.
    values = promoted([*operands, *[number for number in numbers if not _is_one(number)]])[: len(operands)]
    addend = None if c is None else values[2].shape
    shapes.gemm(values[0].shape, values[1].shape, addend, trans_a, trans_b, reduce_batch)
    product = matrix_product(factor(values[0]), factor(values[1]), trans_a, trans_b, reduce_batch)
    result = _scaled(product_of_factors(product), numbers[0])
    if c is not None and numbers[1] != 0:
        result = add(result, _scaled(values[2], numbers[1]))
    return push("gemm", result, values)
# fmt: on


@overload
def outer(a: AnyVariable, b: Operand) -> AnyVariable: ...
@overload
def outer(a: Operand, b: AnyVariable) -> AnyVariable: ...
@overload
def outer(a: ConstantLike, b: ConstantLike) -> AnyConstant: ...
@overload
def outer(a: Operand, b: Operand) -> AnyTensor: ...
def outer(a: Operand, b: Operand) -> AnyTensor:
    """The matrix of `a[i] * b[j]`. As in NumPy, both are flattened first."""
    left, right = promoted((a, b))
    rows, columns = shapes.outer(left.shape, right.shape)
    return push("outer", each.multiply(reshape(left, (rows, 1)), reshape(right, (columns,))), (left, right))


def _is_one(number: float) -> bool:
    return type(number) is int and number == 1


def _scaled(value: Value, number: float) -> Value:
    if _is_one(number):
        return value
    return each.multiply(value, from_number(number, value.dtype, value.shape))


@overload
def einsum(equation: str, first: AnyVariable, /, *operands: Operand) -> AnyVariable: ...
@overload
def einsum(equation: str, first: Operand, second: AnyVariable, /, *operands: Operand) -> AnyVariable: ...
@overload
def einsum(equation: str, /, *operands: ConstantLike) -> AnyConstant: ...
@overload
def einsum(equation: str, /, *operands: Operand) -> AnyTensor: ...
def einsum(equation: str, /, *operands: Operand) -> AnyTensor:
    """Einstein summation as NumPy writes it: `"bij,bjk->bik"`, `"ii"`, `"...i,...i->..."`.

    Three or more operands are multiplied in pairs, in the order that takes the fewest operations.
    """
    if not isinstance(equation, str):
        raise TypeError("einsum takes the equation first, as a string")
    values = promoted(operands)
    shapes.einsum(equation, *[value.shape for value in values])
    parsed = shapes.parse_einsum(equation, tuple([len(value.shape) for value in values]))
    output = tuple(map(ord, parsed.output))
    terms = without_broadcast_axes(
        [_diagonals(counted(value), letters) for value, letters in zip(values, parsed.inputs, strict=True)]
    )
    for step in _path(
        tuple([(labels, tuple(map(estimate, value.shape))) for value, labels in terms]), output
    ):
        term, *others = [terms.pop(position) for position in sorted(step, reverse=True)]
        while others:
            other = others.pop()
            needed = {label for _, labels in terms + others for label in labels} | set(output)
            kept = tuple(dict.fromkeys([label for label in other[1] + term[1] if label in needed]))
            kept = kept if terms or others else output
            left, right = ((factor(value), labels) for value, labels in (other, term))
            term = product_of_factors(multiplied(left, right, kept)), kept
        terms.append(term)
    return push("einsum", each.cast(aligned(*summed(terms[0], output), output), values[0].dtype), values)


def _diagonals(value: Value, letters: str) -> Term:
    """With each repeated letter taken down to one axis."""
    for axis in reversed(range(len(letters))):
        if (first := letters.index(letters[axis])) != axis:
            value = extract_diagonal(value, first, axis)
    return value, tuple(map(ord, dict.fromkeys(letters)))


@lru_cache(1024)
def _path(terms: tuple[tuple[Shape, Shape], ...], output: Shape) -> Sequence[Sequence[int]]:
    """Which terms to take out at each step. Their product goes to the end of the list."""
    if len(terms) <= 2:
        return [range(len(terms))]
    import opt_einsum

    inputs = ",".join("".join(map(chr, labels)) for labels, _ in terms)
    sizes = [tuple([max(size, 1) for size in shape]) for _, shape in terms]
    return opt_einsum.contract_path(f"{inputs}->{''.join(map(chr, output))}", *sizes, shapes=True)[0]
