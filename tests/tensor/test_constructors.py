"""Ranges, and the distributions of the random constructors. Every draw is seeded."""

import math

import numpy as np
import pytest
from batching import batched
from scipy import stats

import mushin_py as mu

COUNT = 50_000
#: The least p-value that passes.
LEVEL = 1e-3


@pytest.mark.parametrize("bounds", [(2.5,), (0, 1, 0.1), (1.0, -1.0, -0.3), (1.0, 0.0)])
@batched
def test_a_range_of_floats(bounds):
    (actual,) = yield [mu.arange(*bounds)]
    np.testing.assert_allclose(actual, np.arange(*bounds).astype(np.float32), atol=2e-7, strict=True)


@batched
def test_ranges_are_exact_at_their_ends():
    spaced, far = yield [mu.linspace(0.1, 0.7, 38), mu.arange(2**62, 2**62 + 3)]
    assert (spaced[0], spaced[-1]) == (np.float32(0.1), np.float32(0.7))
    assert far.tolist() == [2**62, 2**62 + 1, 2**62 + 2]


@batched
def test_a_seed_repeats_the_draws_that_follow():
    draws = []
    for seed in (1, 1, 2):
        mu.seed(seed)
        draws += [mu.rand(100), mu.rand(100)]
    first, second, first_again, second_again, other, _ = yield draws
    np.testing.assert_array_equal([first, second], [first_again, second_again])
    assert len({*first, *second, *other}) == 300


@batched
def test_a_draw_is_one_value_however_it_is_used():
    x = mu.randn(5, 19)
    difference, stored, total = yield [x - x.T.T, x, x.sum(axis=0)]
    assert not difference.any()
    np.testing.assert_allclose(total, stored.sum(axis=0), atol=1e-5)


@pytest.mark.parametrize("dtype", [mu.float32, mu.float64], ids=str)
@pytest.mark.parametrize(("draw", "distribution"), [(mu.rand, stats.uniform), (mu.randn, stats.norm)])
@batched
def test_floats_follow_their_distribution(draw, distribution, dtype):
    mu.seed(0)
    first, second = yield [draw(COUNT, dtype=dtype), draw(COUNT, dtype=dtype)]
    assert stats.kstest(first, distribution.cdf).pvalue > LEVEL
    assert stats.pearsonr(first, second).pvalue > LEVEL
    assert stats.pearsonr(first[1:], first[:-1]).pvalue > LEVEL


@batched
def test_integers_are_uniform():
    mu.seed(0)
    draws, shuffled = yield [mu.randint(-3, 4, (COUNT,), dtype=mu.int32), mu.randperm(1000)]
    values, counts = np.unique(draws, return_counts=True)
    assert (draws.dtype, values.tolist()) == (np.int32, list(range(-3, 4)))
    assert stats.chisquare(counts).pvalue > LEVEL
    assert sorted(shuffled) == list(range(1000))
    assert stats.spearmanr(shuffled, range(1000)).pvalue > LEVEL


@batched
def test_categorical_follows_the_softmax():
    mu.seed(0)
    logits = mu.Constant(
        [[math.log(0.2), -math.inf, math.log(0.8)], [1e30, 1e30, 0], [math.inf, 0, math.inf]]
    )
    (draws,) = yield [mu.categorical(logits.broadcast_to(COUNT, 3, 3))]
    for column, chances in zip(draws.T, np.array([[0.2, 0, 0.8], [0.5, 0.5, 0], [0.5, 0, 0.5]]), strict=True):
        counts = np.bincount(column, minlength=3)
        assert not counts[chances == 0].any()
        assert stats.chisquare(counts[chances > 0], COUNT * chances[chances > 0]).pvalue > LEVEL


@pytest.mark.parametrize("row", [[0, math.nan], [-math.inf, -math.inf]])
def test_categorical_refuses_logits_that_are_no_distribution(row):
    with pytest.raises(IndexError, match="NaN, or only -inf"):
        mu.categorical(mu.Constant([[0, 1], row])).numpy()
