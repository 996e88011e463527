"""Let the large temporaries of a plan share memory. The pool alone reuses only buffers of the same size."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from mushin_py._compiler.launch import Launch

#: Buffers of fewer bytes than this are left to the pool.
_LARGE = 64 << 10


class Reuse(NamedTuple):
    #: The bytes to allocate for each buffer that a launch writes, unless it inherits them.
    allocations: dict[int, int]
    #: The buffer that takes over the memory of one that is released.
    heirs: dict[int, int]
    #: The most bytes that the plan holds at once.
    peak: int


def plan_reuse(launches: Sequence[tuple[Launch, list[int]]], sizes: Sequence[int]) -> Reuse:
    """Largest first, each temporary joins the smallest block that is free for all of its life."""
    born = {buffer: at for at, (launch, _) in enumerate(launches) for buffer in launch.written}
    # A life has one bit for each launch.
    lives = {
        buffer: (2 << at) - (1 << born[buffer])
        for at, (_, released) in enumerate(launches)
        for buffer in released
        if buffer in born and sizes[buffer] >= _LARGE
    }
    blocks: list[list[int]] = []
    busy: list[int] = []
    for buffer in sorted(lives, key=lambda buffer: -sizes[buffer]):
        at = next((at for at in reversed(range(len(busy))) if not busy[at] & lives[buffer]), len(busy))
        if at == len(busy):
            blocks.append([])
            busy.append(0)
        blocks[at].append(buffer)
        busy[at] |= lives[buffer]

    held, heirs = {buffer: sizes[buffer] for buffer in born}, dict[int, int]()
    for block in blocks:
        held.update(dict.fromkeys(block, sizes[block[0]]))
        heirs.update(pairwise(sorted(block, key=born.__getitem__)))
    allocations = {buffer: held[buffer] for buffer in born.keys() - heirs.values()}
    peak = in_use = 0
    for launch, released in launches:
        in_use += sum(allocations.get(buffer, 0) for buffer in launch.written)
        peak = max(peak, in_use)
        in_use -= sum(held.get(buffer, 0) for buffer in released if buffer not in heirs)
    return Reuse(allocations, heirs, peak)
