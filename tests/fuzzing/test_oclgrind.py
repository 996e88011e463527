"""Every kernel template under Oclgrind, which sees stray accesses and races that give no wrong number."""

import oclgrind
import pytest
from seed import SEED

pytestmark = pytest.mark.oclgrind

#: Each kernel first does something that leaves its results as they were.
PLANT = """
from mushin_py._backend.opencl.printer import Printer
finish = Printer.finish
Printer.finish = lambda self, kind, body, *rest, **named: finish(
    self, kind, {statement!r} + body, *rest, **named
)
"""


def test_every_template_is_clean(tmp_path):
    # A CPU's two widths share their templates, so commits take turns at them.
    found = oclgrind.check(tmp_path, 3, families=(("cpu8", "cpu16")[SEED % 2], "gpu"))
    assert not found, found


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_a_planted_read_out_of_bounds_is_reported(schedule):
    prelude = PLANT.format(statement="volatile long stray = ((volatile __global const char *)b0)[-1];")
    found = oclgrind.reports(schedule, "graphs", 1, "--elements", 50, prelude=prelude)
    assert "Invalid read of size 1" in found
    assert "differs from NumPy" not in found and "exit status" not in found


def test_a_planted_race_is_reported():
    prelude = PLANT.format(statement="volatile __local int shared; shared = get_local_id(0);")
    assert "data race" in oclgrind.reports("gpu", "graphs", 1, "--elements", 50, prelude=prelude)
