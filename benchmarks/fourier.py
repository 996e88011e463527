"""`rfft` of 256 rows, against SciPy's, which runs on one core as it does by default."""

import argparse
from functools import partial

import numpy as np
import scipy.fft
import timing

import mushin_py as mu


def ours(signal: mu.Constant) -> None:
    mu.fft.rfft(signal).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", nargs="*", type=int, default=[4096, 4093])
    parser.add_argument("--rows", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    print(mu.device())
    for length in arguments.lengths:
        array = np.random.default_rng(0).standard_normal((arguments.rows, length), np.float32)
        signal = mu.Constant(array)
        np.testing.assert_allclose(
            mu.fft.rfft(signal).numpy(), scipy.fft.rfft(array), atol=1e-5 * length**0.5
        )
        calls = {"ours": partial(ours, signal), "SciPy": partial(scipy.fft.rfft, array)}
        times = timing.race(calls, arguments.rounds)
        print(timing.row(f"rfft {length}", times["ours"], times["SciPy"], "SciPy"))


if __name__ == "__main__":
    main()
