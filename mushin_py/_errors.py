"""The exceptions that the library raises."""

import inspect
import os
import traceback
import warnings

_PACKAGE = os.path.dirname(__file__) + os.sep


class MushinError(Exception):
    """The base of this library's own errors."""


class ShapeError(MushinError, ValueError):
    """The shapes, or an axis, do not fit the operation."""


class DTypeError(MushinError, TypeError):
    """The element type does not fit the operation."""


class DeviceError(MushinError):
    """No OpenCL device works, or the one in use cannot do what was asked."""


class JitError(MushinError):
    """A function did something that cannot be recorded and replayed."""


class LinAlgError(MushinError, ValueError):
    """A matrix is singular or not positive definite, or an iteration did not converge."""


class CheckpointError(MushinError):
    """A checkpoint cannot be read or written, or does not fit the model."""


class ExportError(MushinError):
    """A function cannot be expressed in ONNX, or the model cannot be written."""


def user_line() -> str:
    """Where the user's code called into the library, as `file:line`."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        # NumPy lies in between when one of its functions is given a tensor.
        in_numpy = str(frame.f_globals.get("__name__")).partition(".")[0] == "numpy"
        if not in_numpy and not frame.f_code.co_filename.startswith(_PACKAGE):
            return f"{frame.f_code.co_filename}:{line}"
    return "<unknown line>"


def warn_at(place: str, message: str) -> None:
    """A RuntimeWarning at what `user_line` gave."""
    file, _, line = place.rpartition(":")
    warnings.warn_explicit(message, RuntimeWarning, file, int(line) if line.isdigit() else 0)
