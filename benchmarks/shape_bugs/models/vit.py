"""A vision transformer, with its sizes in `Final` constants."""

from typing import Final
from typing import Literal as L

import mushin_py as mu
from mushin_py import Tensor, Variable, nn
from mushin_py.typing import B, T

SIDE: Final = 32
PATCH: Final = 8
GRID: Final = SIDE // PATCH
WIDTH: Final = 60
HEADS: Final = 6


class Encoder(nn.Module):
    def __init__(self) -> None:
        self.norm1 = nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.norm2 = nn.LayerNorm(WIDTH)
        self.widen = nn.Linear(WIDTH, 2 * WIDTH)
        self.narrow = nn.Linear(2 * WIDTH, WIDTH)

    def __call__(self, x: Tensor[B, T, L[60]]) -> Variable[B, T, L[60]]:
        batch, length, _ = x.shape
        qkv = self.qkv(self.norm1(x)).reshape(batch, length, 3, HEADS, WIDTH // HEADS).permute(2, 0, 3, 1, 4)
        attended = nn.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2])
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.narrow(self.widen(self.norm2(x)).gelu())


class VisionTransformer(nn.Module):
    def __init__(self) -> None:
        self.embed = nn.Linear(3 * PATCH * PATCH, WIDTH)
        self.summary = Variable(mu.zeros(1, 1, WIDTH))
        self.positions = Variable(mu.randn(GRID * GRID + 1, WIDTH) * 0.02)
        self.encoders = [Encoder() for _ in range(2)]
        self.head = nn.Linear(WIDTH, 10)

    def __call__(self, images: Tensor[B, L[3], L[32], L[32]]) -> Variable[B, L[10]]:
        batch = images.shape[0]
        patches = images.reshape(batch, 3, GRID, PATCH, GRID, PATCH).permute(0, 2, 4, 1, 3, 5)
        x = self.embed(patches.reshape(batch, GRID * GRID, -1))
        x = mu.concat([self.summary.broadcast_to(batch, 1, WIDTH), x], axis=1) + self.positions
        for encoder in self.encoders:
            x = encoder(x)
        return self.head(x[:, 0])


def main() -> None:
    model = VisionTransformer()
    loss = nn.cross_entropy(model(mu.randn(7, 3, SIDE, SIDE)), mu.randint(0, 10, (7,)))
    loss.backward()
