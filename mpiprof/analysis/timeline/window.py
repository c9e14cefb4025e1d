"""Choose the window: the part of the run that the figures are about.

By default, a rank's window runs from its exit from `MPI_Init` to its entry into `MPI_Finalize`. With `--region`, it is
the time that the rank spends in NVTX ranges of that name, or else in an instrumented function of that name.
"""

from dataclasses import dataclass, replace

import numpy as np

from mpiprof.columnar import scratch
from mpiprof.columnar.arrays import containing, pick, rows_in, union
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array
from mpiprof.errors import MpiprofError, did_you_mean
from mpiprof.trace.merged import RankChunk, Trace
from mpiprof.trace.sampling import Sampling
from mpiprof.trace.time_axis import FlatTimeAxis

_MOST_RANGES_LISTED = 20  # in an error message


@dataclass(frozen=True)
class Window:
    """The windows of all ranks, as sorted intervals on the flat axis that do not overlap."""

    axis: FlatTimeAxis
    starts: Array
    ends: Array
    whole_run: bool  # no region was chosen

    def of_chunk(self, chunk: RankChunk) -> "Window":
        """Return only the intervals of the chunk's ranks."""
        rows = rows_in(self.starts, self.axis.of_chunk(chunk))
        return replace(self, starts=self.starts[rows], ends=self.ends[rows])

    def holds(self, rank: Array, time: Array) -> Array:
        """Return whether each time lies in the window of its rank. The times are not on the flat axis."""
        return containing(self.starts, self.ends, self.axis.at(rank, time)) >= 0

    def between(self, start: int, end: int) -> "Window":
        """Return the part of the window between two times, which are not on the flat axis."""
        lane = self.starts - self.starts % self.axis.span
        starts = np.maximum(self.starts, lane + start)
        ends = np.minimum(self.ends, lane + end)
        return Window(self.axis, starts[starts < ends], ends[starts < ends], whole_run=False)

    @property
    def first_moment(self) -> int:
        """When the first rank's window begins. Times that users give and get count from here."""
        return int((self.starts % self.axis.span).min()) if len(self.starts) else 0

    @property
    def last_moment(self) -> int:
        """When the last rank's window ends."""
        return int((self.ends % self.axis.span).max(initial=0))

    def length(self, starts: Array | None = None, ends: Array | None = None) -> float:
        """Return the window's length in nanoseconds.

        A whole run lasts from the first start to the last end. A region lasts as long as any rank is inside it. A
        replay passes `starts` and `ends`: the times, not on the flat axis, to which it has moved the intervals.
        """
        if starts is None:
            starts = self.starts % self.axis.span
        if ends is None:
            ends = self.ends % self.axis.span
        if self.whole_run and len(starts):
            return float(ends.max() - starts.min())
        starts, ends = union(starts, ends)
        return float((ends - starts).sum())


def choose_window(trace: Trace, axis: FlatTimeAxis, region: str | None) -> Window:
    """Return the window of the NVTX ranges named `region`, or of the whole run if that is None."""
    if region is None:
        return _whole_run(trace, axis)
    return _inside_ranges(trace, axis, region)


def _whole_run(trace: Trace, axis: FlatTimeAxis) -> Window:
    # A rank's first and last events stand in for a missing MPI_Init and MPI_Finalize.
    start, end = (times.copy() for times in trace.extents)
    inits = trace.events.calls[trace.inits]
    start[inits.rank] = inits.end
    finalizes = trace.events.calls[trace.finalizes]
    end[finalizes.rank] = finalizes.start

    ranks = np.flatnonzero(end >= start)  # the others have no events
    return Window(axis, axis.at(ranks, start[ranks]), axis.at(ranks, end[ranks]), whole_run=True)


def _inside_ranges(trace: Trace, axis: FlatTimeAxis, region: str) -> Window:
    events = trace.events
    is_chosen = events.names.map(lambda name: name == region)

    def intervals_of(chunk: RankChunk) -> tuple[Array, Array]:
        ranges = events.ranges[chunk.ranges]
        return union(*axis.intervals(ranges[is_chosen.take(ranges.name)]))

    starts, ends = scratch.joined_pairs(trace.each_chunk(intervals_of), np.int64)
    if len(starts) == 0:
        starts, ends = _inside_function(trace, axis, region)
    if len(starts) == 0:
        known = sorted({events.names[name] for name in np.unique(events.ranges.name)})
        hint = f"The ranges are: {', '.join(known[:_MOST_RANGES_LISTED])}." if known else "The run has no NVTX ranges."
        raise MpiprofError(f"There is no NVTX range '{region}'.{did_you_mean(region, known)} {hint}")
    return Window(axis, starts, ends, whole_run=False)


def _inside_function(trace: Trace, axis: FlatTimeAxis, function: str) -> tuple[Array, Array]:
    """Return the times in a function and its callees, on the ranks that measured each entry and exit."""
    paths = trace.events.call_paths
    is_inside = [False] * (len(paths) + 1)  # the last entry is for NO_PATH
    for path, (caller, frame) in enumerate(zip(paths.callers, paths.frames, strict=True)):
        is_inside[path] = is_inside[caller] or frame.function == function
    is_instrumented = np.array([rank.sampling is Sampling.INSTRUMENTED for rank in trace.ranks])
    samples = trace.events.samples
    return union(*axis.intervals(samples[np.array(is_inside)[samples.path] & is_instrumented[samples.rank]]))


def selected_calls(trace: Trace, window: Window) -> Array:
    """Return for each call whether it begins in the window. A NCCL kernel counts from its launch."""

    def selected_in(chunk: RankChunk) -> Array:
        calls = trace.events.calls[chunk.calls]
        began = calls.start
        if chunk.gpu_ops.stop > chunk.gpu_ops.start:
            launch = pick(trace.events.gpu_ops.launch, calls.gpu_op)
            began = np.where(calls.gpu_op >= 0, launch, began)
        return kept(window.of_chunk(chunk).holds(calls.rank, began))

    selected = scratch.joined(trace.each_chunk(selected_in), bool)
    if window.whole_run:
        # A rank's own window ends here, but its wait for the last rank is part of the run.
        selected[trace.finalizes] = True
    selected[trace.inits] = False
    return selected
