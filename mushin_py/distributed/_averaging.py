"""Weighted means over the ranks, as steps of the lazy graph, so that jit replays them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVarTuple

from mushin_py._dtypes import float32, int32, promote
from mushin_py._errors import MushinError, ShapeError
from mushin_py._graph.cells import Cell, current
from mushin_py._graph.numbers import derive
from mushin_py._graph.tape import Value, thread
from mushin_py._ops import elementwise as each
from mushin_py._ops.complex import from_parts, parts
from mushin_py._ops.core import Routine, routine
from mushin_py._ops.sources import detached, literal, zeros_like
from mushin_py._runtime.state import commit
from mushin_py._shapes import format_shape
from mushin_py._tensor import AnyVariable, Array, Constant, Tensor, as_value, value_of, wrap
from mushin_py._tensor.operands import checked_operand, converted, operand_shape
from mushin_py.distributed._world import joined
from mushin_py.optim._groups import distinct_leaves

Shape = TypeVarTuple("Shape")

#: Large enough that latency does not count, and small enough that one can be sent while the next is computed.
BUCKET_BYTES = 8 << 20

#: Each sum takes the last one's token and hands on its own. Whatever else differs between the ranks' graphs,
#: the compiler can then neither reorder the sums, nor merge two, nor drop one that this rank has no use for.
_token = Cell(literal(0, int32))


def average_gradients(parameters: Iterable[AnyVariable] | AnyVariable, weight: float | Tensor[()]) -> None:
    """Replace each gradient by its mean over the ranks, in which this rank's counts `weight` times.

    `weight` is how many terms this rank's loss is the mean of, such as `len(labels)`. The result is then the
    gradient of the mean loss over the whole batch. A missing gradient counts as zeros, so afterwards every
    parameter has one.
    """
    leaves = [value_of(parameter) for parameter in distinct_leaves(parameters)]
    if not leaves:
        raise ValueError("there are no parameters to average: `model.parameters()` can be read only once")
    # The last layer's gradients are the first to be ready.
    leaves.reverse()
    gradients = {leaf.gradient: leaf.gradient.get() or zeros_like(leaf) for leaf in leaves if leaf.gradient}
    means = _weighted_means(list(gradients.values()), weight)
    commit(dict(zip(gradients, means, strict=True)))


def average(tensor: Tensor[*Shape], weight: float | Tensor[()] = 1) -> Constant[*Shape]:
    """The mean of `tensor` over the ranks, in which this rank's counts `weight` times.

    With a weight of 0 it does not count at all, even if it is NaN, as the mean loss of an empty shard is.
    Integers and booleans give float32. No derivative passes through.
    """
    value = detached(as_value(tensor))
    (mean,) = _weighted_means([value if value.dtype.is_floating else each.cast(value, float32)], weight)
    return wrap(mean)


def _weighted_means(values: list[Value], weight: Any) -> list[Value]:
    if any(value.dtype.is_complex for value in values):
        halves = iter(
            _weighted_means([x for z in values for x in parts(z)[: 1 + z.dtype.is_complex]], weight)
        )
        return [
            detached(from_parts(next(halves), next(halves))) if z.dtype.is_complex else next(halves)
            for z in values
        ]
    jit = current.recorder if current.recorder and current.recorder.replays else None
    if transforms := [scope for scope in thread.scopes if scope is not jit]:
        raise MushinError(f"cannot average over the ranks inside {transforms[-1].name}: average its result")
    weight = checked_operand(weight)
    if shape := operand_shape(weight):
        raise ShapeError(f"the weight must be one number, not {format_shape(shape)}")
    if isinstance(weight, int | float):
        weight = derive(_checked_weight, weight)
    own = detached(converted(weight, functools.reduce(promote, [value.dtype.wide for value in values])))

    def unless_zero(count: Value, value: Value) -> Value:
        return detached(each.where(each.equal(count, 0), 0, value))

    if joined() is None:
        return [unless_zero(own, value) for value in values]
    wide = map(each.widened, values)
    shares = [unless_zero(own, each.multiply(value, each.cast(own, value.dtype))) for value in wide]
    total, *sums = _sums([own, *shares])
    means = [each.divide(value, each.cast(total, value.dtype)) for value in sums]
    return [unless_zero(total, each.cast(mean, like.dtype)) for mean, like in zip(means, values, strict=True)]


def _checked_weight(weight: float) -> float:
    if not 0 <= weight < float("inf"):
        raise ValueError(f"the weight must be finite and not negative, and is {weight}")
    return weight


def _sums(values: list[Value]) -> list[Value]:
    """Of the weight, which is the first, and the tensors."""
    sent = [value for value in values if 0 not in value.shape]
    sizes = tuple([(math.prod(value.shape), value.dtype.itemsize) for value in sent[1:]])
    count = f"{len(sizes)} tensor{'s' * (len(sizes) != 1)}"
    meeting: tuple[str, object] | None = f"averaging {count} of {sum(map(math.prod, sizes)):,} bytes", sizes
    token, (*earlier, last) = _token.get(), _buckets(sent)
    for bucket in earlier:
        start = Routine("start_all_reduce", (((), int32),), host=_Exchange(meeting, False), early=True)
        (token,), meeting = routine(start, token, *bucket), None
    order = [value for bucket in (*earlier, last) for value in bucket]
    results = tuple([(value.shape, value.dtype) for value in (token, *order)])
    token, *sums = routine(Routine("all_reduce", results, host=_Exchange(meeting, True)), token, *last)
    # All at once, or reading one later would run the exchange again, on this rank alone.
    commit({_token: token, **{Cell(None): value for value in sums}})
    received = dict(zip(order, sums, strict=True))
    return [received.get(value, value) for value in values]


def _buckets(values: Sequence[Value]) -> Iterator[list[Value]]:
    """In groups of one type and at most BUCKET_BYTES. A larger one is alone."""
    for dtype in dict.fromkeys(value.dtype for value in values):
        bucket, filled = list[Value](), 0
        for value in values:
            if value.dtype is dtype:
                size = math.prod(value.shape) * dtype.itemsize
                if bucket and filled + size > BUCKET_BYTES:
                    yield bucket
                    bucket, filled = [], 0
                bucket.append(value)
                filled += size
        yield bucket


@dataclass(frozen=True)
class _Exchange:
    """Sends a bucket. The last one also receives them all."""

    meeting: tuple[str, object] | None
    is_last: bool

    def __call__(self, operands: list[Array], results: list[Array]) -> None:
        operands, results = ([array.reshape(-1) for array in arrays] for arrays in (operands, results))
        job = joined()
        assert job is not None
        results[0][:] = operands[0]
        job.start_sum(operands[1:], self.meeting, self.is_last)
        if self.is_last:
            job.finish_sums(results[1:])
