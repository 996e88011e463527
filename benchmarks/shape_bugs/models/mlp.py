"""A multilayer perceptron, once from layers and once from bare matrices."""

from typing import Final
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B

HIDDEN: Final = 96


class Perceptron(nn.Module):
    def __init__(self) -> None:
        self.first = nn.Linear(784, 256)
        self.second = nn.Linear(256, HIDDEN)
        self.norm = nn.BatchNorm1d(HIDDEN)
        self.drop = nn.Dropout(0.1)
        self.out = nn.Linear(HIDDEN, 10)

    def __call__(self, images: Tensor[B, L[28], L[28]]) -> Variable[B, L[10]]:
        h = images.flatten(1)
        h = self.first(h).relu()
        h = self.norm(self.second(h)).relu()
        return self.out(self.drop(h))


class ByHand(nn.Module):
    def __init__(self) -> None:
        self.w1 = Variable(mu.randn(HIDDEN, 784) * 0.05)
        self.b1 = Variable(mu.zeros(HIDDEN))
        self.w2 = Variable(mu.randn(HIDDEN, 10) * 0.1)

    def __call__(self, images: Tensor[B, L[28], L[28]]) -> Variable[B, L[10]]:
        x = images.reshape(-1, 784)
        x = x - x.mean(axis=1, keepdims=True)
        logits = (x @ self.w1.T + self.b1).tanh() @ self.w2
        return logits - logits.logsumexp(axis=1, keepdims=True)


def accuracy(logits: Tensor[B, L[10]], labels: Constant[B]) -> Constant[()]:
    return (logits.argmax(axis=1) == labels).astype(mu.float32).mean()


def main() -> None:
    images = mu.rand(32, 28, 28)
    labels = mu.randint(0, 10, (32,))
    model = Perceptron()
    loss = nn.cross_entropy(model(images), labels)
    loss.backward()
    plain = ByHand()
    nn.nll_loss(plain(images), labels).backward()
    accuracy(model.freeze()(images), labels)
