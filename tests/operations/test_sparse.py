"""Sparse matrices against the dense ones that they stand for."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from batching import batched

import mushin_py as mu
from mushin_py import nn, optim
from mushin_py._check.program import check
from mushin_py.sparse import from_indices, from_scipy

random = np.random.default_rng(0)
# Unsorted, with duplicates, an empty first and last row, and a second row of several blocks.
ROWS, COLUMNS = np.maximum(random.integers(-30, 5, 900), 0) % 4 + 1, random.integers(7, size=900)
VALUES = random.integers(-3, 4, 900).astype(np.float32)
MATRIX = from_indices((ROWS, COLUMNS), VALUES, (6, 7))


def dense(values=VALUES, rows=ROWS, columns=COLUMNS):
    result = np.zeros((6, 7))
    np.add.at(result, (rows, columns), values)
    return result


def whole(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("rest", [(), (1,), (5,), (64,), (83,), (0,)])
@batched
def test_products_on_either_side(rest):
    x, y = whole(7, *rest), whole(*rest, 6)
    found = yield [MATRIX @ mu.Constant(x), mu.Constant(y) @ MATRIX, MATRIX.T @ y.T, x.T @ MATRIX.T]
    for result, expected in zip(
        found, [dense() @ x, y @ dense(), dense().T @ y.T, x.T @ dense().T], strict=True
    ):
        np.testing.assert_array_equal(result, expected.astype(np.float32), strict=True)


@batched
def test_batches_views_and_other_types():
    x, y = whole(2, 3, 7, 5), whole(2, 3, 6)
    halves = MATRIX.with_values(mu.Constant(VALUES, mu.bfloat16)) @ mu.Constant(x[0, 0], mu.bfloat16)
    precise = MATRIX @ mu.Constant(x[0, 0].astype(float) + 2**-30, mu.float64)
    assert (halves.dtype, precise.dtype) == (mu.bfloat16, mu.float64)
    integers = MATRIX @ mu.Constant(x[0, 0], mu.int32)[::-1]
    found = yield [
        MATRIX @ mu.Constant(x),
        mu.Constant(y) @ MATRIX,
        integers,
        MATRIX.to_dense(),
        precise,
        halves,
    ]
    once = dense() @ x[0, 0]
    expected = [
        dense() @ x,
        y @ dense(),
        dense() @ x[0, 0, ::-1],
        dense(),
        once + dense().sum(1)[:, None] / 2**30,
    ]
    for result, wanted in zip(found, [*expected, once.astype(mu.bfloat16.numpy)], strict=True):
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (3, 0), (0, 0)])
def test_a_matrix_without_entries(shape):
    matrix, x = from_indices([[], []], mu.Variable([]), shape), mu.Variable(np.ones((shape[1], 2)))
    (product := matrix @ x).sum().backward()
    assert product.tolist() == np.zeros((shape[0], 2)).tolist() and not x.grad.numpy().any()
    assert matrix.to_dense().tolist() == np.zeros(shape).tolist() and matrix.to_scipy().shape == shape


def test_only_stored_entries_meet_nan_and_inf():
    matrix = from_indices([[0, 1, 2], [0, 1, 2]], [2, 0, 1], (4, 4))
    x = np.array([1, np.inf, -np.inf, np.nan], np.float32)
    np.testing.assert_array_equal((matrix @ x).numpy(), [2, np.nan, -np.inf, 0])


def test_a_long_row_keeps_its_precision():
    count = 2**18
    matrix = from_indices((np.zeros(count, int), np.arange(count)), 0.1, (1, count))
    # One running sum would be off by 3e-3.
    assert (matrix @ np.ones(count)).item() == pytest.approx(0.1 * count, rel=5e-5)


@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, scipy.sparse.coo_matrix])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
def test_every_format_of_scipy_goes_there_and_back(kind, layout):
    given = kind((VALUES.astype(float) + 2**-30, (ROWS, COLUMNS)), shape=(6, 7)).asformat(layout)
    back = from_scipy(given, mu.float64).to_scipy()
    assert back.format == "csr" and back.has_canonical_format and from_scipy(given).dtype is mu.float32
    np.testing.assert_array_equal(back.toarray(), given.toarray())


def test_indices_of_any_integer_type_and_values_of_any_real_one():
    indices = np.array([ROWS, COLUMNS])
    for given in (
        indices.astype(np.uint8),
        indices.astype(np.uint64),
        mu.Constant(indices),
        indices.tolist(),
    ):
        matrix = from_indices(given, VALUES > 0, [np.int64(6), 7])
        assert (matrix.shape, matrix.nnz, matrix.dtype) == ((6, 7), 900, mu.float32)
        assert (matrix.rows.tolist(), matrix.T.rows.tolist()) == (ROWS.tolist(), COLUMNS.tolist())
        np.testing.assert_array_equal(matrix.to_scipy().toarray(), dense(VALUES > 0))


def test_scipy_is_not_imported():
    code = "import sys, mushin_py as mu; mu.sparse.from_indices([[0], [0]], 1, (1, 1)).T @ mu.ones(1)"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'scipy' not in sys.modules"], check=True)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda: from_indices([[2], [0]], [1], (2, 3)),
            IndexError,
            "row 2 is out of range for a matrix of 2",
        ),
        (lambda: from_indices([[0], [-1]], [1], (2, 3)), IndexError, "column -1 is out of range"),
        (lambda: from_indices([[2**32], [0]], [1], (2, 3)), IndexError, "row 4294967296"),
        (lambda: from_indices([[0.0], [1]], [1], (2, 3)), mu.DTypeError, "must be integers"),
        (lambda: from_indices(np.zeros((3, 2), int), 1, (2, 3)), mu.ShapeError, r"\[2, entries\]"),
        (lambda: from_indices([[0, 1], [1]], 1, (2, 3)), mu.ShapeError, "2 != 1"),
        (lambda: from_indices([[0], [1]], [1, 2], (2, 3)), mu.ShapeError, "2 != 1"),
        (lambda: from_indices([[0], [1]], 1, (2, 3, 4)), mu.ShapeError, "rank 3 != rank 2"),
        (lambda: from_indices([[0], [1]], 1, (2, -3)), mu.ShapeError, "negative"),
        (lambda: from_indices([[0], [1]], [1j], (2, 3)), mu.DTypeError, "imaginary"),
        (lambda: from_indices([[0], [1]], 1, (2, 3), mu.complex64), mu.DTypeError, "real floating"),
        (lambda: from_indices([[0], [1]], 1, (2, 3), mu.int32), mu.DTypeError, "floating"),
        (lambda: from_scipy(np.eye(2)), TypeError, "not a ndarray"),
        (lambda: from_scipy(scipy.sparse.coo_array(np.ones(3))), mu.ShapeError, "rank 1"),
        (lambda: MATRIX @ np.ones(7, complex), mu.DTypeError, "imaginary"),
        (lambda: MATRIX @ mu.ones(6, 2), mu.ShapeError, r"\[6, 7\] by \[6, 2\]: 7 != 6"),
        (lambda: mu.ones(7) @ MATRIX, mu.ShapeError, "7 != 6"),
        (lambda: MATRIX @ 2, mu.ShapeError, "scalar"),
        (lambda: MATRIX @ MATRIX.T, TypeError, "two sparse"),
        (lambda: MATRIX.with_values(mu.ones(3)), mu.ShapeError, "3 != 900"),
        (lambda: mu.sparse.SparseMatrix(np.eye(2)), TypeError, "from_indices"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_gradients_of_both_operands():
    values, x, seed = mu.Variable(VALUES), mu.Variable(whole(7, 83)), whole(6, 83)
    assert isinstance(MATRIX @ x.freeze(), mu.Constant)
    (MATRIX.with_values(values) @ x).backward(seed)
    np.testing.assert_array_equal(values.grad, (seed @ x.numpy().T)[ROWS, COLUMNS])
    np.testing.assert_array_equal(x.grad, dense().T @ seed)


@batched
def test_forward_mode_and_second_derivatives_are_those_of_the_dense_product():
    small = from_indices((ROWS[:20], COLUMNS[:20]), VALUES[:20], (6, 7))
    places = mu.Constant(np.eye(42)[ROWS[:20] * 7 + COLUMNS[:20]])
    point, along = (
        (small.values, mu.Constant(whole(7, 2))),
        (mu.Constant(whole(20)), mu.Constant(whole(2, 7).T)),
    )

    def derivatives(matrix_of):
        def loss(both):
            return (matrix_of(both[0]) @ both[1]).square().sum()

        def slope(both):
            return sum((part * weight).sum() for part, weight in zip(mu.grad(loss)(both), along, strict=True))

        return [mu.jvp(loss, (point,), (along,))[1], *mu.hvp(loss, point, along), *mu.grad(slope)(point)]

    found = yield derivatives(small.with_values) + derivatives(lambda values: (values @ places).reshape(6, 7))
    for result, expected in zip(found[:5], found[5:], strict=True):
        np.testing.assert_array_equal(result, expected)


@batched
def test_vmap_over_the_operand_the_values_and_the_indices():
    x, values = whole(3, 7, 5), whole(3, 900)
    rows = np.array([ROWS, ROWS[::-1], 5 - ROWS])
    found = yield [
        mu.vmap(lambda x: MATRIX @ x)(mu.Constant(x)),
        mu.vmap(lambda v, x: MATRIX.with_values(v) @ x)(mu.Constant(values), mu.Constant(x)),
        mu.vmap(lambda x: mu.grad(lambda v: (MATRIX.with_values(v) @ x).sum())(MATRIX.values))(
            mu.Constant(x)
        ),
        mu.vmap(lambda r: from_indices((r, COLUMNS), VALUES, (6, 7)) @ x[0])(mu.Constant(rows)),
    ]
    expected = [dense() @ x, [dense(v) for v in values] @ x, x.sum(2)[:, COLUMNS]]
    for result, wanted in zip(found, [*expected, [dense(rows=r) for r in rows] @ x[0]], strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_jit_sees_each_new_matrix():
    x, matrix = whole(7, 5), MATRIX
    given, closed = mu.jit(lambda matrix, x: matrix @ x), mu.jit(lambda x: matrix @ x)
    built = mu.jit(lambda rows, x: from_indices((rows, COLUMNS), VALUES, (6, 7)) @ x)
    for turn in range(5):
        rows = (ROWS + turn) % 6
        matrix = from_indices((rows, COLUMNS), VALUES, (6, 7))
        for result in (given(matrix, x), closed(x), built(rows, x)):
            np.testing.assert_array_equal(result, dense(rows=rows) @ x)
    with pytest.raises(IndexError, match="row 4000000 is out of range"):
        built(ROWS * 10**6, x).numpy()


class Layer(nn.Module):
    def __init__(self):
        self.matrix = MATRIX.with_values(mu.Variable(VALUES))

    def __call__(self, x):
        return self.matrix @ x


def test_a_module_trains_saves_and_copies_its_matrix():
    model, x = Layer(), whole(7, 5)
    assert list(model.state_dict()) == ["matrix.values"]
    sgd = optim.SGD(model.parameters(), lr=1)

    @mu.jit
    def step(x):
        sgd.zero_grad()
        model(x).sum().backward()
        sgd.step()

    for _ in range(4):
        step(x)
    expected = dense(VALUES - 4 * x.sum(1)[COLUMNS]) @ x
    for twin in (model, model.freeze(), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin(x), expected)
    assert isinstance(model.freeze()(x), mu.Constant)
    np.testing.assert_array_equal(nn.functional_call(model, {"matrix.values": MATRIX.values}, x), dense() @ x)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("from_indices(other.edges, other.weights, (3, 4)) @ mu.ones(5, 2)", "[3, 4] by [5, 2]: 4 != 5"),
        ("mu.ones(4) @ from_indices([[0], [1]], [2.0], (3, 4)).T @ mu.ones(7)", "3 != 7"),
        ("np.ones(2) @ from_indices(np.zeros((2, 9), int), 1.0, (3, 4))", "2 != 3"),
        ("from_indices(np.zeros((2, 9), int), mu.ones(8), (3, 4))", "8 != 9"),
        ("from_scipy(other.graph).with_values(mu.ones(9)) @ mu.ones(5, 2) @ mu.ones(3)", "2 != 3"),
        ("from_indices(other.edges, 1, (3, 4)).to_dense() @ mu.ones(3)", "4 != 3"),
    ],
)
def test_the_checker_follows_the_shape(code, words):
    prelude = (
        "import other, numpy as np, mushin_py as mu; from mushin_py.sparse import from_indices, from_scipy"
    )
    (finding,) = check("program.py", f"{prelude}\n{code}").findings
    assert words in finding.message
