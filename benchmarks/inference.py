"""The pretrained examples beside PyTorch in inference mode. It needs `transformers`, and fetches weights."""

import argparse
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timing
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

import mushin_py as mu

ROOT = Path(__file__).parents[1]


def compare(name: str, ours: Callable[[], Any], theirs: Callable[[], Any], rounds: int) -> None:
    np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=1e-3, err_msg=name)
    times = timing.race({"ours": ours, "pytorch": theirs}, rounds)
    print(timing.row(name, times["ours"], times["pytorch"]), flush=True)


def distilgpt2(rounds: int) -> None:
    example = runpy.run_path(str(ROOT / "examples/distilgpt2.py"))
    folder = Path(snapshot_download(example["REPOSITORY"], allow_patterns=[*example["FILES"], "config.json"]))
    model, peer = example["load"](folder), transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    tokens = np.random.default_rng(0).integers(50000, size=128)
    forward = mu.jit(lambda tokens: model.logits(model(tokens, mu.Constant(0), model.new_caches(128))))
    compare(
        "distilgpt2, 128 tokens at once",
        lambda: forward(tokens).numpy(),
        lambda: peer(torch.tensor(tokens)[None]).logits[0].numpy(),
        rounds,
    )
    prompt = tokens[:8].tolist()
    options = {"max_new_tokens": 32, "do_sample": False, "pad_token_id": example["END_OF_TEXT"]}
    compare(
        "distilgpt2, generating 32",
        lambda: list(example["generate"](model, prompt, 32)),
        lambda: peer.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].tolist(),
        max(3, rounds // 3),
    )


def resnet18(rounds: int) -> None:
    example = runpy.run_path(str(ROOT / "examples/resnet18.py"))
    folder = Path(snapshot_download(example["REPOSITORY"], allow_patterns=["model.safetensors"]))
    peer = runpy.run_path(str(ROOT / "tests/nn/test_network_examples.py"))["pytorch_resnet18"]()
    peer.load_state_dict(load_file(folder / "model.safetensors"))
    peer = peer.eval().to(memory_format=torch.channels_last)
    forward = mu.jit(example["load"](folder))

    def at(batch: int) -> None:
        images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
        ours, theirs = mu.Constant(images), torch.tensor(images).to(memory_format=torch.channels_last)
        compare(
            f"ResNet-18, batch {batch}", lambda: forward(ours).numpy(), lambda: peer(theirs).numpy(), rounds
        )

    at(1)
    at(8)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    print(mu.device())
    with torch.inference_mode():
        distilgpt2(rounds)
        resnet18(rounds)


if __name__ == "__main__":
    main()
