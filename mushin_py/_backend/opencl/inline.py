"""Choose the launches that run in the calling thread.

Handing work to a driver's threads and waiting for it takes longer than a small model's whole step.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mushin_py._backend.opencl.launch import Launch
from mushin_py._backend.opencl.listing import Listing
from mushin_py._compile.stage import Allocation

#: Python's other threads and Ctrl-C wait meanwhile, so the work is kept to about a millisecond.
_MOST_OPERATIONS, _MOST_ELEMENTS = 30_000_000, 300_000
#: The most bytes of an input, and of a result, that stay on the host.
_SHARED_INPUT, _SHARED_RESULT = 4096, 256


def is_small(launches: Sequence[Launch], buffers: Sequence[Allocation]) -> bool:
    """Whether they are brief, and none could use a second core."""
    if any(each.groups > 1 or each.host is not None or each.kernel.foreign for each in launches):
        return False
    # The operations of a routine are not counted.
    elements = sum(buffers[at].size for each in launches if not each.operations for at in each.buffers)
    return elements <= _MOST_ELEMENTS and sum(each.operations for each in launches) <= _MOST_OPERATIONS


class Shared(NamedTuple):
    """The buffers that the host reads or writes as arrays. A command would cost more than a kernel."""

    inputs: set[int]
    scalars: set[int]
    results: set[int]


def shared_buffers(listing: Listing) -> Shared:
    wiring, launches = listing
    made = {buffer for launch in launches if launch.kernel.inline for buffer in launch.written}
    checks = made.intersection([buffer for buffer, _ in wiring.checks])
    if not launches or not launches[-1].kernel.inline:
        return Shared(set(), set(), checks)

    def within(most: int, buffers: Iterable[int]) -> set[int]:
        buffers = set(buffers).difference(wiring.interleaved)
        return {at for at in buffers if wiring.buffers[at].size * wiring.buffers[at].dtype.itemsize <= most}

    kept = {each.buffer for each in wiring.kept}
    return Shared(
        within(_SHARED_INPUT, {buffer for _, buffer in wiring.inputs} - kept - wiring.tables()),
        {buffer for buffer, _, _ in wiring.scalars},
        checks | within(_SHARED_RESULT, kept.intersection(made).difference(wiring.renewed)),
    )


def inlined(launches: Sequence[Launch]) -> list[Launch]:
    return [launch._replace(kernel=launch.kernel._replace(inline=True)) for launch in launches]
