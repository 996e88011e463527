"""Spectra of overlapping frames, and the signal from those."""

from __future__ import annotations

import operator
from typing import Literal

from mushin_py._errors import DTypeError
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.fourier import Transform
from mushin_py._ops.indexing import check_range
from mushin_py._ops.movement import Window, overlap_add, pad_axis, slice_axis, slide
from mushin_py._ops.reductions import reduce_max
from mushin_py._ops.sources import iota, literal
from mushin_py._ops.structure import broadcast, move_axis
from mushin_py._shapes import fourier as shapes
from mushin_py._tensor import (
    AnyTensor,
    Array,
    HasKind,
    as_value,
    promoted,
    push,
    value_of,
    wrap,
)
from mushin_py.fft._transforms import Like, along, scaled

_PADDINGS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _with_window(
    name: str, data: object, window: object, n_fft: int, width: int | None
) -> tuple[list[Value], Value]:
    """The operands, and the window in the middle of `n_fft` samples."""
    (value,) = given = promoted((data,), floating=True)
    dtype = value.dtype.wide.real
    if window is None:
        taper = literal(1, dtype, (max(0, n_fft if width is None else width),))
    elif (taper := as_value(window, dtype)).dtype.is_complex:
        raise DTypeError(f"the window of {name} is real, not {taper.dtype}")
    else:
        given.append(taper)
    return given, each.cast(taper, dtype)


def _centred(taper: Value, n_fft: int) -> Value:
    spare = n_fft - taper.shape[0]
    return pad_axis(taper, 0, spare // 2, spare - spare // 2)


def _times(value: Value, factor: Value) -> Value:
    return each.multiply(value, each.cast(factor, value.dtype))


def stft(
    input: HasKind[Like] | Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: AnyTensor | Array | None = None,
    center: bool = True,
    pad_mode: Literal["constant", "reflect", "replicate", "circular"] = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: Literal[True] = True,
) -> Like:
    """The short-time Fourier transform: `[..., samples]` gives a complex `[..., frequencies, frames]`.

    Frames are `hop_length` apart, by default `n_fft // 4`. `window` has `win_length` samples, by default
    `n_fft`. With `center`, the signal is padded so that frame `t` is centred on sample `t * hop_length`. A
    real signal gives `n_fft // 2 + 1` frequencies, unless `onesided` is False.
    """
    n_fft = operator.index(n_fft)
    given, taper = _with_window("stft", input, window, n_fft, win_length)
    value, last = each.widened(given[0]), len(given[0].shape) - 1
    if onesided and value.dtype.is_complex:
        raise DTypeError("the spectrum of a complex signal has two sides: leave out `onesided`")
    if pad_mode not in _PADDINGS or not return_complex:
        raise ValueError(f"pad_mode is one of {', '.join(_PADDINGS)}, and the result is always complex")
    onesided = onesided is not False and not value.dtype.is_complex
    frames = shapes.stft(value.shape, n_fft, hop_length, win_length, taper.shape, center, onesided)[-1]
    hop, _ = shapes.framing(value.shape, n_fft, hop_length, win_length, taper.shape, "stft")
    if center:
        widths = [(0, 0)] * last + [(n_fft // 2, n_fft // 2)]
        value = value_of(wrap(value).pad(widths, mode=_PADDINGS[pad_mode]))
    framed = _times(slide(value, Window(last, frames, n_fft, hop)), _centred(taper, n_fft))
    spectra = along(framed, last + 1, Transform("real" if onesided else "complex", False, n_fft))
    return push("stft", scaled(move_axis(spectra, last + 1, last), n_fft**-0.5 if normalized else 1), given)


def istft(
    input: HasKind[Like] | Array,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: AnyTensor | Array | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Like:
    """The signal whose `stft` with the same arguments is nearest to `input`, cut or padded to `length`.

    A sample that every window is zero at cannot be recovered, and reading the result raises an error.
    """
    n_fft = operator.index(n_fft)
    given, taper = _with_window("istft", input, window, n_fft, win_length)
    value, last = given[0], len(given[0].shape) - 2
    samples = shapes.istft(value.shape, n_fft, hop_length, win_length, taper.shape, center, onesided, length)[
        -1
    ]
    hop, _ = shapes.framing(value.shape, n_fft, hop_length, win_length, taper.shape, "istft")
    if return_complex and value.shape[-2] != n_fft:
        raise DTypeError("one side of a spectrum stands for a real signal: leave out `return_complex`")
    transform = Transform("complex" if return_complex else "real", True, n_fft)
    frames, taper = along(move_axis(value, last, last + 1), last + 1, transform), _centred(taper, n_fft)
    count, start = frames.shape[last], n_fft // 2 if center else 0
    covered = n_fft + hop * (count - 1)

    def added(terms: Value) -> Value:
        axis = len(terms.shape) - 2
        total = overlap_add(terms, Window(axis, count, n_fft, hop), covered)
        return slice_axis(total, axis, start, min(samples, covered - start))

    envelope = added(broadcast(each.multiply(taper, taper), (count, n_fft)))
    is_covered = each.greater(envelope, each.multiply(reduce_max(each.multiply(taper, taper), (0,)), 1e-11))
    places = iota(envelope.shape, 0)
    message = "istft cannot recover sample {}, where every window is zero: use center=True, or a shorter hop"
    # The check is part of the result, so that it cannot be left out.
    gaps = check_range(each.where(is_covered, -1, places), -1, 0, message)
    factors = each.divide(each.cast(gaps, envelope.dtype), each.negate(envelope))
    signal = scaled(_times(added(_times(frames, taper)), factors), n_fft**-0.5 if normalized else 1 / n_fft)
    return push("istft", pad_axis(signal, last, 0, samples - signal.shape[-1]), given)
