"""A residual network whose blocks are generic in their channels and in the size of the image."""

from typing import Generic
from typing import Literal as L

import mushin_py as mu
from mushin_py import Tensor, Variable, nn
from mushin_py.typing import B, C, D, Div, H, N, W


class Residual(nn.Module, Generic[C]):
    def __init__(self, channels: C) -> None:
        self.reduce = nn.Conv2d(channels, channels // 4, 1, bias=False)
        self.norm1 = nn.BatchNorm2d(channels // 4)
        self.conv = nn.Conv2d(channels // 4, channels, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(channels)
        self.gate = nn.Linear(channels, channels)

    def __call__(self, x: Tensor[B, C, H, W]) -> Variable[B, C, H, W]:
        out = self.norm1(self.reduce(x)).relu()
        out = self.norm2(self.conv(out))
        scale = self.gate(out.mean(axis=(2, 3))).sigmoid()
        return (x + out * scale[:, :, None, None]).relu()


class Downsample(nn.Module, Generic[C, D]):
    def __init__(self, before: C, after: D) -> None:
        self.conv1 = nn.Conv2d(before, after, 3, stride=2, padding=1)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1)
        self.shortcut = nn.Sequential(nn.Conv2d(before, after, 1, stride=2), nn.BatchNorm2d(after))

    def __call__(self, x: Tensor[B, C, H, W]) -> Variable[B, D, Div[H, L[2]], Div[W, L[2]]]:
        out = self.conv2(self.conv1(x).relu())
        return (out + self.shortcut(x)).relu()


class ResNet(nn.Module, Generic[N]):
    def __init__(self, classes: N, depth: int) -> None:
        self.stem = nn.Conv2d(3, 16, 3, padding=1)
        self.stage1 = [Residual(16) for _ in range(depth)]
        self.down1 = Downsample(16, 32)
        self.stage2 = nn.Sequential(Residual(32), Residual(32))
        self.down2 = Downsample(32, 64)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(64, classes)

    def __call__(self, x: Tensor[B, L[3], H, W]) -> Variable[B, N]:
        x = self.stem(x).relu()
        for block in self.stage1:
            x = block(x)
        x = self.stage2(self.down1(x))
        x = self.pool(self.down2(x))
        return self.head(x.flatten(1))


def main() -> None:
    model = ResNet(10, depth=2)
    logits = model(mu.randn(5, 3, 24, 40))
    nn.cross_entropy(logits, mu.randint(0, 10, (5,))).backward()
