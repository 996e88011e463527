"""What a safetensors file of ours says of itself, and what the files are that get taken for one."""

from __future__ import annotations

import contextlib
import os
import stat
import zipfile
from pathlib import Path
from typing import Any, Final, TypeAlias

from mushin_py._errors import CheckpointError

PathLike: TypeAlias = str | os.PathLike[str]

FORMAT_KEY: Final = "mushin_format"
FORMAT_VERSION: Final = 1

#: The format's name for each of our types. Tensors are laid out in this order, so that each is aligned.
CODES: Final = {
    "int64": "I64",
    "float64": "F64",
    "complex64": "C64",
    "float32": "F32",
    "int32": "I32",
    "bfloat16": "BF16",
    "float16": "F16",
    "int8": "I8",
    "uint8": "U8",
    "bool": "BOOL",
}

NEVER_UNPICKLED: Final = (
    "which can run code when it is read and so is never opened here: if you trust it, load it with the "
    "library that wrote it, and save the tensors as safetensors"
)
_ARRAYS: Final = "NumPy's .npz archive: `dict(np.load(path))` reads it, for `load_state_dict`"
#: How other files that are taken for weights begin.
_SIGNATURES: Final = {
    b"PK\x03\x04": f"a zip archive, as `torch.save` writes around a pickle, {NEVER_UNPICKLED}",
    **{bytes([0x80, protocol]): f"a pickle, {NEVER_UNPICKLED}" for protocol in range(2, 6)},
    b"version https://git-lfs": "a Git LFS pointer: fetch the file itself with `git lfs pull`",
    b"\x93NUMPY": "a NumPy array: read it with `np.load`",
    b"GGUF": "a GGUF file: download the model as safetensors",
    b"<": "a web page, so the download has failed",
}


def open_file(path: Path) -> Any:
    """A `safetensors.safe_open`, which has checked the header, or an error that says what the file is."""
    # Imported on use, because mypy imports this package.
    import safetensors

    require_regular(path)
    with path.open("rb") as file:
        start = file.read(32)
    safe_open: Any = safetensors.safe_open
    try:
        # Not mapped: mapped pages stay resident, and a file that shrinks as it is read gives a bus fault.
        return safe_open(path, "numpy", backend="pread")
    except safetensors.SafetensorError as error:
        raise CheckpointError(
            f"it is {_ARRAYS if _holds_arrays(path) else _diagnosis(start, error)}"
        ) from error


def require_regular(path: Path) -> None:
    """Reading a pipe could wait for ever."""
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):
        raise CheckpointError("it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")


def check_version(version: str | None) -> None:
    if version is None or version == str(FORMAT_VERSION):
        return
    if version.isdecimal() and len(version) < 10 and int(version) > FORMAT_VERSION:
        raise CheckpointError(
            f"it has format version {version}, and this mushin-py reads up to version {FORMAT_VERSION}: "
            "upgrade mushin-py"
        )
    raise CheckpointError(f"its format version is {version!r}, which does not exist")


def recognized(start: bytes) -> str | None:
    """What a file is that begins so, if it is empty or of a sort that is often mistaken."""
    found = (description for signature, description in _SIGNATURES.items() if start.startswith(signature))
    return next(found, None) if start else "empty"


def _holds_arrays(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile, ValueError), zipfile.ZipFile(path) as archive:
        return {Path(name).suffix for name in archive.namelist()} == {".npy"}
    return False


def _diagnosis(start: bytes, error: Exception) -> str:
    # The length of the header in eight bytes, and then the header, which is a JSON object.
    if start[4:9] == b"\0\0\0\0{":
        return f"a truncated or damaged safetensors file ({error})"
    return recognized(start) or (
        "truncated" if len(start) <= 8 else f"not a safetensors file: it begins with {start!r}"
    )
