"""The transforms inside one another, in every order, and on either side of jit."""

import itertools

import numpy as np
import pytest
from batching import batched_unfused
from numpy.testing import assert_allclose

import mushin_py as mu

ONE = np.float64(1)

#: Each turns a function of a scalar into its derivative.
DERIVATIVES = {
    "grad": mu.grad,
    "jvp": lambda f: lambda x: mu.jvp(f, (x,), (ONE,))[1],
    "vjp": lambda f: lambda x: mu.vjp(f, x)[1](ONE)[0],
    "transpose": lambda f: lambda x: mu.linear_transpose(mu.linearize(f, x)[1], x)(ONE)[0],
    "jacobian": lambda f: lambda x: mu.jacobian(lambda pair: mu.vmap(f)(pair))(mu.stack([x, x]))[1, 1],
}


def through_vmap(f):
    return lambda x: mu.vmap(f)(mu.stack([x * 0.5, x]))[1]


def wave(x):
    return x * x.sin()


def wave_derivative(x, order):
    return x * np.sin(x + order * np.pi / 2) + order * np.sin(x + (order - 1) * np.pi / 2)


def nested(names, f=wave):
    for name in reversed(names):
        f = {**DERIVATIVES, "vmap": through_vmap, "jit": mu.jit}[name](f)
    return f, sum(name in DERIVATIVES for name in names)


@pytest.mark.parametrize("outer", DERIVATIVES)
@pytest.mark.parametrize("inner", DERIVATIVES)
@batched_unfused
def test_an_inner_derivative_does_not_see_the_outer_perturbation(outer, inner):
    def f(x):
        return x * x * DERIVATIVES[inner](lambda y: x + y)(mu.Constant(5, mu.float64))

    assert (yield [DERIVATIVES[outer](f)(mu.Constant(3, mu.float64))]) == [6]


@pytest.mark.parametrize(
    ("names", "depth"), [([*DERIVATIVES, "vmap"], 2), (["grad", "jvp", "transpose", "vmap"], 3)]
)
@batched_unfused
def test_transforms_nest_in_every_order(names, depth):
    nests = [nested(order) for order in itertools.product(names, repeat=depth)]
    found = yield [f(mu.Constant(0.7, mu.float64)) for f, _ in nests]
    assert_allclose(found, [wave_derivative(0.7, order) for _, order in nests], rtol=1e-12)


@pytest.mark.parametrize("position", range(3))
def test_jit_at_every_depth(position):
    nests = []
    for pair in [("grad", "jvp"), ("jvp", "vjp"), ("vmap", "grad"), ("transpose", "jacobian")]:
        nests.append(nested((*pair[:position], "jit", *pair[position:])))
    for x in (0.7, -1.2):
        found = mu.stack([f(mu.Constant(x, mu.float64)) for f, _ in nests]).numpy()
        assert_allclose(found, [wave_derivative(x, order) for _, order in nests], rtol=1e-12)


def test_floats_and_arrays_stay_inputs_of_a_jitted_transform():
    calls = []

    @mu.jit
    def derivatives(x, scale, v):
        calls.append(None)
        return mu.jvp(lambda s: s * s, (scale,), (scale,))[1], mu.hvp(lambda x: (x * x * x).sum(), x, v)

    for scale in (2.0, 3.0):
        tangent, product = derivatives(np.array([1.0, scale]), scale, np.array([scale, 1.0]))
        assert (tangent.item(), product.tolist(), product.dtype) == (
            2 * scale**2,
            [6 * scale] * 2,
            mu.float64,
        )
    assert len(calls) == 1


def test_jit_watches_what_the_transformed_function_closes_over():
    scale = mu.Constant(2.0)
    slope = mu.jit(mu.grad(lambda x: x * scale))
    assert slope(1.0).item() == 2
    scale = mu.Constant(5.0)
    assert slope(1.0).item() == 5
