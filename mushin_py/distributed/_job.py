"""All that is said over MPI. Ranks first compare what they are about to do, so that a slip cannot hang."""

from __future__ import annotations

import atexit
import os
import sys
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType
from typing import TypeVar

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from mushin_py._errors import MushinError
from mushin_py._tensor import Array

Item = TypeVar("Item")

#: A rank polls for this long, and then sleeps between polls, to leave its core to whoever it waits for.
_BUSY_SECONDS = 1e-3
#: A launcher that is told to abort drops the output that it has not yet passed on.
_LAST_WORDS_SECONDS = 0.5


class Job:
    def __init__(self) -> None:
        # A copy, so that our messages cannot be mixed up with the program's own.
        self._all = MPI.COMM_WORLD.Dup()
        self._local = self._all.Split_type(MPI.COMM_TYPE_SHARED)
        self.rank, self.size, self.local_rank = self._all.rank, self._all.size, self._local.rank
        # MPI moves data only while a thread is inside it, so a sum that overlaps other work needs its own.
        self._worker = ThreadPoolExecutor(1) if MPI.Query_thread() >= MPI.THREAD_SERIALIZED else None
        self._started: list[Future[None]] = []
        self._packed: list[Array] = []

    def meet(self, purpose: str, details: object = None) -> None:
        """Wait for all ranks, and raise on each unless all have come with the same arguments."""
        self._wait()
        self._compare(purpose, details)

    def _compare(self, purpose: str, details: object) -> None:
        digest = zlib.crc32(repr((purpose, details)).encode())
        extremes = np.array([digest, -digest], np.int64)
        request, start = self._all.Iallreduce(MPI.IN_PLACE, extremes, MPI.MAX), time.perf_counter()
        while not request.Test():
            if (waited := time.perf_counter() - start) > _BUSY_SECONDS:
                time.sleep(min(waited / 64, 0.01))
        if extremes[0] != -extremes[1]:
            groups: dict[tuple[str, int], list[str]] = {}
            for rank, theirs in enumerate(self._all.allgather((purpose, digest))):
                groups.setdefault(theirs, []).append(str(rank))
            lines = [f"  rank {', '.join(ranks)}: {text}" for (text, _), ranks in groups.items()]
            heading = "the ranks are out of step. All must make the same calls, with the same shapes:"
            raise MushinError("\n".join([heading, *lines]))

    def from_first(self, item: Item) -> Item:
        """Rank 0's `item`. The ranks must have met."""
        # Before MPI 4, which Open MPI lacks, one message has at most 2 GiB.
        received: Item = pkl5.Intracomm(self._all).bcast(item)
        return received

    def from_local_ranks(self, item: Item) -> list[Item]:
        return self._local.allgather(item)

    def start_sum(self, arrays: Sequence[Array], meeting: tuple[str, object] | None, is_last: bool) -> None:
        """Begin to add up flat arrays of one type over the ranks. The first of a series has a `meeting`."""
        if meeting:
            self._wait()
            self._packed.clear()
        earlier, packed = self._started[-1:], np.concatenate(arrays)

        def add_up() -> None:
            # After a failure, the other ranks will not come.
            for future in earlier:
                future.result()
            if meeting:
                self._compare(*meeting)
            self._all.Allreduce(MPI.IN_PLACE, packed)

        self._packed.append(packed)
        if self._worker and not is_last:
            self._started.append(self._worker.submit(add_up))
        else:
            self._wait()
            add_up()

    def finish_sums(self, sums: Sequence[Array]) -> None:
        """Fill the flat `sums`, one for each array of the series, once its last has been started."""
        remaining = iter(sums)
        while self._packed:
            packed = self._packed.pop(0)
            while packed.size:
                total = next(remaining)
                total[:], packed = packed[: total.size], packed[total.size :]

    def _wait(self) -> None:
        started, self._started = self._started, []
        for future in started[-1:]:
            future.result()

    def end_together(self) -> None:
        """See to it that this process cannot end and leave the others waiting."""
        report, owner = sys.excepthook, os.getpid()

        def in_job() -> bool:
            # A forked child inherits these functions, and is no rank.
            return os.getpid() == owner and not MPI.Is_finalized()

        def on_error(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
            try:
                report(kind, error, trace)
            finally:
                if in_job():
                    self._abort(f"it raised {kind.__name__}")

        def on_exit() -> None:
            try:
                if in_job():
                    self.meet("exiting")
            except BaseException as error:
                self._abort(str(error) or type(error).__name__)

        sys.excepthook = on_error
        atexit.register(on_exit)

    def _abort(self, reason: str) -> None:
        try:
            sys.stderr.write(f"rank {self.rank} of {self.size} ends the job: {reason}\n")
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(_LAST_WORDS_SECONDS)
        finally:
            MPI.COMM_WORLD.Abort(1)
