"""Elements on the host that have not reached the device yet."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from mushin_py._compiler.target import PADDING
from mushin_py._dtypes import DType


def padded_copy(array: npt.ArrayLike, dtype: DType) -> npt.NDArray[Any]:
    """A flat, row-major copy in `dtype`, with the slack that a kernel's last vector may read."""
    array = np.asarray(array)
    flat = np.empty(array.size + PADDING // dtype.itemsize, dtype.numpy)
    flat[array.size :] = 0
    # As in a kernel, a float too large for its type becomes infinite.
    with np.errstate(over="ignore"):
        flat[: array.size].reshape(array.shape)[...] = array
    return flat
