# ruff: noqa: B018, E501
# fmt: off
"""One bug gives one readable error, on its own line."""

from typing import Literal as L
from typing import NewType

import mushin_py as mu
from mushin_py import Constant, Tensor, Variable, nn
from mushin_py.typing import B, N, T

Batch = NewType("Batch", int)
Time = NewType("Time", int)


def inner_size(x: Constant[Batch, L[784]], w: Variable[L[128], L[10]]) -> Variable[Batch, L[10]]:
    h = x @ w  # -> cannot multiply [Batch, 784] by [128, 10]: 784 != 128 [shape]
    return h.relu().softmax(1) + mu.zeros(10)


def layer_size(x: Constant[B, L[784]]) -> Variable[B, L[10]]:
    return nn.Linear(128, 10)(x)  # -> cannot multiply [B, 784] by [128, 10]: 784 != 128 [shape]


def column(prediction: Variable[N, L[1]], target: Constant[N]) -> Variable[()]:
    return nn.mse_loss(prediction, target)  # -> cannot compare a prediction [N, 1] with a target [N]: rank 2 != rank 1 [shape]


def constant_loss(x: Constant[N]) -> None:
    x.sum().backward()  # -> "Constant[()]" has no attribute "backward" [attr-defined]


def constant_argument(x: Constant[N, L[1]], y: Constant[N]) -> None:
    column(x * 2, y)  # -> Argument 1 to "column" has incompatible type "Constant[N, 1]"; expected "Variable[*tuple[Any, ...]]" [arg-type]


def swapped(x: Tensor[Batch, Time], mask: Constant[Time, Batch]) -> None:
    x * mask  # -> cannot multiply [Batch, Time] and [Time, Batch] elementwise: Time != Batch [shape]
    x -= mask  # -> cannot subtract [Time, Batch] from [Batch, Time]: Time != Batch [shape]


def wrong_call(x: Variable[B, L[1]], y: Constant[T]) -> None:
    column(x, y)  # -> cannot pass [T] to column, whose target is [N]: T != B (N is B) [shape]


def axes(x: Variable[B, T], w: Variable[L[3]]) -> None:
    x.sum(2)  # -> cannot sum [B, T] along axis 2: the axes are -2 to 1 [shape]
    x[0, 0, 0]  # -> cannot index [B, T]: 3 indices for 2 axes [shape]
    w[3]  # -> cannot index [3]: index 3 is out of range for axis 0 [shape]
    w.T  # -> cannot transpose [3] along axis -2: the axes are -1 to 0 [shape]
    x.item()  # -> cannot read [B, T] as one number: B != 1 [shape]
    w.assign(mu.zeros(4))  # -> cannot assign [4] to [3]: 4 != 3 [shape]
    x.sum(2)  # type: ignore[shape]


nn.MultiheadAttention(30, 4)  # -> cannot split a width of 30 into 4 heads: it does not divide evenly [shape]
