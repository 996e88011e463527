"""The seed that picks the samples of the long tables. It follows the commit, so that in time CI tries all."""

import os
import subprocess
import zlib
from pathlib import Path


def _from_commit():
    try:
        commit = subprocess.run(["git", "rev-parse", "HEAD"], cwd=Path(__file__).parent, capture_output=True)
    except FileNotFoundError:
        return 0
    return zlib.crc32(commit.stdout) % 100_000


# Kept in the environment, so that every worker has the same though a commit is made meanwhile.
SEED = int(
    os.environ.setdefault("MUSHIN_TEST_SEED", os.environ.get("MUSHIN_TEST_SEED") or str(_from_commit()))
)


def sample(items, config, share=1):
    """A run of neighbours, which share most kernels: one part in `share` times --share, or all."""
    parts = 1 if config.getoption("--whole-table") else share * config.getoption("--share")
    items, part = list(items), SEED % parts
    return items[len(items) * part // parts : len(items) * (part + 1) // parts]
