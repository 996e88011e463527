"""A U-Net for segmentation, on images of any size that divides by four."""

from typing import Final, Generic
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, C, D, H, W

BASE: Final = 8


class DoubleConv(nn.Module, Generic[C, D]):
    def __init__(self, before: C, after: D) -> None:
        self.layers = nn.Sequential(
            nn.Conv2d(before, after, 3, padding=1),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.Conv2d(after, after, 3, padding="same"),
            nn.ReLU(),
        )

    def __call__(self, x: Tensor[B, C, H, W]) -> Variable[B, D, H, W]:
        return self.layers(x)


class UNet(nn.Module):
    def __init__(self) -> None:
        self.encode1 = DoubleConv(3, BASE)
        self.encode2 = DoubleConv(BASE, 2 * BASE)
        self.middle = DoubleConv(2 * BASE, 4 * BASE)
        self.up2 = nn.ConvTranspose2d(4 * BASE, 2 * BASE, 2, stride=2)
        self.decode2 = DoubleConv(4 * BASE, 2 * BASE)
        self.decode1 = DoubleConv(3 * BASE, BASE)
        self.out = nn.Conv2d(BASE, 1, 1)

    def __call__(self, x: Tensor[B, L[3], H, W]) -> Variable[B, H, W]:
        skip1 = self.encode1(x)
        skip2 = self.encode2(nn.max_pool2d(skip1, 2))
        h = self.middle(nn.max_pool2d(skip2, 2))
        h = self.decode2(mu.concat([self.up2(h), skip2], axis=1))
        h = h.repeat_interleave(2, axis=2).repeat_interleave(2, axis=3)
        h = self.decode1(mu.concat([h, skip1], axis=1))
        return self.out(h).squeeze(1)


def dice_loss(logits: Variable[B, H, W], mask: Constant[B, H, W]) -> Variable[()]:
    p = logits.sigmoid()
    overlap = (p * mask).sum(axis=(1, 2))
    total = p.sum(axis=(1, 2)) + mask.flatten(1).sum(axis=1)
    return (1 - 2 * overlap / total).mean()


def main() -> None:
    model = UNet()
    images, mask = mu.rand(5, 3, 20, 28), mu.rand(5, 20, 28)
    logits = model(images)
    loss = nn.binary_cross_entropy_with_logits(logits, mask) + dice_loss(logits, mask)
    loss.backward()
