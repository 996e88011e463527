"""The discrete Fourier transform along the last axis, unscaled, in O(n log n) for every length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from mushin_py._dtypes import DType, float32, int64
from mushin_py._graph.function import Equation
from mushin_py._graph.primitive import Processor, Type
from mushin_py._graph.sizes import Shape, estimate
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.complex import Pair, from_parts, parts, times
from mushin_py._ops.core import Routine, routine
from mushin_py._ops.elementwise import add, cast, multiply, negate, subtract, where
from mushin_py._ops.movement import concat, flip, pad_axis, slice_axis
from mushin_py._ops.sources import LinearPrimitive, constant, iota, zeros_like
from mushin_py._ops.structure import move_axis, reshape

#: The kernel takes a prime factor up to this one in a single pass. A larger goes by a convolution.
_LARGEST_RADIX = 43
#: The longest row that the kernel takes whole: on a CPU, and in a GPU's local memory in float32.
_LONGEST_ON_CPU, _LONGEST_ON_GPU = 8192, 1024
#: A CPU's kernel takes so many rows at once. With fewer, it pays to cut a long one up.
ROWS_AT_ONCE = 16


class Transform(NamedTuple):
    #: A real signal has half a spectrum: `length // 2 + 1` bins.
    signal: Literal["complex", "real"]
    inverse: bool
    length: int


class _Fourier(LinearPrimitive):
    costly = True

    def __call__(self, value: Value, transform: Transform) -> Value:
        return self.bind((value,), transform)

    def infer(self, parameter: Transform, *inputs: Value) -> Type:
        (signal, inverse, length), rows, dtype = parameter, inputs[0].shape[:-1], inputs[0].dtype
        if signal == "real" and not inverse:
            return (*rows, length // 2 + 1), dtype.complex
        return (*rows, length), dtype.real if signal == "real" else dtype

    def decompose_for(self, processor: Processor, parameter: Transform, *inputs: Value) -> Value:
        (signal, inverse, length), (source,) = parameter, inputs
        if signal == "complex":
            return from_parts(*(_inverse if inverse else _forward)(processor, parts(source)))
        if inverse:
            return _to_real(processor, parts(source), length)
        return from_parts(*_from_real(processor, source))

    def transpose(self, result: Value, cotangent: Value, position: int) -> Value:
        signal, inverse, length = transform = result.parameter
        adjoint = transform._replace(inverse=not inverse)
        if signal == "complex":
            return self(cotangent, adjoint)
        # A bin of half a spectrum stands for its mirror image too, unless it is its own.
        factors = where(_is_own_mirror(length), 1, constant(2, result.dtype.real, (length // 2 + 1,)))
        if inverse:
            return from_parts(*[multiply(part, factors) for part in parts(self(cotangent, adjoint))])
        return self(from_parts(*[each.divide(part, factors) for part in parts(cotangent)]), adjoint)

    def batch(self, example: Equation, inputs: Sequence[Value], batched: Sequence[bool]) -> Value:
        return self(inputs[0], example.parameter)


fourier = _Fourier("fourier")


def _is_own_mirror(length: int) -> Value:
    bins = iota((length // 2 + 1,), 0)
    return each.bitwise_or(each.equal(bins, 0), each.equal(add(bins, bins), constant(length, int64)))


def _roots(steps: Value, length: int, dtype: DType) -> Pair:
    """`exp(-2πi steps / length)`, for steps from 0 to `length`.

    Whole quarter turns are taken off in integers, so the angle that is rounded is small.
    """
    fourfold, size = multiply(steps, 4), constant(length, dtype)
    quarters = cast(add(each.divide(cast(fourfold, dtype), size), 0.5), int64)
    rest = cast(subtract(fourfold, multiply(quarters, constant(length, int64))), dtype)
    angle = multiply(each.divide(rest, size), -math.pi / 2)
    x, y = each.cos(angle), each.sin(angle)
    is_odd, is_opposite = (each.not_equal(each.bitwise_and(quarters, bit), 0) for bit in (1, 2))
    x, y = where(is_odd, y, x), where(is_odd, negate(x), y)
    return where(is_opposite, negate(x), x), where(is_opposite, negate(y), y)


def _cut(z: Pair, start: int, length: int, step: int = 1) -> Pair:
    x, y = (slice_axis(part, len(part.shape) - 1, start, length, step) for part in z)
    return x, y


def _padded(z: Pair, length: int) -> Pair:
    x, y = (pad_axis(part, len(part.shape) - 1, 0, length - part.shape[-1]) for part in z)
    return x, y


def _reshaped(z: Pair, shape: Shape) -> Pair:
    return reshape(z[0], shape), reshape(z[1], shape)


def _transposed(z: Pair) -> Pair:
    x, y = (move_axis(part, len(part.shape) - 1, len(part.shape) - 2) for part in z)
    return x, y


def _prime_factors(number: int) -> list[int]:
    factors, divisor = [], 2
    while divisor * divisor <= number:
        while number % divisor == 0:
            factors.append(divisor)
            number //= divisor
        divisor += 1
    return factors + [number] * (number > 1)


def _inverse(processor: Processor, z: Pair) -> Pair:
    y, x = _forward(processor, (z[1], z[0]))
    return x, y


def _is_whole(processor: Processor, shape: Shape, dtype: DType) -> bool:
    """Whether the kernel takes rows of this shape as they are."""
    *rows, length = shape
    has_rows = processor.cpu and estimate(math.prod(rows)) >= ROWS_AT_ONCE // 2
    longest = _LONGEST_ON_CPU if has_rows else _LONGEST_ON_GPU // (1 if dtype is float32 else 2)
    return 1 < length <= longest and _prime_factors(length)[-1] <= _LARGEST_RADIX


def _by_kernel(processor: Processor, z: Pair, is_real: bool) -> Pair:
    (*rows, length), dtype = z[0].shape, z[0].dtype
    results = [((*rows, length // 2 + 1 if is_real else length), dtype)] * 2
    items = max(1, min(processor.cores, estimate(math.prod(rows)) // ROWS_AT_ONCE))
    # On a CPU, the third result is room for each item to work in.
    results += [((items, 4 * (length + 1) * ROWS_AT_ONCE), dtype)] * processor.cpu
    work = Routine("real_fourier" if is_real else "fourier", tuple(results), items, strided=True)
    x, y, *_ = routine(work, *z, *_roots(iota((length,), 0), length, dtype))
    return x, y


def _forward(processor: Processor, z: Pair, bins: int | None = None) -> Pair:
    """The first `bins` of the transform, or all."""
    (*rows, length), dtype = z[0].shape, z[0].dtype
    factors = _prime_factors(length)
    if length == 1:
        return z
    if factors[-1] > _LARGEST_RADIX:
        return _by_convolution(processor, z, bins or length)
    if _is_whole(processor, z[0].shape, dtype):
        return _cut(_by_kernel(processor, z, is_real=False), 0, bins or length)
    # As a matrix: down its columns, a turn for each element, and then along its rows.
    height = 1
    for factor in reversed(factors):
        height *= factor if height * height * factor <= length else 1
    width = length // height
    columns = _forward(processor, _transposed(_reshaped(z, (*rows, height, width))))
    turns = _roots(multiply(iota((width, height), 0), iota((width, height), 1)), length, dtype)
    spectrum = _transposed(_forward(processor, _transposed(times(*columns, *turns))))
    return _cut(_reshaped(spectrum, (*rows, length)), 0, bins or length)


def _by_convolution(processor: Processor, z: Pair, bins: int) -> Pair:
    """Bluestein's way: since jk = (j² + k² - (k - j)²) / 2, the transform is a convolution with a chirp."""
    length, dtype = z[0].shape[-1], z[0].dtype
    least = length + bins - 1
    size = min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))

    def chirp(places: Value) -> Pair:
        return _roots(
            each.remainder(multiply(places, places), constant(2 * length, int64)), 2 * length, dtype
        )

    places, scale = iota((size,), 0), constant(size, dtype)
    lags = where(each.less(places, constant(bins, int64)), places, subtract(constant(size, int64), places))
    x, y = chirp(lags)
    response = _forward(processor, (each.divide(x, scale), each.divide(negate(y), scale)))
    spectrum = _forward(processor, _padded(times(*z, *chirp(iota((length,), 0))), size))
    convolved = _cut(_inverse(processor, times(*spectrum, *response)), 0, bins)
    return times(*convolved, *chirp(iota((bins,), 0)))


def _untangled(z: Pair, mirrored: Pair, length: int, inverse: bool) -> Pair:
    """Between the spectrum of a real signal and that of its samples in pairs, each way twice too large."""
    (x, y), (u, v) = z, mirrored
    cosine, sine = _roots(iota(x.shape[-1:], 0), length, x.dtype)
    a, b = times(subtract(x, u), add(y, v), sine, cosine if inverse else negate(cosine))
    return add(add(x, u), a), add(subtract(y, v), b)


def _from_real(processor: Processor, signal: Value) -> Pair:
    last, (half, is_odd) = len(signal.shape) - 1, divmod(signal.shape[-1], 2)
    if processor.cpu and not is_odd and _is_whole(processor, (*signal.shape[:-1], half), signal.dtype):
        return _by_kernel(processor, (signal, signal), is_real=True)
    if is_odd:
        x, y = _forward(processor, (signal, zeros_like(signal)), half + 1)
    else:
        even, odd = (slice_axis(signal, last, start, half, 2) for start in (0, 1))
        pairs = _forward(processor, (even, odd))
        x, y = (concat([part, first], last) for part, first in zip(pairs, _cut(pairs, 0, 1), strict=True))
        doubled = _untangled((x, y), (flip(x, last), flip(y, last)), 2 * half, inverse=False)
        x, y = (multiply(part, 0.5) for part in doubled)
    return x, where(_is_own_mirror(signal.shape[-1]), 0, y)


def _to_real(processor: Processor, spectrum: Pair, length: int) -> Value:
    x, y = spectrum[0], where(_is_own_mirror(length), 0, spectrum[1])
    (*rows, _), (half, is_odd) = x.shape, divmod(length, 2)
    mirrored = _cut((x, y), half, half, -1)
    if is_odd:
        whole = concat([x, mirrored[0]], len(rows)), concat([y, negate(mirrored[1])], len(rows))
        return _inverse(processor, whole)[0]
    even, odd = _reshaped(
        _inverse(processor, _untangled(_cut((x, y), 0, half), mirrored, length, inverse=True)),
        (*rows, half, 1),
    )
    return reshape(where(each.equal(iota((2,), 0), 0), even, odd), (*rows, length))
