"""The shapes of `mu.fft`."""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._shapes.axes import normalize_axes, normalize_axis, refuse
from mushin_py._shapes.basic import create, whole
from mushin_py._shapes.sizes import Shape, Size


def transformed_axes(a: Shape, s: Sequence[Size] | None, axes: Sequence[int] | None, name: str) -> list[int]:
    if axes is None:
        axes = range(-len(a if s is None else s), 0)
    if s is not None and len(s) != len(axes):
        raise refuse(f"take {name} of {{}}", f"`s` has {len(s)} lengths for {len(axes)} axes", a)
    if not axes:
        raise refuse(f"take {name} of {{}}", "there is no axis to transform", a)
    return [normalize_axis(a, axis, f"take {name} of") for axis in axes]


def signal_lengths(a: Shape, s: Sequence[Size] | None, axes: Sequence[int], name: str) -> list[Size]:
    lengths: list[Size] = []
    for at, axis in enumerate(axes):
        is_halved = at == len(axes) - 1 and name.startswith(("irfft", "hfft"))
        implied = 2 * (a[axis] - 1) if is_halved else a[axis]
        length = implied if s is None or s[at] == -1 else whole(s[at])
        if length < 1:
            raise refuse(f"take {name} of {{}}", f"a signal needs at least 1 sample, not {length}", a)
        lengths.append(length)
    return lengths


def fftn(
    a: Shape, s: Sequence[Size] | None = None, axes: Sequence[int] | None = None, name: str = "fftn"
) -> Shape:
    chosen, result = transformed_axes(a, s, axes, name), list(a)
    for axis, length in zip(chosen, signal_lengths(a, s, chosen, name), strict=True):
        result[axis] = length
    if name.startswith(("rfft", "ihfft")):
        result[chosen[-1]] = result[chosen[-1]] // 2 + 1
    return tuple(result)


def fft2(
    a: Shape, s: Sequence[Size] | None = None, axes: Sequence[int] = (-2, -1), name: str = "fft2"
) -> Shape:
    return fftn(a, s, axes, name)


def one_length(n: Size | None, name: str) -> list[Size] | None:
    if n is not None and whole(n) < 1:
        raise refuse(f"take {name} with n={n}", "a signal needs at least 1 sample")
    return None if n is None else [n]


def fft(a: Shape, n: Size | None = None, axis: int = -1, name: str = "fft") -> Shape:
    return fftn(a, one_length(n, name), [axis], name)


def fftshift(x: Shape, axes: int | Sequence[int] | None = None) -> Shape:
    normalize_axes(x, axes, "shift")
    return x


def fftfreq(n: Size) -> Shape:
    if n < 1:
        raise refuse(f"give the frequencies of {n} samples", "there must be at least 1")
    return create(n)


def rfftfreq(n: Size) -> Shape:
    return (fftfreq(n)[0] // 2 + 1,)


def framing(
    x: Shape, n_fft: Size, hop_length: Size | None, win_length: Size | None, window: Shape | None, name: str
) -> tuple[Size, Size]:
    """The hop, and the window's length."""
    hop, width = n_fft // 4 if hop_length is None else hop_length, n_fft if win_length is None else win_length
    if whole(n_fft) < 1 or whole(hop) < 1 or whole(width) < 1 or width > n_fft:
        reason = (
            f"n_fft ({n_fft}) and hop_length ({hop}) must be at least 1, and win_length ({width}) 1 to n_fft"
        )
        raise refuse(f"take {name} of {{}}", reason, x)
    if window is not None and (len(window) != 1 or window[0] < width or window[0] > width):
        raise refuse(f"take {name} of {{}} with a window of {{}}", f"win_length is {width}", x, window)
    return hop, width


def stft(
    input: Shape,
    n_fft: Size,
    hop_length: Size | None = None,
    win_length: Size | None = None,
    window: Shape | None = None,
    center: bool = True,
    onesided: bool | None = None,
) -> Shape:
    hop, _ = framing(input, n_fft, hop_length, win_length, window, "stft")
    length = input[normalize_axis(input, -1, "take stft of")] + (n_fft // 2 * 2 if center else 0)
    if length < n_fft:
        raise refuse("take stft of {}", f"the signal is shorter than n_fft, which is {n_fft}", input)
    return (*input[:-1], n_fft if onesided is False else n_fft // 2 + 1, (length - n_fft) // hop + 1)


def istft(
    input: Shape,
    n_fft: Size,
    hop_length: Size | None = None,
    win_length: Size | None = None,
    window: Shape | None = None,
    center: bool = True,
    onesided: bool | None = None,
    length: Size | None = None,
) -> Shape:
    hop, width = framing(input, n_fft, hop_length, win_length, window, "istft")
    bins, frames = input[normalize_axis(input, -2, "take istft of")], input[-1]
    allowed = [n_fft] * (onesided is not True) + [n_fft // 2 + 1] * (onesided is not False)
    if all(bins < each or bins > each for each in allowed):
        reason = f"n_fft={n_fft} needs {' or '.join(map(str, allowed))} frequencies, before the frames"
        raise refuse("take istft of {}", reason, input)
    if frames < 1 or hop > width:
        raise refuse("take istft of {}", "it needs frames, which overlap or touch", input)
    covered = n_fft + hop * (frames - 1) - (n_fft // 2 * 2 if center else 0)
    return (*input[:-2], *create(covered if length is None else length))
