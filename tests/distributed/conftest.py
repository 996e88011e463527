import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def launch():
    """Run Python in `ranks` processes under mpiexec, or with None by itself."""

    def run(ranks, *arguments, **settings):
        mpiexec = [] if ranks is None else [Path(sysconfig.get_path("scripts")) / "mpiexec", "-n", ranks]
        command = list(map(str, [*mpiexec, sys.executable, *arguments]))
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=os.environ | settings, text=True, **pipes) as process:
            try:
                # The limit only turns a hang into a failure.
                output, _ = process.communicate(timeout=300)
            finally:
                # Unlike a kill, this lets mpiexec end its ranks.
                process.terminate()
        return subprocess.CompletedProcess(command, process.returncode, output)

    return run
