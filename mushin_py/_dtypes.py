"""Element types, and how they combine."""

from __future__ import annotations

from typing import Any, Final

import numpy as np


class DType:
    """An element type. Each has one instance, so `is` and `==` agree."""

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
float64: Final = FloatType("float64")
int32: Final = ExactType("int32")
int64: Final = ExactType("int64")
boolean: Final = ExactType("bool")

_WIDENING_ORDER: Final = (boolean, int32, int64, float32, float64)
BY_NAME: Final[dict[str, DType]] = {dtype.name: dtype for dtype in _WIDENING_ORDER}


def promote(first: DType, second: DType) -> DType:
    """The type in which tensors of these two types are combined."""
    return first if first is second else max(first, second, key=_WIDENING_ORDER.index)
