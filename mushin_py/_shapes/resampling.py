"""Rules for reading an image between its pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from typing import Final, TypeAlias

from mushin_py._shapes.axes import better, refuse
from mushin_py._shapes.layers import PerAxis, per_axis
from mushin_py._shapes.sizes import UNKNOWN, Shape, Size, Symbolic

#: One scale for all spatial axes, or one for each. The mypy plugin gives a float as text.
Factors: TypeAlias = float | Sequence[float]

#: The modes that are named for their number of spatial axes.
_SPATIAL: Final = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def factors(scale_factor: Factors, count: int) -> list[float]:
    """A scale for each of `count` spatial axes."""
    given = list(scale_factor) if isinstance(scale_factor, tuple | list) else [scale_factor] * count
    if len(given) != count:
        raise refuse(f"use scale_factor={scale_factor}", f"give one number, or {count}")
    scales = [one if isinstance(one, Symbolic) else float(one) for one in given]  # type: ignore[arg-type]
    if any(isinstance(one, float) and not 0 < one < math.inf for one in scales):
        raise refuse(f"use scale_factor={scale_factor}", "it must be positive and finite")
    return scales


def _scaled(size: Size, scale: float) -> Size:
    if isinstance(scale, Symbolic):
        return UNKNOWN
    above, below = scale.as_integer_ratio()
    if below <= 2**10:
        return size * above // below
    # The product is rounded first, as 3 * (1 / 3) must be, and no formula says that.
    return UNKNOWN if isinstance(size, Symbolic) else math.floor(index(size) * scale)


def interpolate(
    x: Shape, size: PerAxis | None = None, scale_factor: Factors | None = None, mode: Size | str = "nearest"
) -> Shape:
    """The spatial axes of `[batch, channels, *space]` become `size`, or are scaled and rounded down."""
    action, spatial = "interpolate {}", len(x) - 2
    if not 1 <= spatial <= 3:
        raise refuse(action, "it needs 3 to 5 axes: batch, channels and space", x)
    if isinstance(mode, str) and _SPATIAL.get(mode, spatial) != spatial:
        raise refuse(action, f'mode="{mode}" needs {_SPATIAL[mode] + 2} axes', x)
    if size is UNKNOWN and scale_factor is not None:
        space: Shape = (UNKNOWN,) * spatial
    elif size is not None and (scale_factor is None or scale_factor is UNKNOWN):
        space = per_axis(size, spatial, "size", 1)
    elif size is None and scale_factor is not None:
        space = tuple(map(_scaled, x[2:], factors(scale_factor, spatial)))
    else:
        raise refuse(action, "give either size or scale_factor", x)
    if any(one < 1 for one in (*x[2:], *space)):
        raise refuse("interpolate {} to {}", "neither may be empty", x, space)
    return (*x[:2], *space)


def grid_sample(x: Shape, grid: Shape) -> Shape:
    """`[batch, channels, *space]` at `[batch, *points, len(space)]` gives `[batch, channels, *points]`."""
    action = "sample {} at a grid {}"
    if len(x) not in (4, 5) or len(grid) != len(x):
        raise refuse(action, "both need 4 axes, or both 5", x, grid)
    if x[0] != grid[0]:
        raise refuse(action, f"{x[0]} != {grid[0]} in the batch", x, grid)
    if grid[-1] != len(x) - 2:
        raise refuse(action, f"{grid[-1]} != {len(x) - 2} coordinates", x, grid)
    if any(size < 1 for size in x[2:]):
        raise refuse(action, "the input is empty", x, grid)
    return (better(x[0], grid[0]), x[1], *grid[1:-1])
