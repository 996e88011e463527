"""What L-BFGS remembers: its last moves, and how each changed the gradient.

They are the rows of two matrices, and their inner products are kept. So a direction takes a few products of
a matrix with a vector however long the history is, and not four small kernels for each move.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from mushin_py._dtypes import DType
from mushin_py._graph.sizes import Shape
from mushin_py._runtime.state import compute
from mushin_py._tensor import AnyConstant, Array, Constant, as_array, assign, value_of
from mushin_py._tensor.constructors import zeros
from mushin_py._tensor.movement import concat, stack
from mushin_py.optim._state import as_count, check_fit, exact

#: A move along which the loss curves less than this says too little to be kept.
_LEAST_CURVATURE = 1e-10
_FIRST_ROOM = 8
_COUNTS = ("state.n_iter", "state.pairs")


def read_numbers(scalars: list[AnyConstant], keeping: list[AnyConstant]) -> list[float]:
    """Compute them in one program with the vectors that will be used again."""
    compute([value_of(tensor) for tensor in scalars + keeping])
    return [scalar.item() for scalar in scalars]


class Curvature:
    def __init__(self, size: int, dtype: DType, limit: int) -> None:
        self.size, self.dtype, self.limit = size, dtype, limit
        self.iterations = 0
        #: The last move and the gradient before it, until the gradient after it is known.
        self.pending: tuple[AnyConstant, AnyConstant] | None = None
        #: How many pairs there have been. Each overwrites the oldest, once there are `limit`.
        self._count = 0
        self._moves, self._changes = zeros(0, size, dtype=dtype), zeros(0, size, dtype=dtype)
        #: Row `i` of the moves times row `j` of the changes, where `i` is no later than `j`.
        self._products: Array = np.zeros((0, 0))
        #: The inverse Hessian that the pairs correct, as a multiple of the identity.
        self._scale = 1.0

    def _room(self, count: int) -> int:
        """The rows for `count` pairs. They double, so that memory follows the history."""
        return min(self.limit, max(_FIRST_ROOM, 1 << (count - 1).bit_length())) if count else 0

    def learn(self, move: AnyConstant, change: AnyConstant) -> None:
        curvature, square = read_numbers([(move * change).sum(), (change * change).sum()], [move, change])
        if not (_LEAST_CURVATURE < curvature < np.inf and 0 < square < np.inf):
            return
        if more := self._room(self._count + 1) - len(self._products):
            blank = zeros(more, self.size, dtype=self.dtype)
            self._moves, self._changes = concat([self._moves, blank]), concat([self._changes, blank])
            self._products = np.pad(self._products, (0, more))
        row = self._count % self.limit
        for table, vector in ((self._moves, move), (self._changes, change)):
            assign(table, table.at[Constant(row)].set(vector))
        self._products[:, row] = (self._moves @ change).numpy()
        self._products[row, row], self._scale = curvature, curvature / square
        self._count += 1

    def direction(self, gradient: AnyConstant) -> AnyConstant:
        """The quasi-Newton step: the two-loop recursion, on the coefficients of the rows."""
        if self.pending:
            (move, before), self.pending = self.pending, None
            self.learn(move, gradient - before)
        if not self._count:
            return -gradient
        rows = [pair % self.limit for pair in range(max(0, self._count - self.limit), self._count)]
        products, (first, second) = self._products, np.zeros((2, len(self._products)))
        with np.errstate(all="ignore"):
            along = (self._moves @ gradient).numpy()
            for row in reversed(rows):
                first[row] = -(along[row] + products[row] @ first) / products[row, row]
            middle = (gradient + first @ self._changes) * -self._scale
            compute([value_of(middle)])
            along = (self._changes @ middle).numpy()
            for row in rows:
                second[row] = first[row] - (along[row] + second @ products[:, row]) / products[row, row]
        return middle + second @ self._moves

    def snapshot(self) -> dict[str, AnyConstant]:
        pending = stack(self.pending) if self.pending else zeros(0, self.size, dtype=self.dtype)
        return {
            **dict(zip(_COUNTS, map(exact, (self.iterations, self._count)), strict=True)),
            "state.old_stps": self._moves.freeze(),
            "state.old_dirs": self._changes.freeze(),
            "state.products": exact(self._products),
            "state.H_diag": exact(self._scale),
            "state.pending": pending,
        }

    def restored(self, owner: object, state: Mapping[str, Any]) -> Curvature:
        """Another like this one, that holds a `snapshot`."""
        new = Curvature(self.size, self.dtype, self.limit)
        new.iterations, new._count = (as_count(key, state.get(key, 0)) for key in _COUNTS)
        room, is_pending = self._room(new._count), len(state.get("state.pending", ())) > 0
        expected: dict[str, Shape] = {
            **dict.fromkeys((*_COUNTS, "state.H_diag"), ()),
            **dict.fromkeys(("state.old_stps", "state.old_dirs"), (room, self.size)),
            "state.products": (room, room),
            "state.pending": (2 * is_pending, self.size),
        }
        check_fit(owner, state, expected)
        new._moves, new._changes, pending = (
            Constant(state[f"state.{name}"], self.dtype) for name in ("old_stps", "old_dirs", "pending")
        )
        new.pending = (pending[0], pending[1]) if is_pending else None
        new._products = as_array(state["state.products"]).astype(np.float64)
        new._scale = float(as_array(state["state.H_diag"]))
        return new

    def from_pytorch(self, saved: Mapping[str, Any]) -> Curvature:
        """Another like this one, that holds what PyTorch's optimizer keeps for its first parameter."""

        def vector(data: object) -> AnyConstant:
            return Constant(data, self.dtype).assert_shape(self.size)

        new = Curvature(self.size, self.dtype, self.limit)
        new.iterations = as_count("n_iter", saved.get("n_iter", 0))
        for move, change in zip(saved.get("old_stps") or (), saved.get("old_dirs") or (), strict=True):
            new.learn(vector(move), vector(change))
        if saved.get("d") is not None:
            new.pending = vector(saved["d"]) * float(saved["t"]), vector(saved["prev_flat_grad"])
        return new
