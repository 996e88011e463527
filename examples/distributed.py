"""Train a classifier of 8x8 digits in several processes, each on its own part of every batch.

    mpiexec -n 2 python examples/distributed.py

It runs without `mpiexec` too, and any number of processes learn the same weights, up to rounding.
"""

import argparse
from pathlib import Path
from typing import Literal as L

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, distributed, nn, optim
from mushin_py.typing import B

HELD_OUT = 360


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.hidden = nn.Linear(64, 256)
        self.out = nn.Linear(256, 10)

    def __call__(self, pixels: Tensor[B, L[64]]) -> Variable[B, L[10]]:
        return self.out(self.hidden(pixels).relu())


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier on 8x8 digits, in several processes.")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the order of the batches")
    parser.add_argument("--checkpoint", type=Path, help="save here after each epoch")
    parser.add_argument("--resume", type=Path, help="go on from this checkpoint")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be at least 1")

    # Before anything is computed, so that this rank can still take its own device or cores.
    world = distributed.init()

    def report(text: str) -> None:
        if world.rank == 0:
            print(text, flush=True)

    report(f"Training in {world.size} process{'es' * (world.size > 1)}, the first on {mu.device()}")
    images, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    held_out, train = order[:HELD_OUT], order[HELD_OUT:]

    def examples(rows: NDArray[np.int64]) -> tuple[Constant[int, L[64]], Constant[int]]:
        pixels = Constant(images[rows] / 16).assert_shape(len(rows), 64)
        return pixels, Constant(digits[rows]).assert_shape(len(rows))

    mu.seed(arguments.seed)
    model = Classifier()
    sgd = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    distributed.broadcast(model)
    done = 0
    if arguments.resume:
        done = int(distributed.load_checkpoint(arguments.resume, model=model, sgd=sgd)["epoch"].item())

    @mu.jit
    def step(pixels: Constant[B, L[64]], labels: Constant[B]) -> Constant[()]:
        loss = nn.cross_entropy(model(pixels), labels)
        sgd.zero_grad()
        loss.backward()
        distributed.average_gradients(model.parameters(), weight=len(labels))
        sgd.step()
        return distributed.average(loss, weight=len(labels))

    # 1,437 images make 22 batches of 64 and one of 29, which two ranks share as 15 and 14.
    batches = distributed.shard(mu.batches(*examples(train), batch_size=64))
    for epoch in range(done + 1, arguments.epochs + 1):
        losses = [step(pixels, labels).item() for pixels, labels in batches]
        report(f"Epoch {epoch}: loss {np.mean(losses):.4f}")
        if arguments.checkpoint:
            distributed.save_checkpoint(arguments.checkpoint, model=model, sgd=sgd, epoch=epoch)

    # The ranks share the evaluation too.
    pixels, labels = examples(held_out[world.rank :: world.size])
    predicted = model.freeze()(pixels).argmax(axis=1)
    accuracy = distributed.average((predicted == labels).mean(), weight=len(labels))
    report(f"Held-out accuracy: {accuracy.item():.1%}")


if __name__ == "__main__":
    main()
