"""The example of a graph convolution. Its tests run in one process, which shares their kernels."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import mushin_py as mu
from mushin_py._check.program import check

PATH = Path(__file__).parents[2] / "examples" / "graph_convolution.py"


def test_the_graph_spreads_the_labels(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [PATH.name])
    runpy.run_path(str(PATH), run_name="__main__")
    alone, joined = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert joined > 88 and joined > alone + 4


def test_it_trains_as_the_same_model_does_in_pytorch():
    torch, example = pytest.importorskip("torch"), runpy.run_path(str(PATH))
    (images, digits), labelled = load_digits(return_X_y=True), np.arange(50)
    mu.seed(0)
    model, graph = example["GraphNetwork"](), example["neighbour_graph"](images, 10)
    peer = torch.nn.ModuleDict({"hidden": torch.nn.Linear(64, 32), "out": torch.nn.Linear(32, 10)})
    peer.load_state_dict({key: torch.tensor(value.numpy()) for key, value in model.state_dict().items()})
    adjacency, pixels = (
        torch.tensor(graph.to_scipy().toarray()).to_sparse(),
        torch.tensor(images / 16).float(),
    )
    adam, expected = torch.optim.Adam(peer.parameters(), lr=0.01, weight_decay=5e-4), []
    for _ in range(30):
        logits = adjacency @ peer.out((adjacency @ peer.hidden(pixels)).relu())
        loss = torch.nn.functional.cross_entropy(logits[labelled], torch.tensor(digits[labelled]))
        adam.zero_grad()
        loss.backward()
        adam.step()
        expected.append(loss.item())
    losses = example["train"](model, graph, mu.Constant(images / 16), labelled, digits[labelled], 30)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)


def test_the_checker_passes_it_and_finds_a_wrong_size():
    verdict = check(str(PATH))
    assert not verdict.findings and not verdict.faults
    wrong = PATH.read_text().replace("(1797, 1797))", "(1797, 1800))")
    assert "1800 != 1797" in check(str(PATH), wrong).findings[0].message
