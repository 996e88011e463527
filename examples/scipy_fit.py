"""Fit a spectral line in float64: SciPy's `minimize` takes the steps, and we supply the derivatives.

The arrays that SciPy passes keep their type. At the optimum, the Hessian gives the standard errors.
"""

from typing import Literal as L

import numpy as np
from scipy.optimize import minimize

import mushin_py as mu
from mushin_py import Constant, Tensor

TRUTH = {"height": 3.0, "centre": 0.7, "width": 0.4, "background": 0.5}
NOISE = 0.05


def line(parameters: Tensor[L[4]], x: Tensor[L[400]]) -> Tensor[L[400]]:
    """A Gaussian peak on a flat background."""
    height, centre, width, background = parameters
    return height * (-0.5 * ((x - centre) / width).square()).exp() + background


def main() -> None:
    x = mu.linspace(-2, 3, 400, dtype=mu.float64)
    truth = Constant(list(TRUTH.values()), mu.float64).assert_shape(4)
    observed = Constant(line(truth, x) + np.random.default_rng(0).normal(0, NOISE, 400))

    def misfit(parameters: Tensor[L[4]]) -> Tensor[()]:
        """The negative log-likelihood, up to a constant."""
        return 0.5 * ((line(parameters, x) - observed) / NOISE).square().sum()

    value_and_gradient = mu.jit(mu.value_and_grad(misfit))

    @mu.jit
    def hessian_times(parameters: Tensor[L[4]], direction: Tensor[L[4]]) -> Tensor[L[4]]:
        return mu.hvp(misfit, parameters, direction)

    fit = minimize(
        value_and_gradient,
        x0=np.array([1.0, 0.0, 1.0, 0.0]),
        jac=True,
        hessp=lambda parameters, direction: hessian_times(parameters, direction).numpy(),
        method="trust-ncg",
    )
    if not fit.success:
        raise SystemExit(f"The fit failed: {fit.message}")

    errors = np.sqrt(np.diag(np.linalg.inv(mu.hessian(misfit)(fit.x).numpy())))
    print(f"Converged in {fit.nit} iterations, with a gradient of norm {np.linalg.norm(fit.jac):.0e}")
    for (name, true), found, error in zip(TRUTH.items(), fit.x, errors, strict=True):
        print(f"{name:>10} = {found:.4f} +- {error:.4f}   (true: {true})")


if __name__ == "__main__":
    main()
