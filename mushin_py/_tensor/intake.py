"""Numbers, lists and arrays as users bring them, turned into Values."""

from __future__ import annotations

import numbers
import sys
from typing import Any, Final

import numpy as np

from mushin_py import _shapes as shapes
from mushin_py._dtypes import (
    BY_NAME,
    DType,
    bfloat16,
    boolean,
    complex64,
    complex128,
    float32,
    float64,
    int32,
    int64,
)
from mushin_py._errors import DTypeError, ShapeError
from mushin_py._graph.numbers import derive, size_in
from mushin_py._graph.sizes import Shape
from mushin_py._graph.tape import Value
from mushin_py._ops.sources import from_array, scalar
from mushin_py._tensor.base import Array

_LIMITS: Final[dict[DType, np.iinfo[Any]]] = {
    dtype: np.iinfo(dtype.numpy) for dtype in BY_NAME.values() if dtype.is_integer
}
_PLAIN: Final = frozenset((float, int, bool, np.ndarray))
_NOT_NUMBERS: Final = {
    "M": "dates: convert them to numbers first",
    "m": "durations: convert them to numbers first",
    **dict.fromkeys("STU", "strings: convert them to numbers first"),
}


def as_dtype(dtype: object) -> DType:
    """One of ours, given as such or in NumPy's spelling."""
    if isinstance(dtype, DType):
        return dtype
    name = np.dtype(dtype).name if isinstance(dtype, np.dtype | type) else dtype
    if isinstance(name, str) and name in BY_NAME:
        return BY_NAME[name]
    raise DTypeError(f"{dtype!r} is not an element type: use one of mu.{', mu.'.join(BY_NAME)}")


def as_floating(dtype: object, name: str, or_complex: bool = False) -> DType:
    checked = as_dtype(dtype)
    if not checked.is_floating or (checked.is_complex and not or_complex):
        raise DTypeError(f"{name} needs a {'real ' * checked.is_complex}floating type, not {checked}")
    return checked


def as_number(data: Any) -> Any:
    """`data` as a Python number if it is a scalar, and otherwise None. A LiveNumber stays one."""
    if isinstance(data, float | int):
        return data
    if isinstance(data, np.floating):
        return float(data)
    return data.item() if isinstance(data, np.generic) and data.dtype.kind in "iub" else None


def number_dtype(number: float) -> DType:
    return float32 if isinstance(number, float) else boolean if isinstance(number, bool) else int64


def from_number(number: Any, dtype: DType, shape: Shape = ()) -> Value:
    """A Python number, in every element of `shape`."""
    if size_in(number) and dtype is not boolean:
        return scalar(number, dtype, shape)
    if dtype.is_floating:
        return scalar(number if isinstance(number, float) else derive(float, number), dtype, shape)
    if dtype is boolean:
        return scalar(derive(bool, number), dtype, shape)
    if not _LIMITS[dtype].min <= number < _LIMITS[dtype].max + 1:
        raise OverflowError(f"{number} does not fit in {dtype}")
    return scalar(derive(int, number), dtype, shape)


def as_array(data: Any) -> Array:
    """`data` as an array of numbers, which may share its memory."""
    if type(data) is not np.ndarray:
        data = _converted(data)
    array: Array = _unboxed(data) if data.dtype.kind == "O" else data
    kind = array.dtype.kind
    if kind not in "biufc":
        # What is left that casts safely is a narrow float from another package, such as bfloat16.
        if kind != "V" or not np.can_cast(array.dtype, np.float32):
            raise DTypeError(f"cannot make a tensor of {_NOT_NUMBERS.get(kind, array.dtype)}")
        array = array if array.dtype == bfloat16.numpy else array.astype(np.float32)
    shapes.limit_rank(array.shape)
    return array


def _readable(data: Any, depth: int = 0) -> Any:
    """`data`, with nothing left in it that NumPy would refuse or misread."""
    if isinstance(data, list | tuple):
        is_plain = depth > shapes.MAX_RANK or _PLAIN.issuperset(map(type, data))
        return data if is_plain else [_readable(item, depth + 1) for item in data]
    if hasattr(type(data), "nnz"):
        raise DTypeError(
            "a sparse matrix is no tensor: `mu.sparse.from_scipy` takes SciPy's, which then multiplies as in "
            "`matrix @ layer.weight.T`. Cut it into batches in SciPy"
        )
    if isinstance(data, np.ndarray) and np.ma.is_masked(data):
        raise DTypeError("cannot make a tensor of masked elements: call `filled` on the array first")
    if (torch := sys.modules.get("torch")) and isinstance(data, torch.Tensor):
        data = data.detach().cpu().resolve_conj().resolve_neg()
        return data.float() if data.is_floating_point() and data.itemsize < 4 else data
    return data


def _converted(data: Any) -> Array:
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return np.from_dlpack(data)
    data = _readable(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        if not isinstance(data, list | tuple):
            raise
        raise ShapeError(f"cannot make a tensor of a ragged list: {error}") from None
    except TypeError as error:
        if not hasattr(data, "__dlpack__"):
            raise
        raise DTypeError(
            f"cannot read this {type(data).__name__} ({error}): make it float32, on the CPU, first"
        ) from None
    # NumPy rounds a list of integers to floats if some need uint64 and others int64.
    if isinstance(data, list | tuple) and array.dtype.kind == "f" and (array >= np.float64(2**63)).any():
        boxed = np.array(data, object)
        return boxed if all(isinstance(element, numbers.Integral) for element in boxed.flat) else array
    return array


def _unboxed(array: Array) -> Array:
    """An array of Python objects, such as a table with columns of several types gives."""
    for element in array.flat:
        if not isinstance(element, numbers.Real | np.bool_):
            found = "strings" if isinstance(element, str) else f"{type(element).__name__} objects"
            raise DTypeError(f"cannot make a tensor of {found}: every element must be a real number")
    exact = all(isinstance(element, numbers.Integral | np.bool_) for element in array.flat)
    if exact and any(not -(2**63) <= int(element) < 2**63 for element in array.flat):
        raise OverflowError(f"{max(array.flat, key=abs)} does not fit in int64")
    return array.astype(np.int64 if exact else np.float64)


def array_dtype(array: Array) -> DType:
    """The narrowest of our wide types that holds the array's."""
    kind, width = array.dtype.kind, array.dtype.itemsize
    if kind == "c":
        return complex64 if width <= 8 else complex128
    if kind in "fV":
        return float32 if width <= 4 else float64
    return boolean if kind == "b" else int32 if width < 4 or (kind, width) == ("i", 4) else int64


def imaginary_part_lost(dtype: DType) -> DTypeError:
    return DTypeError(f"{dtype} cannot hold complex numbers: take `.real`, `.imag` or their `abs` first")


def from_numbers(array: Array, dtype: DType) -> Value:
    """A copy of a result of `as_array`. What does not fit an integer type is an error, and never wraps."""
    if array.dtype.kind == "c" and not dtype.is_complex:
        raise imaginary_part_lost(dtype)
    if dtype in _LIMITS and array.size and not np.can_cast(array.dtype, dtype.numpy):
        for extreme in (array.min(), array.max()):
            from_number(extreme.item(), dtype)
    if array.dtype.kind == "b":
        # NumPy takes any byte but 0 for True, as Pillow's masks hold 255, and kernels take only 1.
        array = np.asarray(array.view(np.uint8) != 0)
    return from_array(array, dtype)
