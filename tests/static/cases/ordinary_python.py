# ruff: noqa: E501, RUF059
# fmt: off
"""Rebinding, branches, loops, lists, containers and decorators."""

import functools
from collections.abc import Callable
from typing import Generic, NamedTuple, ParamSpec, TypeVar, overload, reveal_type
from typing import Literal as L

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, C, D, H, Mul, T, W

P = ParamSpec("P")
R = TypeVar("R")


def rebinding(x: Constant[B, L[4]]) -> Variable[B, L[2]]:
    x = nn.Linear(4, 8)(x)
    x = x + x.relu()
    x = nn.Linear(8, 2)(x)
    return x


def branches(x: Variable[B, L[4]], wide: bool) -> Variable[B]:
    h = nn.Linear(4, 8)(x) if wide else x
    reveal_type(h.sum(0))  # -> Variable[Any]
    if wide:
        h = h @ mu.zeros(8, 4)
    h.sum(2)  # -> cannot sum [B, ?] along axis 2: the axes are -2 to 1 [shape]
    return (h + x).sum(1)


def growing(tokens: Constant[L[1], L[5]]) -> Constant[L[1], int]:
    for _ in range(100):
        tokens = mu.concat([tokens, tokens[:, -1:]], axis=1)
    tokens + mu.zeros(1, 105)
    return tokens


def shrinking(x: Variable[B, C, H, W]) -> Variable[B, C]:
    skips = []
    for _ in range(3):
        skips.append(x)
        x = nn.max_pool2d(x, 2)
    skips.append(x.flatten(2).unsqueeze(2))
    reveal_type(skips)  # -> list[Variable[B, C, Any, Any]]
    return x.mean(axis=(2, 3))


def steps(x: Variable[B, T, D]) -> Variable[B, T, D]:
    outputs = [x[:, t] for t in range(x.shape[1])]
    reveal_type(mu.stack(outputs, axis=1))  # -> Variable[B, Any, D]
    reveal_type(mu.concat([x.freeze(), x]))  # -> Variable[Mul[2, B], T, D]
    for row in x:
        reveal_type(row)  # -> Variable[T, D]
    first, rest = x.split([1, x.shape[1] - 1], axis=1)
    reveal_type(rest)  # -> Variable[B, Sub[T, 1], D]
    one, two = mu.zeros(6).chunk(3)  # -> Too many values to unpack (2 expected, 3 provided) [misc]
    return mu.stack(outputs, axis=1)


class Lists(nn.Module):
    def __init__(self) -> None:
        self.layers = [nn.Linear(2, 8), nn.Linear(8, 8)]
        self.grown = [nn.Linear(8, 4)]
        self.grown.append(nn.Linear(4, 3))
        mixed = []
        for size in (3, 5):
            mixed.append(nn.Linear(3, size))
            mixed.append(nn.Tanh())
        self.mixed = nn.Sequential(*mixed)
        self.deep = nn.Sequential(*[nn.Linear(3, 3) for _ in range(4)])

    def __call__(self, x: Tensor[B, L[2]]) -> Variable[B, L[5]]:
        for layer in self.layers:
            x = layer(x)
        for other in self.grown:
            x = other(x)
        reveal_type(self.deep(x))  # -> Variable[B, 3]
        return self.mixed(x)


class Block(nn.Module, Generic[C, D]):
    def __init__(self, before: C, after: D) -> None:
        self.layer = nn.Linear(before, after)

    def __call__(self, x: Tensor[B, C]) -> Variable[B, D]:
        return self.layer(x)


class Blocks(nn.Module):
    def __init__(self) -> None:
        self.listed = [Block(2, 8), Block(8, 2)]
        self.named = {"wide": Block(2, 8), "narrow": Block(2, 1)}
        self.alike = [Block(2, 2), Block(2, 2)]
        self.pair = nn.Linear(2, 8), Block(8, 2)
        self.grown = [Block(2, 8)]
        self.grown.append(Block(8, 2))

    def __call__(self, x: Variable[B, L[2]]) -> None:
        reveal_type(self.listed[1](self.listed[0](x)))  # -> Variable[B, Any]
        reveal_type(self.named["wide"](x))  # -> Variable[B, Any]
        reveal_type(self.grown[1](self.grown[0](x)))  # -> Variable[B, Any]
        reveal_type(self.alike[1](x))  # -> Variable[B, 2]
        self.pair[1](x)  # -> cannot pass [B, 2] to Block, whose x is [B, 8]: 2 != 8 [shape]
        for layer in self.pair:
            x = layer(x)


def returned(x: Variable[B, L[2]]) -> Variable[B, L[4]]:
    for layer in [nn.Linear(2, 8), nn.Linear(8, 4)]:
        x = layer(x).relu()
    return x


def returned_wrongly(x: Variable[B, L[2]]) -> Variable[B, L[4]]:
    for layer in [nn.Linear(2, 3)]:
        x = layer(x).relu()
    return x  # -> Incompatible return value type (got "Variable[B, Any] | Variable[B, 3]", expected "Variable[B, 4]") [return-value]


def residual(x: Variable[B, L[2]]) -> None:
    for layer in [nn.Linear(2, 3)]:
        x = layer(x) + x  # -> cannot add [B, 3] and [B, 2]: 3 != 2 [shape]


misfit = nn.Sequential(
    nn.Linear(4, 8),
    nn.ReLU(),
    nn.Linear(9, 2),  # -> layer 2 (Linear[9, 2]) of Sequential does not fit layer 0 (Linear[4, 8]): cannot multiply [..., 8] by [9, 2]: 8 != 9 [shape]
)
misfit(mu.zeros(3, 4))
network = nn.Sequential(nn.Conv2d(1, 8, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8 * 13 * 13, 10))
reveal_type(network(mu.zeros(5, 1, 28, 28)))  # -> Variable[5, 10]
reveal_type(network[:2](mu.zeros(5, 1, 28, 28)))  # -> Variable[5, 8, 13, 13]
network(mu.zeros(5, 1, 32, 32))  # -> layer 3 (Linear[1352, 10]) of Sequential does not fit layer 2 (Flatten): cannot multiply [5, 1800] by [1352, 10]: 1800 != 1352 [shape]


def logged(function: Callable[P, R]) -> Callable[P, R]:
    return function


@mu.jit
@mu.checked
@logged
def merged(x: Constant[B, T]) -> Constant[Mul[B, T]]:
    return x.flatten()


reveal_type(merged(mu.zeros(2, 3)))  # -> Constant[6]
merged(mu.zeros(2))  # -> cannot pass [2] to merged, whose x is [B, T]: rank 1 != rank 2 [shape]


@overload
def ranked(x: Tensor[B]) -> int: ...
@overload
def ranked(x: Tensor[B, T]) -> str: ...
def ranked(x: Tensor) -> object:
    return 1 if x.ndim == 1 else ""


reveal_type(ranked(mu.zeros(2, 3)))  # -> str


class Pair(NamedTuple):
    x: Constant[L[3]]
    y: Constant[L[4]]


reveal_type(Pair(mu.zeros(3), mu.zeros(4)).y)  # -> Constant[4]
Pair(mu.zeros(3), mu.zeros(3))  # -> cannot pass [3] to Pair, whose y is [4]: 3 != 4 [shape]
# mypy's own plugin still gets its calls.
functools.partial(len, 1)  # -> Argument 1 to "len" has incompatible type "int"; expected "Sized" [arg-type]


def cropping(ids: Constant[B, T]) -> Constant[B, T]:
    reveal_type(ids[:, :1])  # -> Constant[B, 1]
    reveal_type(ids[:, :64])  # -> Constant[B, Any]
    return ids[:, -64:]


def made_by_a_helper() -> nn.Sequential:
    return nn.Sequential(nn.Linear(3, 4), nn.Linear(5, 6))  # -> layer 1 (Linear[5, 6]) of Sequential does not fit layer 0 (Linear[3, 4]): cannot multiply [..., 4] by [5, 6]: 4 != 5 [shape]
