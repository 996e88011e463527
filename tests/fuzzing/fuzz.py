"""Check random graphs against NumPy, many to a program: `python tests/fuzzing/fuzz.py 5000 --progress FILE`.

MUSHIN_SCHEDULE=gpu checks the GPU schedules. Under `oclgrind --data-races`, pass `--elements 600`.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from graphs import Graph

from mushin_py._runtime import session
from mushin_py._tape.state import compute
from mushin_py._tensor import value_of

BATCH = 25


def mismatches(seeds, elements):
    graphs = {seed: Graph(seed, elements) for seed in seeds}
    compute([value_of(tensor) for graph in graphs.values() for tensor, _ in graph.outputs])
    return [
        f"graph {seed} in {graph.dtype} differs from NumPy: {'; '.join(graph.steps)}"
        for seed, graph in graphs.items()
        if not all(np.array_equal(tensor.numpy(), array) for tensor, array in graph.outputs)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--elements", type=int, default=50_000, help="about the most in one tensor")
    parser.add_argument("--progress", type=Path, help="a file that lets a stopped run go on where it was")
    arguments = parser.parse_args()
    progress, stop = arguments.progress, arguments.first + arguments.count
    first = int(progress.read_text()) if progress and progress.exists() else arguments.first
    for start in range(first, stop, BATCH):
        end = min(start + BATCH, stop)
        if found := mismatches(range(start, end), arguments.elements):
            sys.exit("\n".join(found))
        if progress:
            progress.write_text(str(end))
    kinds = sorted({name.split("_")[0] for name in session.current().kernels})
    print(f"{arguments.count} graphs agree with NumPy, on {len(session.current().kernels)} kernels: {kinds}")


if __name__ == "__main__":
    main()
