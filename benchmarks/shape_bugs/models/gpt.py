"""A decoder-only transformer with attention written out, generic in width, heads and vocabulary."""

import math
from typing import Generic

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, D, H, T, V


class Attention(nn.Module, Generic[D, H]):
    def __init__(self, width: D, heads: H) -> None:
        self.heads = heads
        self.head_width = width // heads
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)

    def __call__(self, x: Tensor[B, T, D]) -> Variable[B, T, D]:
        b, t, d = x.shape
        q, k, v = self.qkv(x).chunk(3, axis=2)
        q = q.reshape(b, t, self.heads, self.head_width).transpose(1, 2)
        k = k.reshape(b, t, self.heads, self.head_width).transpose(1, 2)
        v = v.reshape(b, t, self.heads, self.head_width).transpose(1, 2)
        scores = q @ k.T / math.sqrt(self.head_width)
        scores = mu.where(mu.ones(t, t).tril() > 0, scores, -math.inf)
        y = scores.softmax(axis=-1) @ v
        return self.project(y.transpose(1, 2).reshape(b, t, d))


class Block(nn.Module, Generic[D, H]):
    def __init__(self, width: D, heads: H) -> None:
        self.norm1 = nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def __call__(self, x: Tensor[B, T, D]) -> Variable[B, T, D]:
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class GPT(nn.Module, Generic[V, D, H]):
    def __init__(self, vocabulary: V, width: D, heads: H, context: int, depth: int) -> None:
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = Variable(mu.zeros(context, width))
        self.blocks = [Block(width, heads) for _ in range(depth)]
        self.norm = nn.LayerNorm(width)

    def __call__(self, tokens: Constant[B, T]) -> Variable[B, T, V]:
        h = self.tokens(tokens) + self.positions[: tokens.shape[1]]
        for block in self.blocks:
            h = block(h)
        return self.norm(h) @ self.tokens.weight.T

    def loss(self, text: Constant[B, T]) -> Variable[()]:
        logits = self(text[:, :-1])
        b, t, vocabulary = logits.shape
        n = b * t
        return nn.cross_entropy(logits.reshape(n, vocabulary), text[:, 1:].reshape(n))


def main() -> None:
    model = GPT(50, 48, 4, context=32, depth=2)
    text = mu.randint(0, 50, (3, 18))
    model.loss(text).backward()
    following = mu.categorical(model.freeze()(text)[:, -1])
    mu.concat([text, following.unsqueeze(1)], axis=1)
