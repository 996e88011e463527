"""Four training steps: forward, cross-entropy, backward, Adam, and reading the loss.

Each model is written once, over either library's `nn`, so that both train the same thing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import mushin_py as mu

Array = np.ndarray[Any, np.dtype[Any]]
Step = Callable[[], float]

BATCHES = {"tiny": 64, "mlp": 128, "cnn": 64, "gpt": 16}
VOCABULARY, WIDTH, HEADS, LENGTH = 96, 128, 4, 64


def data(name: str, scale: int = 1) -> tuple[Array, Array]:
    random, batch = np.random.default_rng(0), BATCHES[name] * scale
    if name == "gpt":
        return random.integers(VOCABULARY, size=(batch, LENGTH)), random.integers(
            VOCABULARY, size=batch * LENGTH
        )
    shape, classes = {"tiny": ((2,), 2), "mlp": ((784,), 10), "cnn": ((1, 28, 28), 10)}[name]
    return random.standard_normal((batch, *shape), np.float32), random.integers(classes, size=batch)


def model(name: str, nn: Any, attention: Callable[..., Any], arange: Callable[[int], Any]) -> Any:
    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm, self.project, self.merge = (
                nn.LayerNorm(WIDTH),
                nn.Linear(WIDTH, 3 * WIDTH),
                nn.Linear(WIDTH, WIDTH),
            )
            self.mixer = nn.Sequential(
                nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
            )

        def __call__(self, x: Any) -> Any:
            batch, length, width = x.shape
            parts = self.project(self.norm(x)).chunk(3, -1)
            heads = [part.reshape(batch, length, HEADS, width // HEADS).transpose(1, 2) for part in parts]
            x = x + self.merge(
                attention(*heads, is_causal=True).transpose(1, 2).reshape(batch, length, width)
            )
            return x + self.mixer(x)

    class GPT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
            self.layers = nn.Sequential(Block(), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

        def __call__(self, text: Any) -> Any:
            return self.layers(self.tokens(text) + self.positions(arange(text.shape[1]))).reshape(
                -1, VOCABULARY
            )

    def stage(inputs: int, outputs: int) -> list[Any]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]

    if name == "gpt":
        return GPT()
    if name == "cnn":
        return nn.Sequential(*stage(1, 16), *stage(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
    (inputs, hidden, outputs), activation = (
        ((2, 32, 2), nn.Tanh) if name == "tiny" else ((784, 256, 10), nn.ReLU)
    )
    return nn.Sequential(
        nn.Linear(inputs, hidden),
        activation(),
        nn.Linear(hidden, hidden),
        activation(),
        nn.Linear(hidden, outputs),
    )


def our_model(name: str) -> Any:
    mu.seed(0)
    return model(name, mu.nn, mu.nn.scaled_dot_product_attention, mu.arange)


def weights(name: str) -> dict[str, Array]:
    return {key: tensor.numpy() for key, tensor in our_model(name).state_dict().items()}


def our_step(network: Any) -> Callable[[mu.Constant, mu.Constant], mu.Constant]:
    adam = mu.optim.Adam(network.parameters(), lr=1e-3)

    def step(inputs: mu.Constant, labels: mu.Constant) -> mu.Constant:
        loss = mu.nn.cross_entropy(network(inputs), labels)
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.freeze()

    return step


def ours(name: str, jit: bool = True, scale: int = 1) -> Step:
    step = our_step(our_model(name))
    step = mu.jit(step) if jit else step
    inputs, labels = map(mu.Constant, data(name, scale))
    return lambda: float(step(inputs, labels).item())


def pytorch(name: str, start: dict[str, Array] | None, scale: int = 1) -> Step:
    import torch

    network = model(name, torch.nn, torch.nn.functional.scaled_dot_product_attention, torch.arange)
    if start is not None:
        network.load_state_dict({key: torch.tensor(array) for key, array in start.items()})
    inputs, labels = map(torch.tensor, data(name, scale))
    if name == "cnn":
        # Much its faster layout on a CPU.
        network = network.to(memory_format=torch.channels_last)
    adam = torch.optim.Adam(network.parameters(), lr=1e-3, fused=True)

    def step() -> float:
        loss = torch.nn.functional.cross_entropy(network(inputs), labels)
        adam.zero_grad()
        loss.backward()
        adam.step()
        return float(loss.item())

    return step
