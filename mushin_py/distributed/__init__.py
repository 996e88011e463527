"""Data-parallel training over MPI: each process has a copy of the model, and a part of each batch.

Every rank must call these functions in the same order. Without `mpiexec` there is one rank, and no MPI.
"""

from mushin_py.distributed._averaging import average, average_gradients
from mushin_py.distributed._sharding import shard
from mushin_py.distributed._state import broadcast, load_checkpoint, save_checkpoint
from mushin_py.distributed._world import World, init

__all__ = [
    "World",
    "average",
    "average_gradients",
    "broadcast",
    "init",
    "load_checkpoint",
    "save_checkpoint",
    "shard",
]
