"""Python's own state, numbers and objects in and around a body."""

import dataclasses
from functools import partial

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn

XS = mu.Constant([1.0, 2.0, 3.0])
TOTAL = None


class Cell(nn.Module):
    def __init__(self, h):
        self.h = h

    def __call__(self, carry, x):
        self.h = x if self.h is None else self.h + x
        return carry, self.h


@pytest.mark.parametrize("start", [mu.Constant(0.0), 0, None])
@pytest.mark.parametrize("transform", [lambda f: f, mu.jit])
def test_an_attribute_as_state_is_refused_and_put_back(start, transform):
    cell = Cell(start)
    with pytest.raises(mu.MushinError, match=r"`self\.h`.*carry.*nn\.Buffer"):
        transform(lambda xs: mu.scan(cell, None, xs))(XS)
    assert cell.h is start


def test_other_slots_as_state_are_refused_and_put_back():
    total = zero = mu.Constant(0.0)
    state, history = {"h": (zero, zero)}, [zero]

    def closed(x):
        nonlocal total
        total = total + x
        return x

    def in_global(x):
        global TOTAL
        TOTAL = x + (0 if TOTAL is None else TOTAL)
        return x

    def delayed(x):
        last, state["h"] = state["h"][0], (x, x)
        return x + last

    def appended(x):
        history.append(history[-1] + x)
        return x

    for name, f in [("total", closed), ("TOTAL", in_global), ("state", delayed), ("history", appended)]:
        for run in [
            lambda f: mu.scan(lambda c, x: (c, f(x)), None, XS),
            lambda f: mu.while_loop(lambda x: x < 0, f, 1.0),
            lambda f: mu.while_loop(lambda x: f(x) < 0, lambda x: x, 1.0),
            lambda f: mu.cond(True, f, lambda x: x, XS[0]),
        ]:
            with pytest.raises(mu.MushinError, match=f"reads and replaces `{name}"):
                run(f)
            assert total is state["h"][0] is history[-1] is zero and TOTAL is None


def test_caches_and_logs_are_no_state():
    model, calls = nn.Module(), []
    model.last = model.table = None

    def body(carry, x):
        calls.append(x)
        if model.table is None:
            model.table = mu.ones()
        model.last = x * model.table
        return carry + model.last, mu.rand()

    draws = []
    for _ in range(2):
        mu.seed(0)
        last, ys = mu.scan(body, 0.0, XS)
        draws.append([*ys.tolist(), mu.rand().item()])
        assert last.item() == 6
    assert len(calls) == 2 and draws[0] == draws[1]


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("loss", lambda x, rate, loss: lambda: loss.item()),
        ("x", lambda x, rate, loss: lambda: x.numpy()),
        ("rate", lambda x, rate, loss: lambda rate=rate: rate),
        ("args", lambda x, rate, loss: partial(print, x.shape)),
    ],
)
def test_a_callback_may_not_close_over_what_a_replay_changes(name, make):
    step = mu.jit(lambda x, rate: mu.callback(make(x, rate, x.sum())), dynamic_axes=[{0: "n"}, None])
    with pytest.raises(mu.JitError, match=f"uses `{name}.*pass it"):
        step(XS, 0.5)


def test_a_callback_gets_other_leaves_as_they_are():
    seen, thing = [], object()

    def step(x, rate):
        loss = x.sum()
        mu.callback(
            lambda *given: seen.append((*given, XS.shape)), "loss", loss, rate, x.shape[0], 0.1, thing
        )

    for call in (step, *[mu.jit(step, dynamic_axes=[{0: "n"}, None])] * 2):
        call(mu.ones(count := len(seen) + 2), count / 2)
        assert seen[-1] == ("loss", count, count / 2, count, 0.1, thing, (3,))
        assert list(map(type, seen[-1][1:4])) == [np.ndarray, float, int]


@pytest.mark.parametrize("dtype", [mu.float32, mu.float64])
@pytest.mark.parametrize("init", [0, 0.1])
def test_a_number_as_init_takes_the_type_that_the_body_gives(init, dtype):
    def body(carry, x):
        return (carry[0] + x, carry[0], carry[2] + 1), None

    (last, before, count), _ = mu.scan(body, (init, 0, 0), XS.astype(dtype))
    assert (last.dtype, before.dtype, count.dtype) == (dtype, dtype, mu.int64)
    assert last.item() == pytest.approx(6 + init, rel=1e-14 if dtype is mu.float64 else 1e-6)
    assert mu.while_loop(lambda s: s > 3, lambda s: s / 2, 9).item() == 2.25


@pytest.mark.parametrize("transform", [lambda f: f, mu.jit])
def test_an_array_takes_the_type_of_the_other_branch(transform):
    @transform
    def both(array):
        return mu.cond(True, lambda: (array * 2, XS), lambda: (XS, np.zeros(3)))

    first, second = both(np.ones(3))
    assert (first.dtype, second.dtype, first.tolist()) == (mu.float32, mu.float32, [2, 2, 2])


@dataclasses.dataclass
class State:
    h: object


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: mu.scan(lambda c, x: (c, x), State(XS), XS), "NamedTuple or a dict"),
        (lambda: mu.while_loop(lambda s: s, lambda s: s > 0 and s, True), "`&`, `\\|`"),
        (lambda: mu.scan(lambda c, at: (c, [XS, XS][at]), None, mu.arange(2)), r"mu\.stack, and index"),
        (lambda: mu.cond(True, XS, XS), "must be a function, not Constant"),
        (lambda: mu.scan(lambda c, x: (c, x), None, [XS, XS[:2]]), r"mu\.stack\(xs\)"),
        (lambda: mu.scan(lambda c, x: (c, x.exp()), None, [XS, XS]), r"mu\.stack\(xs\)"),
        (lambda: mu.scan(lambda c, x: (c + XS, x), 0.0, XS), "give `init` its final one"),
        (lambda: mu.scan(lambda c, x: (c, np.isclose(x, 1)), 0.0, XS), r"in_bodies\.py:\d+: "),
    ],
)
def test_a_message_gives_the_remedy(misuse, message):
    with pytest.raises((mu.MushinError, TypeError, AttributeError), match=message):
        misuse()


def test_a_branch_may_change_the_containers_that_it_is_given():
    def doubled(state):
        state["h"] = state["h"] * 2
        return state

    state = {"h": XS}
    found = [mu.cond(flag, doubled, lambda state: state, state)["h"].tolist() for flag in (True, False)]
    assert found == [[2, 4, 6], [1, 2, 3]] and state["h"] is XS


def test_a_second_trace_repeats_no_effect_and_a_float_as_init_records_once():
    count, cache, seen, recordings = nn.Buffer(0), {}, [], []

    def body(carry, x):
        cache["last"] = x
        count.assign(count + 1)
        mu.callback(seen.append, x)
        return (carry[0] + x, carry[1] + x), None

    step = mu.jit(lambda start: (recordings.append(None), mu.scan(body, (start, 0), XS)[0][0])[1])
    assert [step(1.0).item(), step(2.0).item()] == [7, 8]
    assert (count.item(), seen, len(recordings)) == (6, [1, 2, 3] * 2, 1)


def test_a_callback_may_be_a_method_of_a_model_that_holds_traced_tensors():
    seen = []

    class Logged(nn.Module):
        def __call__(self, x):
            self.last = x * 2
            mu.callback(self.log, self.last)

        def log(self, value):
            seen.append(value.tolist())

    mu.jit(Logged())(XS)
    assert seen == [[2, 4, 6]]
