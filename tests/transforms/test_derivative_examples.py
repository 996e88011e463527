"""The examples that show derivatives find the answers that they are known to have."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_oscillator_follows_the_exact_solution(printed, tmp_path):
    assert float(re.search(r"exact solution: (\S+)", printed("oscillator.py"))[1]) < 1e-3
    assert (tmp_path / "oscillator.png").exists()


def test_the_fit_is_within_three_standard_errors(printed):
    rows = re.findall(r"= (\S+) \+- (\S+) +\(true: (\S+)\)", printed("scipy_fit.py"))
    assert [abs(float(got) - float(true)) < 3 * float(error) for got, error, true in rows] == [True] * 4


def test_the_custom_operations_recover_their_parameters(printed):
    found = re.findall(r"(?:decay|frequency) = (\S+)", printed("custom_operation.py"))
    assert list(map(float, found)) == pytest.approx([0.8, 1.5], abs=1e-3)


def test_the_gaussian_process_agrees_with_scikit_learn(printed):
    text = printed("gaussian_process.py")
    ours, theirs = map(float, re.search(r"likelihood: (\S+), and scikit-learn's: (\S+)", text).groups())
    assert ours == pytest.approx(theirs, abs=1e-5)
    assert float(re.search(r"means and deviations: (\S+)", text)[1]) < 1e-4
