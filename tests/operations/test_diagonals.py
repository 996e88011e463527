"""The diagonals, for every ordered pair of axes up to rank 4, with unequal lengths."""

import itertools

import numpy as np
import pytest
from batching import batched
from table import embed_diag, extract_diag

import mushin_py as mu

SHAPES = [(3,), (2, 3), (3, 2), (2, 3, 5), (4, 2, 5, 3)]
EXTRACTED = [(shape, a, b) for shape in SHAPES for a, b in itertools.permutations(range(len(shape)), 2)]
EMBEDDED = [(shape, a, b) for shape in SHAPES for a in range(len(shape)) for b in range(len(shape) + 1)]


def numbered(shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def check_selection(operation, reference, shape):
    """Each result is one element of `numbered`, or zero, so its number says where its cotangent goes."""
    expected = reference(numbered(shape))
    cotangent = numbered(expected.shape)
    result, pullback = mu.vjp(operation, mu.Variable(numbered(shape)))
    actual, gradient = yield [result, *pullback(mu.Constant(cotangent))]
    np.testing.assert_array_equal(actual, expected, strict=True)
    shares = np.bincount(expected.astype(int).ravel(), cotangent.ravel(), np.prod(shape) + 1)[1:]
    np.testing.assert_array_equal(gradient, shares.reshape(shape))


@pytest.mark.parametrize(("shape", "a", "b"), EXTRACTED)
@batched
def test_extract_diag(shape, a, b):
    yield from check_selection(lambda x: x.extract_diag(a, b), lambda x: extract_diag(x, a, b), shape)


@pytest.mark.parametrize(("shape", "a", "b"), EMBEDDED)
@batched
def test_embed_diag(shape, a, b):
    yield from check_selection(lambda x: x.embed_diag(a, b), lambda x: embed_diag(x, a, b), shape)


@pytest.mark.parametrize(("shape", "a", "b"), EXTRACTED)
@batched
def test_extracting_embedding_and_padding_keeps_just_the_diagonal(shape, a, b):
    x = mu.Constant(numbered(shape))
    square = x.extract_diag(a, b).embed_diag(a - (b < a), b)
    (actual,) = yield [square.pad_to_match(x, a).pad_to_match(x, b)]
    grid = np.indices(shape)
    np.testing.assert_array_equal(actual, np.where(grid[a] == grid[b], numbered(shape), 0))


def test_the_diagonal_takes_the_place_of_the_first_axis():
    x = mu.zeros(2, 3, 5)
    assert x.extract_diag(0, 2).shape == (2, 3)
    assert x.extract_diag(2, 0).shape == (3, 2)
    assert x.embed_diag(2, 0).shape == (5, 2, 3, 5)
