"""`mu.linalg` on hard matrices and on bad ones. The table has its plain values and derivatives."""

import numpy as np
import pytest
import scipy.linalg
from rows import constant

import mushin_py as mu
from mushin_py import linalg
from mushin_py._composite.linalg import routines
from mushin_py._runtime.realize import realize
from mushin_py._tensor import value_of


def read(*tensors):
    """As one program."""
    realize([value_of(tensor).node for tensor in tensors])
    return [tensor.numpy().astype(float) for tensor in tensors]


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def assert_small(errors, sizes, dtype, steps):
    """Each matrix of errors is within so many roundings of the largest element of its matrix of sizes."""
    errors, sizes = (np.abs(each).max((-2, -1)) for each in (errors, sizes))
    assert (errors <= steps * np.finfo(dtype).eps * sizes).all(), errors / sizes / np.finfo(dtype).eps


@pytest.fixture
def whole(request):
    return request.config.getoption("--whole-table")


@pytest.fixture
def sweep(whole):
    """The values to try: the first, or with --whole-table all."""
    return lambda *values: values if whole else values[:1]


def hard_matrices(m, n, dtype):
    a, eye, scale = normal(m, n), np.eye(m, n), 1e30 if dtype is np.float32 else 1e200
    rows, columns = np.logspace(0, -18, m)[:, None], np.logspace(0, -18, n)
    ones = np.eye(m, n, 1) + np.eye(m, n, -1)
    return np.array(
        [
            *[a, a * scale, a / scale, 0 * a, 0 * a + 1, eye, eye[::-1], np.eye(m, n, 1), ones],
            *[a * rows * columns, (a * rows * columns)[::-1, ::-1], a * columns, a[:, :2] @ a[:2].T[:n].T],
            1 / (1 + np.arange(m)[:, None] + np.arange(n)),
            ones + eye * np.abs(np.arange(n) - n // 2),
            eye + np.finfo(dtype).eps * a,
        ],
        dtype,
    )


def test_hard_matrices_have_small_residuals_and_orthogonal_vectors(sweep):
    for dtype in sweep(np.float64, np.float32):
        for m, n in [(35, 35), *sweep((5, 37), (37, 5), (2, 2), (3, 3), (16, 17), (70, 33), (130, 130))]:
            a, k = hard_matrices(m, n, dtype), min(m, n)
            x, symmetric = constant(a), np.tril(a[:, :k, :k]) + np.tril(a[:, :k, :k], -1).mT
            found = *linalg.qr(x, "complete"), *linalg.svd(x), *linalg.eigh(constant(a[:, :k, :k]))
            q, r, u, s, vh, w, v, alone = read(*found, linalg.svdvals(x))
            # Reflections and rotations are accurate beside the norm, which may be far above any element.
            norms = s[:, :1, None], np.abs(w)[:, None]
            assert_small(q @ r - a, norms[0], dtype, 30)
            assert_small(u[..., :k] * s[:, None] @ vh[:, :k] - a, norms[0], dtype, 30)
            assert_small(v * w[:, None] @ v.mT - symmetric, norms[1], dtype, 30)
            for basis in (q, u, vh, v):
                assert_small(basis.mT @ basis - np.eye(basis.shape[-1]), np.ones((1, 1)), dtype, 60)
            assert (np.tril(r, -1) == 0).all() and (np.diff(w) >= 0).all() and (np.diff(s) <= 0).all()
            assert (s >= 0).all() and (alone == s).all()


def check_systems(n, columns, dtype, scales):
    a = (normal(len(scales), n, n) * np.reshape(scales, (-1, 1, 1))).astype(dtype)
    definite = ((normal(n, n) @ normal(n, n).T / n + np.eye(n)) * np.reshape(scales, (-1, 1, 1))).astype(
        dtype
    )
    b, triangle = normal(len(scales), n, columns).astype(dtype), np.linalg.cholesky(definite.astype(float))
    # What is not to be read is NaN.
    unread = np.triu(np.full((n, n), np.nan), 1)
    lower = constant((triangle + unread).astype(dtype))
    x, sign, logarithm, factor, *solved = read(
        linalg.solve(constant(a), constant(b)),
        *linalg.slogdet(constant(a)),
        linalg.cholesky(constant((definite + unread).astype(dtype))),
        *[linalg.solve_triangular(lower, constant(b), trans, lower=True) for trans in "NT"],
    )
    assert_small(a @ x - b, np.abs(a) @ np.abs(x), dtype, 20)
    assert_small(factor - triangle, triangle, dtype, 20)
    for matrix, y in zip((triangle, triangle.mT), solved, strict=True):
        assert_small(matrix @ y - b, np.abs(matrix) @ np.abs(y), dtype, 20)
    expected = np.linalg.slogdet(a.astype(float))
    np.testing.assert_array_equal(sign, expected.sign)
    np.testing.assert_allclose(logarithm, expected.logabsdet, rtol=1e3 * np.finfo(dtype).eps)


def test_systems_have_small_residuals_at_any_scale(sweep):
    for dtype, scale in sweep((np.float64, 1e200), (np.float32, 1e30)):
        for n, columns in [(7, 2), *sweep((16, 16), (70, 67), (17, 1), (5, 130), (161, 3))]:
            check_systems(n, columns, dtype, [1, scale, 1 / scale])


def test_a_large_matrix_is_halved_onto_products(monkeypatch):
    monkeypatch.setattr(routines, "_half", lambda _, a, teams=1: a.shape[-1] // 2 * (a.shape[-1] > 40))
    with mu.profile() as profile:
        check_systems(75, 66, np.float64, [1, 2, 3])
    assert any(kernel.name.startswith("gemm") for kernel in profile.kernels)


def test_a_determinant_overflows_only_if_its_value_does():
    diagonals = [
        [1e200, 1e200, 1e-300],
        [1e-200, -1e-200, 1e300],
        [1e200, 1e200, 1],
        [1, 0, 1],
        [1, np.nan, 1],
    ]
    a = constant(np.array([np.diag(each) for each in diagonals]))
    value, sign, logarithm = read(linalg.det(a), *linalg.slogdet(a))
    np.testing.assert_allclose(value, [1e100, -1e-100, np.inf, 0, np.nan], rtol=1e-14)
    np.testing.assert_array_equal(sign, [1, -1, 1, 0, np.nan])
    assert logarithm[3] == -np.inf


def test_the_exponential_of_large_and_lopsided_matrices():
    cases = [[[-49, 24], [-64, 31]], [[1, 1e8], [0, -1]], [[-300, 0], [1, -301]], [[0, 1e100], [0, 0]]]
    a = np.array([*cases, [[0, 90], [-90, 0]], np.zeros((2, 2)), [[np.inf, 0], [0, np.nan]]])
    (found,) = read(linalg.matrix_exp(constant(a)))
    expected = scipy.linalg.expm(a[:-1])
    assert_small(found[:-1] - expected, expected, np.float64, 2000)
    assert np.isnan(found[-1]).all()


def test_least_squares_of_a_deficient_matrix_is_the_shortest_solution():
    a, b = normal(6, 2) @ normal(2, 4), normal(6, 2)
    x, residuals, rank, values, inverse = read(*linalg.lstsq(constant(a), b), linalg.pinv(constant(a)))
    expected = np.linalg.lstsq(a, b)
    assert rank == 2
    np.testing.assert_allclose(x, expected[0], atol=1e-13)
    np.testing.assert_allclose(residuals, ((a @ x - b) ** 2).sum(0))
    np.testing.assert_allclose(values, expected[3], atol=1e-13)
    np.testing.assert_allclose(inverse, np.linalg.pinv(a), atol=1e-13)


FAILING = {
    "solve": (lambda a: linalg.solve(a, a), "singular"),
    "inv": (linalg.inv, "singular"),
    "solve_triangular": (lambda a: linalg.solve_triangular(a, a), "singular"),
    "cholesky": (linalg.cholesky, "not positive definite"),
}


@pytest.mark.parametrize("name", FAILING)
def test_a_bad_matrix_is_named_when_the_result_is_read(name, sweep):
    function, reason = FAILING[name]
    for n in sweep(3, 20):
        good = np.broadcast_to(np.eye(n), (2, 3, n, n))
        bad = good.copy()
        bad[1, 1:, -1, -1] = 0
        jitted = mu.jit(function)
        for _ in range(5):
            np.testing.assert_array_equal(jitted(constant(good)).numpy(), good)
        for run in (function, mu.vmap(function), jitted):
            with pytest.raises(mu.LinAlgError, match=rf"the matrix at batch item \[1, 1\] is {reason}"):
                run(constant(bad)).numpy()
        with pytest.raises(mu.LinAlgError, match=f"the matrix is {reason}"):
            function(constant(bad[1, 1])).numpy()


def test_nan_and_infinity_spoil_only_their_own_matrix(sweep):
    for n in sweep(3, 20):
        a = np.array([np.eye(n) * 2 + 0.01] * 3)
        a[1, 1, 0], a[2, 0, 0] = np.nan, np.inf
        x = constant(a)
        spectra = read(*linalg.eigh(x), *linalg.svd(x))
        for found in spectra + read(linalg.inv(x), linalg.det(x), linalg.cholesky(x), linalg.qr(x).R):
            assert np.isfinite(found[0]).all() and np.isnan(found[1]).any()
        assert all(np.isnan(found[1:]).all() for found in spectra)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("inv(mu.ones(2, 3))", mu.ShapeError, r"cannot invert \[2, 3\]: it is not square"),
        ("svd(mu.ones(3))", mu.ShapeError, "at least 2 axes"),
        ("solve(mu.ones(5, 3, 3), mu.ones(5, 3))", mu.ShapeError, "3 != 5, and a batch of vectors needs"),
        ("solve(mu.ones(5, 3, 3), mu.ones(4, 3, 1))", mu.ShapeError, "5 != 4 in the batch axes"),
        ("lstsq(mu.ones(5, 3), mu.ones(3))", mu.ShapeError, "5 != 3"),
        ("qr(mu.eye(2), 'raw')", ValueError, "the mode is 'reduced', 'complete' or 'r'"),
        ("eigh(mu.eye(2), 'X')", ValueError, "UPLO is 'L' or 'U'"),
        ("solve_triangular(mu.eye(2), mu.eye(2), 'X')", ValueError, "trans is 0 or 'N'"),
        ("pinv(mu.eye(2), 0.1, rtol=0.1)", ValueError, "give one of them"),
        ("det(mu.eye(2).astype(mu.complex64))", mu.DTypeError, "takes real matrices, not complex64"),
    ],
)
def test_misuse_is_refused_at_once(call, error, message):
    with pytest.raises(error, match=message):
        eval(f"mu.linalg.{call}")


def slope(function, a, direction, step=1e-4):
    """By a central difference of the fourth order."""
    near, far = (function(a + k * step * direction) - function(a - k * step * direction) for k in (1, 2))
    return (8 * near - far) / (12 * step)


def turned(values, m=3):
    """A matrix of `m` rows with these singular values. If it is square, they are its eigenvalues."""
    left, right = (np.linalg.qr(normal(size, size))[0] for size in (m, len(values)))
    return left[:, : len(values)] * values @ right.T


def projector(basis):
    return basis @ basis.T


def polar(u, _, vh):
    return u @ vh


#: Functions of NumPy's `linalg` or ours, each with a matrix at which the factors have no derivative.
INVARIANT = {
    "repeated eigenvalues": (lambda la, a: (la.eigvalsh(a + a.T) ** 3).sum(), turned([2, 2, 5])),
    "an eigenspace": (lambda la, a: projector(la.eigh(a + a.T)[1][:, :2]), turned([2, 2, 5])),
    "a determinant of zero": (lambda la, a: la.det(a), np.eye(3, k=1)),
}
MORE_INVARIANT = {
    "the polar factor": (lambda la, a: polar(*la.svd(a, full_matrices=False)), turned([2, 2, 2])),
    "a determinant near zero": (lambda la, a: la.det(a), turned([0, 2, 5])),
    "a determinant of low rank": (lambda la, a: la.det(a), np.ones((3, 3))),
    "repeated singular values": (lambda la, a: (la.svdvals(a) ** 3).sum(), turned([2, 2, 5], 5)),
    "a wide polar factor": (lambda la, a: polar(*la.svd(a, full_matrices=False)), turned([2, 2, 2], 5).T),
    "the null space by svd": (lambda la, a: projector(la.svd(a)[2][3:].T), normal(3, 5)),
    "the complement by qr": (lambda la, a: projector(la.qr(a, "complete")[0][:, 3:]), normal(5, 3)),
    "r alone": (lambda la, a: la.qr(a, "r"), normal(3, 5)),
    "a deficient pinv": (lambda la, a: la.pinv(a[:5] @ a[5:].T), normal(9, 2)),
    "a deficient lstsq": (lambda la, a: la.lstsq(a[:5] @ a[5:].T, normal(5))[0], normal(9, 2)),
    "a truncated pinv": (lambda la, a: la.pinv(a, 0.3), turned([1, 4, 5], 5)),
    "a shared matrix": (lambda la, a: la.solve(a, normal(2, 3, 2)), normal(3, 3)),
}
#: At a repeated value, a second derivative would need the vectors to turn into one another.
FIRST_ORDER_ONLY = ("eigen", "polar", "repeated")


@pytest.mark.parametrize("name", INVARIANT | MORE_INVARIANT)
def test_a_derivative_that_exists_is_found(name, whole):
    if name not in INVARIANT and not whole:
        pytest.skip("only with --whole-table")
    function, a = (INVARIANT | MORE_INVARIANT)[name]
    direction, weights = normal(1, *a.shape)[0], normal(2, *np.shape(function(np.linalg, a)))[0]

    def loss(la, matrix):
        return (function(la, matrix) * weights).sum()

    def reference(matrix):
        return slope(lambda x: loss(np.linalg, x), matrix, direction)

    gradient = mu.grad(lambda x: loss(linalg, x))
    (found,) = read(gradient(constant(a)))
    assert np.sum(found * direction) == pytest.approx(reference(a), abs=1e-8, rel=1e-8)
    if whole and not any(word in name for word in FIRST_ORDER_ONLY):
        (bend,) = read(mu.jvp(gradient, (constant(a),), (constant(direction),))[1])
        assert np.sum(bend * direction) == pytest.approx(slope(reference, a, direction), abs=1e-5, rel=1e-5)


def test_a_gradient_that_a_repeated_value_hides_is_an_error_and_no_wrong_number():
    def rebuilt(a, f):
        w, v = linalg.eigh(a)
        return ((v * f(w)) @ v.T).sum()

    def multiplied(a):
        u, s, vh = linalg.svd(a)
        return ((u * s) @ vh).sum()

    for loss in (lambda a: rebuilt(a, mu.Tensor.sqrt), lambda a: rebuilt(a, mu.Tensor.log), multiplied):
        with pytest.raises(mu.LinAlgError, match="repeated value"):
            mu.grad(loss)(constant(np.eye(3))).numpy()
    (found,) = read(mu.grad(multiplied)(constant(np.diag([1.0, 2, 3]))))
    np.testing.assert_allclose(found, np.ones((3, 3)), atol=1e-12)


def test_gradients_are_those_of_pytorch_at_any_scale(whole):
    if not whole:
        pytest.skip("only with --whole-table")
    torch = pytest.importorskip("torch")
    calls = "cholesky(x)", "inv(x)", "slogdet(x)[1]", "qr(x)[0]", "eigh(x)[1]**2", "svd(x)[0]**2", "pinv(x)"
    a, weights = normal(3, 3) @ normal(3, 3).T + np.eye(3), normal(1, 3, 3)[0]
    for call in calls:
        for scale in (1, 1e100, 1e-100):
            ours, theirs = constant(a * scale).unfreeze(), torch.tensor(a * scale, requires_grad=True)
            (eval(f"mu.linalg.{call}", {"mu": mu, "x": ours}) * weights).sum().backward()
            (
                eval(f"torch.linalg.{call}", {"torch": torch, "x": theirs}) * torch.tensor(weights)
            ).sum().backward()
            assert_small(ours.grad.numpy() - theirs.grad.numpy(), theirs.grad.numpy(), np.float64, 1e4)


def test_one_recording_serves_any_size():
    solve = mu.jit(linalg.solve, dynamic_axes=[{0: "batch", 1: "n", 2: "n"}, {0: "n"}])
    for batch, n in ((2, 18), (3, 21)):
        a, b = normal(batch, n, n), normal(n)
        np.testing.assert_allclose(solve(constant(a), constant(b)).numpy(), np.linalg.solve(a, b), atol=1e-10)
    with pytest.raises(mu.LinAlgError, match=r"batch item \[3\]"):
        solve(constant(normal(4, 20, 20) * np.reshape([1, 1, 1, 0], (4, 1, 1))), constant(normal(20))).numpy()
