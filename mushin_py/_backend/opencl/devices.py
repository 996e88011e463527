"""Finding a device that works. A driver is first tried in a subprocess, because a broken one aborts."""

from __future__ import annotations

import contextlib
import glob
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mushin_py._backend.opencl import cache, pinning
from mushin_py._backend.opencl.probe_source import probe_source
from mushin_py._compile.target import DEFAULT_TILE, SMALL_TILE, Tile
from mushin_py._errors import DeviceError

if TYPE_CHECKING:
    import pyopencl as cl

_PROBE, _PROBE_SECONDS = Path(__file__).with_name("probe.py"), 60
_INSTALL = (
    "Install your GPU's OpenCL driver, or PoCL for the CPU: `apt install pocl-opencl-icd` on Debian and "
    "Ubuntu, or `conda install -c conda-forge pocl`"
)
_LINKERS = {
    "linux": "`apt install binutils libc6-dev gcc`",
    "darwin": "`xcode-select --install`",
    "win32": "install Visual Studio's build tools for C++",
}
#: What PoCL links each kernel with. A verdict does not outlast them.
_LINKED_WITH = ("/usr/lib*/libm.so", "/usr/lib/*-linux-*/libm.so", "/usr/lib*/gcc/*/*/libgcc.a")

#: Listing the devices starts the drivers' threads, which a forked child does not have.
drivers_started = False


class Device(NamedTuple):
    """An OpenCL device, as `mu.device()` describes it."""

    number: int
    """What `MUSHIN_DEVICE` and `mu.use_device` know it by, besides its name."""
    name: str
    """As its driver gives it."""
    kind: str
    """One of "gpu", "cpu" and "other"."""
    driver: str
    """The OpenCL driver that it runs on."""

    def __str__(self) -> str:
        return f"{self.number}: {self.name} ({self.kind}, {self.driver})"


def available(trust_earlier: bool = True) -> dict[Device, cl.Device]:
    """Every device that the drivers list, working or not."""
    global drivers_started
    # pyopencl's caches are not checked for damage either, and ours takes their place.
    os.environ.update(POCL_CACHE_DIR=str(cache.own_folder()), PYOPENCL_NO_CACHE="1")
    if fault := _probe([], key := _surroundings(), trust_earlier):
        raise DeviceError(
            f"an OpenCL driver failed while listing its devices: {fault}. Reinstall it, or set "
            "OCL_ICD_VENDORS to a folder that holds only the .icd files of the others"
        )
    import pyopencl as cl

    from mushin_py._backend.opencl.probe import THREADS_ALONE, listed, platform_of

    drivers_started = True
    # PoCL has a second device for the CPU if asked, which runs kernels in the calling thread.
    asks, seen = "POCL_DEVICES" not in os.environ, _said(key)
    try:
        if asks and THREADS_ALONE in seen:
            os.environ["POCL_DEVICES"] = "pthread basic"
        with pinning.noting_threads():
            handles = [handle for handle in listed() if not (asks and _is_inline(handle))]
    finally:
        if asks:
            os.environ.pop("POCL_DEVICES", None)
    # The loader sorts drivers by how many devices they have, and the numbers must be those of the probe.
    handles.sort(key=lambda handle: seen.find(platform_of(handle)))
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
        raise DeviceError(
            f"no OpenCL device was found. {' '.join(loading_faults()) or (vendors_fault() or _INSTALL) + '.'}"
        )
    return devices


def _is_inline(handle: cl.Device) -> bool:
    return handle.name.startswith("basic-")


def inline_twin(handle: cl.Device) -> cl.Device | None:
    """The device that shares this one's memory, and runs kernels in the calling thread."""
    twins = filter(_is_inline, handle.platform.get_devices() if handle.name.startswith("pthread-") else ())
    return next(twins, None)


def has_tensor_cores(handle: cl.Device) -> bool:
    """Those that take both half types, as NVIDIA's do from Ampere on."""
    return "cl_nv_device_attribute_query" in handle.extensions and handle.compute_capability_major_nv >= 8


def vendors_fault() -> str | None:
    """What is wrong with OCL_ICD_VENDORS, if it is set and leads to no driver."""
    setting = os.environ.get("OCL_ICD_VENDORS")
    # It may also name one .icd file, or a library.
    if not setting or Path(setting).is_file() or ".so" in Path(setting).suffixes or _driver_files():
        return None
    return (
        f"OCL_ICD_VENDORS is {setting!r}, where there is no .icd file, and it hides the drivers that are "
        "installed: correct or unset it"
    )


def loading_faults() -> list[str]:
    """What is wrong with each driver that is registered and cannot be loaded, which OpenCL passes over."""
    faults = []
    for path in _driver_files():
        library = path.read_text(errors="replace").strip() if path.is_file() else str(path)
        # Loading one that is broken may end the process.
        command = [sys.executable, "-I", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library]
        try:
            result = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_PROBE_SECONDS
            )
            reason = result.returncode and _last_words(result).removeprefix("OSError: ")
        except (subprocess.TimeoutExpired, ValueError) as error:
            reason = str(error)
        if reason:
            faults.append(
                f"{path} names a driver that does not load ({reason}): reinstall it, or remove that file."
            )
    return faults


def _driver_files() -> list[Path]:
    return sorted(Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors").glob("*.icd"))


def fault_of(device: Device, trust_earlier: bool = True) -> str | None:
    """Why the device cannot run kernels, and the remedy. None if it can."""
    fault = _probe([str(device.number)], [*_surroundings(), str(device)], trust_earlier)
    if fault is None:
        return None
    if "unknown target CPU" in fault:
        return (
            f"{fault}. This CPU is newer than this PoCL: install a current one (`conda install -c "
            "conda-forge pocl`), and set OCL_ICD_VENDORS to its etc/OpenCL/vendors folder"
        )
    if "cuts loops short" in fault:
        return f"{fault}, so results would be wrong. Use another driver, such as PoCL"
    if "Portable Computing Language" in device.driver:
        return (
            f"{fault}. PoCL needs a linker and the C library's development files: "
            f"{_LINKERS.get(sys.platform, _LINKERS['linux'])}. Its cache, MUSHIN_CACHE, "
            "must be on a disk that code may be run from"
        )
    return f"{fault}. Reinstall or update its driver"


def lanes_of(device: Device) -> int:
    """The width of a working CPU's vectors. Not what it reports: PoCL may claim 16, and crash on them."""
    return 16 if _said([*_surroundings(), str(device)]).endswith("16\n") else 8


def tile_of(device: Device) -> Tile:
    """The tile that tuning found for this device and driver, or else the default."""
    files = cache.fetch(cache.digest("tile", device[1:]), "tiles")
    default = SMALL_TILE if device.kind == "gpu" and "Intel" in device.name else DEFAULT_TILE
    return Tile(*files["tile"]) if files else default


def remember_tile(device: Device, tile: Tile) -> None:
    cache.store(cache.digest("tile", device[1:]), {"tile": bytes(tile)}, "tiles")


def choose(wanted: int | str | None) -> tuple[Device, cl.Device]:
    """The device that `wanted` names, or with None the first GPU that works, or else the first CPU."""
    devices = available()
    if wanted is None:
        candidates = [device for kind in ("gpu", "cpu") for device in devices if device.kind == kind]
    elif str(wanted).isdecimal():
        candidates = [device for device in devices if device.number == int(wanted)]
    else:
        text = str(wanted).lower()
        candidates = [each for each in devices if text in f"{each.name} {each.kind} {each.driver}".lower()]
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
    drivers = [(path, path.lstat().st_mtime) for path in _driver_files()]
    settings = {name: text for name, text in os.environ.items() if name.startswith(("OCL_", "POCL_"))}
    del settings["POCL_CACHE_DIR"]
    linking = [shutil.which("ld"), *[sorted(glob.glob(pattern)) for pattern in _LINKED_WITH]]
    return [
        sys.prefix,
        platform.node(),
        linking,
        drivers,
        sorted(settings.items()),
        probe_source(),
        _PROBE.read_bytes(),
    ]


def _verdict(key: list[object]) -> Path:
    return cache.folder() / f"probe-{cache.digest(key)}"


def _said(key: list[object]) -> str:
    """What the probe printed when it last passed. Nothing if it has not, or if that record is damaged."""
    with contextlib.suppress(OSError):
        checksum, _, words = _verdict(key).read_text(errors="replace").partition("\n")
        if checksum == cache.digest(words):
            return words
    return ""


def _probe(arguments: list[str], key: list[object], trust_earlier: bool = True) -> str | None:
    """The last words of the probe if it fails. Only success is remembered, so that a repair is noticed."""
    passed = _verdict(key)
    if trust_earlier and _said(key):
        return None
    cache.require_room("")
    # An empty kernel cache, since a warm one would hide a compiler that no longer works.
    with tempfile.TemporaryDirectory(dir=cache.own_folder()) as empty:
        settings = {"POCL_CACHE_DIR": empty, "PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            result = subprocess.run(
                [sys.executable, "-P", str(_PROBE), *arguments],
                env=os.environ | settings,
                input=probe_source(),
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PROBE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"it did not answer within {_PROBE_SECONDS} seconds"
    if result.returncode == 0:
        draft = cache.own_folder() / "verdict"
        draft.write_text(f"{cache.digest(result.stdout)}\n{result.stdout}")
        draft.replace(passed)
        return None
    passed.unlink(missing_ok=True)
    return _last_words(result)


def _last_words(result: subprocess.CompletedProcess[str]) -> str:
    # Leave out the indented lines of a traceback.
    lines = [line for line in result.stderr.splitlines() if line[:1].strip() and "Traceback" not in line]
    words = " ".join(dict.fromkeys(lines))[:600].rstrip(".")
    return words or f"the test process ended with status {result.returncode}"
