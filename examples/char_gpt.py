"""Train a small GPT on the characters of a text file, then sample from it.

Without a file, the text is Python's own reference manual, which every installation has.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from typing import Final
from typing import Literal as L

import numpy as np
from tqdm import trange

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn, optim
from mushin_py.typing import B, T

CONTEXT: Final = 64
BATCH: Final = 16
#: The model reads the bytes of UTF-8, so it takes any text and any prompt.
SYMBOLS: Final = 256


class Block(nn.Module):
    def __init__(self) -> None:
        self.attention_norm = nn.LayerNorm(128)
        self.attention = nn.MultiheadAttention(128, num_heads=4, batch_first=True)
        self.mixer_norm = nn.LayerNorm(128)
        self.widen = nn.Linear(128, 512)
        self.narrow = nn.Linear(512, 128)

    def __call__(self, x: Tensor[B, T, L[128]]) -> Variable[B, T, L[128]]:
        normed = self.attention_norm(x)
        attended, _ = self.attention(normed, normed, normed, is_causal=True, need_weights=False)
        mixed = x + attended
        return mixed + self.narrow(self.widen(self.mixer_norm(mixed)).gelu())


class GPT(nn.Module):
    def __init__(self, layers: int) -> None:
        self.symbols = nn.Embedding(SYMBOLS, 128)
        self.positions = nn.Embedding(CONTEXT, 128)
        self.blocks = [Block() for _ in range(layers)]
        self.norm = nn.LayerNorm(128)
        self.head = nn.Linear(128, SYMBOLS)

    def __call__(self, text: Constant[B, T]) -> Variable[B, T, L[256]]:
        """For each position, the logits of the symbol that follows it."""
        x = self.symbols(text) + self.positions(mu.arange(text.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def excerpts(text: bytes, random: np.random.Generator) -> Constant[L[16], L[65]]:
    """A batch of random windows, each with one symbol more than the model reads."""
    starts = random.integers(len(text) - CONTEXT, size=(BATCH, 1))
    windows = np.frombuffer(text, np.uint8)[starts + np.arange(CONTEXT + 1)]
    return Constant(windows).assert_shape(BATCH, 65)


def train(model: GPT, text: bytes, steps: int, random: np.random.Generator) -> None:
    adamw = optim.AdamW(model.parameters(), lr=4e-3, betas=(0.9, 0.99))
    schedule = optim.lr_scheduler.WarmupCosineLR(adamw, warmup_steps=steps // 20, total_steps=steps)

    @mu.jit
    def step(windows: Constant[L[16], L[65]]) -> Constant[()]:
        logits = model(windows[:, :-1])
        loss = nn.cross_entropy(logits.reshape(-1, SYMBOLS), windows[:, 1:].flatten())
        adamw.zero_grad()
        loss.backward()
        optim.clip_grad_norm_(model.parameters(), 1.0)
        adamw.step()
        return loss.freeze()

    for _ in (progress := trange(steps, desc="training", unit="step")):
        progress.set_postfix(loss=f"{step(excerpts(text, random)).item():.3f}", refresh=False)
        schedule.step()


def held_out_loss(model: nn.Frozen[GPT], text: bytes, random: np.random.Generator) -> float:
    losses = []
    for _ in range(20):
        windows = excerpts(text, random)
        logits = model(windows[:, :-1])
        losses.append(nn.cross_entropy(logits.reshape(-1, SYMBOLS), windows[:, 1:].flatten()).item())
    return float(np.mean(losses))


def sample(model: nn.Frozen[GPT], prompt: bytes, length: int, temperature: float) -> bytes:
    @mu.jit
    def draw(window: Constant[L[1], L[64]]) -> Constant[L[64]]:
        return mu.categorical(model(window)[0] / temperature)

    text = bytearray(prompt)
    for _ in trange(length, desc="sampling", unit="symbol"):
        recent = text[-CONTEXT:]
        # No position sees those after it, so padding lets one recording serve every length.
        window = Constant([list(recent.ljust(CONTEXT))]).assert_shape(1, CONTEXT)
        text.append(draw(window).numpy()[len(recent) - 1])
    return bytes(text)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a character-level GPT, then sample from it.")
    parser.add_argument("file", nargs="?", type=Path, help="the text to learn (default: Python's manual)")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--prompt", default="The ")
    parser.add_argument("--length", type=int, default=400, help="of the sample")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not arguments.prompt or arguments.steps < 1 or not arguments.temperature > 0:
        parser.error("--prompt must not be empty, and --steps and --temperature must be positive")
    try:
        text = arguments.file.read_bytes() if arguments.file else "\n".join(topics.values()).encode()
    except OSError as error:
        parser.error(str(error))
    held_out = len(text) // 10
    if held_out <= CONTEXT:
        parser.error(f"the text has {len(text)} bytes, and needs at least {10 * (CONTEXT + 1)}")

    mu.seed(arguments.seed)
    random = np.random.default_rng(arguments.seed)
    model = GPT(arguments.layers)
    print(f"Training {sum(weight.size for weight in model.parameters()):,} parameters on {mu.device()}")
    train(model, text[:-held_out], arguments.steps, random)
    frozen = model.freeze()
    print(f"Held-out loss: {held_out_loss(frozen, text[-held_out:], random):.3f}")
    written = sample(frozen, arguments.prompt.encode(), arguments.length, arguments.temperature)
    print(written.decode(errors="replace"))


if __name__ == "__main__":
    main()
