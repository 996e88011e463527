"""`mu.load`, which reads one tensor at a time."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

from mushin_py import _shapes as shapes
from mushin_py._backend.opencl import session
from mushin_py._checkpoint.format import FORMAT_KEY, PathLike, check_version, open_file
from mushin_py._checkpoint.shards import INDEX_SUFFIX, model_in, read_index
from mushin_py._errors import CheckpointError
from mushin_py._ops.sources import from_array
from mushin_py._runtime.realize import on_device
from mushin_py._tensor import AnyConstant, array_dtype, as_array, as_dtype, from_numbers, wrap

MAX_BYTES: Final = 16 * 2**30

#: The types that load, and the bytes that an element takes once it is widened.
_WIDENED_WIDTHS: Final = {
    **dict.fromkeys(["BOOL"], 1),
    **dict.fromkeys(["F16", "BF16", "F32", "I8", "U8", "I16", "U16", "I32"], 4),
    **dict.fromkeys(["F64", "U32", "I64", "U64", "C64"], 8),
}
_SMALL_WIDTHS: Final = {"F16": 2, "BF16": 2, "I8": 1, "U8": 1}


class _Stored(NamedTuple):
    """A tensor in an open file."""

    file: Any
    path: Path
    loaded_bytes: int
    stays_small: bool


def load(path: PathLike, *, max_bytes: int = MAX_BYTES, widen: bool = True) -> dict[str, AnyConstant]:
    """The tensors in a safetensors file, a model's folder or a `*.safetensors.index.json`, whoever wrote it.

    Half precision becomes float32, and small integers int32. Without `widen`, bfloat16, float16, int8 and
    uint8 stay as they are stored, and go straight to the device.

    Tensors that would take more than `max_bytes` (16 GiB) are refused before any is read. That, and a file
    that is damaged or of another sort, is a `CheckpointError`. Nothing is ever unpickled.
    """
    return read_tensors(Path(path), max_bytes, widen_ours=widen, widen_others=widen)


def read_tensors(path: Path, max_bytes: int, widen_ours: bool, widen_others: bool) -> dict[str, AnyConstant]:
    """`load`, with `widen` apart for the files that this library wrote and for others."""
    if path.is_dir():
        with _blaming(path):
            path = model_in(path)
    entries: dict[str, _Stored] = {}
    ties: dict[str, str] = {}
    with contextlib.ExitStack() as files:
        with _blaming(path):
            shards = read_index(path) if path.name.endswith(INDEX_SUFFIX) else {path: None}
        for shard, names in shards.items():
            with _blaming(shard):
                file = files.enter_context(open_file(shard))
                metadata: dict[str, str] = file.metadata() or {}
                check_version(metadata.get(FORMAT_KEY))
                is_ours = FORMAT_KEY in metadata
                entries |= _entries(file, shard, names, widen_ours if is_ours else widen_others)
            # PyTorch's `save_model` writes a tied weight once, and notes its other names in the metadata.
            ties |= {} if is_ours else {alias: name for alias, name in metadata.items() if alias != "format"}
        with _blaming(path):
            _check_size(entries, max_bytes)
        # Each is held twice for a moment, so the largest go while there is most room.
        order = sorted(entries, key=lambda name: -entries[name].loaded_bytes)
        tensors = {name: _tensor(name, entries[name]) for name in order}
    tied = {alias: tensors[name] for alias, name in ties.items() if name in tensors}
    return tied | {name: tensors[name] for name in sorted(tensors)}


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except (OSError, CheckpointError) as error:
        raise CheckpointError(f"cannot load {path}: {error}") from error.__cause__


def _entries(file: Any, path: Path, listed: list[str] | None, widen: bool) -> dict[str, _Stored]:
    """Those that an index has `listed`, or without one all."""
    stored: list[str] = file.keys()
    if absent := sorted(set(listed or ()).difference(stored)):
        raise CheckpointError(f"it lacks {', '.join(absent)}, which the index puts in this shard")
    headers = {name: file.get_slice(name) for name in listed or stored}
    types = {name: header.get_dtype() for name, header in headers.items()}
    if unknown := [f"{name} is {code}" for name, code in types.items() if code not in _WIDENED_WIDTHS]:
        raise CheckpointError(
            f"{', '.join(unknown)}, and only these types load: {', '.join(_WIDENED_WIDTHS)}"
        )
    if "BF16" in types.values():
        # safetensors asks NumPy for the type by name.
        import ml_dtypes  # noqa: F401
    small = {} if widen else _SMALL_WIDTHS
    widths = _WIDENED_WIDTHS | small
    return {
        name: _Stored(file, path, math.prod(headers[name].get_shape()) * widths[code], code in small)
        for name, code in types.items()
    }


def _check_size(entries: Mapping[str, _Stored], max_bytes: int) -> None:
    if (size := sum(entry.loaded_bytes for entry in entries.values())) > max_bytes:
        raise CheckpointError(
            f"its tensors would take {size:,} bytes, and the limit is {max_bytes:,}: "
            "pass a greater `max_bytes` if there is memory for them"
        )


def _tensor(name: str, entry: _Stored) -> AnyConstant:
    from safetensors import SafetensorError

    with _blaming(entry.path):
        try:
            array = entry.file.get_tensor(name)
            if not entry.stays_small:
                array = as_array(array)
                return wrap(from_numbers(array, array_dtype(array)))
            shapes.limit_rank(array.shape)
        except (ValueError, OverflowError, SafetensorError) as error:
            raise CheckpointError(f"{name}: {error}") from None
    value = from_array(array, as_dtype(array.dtype.name))
    del array
    # Left until its first use, the largest would be held twice when everything else is in memory too.
    if entry.loaded_bytes:
        with session.lock:
            on_device(value.node, session.current())
    return wrap(value)
