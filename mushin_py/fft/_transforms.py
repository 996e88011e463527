"""The transforms over one, two and any number of axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias

from typing_extensions import TypeVar

from mushin_py._errors import DTypeError
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.complex import conjugate, from_parts, parts
from mushin_py._ops.fourier import Transform, fourier
from mushin_py._ops.movement import concat, pad_axis, slice_axis
from mushin_py._ops.sources import scalar
from mushin_py._ops.structure import move_axis
from mushin_py._shapes import fourier as shapes
from mushin_py._tensor import AnyConstant, Array, HasKind, Result, promoted, push
from mushin_py._tensor.base import TensorBase

#: The kind of the result, which for an array is Constant.
Like = TypeVar("Like", bound=TensorBase, default=AnyConstant)
Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Several: TypeAlias = Sequence[int] | None


def scaled(value: Value, factor: float) -> Value:
    if factor == 1:
        return value
    x, y = (each.multiply(part, scalar(factor, part.dtype, part.shape)) for part in parts(value))
    return from_parts(x, y) if value.dtype.is_complex else x


def _both_sides(rows: Value, inverse: bool, length: int) -> Value:
    """Half of a real signal's spectrum and its mirror image, so that the symmetry is exact."""
    last, mirrored = len(rows.shape) - 1, (length - 1) // 2
    x, y = parts(fourier(rows, Transform("real", False, length)))
    if mirrored:
        u, v = (slice_axis(part, last, mirrored, mirrored, -1) for part in (x, y))
        x, y = concat([x, u], last), concat([y, each.negate(v)], last)
    return conjugate(from_parts(x, y)) if inverse else from_parts(x, y)


def along(value: Value, axis: int, transform: Transform) -> Value:
    """`value` is first cut or padded to what `transform` takes."""
    (signal, inverse, length), last = transform, len(value.shape) - 1
    wanted = length // 2 + 1 if signal == "real" and inverse else length
    rows = move_axis(pad_axis(value, axis, 0, wanted - value.shape[axis]), axis, last)
    if signal == "complex" and not value.dtype.is_complex:
        return move_axis(_both_sides(each.widened(rows), inverse, length), last, axis)
    dtype = value.dtype.wide if signal == "real" and not inverse else value.dtype.complex
    return move_axis(fourier(each.cast(rows, dtype), transform), last, axis)


def _transformed(name: str, a: object, s: Several, axes: Several, norm: Norm) -> Result:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'norm is "backward", "ortho" or "forward", not {norm!r}')
    (given,) = promoted((a,), floating=True)
    chosen = shapes.transformed_axes(given.shape, s, axes, name)
    lengths = list(map(operator.index, shapes.signal_lengths(given.shape, s, chosen, name)))
    is_inverse, is_hermitian, is_real = name[0] == "i", "h" in name, "r" in name or "h" in name
    to_real = is_real and is_inverse != is_hermitian
    if is_real and not to_real and given.dtype.is_complex:
        raise DTypeError(f"{name} takes a real signal, not {given.dtype}: use fft, or take `.real` first")
    # A real signal's axis comes first on the way to the spectrum, and last on the way back.
    steps = [
        (
            axis,
            Transform(
                "real" if is_real and at == len(chosen) - 1 else "complex", is_inverse != is_hermitian, length
            ),
        )
        for at, (axis, length) in enumerate(zip(chosen, lengths, strict=True))
    ]
    value = conjugate(given) if is_hermitian else given
    for axis, transform in steps if to_real else reversed(steps):
        value = along(value, axis, transform)
    power = 0.5 if norm == "ortho" else is_inverse != (norm == "forward")
    return push(
        name, scaled(conjugate(value) if is_hermitian else value, math.prod(lengths) ** -power), (given,)
    )


def _over_one(name: str, a: object, n: int | None, axis: int, norm: Norm) -> Result:
    return _transformed(name, a, shapes.one_length(n, name), [axis], norm)


def fft(a: HasKind[Like] | Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Like:
    """The discrete Fourier transform along `axis`, of `a` cut or padded with zeros to `n` samples.

    `norm` says which direction is divided by `n`; with "ortho", both are divided by its root.
    """
    return _over_one("fft", a, n, axis, norm)


def ifft(a: HasKind[Like] | Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Like:
    """The inverse of `fft`."""
    return _over_one("ifft", a, n, axis, norm)


def rfft(a: HasKind[Like] | Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Like:
    """The `n // 2 + 1` bins of a real signal's `fft` that are not mirror images."""
    return _over_one("rfft", a, n, axis, norm)


def irfft(a: HasKind[Like] | Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Like:
    """The real signal of `n` samples with this `rfft`. An odd `n` must be given."""
    return _over_one("irfft", a, n, axis, norm)


def hfft(a: HasKind[Like] | Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Like:
    """The real spectrum of a signal with Hermitian symmetry, given the first half of that."""
    return _over_one("hfft", a, n, axis, norm)


def ihfft(a: HasKind[Like] | Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Like:
    """The inverse of `hfft`."""
    return _over_one("ihfft", a, n, axis, norm)


def fft2(
    a: HasKind[Like] | Array, s: Several = None, axes: Sequence[int] = (-2, -1), norm: Norm = None
) -> Like:
    """`fftn`, by default over the last two axes."""
    return _transformed("fft2", a, s, axes, norm)


def ifft2(
    a: HasKind[Like] | Array, s: Several = None, axes: Sequence[int] = (-2, -1), norm: Norm = None
) -> Like:
    """The inverse of `fft2`."""
    return _transformed("ifft2", a, s, axes, norm)


def rfft2(
    a: HasKind[Like] | Array, s: Several = None, axes: Sequence[int] = (-2, -1), norm: Norm = None
) -> Like:
    """`rfftn`, by default over the last two axes."""
    return _transformed("rfft2", a, s, axes, norm)


def irfft2(
    a: HasKind[Like] | Array, s: Several = None, axes: Sequence[int] = (-2, -1), norm: Norm = None
) -> Like:
    """The inverse of `rfft2`."""
    return _transformed("irfft2", a, s, axes, norm)


def fftn(a: HasKind[Like] | Array, s: Several = None, axes: Several = None, norm: Norm = None) -> Like:
    """`fft` over `axes`, with the lengths `s`. By default they are all, or the last `len(s)`."""
    return _transformed("fftn", a, s, axes, norm)


def ifftn(a: HasKind[Like] | Array, s: Several = None, axes: Several = None, norm: Norm = None) -> Like:
    """The inverse of `fftn`."""
    return _transformed("ifftn", a, s, axes, norm)


def rfftn(a: HasKind[Like] | Array, s: Several = None, axes: Several = None, norm: Norm = None) -> Like:
    """`rfft` over the last of `axes`, and `fft` over the others."""
    return _transformed("rfftn", a, s, axes, norm)


def irfftn(a: HasKind[Like] | Array, s: Several = None, axes: Several = None, norm: Norm = None) -> Like:
    """The inverse of `rfftn`."""
    return _transformed("irfftn", a, s, axes, norm)
