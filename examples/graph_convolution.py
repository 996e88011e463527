"""Label 1,797 handwritten digits from five examples of each, with a graph convolutional network.

Each image is joined to its nearest neighbours, and each layer averages over them (Kipf and Welling, 2017), so
the few labels spread through the graph. The same network without the graph is trained for comparison.
"""

import argparse
from typing import Literal as L

import numpy as np
import numpy.typing as npt
from sklearn.datasets import load_digits

import mushin_py as mu
from mushin_py import Constant, Variable, nn, optim
from mushin_py.sparse import SparseMatrix
from mushin_py.typing import N

IMAGES = 1797
LABELS_PER_CLASS = 5


class GraphNetwork(nn.Module):
    def __init__(self) -> None:
        self.hidden = nn.Linear(64, 32)
        self.out = nn.Linear(32, 10)

    def __call__(self, graph: SparseMatrix[Constant[N, N]], pixels: Constant[N, L[64]]) -> Variable[N, L[10]]:
        return graph @ self.out((graph @ self.hidden(pixels)).relu())


def neighbour_graph(
    images: npt.NDArray[np.float64], neighbours: int
) -> SparseMatrix[Constant[L[1797], L[1797]]]:
    """Joins each image to itself and to its nearest others, both ways, and divides by the degrees' roots."""
    distances = (images**2).sum(axis=1) - 2 * images @ images.T
    nearest = distances.argsort(axis=1, kind="stable")[:, : neighbours + 1]
    edges = np.stack([np.arange(len(images)).repeat(neighbours + 1), nearest.ravel()])
    rows, columns = np.unique(np.hstack([edges, edges[::-1]]), axis=1)
    degrees = np.bincount(rows)
    return mu.sparse.from_indices((rows, columns), (degrees[rows] * degrees[columns]) ** -0.5, (1797, 1797))


def train(
    model: GraphNetwork,
    graph: SparseMatrix[Constant[N, N]],
    pixels: Constant[N, L[64]],
    labelled: npt.NDArray[np.int64],
    labels: npt.NDArray[np.int64],
    epochs: int,
) -> list[float]:
    """Every image takes part in each step, and the loss is over the labelled ones. Returns the losses."""
    adam = optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    positions, targets = Constant(labelled), Constant(labels)

    @mu.jit
    def step() -> Constant[()]:
        loss = nn.cross_entropy(model(graph, pixels)[positions], targets)
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.freeze()

    return [step().item() for _ in range(epochs)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a graph convolutional network on handwritten digits.")
    parser.add_argument("--epochs", type=int, default=200)
    parser.add_argument("--neighbours", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the choice of labels")
    arguments = parser.parse_args()
    if arguments.epochs < 1 or not 0 < arguments.neighbours < IMAGES:
        parser.error(f"--epochs must be at least 1, and --neighbours from 1 to {IMAGES - 1}")

    images, digits = load_digits(return_X_y=True)
    pixels = Constant(images / 16).assert_shape(1797, 64)
    order = np.random.default_rng(arguments.seed).permutation(IMAGES)
    labelled = np.concatenate([order[digits[order] == digit][:LABELS_PER_CLASS] for digit in range(10)])
    held_out = np.setdiff1d(order, labelled)

    for neighbours in (0, arguments.neighbours):
        mu.seed(arguments.seed)
        model, graph = GraphNetwork(), neighbour_graph(images, neighbours)
        train(model, graph, pixels, labelled, digits[labelled], arguments.epochs)
        predicted = model.freeze()(graph, pixels).argmax(axis=1).numpy()
        accuracy = np.mean(predicted[held_out] == digits[held_out])
        print(
            f"{neighbours} neighbours, {graph.nnz:,} entries: {accuracy:.1%} of {len(held_out):,} unlabelled"
        )


if __name__ == "__main__":
    main()
