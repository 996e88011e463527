"""Tails and extremes: a sample of the sweep in benchmarks/accuracy.py, and what that does not cover."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from batching import batched
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import mushin_py as mu

sweep = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "accuracy.py")))
NAN, INF = np.nan, np.inf
#: Those with formulas of this library's own, where a change is likely to cost digits.
OWN = re.compile(r"\.(tanh?|erfc|erfinv|lgamma|digamma|i0|sigmoid|silu|gelu)\(\)|x \*\* y")
SAMPLE = [operation for operation in sweep.OPERATIONS if OWN.search(operation.call)]


def gradient(function, data):
    return mu.grad(lambda x: function(x).sum())(mu.Constant(data))


@pytest.mark.parametrize("operation", SAMPLE, ids=lambda operation: operation.call)
@batched
def test_float32_values_and_slopes_are_within_their_bounds(operation):
    operands = sweep.points(operation, mu.float32, 96)
    results = yield sweep.computed(operation, operands, mu.float32)
    bounds = sweep.EXCEPTIONS.get(operation.call, (sweep.TARGET, sweep.TARGET))
    for (error, at), bound in zip(sweep.worst(operation, operands, results), bounds, strict=True):
        assert error <= bound, at


def test_both_types_are_within_their_bounds(request):
    if not request.config.getoption("--whole-table"):
        pytest.skip("needs --whole-table")
    assert sweep.main("600") == 0


@batched
def test_poles_and_the_ends_of_domains():
    points = np.array([NAN, -INF, -1e30, -3, -1, -0.0, 0, 1, 2, INF], np.float32)
    references = {
        "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "acosh": np.arccosh, "atanh": np.arctanh,
        "erfinv": special.erfinv, "lgamma": lambda x: special.gammaln(np.where(np.isinf(x), INF, x)),
        "digamma": special.digamma,
    }  # fmt: skip
    results = yield [getattr(mu.Constant(points), name)() for name in references]
    for (name, reference), actual in zip(references.items(), results, strict=True):
        with np.errstate(all="ignore"):
            assert_allclose(actual, reference(points.astype(float)), rtol=1e-6, err_msg=name)


@batched
def test_slopes_in_the_tails_and_at_singular_points():
    sigmoid, gelu, both, angle, entropy = yield [
        gradient(mu.Tensor.sigmoid, [20.0, -20]),
        gradient(lambda x: x.gelu() + x.gelu("tanh"), [3e38, -3e38]),
        gradient(lambda x: mu.logaddexp(x, -INF), [-INF, 0]),
        gradient(lambda x: mu.atan2(x, x * 0), [0.0, 0]),
        gradient(lambda x: mu.xlogy(np.array([0, 2]), x), [0.0, 4]),
    ]
    assert_allclose(sigmoid, 2.0611537e-9, rtol=1e-6)
    assert_array_equal([gelu, both, angle, entropy], [[2, 0], [0.5, 1], [0, 0], [0, 0.5]])


@batched
def test_norm_and_std_neither_overflow_nor_underflow():
    rows = np.array(
        [[3e19, 4e19], [3e-25, 4e-25], [3, 4], [1.5e38, -2e38], [0, 0], [INF, 1], [NAN, 1]], np.float32
    )
    norms, deviations, directions = yield [
        mu.Constant(rows).norm(1),
        mu.Constant(rows).std(1),
        gradient(lambda x: x.norm(1), rows),
    ]
    assert_allclose(norms, [5e19, 5e-25, 5, 2.5e38, 0, INF, NAN], rtol=3e-7)
    assert_allclose(deviations[:5], rows[:5].astype(float).std(1), rtol=1e-6)
    assert_allclose(directions[:5], [*[[0.6, 0.8]] * 3, [0.6, -0.8], [0, 0]], rtol=1e-6)


@batched
def test_log_softmax_and_logsumexp_keep_their_digits_near_zero():
    x, tail = [0.0, -18, -18], np.exp(-18)
    logs, total, slopes = yield [
        mu.Constant(x).log_softmax(),
        mu.Constant(x).logsumexp(),
        gradient(lambda x: x.log_softmax()[0], x),
    ]
    assert_allclose([logs[0], total, *slopes], np.array([-2, 2, 2, -1, -1]) * tail, rtol=1e-6)


@batched
def test_python_numbers_reach_float64_whole():
    zero = mu.zeros(1, dtype=mu.float64)
    results = yield [
        zero.clamp(min=0.1), mu.maximum(zero, 0.1), zero.pad([(1, -1)], 0.1), zero.at[0].set(0.1),
        (zero / 0).nan_to_num(0.1), (zero - 1).leaky_relu(-0.1), (zero - 1e3).elu(-0.1),
        mu.logaddexp(zero - INF, 0.1), mu.outer(zero + 1, 0.1)[0], mu.full((1,), 0.1, mu.float64),
        mu.arange(0.1, 0.2, 1, mu.float64), mu.linspace(0.1, 1, 1, dtype=mu.float64),
        mu.arange(2, dtype=mu.float64).quantile([0.1]), mu.stack([0.1, zero[0]])[:1],
        (zero + 0.12).round(1),
    ]  # fmt: skip
    assert [result.tolist() for result in results] == [[0.1]] * len(results)
