"""A jitted function gives what the plain one gives, or says that it cannot."""

import argparse
import cProfile
import dataclasses
import functools
import inspect
import logging
import pstats
import sys
import threading
import time

import numpy as np
import pytest
from programs import EFFECTS, SETTINGS, World, X

import mushin_py as mu
from mushin_py import nn, optim
from mushin_py._jit import notices, steady

pytestmark = pytest.mark.filterwarnings("error")


def next_line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}: "


@pytest.mark.parametrize("name", SETTINGS)
def test_a_changed_setting_is_seen_on_every_route(name, monkeypatch):
    start, read, change = SETTINGS[name]
    world = World(
        f"{start}\nruns = []\nf = jit(lambda x: runs.append(None) or x * {read})", mu.jit, monkeypatch
    )
    # Many like calls lead to the quickest route, and single ones stay on the slowest.
    for v, calls in [(2.0, 6), (3.0, 9), (4.0, 1), (5.0, 1), (2.0, 2)]:
        if world.names["runs"]:
            world.run(change, v=v)
        before = len(world.names["runs"])
        assert [world.value("f(X)") for _ in range(calls)] == [[v, 2 * v]] * calls
        assert len(world.names["runs"]) <= before + 1 + (name == "array in NumPy")


FED = [
    "global of a helper",
    "closure",
    "namespace",
    "replaced namespace",
    "module",
    "class",
    "property",
    "slots",
]
FED += ["dataclass", "nested", "array", "replaced array", "tensor", "array of a Module", "float of a Module"]


@pytest.mark.parametrize("name", FED)
def test_what_keeps_changing_becomes_an_input(name, monkeypatch):
    start, read, change = SETTINGS[name]
    world = World(
        f"{start}\nruns = []\nf = jit(lambda x: runs.append(None) or x * {read})", mu.jit, monkeypatch
    )
    for v in map(float, range(12)):
        world.run(change, v=v)
        assert world.value("f(X)") == [v, 2 * v]
        assert type(eval(read, world.names)) in (float, np.ndarray, mu.Constant)
    assert len(world.names["runs"]) == (1 if name == "tensor" else 2)


def test_an_array_that_the_function_needs_as_such_does_not_become_an_input():
    state = argparse.Namespace()
    asks = mu.jit(lambda x: x * (state.batch if isinstance(state.batch, np.ndarray) else 0.0))
    gives = mu.jit(lambda: state.batch * 2)
    for number in range(4):
        state.batch = np.full(2, number, np.float32)
        assert asks(X).tolist() == [number, 2 * number]
        np.testing.assert_array_equal(result := gives(), 2 * state.batch)
        assert type(result) is np.ndarray


def test_state_in_an_attribute_that_starts_as_none_is_refused():
    state = argparse.Namespace(total=None)

    @mu.jit
    def add(x):
        state.total = x * X if state.total is None else state.total * x

    add(X)
    with pytest.raises(mu.JitError, match=r"stores one in `state\.total`"):
        add(X)


def test_a_replaced_batch_and_rate_take_the_quickest_route(monkeypatch):
    state, replays, replay = argparse.Namespace(), [], steady.Steady.replay
    monkeypatch.setattr(steady.Steady, "replay", lambda *given: replays.append(replay(*given)) or replays[-1])
    scaled = mu.jit(lambda: mu.Constant(state.batch[0]) * state.rate)
    for state.rate in map(float, range(12)):
        state.batch = (np.full(2, state.rate, np.float32), np.zeros(1))
        assert (result := scaled()).tolist() == [state.rate**2] * 2
    assert result is replays[-1]


@pytest.mark.parametrize("name", EFFECTS)
def test_what_a_replay_cannot_repeat_is_right_and_warns_once(name, monkeypatch):
    start, read, warning = EFFECTS[name]
    source = f"{start}\nf = jit(lambda x: x * {read})"
    plain = World(source, lambda function: function, monkeypatch)
    expected = [plain.value("f(X)") for _ in range(4)]
    world = World(source, mu.jit, monkeypatch)
    with pytest.warns(RuntimeWarning) as caught:
        assert [world.value("f(X)") for _ in range(4)] == expected
    (message,) = [str(each.message) for each in caught]
    assert warning in message and message.startswith("<program>:") and "outside" in message


@pytest.mark.parametrize("read", [time.time, time.perf_counter_ns, np.random.default_rng])
def test_the_clock_and_entropy_are_named_by_their_line(read):
    line = next_line()
    stamped = mu.jit(lambda x: (x, read()))
    with pytest.warns(RuntimeWarning, match="the clock|random numbers") as caught:
        assert len({stamped(X)[1] for _ in range(3)}) == 3
    assert [(str(each.message)[: len(line)], each.filename) for each in caught] == [(line, __file__)]


def test_adding_to_a_list_warns_at_the_first_replay():
    seen = []
    line = next_line()
    logged = mu.jit(lambda x: seen.append(x.shape))
    logged(X)
    with pytest.warns(RuntimeWarning, match="adds to `seen` only as it is recorded") as caught:
        logged(X), logged(X)
    assert [str(each.message)[: len(line)] for each in caught] == [line]


def test_code_that_is_right_to_replay_is_replayed_in_silence(capsys):
    class Model:
        def __init__(self):
            self.cache, self.noise, self.epoch, self.history = {}, None, 0, []
            self.config, self.data = {"scale": 2.0, "step": 0}, np.zeros((2, 3))
            self.loader, self.seen, self.busy = iter([1.0, 5.0]), [], False

        @mu.jit
        def step(self, x):
            print("recording")
            logging.getLogger(__name__).warning("recording")
            if self.noise is None:
                self.noise = next(self.loader) + 0 * np.random.rand()
            if x.shape not in self.cache:
                self.cache[x.shape] = np.random.default_rng(0).integers(1, 2)
            self.busy = True
            self.last = x * (self.config["scale"] * self.noise * self.cache[x.shape] * len(self.data))
            self.busy = False
            mu.callback(self.seen.append, x)
            return self.last

    model = Model()
    for model.epoch in range(9):
        model.config["step"], model.data[0] = model.epoch, model.epoch
        model.history.append(model.step(X).tolist())
    assert (model.history, len(model.seen)) == ([[4, 8]] * 9, 9)
    assert capsys.readouterr().out == "recording\n" * 2


def test_a_cache_may_be_filled_for_one_shape_after_another_and_emptied():
    cache = {}
    size = mu.jit(lambda x: cache.setdefault(x.shape, len(x)))
    for _ in range(3):
        assert [size(np.zeros(length)) for length in (1, 2, 3, 3)] == [1, 2, 3, 3]
        assert [size(np.zeros(length)) for length in (1, 2)] == [1, 2]
        cache.clear()


class Scale(nn.Module):
    def __init__(self):
        self.weight = mu.Variable([1.0, 1.0])

    def __call__(self, x):
        return x * self.weight


class Batch:
    def __init__(self, x):
        self.x = x


@pytest.mark.parametrize("kind", [mu.Constant, np.float32])
def test_trainers_follow_their_own_batches_models_optimizers_and_losses(kind):
    def run(jit):
        runs = []

        class Trainer:
            def __init__(self):
                self.loss = mu.Tensor.sum
                self.renew()

            def renew(self):
                self.model = Scale()
                self.optimizer = optim.SGD(self.model.parameters(), lr=0.5)

            @jit
            def step(self):
                runs.append(None)
                self.optimizer.zero_grad()
                self.loss(self.model(self.batch.x)).backward()
                self.optimizer.step()

        trainers, weights = [Trainer(), Trainer()], []
        for number in range(24):
            trainer = trainers[number // 4 % 2]
            trainer.batch = Batch(kind([float(number), 1.0]))
            if number == 10:
                trainer.renew()
            if number == 18:
                trainer.loss = lambda y: -y.sum()
            trainer.step()
            weights.append([each.model.weight.tolist() for each in trainers])
        return weights, len(runs)

    (jitted, recordings), (plain, _) = run(mu.jit), run(lambda function: function)
    assert jitted == plain
    assert recordings <= 7


def test_a_callback_and_a_result_belong_to_the_object_of_this_call():
    @dataclasses.dataclass
    class Log:
        seen: list

        def add(self, x):
            self.seen.append(x.tolist())

    holder, logs = argparse.Namespace(), [Log([]), Log([])]
    logged, given = mu.jit(lambda x: mu.callback(holder.log.add, x)), mu.jit(lambda: holder.log)
    for holder.log in logs * 2:
        logged(X)
        assert given() is holder.log
    assert [log.seen for log in logs] == [[[1, 2]] * 2] * 2


def test_writes_to_arguments_reach_the_caller():
    runs = []

    @mu.jit
    def step(batch, stats, rate):
        runs.append(None)
        stats["rates"].append(2 * rate)
        stats["n"] += 1
        return batch.pop("x") * rate

    for rate in (1.0, 2.0, 3.0):
        batch, stats = {"x": X, "y": (y := np.ones(2))}, {"n": 0, "rates": []}
        assert step(batch, stats, rate).tolist() == [rate, 2 * rate]
        assert (list(batch), stats) == (["y"], {"n": 1, "rates": [2 * rate]}) and batch["y"] is y
    assert len(runs) == 1
    step({"x": X}, stats, 1.0)
    assert stats == {"n": 2, "rates": [6, 2]}


def halved(x):
    x /= 2
    return x


def first_halved(x):
    return halved(x[:1])


@pytest.mark.parametrize(
    ("function", "dtype", "warning"),
    [
        (halved, np.float32, "in place"),
        (first_halved, np.float32, "in place"),
        (lambda x: x / 255 if x.dtype == np.uint8 else x, np.uint8, "`dtype`"),
        (lambda x: x if x.dtype == np.float32 else x / 255, np.float32, "`dtype`"),
        (lambda x: x.sort(), np.float32, "sorts"),
        (lambda x: x - 2, np.uint8, "wraps around"),
        (lambda x: x[::-1] * 200, np.uint8, "wraps around"),
    ],
)
def test_an_array_argument_that_would_act_otherwise_warns(function, dtype, warning):
    jitted = mu.jit(lambda x: function(x).shape)
    with pytest.warns(RuntimeWarning, match=rf"test_jit_python_state.py:\d+: .*{warning}") as caught:
        jitted(np.ones(2, dtype)), jitted(np.ones(2, dtype))
    assert len(caught) == 1


def test_an_array_argument_that_acts_the_same_does_not():
    shapes = mu.jit(
        lambda x, y: (halved((255 - x) / 255 - 1).shape, X.astype(y.dtype).shape, halved(y * 2).shape)
    )
    assert shapes(np.ones(2, np.uint8), np.ones(2)) == ((2,),) * 3


def test_a_table_is_refused_where_its_labels_matter():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame([[1.0, 10.0], [3.0, 30.0]])
    centered, difference = mu.jit(lambda d: (d - d.mean()).shape), mu.jit(lambda a, b: (a - b).shape)
    centered(table.to_numpy()), centered(table[0]), difference(table[0], table[1])
    for call in (lambda: centered(table), lambda: difference(table[0], table[1][::-1])):
        with pytest.raises(mu.JitError, match=r"test_jit_python_state.py:\d+: .*to_numpy"):
            call()
    captured = mu.jit(lambda x: x * float(table.mean()[0]))
    assert [captured(X).tolist() for _ in range(5)][-1] == [2, 4]
    table.iloc[0, 0] = 3.0
    assert captured(X).tolist() == [3, 6]


def test_a_pytorch_tensor_warns_where_pytorch_differs():
    torch = pytest.importorskip("torch")
    given, scaled = torch.tensor([1.0, 3.0]), mu.jit(lambda t: (t / (t * 2).std()).shape)
    scaled(given.numpy())
    with pytest.warns(RuntimeWarning, match="`std` of a torch Tensor"):
        scaled(given)
    captured = mu.jit(lambda x: x * given.sum().item())
    assert [captured(X).tolist() for _ in range(5)][-1] == [4, 8]
    given += 1
    assert captured(X).tolist() == [6, 12]


def test_a_large_array_is_compared_unless_it_is_read_only(monkeypatch):
    monkeypatch.setattr(notices, "_MOST_COMPARED", 1000)
    table = np.ones(1000)
    with pytest.warns(RuntimeWarning, match="reads `table`.*writeable"):
        mu.jit(lambda x: x * table[0])(X)
    table.flags.writeable = False
    assert mu.jit(lambda x: x * table[0])(X).tolist() == [1, 2]


def test_a_leaked_tensor_names_both_lines():
    holder = argparse.Namespace()

    @mu.jit
    def step(x):
        holder.loss = x * X

    step(X), step(X)
    with pytest.raises(mu.JitError) as caught:
        line = next_line()
        holder.loss.numpy()
    assert str(caught.value).startswith(line)
    assert f"`holder.loss` at {__file__}:{step.__wrapped__.__code__.co_firstlineno + 2}" in str(caught.value)


def test_an_exception_after_the_step_drops_the_update():
    model = Scale()
    sgd = optim.SGD(model.parameters(), lr=0.5)

    @mu.jit
    def step(x):
        model(x).sum().backward()
        sgd.step()
        raise KeyError

    with pytest.raises(KeyError):
        step(X)
    assert model.weight.tolist() == [1, 1] and not model.weight.has_grad


def test_tracers_and_profilers_go_on_working():
    settings, lines = {"scale": 2.0}, []

    def scale():
        return settings["scale"]

    def trace(frame, event, _):
        lines.append(frame.f_code.co_name)

    scaled, profile, before = mu.jit(lambda x: x * scale()), cProfile.Profile(), sys.gettrace()
    sys.settrace(trace)
    try:
        with profile:
            scaled(X)
            next_line()
    finally:
        sys.settrace(before)
    settings["scale"] = 3.0
    assert scaled(X).tolist() == [3, 6] and "scale" in lines and sys.getprofile() is None
    assert "next_line" in pstats.Stats(profile).get_stats_profile().func_profiles


def test_check_applies_each_step_and_callback_once():
    def run(jit):
        mu.seed(0)
        model, seen = Scale(), []
        sgd = optim.SGD(model.parameters(), lr=0.5)

        @jit
        def step(x):
            loss = model(x * mu.rand(2)).sum()
            sgd.zero_grad()
            loss.backward()
            sgd.step()
            mu.callback(seen.append, x)
            return loss.freeze(), model.weight

        return [[each.tolist() for each in step(X)] for _ in range(4)], len(seen)

    assert run(mu.jit(check=True)) == run(mu.jit)


@pytest.mark.parametrize("returns", [True, False])
def test_check_finds_what_jit_does_not_see(returns, tmp_path):
    total = nn.Buffer([1.0, 1.0])

    @mu.jit(check=True)
    def grow(x):
        total.assign(x * (1.0 + (tmp_path / "flag").exists()))
        return total.freeze() if returns else None

    grow(X), grow(X)
    (tmp_path / "flag").touch()
    with pytest.raises(mu.JitError, match=f"{'result 0' if returns else 'state.*'} holds 3 where that has 6"):
        grow(mu.Constant([3.0, 3.0]))
    assert total.tolist() == [1, 2]


def test_a_draw_by_another_library_is_noticed_though_a_thread_is_running():
    pandas, stop = pytest.importorskip("pandas"), threading.Event()
    table = pandas.DataFrame(np.arange(99.0))
    threading.Thread(target=stop.wait).start()
    try:
        drawn = mu.jit(lambda: mu.Constant(table.sample(2).to_numpy()))
        with pytest.warns(RuntimeWarning, match="random numbers"):
            assert len({str(drawn().tolist()) for _ in range(5)}) > 2
    finally:
        stop.set()


def test_a_cached_property_that_is_reset_caches_again():
    class Settings:
        @functools.cached_property
        def doubled(self):
            return self.scale * 2

    settings, found = Settings(), []
    scaled = mu.jit(lambda x: x * settings.doubled)
    for settings.scale in map(float, range(7)):
        if settings.scale == 3:
            del settings.doubled
        found.append(scaled(X).tolist()[0])
    assert found == [0, 0, 0, 6, 6, 6, 6]


def test_what_a_model_only_keeps_for_others_needs_no_new_recording():
    class Model(mu.nn.Module):
        def __call__(self, x):
            return x * (self.scale() if self.is_scaled else 1.0)

        def scale(self):
            return float(self.count)

    model, recordings = Model(), []
    model.count, model.history, model.is_scaled = 0, [], False
    step = mu.jit(lambda x: (recordings.append(None), model(x))[1])
    for model.count in range(6):
        model.history.append(step(X).tolist()[0])
    assert len(recordings) <= 2
    model.is_scaled = True
    assert [step(X).tolist()[0] for model.count in (7, 7, 7, 7, 8, 9, 7)] == [7, 7, 7, 7, 8, 9, 7]


def test_a_batch_of_pytorch_in_an_attribute_becomes_an_input():
    torch = pytest.importorskip("torch")
    state, recordings = argparse.Namespace(), []
    step = mu.jit(lambda: (recordings.append(None), X * mu.Constant(state.batch[0]))[1])
    for at in range(6):
        state.batch = [torch.full((2,), float(at))]
        assert step().tolist() == [at, 2 * at]
    assert len(recordings) == 2
