"""Sparse matrices, whose products and gradients cost by the stored entries."""

from mushin_py.sparse._making import from_indices, from_scipy
from mushin_py.sparse._matrix import SparseMatrix

__all__ = ["SparseMatrix", "from_indices", "from_scipy"]
