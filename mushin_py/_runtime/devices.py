"""Which device computes."""

from mushin_py._backend.opencl.devices import Device
from mushin_py._backend.opencl.session import device, is_forked, synchronize, use_device

__all__ = ["Device", "device", "is_forked", "synchronize", "use_device"]
