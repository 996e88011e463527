"""What the compiler needs to know about a device."""

from typing import NamedTuple


class Tile(NamedTuple):
    """How a GPU's work-group computes a matrix product."""

    #: The group is a square of items with this side.
    side: int
    #: Each item has a square of results with this side.
    results: int
    #: How many terms of the sum are in local memory at a time.
    depth: int


DEFAULT_TILE = Tile(16, 8, 8)
#: For Intel's GPUs, whose work-items have fewer registers.
SMALL_TILE = Tile(16, 4, 16)


class Target(NamedTuple):
    #: A CPU gets a few work-items with loops over vectors this wide. With 1, it gets a GPU's schedule: many
    #: items, and tiles in local memory.
    lanes: int
    cores: int
    local_memory: int
    work_group_size: int
    #: How many buffers one kernel may take.
    arguments: int
    #: For products that are large enough to fill the device with such tiles.
    tile: Tile
    #: Whether the work-groups of a running kernel see what one another have written, once they synchronize.
    teamwork: bool = False
    #: Whether kernels can run in the thread that launches them, too.
    inline: bool = False
    #: Whether it has an instruction that multiplies pairs of bfloat16 and adds them in float32.
    bfloat16_pairs: bool = False
    #: Whether products of half types go to NVIDIA's tensor cores.
    tensor_cores: bool = False

    @property
    def cpu(self) -> bool:
        return self.lanes > 1
