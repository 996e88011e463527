"""Element types, and how they combine."""

from __future__ import annotations

from typing import Any, Final

import numpy as np


class DType:
    """An element type. Each has one instance, so `is` and `==` agree.

    It has a `name`, an `itemsize` in bytes, the matching `numpy` type, and `is_floating`.
    """

    __slots__ = ("is_floating", "itemsize", "name", "numpy")

    def __init__(self, name: str) -> None:
        self.name: Final = name
        self.numpy: Final[np.dtype[Any]] = np.dtype(name)
        self.itemsize: Final = self.numpy.itemsize
        self.is_floating: Final = self.numpy.kind == "f"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        # A name makes pickle and deepcopy hand back the one instance.
        return "boolean" if self.name == "bool" else self.name


class FloatType(DType):
    """A type that a Variable can have."""

    __slots__ = ()


class ExactType(DType):
    """An integer or boolean type, which only a Constant can have."""

    __slots__ = ()


float32: Final = FloatType("float32")
"""Single precision, which floating data takes by default."""
float64: Final = FloatType("float64")
"""Double precision, on a device that has it."""
int32: Final = ExactType("int32")
"""Signed integers of 32 bits."""
int64: Final = ExactType("int64")
"""Signed integers of 64 bits, which Python's integers take by default."""
boolean: Final = ExactType("bool")
"""True or false, as comparisons give."""

_WIDENING_ORDER: Final = (boolean, int32, int64, float32, float64)
BY_NAME: Final[dict[str, DType]] = {dtype.name: dtype for dtype in _WIDENING_ORDER}


def promote(first: DType, second: DType) -> DType:
    """The type in which tensors of these two types are combined."""
    return first if first is second else max(first, second, key=_WIDENING_ORDER.index)
