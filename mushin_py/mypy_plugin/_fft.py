"""Which rule gives the shape of which function of `mu.fft`."""

from typing import Final

from mushin_py._shapes import fourier as shapes
from mushin_py.mypy_plugin._operations import BoundRule, uses

FUNCTIONS: Final[dict[str, BoundRule]] = {
    **{
        f"{prefix}{name}": uses(getattr(shapes, name), name=f"{prefix}{name}")
        for name in ("fft", "fft2", "fftn")
        for prefix in ("", "i", "r", "ir", *("h", "ih") * (name == "fft"))
    },
    **{name: uses(getattr(shapes, name)) for name in ("fftfreq", "rfftfreq", "fftshift", "stft", "istft")},
    "ifftshift": uses(shapes.fftshift),
}
