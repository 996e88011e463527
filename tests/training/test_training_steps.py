import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn, optim

_generator = np.random.default_rng(0)
INPUTS, LABELS = _generator.normal(size=(32, 5)), _generator.integers(0, 3, 32)
START = {"weight": _generator.normal(size=(3, 5)), "bias": _generator.normal(size=3)}


def classifier():
    model = nn.Linear(5, 3)
    model.load_state_dict(START)
    return model


def test_eight_micro_batches_under_jit_give_the_step_of_one_large_batch():
    def train(pieces):
        model, calls = classifier(), []
        # Not Adam, which would hide gradients that were all too large by the same factor.
        sgd = optim.SGD(model.parameters(), lr=0.5, momentum=0.9)

        @mu.jit
        def accumulate(x, labels):
            calls.append(None)
            (nn.cross_entropy(model(x), labels) / pieces).backward()

        @mu.jit
        def update():
            sgd.step()
            sgd.zero_grad()

        for _ in range(3):
            for x, labels in mu.batches(INPUTS, LABELS, batch_size=32 // pieces, shuffle=False):
                accumulate(x, labels)
            update()
        # One recording starts the gradients, and one adds to them.
        assert len(calls) == min(pieces, 2)
        return np.append(model.weight.numpy(), model.bias.numpy())

    large = train(1)
    assert np.abs(large - np.append(*START.values())).max() > 0.1
    np.testing.assert_allclose(train(8), large, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("jit", [lambda function: function, mu.jit], ids=["plain", "jit"])
def test_a_step_that_meets_a_bad_label_changes_nothing(jit):
    model = classifier()
    adam = optim.Adam(model.parameters())
    schedule = optim.lr_scheduler.ExponentialLR(adam, 0.5)

    @jit
    def step(x, labels):
        adam.zero_grad()
        nn.cross_entropy(model(x), labels).backward()
        adam.step()
        schedule.step()

    def contents():
        return [
            [tensor.tolist() for tensor in part.state_dict().values()] for part in (model, adam, schedule)
        ]

    step(mu.Constant(INPUTS), mu.Constant(LABELS))
    before = contents()
    with pytest.raises(IndexError):
        step(mu.Constant(INPUTS), mu.Constant(np.append(LABELS[1:], 3)))
    assert contents() == before
    step(mu.Constant(INPUTS), mu.Constant(LABELS))
    assert all(new != old for new, old in zip(contents(), before, strict=True))
