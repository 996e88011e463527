"""`mu.save`. The safetensors library needs all tensors in memory at once, so the file is laid out here."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mushin_py._checkpoint.format import CODES, FORMAT_KEY, FORMAT_VERSION, PathLike, open_file
from mushin_py._dtypes import DType, FloatType, bfloat16
from mushin_py._errors import CheckpointError, DTypeError, ShapeError
from mushin_py._graph.tape import Value
from mushin_py._runtime.pieces import pieces
from mushin_py._runtime.state import compute
from mushin_py._tensor import (
    Array,
    Operand,
    Tensor,
    array_dtype,
    as_array,
    as_floating,
    from_numbers,
    value_of,
)
from mushin_py.nn._initial_values import is_unloaded


class _Entry(NamedTuple):
    name: str
    #: An array stays the caller's own until its turn comes.
    data: Value | Array
    #: In the file.
    dtype: DType


def save(
    state: Mapping[str, Operand],
    path: PathLike,
    *,
    dtype: FloatType | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Write tensors, arrays and numbers under their names, as a safetensors file.

    Floating tensors and arrays are rounded to `dtype`, if it is given, and one that is too large for it is
    an `OverflowError`. `metadata` is text for the file's header.

    It is atomic: after a kill or a full disk, `path` is the previous file or the new one, whole.
    """
    from mushin_py._checkpoint.atomic import replacing

    if not isinstance(state, Mapping):
        raise TypeError(
            f"save takes a dict such as `model.state_dict()` and then a path, not a {type(state).__name__}"
        )
    path, floating = Path(path), None if dtype is None else as_floating(dtype, "save")
    entries = [_entry(name, data, floating) for name, data in state.items()]
    entries.sort(key=lambda entry: (list(CODES).index(entry.dtype.name), entry.name))
    header = _header(entries, {} if metadata is None else metadata)
    values = {name: data for name, data, _ in entries if isinstance(data, Value)}
    if unloaded := [name for name, value in values.items() if is_unloaded(value)]:
        raise CheckpointError(
            f"cannot save {path}: these were made under nn.skip_init and never loaded: {', '.join(unloaded)}"
        )
    compute(list(values.values()))
    try:
        with replacing(path) as scratch:
            with scratch.open("wb") as file:
                file.write(header)
                for entry in entries:
                    file.writelines(_contents(entry))
            # What would not open, as with too long a header, must not replace a file that does.
            with open_file(scratch):
                pass
    except (OSError, CheckpointError) as error:
        raise CheckpointError(f"cannot save {path}: {error}") from error


def _entry(name: object, data: object, floating: DType | None) -> _Entry:
    if not isinstance(name, str):
        raise TypeError(f"the names in a checkpoint are strings, and {name!r} is not")
    if name == "__metadata__":
        raise ValueError("cannot save a tensor as '__metadata__': the file format keeps that name for itself")
    if isinstance(data, Mapping) or hasattr(data, "state_dict"):
        raise TypeError(f"{name!r} is not a tensor: `mu.save_checkpoint` saves several objects in one file")
    if isinstance(data, Tensor):
        entry = _Entry(name, value_of(data), data.dtype)
    else:
        try:
            array = as_array(data)
        except (DTypeError, ShapeError, OverflowError) as error:
            raise type(error)(f"cannot save {name!r}: {error}") from None
        entry = _Entry(name, array, array_dtype(array))
    if entry.dtype.name not in CODES:
        raise DTypeError(
            f"cannot save {name!r}: safetensors has no {entry.dtype}. Save `.real` and `.imag` apart"
        )
    # A plain number is a setting, such as a learning rate. A quantized weight's scales need their range.
    is_exempt = isinstance(data, float) or (name.endswith("weight_scales") and entry.dtype is bfloat16)
    if floating is not None and entry.dtype.is_floating and not (is_exempt or entry.dtype.is_complex):
        return entry._replace(dtype=floating)
    return entry


def _header(entries: list[_Entry], metadata: Mapping[str, str]) -> bytes:
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata is a dict of strings, not a {type(metadata).__name__}")
    for key, text in metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise TypeError(f"metadata maps strings to strings, and has {key!r}: {text!r}")
    notes = {FORMAT_KEY: str(FORMAT_VERSION), **metadata}
    if notes[FORMAT_KEY] != str(FORMAT_VERSION):
        raise ValueError(f"metadata cannot set {FORMAT_KEY!r}, which is the version of the file's format")
    header: dict[str, object] = {"__metadata__": dict(sorted(notes.items()))}
    start = 0
    for name, data, dtype in entries:
        stop = start + math.prod(data.shape) * dtype.itemsize
        header[name] = {"dtype": CODES[dtype.name], "shape": data.shape, "data_offsets": (start, stop)}
        start = stop
    encoded = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    # Readers that map the file need the tensors aligned.
    encoded += b" " * (-len(encoded) % 8)
    return len(encoded).to_bytes(8, "little") + encoded


def _contents(entry: _Entry) -> Iterator[bytes]:
    name, data, dtype = entry
    try:
        value = data if isinstance(data, Value) else from_numbers(data, array_dtype(data))
        for piece in pieces(value):
            elements = piece if value.dtype is dtype else _rounded(piece, dtype)
            yield (elements if np.little_endian else elements.byteswap()).tobytes()
    except OverflowError as error:
        raise OverflowError(f"cannot save {name!r}: {error}") from None


def _rounded(piece: Array, dtype: DType) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        # Not every NumPy casts from one half type to the other, and float32 holds both.
        exact = piece.astype(np.float32) if piece.itemsize < 4 else piece
        rounded = exact.astype(dtype.numpy)
        lost = np.isinf(rounded) & np.isfinite(exact)
    if lost.any():
        raise OverflowError(f"{exact[lost][0]} does not fit in {dtype}")
    return rounded
