import math

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import optim
from mushin_py.optim import lr_scheduler


def warmup_cosine(module, optimizer):
    if module is lr_scheduler:
        return module.WarmupCosineLR(optimizer, 4, 15, eta_min=0.01)
    phases = [
        module.LinearLR(optimizer, 1 / 4, total_iters=3),
        module.CosineAnnealingLR(optimizer, 11, eta_min=0.01),
        module.LambdaLR(optimizer, [lambda _: 0.01 / 0.5, lambda _: 0.01 / 0.125]),
    ]
    return module.SequentialLR(optimizer, phases, [4, 15])


# Each takes our module of schedules or PyTorch's, and gives the schedules to step.
SCHEDULES = {
    "step": lambda m, o: [m.StepLR(o, 3, 0.5)],
    "milestones": lambda m, o: [m.MultiStepLR(o, [7, 0, 2, 7], 0.5)],
    "exponential": lambda m, o: [m.ExponentialLR(o, 0.9)],
    "linear": lambda m, o: [m.LinearLR(o)],
    "linear to zero": lambda m, o: [m.LinearLR(o, 1.0, 0.0, 12)],
    "cosine": lambda m, o: [m.CosineAnnealingLR(o, 20)],
    "cosine past its end": lambda m, o: [m.CosineAnnealingLR(o, 6, eta_min=0.01)],
    "lambda": lambda m, o: [m.LambdaLR(o, lambda step: 1 if step < 3 else 1 / math.sqrt(step))],
    "a lambda each": lambda m, o: [m.LambdaLR(o, [lambda step: 0.9**step, lambda step: step / 20])],
    "sequential": lambda m, o: [m.SequentialLR(o, [m.LinearLR(o, 0.1), m.CosineAnnealingLR(o, 15)], [5])],
    "two at once": lambda m, o: [m.LinearLR(o, 0.1), m.StepLR(o, 2, 0.8)],
    "warm-up and cosine": lambda m, o: [warmup_cosine(m, o)],
}
every_schedule = pytest.mark.parametrize("make", SCHEDULES.values(), ids=SCHEDULES)


def two_groups(library=optim, weights=None):
    first, second = weights or [mu.Variable(0.0, mu.float64) for _ in range(2)]
    return library.SGD([{"params": [first]}, {"params": [second], "lr": 0.125}], lr=0.5)


def rates(optimizer, schedules, steps):
    seen = []
    for _ in range(steps):
        seen.append([group["lr"] for group in optimizer.param_groups])
        optimizer.step()
        for schedule in schedules:
            schedule.step()
    return seen


@every_schedule
def test_rates_agree_with_pytorch(make):
    torch = pytest.importorskip("torch")
    ours, theirs = two_groups(), two_groups(torch.optim, [torch.zeros(()), torch.zeros(())])
    expected = rates(theirs, make(torch.optim.lr_scheduler, theirs), 20)
    np.testing.assert_allclose(rates(ours, make(lr_scheduler, ours), 20), expected, rtol=1e-12, atol=1e-15)


@every_schedule
@pytest.mark.parametrize("inside", [True, False], ids=["inside", "outside"])
def test_one_recording_follows_the_schedule(make, inside):
    reference, sgd, calls = two_groups(), two_groups(), []
    expected = np.cumsum(rates(reference, make(lr_scheduler, reference), 20), axis=0)
    schedules = make(lr_scheduler, sgd)
    weights = [group["params"][0] for group in sgd.param_groups]

    @mu.jit
    def step():
        calls.append(None)
        sgd.zero_grad()
        (-weights[0] - weights[1]).backward()
        sgd.step()
        for schedule in schedules if inside else ():
            schedule.step()

    for total in expected:
        step()
        for schedule in () if inside else schedules:
            schedule.step()
        assert [weight.item() for weight in weights] == total.tolist()
    assert len(calls) == 1
    assert schedules[0].last_epoch == 20


@every_schedule
@pytest.mark.parametrize("made_first", [True, False], ids=["made before loading", "made after"])
def test_a_saved_schedule_goes_on_exactly(make, made_first, tmp_path):
    first, second = two_groups(), two_groups()
    schedules = make(lr_scheduler, first)
    rates(first, schedules, 3)
    mu.save_checkpoint(tmp_path / "run", optimizer=first, early=schedules[0], late=schedules[-1])
    if not made_first:
        mu.load_checkpoint(tmp_path / "run", optimizer=second)
    resumed = make(lr_scheduler, second)
    mu.load_checkpoint(tmp_path / "run", early=resumed[0], late=resumed[-1])
    assert rates(second, resumed, 17) == rates(first, schedules, 17)


def test_a_schedule_starts_from_the_rate_that_was_set():
    sgd = two_groups()
    sgd.lr = 2
    schedule = lr_scheduler.WarmupCosineLR(sgd, 2, 4)
    assert [first for first, _ in rates(sgd, [schedule], 6)] == pytest.approx([1, 2, 2, 1, 0, 0])


def test_a_bad_rate_stops_the_schedule_where_it_was():
    sgd = two_groups()
    schedule = lr_scheduler.LambdaLR(sgd, lambda step: 1 - step * 0.75)
    step = mu.jit(schedule.step)
    step()
    with pytest.raises(ValueError, match="a scheduled rate must be finite and not negative"):
        step()
    assert (schedule.last_epoch, sgd.lr) == (1, 0.125)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda m, o: m.StepLR(o, 0), ValueError, "step_size must be at least 1"),
        (lambda m, o: m.StepLR(o, 2.5), TypeError, "step_size must be an integer"),
        (lambda m, o: m.StepLR([o], 1), TypeError, "needs an optimizer"),
        (lambda m, o: m.ExponentialLR(o, -0.5), ValueError, "gamma must be"),
        (lambda m, o: m.LinearLR(o, 0), ValueError, "start_factor must be above 0"),
        (lambda m, o: m.LinearLR(o, end_factor=2), ValueError, "end_factor must be at most 1"),
        (lambda m, o: m.CosineAnnealingLR(o, 0), ValueError, "T_max must be at least 1"),
        (lambda m, o: m.WarmupCosineLR(o, 10, 5), ValueError, "total_steps must be at least 10"),
        (lambda m, o: m.LambdaLR(o, [abs]), ValueError, "1 functions for 2 parameter groups"),
        (lambda m, o: m.SequentialLR(o, [m.StepLR(o, 1)], [3]), ValueError, "one schedule more"),
        (lambda m, o: m.SequentialLR(o, [m.StepLR(o, 1)] * 3, [3, 2]), ValueError, "rising order"),
        (lambda m, o: m.SequentialLR(o, [m.StepLR(two_groups(), 1)], []), ValueError, "its own optimizer"),
        (
            lambda m, o: m.StepLR(o, 1).load_state_dict({}),
            mu.CheckpointError,
            "missing: last_epoch, base_lrs",
        ),
    ],
)
def test_bad_arguments(make, error, message):
    sgd = two_groups()
    with pytest.raises(error, match=message):
        make(lr_scheduler, sgd)
    assert sgd.lr == 0.5
