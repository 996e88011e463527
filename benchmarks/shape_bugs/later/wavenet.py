"""WaveNet: gated, dilated, causal convolutions over audio, conditioned on a speaker and a spectrogram."""

from typing import Final, Generic
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, C, Div, K, T

LEVELS: Final = 64
MELS: Final = 20


class Gated(nn.Module, Generic[C, K]):
    def __init__(self, channels: C, skip: K, dilation: int) -> None:
        self.dilation = dilation
        self.conv = nn.Conv1d(channels, 2 * channels, 2, dilation=dilation)
        self.local = nn.Conv1d(MELS, 2 * channels, 1)
        self.residual = nn.Conv1d(channels, channels, 1)
        self.skip = nn.Conv1d(channels, skip, 1)

    def __call__(
        self, x: Variable[B, C, T], mel: Tensor[B, L[20], T]
    ) -> tuple[Variable[B, C, T], Variable[B, K, T]]:
        h = self.conv(x.pad([(0, 0), (0, 0), (self.dilation, 0)])) + self.local(mel)
        signal, gate = h.chunk(2, axis=1)
        h = signal.tanh() * gate.sigmoid()
        return x + self.residual(h), self.skip(h)


class WaveNet(nn.Module):
    def __init__(self, speakers: int, depth: int) -> None:
        self.samples = nn.Embedding(LEVELS, 12)
        self.voices = nn.Embedding(speakers, MELS)
        self.layers = [Gated(12, 28, 2**level) for level in range(depth)]
        self.head = nn.Sequential(nn.ReLU(), nn.Conv1d(28, 36, 1), nn.ReLU(), nn.Conv1d(36, LEVELS, 1))

    def __call__(
        self, audio: Constant[B, T], mel: Constant[B, L[20], Div[T, L[8]]], speaker: Constant[B]
    ) -> Variable[B, L[64], T]:
        condition = mel.repeat_interleave(8, axis=2) + self.voices(speaker).unsqueeze(-1)
        x = self.samples(audio).transpose(1, 2)
        skips = []
        for layer in self.layers:
            x, skip = layer(x, condition)
            skips.append(skip)
        return self.head(mu.stack(skips).sum(axis=0))


def main() -> None:
    model = WaveNet(speakers=7, depth=4)
    audio, mel, speaker = mu.randint(0, LEVELS, (3, 41)), mu.randn(3, MELS, 5), mu.randint(0, 7, (3,))
    nn.cross_entropy(model(audio[:, :-1], mel, speaker), audio[:, 1:]).backward()
    following = mu.categorical(model.freeze()(audio[:, 1:], mel, speaker)[:, :, -1])
    mu.concat([audio, following[:, None]], axis=1)
