"""Run the tour of all templates, then random graphs, under Oclgrind, with each family of schedules.

    python tests/fuzzing/oclgrind.py 300 --progress FOLDER

Oclgrind reports stray accesses and races on stderr, and exits with 0 regardless. This exits with 1 if it
reports anything, if a result differs from NumPy, or if a template was not run.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import fuzz
import templates

from mushin_py._backend.opencl import gemm_cpu
from mushin_py._backend.opencl import session as sessions
from mushin_py._compile import schedule as schedules

SCHEDULES = ("cpu8", "cpu16", "gpu")
_SEEDS_PER_PROCESS = 50


class ExactPool:
    """The real pool rounds sizes up and reuses buffers, which would hide an access past the end."""

    active_bytes = managed_bytes = 0

    def __init__(self, session):
        self.allocate = lambda size: session.cl.Buffer(session.context, session.cl.mem_flags.READ_WRITE, size)


def inside(words):
    """The fuzzer, in the process that Oclgrind watches."""
    session = sessions.current()
    assert "Oclgrind" in session.device.driver
    session.pool = ExactPool(session)
    # Even tensors that are small enough to simulate are then shared among work-items, which could race.
    with (
        mock.patch.object(schedules, "_WORK_TO_SHARE", 25),
        mock.patch.object(gemm_cpu, "_WORK_PER_ITEM", 25),
    ):
        sys.exit(bool(fuzz.run(fuzz.parse(words))["mismatches"]))


def reports(schedule, *words, prelude=""):
    """All that Oclgrind and the fuzzer find fault with, after `prelude` has run. Empty if all is well."""
    code = f"{prelude}\nimport sys, oclgrind; oclgrind.inside(sys.argv[1:])"
    options = ["--data-races", "--max-errors", "5", "--compute-units", "2", "--num-threads", "1"]
    # Its optimizer widens a vector of comparisons in a way that its interpreter reads as 255 for true.
    options += ["--build-options", "-cl-opt-disable"]
    # A GPU's usual tile is mostly padding around the tour's products, and slow to simulate. Graphs keep it.
    options += ["--max-wgsize", "64"] if words[0] == "tour" else []
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    result = subprocess.run(
        ["oclgrind", *options, sys.executable, "-c", code, *map(str, words)],
        env=os.environ | {"MUSHIN_DEVICE": "oclgrind", "MUSHIN_SCHEDULE": schedule, "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    status = f"exit status {result.returncode}\n" if result.returncode else ""
    # Its compiler counts warnings about the source even when told not to give them.
    return result.stdout + re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stderr) + status


def check(folder, count, elements=600, part="1/1", families=SCHEDULES):
    """The first reports on the tour or on `count` graphs. It goes on from what `folder` says was clean."""
    reached = set()
    for schedule in families:
        for subject, stop, share in [("tour", 1, "1/1"), ("graphs", count, part)]:
            clean = folder / f"{subject}-{schedule}-{part.replace('/', '-of-')}.json"
            draft = clean.with_suffix(".unchecked")
            options = ["--elements", elements, "--part", share, "--progress", draft]
            # The fuzzer cannot see Oclgrind's reports, so its progress counts only once they have been read.
            for end in [*range(_SEEDS_PER_PROCESS, stop, _SEEDS_PER_PROCESS), stop]:
                draft.unlink(missing_ok=True)
                if clean.exists():
                    shutil.copy(clean, draft)
                if found := reports(schedule, subject, end, *options):
                    return f"{subject} before seed {end}, with the {schedule} schedules:\n{found}"
                draft.replace(clean)
            reached.update(json.loads(clean.read_text())["templates"])
    return "".join(f"no kernel used {name}\n" for name in templates.TEMPLATES if name not in reached)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("count", type=int)
    parser.add_argument("--elements", type=int, default=600, help="about the most in one tensor")
    parser.add_argument("--part", default="1/1", help="K/N takes every Nth seed, from the Kth on")
    parser.add_argument("--progress", type=Path, help="a folder that lets a stopped run go on where it was")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.progress or Path(scratch)).mkdir(parents=True, exist_ok=True)
        if found := check(folder, arguments.count, arguments.elements, arguments.part):
            sys.exit(found)
    print(f"Part {arguments.part} of {arguments.count} graphs is clean, and so is every template.")
