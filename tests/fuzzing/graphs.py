"""Random graphs of views, reductions, gathers and products at awkward sizes, each beside NumPy's result.

All elements are small whole numbers, so both sides are exact in every type and must be equal.
"""

import math
import random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import mushin_py as mu

SIZES = (1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 31, 33, 48, 65, 130, 521, 4100, 16411)
#: Elements are kept within this, so that no sum of products is rounded even in float32.
LARGEST = 7
DTYPES = (mu.float32,) * 6 + (mu.float64, mu.int32, mu.int64)


class Graph:
    """`pairs` holds (tensor, array). Each method takes such a pair, and gives another or None."""

    def __init__(self, seed, most_elements=50_000):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.most = most_elements
        self.dtype = self.random.choice(DTYPES)
        self.steps = []
        self.pairs = [self.fresh(self.shape(self.random.randint(1, 4)))]
        for _ in range(self.random.randint(2, 9)):
            step = self.random.choice(STEPS)
            x, a = self.pairs[-1] if self.random.random() < 0.8 else self.random.choice(self.pairs)
            pair = step(self, x, a)
            if pair and pair[1].size <= 4 * self.most and pair[1].ndim <= 6:
                self.steps.append(f"{step.__name__} {a.shape} -> {pair[1].shape}")
                self.pairs.append(self.bounded(*pair))
        self.outputs = [self.pairs[-1], self.random.choice(self.pairs)]

    def shape(self, rank, most=None):
        sizes, room = [], most or self.most
        for _ in range(rank):
            sizes.append(self.random.choice([size for size in SIZES if size <= max(room, 1)]))
            room //= sizes[-1]
        self.random.shuffle(sizes)
        return tuple(sizes)

    def fresh(self, shape):
        """New data, often in another layout than row-major."""
        order = self.numbers.permutation(len(shape)) if self.random.random() < 0.4 else np.arange(len(shape))
        array = self.numbers.integers(-3, 4, shape)
        stored = mu.Constant(array.transpose(order), self.dtype)
        return stored.permute(*np.argsort(order).tolist()), array

    def bounded(self, x, a):
        a = np.asarray(a)
        if a.size and np.abs(a).max() > LARGEST:
            return x % LARGEST, a % LARGEST
        return x, a

    def axis(self, a):
        return self.random.randrange(a.ndim)

    def axes(self, a):
        return tuple(self.random.sample(range(a.ndim), self.random.randint(1, a.ndim)))

    def partner(self, a):
        known = [pair for pair in self.pairs if pair[1].shape == a.shape]
        if known and self.random.random() < 0.5:
            return self.random.choice(known)
        shape = [size if self.random.random() < 0.6 else 1 for size in a.shape]
        return self.fresh(tuple(shape[self.random.randint(0, 1) :]))

    def unary(self, x, a):
        return self.random.choice([(-x, -a), (abs(x), abs(a)), (x * 2, a * 2), (x.clamp(min=0), a.clip(0))])

    def binary(self, x, a):
        y, b = self.partner(a)
        return self.random.choice(
            [
                (x + y, a + b),
                (x * y, a * b),
                (mu.maximum(x, y), np.maximum(a, b)),
                (mu.where(x > y, y, -x), np.where(a > b, b, -a)),
            ]
        )

    def permute(self, x, a):
        order = self.numbers.permutation(a.ndim).tolist()
        return x.permute(*order), a.transpose(order)

    def reshape(self, x, a):
        sizes, left = [], a.size
        for _ in range(self.random.randint(0, 3) if left else 0):
            small = [size for size in range(1, math.isqrt(left) + 1) if left % size == 0]
            sizes.append(self.random.choice([*small, *[left // size for size in small]]))
            left //= sizes[-1]
        return x.reshape(*sizes, left), a.reshape(*sizes, left)

    def index(self, x, a):
        ours, theirs = [], []
        for size in a.shape[: self.random.randint(0, a.ndim)]:
            ends = [self.random.choice([None, None, self.random.randint(-size, size)]) for _ in range(2)]
            rows = self.numbers.integers(-size, max(size, 1), (3,) if size else (0,))
            entry = self.random.choice(
                [slice(*ends, self.random.choice([1, 1, 2, 3, -1, -2]))] * 3
                + [slice(None)] * 2
                + ([rows, int(rows[0])] if size else [])
            )
            extra = [None] * (self.random.random() < 0.1)
            ours += [*extra, mu.Constant(entry) if entry is rows else entry]
            theirs += [*extra, entry]
        return x[(*ours, ...)], a[(*theirs, ...)]

    def pad(self, x, a):
        widths = [(self.random.choice([0, 0, 1, 9]), self.random.choice([0, 0, 2])) for _ in a.shape]
        if (
            a.ndim
            and math.prod(size + sum(pair) for size, pair in zip(a.shape, widths, strict=True)) < self.most
        ):
            return x.pad(widths), np.pad(a, widths)
        return None

    def concat(self, x, a):
        if not a.ndim:
            return mu.stack([x, -x]), np.stack([a, -a])
        axis = self.axis(a)
        y, b = self.fresh((*a.shape[:axis], self.random.choice([1, 3, 8]), *a.shape[axis + 1 :]))
        return mu.concat([x, y, -x], axis), np.concatenate([a, b, -a], axis)

    def reduce(self, x, a):
        if not a.ndim or not a.size:
            return x.sum().astype(self.dtype), a.sum()
        name, options = self.random.choice(["sum", "sum", "max", "min"]), {"axis": self.axes(a)}
        options["keepdims"] = self.random.random() < 0.5
        return getattr(x, name)(**options).astype(self.dtype), getattr(a, name)(**options)

    def normalize(self, x, a):
        """Several passes over each row, as in a softmax."""
        if not a.ndim or not a.size:
            return None
        options = {"axis": self.axes(a), "keepdims": True}
        x, a = abs(x - x.max(**options)) // 2, abs(a - a.max(**options)) // 2
        return x + x.sum(**options).astype(self.dtype) % 3, a + a.sum(**options) % 3

    def along(self, x, a):
        if not a.ndim or not a.size:
            return None
        axis = self.axis(a)
        picks = self.numbers.integers(a.shape[axis], size=(*a.shape[:axis], 2, *a.shape[axis + 1 :]))
        y, b = self.random.choice(
            [
                (x.argmax(axis), a.argmax(axis)),
                (x.cumsum(axis), a.cumsum(axis)),
                (x.argsort(axis), a.argsort(axis, kind="stable")),
                (x.take_along_axis(mu.Constant(picks), axis), np.take_along_axis(a, picks, axis)),
            ]
        )
        return y.astype(self.dtype), b

    def scatter(self, x, a):
        """The gradient of a gather."""
        if not a.ndim or not self.dtype.is_floating:
            return None
        rows = self.numbers.integers(5, size=len(a))
        table = np.zeros((5, *a.shape[1:]), np.int64)
        _, pull = mu.vjp(lambda table: table[mu.Constant(rows)], mu.Constant(table, self.dtype))
        np.add.at(table, rows, a)
        return pull(x)[0].freeze(), table

    def matmul(self, x, a):
        if a.ndim < 2 or not a.size:
            return None
        batch = self.random.choice([(), a.shape[:-2]])
        (other,) = self.shape(1, self.most // (max(a.shape[-2:]) * math.prod(a.shape[:-2])))
        if self.random.random() < 0.5:
            y, b = self.fresh((*batch, a.shape[-1], other))
            return x @ y, a @ b
        y, b = self.fresh((*batch, other, a.shape[-2]))
        return y @ x, b @ a

    def einsum(self, x, a):
        sizes, own = {}, ""
        for size in a.shape:
            same = [letter for letter in sizes if sizes[letter] == size and self.random.random() < 0.3]
            own += same[0] if same else "abcdef"[len(sizes)]
            sizes[own[-1]] = size
        sizes["z"] = self.random.choice([2, 7, 17]) if a.size < self.most // 4 else 1
        other = self.random.sample(sorted(sizes), self.random.randint(1, min(3, len(sizes))))
        present = sorted({*own, *other})
        kept = self.random.sample(present, self.random.randint(0, len(present)))
        y, b = self.fresh(tuple(sizes[letter] for letter in other))
        equation = f"{own},{''.join(other)}->{''.join(kept)}"
        if a.size * sizes["z"] * 3 * LARGEST >= 2**24:
            return None
        return mu.einsum(equation, x, y).astype(self.dtype), np.einsum(equation, a, b)

    def convolve(self, x, a):
        if a.ndim != 4 or not a.size or not self.dtype.is_floating or a.shape[1] > 130:
            return None
        size, stride = self.random.randint(1, 3), self.random.randint(1, 2)
        w, b = self.fresh((self.random.choice([1, 5, 20]), a.shape[1], size, size))
        padded = np.pad(a, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
        return mu.nn.conv2d(x, w, stride=stride, padding=1), np.einsum("nchwij,ocij->nohw", windows, b)


STEPS = [
    *[Graph.unary, Graph.binary, Graph.binary, Graph.permute, Graph.permute, Graph.reshape, Graph.reshape],
    *[Graph.index, Graph.pad, Graph.concat, Graph.reduce, Graph.normalize, Graph.along, Graph.scatter],
    *[Graph.matmul, Graph.matmul, Graph.einsum, Graph.convolve, Graph.convolve],
]
