"""The exceptions that the library raises."""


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


class CheckpointError(MushinError):
    """A checkpoint cannot be read or written, or does not fit the model."""
