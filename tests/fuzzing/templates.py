"""Which of the kernel templates have been used, and a tour of small computations that uses them all.

Templates are found in the source, so a new one fails the tests until the tour reaches it.
"""

import importlib
import pkgutil
import re

import numpy as np
import tensor_cores
import tour_draws
import tour_fft
import tour_linalg
import tour_sparse
from graphs import Graph, product, windows
from scipy import special

import mushin_py as mu
from mushin_py import nn
from mushin_py._backend import opencl

_BY_DEVICE = ("_ALONE", "_TOGETHER", "_INSTRUCTION")


def _squeezed(text):
    return re.sub(r"#pragma \w+|\s", "", text)


def _find():
    """Each constant that holds statements of OpenCL C, as its pieces of text between the blanks."""
    for found in pkgutil.iter_modules(opencl.__path__):
        module = importlib.import_module(f"{opencl.__name__}.{found.name}")
        # The probe is a program of its own. Pairs, bundles' shares and PTX depend on the device.
        for name, text in vars(module).items() if found.name not in ("probe_source", "pairs") else ():
            if name.isupper() and isinstance(text, str) and ";" in text and not name.startswith(_BY_DEVICE):
                yield f"{found.name}.{name}", [*map(_squeezed, re.split(r"\$\w+|\$\{\w+\}|TYPE", text))]


TEMPLATES = dict(_find())


def watch(session):
    """A set that from now on gets the name of each template in a kernel that the session is to run."""
    reached, build = set(), session.build

    def watched(kernels):
        for kernel in (kernels := list(kernels)):
            source = _squeezed("".join([*kernel.helpers, kernel.source]))
            reached.update(
                name for name, pieces in TEMPLATES.items() if all(part in source for part in pieces)
            )
        build(kernels)

    session.build = watched
    return reached


class Tour(Graph):
    """No size is a multiple of a vector or a tile."""

    def build(self):
        self.dtype = mu.float32
        (x, a), (y, b), (z, c) = self.stored(13, 27), self.stored(27, 35), self.stored(35, 27)
        (image, d), (weight, e) = self.stored(2, 3, 5, 6), self.stored(9, 3, 3, 3)
        (long, f), rows = self.stored(3, 531), self.numbers.integers(13, size=11)
        patches = np.append(d, 0)[windows(d.shape, (3, 3), (1, 1), (1, 1), (1, 1))]
        scattered = a.copy()
        np.add.at(scattered, rows, c[:11])
        self.exact += [
            (x @ y, product(a, b)),
            ((x @ z.T + y[0]).relu(), (product(a, c.T) + b[0]).clip(0)),
            (y[:, :29].T @ y, product(b[:, :29].T, b)),
            (long[:, :9].T @ long[:, :70], product(f[:, :9].T, f[:, :70])),
            (x @ long[:, :486].reshape(27, 54)[:, ::2], product(a, f[:, :486].reshape(27, 54)[:, ::2])),
            (long[:, :520] @ long[:, 11:].T, product(f[:, :520], f[:, 11:].T)),
            (nn.conv2d(image, weight, padding=1), np.einsum("nchwij,ocij->nohw", patches, e)),
            (
                nn.max_pool2d(image, 2),
                d.ravel()[windows(d.shape, (2, 2), (2, 2), (0, 0), (1, 1))].max((4, 5)),
            ),
            (x.pad([(1, 2), (3, 4)]) % 3, np.pad(a, [(1, 2), (3, 4)]) % 3),
            (y.astype(mu.int32) % 3 + z.T, b % 3 + c.T),
            (x[:, mu.Constant(rows)], a[:, rows]),
            (mu.scatter_add(x, mu.Constant(rows[:, None]), z[:11]), scattered),
            (long - long.max(axis=1, keepdims=True), f - f.max(1, keepdims=True)),
            (y.sum(axis=0), b.sum(0)),
            (x.cumsum(1), a.cumsum(1)),
            (x.argsort(), a.argsort(kind="stable")),
            (long.argsort(), f.argsort(kind="stable")),
            (long.topk(5)[1], (-f).argsort(kind="stable")[:, :5]),
            (mu.concat([long] * 11, 1).flatten().cumsum(), np.tile(f, 11).cumsum()),
        ]
        many, counted = self.numbers.integers(13, size=531), a[:, 0].copy()
        np.add.at(counted, many, f[0])
        self.exact.append((mu.scatter_add(x[:, 0], mu.Constant(many), long[0]), counted))
        (wide, g), (tall, h) = self.stored(8, 4357), self.stored(4357, 8)
        self.exact += [(wide @ tall, product(g, h)), (tall[:72].T @ tall[:72], product(h[:72].T, h[:72]))]
        # A sum that cannot be split, since its length is the square of a prime.
        cube, k = self.stored(5, 67, 67)
        self.exact.append((mu.einsum("aij,bij->ab", cube, cube), np.einsum("aij,bij->ab", k, k)))
        self.exact.append(
            (mu.scatter_add(y[0], mu.Constant(rows), z[0, :11]), b[0] + np.bincount(rows, c[0, :11], 35))
        )
        self.rounded.append((z.gelu() + z.tanh(), c * special.ndtr(c) + np.tanh(c)))
        rounds = (
            mu.scan(lambda total, row: (total + row, total), y[0], y)[1],
            mu.scan(lambda n, v: (n + v, n), x[0, 0], x[1])[1],
        )
        self.exact += zip(rounds, [b.cumsum(0) - b + b[0], a[1].cumsum() - a[1] + a[0, 0]], strict=True)
        self.exact.append(((mu.rand(3) < 1).astype(self.dtype), np.ones(3)))
        self.attend(*self.stored(1, 2, 9, 11))
        self.decode()
        self.exact += tensor_cores.products(self.stored)
        for family in (tour_draws, tour_fft, tour_linalg, tour_sparse):
            family.visit(self)

    def decode(self):
        """What language models use."""
        (w, a), (x, b), (table, c) = self.stored(101, 83), self.stored(9, 83), self.stored(2, 70, 11)
        halves, bytes_ = w.astype(mu.bfloat16), x.astype(mu.int8)
        layers = [nn.Linear(83, 101) for _ in range(2)]
        # These levels and their scales hold small integers exactly.
        for layer, extreme in zip(layers, (127 / (1 + 2**-8), -8), strict=True):
            layer.weight.assign(np.where(np.arange(83) % 32, a, extreme))
        eight, four = (nn.quantize(layer, bits).weight for layer, bits in zip(layers, (8, 4), strict=True))
        cache = nn.Buffer(table)
        write = mu.jit(lambda at: cache.assign(cache.at[:, at].set(cache[:, 0] + 1)))
        write(mu.Constant(3))
        c[:, 3] = c[:, 0] + 1
        (image, d), (filters, e) = self.stored(1, 11, 3, 4), self.stored(101, 11, 3, 3)
        patches = d.ravel()[windows(d.shape, (3, 3), (1, 1), (0, 0), (1, 1))]
        self.exact += [
            (x[:2] @ halves.T, b[:2] @ a.T),
            (w[:2, 0].unsqueeze(1).broadcast_to(2, 101) @ w.astype(mu.float16), np.outer(a[:2, 0], a.sum(0))),
            ((x.astype(mu.bfloat16) @ halves.T).astype(mu.float32), b @ a.T),
            (nn.conv2d(image, filters), np.einsum("nchwij,ocij->nohw", patches, e)),
            (x[:2].at[:, ::32].set(0) @ eight.T, np.where(np.arange(83) % 32, b[:2], 0) @ a.T),
            (x @ four.T, b @ np.where(np.arange(83) % 32, a, -8).T),
            (bytes_ * 100, (b * 100).astype(np.int8)),
            (cache.at[:, 5].add(1), c + (np.arange(70) == 5)[:, None]),
        ]
        query = cache[:, :1] / 8
        weights = special.softmax(c[:, :1] / 8 @ c[:, :67].mT, -1)
        attended = nn.scaled_dot_product_attention(
            query, cache, cache, None, 0, True, scale=1, causal_offset=66
        )
        self.rounded.append((attended, weights @ c[:, :67]))

    def stored(self, *shape):
        array = self.numbers.integers(-3, 4, shape)
        return mu.Constant(array, self.dtype), array
