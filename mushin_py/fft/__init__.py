"""Discrete Fourier transforms, with NumPy's names. `stft` and `istft` follow PyTorch."""

from mushin_py._tensor import habits as _habits
from mushin_py.fft._frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from mushin_py.fft._short_time import istft, stft
from mushin_py.fft._transforms import (
    fft,
    fft2,
    fftn,
    hfft,
    ifft,
    ifft2,
    ifftn,
    ihfft,
    irfft,
    irfft2,
    irfftn,
    rfft,
    rfft2,
    rfftn,
)

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "istft",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
    "stft",
]

_habits.advise_in(globals())
