"""The type that operands are combined in.

Tensors decide it. Arrays, and the ArrayInputs that stand for them under jit, follow a floating tensor, and
so do numbers; they only decide where the tensors are of a lesser sort, or where there are none.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from mushin_py._dtypes import DType, boolean, float32, float64, promote
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value
from mushin_py._ops.elementwise import cast
from mushin_py._ops.sources import rounded
from mushin_py._tensor.base import Array, Kinds, TensorBase
from mushin_py._tensor.intake import (
    array_dtype,
    as_array,
    as_number,
    from_number,
    from_numbers,
    imaginary_part_lost,
    number_dtype,
)
from mushin_py._tensor.numbers import widenable

#: An operand that has been checked, but has no type yet.
Checked: TypeAlias = TensorBase | Array | float


def checked(data: Any) -> Checked:
    """Anything that a tensor can be made from."""
    if isinstance(data, TensorBase):
        return data
    number: float | None = as_number(data)
    return as_array(data) if number is None else number


def checked_operand(data: Any) -> Checked:
    """Like `checked`, but not a list: a Variable in one would silently lose its gradient."""
    if isinstance(data, list | tuple):
        raise TypeError(
            f"a {type(data).__name__} is not an operand: use mu.Constant for numbers, or mu.stack for tensors"
        )
    return checked(data)


def operand_shape(operand: Checked) -> Shape:
    if isinstance(operand, TensorBase):
        return operand._cell.get().shape
    return () if isinstance(operand, float | int) else operand.shape


def is_tensor(operand: object) -> bool:
    """Whether `operand` would be a tensor without jit too."""
    return isinstance(operand, TensorBase) and type(operand) is not Kinds.ArrayInput


def common_dtype(operands: Sequence[Checked], floating: bool = False, as_numpy: bool = False) -> DType:
    """With `floating` it is a floating type. `as_numpy` is for arrays alone, which NumPy would combine."""
    tensors: DType = boolean
    arrays: DType = boolean
    numbers: DType = boolean
    for operand in operands:
        if isinstance(operand, TensorBase):
            if type(operand) is Kinds.ArrayInput:
                arrays = _promote_arrays(arrays, operand.dtype)
            else:
                tensors = promote(tensors, operand.dtype)
        elif isinstance(operand, float | int):
            numbers = promote(numbers, number_dtype(operand))
        else:
            arrays = _promote_arrays(arrays, array_dtype(operand))
    if tensors.is_floating:
        return tensors.complex if arrays.is_complex else tensors
    if as_numpy and arrays.is_floating:
        return arrays
    if floating or arrays.is_floating or numbers.is_floating:
        real = float64 if as_numpy else float32
        return real.complex if arrays.is_complex else real
    exact = promote(tensors, arrays)
    return numbers if exact is boolean else exact


def _promote_arrays(first: DType, second: DType) -> DType:
    # NumPy, unlike us, holds that an integer needs float64.
    mixed = first.is_floating != second.is_floating and boolean not in (first, second)
    return promote(float64 if mixed else boolean, promote(first, second))


def cast_whole(value: Value, dtype: DType) -> Value:
    """A cast that drops no imaginary part."""
    if value.dtype.is_complex and not dtype.is_complex and dtype is not boolean:
        raise imaginary_part_lost(dtype)
    return cast(value, dtype)


def converted(operand: Checked, dtype: DType, shape: Shape = ()) -> Value:
    """The operand's Value in `dtype`. A number fills `shape`."""
    if isinstance(operand, TensorBase):
        if dtype.real is float64 and (cell := widenable(operand)):
            return cast(cell.in_float64(), dtype)
        return rounded(cast_whole(operand._cell.get(), dtype))
    if isinstance(operand, float | int):
        return from_number(operand, dtype, shape)
    return from_numbers(operand, dtype)


def promoted(operands: Sequence[Any], floating: bool = False, as_numpy: bool = False) -> list[Value]:
    """The Values of tensors, arrays and numbers, all in the type that they are combined in."""
    plain = Kinds.Variable, Kinds.Constant
    values: list[Value] = [operand._cell.get() for operand in operands if type(operand) in plain]
    if len(values) == len(operands) and len({value.dtype for value in values}) == 1 and not floating:
        return values
    ready = [checked_operand(operand) for operand in operands]
    dtype = common_dtype(ready, floating, as_numpy)
    return [converted(operand, dtype) for operand in ready]


def as_value(data: object, like: DType | None = None) -> Value:
    """A tensor's own Value, or what `Constant(data)` would hold.

    Data that is not a tensor takes the type `like` directly, if that is a floating one.
    """
    ready = checked(data)
    follows = like is not None and like.is_floating and not is_tensor(ready)
    own = common_dtype((ready,))
    return converted(ready, (like.complex if own.is_complex else like) if like and follows else own)
