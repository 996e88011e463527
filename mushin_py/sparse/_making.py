"""Sparse matrices from indices, and from SciPy's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, overload

import numpy as np

from mushin_py import _shapes as shapes
from mushin_py._composite.sparse import Pattern
from mushin_py._dtypes import DType, int32, int64
from mushin_py._errors import DTypeError
from mushin_py._graph.cells import current
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.indexing import check_range, gather, scatter, with_stop
from mushin_py._ops.sequences import argsort, cumsum
from mushin_py._ops.sources import constant, from_array, literal
from mushin_py._shapes import sparse as rules
from mushin_py._tensor import (
    AnyConstant,
    AnyTensor,
    Array,
    HasKind,
    Kind,
    Tensor,
    as_array,
    as_value,
    value_of,
    wrap,
)
from mushin_py._tensor.base import as_sizes
from mushin_py._tensor.operands import operand_shape
from mushin_py.sparse._matrix import SparseMatrix, assembled

Positions: TypeAlias = AnyTensor | Array | Sequence[int]
Places: TypeAlias = AnyTensor | Array | Sequence[Positions]

_OUT_OF_RANGE = tuple(
    f"{name} {{}} is out of range for a matrix of {{stop}} {name}s" for name in ("row", "column")
)


# fmt: off
@overload
def from_indices(
    indices: Places, values: HasKind[Kind], shape: Sequence[int], dtype: DType | None = None
) -> SparseMatrix[Kind]: ...
@overload
def from_indices(
    indices: Places, values: Array | Sequence[float] | float, shape: Sequence[int], dtype: DType | None = None
) -> SparseMatrix[AnyConstant]: ...
# fmt: on
def from_indices(
    indices: Places, values: object, shape: Sequence[int], dtype: DType | None = None
) -> SparseMatrix[Any]:
    """The matrix of `shape` with `values[i]` in row `indices[0][i]` and column `indices[1][i]`.

    `indices` is `[2, entries]`, or a pair of rows and columns, in any order. Entries in one place add up.
    `values` may be one number for all. They are float32 unless `dtype` says otherwise, but a floating tensor
    keeps its type, and gradients flow to it. An index outside the shape, or below 0, is an IndexError.
    """
    if not isinstance(shape, tuple | list):
        raise TypeError(f"shape is the number of rows and of columns, not a {type(shape).__name__}")
    sizes, (rows, columns) = rules.from_indices(as_sizes(shape)), _pair(indices)
    is_known = isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray)
    make = _sorted_on_host if is_known and all(type(size) is int for size in sizes) else _sorted_on_device
    return assembled(Pattern(*map(wrap, make((rows, columns), sizes))), values, dtype)


def from_scipy(matrix: object, dtype: DType | None = None) -> SparseMatrix[AnyConstant]:
    """A copy of a SciPy sparse matrix or array of any format, with its entries in the order of `tocoo()`.

    It is float32 unless `dtype` says otherwise. To train it, use `with_values(matrix.values.unfreeze())`.
    """
    if not hasattr(matrix, "tocoo"):
        raise TypeError(f"from_scipy takes a sparse matrix of SciPy's, not a {type(matrix).__name__}")
    entries = matrix.tocoo()
    rules.from_indices(entries.shape)
    values: Array = entries.data
    return from_indices((entries.row, entries.col), values, entries.shape, dtype)


def _pair(indices: Any) -> list[Any]:
    """The rows and the columns: as arrays, or as tensors where a transform holds back their elements."""
    if not isinstance(indices, tuple | list):
        indices = indices if isinstance(indices, Tensor) else as_array(indices)
        if len(shape := operand_shape(indices)) != 2 or shapes.whole(shape[0]) != 2:
            raise shapes.refuse("take {} as indices", "their axes must be [2, entries]", shape)
        indices = _readable(indices)
        indices = indices[0], indices[1]
    if len(indices) != 2:
        raise shapes.refuse(f"take {len(indices)} sequences as indices", "pass the rows and the columns")
    parts = [_readable(part) if isinstance(part, Tensor) else as_array(part) for part in indices]
    for part in parts:
        if len(shape := operand_shape(part)) != 1:
            raise shapes.refuse("take {} as rows or columns", f"rank {len(shape)} != rank 1", shape)
        is_integer = part.dtype.is_integer if isinstance(part, Tensor) else part.dtype.kind in "iu"
        # An empty list has no type of its own.
        if not is_integer and shape != (0,):
            raise DTypeError(f"the indices of a sparse matrix must be integers, not {part.dtype}")
    shapes.same(operand_shape(parts[0]), operand_shape(parts[1]), "pair rows {} with columns {}")
    return parts


def _readable(indices: Any) -> Any:
    is_held_back = current.recorder is not None or not isinstance(indices, Tensor) or value_of(indices).scope
    return indices if is_held_back else indices.numpy()


def _sorted_on_host(indices: Sequence[Any], sizes: Sequence[int]) -> list[Value]:
    """The parts of a Pattern. Sorting here compiles nothing, and a bad index fails on its own line."""
    for keys, size, message in zip(indices, sizes, _OUT_OF_RANGE, strict=True):
        for extreme in (keys.min(), keys.max()) if keys.size else ():
            if not 0 <= int(extreme) < size:
                raise IndexError(with_stop(message, size).format(extreme))
    dtype = int32 if max(*sizes, indices[0].size) < 2**31 - 1 else int64
    rows, columns = (keys.astype(dtype.numpy, copy=False) for keys in indices)
    parts = []
    for keys, others, size in ((rows, columns, sizes[0]), (columns, rows, sizes[1])):
        order = np.argsort(keys, kind="stable")
        parts += [keys, order, np.bincount(keys + 1, minlength=size + 1).cumsum(), others[order]]
    return [from_array(part, dtype) for part in parts]


def _sorted_on_device(indices: Sequence[Any], sizes: Sequence[int]) -> list[Value]:
    """The same for indices that are stand-ins."""
    checked = []
    for given, size, message in zip(indices, sizes, _OUT_OF_RANGE, strict=True):
        keys = check_range(as_value(given), 0, size, message)
        if size == 0 and keys.shape != (0,):
            raise IndexError("every index is out of range for a matrix with an axis of size 0")
        # A bad index is only reported after the kernels have run.
        checked.append(each.minimum(each.maximum(keys, 0), constant(size - 1, int64, keys.shape)))
    parts = []
    for keys, others, size in zip(checked, checked[::-1], sizes, strict=True):
        order, counts = argsort(keys), scatter(literal(1, int64, keys.shape), each.add(keys, 1), size + 1)
        parts += [keys, order, cumsum(counts), gather(others, order)]
    return parts
