"""Finding a device that works. A driver is first tried in a subprocess, because a broken one aborts."""

from __future__ import annotations

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mushin_py._errors import DeviceError
from mushin_py._runtime import cache

if TYPE_CHECKING:
    import pyopencl as cl

_PROBE_SECONDS = 60
_INSTALL = (
    "Install your GPU's OpenCL driver, or PoCL for the CPU: `apt install pocl-opencl-icd` on Debian and "
    "Ubuntu, or `conda install -c conda-forge pocl`"
)


class Device(NamedTuple):
    """An OpenCL device, as `mu.device()` describes it."""

    #: What `MUSHIN_DEVICE` and `mu.use_device` know it by, besides its name.
    number: int
    name: str
    #: "gpu", "cpu" or "other".
    kind: str
    driver: str

    def __str__(self) -> str:
        return f"{self.number}: {self.name} ({self.kind}, {self.driver})"


def available() -> dict[Device, cl.Device]:
    """Every device that the drivers list, working or not."""
    os.environ["POCL_CACHE_DIR"] = str(cache.folder() / "pocl")
    if fault := _probe([], _surroundings()):
        raise DeviceError(f"an OpenCL driver failed while listing its devices: {fault}")
    import pyopencl as cl

    try:
        handles = [handle for each in cl.get_platforms() for handle in each.get_devices()]
    except cl.Error:
        handles = []
    devices = {}
    for number, handle in enumerate(handles):
        # Oclgrind, a checker, claims to be a GPU.
        simulated = "oclgrind" in handle.platform.name.lower()
        gpu, cpu = (handle.type & kind and not simulated for kind in (cl.device_type.GPU, cl.device_type.CPU))
        driver = f"{handle.platform.name.strip()} {handle.driver_version.strip()}"
        devices[Device(number, handle.name.strip(), "gpu" if gpu else "cpu" if cpu else "other", driver)] = (
            handle
        )
    if not devices:
        vendors = os.environ.get("OCL_ICD_VENDORS")
        hint = f" OCL_ICD_VENDORS is {vendors!r}, which hides every other driver: correct or unset it."
        raise DeviceError(f"no OpenCL device was found.{hint if vendors else ''} {_INSTALL}.")
    return devices


def fault_of(device: Device, trust_earlier: bool = True) -> str | None:
    """Why the device cannot run kernels, and the remedy. None if it can."""
    fault = _probe([str(device.number)], [*_surroundings(), str(device)], trust_earlier)
    if fault is None:
        return None
    if "unknown target CPU" in fault:
        return (
            f"{fault}. This CPU is newer than this PoCL: install a current one (`conda install -c conda-forge "
            "pocl`), and set OCL_ICD_VENDORS to its etc/OpenCL/vendors folder"
        )
    if "Portable Computing Language" in device.driver:
        return (
            f"{fault}. PoCL needs a linker and the C library's development files: `apt install binutils "
            "libc6-dev libgcc-12-dev`, or all of `build-essential`"
        )
    return f"{fault}. Reinstall or update its driver"


def choose(wanted: int | str | None) -> tuple[Device, cl.Device]:
    """The device that `wanted` names, or with None the first GPU that works, or else the first CPU."""
    devices = available()
    if wanted is None:
        candidates = [device for kind in ("gpu", "cpu") for device in devices if device.kind == kind]
    elif str(wanted).isdecimal():
        candidates = [device for device in devices if device.number == int(wanted)]
    else:
        text = str(wanted).lower()
        candidates = [each for each in devices if text in f"{each.name} {each.kind} {each.driver}".lower()][
            :1
        ]
    if not candidates:
        listing = "".join(f"\n  {device}" for device in devices)
        what = (
            "is a GPU or a CPU, so choose one with MUSHIN_DEVICE" if wanted is None else f"matches {wanted!r}"
        )
        raise DeviceError(f"no OpenCL device {what}. There are:{listing}")
    faults: dict[Device, str] = {}
    for device in candidates:
        if fault := fault_of(device):
            faults[device] = f"device {device} does not work: {fault}."
            continue
        for failed, message in faults.items():
            if failed.kind == "gpu":
                warnings.warn(f"{message} Using {device} instead.", stacklevel=1)
        return device, devices[device]
    raise DeviceError("\n".join([*faults.values(), *([f"{_INSTALL}."] if wanted is None else [])]))


def _surroundings() -> list[object]:
    """What a verdict depends on, besides the device. If any of it changes, the probe runs again."""
    vendors = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
    drivers = [(path, path.lstat().st_mtime) for path in sorted(vendors.glob("*.icd"))]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("OCL_", "POCL_")))
    return [sys.prefix, platform.node(), shutil.which("ld"), drivers, settings]


def _probe(arguments: list[str], key: list[object], trust_earlier: bool = True) -> str | None:
    """The last words of the probe if it fails. Only success is remembered, so that a repair is noticed."""
    passed = cache.folder() / f"probe-{hashlib.blake2b(repr(key).encode(), digest_size=8).hexdigest()}"
    if trust_earlier and passed.exists():
        return None
    # An empty kernel cache, since a warm one would hide a compiler that no longer works.
    with tempfile.TemporaryDirectory() as empty:
        settings = {
            "POCL_CACHE_DIR": empty,
            "PYOPENCL_NO_CACHE": "1",
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        try:
            result = subprocess.run(
                [sys.executable, "-P", str(Path(__file__).with_name("probe.py")), *arguments],
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PROBE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"it did not answer within {_PROBE_SECONDS} seconds"
    if result.returncode == 0:
        passed.touch()
        return None
    passed.unlink(missing_ok=True)
    # Leave out the indented lines of a traceback.
    lines = [line for line in result.stderr.splitlines() if line[:1].strip() and "Traceback" not in line]
    return " ".join(dict.fromkeys(lines))[:600] or f"the test process ended with status {result.returncode}"
