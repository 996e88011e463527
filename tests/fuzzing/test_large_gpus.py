"""Kernels that only a GPU gets, on a device that is said to be a large one."""

import numpy as np
import pytest
import tensor_cores
from scipy import special

import mushin_py as mu
from mushin_py import nn
from mushin_py._backend.opencl import session


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setenv("MUSHIN_SCHEDULE", "gpu")
    monkeypatch.setattr(session, "_current", session.Session(mu.device().number))
    return session.current()


def test_the_errors_of_equal_elements_do_not_add_up_in_a_factorisation(gpu):
    q = mu.linalg.qr(mu.ones(130, 130))[0].numpy().astype(float)
    assert np.abs(q.T @ q - np.eye(130)).max() < 30 * np.finfo(np.float32).eps


def half_product(a, b):
    with mu.profile() as profile, mu.autocast(mu.float16):
        result = (mu.Constant(a, mu.float32) @ mu.Constant(b, mu.float32).T + 1).numpy()
    np.testing.assert_array_equal(result, a @ b.T + 1)
    return any("tensor" in each.name and __file__ in str(each.lines) for each in profile.kernels)


def test_tensor_cores_that_pass_their_check_are_used(gpu, request):
    gpu.untried_tensor_cores, is_whole = True, request.config.getoption("--whole-table")
    if not is_whole:
        gpu.target = gpu.target._replace(work_group_size=64)
    with tensor_cores.emulated():
        assert half_product(*np.random.default_rng(0).integers(-3, 4, (2, 130 if is_whole else 20, 4100)))


@pytest.mark.parametrize(
    ("instruction", "reason"),
    [("mma.sync;", "cannot compile"), ("sums[at] += a0;", "came out wrong")],
    ids=["refused", "wrong"],
)
def test_tensor_cores_that_fail_it_are_not(gpu, instruction, reason):
    gpu.untried_tensor_cores, gpu.target = True, gpu.target._replace(work_group_size=64)
    with tensor_cores.emulated(instruction), pytest.warns(UserWarning, match=f"tensor cores.*{reason}"):
        assert not half_product(*np.random.default_rng(0).integers(-3, 4, (2, 9, 11)))


def test_a_few_queries_share_their_keys_out_over_groups(gpu):
    gpu.target, random = gpu.target._replace(cores=132), np.random.default_rng(0)
    query, (key, value) = 9 * random.normal(size=(4, 2, 3, 5)), random.normal(size=(2, 4, 1, 320, 5))
    mask, offsets = random.random((3, 320)) < 0.8, np.array([-(2**63), -2, 70, 2**62])
    mask[1, :128] = False
    operands = [mu.Constant(each) for each in (query, key, value, mask)]
    with mu.profile() as profile:
        result = nn.scaled_dot_product_attention(
            *operands, is_causal=True, scale=1, causal_offset=mu.Constant(offsets), enable_gqa=True
        ).numpy()
    seen = mask & (np.arange(320) - np.arange(3)[:, None] <= offsets[:, None, None, None])
    with np.errstate(invalid="ignore"):
        weights = np.nan_to_num(special.softmax(np.where(seen, query @ key.mT, -np.inf), -1))
    np.testing.assert_allclose(result, weights @ value, atol=2e-5)
    assert len(profile.kernels) > 2
