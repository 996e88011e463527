"""Each operation's values: against NumPy, and the same however they are run."""

import math

import numpy as np
import pytest
from batching import batched, batched_unfused
from rows import assert_matches, constant, shape_of
from sampling import cases, double, is_repeatable, single

import mushin_py as mu


def awkward(dtype):
    if not dtype.is_floating:
        limits = np.iinfo(dtype.numpy)
        return np.array(
            [limits.min, limits.min + 1, -7, -1, 0, 1, 2, 7, limits.max - 1, limits.max], dtype.numpy
        )
    limits = np.finfo(dtype.numpy)
    sizes = [0, 1000 * limits.smallest_subnormal, limits.tiny, 0.5, 1, 3, 100, limits.max, np.inf]
    return np.array([np.nan, *sizes, *np.negative(sizes)], dtype.numpy)


def awkward_arrays(case):
    """For an elementwise row, every combination of awkward numbers. For others, some among plain ones."""
    numbers = awkward(case.dtype)
    if case.row.elementwise:
        return [grid.ravel() for grid in np.meshgrid(*[numbers] * len(case.sample))]
    if case.dtype.is_floating:
        # What overflows in a sum or a product depends on its order.
        numbers = numbers[~((np.abs(numbers) > 3) & np.isfinite(numbers))]
    arrays, generator = case.arrays(), case.row.generator("awkward")
    for position in case.data:
        array = arrays[position]
        arrays[position] = np.where(
            generator.random(array.shape) < 0.2, generator.choice(numbers, array.shape), array
        )
    return arrays


def run(case, arrays):
    return case.row.run(*map(constant, arrays))


@cases(single, share=0)
@batched
def test_float32_matches_numpy(case):
    arrays = case.arrays()
    (actual,) = yield [run(case, arrays)]
    expected = case.expect(arrays)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if not case.row.random:
        assert_matches(actual, expected)


@cases(double, lambda case: case.data and is_repeatable(case))
@batched
def test_float64_matches_numpy(case):
    arrays = case.arrays()
    (actual,) = yield [run(case, arrays)]
    assert_matches(actual, case.expect(arrays))


@cases(lambda row: row.exact)
@batched
def test_integers_and_booleans_match_numpy(case):
    arrays = case.arrays()
    try:
        expected = case.expect(arrays)
    except TypeError:
        with pytest.raises(mu.DTypeError, match="bool"):
            run(case, arrays)
        yield []
        return
    inputs = [arrays]
    # An integer that is converted to float32 is rounded, which NumPy's float64 is no measure of.
    if case.dtype is not mu.bool and expected.dtype.kind != "f" and not case.row.prepare:
        inputs.append(awkward_arrays(case))
        if "y" in case.row.positive:
            inputs[1][1] = np.maximum(inputs[1][1], 0)
    results = yield [run(case, arrays) for arrays in inputs]
    for actual, arrays in zip(results, inputs, strict=True):
        assert_matches(actual, case.expect(arrays))


def has_awkward_floats(case):
    sizes = [math.prod(shape_of(operand)) for operand in case.sample]
    return case.data and is_repeatable(case) and 0 not in sizes and not case.row.prepare


def check_awkward_floats(case, arrays, actual):
    expected = case.expect(arrays)
    if case.row.regrouped:
        actual, expected = (np.where(np.isinf(array), np.nan, array) for array in (actual, expected))
    assert_matches(actual, expected, absolute=not case.row.signed_zeros or case.row.vanishing)
    if case.row.signed_zeros and expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@cases(lambda row: [mu.float32, mu.float64] * row.floating, has_awkward_floats)
@batched
def test_nan_infinities_zeros_and_denormals_match_numpy(case):
    arrays = awkward_arrays(case)
    (actual,) = yield [run(case, arrays)]
    check_awkward_floats(case, arrays, actual)


@cases(single, is_repeatable)
@batched_unfused
def test_a_kernel_for_each_primitive_gives_the_same(case):
    inputs = [case.arrays()]
    if case.dtype.is_floating and has_awkward_floats(case):
        inputs.append(awkward_arrays(case))
    results = yield [run(case, arrays) for arrays in inputs]
    assert_matches(results[0], case.expect(inputs[0]))
    if len(inputs) > 1:
        check_awkward_floats(case, inputs[1], results[1])


@cases(single)
def test_jit_gives_the_same(case):
    jitted = mu.jit(case.row.run)
    # The second call is a replay, on other data.
    for purpose in ("recording", "replay"):
        operands = [constant(array) for array in case.arrays(purpose)]
        mu.seed(len(purpose))
        plain = case.row.run(*operands)
        mu.seed(len(purpose))
        actual = jitted(*operands)
        assert type(actual) is type(plain)
        assert_matches(actual.numpy(), plain.numpy())
