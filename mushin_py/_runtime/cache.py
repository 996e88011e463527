"""The folder that holds compiled kernels and the probe's verdicts."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import warnings
from functools import cache
from pathlib import Path

import platformdirs


@cache
def folder() -> Path:
    """A folder that is known to be writable: PoCL hides every device if its cache is not."""
    chosen = Path(os.environ.get("MUSHIN_CACHE") or platformdirs.user_cache_dir("mushin-py"))
    try:
        for place in (chosen, chosen / "pocl"):
            place.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=place).close()
    except OSError as error:
        warnings.warn(
            f"cannot write to the kernel cache {chosen} ({error.strerror}), so kernels are compiled anew in "
            "each run: set MUSHIN_CACHE to a writable folder",
            stacklevel=1,
        )
        chosen = Path(tempfile.mkdtemp(prefix="mushin-py-"))
        atexit.register(shutil.rmtree, chosen, ignore_errors=True)
    return chosen
