import re
import subprocess
import sys
import time
from pathlib import Path

import mushin_py as mu

EXAMPLES = Path(__file__).parents[2] / "examples"


def command(name, *arguments):
    return [sys.executable, EXAMPLES / name, *map(str, arguments)]


def output(*arguments):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr
    return result.stdout


def accuracy(printed):
    correct, count = re.search(r"Held-out accuracy: .* \((\d+) of (\d+)\)", printed).groups()
    return int(correct) / int(count)


def test_digits_reaches_96_percent():
    assert accuracy(output("digits.py")) >= 0.96


def test_a_killed_cnn_run_resumes_to_the_same_bits(tmp_path):
    small = ["mnist_cnn.py", "--images", 500, "--epochs", 8, "--resume", "--checkpoint"]
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    assert accuracy(output(*small, whole)) > 0.8

    with subprocess.Popen(
        command(*small, killed), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as run:
        while not killed.exists() and run.poll() is None:
            time.sleep(0.002)
        run.kill()
    epoch = mu.load(killed)["epoch"].item()
    assert epoch < 8
    assert f"Resuming after epoch {epoch}" in output(*small, killed)
    assert killed.read_bytes() == whole.read_bytes()
