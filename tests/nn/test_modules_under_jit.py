"""Models as the live state of a jitted function."""

import copy

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn, optim

random = np.random.default_rng(0)
X, Y = (mu.Constant(random.normal(size=(6, 4))) for _ in range(2))


def network(*middle):
    model = nn.Sequential(nn.Linear(4, 4), *middle, nn.Tanh(), nn.Linear(4, 4))
    draws = np.random.default_rng(1)
    model.load_state_dict(
        {key: draws.normal(size=w.shape) for key, w in model.named_parameters()}, strict=False
    )
    return model


def arrays(model):
    return {key: tensor.numpy() for key, tensor in model.state_dict().items()}


def assert_same_state(model, other):
    for (key, ours), theirs in zip(arrays(model).items(), arrays(other).values(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=key)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.freeze()


def test_fine_tuning_over_a_frozen_backbone_records_once():
    def run(compile):
        model = nn.Sequential(network(nn.BatchNorm1d(4), nn.Dropout()).freeze(), network(nn.BatchNorm1d(4)))
        sgd, calls, before = optim.SGD(model.parameters(), lr=0.1), [], arrays(model[0])

        @compile
        def step(x, y):
            calls.append(None)
            return descend(sgd, nn.mse_loss(model(x), y))

        losses = [step(X, Y).item() for _ in range(5)]
        assert losses[-1] < losses[0]
        np.testing.assert_equal(arrays(model[0]), before)
        model[0].load_state_dict({"0.weight": np.eye(4)}, strict=False)
        step(X, Y)
        return model, len(calls)

    (jitted, recordings), (plain, _) = run(mu.jit), run(lambda function: function)
    assert recordings == 1
    assert jitted[1][1].num_batches_tracked.item() == 6
    assert_same_state(jitted, plain)


@pytest.mark.parametrize("update", ["averaged inside", "averaged outside", "frozen anew"])
def test_a_target_network_records_once(update):
    def run(compile):
        model, calls = network(), []
        target, sgd = model.freeze(), optim.SGD(model.parameters(), lr=0.1)

        def average(rate):
            old, new = target.state_dict(), model.state_dict()
            target.load_state_dict({key: (1 - rate) * old[key] + rate * new[key] for key in old})

        @compile
        def step(x, rate):
            calls.append(None)
            descend(sgd, nn.mse_loss(model(x), Y + 0.5 * target(x)))
            if update == "averaged inside":
                average(rate)

        for rate in (0.1, 0.2, 0.3, 0.4):
            step(X, rate)
            if update == "averaged outside":
                average(rate)
            elif update == "frozen anew":
                target = model.freeze()
        return nn.Sequential(model, target), len(calls)

    (jitted, recordings), (plain, _) = run(mu.jit), run(lambda function: function)
    assert recordings == 1
    assert_same_state(jitted, plain)
    assert not np.allclose(jitted[1][0].weight.numpy(), network()[0].weight.numpy())


def test_a_replay_reads_the_model_through_freeze_and_takes_another_like_it():
    calls, model = [], network(nn.Dropout())

    @mu.jit
    def predict(model, x):
        calls.append(None)
        return model.freeze()(x)

    first, other = predict(model, X), copy.deepcopy(model)
    model[3].bias.assign(model[3].bias.numpy() + 1)
    np.testing.assert_allclose(predict(model, X), first.numpy() + 1, atol=1e-5)
    np.testing.assert_array_equal(predict(other, X), first)
    assert len(calls) == 1


def test_dropout_is_fresh_on_each_replay_and_its_rate_is_an_input():
    calls = []

    @mu.jit
    def drop(x, p):
        calls.append(None)
        return nn.dropout(x, p)

    x = mu.Constant(np.ones(256))
    assert drop(x, 0.5).tolist() != drop(x, 0.5).tolist()
    assert set(drop(x, 0.75).tolist()) == {0, 4}
    assert len(calls) == 1
    assert [set(drop(x, p).tolist()) for p in (0.0, 1.0)] == [{1}, {0}]


def test_a_model_that_the_function_does_not_name_is_watched_too():
    class Registry:
        layer = nn.LeakyReLU(0.5)

    apply = mu.jit(lambda x: Registry.layer(x))
    assert apply(mu.Constant([-1.0])).item() == -0.5
    Registry.layer.negative_slope = 0.25
    assert apply(mu.Constant([-1.0])).item() == -0.25


def test_a_causal_offset_in_a_tensor_needs_no_new_recording():
    calls = []

    @mu.jit
    def attend(values, offset):
        calls.append(None)
        keys = mu.zeros(6, 4)
        return nn.scaled_dot_product_attention(keys[:1], keys, values, is_causal=True, causal_offset=offset)

    for offset in (0, 3, 5):
        expected = X.numpy()[: offset + 1].mean(axis=0)
        np.testing.assert_allclose(attend(X, mu.Constant(offset))[0], expected, atol=1e-6)
    assert len(calls) == 1
