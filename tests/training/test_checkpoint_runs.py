from pathlib import Path

import numpy as np
import pytest

import mushin_py as mu
from mushin_py import nn, optim


def parts(outputs=1):
    model = nn.Linear(2, outputs)
    model.load_state_dict({"weight": np.ones((outputs, 2)), "bias": np.zeros(outputs)})
    adam = optim.Adam(model.parameters(), lr=0.1)
    return {"model": model, "optimizer": adam, "schedule": optim.lr_scheduler.StepLR(adam, 1, 0.5)}


def train(model, optimizer, schedule):
    optimizer.zero_grad()
    model(mu.Constant([[2.0, -4.0]])).backward()
    optimizer.step()
    schedule.step()


def contents(run):
    states = {name: part.state_dict() for name, part in run.items()} | {"rng": {"state": mu.get_rng_state()}}
    return {f"{name}.{key}": tensor.tolist() for name in states for key, tensor in states[name].items()}


def test_a_file_of_version_1_opens_whole():
    # Written after one `train` of `parts()` and `mu.seed(7)`, with `epoch=1`. It must never be written again.
    path, run = Path(__file__).with_name("version_1.safetensors"), parts()
    rest = mu.load_checkpoint(path, **run)
    assert {key: tensor.item() for key, tensor in rest.items()} == {"epoch": 1}
    found = contents(run)
    assert found | {"epoch": 1} == {key: tensor.tolist() for key, tensor in mu.load(path).items()}
    assert found["rng.state"] == [0, 7]
    assert found["optimizer.state.0.exp_avg"] == [pytest.approx([0.2, -0.4])]
    train(**run)
    assert run["model"].weight.tolist() == [pytest.approx([0.85, 1.15])]
    assert (run["schedule"].last_epoch, run["optimizer"].lr) == (2, 0.025)


def test_the_same_run_gives_the_same_bytes(tmp_path):
    run = parts()
    for name in "abcd":
        mu.save_checkpoint(tmp_path / name, **run)
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize("seed", [0, -1, 2**63, -(2**63), 10**40])
def test_the_draws_go_on_from_a_checkpoint(seed, tmp_path):
    mu.seed(seed)
    mu.rand(4)
    mu.save_checkpoint(tmp_path / "run")
    expected = mu.rand(4).tolist()
    mu.seed(1)
    mu.load_checkpoint(tmp_path / "run")
    assert mu.rand(4).tolist() == expected


def test_a_model_can_be_loaded_alone(tmp_path):
    trained = parts()
    train(**trained)
    mu.save_checkpoint(tmp_path / "run", **trained)
    model, state = nn.Linear(2, 1), mu.get_rng_state().tolist()
    rest = mu.load_checkpoint(tmp_path / "run", model=model, rng=False)
    assert model.weight.tolist() == trained["model"].weight.tolist()
    assert {key.partition(".")[0] for key in rest} == {"optimizer", "schedule", "rng"}
    assert mu.get_rng_state().tolist() == state


def test_one_error_lists_every_part_that_does_not_fit_and_none_changes(tmp_path):
    trained = parts()
    train(**trained)
    mu.save_checkpoint(tmp_path / "run", **trained, twin=trained["model"])
    run = parts(outputs=3) | {"twin": parts()["model"], "critic": parts()["model"]}
    before = contents(run)
    with pytest.raises(mu.CheckpointError) as caught:
        mu.load_checkpoint(tmp_path / "run", **run)
    for part in (
        "model: ",
        "weight",
        "bias",
        "optimizer: ",
        "state.1.exp_avg_sq",
        "critic: the file has no part",
    ):
        assert part in str(caught.value)
    assert contents(run) == before


def test_bad_arguments(tmp_path):
    path, model = tmp_path / "run", parts()["model"]
    with pytest.raises(ValueError, match="cannot be called 'rng'"):
        mu.save_checkpoint(path, rng=1)
    with pytest.raises(TypeError, match="'model' is a dict"):
        mu.save_checkpoint(path, model=model.state_dict())
    mu.save(model.state_dict(), path)
    with pytest.raises(mu.CheckpointError, match="no random state"):
        mu.load_checkpoint(path)
    with pytest.raises(TypeError, match="cannot load into 'epoch'"):
        mu.load_checkpoint(path, epoch=1)
    with pytest.raises(mu.CheckpointError, match="not a state of the random generator"):
        mu.set_rng_state(np.ones(2))
