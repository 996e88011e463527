"""A recommender: fields interact by dot products, then a router picks two experts for each example."""

from typing import Generic
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, D, E, N


class Mixture(nn.Module, Generic[D, E]):
    def __init__(self, width: D, experts: E, hidden: int) -> None:
        self.experts = experts
        self.router = nn.Linear(width, experts, bias=False)
        self.up = Variable(mu.randn(experts, width, hidden) * 0.1)
        self.down = Variable(mu.randn(experts, hidden, width) * 0.1)

    def __call__(self, x: Tensor[N, D]) -> tuple[Variable[N, D], Variable[()]]:
        probabilities = self.router(x).softmax(axis=-1)
        weights, chosen = probabilities.topk(2, axis=1)
        weights = weights / weights.sum(axis=1, keepdims=True)
        routes = (chosen.unsqueeze(2) == mu.arange(self.experts)).astype(mu.float32)
        gates = (routes * weights.unsqueeze(2)).sum(axis=1)
        outputs = (x @ self.up).gelu() @ self.down
        mixed = (outputs.permute(1, 2, 0) @ gates.unsqueeze(-1)).squeeze(-1)
        balance = routes.mean(axis=(0, 1)) @ probabilities.mean(axis=0)
        return mixed, balance


class Recommender(nn.Module):
    def __init__(self, items: int, embedding: int) -> None:
        self.dense = nn.Sequential(nn.Linear(13, 30), nn.ReLU(), nn.Linear(30, embedding))
        self.table = nn.Embedding(items, embedding)
        self.combine = nn.Linear(embedding + 6 * 6, 22)
        self.mixture = Mixture(22, 4, 44)
        self.click = nn.Linear(22, 1)

    def __call__(self, counts: Tensor[B, L[13]], ids: Constant[B, L[5]]) -> tuple[Variable[B], Variable[()]]:
        dense = self.dense(counts.log1p())
        fields = mu.concat([dense.unsqueeze(1), self.table(ids)], axis=1)
        pairs = (fields @ fields.transpose(1, 2)).tril()
        h = self.combine(mu.concat([dense, pairs.flatten(1)], axis=1)).relu()
        mixed, balance = self.mixture(h)
        return self.click(h + mixed).squeeze(1), balance


def main() -> None:
    model = Recommender(items=500, embedding=16)
    logits, balance = model(mu.rand(9, 13), mu.randint(0, 500, (9, 5)))
    clicks = (mu.rand(9) < 0.3).astype(mu.float32)
    loss = nn.binary_cross_entropy_with_logits(logits, clicks) + 0.01 * balance
    loss.backward()
