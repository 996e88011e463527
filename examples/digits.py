"""Classify scikit-learn's 8x8 handwritten digits with a small network whose shapes mypy checks.

Change a size in `Classifier`, and `mypy examples/digits.py` points at the line that no longer fits.
"""

import argparse
from typing import Literal as L

import numpy as np
from sklearn.datasets import load_digits
from tqdm import trange

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn, optim
from mushin_py.typing import B

HELD_OUT = 360


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.hidden = nn.Linear(64, 256)
        self.out = nn.Linear(256, 10)

    def __call__(self, pixels: Tensor[B, L[64]]) -> Variable[B, L[10]]:
        return self.out(self.hidden(pixels).relu())


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier on 8x8 handwritten digits.")
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the order of the batches")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be at least 1")

    images, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    held_out, train = order[:HELD_OUT], order[HELD_OUT:]
    # Outside data enters typed code through `assert_shape`, which checks it once, at run time.
    train_pixels = Constant(images[train] / 16).assert_shape(len(train), 64)
    train_labels = Constant(digits[train]).assert_shape(len(train))
    test_pixels = Constant(images[held_out] / 16).assert_shape(HELD_OUT, 64)

    print(f"Training on {mu.device()}")
    mu.seed(arguments.seed)
    model = Classifier()
    adam = optim.Adam(model.parameters(), lr=5e-3)
    schedule = optim.lr_scheduler.CosineAnnealingLR(adam, T_max=arguments.epochs)

    @mu.jit
    def step(pixels: Constant[B, L[64]], labels: Constant[B]) -> Constant[()]:
        loss = nn.cross_entropy(model(pixels), labels, label_smoothing=0.1)
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.freeze()

    # 1,437 images make 22 batches of 64, and a short one of 29.
    batches = mu.batches(train_pixels, train_labels, batch_size=64)
    for _ in (progress := trange(arguments.epochs, unit="epoch")):
        total = sum(step(pixels, labels).item() * len(labels) for pixels, labels in batches)
        progress.set_postfix(loss=f"{total / len(train):.3f}", refresh=False)
        schedule.step()

    predicted = model.freeze()(test_pixels).argmax(axis=1)
    correct = np.sum(predicted.numpy() == digits[held_out])
    print(f"Held-out accuracy: {correct / HELD_OUT:.1%} ({correct} of {HELD_OUT})")


if __name__ == "__main__":
    main()
