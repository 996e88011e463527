"""A convolutional variational autoencoder, generic in the size of its code."""

from typing import Generic
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, Batch, K


class Autoencoder(nn.Module, Generic[K]):
    def __init__(self, latent: K) -> None:
        self.latent = latent
        self.conv1 = nn.Conv2d(1, 12, 4, stride=2, padding=1)
        self.conv2 = nn.Conv2d(12, 20, 4, stride=2, padding=1)
        self.to_code = nn.Linear(20 * 7 * 7, 2 * latent)
        self.from_code = nn.Linear(latent, 20 * 7 * 7)
        self.up1 = nn.ConvTranspose2d(20, 12, 4, stride=2, padding=1)
        self.up2 = nn.ConvTranspose2d(12, 1, 3, stride=2, padding=1, output_padding=1)

    def encode(self, x: Tensor[B, L[1], L[28], L[28]]) -> tuple[Variable[B, K], Variable[B, K]]:
        h = self.conv2(self.conv1(x).silu()).silu()
        mean, log_variance = self.to_code(h.flatten(1)).split([self.latent, self.latent], axis=1)
        return mean, log_variance

    def decode(self, z: Tensor[B, K]) -> Variable[B, L[1], L[28], L[28]]:
        h = self.from_code(z).silu().reshape(-1, 20, 7, 7)
        return self.up2(self.up1(h).silu())


def divergence(mean: Variable[*Batch, K], log_variance: Variable[*Batch, K]) -> Variable[*Batch]:
    return 0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum(axis=-1)


def negative_bound(model: Autoencoder[K], x: Constant[B, L[1], L[28], L[28]]) -> Variable[()]:
    mean, log_variance = model.encode(x)
    z = mean + mu.randn(x.shape[0], model.latent) * (0.5 * log_variance).exp()
    error = nn.binary_cross_entropy_with_logits(model.decode(z), x, reduction="none")
    return (error.sum(axis=(1, 2, 3)) + divergence(mean, log_variance)).mean()


def main() -> None:
    model = Autoencoder(6)
    negative_bound(model, mu.rand(9, 1, 28, 28)).backward()
    samples = model.freeze().decode(mu.randn(15, 6)).sigmoid()
    samples.reshape(3, 5, 28, 28).transpose(1, 2).reshape(3 * 28, 5 * 28)
