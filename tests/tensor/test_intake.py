"""Data on its way in and out, and the types that it gets."""

import collections
import decimal

import numpy as np
import pytest

import mushin_py as mu

GRID = np.arange(24).reshape(4, 6)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, mu.float32),
        (2**62 + 1, mu.int64),
        (True, mu.bool),
        (np.float64(1.5), mu.float32),
        (np.float16(1.5), mu.float32),
        ([], mu.float32),
        ([[1, 2.5], (3, 4)], mu.float32),
        ([np.array(np.inf), 2**63], mu.float32),
        (range(3), mu.int64),
        (collections.deque([1, 2]), mu.int64),
        (GRID / 2, mu.float32),
        (GRID.T, mu.int64),
        (GRID[::-1, 1::2], mu.int64),
        (np.broadcast_to(GRID[0], (3, 6)), mu.int64),
        (read_only(GRID), mu.int64),
        (GRID.astype(">f4"), mu.float32),
        (GRID.astype(">i4"), mu.int32),
        (GRID.astype(np.float16), mu.float32),
        (GRID > 5, mu.bool),
        (np.array([0, 255], np.uint8), mu.int32),
        (np.array([-(2**15)], np.int16), mu.int32),
        (np.array([2**32 - 1], np.uint32), mu.int64),
        (np.array([2**63 - 1], np.uint64), mu.int64),
        (np.array([True, 2.5], object), mu.float32),
        (np.array([True, 2], object), mu.int64),
        (np.ma.array([1, 2]), mu.int64),
    ],
    ids=lambda value: getattr(value, "name", type(value).__name__),
)
def test_data_keeps_its_elements(data, dtype):
    expected = np.asarray(data).astype(dtype.numpy)
    np.testing.assert_array_equal(mu.Constant(data).numpy(), expected, strict=True)
    assert mu.Variable(data).dtype is mu.float32


def test_dlpack_goes_both_ways():
    tensor = mu.Constant(OnlyDLPack(GRID.T))
    np.testing.assert_array_equal(np.from_dlpack(tensor), GRID.T, strict=True)


def test_any_byte_but_zero_is_true():
    # The masks of Pillow hold 255.
    mask = np.array([0, 1, 2, 255], np.uint8).view(bool)
    for count in (lambda mask: mu.Constant(mask).sum(), mu.jit(lambda mask: mask.sum())):
        assert count(mask).item() == 3
    assert (~mu.Constant(mask)).tolist() == [True, False, False, False]


def test_pytorch_tensors_are_copied():
    torch = pytest.importorskip("torch")
    given = torch.tensor(GRID).half().T
    tensor = mu.Constant(given)
    given += 1
    assert torch.from_dlpack(tensor).tolist() == GRID.T.tolist()


def test_pandas_columns_and_tables():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame(
        {"a": [1, 2], "b": [0.5, 1.5], "c": [True, False], "d": ["x", "y"]}, index=[7, 3]
    )
    assert mu.Constant(table["a"]).tolist() == [1, 2]
    assert mu.Constant(table[["a", "b", "c"]]).tolist() == [[1, 0.5, 1], [2, 1.5, 0]]
    assert mu.Constant(table["a"].astype("Int64")).dtype is mu.int64
    assert type(table["b"] * mu.Variable([1, 2])) is mu.Variable
    with pytest.raises(mu.DTypeError, match="strings"):
        mu.Constant(table)


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        ([[1, 2], [3]], mu.ShapeError, "ragged"),
        ([1, [2]], mu.ShapeError, "ragged"),
        ("12", mu.DTypeError, "strings"),
        ([1, "2"], mu.DTypeError, "strings"),
        (np.array([1, "2"], object), mu.DTypeError, "strings"),
        (np.array(["2020-01-01"], "datetime64[D]"), mu.DTypeError, "dates"),
        (np.timedelta64(1, "s"), mu.DTypeError, "durations"),
        (np.zeros(2, [("a", "f4")]), mu.DTypeError, "cannot make a tensor"),
        (None, mu.DTypeError, "NoneType"),
        ([1.0, None], mu.DTypeError, "NoneType"),
        ({1, 2}, mu.DTypeError, "set"),
        ([decimal.Decimal(1)], mu.DTypeError, "Decimal"),
        (np.ma.array([1, 2], mask=[0, 1]), mu.DTypeError, "masked"),
        (np.zeros((1,) * 17), mu.ShapeError, "more than 16 axes"),
        (2**63, OverflowError, "int64"),
        ([1, 2**63 + 1], OverflowError, "int64"),
        ([1, 2**70], OverflowError, "int64"),
        (np.array([2**63], np.uint64), OverflowError, "int64"),
    ],
)
def test_bad_data_is_refused_by_name(data, error, cause):
    with pytest.raises(error, match=cause):
        mu.Constant(data)


@pytest.mark.parametrize("number", [2**31, -(2**31) - 1, np.nan, np.inf])
def test_a_number_that_does_not_fit_never_wraps(number):
    for attempt in (
        lambda: mu.Constant(number, dtype=mu.int32),
        lambda: mu.Constant([0, number], dtype=mu.int32),
        lambda: mu.full((2,), number, dtype=mu.int32),
    ):
        with pytest.raises(OverflowError, match="does not fit in int32"):
            attempt()


def test_an_operand_that_does_not_fit_never_wraps():
    with pytest.raises(OverflowError, match="2147483648 does not fit in int32"):
        mu.ones(2, dtype=mu.int32) + 2**31


def test_no_array_shares_memory_with_a_tensor():
    array = np.ones(3, np.float32)
    tensor, pending = mu.Constant(array), mu.zeros(3) + array
    array[:] = 5
    tensor.numpy()[:] = 6
    np.asarray(tensor)[:] = 7
    assert tensor.tolist() == pending.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="copy"):
        np.asarray(tensor, copy=False)


def test_nor_does_an_index_an_assigned_value_or_a_cotangent():
    rows, numbers, w = np.array([1, 0]), np.array([2, 3], np.float32), mu.Variable([0, 0])
    w.assign(numbers)
    (picked := w[rows]).backward(numbers)
    rows[:] = numbers[:] = 0
    assert (w.tolist(), picked.tolist(), w.grad.tolist()) == ([2, 3], [3, 2], [3, 2])


def test_a_tensor_keeps_its_type_in_a_constructor():
    wide = mu.Variable([0.1], dtype=mu.float64)
    assert (mu.Constant(wide).dtype, mu.Variable(wide).dtype) == (mu.float64, mu.float64)
    assert mu.Constant(wide).item() == 0.1
    assert mu.Variable(wide * 2).is_leaf
    assert mu.Constant(wide, dtype=mu.int32).dtype is mu.int32
    assert mu.Constant([1], dtype=np.float64).dtype is mu.float64
    with pytest.raises(mu.DTypeError, match="a Variable needs a floating type"):
        mu.Variable([1], dtype=mu.int64)
    with pytest.raises(mu.DTypeError, match="not an element type"):
        mu.zeros(2, dtype=np.int16)


def typed(dtype):
    return mu.ones(2, dtype=dtype)


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        (mu.float32, typed(mu.float64), mu.float64),
        (mu.float32, typed(mu.int64), mu.float32),
        (mu.float32, np.ones(2), mu.float32),
        (mu.float32, np.float64(1), mu.float32),
        (mu.float64, np.ones(2, np.float32), mu.float64),
        (mu.int32, typed(mu.int64), mu.int64),
        (mu.int32, typed(mu.bool), mu.int32),
        (mu.int32, 1, mu.int32),
        (mu.int32, np.ones(2, np.int64), mu.int64),
        (mu.int64, 0.5, mu.float32),
        (mu.int64, np.ones(2), mu.float32),
        (mu.bool, 1, mu.int64),
        (mu.bool, True, mu.bool),
    ],
    ids=lambda value: getattr(value, "name", type(value).__name__),
)
def test_promotion_is_the_same_on_either_side(dtype, other, expected):
    x = typed(dtype)
    for result in (x * other, other * x, mu.maximum(other, x), mu.where(x > 0, other, x)):
        assert (type(result), result.dtype) == (mu.Constant, expected)
    assert (other / x).dtype is (expected if expected.is_floating else mu.float32)


def test_an_array_beside_float64_never_passes_through_float32():
    seconds = 1.7e9 + np.arange(3)
    start = mu.Constant(1.7e9, dtype=mu.float64)
    assert (start - seconds).tolist() == (start - seconds.astype(np.int64)).tolist() == [0, -1, -2]


def test_a_gradient_has_the_type_of_its_leaf():
    narrow, wide = mu.Variable([3.0]), mu.Variable([5.0], dtype=mu.float64)
    (narrow * wide).backward()
    assert (narrow.grad.dtype, narrow.grad.item(), wide.grad.dtype) == (mu.float32, 5, mu.float64)


@pytest.mark.parametrize(
    "function",
    [
        lambda wide, whole, x: x - wide,
        lambda wide, whole, x: x.astype(mu.float64) - wide,
        lambda wide, whole, x: x * (wide - 1.7e9),
        lambda wide, whole, x: x * (wide - wide.mean()).T[0, 0],
        lambda wide, whole, x: x.astype(mu.float64) * (whole / 3),
        lambda wide, whole, x: mu.Constant(wide),
        lambda wide, whole, x: mu.maximum(wide, 0),
        lambda wide, whole, x: x[whole],
        lambda wide, whole, x: x * np.sqrt(np.array([1.7e9 + 8]) - wide),
    ],
)
def test_an_array_means_the_same_under_jit(function):
    arguments = (1.7e9 + np.arange(8.0).reshape(2, 2, 2), np.array([1, 0]), mu.Constant([2.0, 3.0]))
    np.testing.assert_allclose(
        mu.jit(function)(*arguments).numpy(), function(*arguments).numpy(), rtol=1e-15, strict=True
    )


def test_numpy_cannot_compute_on_an_argument_under_jit():
    for function in (np.arctan, np.mean):
        with pytest.raises(mu.JitError, match=r"test_intake\.py"):
            mu.jit(lambda array, function=function: function(array))(GRID)


def test_numpy_functions_read_a_constant():
    x = mu.Constant(GRID)
    assert (np.mean(x), np.sum(x > 20), np.concatenate([x, x]).shape) == (11.5, 3, (8, 6))
    with pytest.raises(TypeError):
        np.sum(mu.Variable(GRID))


def test_python_reads_a_tensor():
    x, one = mu.Constant([[1.5, 2], [3, 4]]), mu.Constant([2.5])
    assert (len(x), x.ndim, x.size) == (2, 2, 4)
    assert [row.tolist() for row in x] == x.tolist() == [[1.5, 2], [3, 4]]
    assert (float(one), int(one), bool(one), f"{one:.2f}") == (2.5, 2, True, "2.50")
    assert "abc"[mu.Constant(1)] == "b"
    assert np.arange(5)[mu.Constant([3])].shape == (1,)
    with pytest.raises(mu.ShapeError, match="`any` or `all`"):
        bool(x)
    with pytest.raises(mu.ShapeError, match=r"\[2, 2\] as one number"):
        x.item()
    for attempt in (len, iter):
        with pytest.raises(TypeError, match="no axes"):
            attempt(mu.zeros())


def test_repr_shows_the_kind_the_elements_and_the_type():
    assert repr(mu.Variable([[1, 2], [3, 4]])) == "Variable([[1., 2.],\n          [3., 4.]], dtype=float32)"
    assert repr(mu.zeros(0, 3, dtype=mu.int32)) == "Constant([], shape=(0, 3), dtype=int32)"
    assert repr(mu.Constant(np.arange(5000))).endswith("4999], shape=(5000,), dtype=int64)")
    seen = []
    mu.vmap(lambda row: seen.append(repr(row)) or row)(mu.ones(2, 3))
    assert seen == ["Constant(<no elements yet>, shape=(3,), dtype=float32)"]
