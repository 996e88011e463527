"""Compute the tensors of many tests as one program, since compiling is most of a test's time."""

import contextlib
import functools
import inspect
from itertools import islice, takewhile

import pytest

from mushin_py._runtime.realize import realize
from mushin_py._tensor import value_of

TESTS_PER_PROGRAM = 48
_started = {}


def batched(check, fuse=True):
    """Make a test of a generator that yields a list of tensors once, and is sent their arrays.

    Its neighbours are run up to their own `yield` first. It may be parametrized, but takes no fixtures.
    """

    @functools.wraps(check)
    def test(request, **_):
        if request.node not in _started:
            _start_from(request.node)
        generator, tensors = _started.pop(request.node)
        if isinstance(tensors, BaseException):
            raise tensors
        realize([value_of(tensor).node for tensor in tensors], fuse=fuse)
        with pytest.raises(StopIteration):
            generator.send([tensor.numpy() for tensor in tensors])

    request = inspect.Parameter("request", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    test.__signature__ = inspect.Signature([request, *inspect.signature(check).parameters.values()])
    test.check, test.fuse = check, fuse
    return test


def batched_unfused(check):
    """Like `batched`, with a kernel for each primitive."""
    return batched(check, fuse=False)


def _start_from(first):
    items = first.session.items
    following = takewhile(lambda item: item.path == first.path, items[items.index(first) :])
    fuse = first.function.fuse
    waiting = (
        item for item in following if getattr(item.function, "fuse", None) == fuse and item not in _started
    )
    nodes = []
    for item in islice(waiting, TESTS_PER_PROGRAM):
        generator = item.function.check(**(item.callspec.params if hasattr(item, "callspec") else {}))
        try:
            tensors = next(generator)
            nodes += [value_of(tensor).node for tensor in tensors]
        except (Exception, pytest.fail.Exception) as error:
            tensors = error
        _started[item] = generator, tensors
    # If this fails, each test computes its own tensors, and the error lands on the one that caused it.
    with contextlib.suppress(Exception):
        realize(nodes, fuse=fuse)
