import numpy as np
import pytest
from batching import batched
from numpy.testing import assert_allclose

import mushin_py as mu

A = np.arange(6.0).reshape(2, 3) - 2
B = np.arange(12.0).reshape(3, 4) / 4


@batched
def test_axes_in_and_out():
    def f(x, extra, scale):
        assert (x.shape, extra["column"].shape, extra["shared"]) == ((2,), (4,), "text")
        return x[:, None] * extra["column"] * scale, x.sum()

    mapped = mu.vmap(f, in_axes=(-1, {"column": 0, "shared": None}), out_axes=(1, 0))
    outer, sums = yield list(mapped(A, {"column": B, "shared": "text"}, scale=2))
    assert_allclose(outer, 2 * A[:, :, None] * B)
    assert_allclose(sums, A.sum(0))


@batched
def test_nested_maps_see_each_others_examples():
    (product,) = yield [mu.vmap(lambda row: mu.vmap(lambda column: row @ column, 1)(B))(A)]
    assert_allclose(product, A @ B)


def test_the_kind_is_the_functions():
    w = mu.Variable(1.0)
    results = mu.vmap(lambda v, c: (v, c, v.freeze(), c * w, c.unfreeze(), v > 0, w, 2.0))(mu.Variable(A), A)
    assert "".join(type(result).__name__[0] for result in results) == "VCCVVCVC"


@batched
def test_results_that_ignore_the_batch_are_repeated_and_differentiated():
    w = mu.Variable([1.0, 2.0])
    repeated, number = mu.vmap(lambda _: (w * w, 7))(B)
    repeated.backward()
    repeated, number, gradient = yield [repeated, number, w.grad]
    assert (repeated.tolist(), number.tolist(), gradient.tolist()) == ([[1, 4]] * 3, [7] * 3, [6, 12])


@batched
def test_gradients_for_each_example_and_of_the_whole():
    w = mu.Variable(B[:, 0], mu.float64)

    def loss(w, x):
        return (w @ x).square()

    mu.vmap(loss, (None, 0))(w, A).sum().backward()
    each, whole = yield [mu.vmap(mu.grad(loss), (None, 0))(w, A), w.grad]
    assert_allclose(each, 2 * (A @ B[:, 0])[:, None] * A)
    assert_allclose(whole, each.sum(0))


@batched
def test_a_leaf_made_inside_cuts_the_tape():
    x = mu.Variable(A)
    mu.vmap(lambda row: row * mu.Variable(row))(x).backward()
    assert_allclose((yield [x.grad])[0], A)


@batched
def test_each_example_has_its_own_draws_and_keeps_them_for_its_derivative():
    mu.seed(0)
    noise, slope = mu.vmap(mu.vmap(mu.value_and_grad(lambda x: x * mu.rand())))(mu.ones(4, 5))
    noise, slope = yield [noise, slope]
    assert len(np.unique(noise)) == 20
    assert (noise == slope).all()


@batched
def test_empty_batches_and_empty_examples():
    none, sums = yield [mu.vmap(lambda x: x @ B)(A[:0]), mu.vmap(lambda x: x.sum() + 1)(A[:, :0])]
    assert (none.shape, sums.tolist()) == ((0, 4), [1, 1])


def test_the_tape_has_one_node_after_those_of_what_went_in():
    scale = mu.Variable(1.0).exp()
    result = mu.vmap(lambda row: (row * scale).sum())(mu.Variable(A).sin())
    assert [node.name for node in result.tape] == ["exp", "sin", "vmap"]


def test_a_tensor_that_leaks_out_is_refused():
    leaked = []
    mu.vmap(lambda x: leaked.append(x) or x)(A)
    with pytest.raises(mu.MushinError, match="made inside vmap"):
        leaked[0] + 1


def test_backward_inside_is_refused_and_changes_nothing():
    w = mu.Variable(1.0)
    with pytest.raises(mu.MushinError, match="inside vmap"):
        mu.vmap(lambda x: (w * x).backward())(A)
    assert not w.has_grad


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mu.vmap(mu.maximum)(A, B), mu.ShapeError, "different lengths: 2 != 3"),
        (lambda: mu.vmap(abs)(1.0), mu.ShapeError, r"axis 0, which \[\] does not have"),
        (lambda: mu.vmap(abs, out_axes=2)(A), mu.ShapeError, "out_axes names axis 2"),
        (lambda: mu.vmap(abs, None)(A), ValueError, "nothing to map over"),
        (lambda: mu.vmap(abs, (0, 0))(A), TypeError, "in_axes must be a tuple of 1, not a tuple of 2"),
        (lambda: mu.vmap(abs, 0.0)(A), TypeError, "must hold integers"),
        (lambda: mu.vmap(lambda x: x if x.sum() > 0 else -x)(A), mu.MushinError, "test_vmap.py.*inside vmap"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
