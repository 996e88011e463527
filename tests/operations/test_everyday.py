"""What the table's rows leave out of masks, padding, rounding, ranking and counting."""

import numpy as np
import pytest
from batching import batched
from numpy.testing import assert_allclose, assert_array_equal

import mushin_py as mu

ARRAY = np.array([[1, -2, 3], [-4, 5, 6]], np.float32)


def test_a_mask_picks_what_numpy_picks():
    x, mask = mu.Variable(ARRAY), mu.Constant(ARRAY) > 0
    assert_array_equal(x[mask].numpy(), ARRAY[ARRAY > 0])
    assert_array_equal([each.numpy() for each in mask.nonzero()], (ARRAY > 0).nonzero())
    assert_array_equal(x.at[mask].set(0).numpy(), ARRAY.clip(max=0))
    assert_array_equal(mu.grad(lambda x: x[x > 0].sum())(x).numpy(), ARRAY > 0)
    assert x[x > 9].shape == (0,) and x[:0][mask[:0]].shape == (0,)
    row = np.array([True, False, True])
    for key in [np.s_[..., row], np.s_[None, 1, row], np.s_[[False, True], ::-1], np.s_[[0, 1], row]]:
        assert x[key].shape == ARRAY[key].shape
    # A mask on the host has a size that is known while recording.
    assert_array_equal(mu.jit(lambda x: x[:, row])(x).numpy(), ARRAY[:, row])


@pytest.mark.parametrize("transform", [mu.jit, mu.vmap])
@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda x: x[x > 0], "mu.where"),
        (lambda x: x.at[x > 0].set(0), "mu.where"),
        (lambda x: x.nonzero(), "mu.where"),
        (lambda x: mu.bincount(x.astype(mu.int32)), "give it `length`"),
    ],
)
def test_a_size_that_depends_on_elements_is_refused_in_a_trace(transform, function, remedy):
    with pytest.raises(mu.MushinError, match=f"test_everyday.py.*depends on the elements.*{remedy}"):
        transform(function)(mu.Constant(ARRAY))


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@batched
def test_padding_may_be_wider_than_the_tensor_or_negative(mode):
    x = mu.Constant(ARRAY)
    wide, cropped = yield [x.pad([(0, 0), (7, 3)], mode=mode), x.pad([(0, -1), (-1, 1)], mode=mode)]
    assert_array_equal(wide, np.pad(ARRAY, [(0, 0), (7, 3)], mode))
    assert_array_equal(cropped, np.pad(ARRAY[:1, 1:], [(0, 0), (0, 1)], mode))


@batched
def test_rounding_to_decimals_takes_ties_to_even():
    floats, integers = (
        np.array([0.125, -0.375, 250, 350, 3e38], np.float32),
        np.array([15, 25, -15, 26, 2**60 + 1]),
    )
    x = mu.Constant(floats)
    fine, coarse, same, whole = yield [x.round(2), x.round(-2), x.round(400), mu.Constant(integers).round(-1)]
    assert_allclose([fine, coarse], [[0.12, -0.38, 250, 350, 3e38], [0, 0, 200, 400, 3e38]], rtol=1e-7)
    assert_array_equal(same, floats)
    assert whole.tolist() == [round(n, -1) for n in integers.tolist()]


def test_running_products_go_in_order_and_have_derivatives_at_zeros():
    assert mu.Constant([0, 1e30, 1e30]).cumprod().tolist() == [0, 0, 0]
    hessian = mu.hessian(lambda x: x.cumprod().sum())(mu.Variable([0.0, 0, 3]))
    assert hessian.tolist() == [[0, 4, 0], [4, 0, 0], [0, 0, 0]]


@batched
def test_quantiles_at_shares_in_a_tensor_and_searching_beside_nan():
    table, values = np.array([-np.inf, 1, 1, np.inf, np.nan]), np.array([-np.inf, 1, 2, np.inf, np.nan])
    quantiles, left, right = yield [
        mu.Constant(ARRAY).quantile(mu.Constant([0, 0.3, 1]), (0, 1), keepdims=True),
        *[mu.searchsorted(table, values, side) for side in ("left", "right")],
    ]
    assert_allclose(quantiles, np.quantile(ARRAY, [0, 0.3, 1], keepdims=True), rtol=1e-6)
    assert_array_equal([left, right], [table.searchsorted(values, side) for side in ("left", "right")])


def test_bincount_has_as_many_bins_as_it_needs():
    labels = mu.Constant([3, 0, 3])
    assert mu.bincount(labels).tolist() == [1, 0, 0, 2]
    assert mu.bincount(labels, minlength=5).tolist() == [1, 0, 0, 2, 0]
    assert mu.bincount(labels[:0]).shape == (0,)
    with pytest.raises(IndexError, match="bincount has no bin for -3"):
        mu.bincount(mu.Constant([3, 0, -3])).numpy()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("x.pad([(0, 0), (-2, -2)])", mu.ShapeError, "removes more than 3 elements"),
        ("x[:0].pad([(1, 0), (0, 0)], mode='edge')", mu.ShapeError, "needs an element"),
        ("x.pad([(0, 0), (1, 1)], mode='circular')", ValueError, '"wrap", not'),
        ("x.pad([(0, 0), (1, 1)], 2, 'edge')", ValueError, "only for the mode"),
        ("x.roll((1, 2, 3), (0, 1))", mu.ShapeError, "one shift for each axis"),
        ("x.tile(-1)", mu.ShapeError, "negative"),
        ("x.unfold(1, 4, 1)", mu.ShapeError, "it has 3 elements"),
        ("x.unfold(1, 2, 0)", mu.ShapeError, "step 0"),
        ("x.one_hot(3)", mu.DTypeError, "encodes integers"),
        ("x.argmax().one_hot(-1)", mu.ShapeError, "give their number"),
        ("mu.Constant([3]).one_hot(3).numpy()", IndexError, "no class 3 among 3"),
        ("x[:0].median()", mu.ShapeError, "it is empty"),
        ("x.quantile(50)", ValueError, "from 0 to 1"),
        ("mu.searchsorted(x, x.T)", mu.ShapeError, "2 != 3 in the leading axes"),
        ("mu.bincount(x)", mu.DTypeError, "counts integers"),
        ("mu.meshgrid(x, indexing='yx')", ValueError, "indexing is"),
    ],
)
def test_misuse_is_named(call, error, message):
    with pytest.raises(error, match=message):
        eval(call, {"mu": mu, "x": mu.Constant(ARRAY)})
