"""PointNet: learned alignments of a cloud of points, then a class for the cloud and a part for each point."""

from typing import Generic
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, C, K, M, N


class Alignment(nn.Module, Generic[K]):
    def __init__(self, size: K) -> None:
        self.size = size
        self.points = nn.Sequential(nn.Conv1d(size, 24, 1), nn.BatchNorm1d(24), nn.ReLU())
        self.matrix = nn.Sequential(nn.Linear(24, 18), nn.ReLU(), nn.Linear(18, size * size))

    def __call__(self, x: Tensor[B, K, N]) -> Variable[B, K, K]:
        summary = self.points(x).max(axis=2)
        return self.matrix(summary).reshape(-1, self.size, self.size) + mu.eye(self.size)


class PointNet(nn.Module, Generic[C, M]):
    def __init__(self, classes: C, parts: M, width: int = 48) -> None:
        self.align_input = Alignment(3)
        self.lift = nn.Conv1d(3, 10, 1)
        self.align_features = Alignment(10)
        self.widen = nn.Conv1d(10, width, 1)
        self.classify = nn.Sequential(nn.Linear(width, width // 2), nn.ReLU(), nn.Linear(width // 2, classes))
        self.segment = nn.Conv1d(width + 10, parts, 1)

    def __call__(
        self, cloud: Tensor[B, N, L[3]]
    ) -> tuple[Variable[B, C], Variable[B, M, N], Variable[B, L[10], L[10]]]:
        batch, count, _ = cloud.shape
        x = (cloud @ self.align_input(cloud.T)).transpose(1, 2)
        local = self.lift(x).relu()
        rotation = self.align_features(local)
        local = rotation @ local
        whole = self.widen(local).max(axis=2, keepdims=True)
        joined = mu.concat([local, whole.broadcast_to(batch, whole.shape[1], count)], axis=1)
        return self.classify(whole.squeeze(2)), self.segment(joined), rotation


def centred(cloud: Constant[B, N, L[3]]) -> Constant[B, N, L[3]]:
    cloud = cloud - cloud.mean(axis=1, keepdims=True)
    return cloud / cloud.norm(axis=2).max(axis=1).reshape(-1, 1, 1)


def orthogonality(rotation: Variable[B, K, K]) -> Variable[()]:
    return (rotation @ rotation.T - mu.eye(rotation.shape[1])).square().sum(axis=(1, 2)).mean()


def main() -> None:
    model = PointNet(classes=8, parts=6)
    classes, parts, rotation = model(centred(mu.randn(4, 50, 3)))
    loss = nn.cross_entropy(classes, mu.randint(0, 8, (4,)))
    loss = loss + nn.cross_entropy(parts, mu.randint(0, 6, (4, 50))) + 0.001 * orthogonality(rotation)
    loss.backward()
