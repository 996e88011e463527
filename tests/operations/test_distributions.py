"""Random draws against SciPy's distributions. Every draw has a seed, so no test passes by chance one day."""

import numpy as np
import pytest
from batching import batched
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import mushin_py as mu

COUNT = 20_000
LEVEL = 1e-4


def column(numbers, dtype=mu.float32):
    return mu.Constant(np.array(numbers)[:, None], dtype)


def assert_uniform(levels):
    assert stats.kstest(levels, "uniform").pvalue > LEVEL


@batched
def test_gamma_draws_from_tiny_to_huge_concentrations():
    concentrations = [1e-3, 0.1, 0.999, 1, 2.5, 100, 1e9]
    (draws,) = yield [mu.gamma(column(concentrations), 2, (7, COUNT), seed=0)]
    tiny = np.finfo(np.float32).tiny
    assert draws.min() == tiny
    for a, row in zip(concentrations, draws.astype(float), strict=True):
        levels = stats.gamma.cdf(row, a, scale=2)
        # What underflowed lies anywhere below.
        assert_uniform(np.where(row <= 2 * tiny, levels * np.random.default_rng(0).random(COUNT), levels))


@batched
def test_beta_and_dirichlet_draws_even_where_every_gamma_draw_underflows():
    a, b = [0.5, 2, 1e6, 1e-4], [0.7, 30, 3e6, 3e-4]
    draws, shares = yield [
        mu.beta(column(a), column(b), (4, COUNT), seed=1),
        mu.dirichlet(np.array([[[0.3, 1, 4]], [[1e-30, 1e-30, 2e-30]]]), (2, COUNT), seed=2),
    ]
    assert 0 < draws.min() < draws.max() < 1
    for at in range(3):
        assert_uniform(stats.beta.cdf(draws[at].astype(float), a[at], b[at]))
    assert_uniform(stats.beta.cdf(shares[0, :, 1].astype(float), 1, 4.3))
    assert_allclose(shares.sum(-1), 1, rtol=1e-6)
    assert_allclose([draws[3].mean(), *shares[1].mean(0)], [0.25, 0.25, 0.25, 0.5], atol=0.015)


@batched
def test_poisson_draws_from_tiny_to_huge_rates():
    rates = [0, 1e-12, 0.01, 1, 9.99, 10, 37.5, 1e4, 1e9]
    (draws,) = yield [mu.poisson(column(rates), (9, COUNT), seed=3)]
    assert not draws[:2].any()
    for rate, row in zip(rates[2:], draws[2:], strict=True):
        below, upto = stats.poisson.cdf([row - 1, row], rate)
        assert_uniform(below + (upto - below) * np.random.default_rng(0).random(COUNT))
    # float32 holds only every 64th integer there.
    assert stats.chisquare(np.bincount(draws[-1] % 64)).pvalue > LEVEL


def quantile_slopes(a, draws):
    """Of the draws' own quantiles in the concentration: the first and the second."""
    is_low, step = draws < a, 1e-3 * np.minimum(a / 10, np.sqrt(a))
    lower, upper = special.gammainc(a, draws), special.gammaincc(a, draws)
    far_left, left, middle, right, far_right = (
        np.where(is_low, special.gammaincinv(a + n * step, lower), special.gammainccinv(a + n * step, upper))
        for n in range(-2, 3)
    )
    first = (8 * (right - left) - (far_right - far_left)) / (12 * step)
    return first, (16 * (right + left) - (far_right + far_left) - 30 * middle) / (12 * step**2)


def test_a_gamma_draw_stays_at_its_quantile(request):
    a = np.repeat([0.05, 0.5, 1, 1.5, 3, 40, 1e4], 50)
    whole = request.config.getoption("--whole-table")
    for dtype, tolerance in [(mu.float32, 1e-4), (mu.float64, 1e-8)][: 1 + whole]:
        given = mu.Constant(a, dtype)
        slope = mu.grad(lambda a: mu.gamma(a, seed=4).sum())
        draws, slopes = mu.stack([mu.gamma(given, seed=4), slope(given)]).numpy().astype(float)
        first, second = quantile_slopes(a, draws)
        assert_allclose(slopes[draws > 1e-30], first[draws > 1e-30], rtol=tolerance)
    if whole:
        assert_allclose(
            mu.jvp(slope, (given,), (mu.ones_like(given),))[1].numpy(), second, rtol=1e-4, atol=1e-6
        )


def test_the_mean_gradient_of_a_beta_draw_is_the_gradient_of_the_mean(request):
    if not request.config.getoption("--whole-table"):
        pytest.skip("needs --whole-table")
    a, b = np.array([1e-30, 0.3, 2, 1e8]), np.array([1e-30, 0.5, 5, 3e8])
    gradient = mu.grad(lambda a: mu.beta(a, b, (COUNT, 4), seed=5).mean(0).sum())(mu.Constant(a)).numpy()
    assert np.isfinite(gradient[0])
    assert_allclose(gradient[1:], (b / (a + b) ** 2)[1:], rtol=0.03)


@batched
def test_randint_has_no_bias():
    (draws,) = yield [mu.randint(0, 3 * 2**61, (COUNT,), seed=6)]
    assert (draws < 2**62).mean() == pytest.approx(2 / 3, abs=0.012)
    assert_uniform(draws / (3 * 2**61))


def test_a_seed_decides_the_draw_and_leaves_the_generator_alone():
    state = mu.get_rng_state()
    mu.rand(2, seed=0), mu.randint(0, 5, seed=0), mu.randperm(3, seed=0), mu.categorical(mu.ones(3), seed=0)
    mu.gamma(1, seed=0), mu.beta(1, 1, seed=0), mu.dirichlet(np.ones(2), seed=0), mu.poisson(1, seed=0)
    jitted = mu.jit(lambda: mu.randn(COUNT, seed=1))
    results = [mu.randn(COUNT, seed=2).numpy(), *[jitted().numpy() for _ in range(2)]]
    assert_array_equal(results[1:], [mu.randn(COUNT, seed=1).numpy()] * 2)
    assert abs(np.corrcoef(results[0], results[1])[0, 1]) < 0.03
    assert_uniform(stats.norm.cdf(results[0]))
    assert repr(mu.get_rng_state()) == repr(state)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("mu.gamma(0)", ValueError, "`concentration` of gamma must be positive and finite"),
        ("mu.gamma(1, np.array([1, np.nan]))", ValueError, "`scale` of gamma must be positive"),
        ("mu.beta(1, 1e39)", ValueError, "`b` of beta does not fit in float32"),
        ("mu.poisson(-1)", ValueError, "`rate` of poisson must be from 0"),
        (
            "mu.poisson(column([1] * 8 + [np.nan]), (9, COUNT)).numpy()",
            IndexError,
            "`rate` of poisson must be",
        ),
        ("mu.dirichlet(1.0)", mu.ShapeError, "at least 1 axis"),
        ("mu.gamma(mu.ones(3), shape=(2,))", mu.ShapeError, "3 != 2"),
        ("mu.rand(3, seed=0.5)", TypeError, "integer"),
    ],
)
def test_a_bad_parameter_is_named(call, error, message):
    with pytest.raises(error, match=message):
        eval(call)
