"""What is an input of each replay, what selects a recording, and what is watched.

Nearly every function here is a product of two vectors, so that the tests share their kernels.
"""

import collections
import dataclasses
import functools
import math
import types
import warnings

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn

X = mu.Constant([1.0, 2.0])
SCALE = mu.Constant([1.0, 1.0])


def vector(number):
    return mu.Constant([float(number)] * 2)


def counted(function):
    """`function` under jit, and a list that gets an entry for each recording."""
    calls = []

    @functools.wraps(function)
    def counting(*arguments, **keywords):
        calls.append(None)
        return function(*arguments, **keywords)

    return mu.jit(counting), calls


class Scale(nn.Module):
    def __init__(self, number):
        self.weight = mu.Variable([float(number)] * 2)
        self.negated = False

    def __call__(self, x):
        return x * self.weight * -1.0 if self.negated else x * self.weight


def test_results_are_the_callers_own():
    tenfold, calls = counted(lambda x: 10 * x)
    results = [tenfold(vector(number)) for number in (1, 2, 3, 4)]
    assert [result.tolist()[0] for result in results] == [10, 20, 30, 40]
    assert len(calls) == 1


def test_floats_and_arithmetic_on_them_are_inputs():
    scaled, calls = counted(lambda x, a, b: x * (1 - a * b / 2) if isinstance(a, float) else None)
    for a, b in [(1.0, 4.0), (0.5, np.float32(2)), (np.float64(-3), 2.0)]:
        assert scaled(X, a, b).tolist() == [1 - a * b / 2, 2 - a * b]
    assert len(calls) == 1


@pytest.mark.parametrize(
    "read",
    [
        math.sqrt,
        np.sqrt,
        round,
        int,
        lambda a: 1.0 if a > 2 else 5.0,
        lambda a: max(a, 2.0),
        lambda a: float(f"{a:.2f}"),
        lambda a: len(str(a)),
        lambda a: {0.25: 7.0}.get(a, 3.0),
        lambda a: divmod(a, 2)[1] + divmod(7, a)[0],
        lambda a: a.is_integer() + 1.0,
        lambda a: np.array([a, 1.0]).sum(),
        lambda a: np.float32(2) * a,
    ],
)
def test_a_float_that_python_reads_selects_a_recording(read):
    scaled = mu.jit(lambda x, a: x * read(a))
    for a in (4.0, 0.25, 9.0, 4.0):
        assert scaled(X, a).tolist() == [read(a), 2 * read(a)]


def test_a_branch_selects_by_its_outcome():
    scaled, calls = counted(lambda x, a: x * a if a > 0 else x * -a)
    assert [scaled(X, a).tolist()[0] for a in (1.0, 2.0, -3.0, -4.0, 5.0)] == [1, 2, 3, 4, 5]
    assert len(calls) == 2


def test_a_read_float_tells_the_zeros_apart_and_nan_from_itself_not():
    signed, calls = counted(lambda x, a: x * math.copysign(1, a))
    assert [signed(X, a).tolist()[0] for a in (0.0, -0.0, math.nan, float("nan"))] == [1, -1, 1, 1]
    assert len(calls) == 3


@pytest.mark.parametrize("numbers", [(0.0, 2.0, 0.0), (2.0, 0.0, 4.0)])
def test_an_error_in_float_arithmetic_is_the_functions_to_catch(numbers):
    def divided(x, a):
        try:
            return x * (1 / a)
        except ZeroDivisionError:
            return x * 0.0

    jitted = mu.jit(divided)
    assert [jitted(X, a).tolist() for a in numbers] == [divided(X, a).tolist() for a in numbers]


def test_returned_numbers_and_containers_follow_the_call():
    Pair = collections.namedtuple("Pair", "tensor rest")
    packed = mu.jit(lambda x, a: Pair(x, {"twice": 2 * a, "list": [None, "text", np.zeros(2)]}))
    first = packed(X, 1.0)
    first.rest["list"][2][:] = 1
    first.rest["list"].clear()
    second = packed(vector(3), 4.0)
    assert second.tensor.tolist() == [3, 3]
    assert type(second.rest["twice"]) is float
    np.testing.assert_equal(second.rest, {"twice": 8.0, "list": [None, "text", np.zeros(2)]})


def test_arrays_are_copied_in_on_each_call():
    product, calls = counted(lambda x, array: x * array)
    array = np.array([1, 2], np.float32)
    first = product(X, array)
    array[:] = 5
    assert (first.tolist(), product(X, array).tolist()) == ([1, 4], [5, 10])
    assert product(X, np.arange(4, dtype=">f4")[::-2]).tolist() == [3, 2]
    assert len(calls) == 1


def test_a_float64_array_keeps_its_digits():
    times = np.array([1.7e9, 1.7e9 + 1])
    since = mu.jit(lambda start, times: times - start)
    assert since(mu.Constant([1.7e9] * 2, mu.float64), times).tolist() == [0, 1]


def test_keywords_and_nested_arguments_are_inputs():
    product, calls = counted(lambda batch, *, by: batch["x"][0] * by[1]["scale"])
    for number in (2, 3):
        result = product({"x": [X, None]}, by=(1, {"scale": vector(number)}))
        assert result.tolist() == [number, 2 * number]
    assert len(calls) == 1


def test_the_order_of_keys_does_not_mix_inputs_up():
    first = mu.jit(lambda pair, **named: (pair["a"], named["a"]))
    first({"a": X, "b": SCALE}, a=X, b=SCALE)
    assert [each.tolist() for each in first({"b": X, "a": SCALE}, b=X, a=SCALE)] == [[1, 1], [1, 1]]


def test_everything_else_selects_a_recording():
    describe, calls = counted(lambda thing: repr(thing))
    things = [1, True, 2, "1", None, (1,), [1], [1, 2], {"a": 1}, {"b": 1}, {1}, {2}, slice(1), slice(2)]
    things += [list(range(300)), list(range(1, 301))]
    assert [describe(thing) for thing in things * 2] == [repr(thing) for thing in things * 2]
    assert len(calls) == len(things)

    describe, calls = counted(lambda x: (type(x), x.shape, x.dtype))
    tensors = [X, X.unfreeze(), mu.zeros(3), mu.zeros(2, dtype=mu.int32), mu.zeros(0, 2)]
    assert [describe(x) for x in tensors * 2] == [(type(x), x.shape, x.dtype) for x in tensors * 2]
    assert len(calls) == len(tensors)


def test_a_changed_set_deque_or_dataclass_is_noticed():
    @dataclasses.dataclass
    class Batch:
        x: mu.Constant

    read = mu.jit(lambda members, frames, batch: (len(members), frames[-1] * batch.x))
    members, frames, batch = {1}, collections.deque([X], 1), Batch(X)
    read(members, frames, batch)
    frames.append(vector(3))
    batch.x = vector(5)
    assert read(members, frames, batch)[1].tolist() == [15, 15]
    members.add(2)
    assert read(members, frames, batch)[0] == 2


@pytest.mark.parametrize("kind", [mu.Constant, mu.Variable, nn.Buffer])
def test_one_tensor_in_two_places_does_not_tie_them(kind):
    a, b = kind([2.0, 2.0]), kind([3.0, 3.0])
    product = mu.jit(lambda x, y: x * y)
    assert [product(*pair).tolist()[0] for pair in [(a, a), (a, b), (b, b)]] == [4, 6, 9]
    times_a = mu.jit(lambda x: x * a)
    assert [times_a(x).tolist()[0] for x in (a, b, a)] == [4, 6, 4]


@pytest.mark.parametrize("kind", [mu.Constant, mu.Variable, nn.Buffer])
@pytest.mark.parametrize("route", ["helper", "attribute", "default", "class"])
def test_an_input_that_is_also_reached_unseen_is_not_mistaken_for_it(kind, route):
    a, b = kind([2.0, 2.0]), kind([3.0, 3.0])
    box = types.SimpleNamespace(a=a)

    class Registry:
        tensor = a

    def helper():
        return a

    times_a = {
        "helper": lambda x: x * helper(),
        "attribute": lambda x: x * box.a,
        "default": lambda x, other=a: x * other,
        "class": lambda x: x * Registry.tensor,
    }[route]
    jitted = mu.jit(times_a)
    assert [jitted(x).tolist()[0] for x in (a, b, a)] == [4, 6, 4]


def test_a_model_that_a_helper_names_too_is_not_mistaken_for_the_argument():
    teacher, student = Scale(2), Scale(3)

    def taught():
        return teacher.weight

    compare = mu.jit(lambda model: model(taught()))
    assert [compare(model).tolist()[0] for model in (teacher, student)] == [4, 6]


def test_a_rebound_global_tensor_is_a_new_input(monkeypatch):
    scaled, calls = counted(lambda x: [x * SCALE for _ in range(1)][0])  # noqa: RUF015
    assert scaled(X).tolist() == [1, 2]
    monkeypatch.setitem(globals(), "SCALE", vector(3))
    assert scaled(X).tolist() == [3, 6]
    assert len(calls) == 1
    monkeypatch.setitem(globals(), "SCALE", 4.0)
    assert scaled(X).tolist() == [4, 8]


def test_a_rebound_closure_records_again():
    factor = None
    scaled = mu.jit(lambda x: x * (factor() if callable(factor) else factor))
    for factor, expected in [(2.0, 2), (3, 3), (lambda: 4.0, 4), (lambda: 5.0, 5), (np.full(2, 6.0), 6)]:  # noqa: B007
        assert scaled(X).tolist()[0] == expected


def test_the_attributes_of_a_model_are_watched():
    model = Scale(2)
    apply, calls = counted(lambda x: model(x))
    apply(X)
    model.weight = mu.Variable([3.0, 3.0])
    assert apply(X).tolist() == [3, 6]
    model = Scale(4)
    assert apply(X).tolist() == [4, 8]
    assert len(calls) == 1
    model.negated = True
    assert apply(X).tolist() == [-4, -8]


def test_a_name_that_a_helper_reads_too_may_be_rebound_freely():
    model = Scale(2)

    def helper(x):
        return model(x)

    apply, calls = counted(lambda x: helper(x) if model else None)
    apply(X)
    model = Scale(3)
    assert (apply(X).tolist(), len(calls)) == ([3, 6], 1)


def test_a_frozen_model_is_an_input_and_stays_as_it_was_frozen():
    model = Scale(2)
    frozen = model.freeze()
    apply, calls = counted(lambda model, x: model(x))
    assert type(apply(frozen, X)) is mu.Constant
    model.weight.assign([3.0, 3.0])
    assert [apply(each, X).tolist()[0] for each in (frozen, model.freeze())] == [2, 3]
    assert len(calls) == 1


def test_methods_bound_methods_models_and_partials():
    class Jitted(Scale):
        @mu.jit
        def apply(self, x):
            return self(x)

    two, three = Jitted(2), Jitted(3)
    call, calls = counted(lambda method, x: method(x))
    forms = [two.apply, mu.jit(two), mu.jit(two.__call__), mu.jit(functools.partial(Scale.__call__, two))]
    assert [form(X).tolist()[0] for form in [*forms, three.apply]] == [2, 2, 2, 2, 3]
    assert [call(model.__call__, X).tolist()[0] for model in (two, three, two)] == [2, 3, 2]
    assert len(calls) == 1
    two.weight = mu.Variable([5.0, 5.0])
    assert [form(X).tolist()[0] for form in forms] == [5] * 4


def test_a_returned_model_is_the_one_that_was_passed():
    same = mu.jit(lambda model: model)
    assert all(same(model) is model for model in (Scale(1), Scale(2)))


def test_the_names_of_a_nested_jitted_function_are_watched():
    factor = 2.0
    inner = mu.jit(lambda x: x * factor)
    outer = mu.jit(lambda x: inner(x))
    assert outer(X).tolist() == [2, 4]
    factor = 3.0
    assert outer(X).tolist() == inner(X).tolist() == [3, 6]


def test_a_function_that_rebinds_what_it_reads_stays_right():
    sign = 1.0

    @mu.jit
    def alternate(x):
        nonlocal sign
        sign = -sign
        return x * sign

    with pytest.warns(RuntimeWarning, match="changes `sign`"):
        assert [alternate(X).tolist()[0] for _ in range(5)] == [-1, 1, -1, 1, -1]


def test_a_function_that_swaps_a_models_tensors_stays_right():
    model = Scale(2)
    model.spare = mu.Variable([3.0, 3.0])

    @mu.jit
    def swap(x):
        model.weight, model.spare = model.spare, model.weight
        return model(x)

    with pytest.warns(RuntimeWarning, match="changes `model.weight`"):
        assert [swap(X).tolist()[0] for _ in range(3)] == [3, 2, 3]


def test_recordings_are_bounded_and_one_warning_gives_the_reason():
    position = 0
    scaled, calls = counted(lambda x: x * position)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for position in range(100):
            assert scaled(X).tolist()[0] == position
    assert ["`position` keeps changing" in str(warning.message) for warning in caught] == [True]
    assert caught[0].filename == __file__
    scaled(X)
    assert len(calls) == 100
    position = 0
    scaled(X)
    assert len(calls) == 101


def test_jit_keeps_the_name_and_refuses_what_is_no_function():
    assert mu.jit(counted).__doc__ == counted.__doc__
    with pytest.raises(TypeError, match="needs a function"):
        mu.jit(3)


@pytest.mark.parametrize(("library", "constructor"), [("pandas", "Series"), ("torch", "tensor")])
def test_another_librarys_array_is_an_input_even_when_changed_in_place(library, constructor):
    column = getattr(pytest.importorskip(library), constructor)([1.0, 2.0])
    product, calls = counted(lambda column: X * column)
    assert product(column).tolist() == [1, 4]
    column[0] = 5.0
    assert product(column).tolist() == [5, 4]
    assert len(calls) == 1
