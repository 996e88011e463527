import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mushin_py as mu

ROWS = np.arange(50)


def order(batches):
    return [row for batch in batches for row in batch.tolist()]


def test_rows_stay_together_and_come_once():
    images = mu.Variable(ROWS[:, None, None] * np.ones((2, 3)), mu.float64)
    batches = mu.batches(images, ROWS, ROWS / 2, ROWS.astype(np.uint8), batch_size=16)
    epoch = list(batches)
    assert len(batches) == 4
    assert [batch[0].shape for batch in epoch] == [(16, 2, 3)] * 3 + [(2, 2, 3)]
    assert [tensor.dtype for tensor in epoch[0]] == [mu.float64, mu.int64, mu.float32, mu.int32]
    assert {type(tensor) for tensor in epoch[0]} == {mu.Constant}
    pictures, rows, halves, small = (np.concatenate(column) for column in zip(*epoch, strict=True))
    assert sorted(rows) == ROWS.tolist() != rows.tolist()
    for other in (pictures[:, 1, 2], halves * 2, small):
        np.testing.assert_array_equal(other, rows)


def test_each_epoch_has_a_new_order_that_the_random_state_repeats():
    batches = mu.batches(ROWS, batch_size=7)
    first, state, second = order(batches), mu.get_rng_state(), order(batches)
    mu.set_rng_state(state)
    assert order(mu.batches(ROWS, batch_size=9)) == second != first


def test_a_seed_fixes_the_order_and_leaves_the_generator_alone():
    state = mu.get_rng_state().tolist()
    one, again, two = (order(mu.batches(ROWS, batch_size=7, seed=seed)) for seed in (1, 1, 2))
    assert one == again != two
    assert mu.get_rng_state().tolist() == state


def test_in_order_and_without_the_short_batch():
    assert order(mu.batches(ROWS, batch_size=16, shuffle=False)) == ROWS.tolist()
    whole = mu.batches(ROWS, batch_size=16, shuffle=False, drop_last=True)
    assert (len(whole), order(whole)) == (3, ROWS[:48].tolist())
    assert list(mu.batches(ROWS[:0], batch_size=4)) == []


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ((ROWS, ROWS[1:]), {}, mu.ShapeError, r"cannot batch \[50\] with \[49\]"),
        ((np.array(1.0),), {}, mu.ShapeError, "first axis"),
        ((), {}, TypeError, "at least one"),
        (((ROWS, ROWS),), {}, TypeError, "not in a tuple"),
        ((ROWS.astype(str),), {}, mu.DTypeError, "strings"),
        ((ROWS,), {"batch_size": 0}, ValueError, "at least 1"),
        ((ROWS,), {"batch_size": 51, "drop_last": True}, ValueError, "no batch of 51 from 50 rows"),
    ],
)
def test_bad_arguments(data, options, error, message):
    with pytest.raises(error, match=message):
        mu.batches(*data, **{"batch_size": 4} | options)


def test_mypy_keeps_the_trailing_sizes(tmp_path):
    source = """
from typing import Any, Literal as L, assert_type
import numpy as np
import mushin_py as mu

def train(images: mu.Variable[L[50], L[8], L[8]], labels: mu.Constant[L[50]]) -> None:
    for image in mu.batches(images, batch_size=4):
        assert_type(image, mu.Constant[Any, L[8], L[8]])
    for _, array, label in mu.batches(images, np.zeros((50, 3)), labels, batch_size=4):
        assert_type(array, mu.Constant[Any, *tuple[Any, ...]])
        assert_type(label, mu.Constant[Any])
"""
    (tmp_path / "case.py").write_text(source)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        "--cache-dir",
        tmp_path,
        tmp_path / "case.py",
    ]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stdout + result.stderr
