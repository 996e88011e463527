"""The sparse matrix itself, and its products."""

from __future__ import annotations

import importlib
import math
from typing import TYPE_CHECKING, Any, Generic, overload

from typing_extensions import TypeVar

from mushin_py import _shapes as shapes
from mushin_py._composite.sparse import Pattern, sparse_product
from mushin_py._dtypes import DType, int64
from mushin_py._errors import DTypeError
from mushin_py._graph.cells import Stateful
from mushin_py._graph.numbers import live
from mushin_py._graph.tape import Value, thread
from mushin_py._ops import elementwise as each
from mushin_py._ops.indexing import scatter
from mushin_py._ops.sources import constant
from mushin_py._ops.structure import move_axis, reshape
from mushin_py._tensor import (
    AnyConstant,
    AnyTensor,
    AnyVariable,
    Array,
    Constant,
    HasKind,
    Kind,
    Result,
    as_floating,
    promoted,
    push,
    value_of,
)
from mushin_py._tensor.base import HasValue, shape_of
from mushin_py._tensor.operands import checked, common_dtype, is_tensor

#: The type of the dense tensor that a matrix stands for, which has its kind and its shape.
Dense = TypeVar("Dense", bound=HasValue, default=AnyTensor, covariant=True)


class SparseMatrix(Stateful, Generic[Dense]):
    """A matrix of which only some entries are stored. Make one with `from_indices` or `from_scipy`.

    `matrix @ dense` and `dense @ matrix` take vectors, matrices and batches, and give a tensor. Entries in
    one place add up. Annotate it with the tensor that it stands for: `SparseMatrix[Constant[N, N]]`.
    """

    _pattern: Pattern[AnyConstant]

    if TYPE_CHECKING:

        @property
        def values(self: SparseMatrix[HasKind[Kind]]) -> Kind:
            """One for each entry, in the order in which they were given. Gradients flow to this tensor."""

    else:
        # NumPy then leaves `array @ matrix` to the matrix.
        __array_ufunc__ = None

    def __init__(self, *arguments: object, **options: object) -> None:
        raise TypeError("make a sparse matrix with mu.sparse.from_indices or mu.sparse.from_scipy")

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        rows, columns = self._sizes()
        return (rows, columns) if thread.sized is None else (live(rows), live(columns))

    @property
    def dtype(self) -> DType:
        """The element type, which is a floating one."""
        return self._values().dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries, zeros and duplicates included."""
        return self._pattern.rows.size

    @property
    def rows(self) -> AnyConstant:
        """The row of each of `values`."""
        return self._pattern.rows

    @property
    def columns(self) -> AnyConstant:
        """The column of each of `values`."""
        return self._pattern.columns

    @property
    def T(self: SparseMatrix[HasKind[Kind]]) -> SparseMatrix[Kind]:
        """The transpose. It shares `values`, and nothing is copied or sorted."""
        return assembled(self._pattern.transposed, self._values())

    @overload
    def with_values(self, values: HasKind[Kind]) -> SparseMatrix[Kind]: ...
    @overload
    def with_values(self, values: Array | list[float] | float) -> SparseMatrix[AnyConstant]: ...
    def with_values(self, values: object) -> SparseMatrix[Any]:
        """A matrix with the same pattern, and other values in the order of `values`, or one for all."""
        return assembled(self._pattern, values)

    def to_dense(self) -> Dense:
        """The same matrix as a tensor."""
        (height, depth), values, pattern = self._sizes(), value_of(self._values()), self._indices()
        rows, columns = each.cast(pattern.rows, int64), each.cast(pattern.columns, int64)
        places = each.add(each.multiply(rows, constant(depth, int64, rows.shape)), columns)
        dense: Any = push(
            "to_dense", reshape(scatter(values, places, height * depth), (height, depth)), [values]
        )
        return dense  # type: ignore[no-any-return]

    def to_scipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_array`, with duplicates summed. Half types become float32."""
        values = self._values().astype(self.dtype.wide).numpy()
        places = self.rows.numpy(), self.columns.numpy()
        return importlib.import_module("scipy.sparse").csr_array((values, places), shape=self.shape)

    @overload
    def __matmul__(self, other: AnyVariable) -> AnyVariable: ...
    @overload
    def __matmul__(self: SparseMatrix[AnyVariable], other: AnyTensor | Array) -> AnyVariable: ...
    @overload
    def __matmul__(self: SparseMatrix[AnyConstant], other: AnyConstant | Array) -> AnyConstant: ...
    @overload
    def __matmul__(self, other: AnyTensor | Array) -> AnyTensor: ...
    def __matmul__(self: Any, other: object) -> Any:
        return _multiplied(self, other, reflected=False)

    @overload
    def __rmatmul__(self, other: AnyVariable) -> AnyVariable: ...
    @overload
    def __rmatmul__(self: SparseMatrix[AnyVariable], other: AnyTensor | Array) -> AnyVariable: ...
    @overload
    def __rmatmul__(self: SparseMatrix[AnyConstant], other: AnyConstant | Array) -> AnyConstant: ...
    @overload
    def __rmatmul__(self, other: AnyTensor | Array) -> AnyTensor: ...
    def __rmatmul__(self: Any, other: object) -> Any:
        return _multiplied(self, other, reflected=True)

    def __repr__(self) -> str:
        return f"SparseMatrix(shape={self._sizes()}, nnz={shape_of(self.rows)[0]}, dtype={self.dtype})"

    def _sizes(self) -> tuple[int, int]:
        return shape_of(self._pattern.row_starts)[0] - 1, shape_of(self._pattern.column_starts)[0] - 1

    def _indices(self) -> Pattern[Value]:
        return Pattern(*map(value_of, self._pattern))

    def _values(self) -> AnyTensor:
        # A model may have replaced the attribute, and the kernels trust its length.
        values: AnyTensor = vars(self)["values"]
        shapes.same(shape_of(values), shape_of(self._pattern.rows), "pair values {} with indices {}")
        return values


def assembled(pattern: Pattern[AnyConstant], values: object, dtype: DType | None = None) -> SparseMatrix[Any]:
    """A floating tensor is kept as the very object, so that a leaf can be trained and assigned to."""
    ready = checked(values)
    _refuse_complex(common_dtype((ready,)))
    wanted = common_dtype((ready,), floating=True) if dtype is None else as_floating(dtype, "a sparse matrix")
    tensor: Any = ready if is_tensor(ready) else Constant(ready, wanted)
    tensor = tensor if tensor.dtype is wanted else tensor.astype(wanted)
    matrix: SparseMatrix[Any] = object.__new__(SparseMatrix)
    values = tensor if tensor.ndim else tensor.broadcast_to(shape_of(pattern.rows))
    vars(matrix).update(_pattern=pattern, values=values)
    matrix._values()
    return matrix


def _refuse_complex(dtype: DType) -> None:
    if dtype.is_complex:
        raise DTypeError(f"a sparse product cannot be {dtype}: take the real and imaginary parts apart")


def _multiplied(matrix: SparseMatrix[Any], other: object, reflected: bool) -> Result:
    if isinstance(other, SparseMatrix) or hasattr(type(other), "tocoo"):
        raise TypeError("cannot multiply two sparse matrices: make one dense, or multiply them in SciPy")
    values, dense = promoted((matrix._values(), other))
    _refuse_complex(dense.dtype)
    own, pattern = matrix._sizes(), matrix._indices()
    shapes.matmul(*((dense.shape, own) if reflected else (own, dense.shape)))
    # The axis that is summed over goes first, and all the others become columns.
    axis = len(dense.shape) - 1 if reflected else max(len(dense.shape) - 2, 0)
    depth, *rest = (moved := move_axis(dense, axis, 0)).shape
    product = sparse_product(
        reshape(values, (1, *values.shape)),
        reshape(moved, (1, depth, math.prod(rest))),
        pattern.transposed if reflected else pattern,
    )
    result = move_axis(reshape(product, (product.shape[1], *rest)), 0, axis)
    return push("matmul", result, (dense, values) if reflected else (values, dense))
