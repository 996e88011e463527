"""Two and three ranks against one process. scenarios.py has what the ranks do."""

import os
import pickle

import numpy as np
import pytest
import scenarios
from numpy.testing import assert_allclose, assert_equal

import mushin_py as mu

pytestmark = pytest.mark.distributed


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request, launch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    job = launch(request.param, scenarios.__file__, folder)
    assert job.returncode == 0, job.stdout
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(request.param)]


@pytest.fixture(scope="module")
def alone():
    return scenarios.train(jit=True)


@pytest.mark.parametrize("mode", ["jit", "plain"])
def test_fifty_steps_give_the_weights_of_one_process(ranks, alone, mode):
    first = ranks[0][mode]
    assert len(first["losses"]) == 50
    assert_allclose(first["losses"], alone["losses"], rtol=0, atol=1e-5)
    for key, expected in alone["weights"].items():
        assert np.abs(expected - alone["start"][key]).max() > 0.01
        assert_allclose(first["weights"][key], expected, rtol=0, atol=1e-5)
    # Bit for bit, or the copies would drift apart.
    for other in ranks[1:]:
        assert_equal(other[mode], first)


def test_each_rank_has_its_place_and_its_cores(ranks):
    size, allowed = len(ranks), os.sched_getaffinity(0)
    assert [each["world"] for each in ranks] == [mu.distributed.World(at, size, at) for at in range(size)]
    share = max(1, len(allowed) // size)
    assert [len(each["cores"]) for each in ranks] == [share] * size
    assert len(set().union(*[each["cores"] for each in ranks])) == min(len(allowed), share * size)
    if mu.device().kind == "cpu":
        assert [each["threads"] for each in ranks] == [share] * size


def test_shards_make_up_the_batches_of_rank_0(ranks):
    mu.seed(0)
    shuffled = mu.batches(np.arange(9), batch_size=4)
    epochs = (shuffled, shuffled, mu.batches(np.arange(9), batch_size=4, shuffle=False))
    whole = [[batch.tolist() for batch in epoch] for epoch in epochs]
    for rank, results in enumerate(ranks):
        assert results["shards"] == [[batch[rank :: len(ranks)] for batch in epoch] for epoch in whole]


def test_missing_empty_and_double_gradients(ranks):
    weights = np.arange(1, len(ranks) + 1)
    for results in ranks:
        everywhere, double, first_only, empty, nowhere = results["odd gradients"]
        assert_allclose(everywhere, [np.average(weights, weights=weights)] * 2, rtol=1e-6)
        assert_allclose(double, [1 + 1e-12], rtol=1e-15)
        assert_allclose(first_only, [1 / weights.sum()] * 2, rtol=1e-6)
        assert empty.shape == (0, 2)
        assert_equal(nowhere, [0, 0])


def test_buckets_are_sent_while_the_backward_pass_goes_on(ranks):
    for results in ranks:
        names, gradients, slip = results["overlapped"]
        first, second, last = [at for at, name in enumerate(names) if "all_reduce" in name]
        assert first + 1 < second < last - 1
        assert_equal(gradients, np.full((3, 20, 20), 10 * (len(ranks) - 1)))
        assert "rank 0: averaging 2 tensors" in slip


def test_every_average_runs_once_and_in_order(ranks):
    x = np.arange(1.0, len(ranks) + 1)
    for rank, results in enumerate(ranks):
        terms = [x, np.where(x == 1, x, -x), x if rank else 2 * x]
        expected = [np.average(terms, 1), np.average(terms, 1, x - 1), [0, 0, 0]]
        assert_allclose(results["averages"][0], expected, rtol=1e-6)
    assert ranks[0]["averages"][1] == [(len(ranks) - 1) / 2, 1j]


def test_all_ranks_get_the_same_error_and_can_go_on(ranks):
    load, save, average, shard = ranks[0]["refusals"]
    assert load.startswith("FileNotFoundError")
    assert save.startswith("CheckpointError: cannot save")
    assert "rank 0: averaging 1 tensor of 8 bytes" in average
    assert "averaging 1 tensor of 12 bytes" in average
    assert "from 8 rows" in shard
    assert "from 9 rows" in shard
    assert all(results["refusals"] == ranks[0]["refusals"] for results in ranks)


def test_rank_0_writes_and_all_resume_bit_for_bit(ranks):
    runs = [results["resumed"] for results in ranks]
    assert [run["written"] for run in runs] == [True] + [False] * (len(runs) - 1)
    assert not np.array_equal(runs[0]["own"]["0.running_mean"], runs[1]["own"]["0.running_mean"])
    for run in runs:
        assert run["epoch"] == 7
        assert_equal(run["loaded"], runs[0]["own"])
        assert_equal(run["mask again"], run["mask"])
        assert_equal(run["resumed"]["0.weight"], runs[0]["went on"]["0.weight"])


def test_ranks_drop_out_different_elements(ranks):
    assert len({results["resumed"]["mask"].tobytes() for results in ranks}) == len(ranks)
