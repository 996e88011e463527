"""Sparse products and their gradients against SciPy's, on matrices of 10^5 x 10^5 with 10^6 entries."""

import argparse

import numpy as np
import scipy.sparse
import timing

import mushin_py as mu

SIDE, ENTRIES = 10**5, 10**6


def cases(pattern: str, width: int) -> dict[str, tuple]:
    """For each: what we compute, and what SciPy does."""
    random = np.random.default_rng(0)
    rows, columns = random.integers(SIDE, size=(2, ENTRIES))
    if pattern == "long rows":
        rows[: ENTRIES // 2] %= 8
    values = random.standard_normal(ENTRIES, np.float32)
    peer = scipy.sparse.csr_array((values, (rows, columns)), shape=(SIDE, SIDE))
    array = random.standard_normal((SIDE, width) if width > 1 else SIDE, np.float32)
    matrix, dense = mu.sparse.from_scipy(peer), mu.Constant(array)
    found = {
        "A @ x": (lambda: matrix @ dense, lambda: peer @ array),
        "A.T @ x": (lambda: matrix.T @ dense, lambda: peer.T @ array),
    }
    if width > 1:
        places = peer.tocoo()
        pull = mu.vjp(lambda values: matrix.with_values(values) @ dense, matrix.values)[1]
        found["d values"] = (
            lambda: pull(dense)[0],
            lambda: np.einsum("ij,ij->i", array[places.row], array[places.col]),
        )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print(mu.device())
    for pattern, width in (("uniform", 64), ("long rows", 64), ("uniform", 1)):
        for name, (own, peer) in cases(pattern, width).items():
            expected = peer()
            np.testing.assert_allclose(own().numpy(), expected, atol=1e-4 * np.abs(expected).max())
            # Ours includes the copy into a NumPy array.
            times = timing.race({"ours": lambda own=own: own().numpy(), "SciPy": peer}, arguments.rounds)
            print(
                timing.row(f"{name}, {pattern}, by {width}", times["ours"], times["SciPy"], "SciPy"),
                flush=True,
            )


if __name__ == "__main__":
    main()
