"""The shape rules: against NumPy on integers, and against integers on symbols."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mushin_py import ShapeError
from mushin_py import _shapes as shapes
from mushin_py._shapes import UNKNOWN, symbol
from mushin_py._shapes.binding import conflict
from mushin_py._shapes.sizes import as_symbol, substitute
from mushin_py._shapes.variadic import ANY_AXES, Axes, at_any_rank, generalize

B, H, T = map(symbol, "BHT")
seeded = settings(derandomize=True, deadline=None, max_examples=300)
small_shapes = st.lists(st.integers(0, 3), max_size=4).map(tuple)
bounds = st.none() | st.integers(-5, 5)
entries = (
    st.integers(-3, 3)
    | st.sampled_from([None, ...])
    | st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1, -3]))
    | st.lists(st.integers(1, 2), max_size=2).map(lambda shape: np.zeros(shape, int))
)
formulas = st.recursive(
    st.sampled_from("BHT") | st.integers(1, 9),
    lambda parts: st.tuples(st.sampled_from(["add", "sub", "mul", "floordiv"]), parts, parts),
    max_leaves=7,
)


def outcome(function, *arguments):
    try:
        result = function(*arguments)
    except (ValueError, IndexError):
        return "refused"
    return getattr(result, "shape", result)


@seeded
@given(small_shapes, small_shapes)
def test_broadcasting_and_products_follow_numpy(a, b):
    assert outcome(shapes.broadcast, a, b) == outcome(np.broadcast_shapes, a, b)
    assert outcome(shapes.matmul, a, b) == outcome(np.matmul, np.zeros(a), np.zeros(b))
    for equation in ("...i,...i->...", "ij,j...", "ii,...i->i...", "ba,ac"):
        expected = outcome(np.einsum, equation, np.zeros(a), np.zeros(b))
        assert outcome(shapes.einsum, equation, a, b) == expected


@seeded
@given(st.lists(st.integers(1, 4), max_size=4).map(tuple), st.lists(entries, max_size=4))
def test_indexing_follows_numpy(shape, key):
    outline = [shapes.Gather(entry.shape) if isinstance(entry, np.ndarray) else entry for entry in key]
    assert outcome(shapes.index, shape, outline) == outcome(np.zeros(shape).__getitem__, tuple(key))


@seeded
@given(small_shapes, st.lists(st.sampled_from([-1, 0, 1, 2, 3, 6]), max_size=3))
def test_reshape_follows_numpy(shape, sizes):
    assert outcome(shapes.reshape, shape, *sizes) == outcome(np.zeros(shape).reshape, sizes)


def evaluate(formula, values):
    if isinstance(formula, tuple):
        name, left, right = formula
        return getattr(operator, name)(evaluate(left, values), evaluate(right, values))
    return values.get(formula, formula)


@settings(seeded, max_examples=600)
@given(formulas, st.tuples(*[st.integers(1, 40)] * 3))
def test_the_normal_form_has_the_value_of_the_formula(formula, numbers):
    try:
        expected = evaluate(formula, dict(zip("BHT", numbers, strict=True)))
    except ZeroDivisionError:
        return
    normal = evaluate(formula, {"B": B, "H": H, "T": T})
    assert substitute(normal, dict(zip(map(as_symbol, (B, H, T)), numbers, strict=True))) == expected


def test_equal_formulas_have_one_form():
    assert (B + T) * (B - T) // (B - T) == T + B
    assert H // 2 // 2 == H // 4
    assert (4 * B * H + 2) // 4 == H * B
    assert str((H + 2 - 3) // 2 + 1) == "(H + 1) // 2"


@pytest.mark.parametrize(
    ("a", "b", "differ"),
    [
        (B, T, True),
        (B, 3, True),
        (H // 2, H, True),
        (H * (T // H), 2 * T, True),
        (2 * (H // 2), H, False),
        ((H + 1) // 2, H // 2, False),
        (H * (T // H), T, False),
        (UNKNOWN, 3, False),
        (symbol("n", rigid=False), T, False),
        (4 * symbol("n", rigid=False), symbol("n", rigid=False), True),
    ],
    ids=str,
)
def test_sizes_differ_only_where_that_is_certain(a, b, differ):
    assert (a != b, b != a, a == b) == (differ, differ, False)


def test_an_unknown_size_may_broadcast():
    assert str(shapes.broadcast((UNKNOWN, UNKNOWN, 1), (3, 1, UNKNOWN))) == "(3, ?, ?)"


def test_leading_axes_pass_through_a_rule():
    batch = Axes("Batch")
    assert at_any_rank(shapes.matmul, [(batch, T, H), (H, 3)], {}) == (batch, T, 3)
    assert at_any_rank(shapes.reduce, [(ANY_AXES, 2, 3)], {"axis": -1}) == (ANY_AXES, 2)
    assert at_any_rank(shapes.reduce, [(ANY_AXES,)], {"axis": 9}) == (ANY_AXES,)
    with pytest.raises(ShapeError, match=r"cannot multiply \[\*Batch, 4\] by \[5, 3\]: 4 != 5"):
        at_any_rank(shapes.matmul, [(batch, 4), (5, 3)], {})


def test_a_generalized_shape_covers_each_of_its_sources():
    every = [shape for rank in range(4) for shape in itertools.product((1, 2), repeat=rank)]
    for a, b in itertools.product(every, repeat=2):
        cover = generalize([a, b])
        assert conflict(cover, a) is None and conflict(cover, b) is None
        assert (cover == a) == (a == b)


@pytest.mark.parametrize(
    ("rule", "arguments", "message"),
    [
        (shapes.matmul, [(32, 784), (128, 10)], "cannot multiply [32, 784] by [128, 10]: 784 != 128"),
        (shapes.create, [2, -1], "cannot make a tensor of shape [2, -1]: -1 is negative"),
        (shapes.unsqueeze, [(1,) * 16, 0], "it has more than 16 axes"),
        (shapes.reduce, [(2, 3), (0, -2)], "an axis is repeated"),
        (shapes.chunk, [(7,), 2], "7 does not divide by 2"),
        (shapes.split, [(7,), 2], "give a list of sizes"),
        (shapes.einsum, ["{0},j->{}", (2,), (2,)], "may hold only letters"),
        (shapes.conv, [(1, 3, 2, 2), (4, 3, 3, 3)], "a window of 3 does not fit in 2"),
        (shapes.attention, [(2, 4), (3, 4), (3, 4), None, True], "is_causal needs causal_offset"),
    ],
)
def test_an_error_gives_the_reason(rule, arguments, message):
    with pytest.raises(ShapeError) as caught:
        rule(*arguments)
    assert message in str(caught.value)
