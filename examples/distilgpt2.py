"""Continue a text with distilgpt2, from its published weights and with a key/value cache.

The attributes are named as in the checkpoint, so that `load_state_dict` finds each weight's place.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Final, TypeAlias
from typing import Literal as L

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from tqdm import tqdm

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import T

REPOSITORY: Final = "distilbert/distilgpt2"
FILES: Final = ["model.safetensors", "tokenizer.json"]
POSITIONS: Final = 1024
END_OF_TEXT: Final = 50256

#: A row for each token, with its key and its value in one layer. The size is fixed, so jit records once.
Cache: TypeAlias = nn.Buffer[int, L[1536]]


class Attention(nn.Module):
    def __init__(self) -> None:
        self.c_attn = nn.Linear(768, 2304)
        self.c_proj = nn.Linear(768, 768)

    def __call__(self, x: Tensor[T, L[768]], positions: Constant[T], cache: Cache) -> Variable[T, L[768]]:
        length = x.shape[0]
        queries, new = self.c_attn(x).split([768, 1536], axis=1)
        pairs = mu.scatter_add(cache, positions.unsqueeze(1), new)
        cache.assign(pairs.freeze())
        past = pairs.reshape(pairs.shape[0], 2, 12, 64).permute(1, 2, 0, 3)
        heads = queries.reshape(length, 12, 64).transpose(0, 1)
        mixed = nn.scaled_dot_product_attention(
            heads, past[0], past[1], is_causal=True, causal_offset=positions[0]
        )
        return self.c_proj(mixed.transpose(0, 1).reshape(length, 768))


class Perceptron(nn.Module):
    def __init__(self) -> None:
        self.c_fc = nn.Linear(768, 3072)
        self.c_proj = nn.Linear(3072, 768)

    def __call__(self, x: Tensor[T, L[768]]) -> Variable[T, L[768]]:
        return self.c_proj(self.c_fc(x).gelu(approximate="tanh"))


class Block(nn.Module):
    def __init__(self) -> None:
        self.ln_1 = nn.LayerNorm(768)
        self.attn = Attention()
        self.ln_2 = nn.LayerNorm(768)
        self.mlp = Perceptron()

    def __call__(self, x: Tensor[T, L[768]], positions: Constant[T], cache: Cache) -> Variable[T, L[768]]:
        attended = x + self.attn(self.ln_1(x), positions, cache)
        return attended + self.mlp(self.ln_2(attended))


class GPT2(nn.Module):
    def __init__(self) -> None:
        self.wte = nn.Embedding(50257, 768)
        self.wpe = nn.Embedding(POSITIONS, 768)
        self.h = [Block() for _ in range(6)]
        self.ln_f = nn.LayerNorm(768)

    def __call__(self, tokens: Constant[T], seen: Constant[()], caches: list[Cache]) -> Variable[T, L[768]]:
        """The final states of `tokens`, which follow the `seen` ones in `caches` and are added to them."""
        positions = mu.arange(tokens.shape[0]) + seen
        x = self.wte(tokens) + self.wpe(positions)
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, positions, cache)
        return self.ln_f(x)

    def logits(self, states: Tensor[T, L[768]]) -> Variable[T, L[50257]]:
        return states @ self.wte.weight.T

    def new_caches(self, capacity: int) -> list[Cache]:
        return [nn.Buffer(mu.zeros(capacity, 1536)) for _ in self.h]


def load(folder: Path) -> nn.Frozen[GPT2]:
    state = {}
    for key, tensor in mu.load(folder / "model.safetensors").items():
        # The checkpoint also stores a causal mask, and its linear weights are [in, out].
        if not key.endswith(".attn.bias"):
            transposed = ".c_" in key and key.endswith(".weight")
            state[key.removeprefix("transformer.")] = tensor.T if transposed else tensor
    model = GPT2()
    model.load_state_dict(state)
    return model.freeze()


@mu.jit
def next_logits(
    model: nn.Frozen[GPT2], tokens: Constant[T], seen: Constant[()], caches: list[Cache]
) -> Constant[L[50257]]:
    return model.logits(model(tokens, seen, caches)[-1:])[0]


def generate(
    model: nn.Frozen[GPT2], prompt: list[int], count: int, temperature: float = 0.0
) -> Iterator[int]:
    """Up to `count` tokens that follow `prompt`. At a temperature of 0, each is the likeliest."""
    caches, seen, unread = model.new_caches(len(prompt) + count), 0, prompt
    for _ in range(count):
        logits = next_logits(model, Constant(unread).assert_shape(len(unread)), Constant(seen), caches)
        token = int(mu.categorical(logits / temperature) if temperature else logits.argmax())
        if token == END_OF_TEXT:
            return
        yield token
        seen, unread = seen + len(unread), [token]


def main() -> None:
    parser = argparse.ArgumentParser(description="Continue a text with distilgpt2.")
    parser.add_argument("prompt", nargs="?", default="The best way to learn a new language is")
    parser.add_argument("--tokens", type=int, default=40, help="how many to add")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--folder", type=Path, help=f"with {' and '.join(FILES)} (default: fetch {REPOSITORY})"
    )
    arguments = parser.parse_args()
    if arguments.tokens < 0 or not arguments.temperature >= 0:
        parser.error("--tokens and --temperature must not be negative")
    folder = arguments.folder or Path(snapshot_download(REPOSITORY, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        parser.error(f"{folder} has no {' and no '.join(missing)}")

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids or [END_OF_TEXT]
    if len(prompt) + arguments.tokens > POSITIONS:
        parser.error(f"{len(prompt)} + {arguments.tokens} tokens are more than the model's {POSITIONS}")
    model = load(folder)
    mu.seed(arguments.seed)
    tokens = generate(model, prompt, arguments.tokens, arguments.temperature)
    print(tokenizer.decode(prompt + list(tqdm(tokens, total=arguments.tokens, unit="token"))))


if __name__ == "__main__":
    main()
