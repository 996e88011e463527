# ruff: noqa: B018, E501
# fmt: off
"""Frozen models, transforms and users' own operations."""

from typing import Generic, reveal_type
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, D, T


class Coder(nn.Module, Generic[D]):
    def __init__(self, width: D) -> None:
        self.down = nn.Linear(width, 2)
        self.ups = [nn.Linear(2, width)]

    def encode(self, x: Tensor[B, D]) -> tuple[Variable[B, L[2]], Constant[B]]:
        return self.down(x), x.argmax(1)

    def decode(self, z: Variable[B, L[2]]) -> Variable[B, D]:
        return self.ups[0](z)

    def __call__(self, x: Tensor[B, D]) -> Variable[B, D]:
        return self.decode(self.encode(x)[0])


def use(frozen: nn.Frozen[Coder[L[6]]], x: Constant[T, L[6]], either: Tensor[T, L[6]]) -> None:
    reveal_type(frozen(x))  # -> Constant[T, 6]
    reveal_type(frozen(x=x.unfreeze()))  # -> Variable[T, 6]
    reveal_type(frozen(either))  # -> Tensor[T, 6]
    reveal_type(frozen.encode(x))  # -> tuple[Constant[T, 2], Constant[T]]
    reveal_type(frozen.decode(frozen.down(x)))  # -> Constant[T, 6]
    reveal_type(frozen.ups[0].weight)  # -> Constant[6, 2]
    reveal_type(frozen.unfreeze()(x))  # -> Variable[T, 6]
    reveal_type(nn.Sequential(frozen, nn.ReLU())(x))  # -> Constant[T, 6]
    frozen(x).sum().backward()  # -> "Constant[()]" has no attribute "backward" [attr-defined]
    frozen.decode(x)  # -> cannot pass [T, 6] to frozen.decode, whose z is [B, 2]: 6 != 2 [shape]
    frozen.missing  # -> "Coder[6]" has no attribute "missing" [attr-defined]


def loss(w: Variable[D], x: Tensor[B, D]) -> Variable[()]:
    return (x @ w).sum()


def outputs(w: Variable[D], x: Tensor[B, D]) -> Variable[B]:
    return x @ w


def transforms(w: Constant[D], x: Constant[T, B, D]) -> None:
    slope = mu.grad(loss)
    reveal_type(slope(w, x[0]))  # -> Variable[D]
    reveal_type(mu.jit(slope)(w, x[0]))  # -> Variable[D]
    reveal_type(mu.vmap(slope, in_axes=(None, 0))(w, x))  # -> Variable[T, D]
    reveal_type(mu.jacobian(outputs, argnums=1)(w.unfreeze(), x[0]))  # -> Variable[B, B, D]
    reveal_type(mu.grad(lambda tree: tree[0].sum())((w, x)))  # -> tuple[Variable[D], Variable[T, B, D]]
    slope(w, x[0].T)  # -> cannot pass [D, B] to loss, whose x is [B, D]: B != D [shape]
    mu.grad(outputs)  # -> cannot take grad of a result [B]: it must be a scalar [shape]
    mu.grad(lambda v: v * 2)(w)  # -> cannot take grad of a result [D]: it must be a scalar [shape]
    mu.vmap(mu.maximum)(x, w)  # -> cannot map over [T, B, D] and [D]: D != T [shape]
    mu.jvp(lambda v: v.sum(), (w,), (x,))  # -> cannot use a tangent [T, B, D] for an argument [D]: rank 3 != rank 1 [shape]
    _, pullback = mu.vjp(outputs, w, x[0])
    reveal_type(pullback(x[0, :, 0]))  # -> tuple[Variable[D], Variable[B, D]]
    pullback(w)  # -> cannot pass [D] to a linear map of [B]: D != B [shape]


class RowSums(mu.Op):
    def forward(self, x: Constant[B, D]) -> Constant[B]:
        return x.sum(1)

    def backward(self, cotangent: Tensor[B], output: Tensor[B], x: Tensor[B, D]) -> Tensor[B, D]:
        return cotangent[:, None].broadcast_to(*x.shape)


reveal_type(RowSums()(mu.zeros(2, 3)))  # -> Constant[2]
reveal_type(RowSums()(mu.zeros(2, 3).unfreeze()))  # -> Variable[2]
RowSums()(mu.zeros(2))  # -> cannot pass [2] to RowSums, whose x is [B, D]: rank 1 != rank 2 [shape]
