"""Trading channels for pixels, and back."""

from __future__ import annotations

from typing import Generic

from mushin_py._graph.tape import Value
from mushin_py._ops.structure import permute, reshape
from mushin_py._shapes import channels
from mushin_py._tensor import HasKind, Kind, as_tensor, push_unary
from mushin_py.nn._common import Options, count
from mushin_py.nn._module import Module


def _shuffled(x: Value, factor: int) -> Value:
    shape, rest = channels.pixel_shuffle(x.shape, factor), len(x.shape) - 2
    blocks = reshape(x, (*shape[:rest], factor, factor, *x.shape[rest:]))
    return reshape(permute(blocks, (*range(rest), rest + 2, rest, rest + 3, rest + 1)), shape)


def _unshuffled(x: Value, factor: int) -> Value:
    shape, rest = channels.pixel_unshuffle(x.shape, factor), len(x.shape) - 2
    blocks = reshape(x, (*x.shape[:rest], shape[-2], factor, shape[-1], factor))
    return reshape(permute(blocks, (*range(rest), rest + 1, rest + 3, rest, rest + 2)), shape)


def pixel_shuffle(x: HasKind[Kind], upscale_factor: int) -> Kind:
    """`[*, channels * r * r, height, width]` as `[*, channels, height * r, width * r]`, for a factor `r`."""
    return push_unary("pixel_shuffle", _shuffled, as_tensor(x), count(upscale_factor, "upscale_factor"))


def pixel_unshuffle(x: HasKind[Kind], downscale_factor: int) -> Kind:
    """The inverse of `pixel_shuffle`."""
    factor = count(downscale_factor, "downscale_factor")
    return push_unary("pixel_unshuffle", _unshuffled, as_tensor(x), factor)


class PixelShuffle(Module, Generic[Options]):
    """`pixel_shuffle` as a layer."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = count(upscale_factor, "upscale_factor")

    def __call__(self, x: HasKind[Kind]) -> Kind:
        return pixel_shuffle(x, self.upscale_factor)


class PixelUnshuffle(Module, Generic[Options]):
    """`pixel_unshuffle` as a layer."""

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = count(downscale_factor, "downscale_factor")

    def __call__(self, x: HasKind[Kind]) -> Kind:
        return pixel_unshuffle(x, self.downscale_factor)
