# mypy: enable-error-code=shape-unknown
"""The opt-in report names where knowledge is lost, and not each later use."""
# fmt: off

import mushin_py as mu
from mushin_py import Tensor, nn
from mushin_py.typing import B, D


def untyped(x: Tensor) -> Tensor:
    return x.sum(0)


def losing(x: Tensor[B, D], axis: int, sizes: list[int]) -> None:
    h = x.sum(axis)  # -> the shape from x.sum is not fully known: [...] [shape-unknown]
    (h + x).relu()
    untyped(x)  # -> the shape from untyped is not fully known: [...] [shape-unknown]
    mu.zeros(sizes[0], 2)  # -> the shape from mu.zeros is not fully known: [?, 2] [shape-unknown]
    x.T @ x


def through_any_layers(x: Tensor[B, D], layers: nn.Sequential) -> None:
    layers(x)  # -> the shape from layers is not fully known: [...] [shape-unknown]
