"""L-BFGS, and the schedule that follows a metric."""

import math
import pickle

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import optim
from mushin_py.optim.lr_scheduler import ReduceLROnPlateau, SequentialLR, StepLR

START = np.array([-1.2, 1.0, 0.3]), np.array([0.5, -0.4, 0.9])
SEARCH = {"line_search_fn": "strong_wolfe"}


class Valley:
    """Rosenbrock's function of two leaves, of ours or of PyTorch's. Its minimum is at all ones."""

    def __init__(self, torch=None, **options):
        make = (
            (lambda a: torch.tensor(a, requires_grad=True)) if torch else lambda a: mu.Variable(a, mu.float64)
        )
        self.x, self.y = map(make, START)
        self.optimizer = (torch.optim if torch else optim).LBFGS([self.x, self.y], **options)
        self.calls = 0

    def loss(self):
        self.optimizer.zero_grad()
        loss = (10 * (self.y - self.x * self.x) ** 2 + (1 - self.x) ** 2).sum()
        loss.backward()
        return loss

    def closure(self):
        self.calls += 1
        return self.loss()

    def step(self):
        return self.optimizer.step(self.closure).item(), *self.weights()

    def weights(self):
        return self.x.tolist() + self.y.tolist()


@pytest.mark.parametrize(
    "options",
    [
        SEARCH | {"max_iter": 6},
        SEARCH | {"max_iter": 7, "history_size": 3, "lr": 20},
        SEARCH | {"max_iter": 5, "max_eval": 30, "lr": 1e-3},
        SEARCH | {"tolerance_grad": 0.05},
        {"max_iter": 5, "lr": 0.3},
        {"max_iter": 1, "lr": 0.3},
    ],
    ids=str,
)
def test_it_takes_pytorchs_path(options):
    ours, theirs = Valley(**options), Valley(pytest.importorskip("torch"), **options)
    for _ in range(3):
        np.testing.assert_allclose(ours.step(), theirs.step(), rtol=1e-7, atol=1e-9)
        assert ours.calls == theirs.calls


def test_it_goes_on_from_pytorchs_state():
    ours, theirs = Valley(**SEARCH), Valley(pytest.importorskip("torch"), max_iter=4, **SEARCH)
    theirs.step()
    ours.x.assign(theirs.x.tolist())
    ours.y.assign(theirs.y.tolist())
    ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
    np.testing.assert_allclose(ours.step(), theirs.step(), rtol=1e-8)


def test_a_jitted_closure_is_recorded_once_and_finds_the_minimum():
    valley = Valley(max_iter=200, tolerance_change=1e-20, tolerance_grad=1e-10, **SEARCH)
    recordings = []
    valley.optimizer.step(mu.jit(lambda: (recordings.append(None), valley.loss())[1]))
    np.testing.assert_allclose(valley.weights(), 1, rtol=1e-8)
    assert len(recordings) == 1
    with pytest.raises(mu.JitError, match="jit the closure"):
        mu.jit(valley.step)()


@pytest.mark.parametrize("steps", [0, 2])
def test_a_checkpoint_and_a_pickle_resume_to_the_same_bits(tmp_path, steps):
    whole, resumed = (Valley(max_iter=4, history_size=3, **SEARCH) for _ in range(2))
    for _ in range(steps):
        whole.step()
    mu.save_checkpoint(tmp_path / "run", optimizer=whole.optimizer, x=whole.x, y=whole.y)
    snapshot, twin = whole.optimizer.state_dict(), pickle.loads(pickle.dumps(whole))
    before = {key: tensor.tolist() for key, tensor in snapshot.items()}
    rest = mu.load_checkpoint(tmp_path / "run", optimizer=resumed.optimizer)
    resumed.x.assign(rest["x"])
    resumed.y.assign(rest["y"])
    for _ in range(2):
        assert whole.step() == resumed.step() == twin.step()
    assert {key: tensor.tolist() for key, tensor in snapshot.items()} == before
    with pytest.raises(mu.CheckpointError, match="old_stps"):
        optim.LBFGS([whole.x]).load_state_dict(snapshot)


@pytest.mark.parametrize("options", [{}, SEARCH], ids=str)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_loss_that_is_not_finite_is_never_stepped_to_or_from(options, bad):
    valley = Valley(lr=100, max_iter=4, max_eval=40, **options)
    start = valley.weights()
    for good in (0, 1):
        valley.calls = 0
        valley.optimizer.step(lambda good=good: valley.closure().item() + (bad if valley.calls > good else 0))
        assert valley.weights() == start and valley.calls < 40
    valley = Valley(lr=100, max_iter=4, max_eval=3, **options)
    valley.optimizer.step(
        lambda: valley.closure().item() + (bad if max(map(abs, valley.weights())) > 2 else 0)
    )
    assert valley.weights() != start and max(map(abs, valley.weights())) <= 2


def test_an_error_in_the_closure_takes_back_the_trial_step():
    valley = Valley(**SEARCH)
    start = valley.weights()
    with pytest.raises(ZeroDivisionError):
        valley.optimizer.step(lambda: valley.closure().item() / (2 - valley.calls))
    assert valley.weights() == start


def plateau(**options):
    groups = [{"params": [mu.Variable(1.0)]}, {"params": [mu.Variable(1.0)], "lr": 0.5}]
    return ReduceLROnPlateau(optim.SGD(groups, lr=1), **options)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Valley(line_search_fn="armijo"), ValueError, "strong_wolfe"),
        (lambda: Valley(history_size=0), ValueError, "history_size"),
        (lambda: Valley(max_iter=2.5), TypeError, "max_iter must be an integer"),
        (lambda: Valley().optimizer.add_param_group({"params": [mu.Variable(1.0)]}), ValueError, "single"),
        (lambda: Valley().optimizer.step(lambda: None), TypeError, "must return the loss"),
        (lambda: Valley().optimizer.step(lambda: 1.0), mu.MushinError, "call `backward`"),
        (lambda: Valley().optimizer.step(mu.ones(1)), TypeError, "takes a function"),
        (lambda: plateau(factor=1), ValueError, "less than 1"),
        (lambda: plateau(mode="least"), ValueError, "mode"),
        (lambda: plateau(min_lr=[0]), ValueError, "1 rates for 2"),
        (lambda: plateau().step(mu.ones(2)), mu.ShapeError, r"\[2\]"),
        (lambda: mu.jit(plateau().step)(mu.Constant(1.0)), mu.JitError, "step outside"),
        (lambda: plateau().load_state_dict({}), mu.CheckpointError, "best"),
        (
            lambda: SequentialLR((o := (p := plateau()).optimizer), [StepLR(o, 1), p], [3]),
            ValueError,
            "metric",
        ),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("threshold_mode", ["rel", "abs"])
@pytest.mark.parametrize("more", [{}, {"cooldown": 2, "min_lr": [0.1, 0]}, {"eps": 0.05}], ids=str)
def test_a_plateau_cuts_the_rate_when_pytorchs_does(mode, threshold_mode, more):
    torch = pytest.importorskip("torch")
    options = {"mode": mode, "threshold_mode": threshold_mode, "factor": 0.5, "patience": 1, "threshold": 0.1}
    groups = [{"params": [torch.ones(1)]}, {"params": [torch.ones(1)], "lr": 0.5}]
    ours = plateau(**options, **more)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD(groups, lr=1), **options, **more)
    metrics = 3 * np.sin(np.arange(40) / 5) * np.arange(40) / 10
    for step, metric in enumerate([math.nan, *metrics, math.inf]):
        if step % 7 == 0:
            state, ours = ours.state_dict(), plateau(**options, **more)
            ours.load_state_dict(state)
        ours.step(mu.Constant(metric, mu.float64) if step % 2 else metric)
        theirs.step(metric)
        assert ours.get_last_lr() == theirs.get_last_lr()
        assert (ours.best, ours.num_bad_epochs) == (theirs.best, theirs.num_bad_epochs)
    assert ours.optimizer.lr < 1


def test_a_step_onto_an_indefinite_matrix_is_shortened():
    w = mu.Variable([30.0])

    def closure():
        (loss := (w - 2 * mu.linalg.cholesky(w.reshape(1, 1)).log()).sum()).backward()
        return loss

    optim.LBFGS([w], line_search_fn="strong_wolfe").step(closure)
    assert w.item() == pytest.approx(1, abs=1e-2)
