"""Operations along one axis."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, Self

from mushin_py import _shapes as shapes
from mushin_py._composite.loops import LoopBuilder
from mushin_py._graph.tape import Value, opens_scopes
from mushin_py._ops import elementwise as each
from mushin_py._ops import reductions, sequences
from mushin_py._ops.sources import literal
from mushin_py._ops.structure import move_axis, reshape
from mushin_py._tensor.arithmetic import widened
from mushin_py._tensor.base import HasKind, Kind, Shape, TensorBase, as_sizes, shape_of
from mushin_py._tensor.indexing import take_along
from mushin_py._tensor.pushing import push_unary
from mushin_py._trace.tracer import Tracer

if TYPE_CHECKING:
    from mushin_py._tensor.kinds import AnyConstant, Constant


class Sequences(TensorBase, Generic[*Shape]):
    __slots__ = ()

    def softmax(self, axis: int = -1) -> Self:
        """`exp(x)`, scaled to add up to 1 along `axis`, without overflow."""
        axes = (shapes.normalize_axis(shape_of(self), axis, "softmax"),)
        return push_unary("softmax", reductions.softmax, self, axes, floating=True)

    def log_softmax(self, axis: int = -1) -> Self:
        """The logarithm of `softmax`, which stays finite where that rounds to 0."""
        axes = (shapes.normalize_axis(shape_of(self), axis, "log_softmax"),)
        return push_unary("log_softmax", reductions.log_softmax, self, axes, floating=True)

    def cumsum(self: HasKind[Kind], axis: int | None = None) -> Kind:
        """The running sums along `axis`, or along the flattened tensor. Integers and booleans give int64."""
        shape = shapes.cumsum(shape_of(self), axis)
        position = shapes.normalize_axis(shape, axis or 0)
        return push_unary("cumsum", lambda x: _running_sums(reshape(widened(x), shape), position), self)

    def cumprod(self: HasKind[Kind], axis: int | None = None) -> Kind:
        """The running products along `axis`, or along the flattened tensor. The derivatives hold at zeros."""
        shape = shapes.cumsum(shape_of(self), axis, "cumprod")
        position = shapes.normalize_axis(shape, axis or 0)
        return push_unary("cumprod", lambda x: _running_products(reshape(widened(x), shape), position), self)

    def sort(self, axis: int = -1, *, descending: bool = False) -> Self:
        """The elements in order along `axis`. NaN is the greatest."""
        axis = shapes.normalize_axis(shape_of(self), axis, "sort")
        return push_unary("sort", lambda x: take_along(x, _order(x, axis, descending), axis), self)

    def argsort(self, axis: int = -1, *, descending: bool = False) -> Constant[*Shape]:
        """The int64 positions that `sort` takes its elements from. Equal elements keep their order."""
        axis = shapes.normalize_axis(shape_of(self), axis, "argsort")
        return push_unary("argsort", _order, self, axis, descending)

    def topk(
        self: HasKind[Kind], k: int, axis: int = -1, *, largest: bool = True
    ) -> tuple[Kind, AnyConstant]:
        """The `k` greatest (or least) elements along `axis`, from the extreme on, and their positions."""
        k = shapes.topk(shape_of(self), as_sizes(k), axis)[axis]
        axis = shapes.normalize_axis(shape_of(self), axis)
        positions: AnyConstant = push_unary("topk", _extremes, self, k, axis, largest)
        return push_unary("topk", take_along, self, positions._cell.get(), axis), positions


def _running_sums(x: Value, axis: int) -> Value:
    last = len(x.shape) - 1
    return move_axis(sequences.cumsum(move_axis(x, axis, last)), last, axis)


@opens_scopes
def _running_products(x: Value, axis: int) -> Value:
    """In order. A tree would be quicker, but a run of factors can overflow where no running product does."""
    if 0 in x.shape:
        return x
    factors = move_axis(each.widened(x), axis, 0)
    start = literal(1, factors.dtype, factors.shape[1:])
    with Tracer("cumprod") as tracer:
        loop = LoopBuilder(tracer)
        product = each.multiply(loop.carry(start), loop.row(factors))
    _, (products,) = loop.finish([product], [product], factors.shape[0])
    return each.cast(move_axis(products, 0, axis), x.dtype)


def _extremes(x: Value, k: int, axis: int, largest: bool) -> Value:
    last = len(x.shape) - 1
    return move_axis(sequences.select(move_axis(x, axis, last), k, bool(largest)), last, axis)


def _order(x: Value, axis: int, descending: bool) -> Value:
    last = len(x.shape) - 1
    return move_axis(sequences.argsort(move_axis(x, axis, last), bool(descending)), last, axis)
