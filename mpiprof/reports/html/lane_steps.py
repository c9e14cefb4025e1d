"""Find what each lane of the page's timeline does at each moment.

Each rank has a lane for its host. If the run has GPU operations, a lane for the rank's GPU follows it.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.analysis.metrics.file_io import is_file_call
from mpiprof.analysis.timeline.activities import Kind, Pieces
from mpiprof.analysis.timeline.gpu_view import calls_of_ops, running_at
from mpiprof.columnar.arrays import pick, run_starts
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.events import GpuKind
from mpiprof.trace.merged import RankChunk


class Doing(IntEnum):
    """The state of a lane, which gives it its colour. page/lanes.js knows the states by these numbers."""

    WORK = 0
    WAIT = 1
    TRANSFER = 2
    UNMATCHED = 3
    BLOCKED_ON_GPU = 4
    FILE_IO = 5
    NOTHING = 6


@dataclass(frozen=True)
class LaneSteps(Table):
    """Stretches of time in which a lane does one thing, sorted by lane and start.

    A step lasts until the lane's next step starts. A lane's last step has no end.
    """

    lane: Array = column(np.int32)
    start: Array = column(np.int64)  # nanoseconds
    doing: Array = column(np.int8)
    name: Array = column(np.int32)  # of the call, NVTX range or GPU operation, as an index into the trace's names

    def ends(self, last_end: int) -> Array:
        """Return when each step ends. Each lane's last step is given `last_end`."""
        is_last_in_lane = np.roll(run_starts(self.lane), -1)
        return np.where(is_last_in_lane, last_end, np.roll(self.start, -1))

    def between(self, begin: int, end: int) -> "LaneSteps":
        """Return the steps that overlap this stretch of time, cut so that none starts before it."""
        kept = self[(self.start < end) & (self.ends(end) > begin)]
        return kept.but(start=np.maximum(kept.start, begin))


def lanes_per_rank(analysed: AnalysedTrace) -> int:
    """Return 2 if the ranks have GPU lanes, and otherwise 1."""
    return 2 if len(analysed.timeline.gpu_ops) else 1


def lane_steps(analysed: AnalysedTrace, chunk: RankChunk) -> LaneSteps:
    """Return the steps of all lanes of one chunk's ranks."""
    rows = analysed.timeline.segments_of(chunk)
    segments = analysed.timeline.pieces(np.arange(rows.start, rows.stop))
    host_steps = _host_steps(analysed, segments)
    if lanes_per_rank(analysed) == 1:
        return host_steps
    steps = LaneSteps.concat([host_steps, _gpu_steps(analysed, chunk, segments)])
    return steps[np.argsort(steps.lane, kind="stable")]


def _host_steps(analysed: AnalysedTrace, segments: Pieces) -> LaneSteps:
    """Return the steps of the host lanes: a step for each state of each call, and for each stay in an NVTX range."""
    timeline = analysed.timeline
    events = analysed.trace.events
    kind = timeline.activities.kind.take(segments.activity)
    in_call = np.isin(kind, (Kind.WAIT, Kind.TRANSFER, Kind.UNMATCHED))
    doing = np.select(
        [kind == Kind.WAIT, kind == Kind.UNMATCHED, in_call, kind == Kind.UNTRACED, segments.idle],
        [Doing.WAIT, Doing.UNMATCHED, Doing.TRANSFER, Doing.NOTHING, Doing.BLOCKED_ON_GPU],
        Doing.WORK,
    )
    call = pick(timeline.host_calls, segments.step)
    name = np.where(in_call, pick(events.calls.name, call), pick(events.ranges.name, segments.range))
    doing[(doing == Doing.TRANSFER) & events.names.map(is_file_call)[name]] = Doing.FILE_IO
    steps = LaneSteps.of(lane=segments.rank * lanes_per_rank(analysed), start=segments.start, doing=doing, name=name)
    return steps[run_starts(steps.lane, doing, np.where(in_call, call, segments.range))]


def _gpu_steps(analysed: AnalysedTrace, chunk: RankChunk, segments: Pieces) -> LaneSteps:
    """Return the steps of the GPU lanes. An NCCL kernel is shown as its call, with its wait before its transfer."""
    timeline = analysed.timeline
    events = analysed.trace.events
    op_rows = timeline.gpu_ops[timeline.ops_of(chunk)]
    ops = events.gpu_ops[op_rows]
    op = running_at(ops.kind, *timeline.axis.intervals(ops), timeline.bounds[timeline.segments_of(chunk)])
    call = pick(calls_of_ops(analysed.trace, chunk, op_rows), op)

    is_waiting = segments.start < pick(ops.start, op) + pick(analysed.waits.wait, call, 0)
    is_unmatched = pick(analysed.waits.unmatched, call, False)
    moves_data = pick(ops.kind, op) != GpuKind.KERNEL
    doing = np.select(
        [op < 0, is_waiting, is_unmatched, moves_data],
        [Doing.NOTHING, Doing.WAIT, Doing.UNMATCHED, Doing.TRANSFER],
        Doing.WORK,
    )
    name = np.where(call >= 0, pick(events.calls.name, call), pick(ops.name, op))
    steps = LaneSteps.of(lane=segments.rank * 2 + 1, start=segments.start, doing=doing, name=name)
    return steps[run_starts(steps.lane, doing, op)]
