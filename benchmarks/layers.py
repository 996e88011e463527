"""Resampling, normalization, bags and CTC beside PyTorch's, in float32: values, and gradients."""

import argparse
from functools import partial
from typing import Any

import numpy as np
import timing
import torch

import mushin_py as mu

random = np.random.default_rng(0)
IMAGES = (8, 32, 64, 64)
#: A function of either library's functions and of operands. The first operand is a shape, and differentiated.
CASES: dict[str, tuple[Any, ...]] = {
    "nearest 2x": (lambda f, x: f.interpolate(x, scale_factor=2), IMAGES),
    "bilinear 2x": (lambda f, x: f.interpolate(x, scale_factor=2, mode="bilinear"), IMAGES),
    "bicubic to 100": (lambda f, x: f.interpolate(x, 100, mode="bicubic"), IMAGES),
    "grid_sample": (
        lambda f, x, grid: f.grid_sample(x, grid, align_corners=False),
        *(IMAGES, random.uniform(-1, 1, (8, 64, 64, 2)).astype(np.float32)),
    ),
    "group_norm": (lambda f, x: f.group_norm(x, 8), IMAGES),
    "conv3d": (
        lambda f, x, weight: f.conv3d(x, weight, padding=1),
        *((2, 16, 16, 32, 32), random.standard_normal((32, 16, 3, 3, 3), np.float32)),
    ),
    "embedding_bag": (
        lambda f, table, indices, offsets: f.embedding_bag(indices, table, offsets),
        *((50_000, 64), random.integers(0, 50_000, 100_000), np.arange(0, 100_000, 25)),
    ),
    "ctc_loss": (
        lambda f, x, *rest: f.ctc_loss(x.log_softmax(2), *rest),
        *((200, 32, 40), random.integers(1, 40, (32, 40)), np.full(32, 200), np.full(32, 40)),
    ),
}


def compare(name: str, backward: bool, rounds: int) -> None:
    function, shape, *rest = CASES[name]
    arrays = [random.standard_normal(shape, np.float32), *rest]
    ours, theirs = list(map(mu.Constant, arrays)), list(map(torch.tensor, arrays))
    own, other = partial(function, mu.nn), partial(function, torch.nn.functional)
    jitted = mu.jit(mu.grad(lambda *operands: own(*operands).relu().square().sum()) if backward else own)
    theirs[0].requires_grad_(backward)

    def peer() -> Any:
        result = other(*theirs)
        return torch.autograd.grad(result.relu().square().sum(), theirs[0])[0] if backward else result

    def run() -> None:
        jitted(*ours)
        mu.synchronize()

    expected = peer().numpy()
    np.testing.assert_allclose(jitted(*ours).numpy(), expected, atol=1e-3 * np.abs(expected).max())
    times = timing.race({"ours": run, "PyTorch": peer}, rounds)
    print(timing.row(name + ", gradient" * backward, times["ours"], times["PyTorch"]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="part of the names of the cases to run")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print(mu.device())
    for name, backward in [
        (name, flag) for name in CASES if arguments.only in name for flag in (False, True)
    ]:
        compare(name, backward, arguments.rounds)


if __name__ == "__main__":
    main()
