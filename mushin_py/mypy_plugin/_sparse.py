"""The shapes of `mu.sparse`. A matrix's type argument is the tensor that it stands for."""

from __future__ import annotations

from typing import Final

from mypy.types import Instance, Type, get_proper_type

from mushin_py import _shapes as shapes
from mushin_py._shapes import sparse
from mushin_py._shapes.variadic import at_any_rank
from mushin_py.mypy_plugin._calls import Call
from mushin_py.mypy_plugin._operations import BoundRule, uses
from mushin_py.mypy_plugin._types import ANY, PACKAGE

SPARSE_MATRIX: Final = f"{PACKAGE}sparse._matrix.SparseMatrix"
SPARSE_METHODS: Final = tuple(
    f"{SPARSE_MATRIX}.{name}" for name in ("__matmul__", "__rmatmul__", "with_values")
)

FUNCTIONS: Final[dict[str, BoundRule]] = {"from_indices": uses(sparse.from_indices)}


def as_dense(type_: Type | None) -> Type:
    """For a sparse matrix the tensor that it stands for, and any other type as it is."""
    proper = get_proper_type(type_)
    is_sparse = isinstance(proper, Instance) and proper.type.fullname == SPARSE_MATRIX
    return proper.args[0] if is_sparse and isinstance(proper, Instance) else type_ or ANY


def call_sparse(name: str, call: Call) -> Type:
    """The result of one of SPARSE_METHODS."""
    types = call.evaluator.types
    own = types.shape(as_dense(call.receiver))
    if name.endswith("with_values"):
        return types.with_shape(call.declared, own)
    other = call.evaluator.shape(call.given[0].expression)
    operands: list[object] = [other, own] if name.endswith("__rmatmul__") else [own, other]
    return types.with_shape(call.declared, at_any_rank(shapes.matmul, operands, {}))
