"""Constants that follow from a rule. Kernels compute their elements, so none is stored until it must be."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mushin_py import _shapes as shapes
from mushin_py._dtypes import DType, boolean, float32, float64, int64
from mushin_py._errors import DTypeError, ShapeError
from mushin_py._graph.numbers import derive, live, size_in
from mushin_py._graph.sizes import VaryingSize
from mushin_py._ops import elementwise as each
from mushin_py._ops.sources import iota, literal, scalar
from mushin_py._tensor.base import Scalar, Shape, as_sizes, shape_of, spelled_out
from mushin_py._tensor.intake import as_dtype, as_floating, as_number, from_number, number_dtype
from mushin_py._tensor.kinds import AnyConstant, Constant, Tensor
from mushin_py._tensor.numbers import remembering
from mushin_py._tensor.pushing import as_tensor, wrap


def zeros(*sizes: int | tuple[int, ...], dtype: DType = float32) -> AnyConstant:
    """Zeros, in the shape `sizes`."""
    return wrap(literal(0, as_dtype(dtype), shapes.create(*spelled_out(sizes))))


def ones(*sizes: int | tuple[int, ...], dtype: DType = float32) -> AnyConstant:
    """Ones, in the shape `sizes`."""
    return wrap(literal(1, as_dtype(dtype), shapes.create(*spelled_out(sizes))))


def zeros_like(tensor: Tensor[*Shape], dtype: DType | None = None) -> Constant[*Shape]:
    """Zeros, in the shape and by default the type of `tensor`."""
    like = as_tensor(tensor)
    return zeros(*shape_of(like), dtype=dtype or like.dtype)


def ones_like(tensor: Tensor[*Shape], dtype: DType | None = None) -> Constant[*Shape]:
    """Ones, in the shape and by default the type of `tensor`."""
    like = as_tensor(tensor)
    return ones(*shape_of(like), dtype=dtype or like.dtype)


def full(shape: Sequence[int], value: Scalar, dtype: DType | None = None) -> AnyConstant:
    """`value` in every element. A float gives float32 by default, and an int int64."""
    number, sizes = _number(value, "full"), shapes.create(*spelled_out((shape,)))
    result = wrap(from_number(number, number_dtype(number) if dtype is None else as_dtype(dtype), sizes))
    return (
        result
        if dtype
        else remembering("full", result, (number,), lambda: from_number(number, float64, sizes))
    )


def eye(n: int, m: int | None = None, dtype: DType = float32) -> AnyConstant:
    """`[n, m]`, square by default, with ones on the diagonal and zeros elsewhere."""
    shape = shapes.eye(*as_sizes((n, m)))
    return wrap(each.cast(each.equal(iota(shape, 0), iota(shape, 1)), as_dtype(dtype)))


def arange(
    start: Scalar, stop: Scalar | None = None, step: Scalar = 1, dtype: DType | None = None
) -> AnyConstant:
    """From `start` up to but without `stop`; or, given one number, from 0. Integers give int64 by default."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    first, end, stride = (_number(bound, "arange") for bound in bounds)
    whole = not any(isinstance(bound, float) for bound in (first, end, stride))
    dtype = as_dtype(dtype or (int64 if whole else float32))
    if dtype is boolean or not (whole or dtype.is_floating):
        raise DTypeError(f"cannot make a range of {dtype} from {first} to {end} in steps of {stride}")
    if not whole:
        shape: tuple[int, ...] = (derive(_length, first, end, stride, pinned=True),)
        offsets = each.multiply(iota(shape, 0, dtype), from_number(stride, dtype, shape))
        return wrap(each.add(offsets, from_number(first, dtype, shape)))
    first, end, stride = (size_in(bound) or int(bound) for bound in (first, end, stride))
    shape = shapes.arange(first, end, stride)
    for extreme in (first, first + max(shape[0] - 1, 0) * stride):
        from_number(extreme, int64 if dtype.is_floating else dtype)
    offsets = each.multiply(iota(shape, 0), from_number(stride, int64, shape))
    return wrap(each.cast(each.add(offsets, from_number(first, int64, shape)), dtype))


def _length(start: float, stop: float, step: float) -> int:
    if step == 0 or not math.isfinite((stop - start) / step):
        raise ShapeError(f"cannot make a range from {start} to {stop} in steps of {step}")
    return max(math.ceil((stop - start) / step), 0)


def linspace(
    start: Scalar, stop: Scalar, num: int = 50, endpoint: bool = True, dtype: DType = float32
) -> AnyConstant:
    """`num` evenly spaced numbers from `start` to `stop`, which is the last of them if `endpoint` is set."""
    shape, dtype = shapes.create(num), as_floating(dtype, "linspace")
    first, last = _number(start, "linspace"), _number(stop, "linspace")
    steps = live(max(shape[0] - int(bool(endpoint)), 1))
    stride = from_number(last / steps - first / steps, dtype, shape)
    # Each half counts from its own end, so that both ends are exact.
    position = iota(shape, 0)
    remaining = each.subtract(scalar(steps, int64, shape), position)
    rising = each.add(from_number(first, dtype, shape), each.multiply(each.cast(position, dtype), stride))
    falling = each.subtract(
        from_number(last, dtype, shape), each.multiply(each.cast(remaining, dtype), stride)
    )
    return wrap(each.where(each.less(position, remaining), rising, falling))


def _number(value: object, name: str) -> float:
    number: float | None = value if type(value) is VaryingSize else as_number(value)
    if number is None:
        raise DTypeError(f"{name} takes real numbers, not a {type(value).__name__}")
    return number
