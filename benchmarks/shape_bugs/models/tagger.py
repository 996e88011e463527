"""A bidirectional LSTM that tags words, with `NewType` sizes and plain `int` arguments."""

from typing import Literal as L
from typing import NewType

import mushin_py as mu
from mushin_py import Constant, Variable, nn

Batch = NewType("Batch", int)
Time = NewType("Time", int)


class Tagger(nn.Module):
    def __init__(self, words: int, embedding: int, hidden: int) -> None:
        self.words = nn.Embedding(words, embedding)
        self.letters = nn.Embedding(27, 6)
        self.spelling = nn.GRU(6, 14, batch_first=True)
        self.lstm = nn.LSTM(embedding + 14, hidden, num_layers=2, bidirectional=True)
        self.tags = nn.Linear(2 * hidden, 9)

    def __call__(
        self, words: Constant[Batch, Time], letters: Constant[Batch, Time, L[4]]
    ) -> Variable[Batch, Time, L[9]]:
        batch, time = words.shape
        _, last = self.spelling(self.letters(letters.reshape(batch * time, 4)))
        spelled = last.squeeze(0).reshape(batch, time, -1)
        x = mu.concat([self.words(words), spelled], axis=-1)
        states, _ = self.lstm(x.transpose(0, 1))
        return self.tags(states.transpose(0, 1))


def masked_loss(
    scores: Variable[Batch, Time, L[9]], tags: Constant[Batch, Time], lengths: Constant[Batch]
) -> Variable[()]:
    mask = mu.arange(tags.shape[1])[None, :] < lengths[:, None]
    losses = nn.cross_entropy(scores.transpose(1, 2), tags, reduction="none")
    return (mu.where(mask, losses, 0.0).sum(axis=1) / lengths).mean()


def main() -> None:
    batch, time = Batch(5), Time(3)
    model = Tagger(100, 12, 20)
    scores = model(mu.randint(0, 100, (batch, time)), mu.randint(0, 27, (batch, time, 4)))
    masked_loss(scores, mu.randint(0, 9, (batch, time)), mu.randint(1, 3, (batch,))).backward()
