"""A call that cannot be right fails where it is made, with nothing computed, and says why."""

import re

import numpy as np
import pytest

import mushin_py as mu

NAMES = {
    "mu": mu,
    "np": np,
    "x": mu.zeros(2, 3),
    "v": mu.zeros(2, 3).unfreeze(),
    "whole": mu.zeros(2, 3, dtype=mu.int32),
    "mask": mu.zeros(2, 3, dtype=mu.bool),
}
SHAPE, DTYPE = mu.ShapeError, mu.DTypeError


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (
            "mu.zeros(32, 784) @ mu.zeros(128, 10)",
            SHAPE,
            "cannot multiply [32, 784] by [128, 10]: 784 != 128",
        ),
        ("mu.zeros(2, 2, 3) @ mu.zeros(3, 3, 2)", SHAPE, "2 != 3 in the batch axes"),
        ("x @ 2", SHAPE, "scalar"),
        ("x + x.T", SHAPE, "cannot add [2, 3] and [3, 2]"),
        ("np.ones(2) - x", SHAPE, "cannot subtract [2, 3] from [2]"),
        ("x + [1, 2, 3]", TypeError, "a list is not an operand"),
        ("x == [1, 2, 3]", TypeError, "a list is not an operand"),
        ("x > 1j", DTYPE, "complex"),
        ("x + None", DTYPE, "NoneType"),
        ("x > 0 & x", DTYPE, "parentheses"),
        ("~x", DTYPE, "float32"),
        ("-mask", DTYPE, "use ~"),
        ("whole ** -1", DTYPE, "power -1"),
        ("x.clamp()", TypeError, "`min`, `max` or both"),
        ("x.clamp(min=v)", TypeError, "mu.maximum"),
        ("x.clamp(min=mu.zeros(4, 2, 3))", SHAPE, "[4, 2, 3]"),
        ("x.gelu('fast')", ValueError, "'fast'"),
        ("mu.where(x, x, x)", DTYPE, "condition"),
        ("x.sum(2)", SHAPE, "along axis 2"),
        ("x.sum(0, 1)", TypeError, "one tuple"),
        ("x.sum((1, -1))", SHAPE, "repeated"),
        ("x.max(1)", TypeError, "positional"),
        ("x[:0].argmax(0)", SHAPE, "empty"),
        ("x.softmax(-3)", SHAPE, "along axis -3"),
        ("x.topk(4)", SHAPE, "top 4"),
        ("x.reshape(4, -1)", SHAPE, "do not divide by 4"),
        ("x.reshape(2.0, 3)", TypeError, "float"),
        ("x.assert_shape(2, 4)", SHAPE, "3 != 4"),
        ("x.permute(0, 0)", SHAPE, "each of its 2 axes once"),
        ("x[0].T", SHAPE, "transpose [3]"),
        ("x[0].tril()", SHAPE, "at least 2 axes"),
        ("x.split(2)", SHAPE, "list of sizes"),
        ("x.chunk(2, 1)", SHAPE, "does not divide"),
        ("x.pad([1, 1])", SHAPE, "pair"),
        ("whole.pad([(0, 0), (1, 1)], 0.5)", DTYPE, "cannot pad int32 with a float"),
        ("x.extract_diag(0, -2)", SHAPE, "same axis"),
        ("mu.concat([])", SHAPE, "no tensors"),
        ("mu.concat(x, x)", TypeError, "one list"),
        ("mu.stack([x, x.T])", SHAPE, "[2, 3] and [3, 2]"),
        ("x[2]", IndexError, "index 2 is out of range"),
        ("x[0, 0, 0]", IndexError, "3 indices for 2 axes"),
        ("x[::0]", IndexError, "step of 0"),
        ("x[1.0]", DTYPE, "indices are integers"),
        ("x[True]", DTYPE, "mu.where"),
        ("x.take_along_axis(mask)", DTYPE, "mu.where"),
        ("x[mask.T]", IndexError, "a mask does not fit axis 0: 3 != 2"),
        ("x[:0][mu.arange(1)]", IndexError, "size 0"),
        ("x[[0, 1], [0, 1, 2]]", IndexError, "do not broadcast"),
        ("x.__setitem__(0, 1)", TypeError, "immutable"),
        ("x.take_along_axis(whole[0])", SHAPE, "rank 2 != rank 1"),
        ("mu.scatter_add(x, whole, x.T)", SHAPE, "scatter [3, 2] into [2, 3]"),
        ("mu.gemm(x, x, x, trans_b=True)", SHAPE, "[2, 3] to [2, 2]"),
        ("mu.gemm(x, x.T, alpha=v)", TypeError, "alpha and beta are numbers"),
        ("mu.einsum('ij,ij', x, x.T)", SHAPE, "2 != 3 for 'i'"),
        ("mu.einsum(x, 'ij')", TypeError, "equation first"),
        ("mu.zeros(2**25, 1) + mu.zeros(2**25)", SHAPE, "more than 2**48 elements"),
        ("mu.zeros(2, -1)", SHAPE, "negative"),
        ("mu.zeros(2, mu.float64)", TypeError, "integer"),
        ("mu.full((2,), [1, 2])", DTYPE, "not a list"),
        ("mu.arange(0, 1, 0)", SHAPE, "step"),
        ("mu.arange(0.0, np.inf)", SHAPE, "inf"),
        ("mu.arange(0, 1, 0.5, dtype=mu.int64)", DTYPE, "int64"),
        ("mu.arange(2**31 - 1, 2**31 + 1, dtype=mu.int32)", OverflowError, "int32"),
        ("mu.rand(2, dtype=mu.int32)", DTYPE, "floating"),
        ("mu.randint(3, 3, (2,))", ValueError, "from 3 up to 3"),
        ("mu.randint(0, 2**40, (2,), dtype=mu.int32)", OverflowError, "int32"),
        ("mu.seed(1.5)", TypeError, "float"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_error_names_the_cause(call, error, cause):
    with pytest.raises(error, match=re.escape(cause)):
        eval(call, NAMES)


def test_assert_shape_gives_the_tensor_back():
    assert NAMES["v"].assert_shape(2, 3) is NAMES["v"]


def test_sizes_may_come_as_one_tuple_or_as_numpy_integers():
    x = mu.zeros((2, np.int64(3)))
    assert x.reshape((3, 2)).permute((1, 0)).sum(np.int64(0))[np.int32(1) :].shape == (2,)
    assert all(type(size) is int for size in x.shape)
