"""Images and captions in one space, by a contrastive loss. The image backbone is frozen."""

from typing import Generic
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, Batch, E, H, N, T, W


class Backbone(nn.Module):
    def __init__(self) -> None:
        self.conv1 = nn.Conv2d(3, 16, 3, stride=2)
        self.conv2 = nn.Conv2d(16, 40, 3, stride=2)

    def maps(self, images: Tensor[B, L[3], H, W]) -> Variable[B, L[40], int, int]:
        return self.conv2(self.conv1(images).relu()).relu()

    def __call__(self, images: Tensor[B, L[3], H, W]) -> Variable[B, L[40]]:
        return self.maps(images).flatten(2).mean(axis=2)


def normalize(x: Variable[*Batch, E]) -> Variable[*Batch, E]:
    return x / x.norm(axis=-1, keepdims=True)


class Towers(nn.Module, Generic[E]):
    def __init__(self, backbone: Backbone, shared: E) -> None:
        self.backbone = backbone.freeze()
        self.image_head = nn.Linear(40, shared)
        self.words = nn.Embedding(200, 24)
        self.attention = nn.MultiheadAttention(24, 3, batch_first=True)
        self.text_head = nn.Linear(24, shared)
        self.log_scale = Variable(2.0)

    def images(self, images: Constant[B, L[3], H, W]) -> Variable[B, E]:
        return normalize(self.image_head(self.backbone(images)))

    def captions(self, words: Constant[N, T]) -> Variable[N, E]:
        present = (words != 0).astype(mu.float32)
        x = self.words(words)
        x, _ = self.attention(x, x, x, key_padding_mask=words == 0)
        pooled = (x * present.unsqueeze(2)).sum(axis=1) / present.sum(axis=1, keepdims=True)
        return normalize(self.text_head(pooled))

    def __call__(self, images: Constant[B, L[3], H, W], words: Constant[N, T]) -> Variable[B, N]:
        return self.images(images) @ self.captions(words).T * self.log_scale.exp()


def contrastive_loss(logits: Variable[B, B]) -> Variable[()]:
    pairs = mu.arange(logits.shape[0])
    return (nn.cross_entropy(logits, pairs) + nn.cross_entropy(logits.T, pairs)) / 2


def main() -> None:
    model = Towers(Backbone(), 18)
    images = mu.rand(6, 3, 21, 27)
    contrastive_loss(model(images, mu.randint(0, 200, (6, 11)))).backward()
    trained = model.freeze()
    classes = trained.captions(mu.randint(0, 200, (10, 4)))
    mu.einsum("be,ne->bn", trained.images(images), classes).topk(5, axis=1)
