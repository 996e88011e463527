"""Each operation on a small type is that on its wide type, rounded once. And the rounding itself is exact."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from batching import batched
from rows import Case, assert_matches, constant
from sampling import cases, has_derivative, is_repeatable

import mushin_py as mu
from mushin_py._graph.node import pending_nodes
from mushin_py._tensor import value_of

HALVES = [mu.bfloat16, mu.float16]


def small_types(row):
    return HALVES * row.floating + [mu.int8, mu.uint8] * (mu.int32 in row.exact)


def is_differentiable(case):
    return is_repeatable(case) and has_derivative(Case(case.row, case.sample))


def operands(case):
    arrays = case.arrays()
    wide = [a.astype(case.dtype.wide.numpy) if at in case.data else a for at, a in enumerate(arrays)]
    return list(map(constant, arrays)), list(map(constant, wide))


def assert_rounded(actual, wide, dtype, absolute=0.0):
    """Within the last place, since the two may add in different orders before rounding."""
    assert actual.dtype == dtype.numpy
    expected = wide.astype(dtype.numpy).astype(np.float64)
    last_place = float(ml_dtypes.finfo(dtype.numpy).eps) if dtype.is_floating else 0
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=last_place, atol=absolute)


@cases(small_types, lambda case: case.data and is_repeatable(case), share=4)
@batched
def test_a_small_type_computes_in_its_wide_one(case):
    small, wide = operands(case)
    try:
        result = case.row.run(*small)
    except OverflowError as error:
        assert case.dtype is mu.uint8 and "-" in str(error)
        yield []
        return
    actual, expected = yield [result, case.row.run(*wide)]
    if case.row.widens:
        assert_matches(actual, expected)
    elif expected.dtype != case.dtype.wide.numpy or "astype" in case.row.call:
        np.testing.assert_allclose(actual.astype(float), expected, rtol=1e-6)
    else:
        assert_rounded(actual, expected, case.dtype, absolute=1e-5 * case.dtype.is_floating)


@cases(lambda row: HALVES * row.floating, is_differentiable)
def test_a_gradient_has_the_type_of_its_leaf(case):
    small, _ = operands(case)
    first = case.data[0]
    gradient = mu.grad(lambda x: case.row.run(*small[:first], x, *small[first + 1 :]).sum())(small[first])
    assert (gradient.dtype, gradient.shape) == (case.dtype, small[first].shape)


@pytest.mark.parametrize("dtype", HALVES)
def test_every_bit_pattern_widens_and_every_tie_rounds_to_even(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = (wide[:-1].astype(np.float64) / 2 + wide[1:].astype(np.float64) / 2).astype(np.float32)
        edges = np.float32([65519.996, 65520, 1e30, 3.4e38, -3.4e38, 2**-25, 1e-45])
        given = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges])
        expected = given.astype(dtype.numpy).astype(np.float32)
        stored = mu.Constant(given).astype(dtype).numpy().astype(np.float32)
    in_registers = mu.Constant(given).astype(dtype).astype(mu.float32).numpy()
    for actual, wanted in ((constant(every).astype(mu.float32).numpy(), wide), (stored, expected)):
        np.testing.assert_array_equal(actual, wanted)
        np.testing.assert_array_equal(np.signbit(actual[wanted == 0]), np.signbit(wanted[wanted == 0]))
    np.testing.assert_array_equal(in_registers, expected)


def test_floats_stop_at_the_limits_of_a_byte_and_integers_wrap():
    floats, integers = mu.Constant([-1e9, -1.9, np.nan, 127.9, 300]), mu.Constant([-129, -1, 128, 256])
    assert floats.astype(mu.int8).tolist() == [-128, -1, 0, 127, 127]
    assert floats.astype(mu.uint8).tolist() == [0, 0, 0, 127, 255]
    assert integers.astype(mu.int8).tolist() == [127, -1, -128, 0]
    assert (integers.astype(mu.uint8) + 1).astype(mu.int32).tolist() == [128, 0, 129, 1]
    with pytest.raises(OverflowError, match="256 does not fit in uint8"):
        mu.Constant([1, 256], dtype=mu.uint8)


@pytest.mark.parametrize("dtype", HALVES)
def test_sums_and_numbers_keep_the_precision_of_float32(dtype):
    x = mu.Constant(np.full((200, 500), 3.0), dtype=dtype)
    results = [x.mean(), (x / 4).sum(1)[0], (x / 4).cumsum(1)[0, -1], (x @ x.T / 4)[0, 0], (x * 1e-9).max()]
    expected = np.array([3, 375, 375, 1125, 3e-9]).astype(dtype.numpy)
    np.testing.assert_array_equal(mu.stack(results).numpy(), expected)
    assert (mu.full((1,), 0.1, dtype) == 0.1).item()


def test_each_operation_rounds_whether_or_not_it_is_fused():
    def cancel(x):
        return (x + 256) - 256

    x = mu.Constant([0.75, 1.5], dtype=mu.bfloat16)
    looped = mu.scan(lambda carry, _: (cancel(carry), None), x, length=2)[0]
    for result in (cancel(x), mu.jit(cancel)(x), mu.vmap(cancel)(x), looped):
        assert result.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        (mu.bfloat16, mu.float32, mu.float32),
        (mu.bfloat16, mu.float16, mu.float32),
        (mu.float16, mu.int64, mu.float16),
        (mu.float16, mu.float64, mu.float64),
        (mu.int8, mu.uint8, mu.int32),
        (mu.uint8, mu.bool, mu.uint8),
    ],
)
def test_promotion(first, second, result):
    a, b = mu.ones(2, dtype=first), mu.ones(2, dtype=second)
    assert (a * b).dtype is (b * a).dtype is result


def test_a_small_type_is_only_had_by_asking_and_survives_a_copy():
    x = mu.Constant(np.array([1.5], ml_dtypes.bfloat16))
    assert x.dtype is mu.float32
    copied = pickle.loads(pickle.dumps(x.astype(mu.bfloat16).unfreeze()))
    assert (copied.dtype, copied.tolist()) == (mu.bfloat16, [1.5])
    assert mu.rand(5000, dtype=mu.bfloat16).max().item() < 1


def test_a_decay_that_is_only_summed_leaves_a_short_graph():
    x, expected = mu.Constant([1.0, 2.0], mu.bfloat16), np.array([1, 2], mu.bfloat16.numpy)
    for _ in range(8):
        x, expected = x * 0.99, (expected.astype(np.float32) * np.float32(0.99)).astype(expected.dtype)
        x.sum().item()
    assert len(pending_nodes([value_of(x).node])) < 12
    np.testing.assert_array_equal(x.numpy(), expected)
