"""Random training programs whose settings, models and data change between calls, with and without jit.

`--programs 2000` runs that many, and at least 40 always run.
"""

import random
import warnings

import numpy as np
import pytest
from programs import EFFECTS, SETTINGS, World

import mushin_py as mu

TRAINER = """
class Scale(nn.Module):
    def __init__(self, n): self.weight, self.sign = mu.Variable([n, n]), 1.0
    def __call__(self, x): return x * self.weight * self.sign

class Trainer:
    def __init__(self):
        self.batch, self.loss = np.ones(2, np.float32), lambda y: y.sum()
        self.renew(1.0)
    def renew(self, n):
        self.model = Scale(n)
        self.optimizer = optim.SGD(self.model.parameters(), lr=0.5)
    def work(self):
        loss = self.loss(self.model(mu.Constant(self.batch)) * factor())
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.freeze()
    step = jit(work)

trainer, other = Trainer(), Trainer()
"""
#: Each defines `f`.
ENTRIES = [
    "f = lambda: trainer.step()",
    "f = jit(lambda: trainer.work())",
    "f = jit(trainer.work)",
    "f = jit(functools.partial(Trainer.work, trainer))",
    "on = jit(lambda given: given['trainer'].work())\nf = lambda: on({'trainer': trainer})",
    "f = jit(lambda: trainer.step(), check=True)",
]
CHANGES = [
    "trainer.batch = np.full(2, v, np.float32)",
    "trainer.batch = mu.Constant([v, 1.0])",
    "trainer.batch = [v, 2.0]",
    "if not isinstance(trainer.batch, mu.Tensor): trainer.batch[0] = v",
    "trainer.renew(v)",
    "trainer.model.sign = -v",
    "trainer.model.weight.assign([v, v])",
    "trainer.optimizer.lr = 1 / v",
    "trainer.optimizer = optim.SGD(trainer.model.parameters(), lr=v)",
    "trainer.loss = lambda y, v=v: y.sum() * v",
    "trainer, other = other, trainer",
    "trainer.model, trainer.optimizer = other.model, other.optimizer",
    "held = trainer.model.state_dict()",
]
STATE = "[trainer.model.weight.numpy(), other.model.weight.numpy()]"


def program(seed):
    """Its source, whether it has an effect, and what happens before each call."""
    draw = random.Random(seed)
    settings = draw.sample(list(SETTINGS.values()), draw.randint(1, 4))
    # An array or a tensor among several factors would need kernels of its own.
    settings = [each for each in settings if each[1] not in ("y1", "y2", "y5['t']", "m1()")] or settings[:1]
    effects = draw.sample(list(EFFECTS.values()), draw.random() < 0.15)
    factor = " + ".join(read for _, read, _ in settings + effects)
    starts = [start for start, _, _ in settings + effects]
    source = "\n".join([*starts, f"def factor(): return {factor}", TRAINER, draw.choice(ENTRIES)])
    changes = [change for _, _, change in settings] * 3 + draw.sample(CHANGES, 4)
    steps = []
    while len(steps) < 16:
        steps += [(draw.choice(changes), float(draw.randint(1, 8))), *[("", 0)] * draw.choice([0, 0, 1, 5])]
    return source, bool(effects), steps


def history(source, steps, jit):
    with (
        pytest.MonkeyPatch.context() as patch,
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        world, seen = World(source, jit, patch), []
        for change, v in steps:
            world.run(change, v=v)
            seen.append([world.value("f()"), *np.ravel(world.value(STATE))])
    return seen, [str(each.message) for each in caught]


def test_each_program_equals_the_plain_one(request):
    for seed in range(max(40, request.config.getoption("programs"))):
        source, has_effect, steps = program(seed)
        expected, _ = history(source, steps, lambda function, check=False: function)
        found, warned = history(source, steps, mu.jit)
        story = f"seed {seed}:\n{source}\n{steps}\n{warned}"
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3, err_msg=story)
        assert len(warned) == has_effect, story
