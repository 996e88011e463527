"""`mu.linalg`: its times beside PyTorch's, and the residuals of its factorisations beside LAPACK's."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
import timing
import torch

import mushin_py as mu

Array = np.ndarray[Any, Any]
Function = Callable[..., Any]
RANDOM = np.random.default_rng(0)


def general(*shape: int) -> Array:
    return RANDOM.standard_normal(shape)


def definite(n: int) -> Array:
    return (a := general(n, 2 * n)) @ a.T / n


#: The function, and what makes its operands.
TIMED: dict[str, tuple[str, Callable[[], list[Array]]]] = {
    "cholesky 1000": ("cholesky", lambda: [definite(1000)]),
    "solve 1000": ("solve", lambda: [general(1000, 1000), general(1000)]),
    "solve 1000 by 1000": ("solve", lambda: [general(1000, 1000), general(1000, 1000)]),
    "solve 10,000 of 8": ("solve", lambda: [general(10_000, 8, 8), general(10_000, 8, 1)]),
    "eigh 300": ("eigh", lambda: [definite(300)]),
    "svd 300": ("svd", lambda: [general(300, 300)]),
    "qr 1000": ("qr", lambda: [general(1000, 1000)]),
    "eigh 10,000 of 3": ("eigh", lambda: [(a := general(10_000, 3, 3)) + a.mT]),
    "matrix_exp 300": ("matrix_exp", lambda: [general(300, 300) / 10]),
}


def compare_times(name: str, dtype: mu.DType, rounds: int) -> None:
    function, make = TIMED[name]
    arrays = [array.astype(dtype.numpy) for array in make()]
    ours, theirs = [mu.Constant(array, dtype) for array in arrays], list(map(torch.tensor, arrays))
    own, peer = mu.jit(getattr(mu.linalg, function)), getattr(torch.linalg, function)
    times = timing.race(
        {"ours": lambda: (own(*ours), mu.synchronize()), "peer": lambda: peer(*theirs)}, rounds
    )
    print(timing.row(f"{name}, {dtype}", times["ours"], times["peer"]), flush=True)


def relative(found: Array, exact: Array) -> float:
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


def skew(basis: Array) -> float:
    return relative(basis.T @ basis, np.eye(basis.shape[1]))


def residuals(run: Function, a: Array, symmetric: Array) -> dict[str, float]:
    """`run` calls a function by its name, and gives its results in float64."""
    (factor,), (x,) = run("cholesky", symmetric), run("solve", a, symmetric)
    (q, r), (w, v), (u, s, vh) = run("qr", a), run("eigh", symmetric), run("svd", a)
    return {
        "cholesky": relative(factor @ factor.T, symmetric),
        "solve": float(np.linalg.norm(a @ x - symmetric) / np.linalg.norm(a) / np.linalg.norm(x)),
        "qr": relative(q @ r, a),
        "qr, orthogonality": skew(q),
        "eigh": relative(v * w @ v.T, symmetric),
        "eigh, orthogonality": skew(v),
        "svd": relative(u * s @ vh, a),
        "svd, orthogonality": max(skew(u), skew(vh.T)),
    }


def compare_residuals(n: int, dtype: mu.DType) -> None:
    def widened(found: Any) -> list[Array]:
        return [np.asarray(each).astype(float) for each in (found if isinstance(found, tuple) else [found])]

    def ours(name: str, *arrays: Array) -> list[Array]:
        return widened(getattr(mu.linalg, name)(*[mu.Constant(array, dtype) for array in arrays]))

    # NumPy would work in float64 whatever it is given.
    def lapack(name: str, *arrays: Array) -> list[Array]:
        options = {"cholesky": {"lower": True}, "eigh": {"driver": "evd"}}.get(name, {})
        return widened(
            getattr(scipy.linalg, name)(*[array.astype(dtype.numpy) for array in arrays], **options)
        )

    matrices = [array.astype(dtype.numpy).astype(float) for array in (general(n, n), definite(n))]
    own, peer = residuals(ours, *matrices), residuals(lapack, *matrices)
    for name in own:
        figures = f"{own[name]:10.2e}   LAPACK{peer[name]:10.2e}   {own[name] / peer[name]:5.2f}x as large"
        print(f"{f'{name} {n}, {dtype}':<36}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="?", default="", help="'residuals', or part of the names of timed cases"
    )
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    print(mu.device())
    for dtype in (mu.float32, mu.float64):
        for name in TIMED:
            if arguments.only in name:
                compare_times(name, dtype, arguments.rounds)
        for n in (10, 100, 1000) if arguments.only in ("", "residuals") else ():
            compare_residuals(n, dtype)


if __name__ == "__main__":
    main()
