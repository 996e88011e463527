"""Element types, and how they combine."""

from __future__ import annotations

from typing import Any, Final

import numpy as np


class DType:
    """An element type. Each has one instance, so `is` and `==` agree.

    It has a `name`, an `itemsize` in bytes, the matching `numpy` type, `is_integer`, `is_complex` and
    `is_floating`, which holds for the complex types too. A small type is only for storage,
    and its arithmetic is in its `wide` one.
    """

    __slots__ = ("is_complex", "is_floating", "is_integer", "itemsize", "name", "numpy", "wide")

    def __init__(self, name: str, wide: DType | None = None) -> None:
        self.name: Final = name
        if name != "bfloat16":
            self.numpy: np.dtype[Any] = np.dtype(name)
        self.itemsize: Final[int] = 2 if name == "bfloat16" else self.numpy.itemsize
        self.is_complex: Final = "complex" in name
        self.is_floating: Final = "float" in name or self.is_complex
        self.is_integer: Final = "int" in name
        self.wide: Final[DType] = wide or self

    @property
    def real(self) -> DType:
        """The type of each part of a complex type. Any other is its own."""
        return float32 if self is complex64 else float64 if self is complex128 else self

    @property
    def complex(self) -> DType:
        """The complex type with this precision, and at least single."""
        return complex128 if self.real is float64 else complex64

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        # A name makes pickle and deepcopy hand back the one instance.
        return "boolean" if self.name == "bool" else self.name


class FloatType(DType):
    """A type that a Variable can have."""

    __slots__ = ()


class _BrainFloat(FloatType):
    __slots__ = ()

    @property
    def numpy(self) -> np.dtype[Any]:  # type: ignore[override]
        # Only when it is needed: this import can take longer than all the others together.
        import ml_dtypes

        dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return dtype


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

bfloat16: Final[FloatType] = _BrainFloat("bfloat16", float32)
"""Half the bytes of float32, with its range and 8 significant bits."""
float16: Final = FloatType("float16", float32)
"""IEEE half precision: 11 significant bits, up to 65,504."""
int8: Final = ExactType("int8", int32)
"""Signed integers of 8 bits."""
uint8: Final = ExactType("uint8", int32)
"""Integers from 0 to 255."""

complex64: Final = FloatType("complex64")
"""A float32 for the real part, and one for the imaginary part."""
complex128: Final = FloatType("complex128")
"""Two float64, on a device that has those."""

_WIDENING_ORDER: Final = (boolean, int8, uint8, int32, int64, bfloat16, float16, float32, float64)
BY_NAME: Final[dict[str, DType]] = {dtype.name: dtype for dtype in (*_WIDENING_ORDER, complex64, complex128)}


def promote(first: DType, second: DType) -> DType:
    """The type in which tensors of these two types are combined."""
    if first is second:
        return first
    if first.is_complex or second.is_complex:
        return promote(first.real, second.real).complex
    return first.wide if first.wide is second.wide else max(first, second, key=_WIDENING_ORDER.index)
