"""The rows of `mu.fft` and of complex numbers. Operands and results are real, so some go there and back."""

import numpy as np
from rows import Row

SIGNALS = [((1,),), ((0, 4),), ((12,),), ((3, 47),), ((2, 3, 5),)]
PLANES = [((1, 2),), ((3, 4),), ((2, 3, 5),)]


def row(call, samples, reference=None, **options):
    """One value that is not finite reaches every bin, in ways that depend on the algorithm."""
    return Row(call, samples, reference, signed_zeros=False, prepare=lambda x: x / 8, **options)


def transform(call, samples=SIGNALS, reference=None):
    return row(call, samples, reference, exact=(), exported=False, widens=True)


def stft(x):
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(2, 2)], "reflect")
    return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, 4, -1)[..., ::3, :]).mT


ROWS = [
    transform("mu.fft.fft(x).imag"),
    transform("mu.fft.ifft(x, n=6, norm='ortho').real"),
    transform("mu.fft.rfft(x).imag"),
    transform("mu.fft.irfft(x, 7)"),
    transform("mu.fft.hfft(x, axis=-2, n=4)", PLANES),
    transform("mu.fft.ihfft(x).imag"),
    transform("mu.fft.fft2(x, norm='forward').imag", PLANES),
    transform("mu.fft.ifft2(x).imag", PLANES),
    transform("mu.fft.rfft2(x, s=(2, 3)).real", PLANES),
    transform("mu.fft.irfft2(x)", PLANES),
    transform("mu.fft.fftn(x).real", PLANES),
    transform("mu.fft.ifftn(x, axes=(0,)).imag", PLANES),
    transform("mu.fft.rfftn(x, axes=(1, 0)).imag", PLANES),
    transform("mu.fft.irfftn(x, s=(3, 5), axes=(0, 1))", PLANES),
    transform("mu.fft.stft(x, 4, 3).imag", SIGNALS[2:], lambda x: stft(x).imag),
    transform(
        "mu.fft.istft(x, 4, 4, center=False)",
        PLANES[1:],
        lambda x: np.fft.irfft(x.mT).reshape(*x.shape[:-2], -1),
    ),
    Row("mu.fft.fftshift(x)", SIGNALS),
    Row("mu.fft.ifftshift(x, axes=-1)", SIGNALS),
    Row("mu.fft.fftfreq(5, 0.5)", [()], lambda: np.fft.fftfreq(5, 0.5).astype(np.float32), exact=()),
    Row("mu.fft.rfftfreq(6)", [()], lambda: np.fft.rfftfreq(6).astype(np.float32), exact=()),
    Row("x.real", SIGNALS),
    Row("x.imag", SIGNALS),
    Row("x.conj()", SIGNALS, lambda x: x),
    Row("x.angle()", SIGNALS, np.angle),
]
