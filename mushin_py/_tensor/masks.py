"""Results whose size depends on the elements, which therefore have to be read."""

from __future__ import annotations

import math

from mushin_py._dtypes import boolean, int64
from mushin_py._errors import user_line
from mushin_py._graph.cells import current
from mushin_py._graph.tape import Value
from mushin_py._ops import elementwise as each
from mushin_py._ops.indexing import scatter
from mushin_py._ops.movement import slice_axis
from mushin_py._ops.sequences import cumsum
from mushin_py._ops.sources import iota, literal
from mushin_py._ops.structure import reshape
from mushin_py._runtime.state import read


def read_size(size: Value, what: str, remedy: str) -> int:
    """The one element of `size`. The shape checker gets an unknown size, and a transform an error."""
    recorder = current.recorder
    if recorder is not None and recorder.shapes_only:
        return recorder.unknown_size()
    if (scope := recorder or size.scope) is not None and scope.open:
        raise scope.error(
            f"{user_line()}: the size of {what} depends on the elements, which cannot be read inside "
            f"{scope.name}: {remedy}"
        )
    return int(read(size).item())


def true_positions(x: Value, what: str) -> list[Value]:
    """For each axis, where on it the non-zero elements lie, in row-major order."""
    if 0 in x.shape:
        return [literal(0, int64, (0,)) for _ in x.shape]
    flat = (math.prod(x.shape),)
    mask = reshape(each.cast(x, boolean), flat)
    counts = cumsum(each.cast(mask, int64))
    remedy = "keep the shape with mu.where, as in `mu.where(mask, x, 0).sum()`, or do this outside"
    count = read_size(slice_axis(counts, 0, flat[0] - 1, 1), what, remedy)
    # The other elements add nothing to the slot before them.
    slots = each.maximum(each.subtract(counts, 1), 0)
    places = [each.where(mask, reshape(iota(x.shape, axis), flat), 0) for axis in range(len(x.shape))]
    return [scatter(along, slots, count) for along in places]
