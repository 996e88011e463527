"""Sparse matrices, whose indices seldom are known, though their shapes often are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from mushin_py._check.library import attempt, call_library, unfollowed
from mushin_py._check.machine import Machine
from mushin_py._check.stand_ins import Source, shaped
from mushin_py._check.values import Ndarray, Opaque, Sort, is_open
from mushin_py._dtypes import DType, float32, int64
from mushin_py._tensor import Tensor
from mushin_py.sparse import SparseMatrix, from_indices, from_scipy


def _from_indices(m: Machine, indices: Any, values: Any, shape: Any, dtype: Any = None) -> Any:
    is_spelled = isinstance(shape, tuple | list) and not is_open(shape)
    sizes = [m.sizes.size_of(size) for size in shape] if is_spelled else [m.sizes.vague(), m.sizes.vague()]
    operands, entries = shaped((indices, values)), m.sizes.vague()

    def known(part: Any, otherwise: DType) -> Any:
        if isinstance(part, Tensor | Ndarray) and id(part) not in m.stand_ins.spoilt:
            # Its type may be a guess, which must not be held against it.
            return m.stand_ins.tensor(part.shape, otherwise) if type(part) is Ndarray else part
        is_listed = type(part) is list and all(type(each) in (int, float) for each in part)
        return m.stand_ins.tensor((len(part) if is_listed else entries,), otherwise)

    if isinstance(indices, Tensor | Ndarray):
        places = known(indices, int64)
    else:
        is_pair = isinstance(indices, tuple | list) and not is_open(indices)
        places = [known(part, int64) for part in (indices if is_pair else (None, None))]
    given, source = known(values, float32), Source(m.place(), "from_indices")
    dtype = dtype if isinstance(dtype, DType) else None
    return attempt(m, source.name, lambda: from_indices(places, given, sizes, dtype), operands, source)


def _from_scipy(m: Machine, matrix: Any, dtype: Any = None) -> Any:
    return _from_indices(m, None, None, None, dtype)


SPARSE_RULES: Final[dict[object, Callable[..., Any]]] = {from_indices: _from_indices, from_scipy: _from_scipy}


def sparse_product(m: Machine, left: Any, right: Any) -> Any:
    """`left @ right`, of which one is sparse."""
    method, other = (left.__matmul__, right) if isinstance(left, SparseMatrix) else (right.__rmatmul__, left)
    if isinstance(other, Opaque):
        return unfollowed(m, "this operator", (other,), Sort.TENSOR)
    return call_library(m, method, (other,), {})
