"""Fit a Gaussian process to scikit-learn's diabetes data, by maximizing its marginal likelihood.

The gradient goes through `mu.linalg.cholesky`. At the end, scikit-learn's regressor does the same job.
"""

import math
from typing import Literal as L

import numpy as np
from scipy.optimize import minimize
from sklearn.datasets import load_diabetes
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import mushin_py as mu
from mushin_py import Constant, Tensor
from mushin_py.typing import D, M, N

#: The logarithms of the signal's variance, of the length scale and of the noise's variance.
Settings = Tensor[L[3]]


def covariance(settings: Settings, a: Tensor[M, D], b: Tensor[N, D]) -> Tensor[M, N]:
    squared_distances = (a[:, None] - b).square().sum(-1)
    return (settings[0] - 0.5 * squared_distances * (-2 * settings[1]).exp()).exp()


def cholesky_factor(settings: Settings, x: Tensor[N, D]) -> Tensor[N, N]:
    noise = settings[2].exp() * mu.eye(x.shape[0], dtype=x.dtype)
    return mu.linalg.cholesky(covariance(settings, x, x) + noise)


def negative_log_likelihood(settings: Settings, x: Tensor[N, D], y: Tensor[N]) -> Tensor[()]:
    factor = cholesky_factor(settings, x)
    whitened = mu.linalg.solve_triangular(factor, y, lower=True)
    return (0.5 * whitened.square() + factor.extract_diag().log() + 0.5 * math.log(2 * math.pi)).sum()


def predict(
    settings: Settings, x: Tensor[N, D], y: Tensor[N], new: Tensor[M, D]
) -> tuple[Tensor[M], Tensor[M]]:
    """The mean and the standard deviation of an observation at each `new` point."""
    factor = cholesky_factor(settings, x)
    shared = mu.linalg.solve_triangular(factor, covariance(settings, x, new), lower=True)
    variance = settings[0].exp() + settings[2].exp() - shared.square().sum(0)
    return mu.linalg.solve_triangular(factor, y, lower=True) @ shared, variance.sqrt()


def main() -> None:
    features, progression = load_diabetes(return_X_y=True)
    features, targets = features / features.std(0), (progression - progression.mean()) / progression.std()
    x = Constant(features[:342], mu.float64).assert_shape(342, 10)
    y = Constant(targets[:342], mu.float64).assert_shape(342)
    new = Constant(features[342:], mu.float64).assert_shape(100, 10)

    objective = mu.jit(mu.value_and_grad(negative_log_likelihood))
    fit = minimize(objective, np.zeros(3), (x, y), method="L-BFGS-B", jac=True)
    if not fit.success:
        raise SystemExit(f"The fit failed: {fit.message}")
    mean, deviation = predict(Constant(fit.x, mu.float64).assert_shape(3), x, y, new)
    signal, length, noise = np.exp(fit.x)
    print(f"Signal variance {signal:.3f}, length scale {length:.3f}, noise variance {noise:.3f}")
    unexplained = np.square(mean.numpy() - targets[342:]).mean() / targets[342:].var()
    print(f"On 100 other patients it explains {1 - unexplained:.1%} of the variance")

    peer = GaussianProcessRegressor(ConstantKernel() * RBF() + WhiteKernel())
    likelihood = peer.fit(features[:342], targets[:342]).log_marginal_likelihood()
    ours, theirs = np.array([mean.numpy(), deviation.numpy()]), peer.predict(features[342:], return_std=True)
    print(f"Log marginal likelihood: {-fit.fun:.6f}, and scikit-learn's: {likelihood:.6f}")
    print(f"Largest difference from scikit-learn's means and deviations: {np.abs(ours - theirs).max():.1e}")


if __name__ == "__main__":
    main()
