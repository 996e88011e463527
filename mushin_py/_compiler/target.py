"""What the compiler needs to know about a device."""

from typing import NamedTuple

#: Bytes of slack after every buffer, so that the last vector of a row can be loaded whole.
PADDING = 64


class Target(NamedTuple):
    #: A CPU gets a few work-items with vector loops. Anything else gets many, and local-memory tiles.
    cpu: bool
    cores: int
    local_memory: int
    work_group_size: int
    #: How many buffers one kernel may take.
    arguments: int

    @property
    def lanes(self) -> int:
        # Not the width that the device reports: built-ins on 16 lanes crash PoCL 3.0.
        return 8 if self.cpu else 1
