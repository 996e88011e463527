"""The layers' own primitives under forward mode, second derivatives and vmap."""

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn

FUNCTIONS = {
    "convolution": (lambda x, w: nn.conv2d(x, w, stride=(2, 1), padding=1), (2, 2, 4, 3), (3, 2, 3, 2)),
    "normalization": (lambda x, w: nn.layer_norm(x * w, 4) * nn.RMSNorm(4, 0.1, False)(x), (3, 4), (3, 4)),
    "pooling": (lambda x, w: nn.max_pool2d(x * w, 2), (2, 4, 5), (2, 4, 5)),
}


def draw(seed, *shapes):
    random = np.random.default_rng(seed)
    return [mu.Constant(random.normal(size=shape), mu.float64) for shape in shapes]


def joined(tensors):
    """One read for all, which is one program."""
    return mu.concat([tensor.flatten() for tensor in tensors]).numpy()


def energy(function):
    return lambda x, w: function(x, w).sin().sum()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_derivatives_match_finite_differences(name):
    function, *shapes = FUNCTIONS[name]
    point, direction, step = draw(0, *shapes), draw(1, *shapes), 1e-6

    def value_and_gradients(x, w):
        return function(x, w), *mu.grad(energy(function), argnums=(0, 1))(x, w)

    def slope(x, w):
        return sum((a * b).sum() for a, b in zip(value_and_gradients(x, w)[1:], direction, strict=True))

    ahead, behind = (
        joined(
            value_and_gradients(
                *[
                    mu.Constant(x.numpy() + by * v.numpy(), mu.float64)
                    for x, v in zip(point, direction, strict=True)
                ]
            )
        )
        for by in (step, -step)
    )
    expected = (ahead - behind) / (2 * step)
    forward = joined(mu.jvp(value_and_gradients, tuple(point), tuple(direction))[1])
    np.testing.assert_allclose(forward, expected, rtol=1e-6, atol=1e-6)
    reverse = joined(mu.grad(slope, argnums=(0, 1))(*point))
    np.testing.assert_allclose(reverse, expected[-len(reverse) :], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "axes"),
    [("convolution", (0, None)), ("convolution", (None, 0)), ("normalization", (0, 0)), ("pooling", (0, 0))],
)
def test_vmap_gives_each_examples_gradients(name, axes):
    function, *shapes = FUNCTIONS[name]
    gradients = mu.grad(energy(function), argnums=(0, 1))
    operands = draw(
        2, *[shape if axis is None else (2, *shape) for shape, axis in zip(shapes, axes, strict=True)]
    )
    together = [tensor.numpy() for tensor in mu.vmap(gradients, in_axes=axes)(*operands)]
    for example in range(2):
        own = [
            x if axis is None else mu.Constant(x.numpy()[example], mu.float64)
            for x, axis in zip(operands, axes, strict=True)
        ]
        expected = np.concatenate([batch[example].ravel() for batch in together])
        np.testing.assert_allclose(joined(gradients(*own)), expected, rtol=1e-10, atol=1e-12)


def test_batch_norm_trains_under_grad_and_only_runs_frozen_under_vmap():
    layer, x = nn.BatchNorm1d(4), mu.Constant(np.arange(24.0).reshape(2, 3, 4))
    mu.grad(lambda x: layer(x).sum())(x[0])
    with pytest.raises(mu.MushinError, match="vmap"):
        mu.vmap(layer)(x)
    assert layer.num_batches_tracked.item() == 1
    assert mu.vmap(layer.freeze())(x).shape == x.shape
