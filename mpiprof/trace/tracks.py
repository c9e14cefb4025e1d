"""A run as trace viewers want it: tracks of slices that nest. Times are nanoseconds on one clock, from about 0."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array, Table, column

Batch = tuple[int, Array]  # a track, and a part of its order
_BATCH = 20_000


class Category(IntEnum):
    RANGE = 0
    MPI = 1
    NCCL = 2
    KERNEL = 3
    COPY = 4
    CUDA = 5


@dataclass(frozen=True)
class Track:
    rank: int  # an index into the trace's ranks
    name: str
    on_gpu: bool


@dataclass(frozen=True)
class Slices(Table):
    """Sorted by track and start."""

    track: Array = column(np.int64)
    start: Array = column(np.int64)
    end: Array = column(np.int64)
    name: Array = column(np.int32)
    category: Array = column(np.int8)
    call: Array = column(np.int64)  # its row in the trace's calls


@dataclass(frozen=True)
class Tracks:
    trace: Trace
    tracks: list[Track]  # each rank has at least one, and its first makes its MPI calls
    slices: Slices
    order: Array  # for each track in turn and in time's order: 2 * slice where it begins, and one more where it ends
    wait: Array  # for each call
    waits_for: Array  # the call that it waited for
    sends: Array  # the two ends of each message, as rows of the transfers
    receives: Array
    whole_collectives: Array  # the transfers that are part of a collective whose members were all found
    path: tuple[Array, Array, Array]  # the critical path: rank, start and end

    def batches(self) -> list[Batch]:
        """The order in pieces, so that a writer's memory stays small. An empty track has one too."""
        by_track = np.split(self.order, 2 * np.searchsorted(self.slices.track, np.arange(1, len(self.tracks))))
        return [
            (track, order[first : first + _BATCH])
            for track, order in enumerate(by_track)
            for first in range(0, max(len(order), 1), _BATCH)
        ]
