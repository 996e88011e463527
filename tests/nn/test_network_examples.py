"""The transformer and ResNet examples. `pytest -m pretrained` runs those that download weights."""

import re
import runpy
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import mushin_py as mu

EXAMPLES = Path(__file__).parents[2] / "examples"


def imported(name):
    return SimpleNamespace(**runpy.run_path(EXAMPLES / f"{name}.py"))


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def fetched(example, files):
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(example.REPOSITORY, allow_patterns=files))


def test_char_gpt_learns_a_text_and_continues_it(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("the quick brown fox jumps over a lazy dog\n" * 40)
    options = ["--steps", "150", "--layers", "1", "--length", "30", "--temperature", "0.1"]
    result = run("char_gpt", text, *options, "--prompt", "the quick")
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"Held-out loss: (\S+)", result.stdout)[1]) < 0.1
    assert "the quick brown fox jumps over a lazy" in result.stdout


@pytest.mark.parametrize(
    ("name", "option", "message"),
    [
        ("char_gpt", [], "Is a directory"),
        ("distilgpt2", ["--folder"], "has no model.safetensors and no tokenizer.json"),
        ("resnet18", ["--folder"], "model.safetensors"),
    ],
)
def test_an_example_says_what_is_wrong_with_a_path(name, option, message, tmp_path):
    result = run(name, *option, tmp_path)
    assert result.returncode == 2
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.pretrained
def test_distilgpt2_agrees_with_transformers():
    import torch
    import transformers

    example = imported("distilgpt2")
    folder = fetched(example, [*example.FILES, "config.json"])
    model, reference = example.load(folder), transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    tokenizer = example.Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode("In a small village by the sea, there lived").ids
    with torch.no_grad():
        tokens = reference.generate(torch.tensor([prompt]), max_new_tokens=40, do_sample=False)
        expected = reference(tokens).logits[0].numpy()
    tokens = tokens[0].tolist()
    assert len(tokens) == len(prompt) + 40
    assert prompt + list(example.generate(model, prompt, 40)) == tokens

    whole = model.logits(model(mu.Constant(tokens), mu.Constant(0), model.new_caches(len(tokens)))).numpy()
    caches = model.new_caches(64)
    pieces = {0: tokens[:30], 30: tokens[30:31], 31: tokens[31:]}
    states = [model(mu.Constant(piece), mu.Constant(seen), caches) for seen, piece in pieces.items()]
    cached = model.logits(mu.concat(states)).numpy()
    print(f"largest differences: {np.abs(whole - expected).max():.1e}, {np.abs(cached - expected).max():.1e}")
    np.testing.assert_allclose(whole, expected, rtol=0, atol=1e-3)
    np.testing.assert_allclose(cached, expected, rtol=0, atol=1e-3)


def pytorch_resnet18():
    from torch import nn

    class Block(nn.Module):
        def __init__(self, before, after):
            super().__init__()
            stride = after // before
            self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
            self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
            shortcut = nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)
            self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

        def forward(self, x):
            return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()

    widths = [64, 64, 128, 256, 512]
    parts = {
        "conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        "bn1": nn.BatchNorm2d(64),
        "relu": nn.ReLU(),
        "maximum": nn.MaxPool2d(3, 2, 1),
        **{
            f"layer{at}": nn.Sequential(Block(widths[at - 1], widths[at]), Block(widths[at], widths[at]))
            for at in range(1, 5)
        },
        "average": nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten(),
        "fc": nn.Linear(512, 1000),
    }
    return nn.Sequential(OrderedDict(parts)).eval()


@pytest.mark.pretrained
def test_resnet18_agrees_with_pytorch():
    import torch
    from safetensors.torch import load_file

    example = imported("resnet18")
    folder = fetched(example, ["model.safetensors"])
    reference = pytorch_resnet18()
    reference.load_state_dict(load_file(folder / "model.safetensors"))
    images = mu.concat(
        [
            example.read_image(example.SAMPLE),
            mu.Constant(np.random.default_rng(0).normal(size=(1, 3, 224, 224))),
        ]
    )
    with torch.no_grad():
        expected = reference(torch.from_numpy(images.numpy())).numpy()
    logits = example.load(folder)(images).numpy()
    print(f"largest difference: {np.abs(logits - expected).max():.1e}")
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("resnet18", [], "military uniform"),
        ("distilgpt2", ["Once upon a", "--tokens", "1"], "Once upon a time"),
    ],
)
def test_a_pretrained_example_runs(name, arguments, expected):
    result = run(name, *arguments)
    assert result.returncode == 0, result.stderr
    assert expected in result.stdout
