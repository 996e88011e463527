"""A convolutional classifier in two `Sequential`s."""

from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B


class Network(nn.Module):
    def __init__(self) -> None:
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 5, padding=2),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 24, 3),
            nn.ReLU(),
            nn.Conv2d(24, 48, 3, stride=2, padding=1),
            nn.ReLU(),
        )
        self.classifier = nn.Sequential(
            nn.Flatten(),
            nn.Linear(48 * 7 * 7, 120),
            nn.ReLU(),
            nn.Dropout(0.3),
            nn.Linear(120, 10),
        )

    def __call__(self, x: Tensor[B, L[3], L[32], L[32]]) -> Variable[B, L[10]]:
        return self.classifier(self.features(x))


def standardize(pixels: Constant[B, L[32], L[32], L[3]]) -> Constant[B, L[3], L[32], L[32]]:
    x = pixels.permute(0, 3, 1, 2)
    mean = x.mean(axis=(2, 3), keepdims=True)
    return (x - mean) / Constant([0.25, 0.24, 0.26]).reshape(3, 1, 1)


def loss_of(model: Network, pixels: Constant[B, L[32], L[32], L[3]], labels: Constant[B]) -> Variable[()]:
    return nn.cross_entropy(model(standardize(pixels)), labels, label_smoothing=0.1)


def main() -> None:
    model = Network()
    loss_of(model, mu.rand(6, 32, 32, 3), mu.randint(0, 10, (6,))).backward()
