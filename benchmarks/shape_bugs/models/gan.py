"""A conditional Wasserstein GAN with a gradient penalty."""

from typing import Final
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B

NOISE: Final = 20
CLASSES: Final = 10


class Generator(nn.Module):
    def __init__(self, channels: int) -> None:
        self.channels = channels
        self.labels = nn.Embedding(CLASSES, 6)
        self.project = nn.Linear(NOISE + 6, 2 * channels * 4 * 4)
        self.body = nn.Sequential(
            nn.ConvTranspose2d(2 * channels, channels, 4, stride=2, padding=1),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.ConvTranspose2d(channels, 3, 4, stride=2, padding=1),
            nn.Tanh(),
        )

    def __call__(self, noise: Tensor[B, L[20]], labels: Constant[B]) -> Variable[B, L[3], L[16], L[16]]:
        code = mu.concat([noise, self.labels(labels)], axis=1)
        return self.body(self.project(code).reshape(-1, 2 * self.channels, 4, 4))


class Critic(nn.Module):
    def __init__(self) -> None:
        self.convs = [nn.Conv2d(3, 12, 4, 2, 1), nn.Conv2d(12, 24, 4, 2, 1)]
        self.out = nn.Linear(24 * 4 * 4, CLASSES)

    def __call__(self, images: Tensor[B, L[3], L[16], L[16]], labels: Constant[B]) -> Variable[B]:
        h = images
        for conv in self.convs:
            h = conv(h).leaky_relu(0.2)
        scores = self.out(h.flatten(1))
        return scores.take_along_axis(labels.unsqueeze(1), axis=1).squeeze(1)


def critic_loss(
    critic: Critic,
    real: Constant[B, L[3], L[16], L[16]],
    fake: Constant[B, L[3], L[16], L[16]],
    labels: Constant[B],
) -> Variable[()]:
    share = mu.rand(real.shape[0], 1, 1, 1)
    slopes = mu.grad(lambda images: critic(images, labels).sum())(share * real + (1 - share) * fake)
    penalty = (slopes.flatten(1).norm(axis=1) - 1).square()
    return (critic(fake, labels) - critic(real, labels) + 10 * penalty).mean()


def main() -> None:
    generator, critic = Generator(8), Critic()
    real, labels = mu.rand(7, 3, 16, 16), mu.randint(0, CLASSES, (7,))
    fake = generator(mu.randn(7, NOISE), labels)
    critic_loss(critic, real, fake.freeze(), labels).backward()
    (-critic.freeze(inference=False)(fake, labels).mean()).backward()
