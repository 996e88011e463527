"""Complex numbers: values against NumPy, and gradients against differences of the two real parts."""

import pickle
import re

import numpy as np
import pytest
from batching import batched
from numpy.testing import assert_allclose

import mushin_py as mu
from mushin_py import nn, optim

RANDOM = np.random.default_rng(0)
Z, W, DIRECTION = RANDOM.normal(size=(3, 3, 3, 2)).view(complex)[..., 0]
ROWS = np.array([2, 0, 2] * 4)


def double(array):
    return mu.Constant(array, mu.complex128)


def updated(z, w):
    z = z.copy()
    np.add.at(z, ROWS, w[0])
    return z


#: Ours on `z` and `w`, and NumPy's where it is written otherwise.
CALLS = {
    "(z * w + 2j - z / w) ** 2": None,
    "z.conj() * z.real - z.imag": None,
    "z**w": None,
    "z.exp() + z.log() + z.sqrt()": "np.exp(z) + np.log(z) + np.sqrt(z)",
    "z.sin() * z.cos()": "np.sin(z) * np.cos(z)",
    "abs(z) + z.angle()": "abs(z) + np.angle(z)",
    "z @ w @ z.real + z[0] @ w": None,
    "z.sum(0) + z.mean() + z.prod(1) + z.cumsum(1)[0]": None,
    "z.var(0) + z.std() + z.norm()": "z.var(0) + z.std() + np.linalg.norm(z)",
    "mu.concat([z.T[::-1], w]).reshape(-1)[ROWS]": None,
    "mu.where(z.real > 0, z, 1.5) + (z == w)": None,
    "z.at[ROWS].add(w[0])": "updated(z, w)",
    "mu.scan(lambda c, row: (c * row + 1j, c), z[0], z)[0]": "((z[0]**2 + 1j) * z[1] + 1j) * z[2] + 1j",
    "mu.cond(z.real.sum() < 99, lambda: z * w, lambda: z)": "z * w",
    "mu.vmap(lambda a, b: a @ b.conj())(z, w)": "(z * w.conj()).sum(1)",
}


@pytest.mark.parametrize("call", CALLS)
@batched
def test_values_and_both_modes(call):
    def ours(z):
        return eval(call, globals() | {"z": z, "w": double(W)})

    def theirs(z):
        return eval(CALLS[call] or call, globals() | {"mu": np, "z": z, "w": W})

    def slope(direction):
        return (theirs(Z + 1e-6 * direction) - theirs(Z - 1e-6 * direction)) / 2e-6

    value, tangent = mu.jvp(ours, (double(Z),), (DIRECTION,))
    weights = np.exp(1j * np.arange(value.size)).reshape(value.shape)
    results = yield [value, tangent, mu.grad(lambda z: (ours(z) * weights).real.sum())(double(Z))]
    assert results[0].dtype == theirs(Z).dtype
    assert_allclose(results[0], theirs(Z), rtol=1e-12)
    assert_allclose(results[1], slope(DIRECTION), rtol=1e-6, atol=1e-8)
    units = np.eye(9).reshape(9, 3, 3)
    gradient = [sum(part * (slope(part * unit) * weights).real.sum() for part in (1, 1j)) for unit in units]
    assert_allclose(results[2].ravel(), gradient, rtol=1e-6, atol=1e-7)


def test_extremes_and_the_branch_cut():
    points = np.array([3e30 + 4e30j, 3e-30 - 4e-30j, 0, -4, complex(-4, -0.0), 1 + 1e-5j], np.complex64)
    z = mu.Variable(points)
    found = mu.stack([z.abs(), z.sqrt(), z.log(), z / (z + (z == 0)), z.angle()]).numpy()
    with np.errstate(all="ignore"):
        wide = points.astype(complex)
        expected = [abs(wide), np.sqrt(wide), np.log(wide), wide != 0, np.angle(wide)]
    assert_allclose(found, expected, rtol=1e-6)
    z.abs().sum().backward()
    assert_allclose(z.grad.numpy()[:4], [0.6 + 0.8j, 0.6 - 0.8j, 0, -1], rtol=1e-6)


def test_types():
    x, z = mu.ones(2), mu.Constant([1j, 2])
    results = [z, x * 1j, mu.arange(2) + 1j, x + Z[0, :2], z * 2.0, x.astype(mu.bfloat16) * z]
    assert {each.dtype for each in results} == {mu.complex64}
    assert {each.dtype for each in (x.astype(mu.float64) * 1j, z + x.astype(mu.float64))} == {mu.complex128}
    assert (z.abs().dtype, double(Z).imag.dtype) == (mu.float32, mu.float64)
    assert (z[0].item(), pickle.loads(pickle.dumps(z)).tolist()) == (1j, [1j, 2])
    assert mu.zeros(0, 2, dtype=mu.complex64).numpy().dtype == np.complex64


def test_draws_have_independent_parts():
    z = mu.randn(20_000, dtype=mu.complex64, seed=0).numpy()
    assert_allclose(np.cov(z.real, z.imag), np.eye(2) / 2, atol=0.02)


@pytest.mark.parametrize(
    "call",
    [
        "z < 1", "z.max()", "z.sort()", "z.relu()", "z.softmax()", "z % 2", "mu.maximum(z, 0)",
        "z.astype(mu.float32)", "mu.Constant(z, mu.float32)", "mu.Constant(Z, mu.int32)",
        "mu.Variable([1.0]).assign([1j])", "z.sum().backward()", "mu.grad(lambda z: z.sum())(z)",
        "mu.jacobian(abs)(z)", "nn.Linear(2, 2, dtype=mu.complex64)", "z.clamp(0)", "mu.fft.rfft(z)",
        "nn.mse_loss(z, z)", "nn.LayerNorm(2)(z)", "nn.init.normal_(z)", "mu.testing.check_grads(abs, (z,))",
    ],
)  # fmt: skip
def test_what_has_no_complex_meaning_is_refused(call):
    with pytest.raises(mu.DTypeError, match="complex"):
        eval(call, globals() | {"z": mu.Variable([1j, 2])})


def test_jit_takes_and_gives_them():
    seen = []

    @mu.jit
    def turned(z, x):
        mu.callback(seen.append, z)
        return z * x + 1j

    doubled = mu.jit(lambda z: z + z)
    for scale in (1, 2, 3, 4):
        assert_allclose(turned(mu.Constant(scale * Z), Z.real).numpy(), scale * Z * Z.real + 1j, rtol=1e-5)
        assert_allclose(seen.pop(), scale * Z, rtol=1e-6)
        assert_allclose(doubled(scale * Z.astype(np.complex64)).numpy(), 2 * scale * Z, rtol=1e-6)


def test_a_complex_parameter_trains_as_two_real_ones_and_is_saved(tmp_path):
    model = nn.Module()
    model.z, x, y = mu.Variable(Z), mu.Variable(Z.real), mu.Variable(Z.imag)
    adams = optim.Adam(model.parameters(), lr=0.1), optim.Adam([x, y], lr=0.1)

    @mu.jit
    def step():
        for adam, z, leaves in zip(adams, (model.z, x + 1j * y), ([model.z], [x, y]), strict=True):
            adam.zero_grad()
            (z * W - 1).abs().square().sum().backward()
            optim.clip_grad_norm_(leaves, 1)
            adam.step()

    for _ in range(4):
        step()
    assert_allclose(model.z.numpy(), x.numpy() + 1j * y.numpy(), atol=1e-5)
    assert abs(model.z.numpy() - Z).min() > 0.1
    mu.save(model.state_dict(), tmp_path / "weights", dtype=mu.bfloat16)
    assert mu.load(tmp_path / "weights")["z"].tolist() == model.z.tolist()
    with pytest.raises(mu.DTypeError, match=re.escape("Save `.real` and `.imag` apart")):
        mu.save({"z": double(Z)}, tmp_path / "weights")
