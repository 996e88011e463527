"""Where drivers differ from PoCL, or from the specification. Most are stood in for."""

import ctypes
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import mushin_py as mu
from mushin_py._backend import opencl
from mushin_py._backend.opencl import clock, devices, probe, programs, session


@pytest.fixture
def fresh(monkeypatch):
    def begin(schedule="cpu"):
        monkeypatch.setenv("MUSHIN_SCHEDULE", schedule)
        monkeypatch.setattr(session, "_current", session.Session(mu.device().number))
        return session.current()

    return begin


def test_a_driver_that_cuts_loops_short_is_refused(monkeypatch):
    device, source = mu.device(), devices.probe_source()
    monkeypatch.setattr(devices, "probe_source", lambda: source.replace("left > 0", "counted < 65535"))
    assert re.search("ended after 65,535.*results would be wrong", devices.fault_of(device))


def test_devices_have_the_numbers_that_the_probe_knows_them_by(monkeypatch):
    def handle(name):
        platform = SimpleNamespace(name=name, version="1")
        return SimpleNamespace(name=name, type=cl.device_type.CPU, platform=platform, driver_version="1")

    handles = [handle("first"), handle("second")]
    monkeypatch.setattr(devices, "_said", lambda key: "\n".join(map(probe.platform_of, handles)))
    monkeypatch.setattr(probe, "listed", lambda: handles[::-1])
    assert [device[:2] for device in devices.available()] == [(0, "first"), (1, "second")]


def test_a_kernel_with_a_lower_limit_than_its_device_gets_smaller_groups(fresh, monkeypatch):
    own, sizes, enqueue = fresh("gpu"), [], cl.enqueue_nd_range_kernel
    monkeypatch.setattr(own, "_largest_group", lambda launch: 48)
    monkeypatch.setattr(
        cl, "enqueue_nd_range_kernel", lambda *given: sizes.append(given[3][0]) or enqueue(*given)
    )
    total = mu.jit(lambda x: (x @ x.T).sum(1), dynamic_axes=[{0: "rows"}])
    assert total(np.ones((70, 5), np.float32)).tolist() == [350] * 70
    assert 1 < max(sizes) <= 48


def test_each_of_the_x86_builtins_is_asked_for_first():
    for path in Path(opencl.__file__).parent.glob("*.py"):
        source = path.read_text()
        for name in re.findall(r"(__builtin_ia32_\w+)\(", source):
            assert f"HAS({name})" in source, path


def test_a_compiler_without_those_gives_the_same(fresh, monkeypatch):
    x = np.linspace(0, 9, 37, dtype=np.float32)

    def computed():
        own = mu.Constant(x).astype(mu.float16)
        own.numpy()
        return (own.astype(mu.float32).pad([(1, 2)]).sqrt() - mu.Constant(x).pad([(3, 0)])).exp().numpy()

    expected = computed()
    monkeypatch.setattr(session, "PREAMBLE", session.PREAMBLE.replace("__has_builtin(name)", "0"))
    fresh()
    np.testing.assert_array_equal(computed(), expected)


def test_correct_rounding_is_asked_for_where_the_device_has_it():
    flags = cl.device_fp_config
    for config in (flags.FMA, flags.FMA | flags.CORRECTLY_ROUNDED_DIVIDE_SQRT):
        options = programs.options_for(SimpleNamespace(single_fp_config=config))
        assert ("-cl-fp32-correctly-rounded-divide-sqrt" in options) == (config != flags.FMA)


def test_uploads_count_towards_the_memory_until_they_are_freed(fresh):
    own, megabyte = fresh(), np.zeros(2**20, np.uint8)
    own._memory = 2.5 * 2**20
    held = [own.upload(megabyte) for _ in range(2)]
    with pytest.raises(MemoryError, match="2,097,152 are in use"):
        own.upload(megabyte)
    held.pop()
    assert own.upload(megabyte).size == 2**20


def test_a_lack_of_resources_is_a_lack_of_memory():
    error = SimpleNamespace(code=cl.status_code.OUT_OF_RESOURCES)
    assert isinstance(session.current().failure(error, 1), MemoryError)


def test_a_driver_that_does_not_load_is_named(processes, tmp_path):
    (tmp_path / "card.icd").write_text("libmissing-card.so.1\n")
    report = processes.finish(processes.start("-m", "mushin_py", "doctor", OCL_ICD_VENDORS=tmp_path), None)[0]
    assert re.search(r"card\.icd names a driver that does not load \(libmissing-card", report)


@pytest.mark.parametrize(
    ("system", "remedy"), [("linux", "apt install"), ("darwin", "xcode"), ("win32", "Visual")]
)
def test_the_remedy_for_pocl_suits_the_system(monkeypatch, system, remedy):
    monkeypatch.setattr(devices, "_surroundings", list)
    monkeypatch.setattr(devices, "_probe", lambda *_: "no linker")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        fault = devices.fault_of(mu.Device(0, "CPU", "cpu", "Portable Computing Language 7.1"))
    assert remedy in fault


def test_the_ticks_of_apple_are_converted(monkeypatch):
    def timebase(fraction):
        fraction[:] = 125, 3

    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(mach_timebase_info=timebase))
    queue = SimpleNamespace(device=SimpleNamespace(platform=SimpleNamespace(name="Apple")))
    event = SimpleNamespace(profile=SimpleNamespace(start=5, end=24_000_005), command_queue=queue)
    assert clock.seconds_of(event) == pytest.approx(1)


def test_only_the_very_build_of_pocl_is_patched(monkeypatch):
    handle = session.current().handle
    if probe._BUNDLED not in handle.platform.version:
        pytest.skip("it is not the bundled driver")
    assert probe._is_bundled(handle)
    monkeypatch.setattr(probe, "_LIBRARY", "/libpocl-rebuilt.so")
    assert not probe._is_bundled(handle)


def test_the_full_doctor_checks_and_times(processes):
    report = processes.finish(processes.start("-m", "mushin_py", "doctor", "--full"))[0]
    assert re.search(r"(?s)pyopencl \d.*right in (\d+) of \1 checks\n.*\d GFLOP/s.*programs will use", report)
