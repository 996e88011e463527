"""What each rank does for test_ranks.py. One job serves all its tests, since starting one is dear.

Each rank pickles the result of each scenario into the folder that is its argument.
"""

import os
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import mushin_py as mu
from mushin_py import distributed, nn, optim
from mushin_py._backend.opencl.executable import observers
from mushin_py.distributed import _averaging

#: Batches of 8, 8, 8, 8 and 1: uneven over three ranks, and the last leaves shards empty. 50 steps in all.
ROWS, BATCH, EPOCHS = 33, 8, 10


def arrays(model):
    return {key: tensor.numpy() for key, tensor in model.state_dict().items()}


def train(jit, rank=None):
    """With no `rank`, as a program that knows nothing of `distributed` would."""
    random = np.random.default_rng(0)
    data = random.standard_normal((ROWS, 5), np.float32), random.integers(3, size=ROWS)
    mu.seed(rank or 0)
    model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))
    sgd = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    batches = mu.batches(*data, batch_size=BATCH)
    if rank is not None:
        distributed.broadcast(model)
        batches = distributed.shard(batches)

    def step(inputs, labels):
        loss = nn.cross_entropy(model(inputs), labels)
        sgd.zero_grad()
        loss.backward()
        if rank is not None:
            distributed.average_gradients(model.parameters(), weight=len(labels))
            loss = distributed.average(loss, weight=len(labels))
        sgd.step()
        return loss.freeze()

    step, start = mu.jit(step) if jit else step, arrays(model)
    losses = [step(*batch).item() for _ in range(EPOCHS) for batch in batches]
    return {"start": start, "weights": arrays(model), "losses": losses}


def shards(world):
    mu.seed(world.rank)
    shuffled = distributed.shard(mu.batches(np.arange(9), batch_size=4))
    in_order = distributed.shard(mu.batches(np.arange(9), batch_size=4, shuffle=False))
    return [[batch.tolist() for batch in epoch] for epoch in (shuffled, shuffled, in_order)]


def odd_gradients(world):
    """Missing on some ranks or on all, empty, of two types, and too many for one bucket."""
    everywhere, first_only, nowhere = (mu.Variable([1.0, 2.0]) for _ in range(3))
    double, empty = mu.Variable([1.0], mu.float64), mu.Variable(np.zeros((0, 2)))
    leaves = [everywhere, double, first_only, empty, nowhere]

    @mu.jit
    def step(weight):
        loss = (everywhere * (world.rank + 1)).sum() + (double * (1 + 1e-12)).sum()
        loss = loss + first_only.sum() if world.rank == 0 else loss
        loss.reset()
        loss.backward()
        distributed.average_gradients(leaves, weight)

    with mock.patch.object(_averaging, "BUCKET_BYTES", 16):
        step(float(world.rank + 1))
    return [leaf.grad.numpy() for leaf in leaves]


def overlapped(world):
    """With a bucket for each layer: the launches of a step in order, its gradients, and a slip's message."""
    weights, names = [mu.Variable(np.eye(20)) for _ in range(3)], []

    @mu.jit
    def step(x, averaged):
        for weight in weights:
            x = x @ weight
        x.reset()
        x.backward()
        distributed.average_gradients(averaged, 1)

    with mock.patch.object(_averaging, "BUCKET_BYTES", 1700):
        try:
            step(mu.ones(20, 20), weights[: 2 + bool(world.rank)])
        except mu.MushinError as error:
            slip = str(error)
        observers.append(lambda launch, *_: names.append(launch.kernel.name))
        step(mu.full((20, 20), float(world.rank)), weights)
        observers.pop()
    return names, [weight.grad.numpy() for weight in weights], slip


def averages(world):
    @mu.jit
    def several(x, weight):
        # Twice the same on rank 0, and then one that only rank 0 uses: a compiler would love to save these.
        first = distributed.average(x, weight)
        second = distributed.average(x if world.rank == 0 else -x, weight)
        third = distributed.average(2 * x, weight)
        return first, second, third if world.rank == 0 else first

    x = mu.Constant(float(world.rank + 1))
    weights = [1, world.rank, 0]
    results = [[each.item() for each in several(x, mu.Constant(weight))] for weight in weights]
    # Read by one rank alone, and later.
    counts = distributed.average(mu.Constant([world.rank, 1j]))
    return results, counts.tolist() if world.rank == 0 else None


def resumed(world, folder):
    def build():
        model = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout())
        return {"model": model, "adam": optim.Adam(model.parameters())}

    @mu.jit
    def step(x, model, adam):
        output = model(x)
        adam.zero_grad()
        output.square().mean().backward()
        distributed.average_gradients(model.parameters(), len(x))
        adam.step()
        return output == 0

    x = mu.Constant(np.random.default_rng(world.rank).standard_normal((4, 16)))
    # A path for each rank, as if they shared no disk.
    path, parts, fresh = folder / f"run-{world.rank}.safetensors", build(), build()
    mu.seed(0)
    distributed.broadcast(parts["model"])
    step(x, **parts)
    own = arrays(parts["model"])
    distributed.save_checkpoint(path, epoch=7, **parts)
    result = {"own": own, "written": path.exists(), "mask": step(x, **parts).numpy()}
    result["epoch"] = distributed.load_checkpoint(path, **fresh)["epoch"].item()
    result["loaded"] = arrays(fresh["model"])
    result["mask again"] = step(x, **fresh).numpy()
    return result | {"went on": arrays(parts["model"]), "resumed": arrays(fresh["model"])}


def refusals(world, folder):
    messages = []
    for action in (
        lambda: distributed.load_checkpoint(folder / "absent"),
        lambda: distributed.save_checkpoint(folder / "absent" / "run", epoch=1),
        lambda: distributed.average(mu.Constant(np.ones(3 if world.rank else 2))),
        lambda: iter(distributed.shard(mu.batches(np.arange(9 if world.rank else 8), batch_size=4))),
    ):
        try:
            action()
        except (mu.MushinError, FileNotFoundError) as error:
            messages.append(f"{type(error).__name__}: {error}")
    return messages


def main(folder):
    world = distributed.init()
    results = {
        "world": world,
        "cores": os.sched_getaffinity(0),
        "threads": mu._backend.opencl.session.current().target.cores,
        "jit": train(True, world.rank),
        "plain": train(False, world.rank),
        "shards": shards(world),
        "odd gradients": odd_gradients(world),
        "overlapped": overlapped(world),
        "averages": averages(world),
        "refusals": refusals(world, folder),
        "resumed": resumed(world, folder),
    }
    (folder / f"{world.rank}.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
