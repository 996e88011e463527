"""Random einsum equations and index expressions, some of them wrong, each beside NumPy."""

import numpy as np
from trial import Trial

import mushin_py as mu

SIZES = (0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 9)


def einsum(equation, arrays):
    """NumPy's, but spaces are ignored everywhere, and an empty axis is checked like any other."""
    equation = equation.replace(" ", "")
    np.einsum(equation, *[np.zeros([size or 7 for size in array.shape]) for array in arrays])
    return np.einsum(equation, *arrays)


class Equation(Trial):
    """Up to four operands, with ellipses, diagonals, axes that broadcast, spaces and slips of the pen."""

    def build(self):
        sizes = {letter: self.random.choice(SIZES) for letter in self.random.sample("abcijzABZ", 4)}
        batch = self.random.choices(SIZES[1:-1], k=2)
        terms, arrays = [], []
        for _ in range(self.random.choice([1, 1, 2, 2, 2, 3, 4])):
            term = self.random.choices(list(sizes), k=self.random.randint(0, 3))
            shape = [sizes[letter] for letter in term]
            if self.random.random() < 0.3:
                at = self.random.randint(0, len(term))
                term.insert(at, "...")
                shape[at:at] = batch[self.random.randint(0, 2) :]
            shape = [self.random.choices([size, 1, size + 1], [50, 4, 1])[0] for size in shape]
            terms.append(term)
            arrays.append(self.numbers.integers(-2, 3, shape))
        equation = ",".join(map("".join, terms))
        if self.random.random() < 0.7:
            present = sorted({label for term in terms for label in term})
            kept = [label for label in present if self.random.random() < (0.9 if label == "..." else 0.5)]
            equation += "->" + "".join(self.random.sample(kept, len(kept)))
        while self.random.random() < 0.25:
            at = self.random.randint(0, len(equation))
            slip = self.random.choice(["", " ", " ", "...", "->", *".,->1_é", *sizes])
            equation = equation[:at] + slip + equation[at + self.random.randint(0, 1) :]
        dtype = self.random.choice([mu.float32, mu.float32, mu.float64, mu.int64])
        self.story.append(f"{equation!r} on {[array.shape for array in arrays]} in {dtype}")
        self.compare(
            lambda: mu.einsum(equation, *[mu.Constant(array, dtype) for array in arrays]),
            lambda: einsum(equation, arrays),
            mu.ShapeError,
        )


class Index(Trial):
    """Integers, slices, None, ellipses, lists, arrays and tensors; and the gradient of what they pick."""

    def build(self):
        shape = self.random.choices(SIZES, k=self.random.randint(0, 4))
        array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        self.picks = self.random.choices([0, 1, 2, 2, 3, 3], k=2)
        entries = [self.entry(size) for size in [*shape, *[2] * (self.random.random() < 0.05)]]
        start, stop = sorted(self.random.choices(range(len(entries) + 1), k=2))
        if self.random.random() < 0.4:
            entries[start:stop] = [(..., ...)] * self.random.choices([1, 2], [20, 1])[0]
        elif self.random.random() < 0.3:
            del entries[stop:]
        while self.random.random() < 0.25:
            entries.insert(self.random.randint(0, len(entries)), (None, None))
        ours, theirs = tuple(entry for entry, _ in entries), tuple(entry for _, entry in entries)
        if len(entries) == 1 and self.random.random() < 0.5:
            ((ours, theirs),) = entries
        self.story.append(f"{shape} at {theirs!r}")
        x = mu.Variable(array)
        self.compare(lambda: x[ours], lambda: array[theirs], (IndexError, ValueError, TypeError))
        if self.exact and self.random.random() < 0.3:
            ((picked, places),) = self.exact
            weights = self.numbers.integers(-3, 4, places.shape)
            picked.backward(mu.Constant(weights, mu.float32))
            self.exact.append(
                (x.grad, np.bincount(places.ravel(), weights.ravel(), array.size).reshape(shape))
            )

    def entry(self, size):
        """One for us and the same for NumPy."""
        kind = self.random.choices(["slice", "integer", "array", "nonsense"], [40, 20, 30, 1])[0]
        if kind == "slice":
            ends = [self.random.choice([None, self.number(size + 3), self.number(2**70)]) for _ in range(2)]
            steps = [None, 1, 2, 3, -1, -2, 2**40, -(2**70), 0]
            entry = slice(*ends, *self.random.choices(steps, [30, 9, 9, 9, 9, 9, 2, 2, 1]))
        elif kind == "integer":
            entry = self.random.choice([int, np.int64, np.int8])(
                self.number(size + (self.random.random() < 0.1))
            )
        elif kind == "nonsense":
            entry = self.random.choice([1.0, "a", [0.5], slice(0.5), 2**70, [[0], []]])
        else:
            shape = [self.random.choices([count, 1, 4], [30, 9, 1])[0] for count in self.picks]
            shape = shape[self.random.randint(0, 2) :] if size else [0]
            rows = np.asarray(self.numbers.integers(-size, max(size, 1), shape))
            form = self.random.choice([mu.int32, mu.int64, "array", "list"])
            entry = rows.tolist() if form == "list" else rows
            return entry if isinstance(form, str) else mu.Constant(rows, form), entry
        return entry, entry

    def number(self, size):
        return self.random.randrange(-size, max(size, 1))
