"""Which rule gives the shape of which function of `mu.fft`."""

from typing import Final

from mushin_py.mypy_plugin._operations import BoundRule

FUNCTIONS: Final[dict[str, BoundRule]] = {}
