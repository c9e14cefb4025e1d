"""The timeline: each rank's time, cut into segments in which the rank does one thing.

An *activity* is what ranks are compared by: work in one NVTX range, one kernel, the transfer in one MPI function,
waiting, and so on. Activities play the part that call paths play in Scalasca.

A *segment* is a stretch of one rank's time in which nothing begins or ends, on the host or on the GPU. Segments lie end
to end on the flat time axis, and cover all of it.

A *piece* is work that can be blamed and shortened: either a segment of the host, or a whole GPU operation.

A *view* says which activity each segment shows. The host's view shows what the GPU does while the host is blocked on
the GPU. The GPU's view shows what the host does while the GPU has nothing to do. So the host's view says what holds up
the next MPI call, and the GPU's view what holds up the next kernel.

All times are nanoseconds.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from mpiprof.analysis.waits.hidden_waits import HiddenWaits
from mpiprof.columnar.arrays import rows_in
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.merged import RankChunk
from mpiprof.trace.time_axis import FlatTimeAxis

# The places of the two views in `Timeline.views`.
HOST = 0
GPU = 1

# The values of `View.op` that stand for no GPU operation.
NO_OP = -1  # the segment shows the GPU, which has work queued but runs none
HOST_WORK = -2  # the segment shows the host


class Kind(IntEnum):
    """The kinds of activity. Only those up to TRANSFER can be named as a cause."""

    REGION = 0  # host or GPU work under an NVTX range
    GAP = 1  # host work under no range, known by the calls around it
    GPU_OP = 2  # a kernel or copy under no range
    TRANSFER = 3  # the part of a call that follows its wait
    WAIT = 4  # the part of a call before the last partner arrives
    UNMATCHED = 5  # like TRANSFER, but a partner is unknown, so it may be waiting
    GPU_QUEUE = 6  # work is launched, but the GPU has not got to it
    UNTRACED = 7  # before a rank's first event, or after its last


@dataclass(frozen=True)
class Activities(Table):
    """All possible activities, whether or not they occur. An activity's number is its row."""

    kind: Array = column(np.int8)
    name: Array = column(np.int32)  # an index into the trace's names, or -1. For a gap it is no name


@dataclass(frozen=True)
class Segments(Table):
    """What the host does in each segment."""

    activity: Array = column(np.int32)
    range: Array = column(np.int32)  # the innermost NVTX range, as a row of the ranges
    step: Array = column(np.int32)  # the latest host call entered, as a place in `Timeline.host_calls`
    selected: Array = column(np.bool_, 0)  # it lies in the window
    idle: Array = column(np.bool_, 0)  # the host waits for a partner or for the GPU


@dataclass(frozen=True)
class Pieces(Segments):
    """Segments or GPU operations, with their times.

    A GPU operation has the `range`, `step` and `selected` of the moment of its launch.
    """

    rank: Array = column(np.int32)
    start: Array = column(np.int64)  # not on the flat axis
    duration: Array = column(np.int64)  # of a NCCL kernel: only the part that follows its wait
    gpu_name: Array = column(np.int32)  # the name of the kernel or copy, or -1 for a segment


@dataclass(frozen=True)
class View(Table):
    """What each segment shows, as seen from the host or from the GPU."""

    activity: Array = column(np.int32)
    # The call whose wait this is, or -1. But in a finished `Timeline` it counts only where the activity is WAIT.
    waits_in: Array = column(np.int32)
    op: Array = column(np.int32, HOST_WORK)  # a place in `Timeline.gpu_ops`, or NO_OP, or HOST_WORK


@dataclass(frozen=True)
class BlockingCudaCalls(Table):
    """CUDA calls, and other waits of a host, that could not end before a GPU operation did.

    Times are on the flat axis.
    """

    start: Array = column(np.int64)
    end: Array = column(np.int64)
    op: Array = column(np.int64)  # a place in `Timeline.gpu_ops`
    # It fetches a small result from a GPU that has next to nothing else to do. So its time is the host's own cost.
    is_round_trip: Array = column(np.bool_, 0)


@dataclass(frozen=True)
class Shares:
    """How the ranks' time in the window divides up, in nanoseconds."""

    by_activity: Array  # summed over the ranks, in the GPU's view, where kernels hide what they overlap
    useful: Array  # for each rank: the time outside MPI, and not blocked on a NCCL kernel
    in_two_waits: float  # summed over the ranks: the host waits in MPI while its GPU waits in NCCL


@dataclass(frozen=True)
class Timeline:
    """The segments and GPU operations of all ranks."""

    axis: FlatTimeAxis
    bounds: Array  # on the flat axis; segment i runs from bounds[i] to bounds[i + 1]
    activities: Activities
    segments: Segments
    op_pieces: Pieces  # a row for each of `gpu_ops`
    views: tuple[View, View]  # by HOST and GPU; one and the same where there is no GPU
    host_calls: Array  # sorted rows of the trace's calls, without NCCL kernels and helper threads' background calls
    gpu_ops: Array  # sorted rows of the trace's GPU operations, without those that MPI itself launched
    blocking_calls: BlockingCudaCalls
    hidden: HiddenWaits
    working_thread: Array  # for each rank: the thread whose work its segments show
    range_names: Array  # for each NVTX range: its name, with 'step 17' as 'step #'
    shares: Shares

    @property
    def piece_count(self) -> int:
        return len(self.segments) + len(self.op_pieces)

    @property
    def wait_activity(self) -> int:
        """The number of the one activity whose kind is WAIT."""
        return int(np.argmax(self.activities.kind == Kind.WAIT))

    def segments_of(self, chunk: RankChunk) -> slice:
        """Return the chunk's rows of `segments`."""
        return rows_in(self.bounds, self.axis.of_chunk(chunk))

    def host_calls_of(self, chunk: RankChunk) -> Array:
        """Return the chunk's host calls, as rows of the trace's calls."""
        return self.host_calls[rows_in(self.host_calls, chunk.calls)]

    def ops_of(self, chunk: RankChunk) -> slice:
        """Return the chunk's places in `gpu_ops`, which are also its rows of `op_pieces`."""
        return rows_in(self.gpu_ops, chunk.gpu_ops)

    def durations(self, numbers: Array) -> Array:
        """Return the durations of the pieces with these sorted numbers, which is much quicker than `pieces`."""
        segment_count = int(np.searchsorted(numbers, len(self.segments)))
        rows = numbers[:segment_count]
        on_host = self.bounds.take(rows + 1) - self.bounds.take(rows)
        return np.append(on_host, self.op_pieces.duration[numbers[segment_count:] - len(self.segments)])

    def pieces(self, numbers: Array) -> Pieces:
        """Return the pieces with these sorted numbers. All segments are numbered first, and then the operations."""
        segment_count = int(np.searchsorted(numbers, len(self.segments)))
        rows = numbers[:segment_count].astype(np.intp, copy=False)
        flat_start = self.bounds.take(rows)
        rank = flat_start // self.axis.span
        on_host = Pieces.of(
            rank=rank,
            start=flat_start - rank * self.axis.span,
            duration=self.bounds.take(rows + 1) - flat_start,
            **vars(self.segments[rows]),
        )
        on_gpu = self.op_pieces[numbers[segment_count:] - len(self.segments)]
        return Pieces.concat([on_host, on_gpu])
