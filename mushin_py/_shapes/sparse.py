"""Rules for sparse matrices. Their products follow `matmul`."""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._shapes.axes import refuse
from mushin_py._shapes.basic import create
from mushin_py._shapes.sizes import Shape, Size


def from_indices(shape: Sequence[Size]) -> Shape:
    """The shape that a matrix is given."""
    if len(shape) != 2:
        raise refuse("make a sparse matrix of shape {}", f"rank {len(shape)} != rank 2", shape)
    return create(*shape)
