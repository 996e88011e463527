"""Compiled programs on disk.

PoCL trusts the files in its cache, and a damaged one ends the process. So it only ever sees a folder that is
this process's own. What processes share is one zip archive for each program: it has checksums, and it is
replaced in one step.
"""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import math
import os
import shutil
import sys
import tempfile
import time
import warnings
import zipfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import platformdirs

from mushin_py._errors import DeviceError

#: Beyond this many archives, those that have not been used for longest are dropped.
_MOST_PROGRAMS = 8192
#: A bound on the largest file that PoCL writes for a program: its headers, and the code.
_COMPILER_BYTES, _BYTES_PER_CHARACTER = 2 << 20, 16


@cache
def folder() -> Path:
    """A folder that is known to be writable: PoCL hides every device if its cache is not."""
    chosen = Path(os.environ.get("MUSHIN_CACHE") or platformdirs.user_cache_dir("mushin-py")).absolute()
    try:
        for place in (chosen, chosen / "programs", chosen / "running"):
            place.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=place).close()
    except OSError as error:
        warnings.warn(
            f"cannot write to the kernel cache {chosen} ({error.strerror}), so kernels are compiled anew in "
            "each run: set MUSHIN_CACHE to a writable folder",
            stacklevel=1,
        )
        return _temporary(None)
    with contextlib.suppress(OSError):
        _tidy(chosen)
    return chosen


@cache
def own_folder() -> Path:
    """Where PoCL compiles. It is beside the archives, since a system may forbid running code from /tmp."""
    (folder() / "running").mkdir(exist_ok=True)
    return _temporary(folder() / "running")


def require_room(source: str) -> None:
    """PoCL's compiler ends the process when it cannot write one of its files, so refuse beforehand."""
    needed, limit = _COMPILER_BYTES + _BYTES_PER_CHARACTER * len(source), math.inf
    if sys.platform != "win32":
        import resource

        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if 0 <= limit < needed:
        raise DeviceError(
            f"compiling needs files of up to {needed:,} bytes, and this process may write only {limit:,}: "
            "raise the limit with `ulimit -f`"
        )
    total, _, free = shutil.disk_usage(own_folder())
    # Some file systems give no sizes.
    if total and free < 4 * needed:
        raise DeviceError(
            f"compiling needs {4 * needed:,} bytes in {folder()}, where {free:,} are free: make room, or set "
            "MUSHIN_CACHE to a folder on another disk"
        )


def _temporary(parent: Path | None) -> Path:
    path, owner = Path(tempfile.mkdtemp(prefix="mushin-py-", dir=parent)), os.getpid()
    _claim(path)

    @atexit.register
    def remove() -> None:
        # A forked child inherits this function, but not the folder.
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)

    return path


def _claim(path: Path) -> int | None:
    """A descriptor that locks the folder while it is open, or None if the folder may be in use."""
    if sys.platform == "win32":
        return None
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _tidy(root: Path) -> None:
    """Remove what killed processes left behind, and the surplus of archives."""
    for path in (root / "running").iterdir():
        # A new folder may be just about to be claimed.
        if path.stat().st_mtime < time.time() - 600 and (descriptor := _claim(path)) is not None:
            shutil.rmtree(path, ignore_errors=True)
            os.close(descriptor)
    if len(names := os.listdir(root / "programs")) > _MOST_PROGRAMS:
        archives = sorted([root / "programs" / name for name in names], key=os.path.getmtime)
        for path in archives[: -_MOST_PROGRAMS // 2]:
            path.unlink()


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def fetch(key: str, shelf: str = "programs") -> dict[str, bytes]:
    """The files of a program; none if its archive is missing or damaged."""
    path = folder() / shelf / f"{key}.zip"
    try:
        with zipfile.ZipFile(path) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
            # The checksums cover neither a lost entry nor an archive under the wrong name.
            if archive.comment != digest(key, sorted(files)).encode():
                return {}
    except Exception:  # Damage shows as any of a dozen errors, from zipfile, zlib and the codecs.
        return {}
    with contextlib.suppress(OSError):
        os.utime(path)
    return files


def store(key: str, files: Mapping[str, bytes], shelf: str = "programs") -> None:
    """Keep the files of a program, if the disk allows."""
    with contextlib.suppress(OSError):
        programs, draft = folder() / shelf, own_folder() / "draft.zip"
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
            archive.comment = digest(key, sorted(files)).encode()
        programs.mkdir(exist_ok=True)
        draft.replace(programs / f"{key}.zip")
