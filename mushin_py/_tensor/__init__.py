"""Tensors, their two kinds, and the typed operations: a file for each family."""

from mushin_py._tensor import einops_backend, habits
from mushin_py._tensor.base import Array, HasKind, Kind, Scalar, Unknown, value_of
from mushin_py._tensor.intake import array_dtype, as_array, as_dtype, as_floating, from_number, from_numbers
from mushin_py._tensor.kinds import (
    AnyConstant,
    AnyTensor,
    AnyVariable,
    ArrayInput,
    Constant,
    ConstantLike,
    Operand,
    Tensor,
    Variable,
)
from mushin_py._tensor.operands import as_value, promoted
from mushin_py._tensor.pushing import Result, as_tensor, push, push_binary, push_nary, push_unary, wrap
from mushin_py._tensor.state import assign, is_leaf, replacement
from mushin_py._tensor.tape import Tape, TapeNode

habits.install()
einops_backend.install()

__all__ = [
    "AnyConstant",
    "AnyTensor",
    "AnyVariable",
    "Array",
    "ArrayInput",
    "Constant",
    "ConstantLike",
    "HasKind",
    "Kind",
    "Operand",
    "Result",
    "Scalar",
    "Tape",
    "TapeNode",
    "Tensor",
    "Unknown",
    "Variable",
    "array_dtype",
    "as_array",
    "as_dtype",
    "as_floating",
    "as_tensor",
    "as_value",
    "assign",
    "from_number",
    "from_numbers",
    "is_leaf",
    "promoted",
    "push",
    "push_binary",
    "push_nary",
    "push_unary",
    "replacement",
    "value_of",
    "wrap",
]
