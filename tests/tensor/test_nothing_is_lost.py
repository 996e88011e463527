"""Ordinary code that could lose digits, state, derivatives or memory without a word."""

import copy
import gc
import warnings
import weakref

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn
from mushin_py._runtime import backlog, totals
from mushin_py._tensor import value_of


def test_numbers_reach_float64_whole():
    mask, zeros = mu.Constant([True, False]), mu.zeros(2, dtype=mu.float64)
    chosen = mu.where(mask, 0.1, 0.2)
    assert chosen.numpy().dtype == np.float32
    results = [
        chosen + zeros,
        zeros + mu.where(~mask, 0.2, chosen),
        (-chosen.reshape(1, 2) * -1).astype(mu.float64).reshape(2),
        (mu.arange(2) + 1) * 0.1 + zeros,
        mu.full((2,), 0.1) * (mu.arange(2) + 1) + zeros,
        mu.jit(lambda mask, x: mu.where(mask, 0.1, 0.2) + x)(mask, zeros),
    ]
    assert mu.stack(results).tolist() == [[0.1, 0.2]] * len(results)
    assert (mu.full((2,), 0.1, mu.float32) + zeros).tolist() == [float(np.float32(0.1))] * 2
    bucket = (mu.Constant(100) * 0.29).floor()
    assert bucket.astype(mu.float64).item() == bucket.item()


def test_a_result_does_not_keep_integer_data_alive():
    small, large = mu.Constant(np.ones(9, int)), mu.Constant(np.ones(2**16 + 1, int))
    results, operands = [(small / 255).mean(), large / 255], list(map(weakref.ref, (small, large)))
    del small, large
    assert [operand() is None for operand in operands] == [True] * len(results)


@pytest.mark.parametrize("wrapped", [lambda x: [x, x], lambda x: ([[1.0, 2.0]], [x]), list])
def test_masked_elements_are_refused_at_any_depth(wrapped):
    with pytest.raises(mu.DTypeError, match="masked"):
        mu.Constant(wrapped(np.ma.masked_array([1.0, 2.0], [False, True])))


def test_tensors_of_pytorch_are_taken_as_they_are():
    torch = pytest.importorskip("torch")
    tracked, half = torch.tensor([1.5, 2], requires_grad=True), torch.tensor([1.5, 2], dtype=torch.bfloat16)
    for data in (tracked, half, half.requires_grad_() * 1, list(tracked)):
        assert mu.Constant(data).tolist() == [1.5, 2]
    model, theirs = nn.Linear(2, 1), torch.nn.Linear(2, 1).bfloat16()
    model.load_state_dict(dict(theirs.named_parameters()))
    assert model.weight.tolist() == theirs.weight.tolist()


@pytest.mark.filterwarnings("error")
def test_a_buffer_counts_under_jit():
    model = nn.Module()
    model.count = count = nn.Buffer(0)

    @mu.jit
    def step():
        model.count += 1

    for _ in range(5):
        step()
    assert model.count is count and model.state_dict()["count"].item() == 5


def test_a_buffer_stays_state_when_it_is_added_to():
    model = nn.Module()
    model.count, model.totals = nn.Buffer(0), [nn.Buffer(1.0)]
    alias = model.count
    alias += 5
    model.last = alias
    model.count += 1
    model.totals[0] *= 3
    assert {key: each.item() for key, each in model.state_dict().items()} == {"count": 1, "totals.0": 3}
    with pytest.warns(UserWarning, match="takes it out of state_dict"):
        model.count += mu.Variable(1.0)


@pytest.mark.filterwarnings("error")
def test_a_derivative_that_would_be_lost_is_an_error():
    model, x = nn.Linear(2, 1), mu.ones(1, 2)

    def loading(state):
        model.load_state_dict(state)
        return model(x).sum()

    def assigning(weight):
        model.weight.assign(weight * 2)
        return model(x).sum()

    def ignoring(parameters):
        return model(x).sum()

    for function, argument in [
        (loading, model.state_dict()),
        (assigning, mu.ones(1, 2)),
        (ignoring, list(model.parameters())),
        (ignoring, dict(model.named_parameters())),
        (ignoring, model.state_dict()),
    ]:
        with pytest.raises(mu.MushinError, match=r"would be zero.*functional_call"):
            mu.grad(function)(argument)
    with pytest.warns(RuntimeWarning, match="add nothing to the derivative"):
        mu.grad(lambda given: ignoring(given) + sum(each.sum() for each in given))(list(model.parameters()))
    with pytest.warns(RuntimeWarning, match="add nothing to the derivative"):
        mu.grad(ignoring)(model.weight)
    teacher = copy.deepcopy(model)
    distilled = mu.grad(lambda state: (nn.functional_call(model, state, x) - teacher(x)).sum())
    found = distilled(dict(model.named_parameters()))
    assert found["weight"].tolist() == [[1, 1]]


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("is_total", [True, False])
def test_results_that_are_not_read_keep_few_batches_alive(monkeypatch, is_total, on_device):
    monkeypatch.setattr(backlog, "_BYTES", 1 << 20)
    results, batches, doubled = [mu.zeros()], weakref.WeakSet(), mu.jit(lambda x: x + x)
    failing = mu.Constant(np.ones(2**16))[mu.Constant(2**16)]
    gc.collect()
    for _ in range(60):
        batch = mu.Constant(np.ones(2**16))
        batch = doubled(batch) if on_device else batch
        batches.add(value_of(batch).node)
        results.append(batch.mean() + (results.pop() if is_total else 0))
        assert len(batches) <= 12
    assert sum(each.item() for each in results) == 60 * (1 + on_device)
    with pytest.raises(IndexError):
        failing.item()


@pytest.fixture
def caught(monkeypatch):
    monkeypatch.setattr(totals, "_BYTES", 1 << 20)
    monkeypatch.setattr(totals, "_warned", set())
    with warnings.catch_warnings(record=True, action="always") as found:
        yield found


@pytest.mark.parametrize("wrap", [lambda function: function, mu.jit])
def test_a_total_of_variables_that_keeps_its_batches_warns_once(caught, wrap):
    w, total = mu.Variable(np.ones(2**13)), 0
    loss = wrap(lambda x: (w * x).mean() + w.mean())
    for _ in range(150):
        total += loss(mu.Constant(np.ones(2**13)) / 2)
    assert [(each.filename, "loss.freeze()" in str(each.message)) for each in caught] == [(__file__, True)]
    assert total.item() == 225


def test_a_total_over_older_data_or_of_frozen_losses_does_not_warn(caught):
    w, weights = mu.Variable(np.ones(2**13)), [mu.Constant(np.ones(2**13)) for _ in range(64)]
    for _ in range(3):
        sum((w * mu.Constant(np.ones(2**13))).mean().freeze() for _ in range(64))
        sum((w * frozen).mean() for frozen in weights)
    assert not caught


def test_a_saturated_softmax_keeps_its_slope_and_huge_gradients_their_direction():
    slope = mu.grad(lambda x: x.softmax()[0])(mu.Constant([20.0, 0]))
    np.testing.assert_allclose(slope.numpy(), [2.0611537e-9, -2.0611537e-9], rtol=1e-6)
    leaves = [mu.Variable(1.0), mu.Variable(1.0)]
    (3e19 * leaves[0] + 4e19 * leaves[1]).backward()
    assert mu.optim.clip_grad_norm_(leaves, 1).item() == pytest.approx(5e19)
    assert [leaf.grad.item() for leaf in leaves] == pytest.approx([0.6, 0.8])


def test_an_archive_of_arrays_is_named(tmp_path):
    np.savez_compressed(tmp_path / "weights.npz", weight=np.ones(2))
    with pytest.raises(mu.CheckpointError, match=r"\.npz archive.*np\.load"):
        mu.load(tmp_path / "weights.npz")


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module."])
def test_a_prefix_on_every_key_is_named(prefix):
    model = nn.Linear(2, 1)
    state = {prefix + key: each for key, each in model.state_dict().items()}
    with pytest.raises(mu.CheckpointError, match=rf"removeprefix\('{prefix}'\)"):
        model.load_state_dict(state)
    with pytest.warns(UserWarning, match="nothing was loaded"):
        model.load_state_dict(state, strict=False)
    with pytest.raises(mu.CheckpointError, match=r"the model's keys begin with '0.'"):
        nn.Sequential(model).load_state_dict(model.state_dict())
