# ruff: noqa: B018, E501
# fmt: off
"""A sparse matrix has the kind and the shape of the tensor that it stands for. A habit is still rejected."""

from typing import Literal as L
from typing import assert_type

import einops
import numpy as np

import mushin_py as mu
from mushin_py import Constant, Variable
from mushin_py.sparse import SparseMatrix
from mushin_py.typing import B, N


def products(indices: Constant[L[2], L[9]], weights: Variable[L[9]]) -> None:
    fixed = mu.sparse.from_indices(indices, 1.0, (3, 4))
    assert_type(fixed @ mu.ones(5, 4, 2), Constant[L[5], L[3], L[2]])
    assert_type(mu.ones(4).unfreeze() @ fixed.T, Variable[L[3]])
    assert_type(fixed.with_values(weights).T @ mu.ones(3), Variable[L[4]])
    assert_type(mu.sparse.from_indices(indices, weights, (3, 4)).to_dense(), Variable[L[3], L[4]])
    assert_type(fixed.shape, tuple[L[3], L[4]])
    (fixed.with_values(weights) @ np.ones(4)).backward()
    fixed.with_values(weights).values.grad
    fixed @ mu.ones(3, 2)  # -> cannot multiply [3, 4] by [3, 2]: 4 != 3 [shape]


def annotated(graph: SparseMatrix[Constant[N, N]], x: Variable[N, L[8]], y: Constant[B, L[8]]) -> Variable[N, L[8]]:
    graph @ y  # -> cannot multiply [N, N] by [B, 8]: N != B [shape]
    return graph @ x


def rearranged(x: Variable[L[2], L[6]]) -> Variable[L[6], L[2]]:
    (einops.rearrange(x, "a b -> b a") @ mu.ones(2)).backward()
    return einops.rearrange(x, "a b -> b a")


def habit(x: Constant[N], maybe: bool) -> None:
    if maybe:
        x.detach()  # -> "Constant[N]" has no attribute "detach" [attr-defined]
