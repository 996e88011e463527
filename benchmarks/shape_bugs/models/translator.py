"""Sequence to sequence: a GRU encoder, and a decoder that attends to it one step at a time."""

from dataclasses import dataclass
from typing import Generic

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, H, S, T, V


@dataclass(frozen=True)
class Settings:
    source_words: int
    embedding: int


class AdditiveAttention(nn.Module, Generic[H]):
    def __init__(self, hidden: H, inner: int) -> None:
        self.query = nn.Linear(hidden, inner, bias=False)
        self.key = nn.Linear(hidden, inner)
        self.score = nn.Linear(inner, 1)

    def __call__(
        self, state: Tensor[B, H], memory: Variable[B, S, H], padding: Constant[B, S]
    ) -> Variable[B, H]:
        energy = (self.query(state).unsqueeze(1) + self.key(memory)).tanh()
        weights = mu.where(padding, -1e9, self.score(energy).squeeze(2)).softmax(axis=1)
        return (weights.unsqueeze(1) @ memory).squeeze(1)


class Translator(nn.Module, Generic[V, H]):
    def __init__(self, settings: Settings, target_words: V, hidden: H) -> None:
        self.source = nn.Embedding(settings.source_words, settings.embedding)
        self.target = nn.Embedding(target_words, settings.embedding)
        self.encoder = nn.GRU(settings.embedding, hidden, batch_first=True)
        self.attention = AdditiveAttention(hidden, 10)
        self.decoder = nn.GRU(settings.embedding + hidden, hidden, batch_first=True)
        self.out = nn.Linear(2 * hidden, target_words)

    def __call__(self, source: Constant[B, S], target: Constant[B, T]) -> Variable[B, T, V]:
        memory, state = self.encoder(self.source(source))
        embedded = self.target(target)
        steps = []
        for step in range(target.shape[1]):
            context = self.attention(state[0], memory, source == 0)
            given = mu.concat([embedded[:, step], context], axis=1)
            output, state = self.decoder(given[:, None], state)
            steps.append(self.out(mu.concat([output.squeeze(1), context], axis=-1)))
        return mu.stack(steps, axis=1)


def main() -> None:
    model = Translator(Settings(40, 12), 30, 16)
    source, target = mu.randint(0, 40, (5, 9)), mu.randint(0, 30, (5, 4))
    logits = model(source, target[:, :-1])
    nn.cross_entropy(logits.permute(0, 2, 1), target[:, 1:], ignore_index=0).backward()
