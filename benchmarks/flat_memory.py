"""Resident memory over a long run of the `mlp` step. It is flat if it grows under 5% after warm-up."""

import argparse
import sys

import numpy as np
import psutil
import workloads

import mushin_py as mu


def growth(steps: int, jit: bool, vary: bool) -> float:
    network = workloads.our_model("mlp")
    step = workloads.our_step(network)
    step = mu.jit(step) if jit else step
    inputs, labels = workloads.data("mlp")
    sizes = np.resize(np.arange(128, 0, -5) if vary else [128], steps)
    resident = []
    for count, size in enumerate(sizes):
        step(mu.Constant(inputs[:size]), mu.Constant(labels[:size])).item()
        if count in (steps // 10, steps - 1):
            resident.append(psutil.Process().memory_info().rss)
    warm, last = resident
    print(f"{'with' if jit else 'without'} jit: {warm / 2**20:.1f} MiB, then {last / 2**20:.1f} MiB")
    return float(last / warm - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--vary", action="store_true", help="go through 26 batch sizes, from 128 down to 3")
    arguments = parser.parse_args()
    worst = max(growth(arguments.steps, jit, arguments.vary) for jit in (True, False))
    print(f"grew by {worst:.2%} at most over {arguments.steps} steps")
    sys.exit(worst >= 0.05)


if __name__ == "__main__":
    main()
