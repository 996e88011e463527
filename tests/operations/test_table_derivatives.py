"""Each operation's derivatives and its batching rule, in float64.

The finite differences are of the NumPy reference, so they owe nothing to the code under test.
"""

import numpy as np
from batching import batched
from rows import assert_matches, constant, variables
from sampling import cases, double, has_derivative, is_repeatable, single

import mushin_py as mu


def directions(case, arrays, purpose):
    generator = case.row.generator(purpose)
    return [np.asarray(generator.normal(size=arrays[position].shape)) for position in case.data]


def weights(case, arrays):
    return np.asarray(case.row.generator("weights").normal(size=case.expect(arrays).shape))


def over_data(case, operands, function):
    """`function(*operands)`, as a function of only those that can be differentiated."""

    def partial(*data):
        replacements = dict(zip(case.data, data, strict=True))
        return function(*[replacements.get(at, operand) for at, operand in enumerate(operands)])

    return partial


def along(function, point, direction, step):
    """The derivative in one direction, by a central difference of the fourth order."""

    def at(distance):
        return function(*[np.asarray(x + distance * step * v) for x, v in zip(point, direction, strict=True)])

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * step)


def gradient(function, point, step):
    result = [np.zeros_like(x) for x in point]
    unit = [np.zeros_like(x) for x in point]
    for position, x in enumerate(point):
        for index in np.ndindex(x.shape):
            unit[position][index] = 1
            result[position][index] = along(function, point, unit, step)
            unit[position][index] = 0
    return result


def assert_near(actual, expected, tolerance):
    assert actual.shape == expected.shape
    scale = max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def is_smooth(case):
    """The mean of no elements, say, is NaN, and has no derivative to compare with."""
    return has_derivative(case) and np.isfinite(case.expect(case.arrays())).all()


@cases(double, is_smooth)
@batched
def test_both_modes_match_finite_differences_and_each_other(case):
    arrays = case.arrays()
    point, v, w = [arrays[at] for at in case.data], directions(case, arrays, "v"), weights(case, arrays)
    operands = variables(case, arrays)
    leaves = tuple(operands[at] for at in case.data)
    function = over_data(case, operands, case.row.run)
    _, tangent = mu.jvp(function, leaves, tuple(map(constant, v)))
    _, pullback = mu.vjp(function, *leaves)
    jv, *jw = yield [tangent, *pullback(constant(w))]

    reference = over_data(case, arrays, case.row.expect)
    assert_near(jv, np.asarray(along(reference, point, v, 1e-5)), 1e-8)
    expected = gradient(lambda *data: np.sum(w * reference(*data)), point, 1e-5)
    for actual, share in zip(jw, expected, strict=True):
        assert_near(actual, share, 1e-8)
    assert_near(np.sum(jv * w), np.sum([np.sum(a * b) for a, b in zip(v, jw, strict=True)]), 1e-12)


@cases(double, is_smooth)
@batched
def test_second_derivatives_match_finite_differences(case):
    arrays = case.arrays()
    point, v, w = [arrays[at] for at in case.data], directions(case, arrays, "v"), weights(case, arrays)
    operands = variables(case, arrays)
    leaves = [operands[at] for at in case.data]

    # The square gives even a linear operation a second derivative, which needs its transpose's transpose.
    def loss(data):
        result = over_data(case, operands, case.row.run)(*data)
        return (result * result * w).sum()

    hv = yield mu.vjp(mu.grad(loss), leaves)[1]([constant(direction) for direction in v])[0]

    def reference(*data):
        return np.sum(over_data(case, arrays, case.row.expect)(*data) ** 2 * w)

    expected = gradient(lambda *data: along(reference, data, v, 1e-4), point, 1e-4)
    for actual, share in zip(hv, expected, strict=True):
        assert_near(actual, share, 1e-5)


@cases(single, lambda case: case.sample and is_repeatable(case))
@batched
def test_vmap_matches_a_loop(case):
    count = len(case.sample)
    choice = case.row.generator(repr(case)).integers(1, 2**count)
    axes = tuple(0 if choice >> position & 1 else None for position in range(count))
    shared = case.arrays()
    examples = [
        [shared[at] if axes[at] is None else array for at, array in enumerate(case.arrays(f"example {n}"))]
        for n in range(3)
    ]
    operands = [
        constant(shared[at] if axes[at] is None else np.stack([example[at] for example in examples]))
        for at in range(count)
    ]
    (actual,) = yield [mu.vmap(case.row.run, in_axes=axes)(*operands)]
    assert_matches(actual, np.stack([case.expect(example) for example in examples]))
