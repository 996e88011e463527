"""Which rule gives the shape of which function of `mu.sparse`."""

from typing import Final

from mushin_py.mypy_plugin._operations import BoundRule

FUNCTIONS: Final[dict[str, BoundRule]] = {}
