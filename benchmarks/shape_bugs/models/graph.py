"""Graph attention over a list of edges, then a prediction for each node and for the whole graph."""

from typing import Generic, NamedTuple
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import C, D, E, H, Mul, N


class GraphAttention(nn.Module, Generic[C, H, D]):
    def __init__(self, features: C, heads: H, width: D) -> None:
        self.weight = Variable(mu.randn(heads, features, width) * 0.1)
        self.attend = Variable(mu.randn(heads, 2 * width) * 0.1)

    def __call__(self, x: Tensor[N, C], edges: Constant[L[2], E]) -> Variable[N, Mul[H, D]]:
        sender, receiver = edges
        h = mu.einsum("nc,hcd->nhd", x, self.weight)
        pairs = mu.concat([h[sender], h[receiver]], axis=2)
        weights = (pairs * self.attend).sum(axis=2, keepdims=True).leaky_relu(0.2).exp()
        places = receiver.reshape(-1, 1, 1)
        total = mu.scatter_add(mu.zeros_like(h), places, weights * h[sender], axis=0)
        nodes, heads, _ = h.shape
        norm = mu.scatter_add(mu.zeros(nodes, heads, 1), places, weights, axis=0)
        return (total / (norm + 1e-9)).flatten(1)


class Predictions(NamedTuple, Generic[N]):
    nodes: Variable[N, L[7]]
    graph: Variable[L[3]]


class Network(nn.Module):
    def __init__(self) -> None:
        self.first = GraphAttention(14, 4, 5)
        self.norm = nn.RMSNorm(20)
        self.second = GraphAttention(20, 2, 9)
        self.node_head = nn.Linear(18, 7)
        self.graph_head = nn.Linear(36, 3)

    def __call__(self, x: Constant[N, L[14]], edges: Constant[L[2], E]) -> Predictions[N]:
        h = self.norm(self.first(x, edges)).silu()
        h = self.second(h, edges)
        pooled = mu.concat([h.mean(axis=0), h.max(axis=0)])
        return Predictions(self.node_head(h), self.graph_head(pooled))


def main() -> None:
    found = Network()(mu.randn(11, 14), mu.randint(0, 11, (2, 25)))
    loss = nn.cross_entropy(found.nodes, mu.randint(0, 7, (11,))) + nn.l1_loss(found.graph, mu.rand(3))
    loss.backward()
