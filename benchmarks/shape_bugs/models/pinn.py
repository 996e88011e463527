"""A physics-informed network for the heat equation on a square, with derivatives in its loss."""

from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import Batch, M, N


class Field(nn.Module):
    def __init__(self, features: int, width: int) -> None:
        self.frequencies = mu.randn(3, features)
        self.first = nn.Linear(2 * features, width)
        self.hidden = [nn.Linear(width, width) for _ in range(2)]
        self.last = nn.Linear(width, 1)

    def __call__(self, point: Tensor[*Batch, L[3]]) -> Variable[*Batch]:
        phases = point @ self.frequencies
        h = self.first(mu.concat([phases.sin(), phases.cos()], axis=-1)).tanh()
        for layer in self.hidden:
            h = h + layer(h).tanh()
        return self.last(h).squeeze(-1)


def residuals(field: Field, points: Constant[N, L[3]]) -> Variable[N]:
    slopes = mu.vmap(mu.grad(field))(points)
    curvatures = mu.vmap(mu.hessian(field))(points)
    laplacian = curvatures[:, 1:, 1:].extract_diag(1, 2).sum(axis=1)
    return slopes[:, 0] - 0.1 * laplacian


def loss_of(field: Field, inside: Constant[N, L[3]], plane: Constant[M, L[2]]) -> Variable[()]:
    start = mu.concat([mu.zeros(plane.shape[0], 1), plane], axis=1)
    heat = (plane * 3.14159).sin().prod(axis=1)
    _, rate = mu.jvp(field, (start,), (mu.eye(3)[0].broadcast_to(*start.shape),))
    return (
        residuals(field, inside).square().mean() + nn.mse_loss(field(start), heat) + nn.mse_loss(rate, -heat)
    )


def main() -> None:
    field = Field(8, 20)
    times, places = mu.linspace(0, 1, 50), mu.rand(50, 2)
    inside = mu.stack([times, places[:, 0], places[:, 1]], axis=1)
    loss_of(field, inside, mu.rand(30, 2)).backward()
