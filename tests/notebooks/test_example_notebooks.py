"""The notebooks in examples/ are stored with their outputs, run from top to bottom, learn, and pass mypy.

To store fresh outputs, run with `-m notebooks --basetemp FOLDER` and copy the notebooks from there.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(ROOT.glob("examples/*.ipynb"))
#: What each prints at its end, and the range that the figure must be in.
RESULTS = {
    "cnn": (r"Held-out accuracy: (\S+)%", 94, 100),
    "derivatives": (r"Largest error: (\S+)", 0, 0.02),
    "regression": (r"Held-out error: (\S+) mpg", 1, 3.5),
    "spectrogram": (r"Held-out accuracy: (\S+)%", 80, 100),
    "tour": (r"Mean squared error: (\S+),", 0.01, 0.04),
}
#: The tour shows one bug being caught.
PLANTED = "32 != 23"

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def source_of(path):
    return re.sub(r"(?m)^%.*", "", "\n".join("".join(cell["source"]) for cell in code_cells(path)))


def check_outputs(path):
    outputs = [output for cell in code_cells(path) for output in cell["outputs"]]
    printed = "".join("".join(output.get("text", "")) for output in outputs)
    pattern, low, high = RESULTS[path.stem]
    assert low <= float(re.search(pattern, printed)[1]) <= high
    assert any("image/png" in output.get("data", {}) for output in outputs)
    reports = re.findall(r"^mypy.*", printed, re.MULTILINE)
    assert [PLANTED in report for report in reports] == [True] * (path.stem == "tour"), reports


@each_notebook
def test_is_stored_with_the_outputs_of_one_run(path):
    check_outputs(path)
    cells, text = code_cells(path), path.read_text(encoding="utf-8")
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert len(text) < 300_000
    # Nothing of the machine that ran it, or of the day.
    assert not re.findall(r"/(?:tmp|home|root|Users)/|site-packages|\d{4}-\d\d-\d\dT| at 0x", text)


@pytest.mark.notebooks
@each_notebook
def test_runs(path, tmp_path, monkeypatch, mypy_cache):
    import nbclient
    import nbformat

    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600, record_timing=False, coalesce_streams=True)
    nbformat.write(notebook, tmp_path / path.name)
    check_outputs(tmp_path / path.name)


@pytest.mark.notebooks
@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_the_spectrogram_and_its_classifier_agree_with_scipy_and_scikit_learn():
    import matplotlib.pyplot as plt
    from scipy import signal
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    plt.switch_backend("agg")
    ours = {"__name__": "spectrogram"}
    exec(source_of(ROOT / "examples/spectrogram.ipynb"), ours)
    plt.close("all")

    # SciPy divides by the window's sum.
    spectra = 32 * signal.stft(ours["clips"], window="hann", nperseg=64, noverlap=48, boundary=None)[2]
    decibels = 10 * np.log10(np.abs(spectra) ** 2 + 1e-4)
    np.testing.assert_allclose(ours["decibels"].numpy(), decibels, rtol=0, atol=0.01)

    features, held_out = decibels.mean(axis=-1).reshape(len(decibels), -1), ours["held_out"]
    regression = LogisticRegression(C=1 / (ours["penalty"] * np.sum(~held_out)), tol=1e-8, max_iter=2000)
    peer = make_pipeline(StandardScaler(), regression).fit(features[~held_out], ours["labels"][~held_out])
    np.testing.assert_allclose(
        ours["probabilities"], peer.predict_proba(features[held_out]), rtol=0, atol=0.01
    )


@pytest.mark.notebooks
def test_mypy_finds_the_planted_bug_and_no_other(tmp_path, mypy_cache):
    scripts = [tmp_path / f"{path.stem}.py" for path in NOTEBOOKS]
    for path, script in zip(NOTEBOOKS, scripts, strict=True):
        script.write_text(source_of(path), encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--no-error-summary", "--follow-imports=silent", *scripts]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert re.fullmatch(rf"\S*tour.py:\d+: error: .*{PLANTED}.*\[shape\]\n(.*: note: .*\n)*", done.stdout), (
        done.stdout + done.stderr
    )
