"""Find the critical path: the chain of work, across ranks, that has no waiting in it and so sets the run's length.

As in Scalasca, the search runs backwards. It begins on the rank whose window ends last, and goes back through that
rank's segments. At a wait state it moves to the rank that was waited for, at the same moment. It ends at the start of
the window. After a wait in NCCL it follows the GPU's view of the late rank, and after a wait in MPI the host's view.

The search needs only the segments that show a wait. It finds the path's *stays* on each rank, and those are then cut
into segments.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.delay.delay_costs import DelayCosts
from mpiprof.analysis.thresholds import delay as thresholds
from mpiprof.analysis.timeline.activities import GPU, HOST, Timeline, View
from mpiprof.analysis.timeline.window import Window
from mpiprof.columnar import parallel, scratch, shares
from mpiprof.columnar.arrays import count_up_to, rows_in, run_starts
from mpiprof.columnar.compiled import for_rows
from mpiprof.columnar.excerpts import Rows, Runs
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.shared.spread_array import is_spread
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.merged import RankChunk, Trace


@dataclass(frozen=True)
class Path(Table):
    """The segments on the critical path, sorted by their numbers."""

    segment: Array = column(np.int64)
    time: Array = column(np.int64)  # the nanoseconds of the segment that lie on the path
    activity: Array = column(np.int64)  # what the segment shows in the view that the path follows there


@dataclass(frozen=True)
class _WaitSegments(Table):
    """The segments in which a view shows a wait. Times are on the flat axis."""

    start: Array = column(np.int64)
    end: Array = column(np.int64)
    interval: Array = column(np.int32)  # a row of the wait intervals


@dataclass(frozen=True)
class _Stays(Table):
    """Stretches of time in which the path is on one rank, and follows one view. Times are on the flat axis."""

    start: Array = column(np.int64)
    end: Array = column(np.int64)
    view: Array = column(np.int64)


class _SlabWaits(NamedTuple):
    """What the loop reads of one view's `_WaitSegments`."""

    start: Array
    end: Array
    interval: Array
    # For each rank, the slab's rows are those from the first to before the stop.
    first_row: Array
    stop_row: Array


class _Intervals(NamedTuple):
    """What the loop reads of the wait intervals."""

    late: Array
    which_view: Array  # numba would take a field named `view` for the array method


class _WalkLimits(NamedTuple):
    """Where one call of the loop stops. Times are not on the flat axis."""

    span: int  # of each rank on the flat axis
    window_start: int
    slab_start: int
    max_stays: int
    max_jumps: int  # between ranks, without a step back in time


def critical_path(trace: Trace, timeline: Timeline, delay_costs: DelayCosts, window: Window) -> Path:
    """Return the critical path from the window's first moment to its last."""
    stays = _find_stays(trace, timeline, delay_costs, window)
    stays = stays[np.argsort(stays.start)]

    def in_chunk(chunk: RankChunk) -> Path:
        return _segments_of_stays(timeline, chunk, stays[rows_in(stays.start, timeline.axis.of_chunk(chunk))])

    return Path.concat(list(trace.each_chunk(in_chunk)))


def _find_stays(trace: Trace, timeline: Timeline, delay_costs: DelayCosts, window: Window) -> _Stays:
    host, gpu = timeline.views
    host_waits = _wait_segments(trace, timeline, host, delay_costs)
    gpu_waits = host_waits if gpu is host else _wait_segments(trace, timeline, gpu, delay_costs)

    span = timeline.axis.span
    window_start = window.first_moment
    slab_edges = np.linspace(window_start, window.last_moment, shares.count() + 1).astype(np.int64).tolist()
    slab_edges[0] = window_start  # floats cannot hold every time exactly
    slab_edges[-1] = window.last_moment
    slabs = shares.Stations(
        lambda times: _Slab(timeline, delay_costs, (host_waits, gpu_waits), window_start, slice(*times)),
        itertools.pairwise(slab_edges),
    )

    now = int(window.ends[np.argmax(window.ends % span)])
    view = HOST
    found = []
    for slab in reversed(range(len(slabs))):
        while now % span > slab_edges[slab]:
            now, view, stays = slabs.call(slab, _Slab.walk_back, now, view)
            found.append(_Stays(*stays.T))
    return _Stays.concat(found)


def _wait_segments(trace: Trace, timeline: Timeline, view: View, delay_costs: DelayCosts) -> _WaitSegments:
    def in_chunk(chunk: RankChunk) -> _WaitSegments:
        segments = timeline.segments_of(chunk)
        bounds = timeline.bounds[segments.start : segments.stop + 1]
        rows = np.flatnonzero(view.activity[segments] == timeline.wait_activity)
        interval = delay_costs.interval_of_call.take(view.waits_in[segments].take(rows))
        return kept(_WaitSegments(bounds.take(rows), bounds[1:].take(rows), interval)[interval >= 0])

    return scratch.stacked(_WaitSegments, trace.each_chunk(in_chunk))


class _Slab:
    """All ranks' waits between two times."""

    def __init__(
        self,
        timeline: Timeline,
        delay_costs: DelayCosts,
        waits_by_view: tuple[_WaitSegments, _WaitSegments],
        window_start: int,
        times: slice,
    ) -> None:
        self._work = len(delay_costs.intervals)  # in rows
        self._limits = _WalkLimits(
            span=timeline.axis.span,
            window_start=window_start,
            slab_start=times.start,
            max_stays=parallel.CHUNK_ROWS,  # so that memory can be released on the way
            max_jumps=thresholds.MAX_CRITICAL_PATH_JUMPS,
        )
        host_waits, intervals = _waits_between(timeline, waits_by_view[HOST], times)
        gpu_waits = host_waits
        if waits_by_view[GPU] is not waits_by_view[HOST]:
            gpu_waits, gpu_intervals = _waits_between(timeline, waits_by_view[GPU], times)
            intervals |= gpu_intervals
        self._waits = (host_waits, gpu_waits)
        self._intervals = _Intervals(
            late=intervals.excerpt_of(delay_costs.intervals.late),
            which_view=intervals.excerpt_of(delay_costs.intervals.view),
        )

    def walk_back(self, now: int, view: int) -> tuple[int, int, Array]:
        parallel.between_chunks()
        return for_rows(_follow_back, self._work)(now, view, self._waits, self._intervals, self._limits)


def _waits_between(timeline: Timeline, waits: _WaitSegments, times: slice) -> tuple[_SlabWaits, Rows]:
    """Return excerpts of the waits that reach into a stretch of time, and the rows of their intervals."""
    ranks = np.arange(len(timeline.working_thread))
    first_row = np.searchsorted(waits.end, timeline.axis.at(ranks, times.start), "right")
    stop_row = np.searchsorted(waits.start, timeline.axis.at(ranks, times.stop))
    rows = Runs(first_row, stop_row) if is_spread(waits.start) else Rows()
    interval = rows.excerpt_of(waits.interval)
    in_slab = _SlabWaits(rows.excerpt_of(waits.start), rows.excerpt_of(waits.end), interval, first_row, stop_row)
    return in_slab, rows.pointed_to_by(interval) if len(waits) else Runs.of(0, 0)


def _segments_of_stays(timeline: Timeline, chunk: RankChunk, stays: _Stays) -> Path:
    """Return the part of the path that is in a chunk, given its stays there in their order."""
    if len(stays) == 0:
        return Path.of()
    segments = timeline.segments_of(chunk)
    bounds = timeline.bounds[segments.start : segments.stop + 1]
    first_of_stay = count_up_to(bounds, stays.start) - 1
    counts = count_up_to(bounds, stays.end - 1) - first_of_stay

    # A row for each segment of each stay.
    rows_before = np.cumsum(counts) - counts
    segment = np.repeat(first_of_stay - rows_before, counts) + np.arange(counts.sum())
    start = bounds.take(segment)
    end = bounds[1:].take(segment)
    start[rows_before] = stays.start
    end[rows_before + counts - 1] = stays.end
    activity = timeline.views[HOST].activity[segments].take(segment)
    if (stays.view == GPU).any():
        on_gpu = np.repeat(stays.view == GPU, counts)
        activity = np.where(on_gpu, timeline.views[GPU].activity[segments].take(segment), activity)

    # Two stays can share a segment.
    firsts = np.flatnonzero(run_starts(segment))
    time = np.add.reduceat(end - start, firsts)
    return Path.of(segment=segment.take(firsts) + segments.start, time=time, activity=activity.take(firsts))


def _follow_back(
    now: int, view: int, waits_by_view: tuple[_SlabWaits, _SlabWaits], intervals: _Intervals, limits: _WalkLimits
) -> tuple[int, int, Array]:
    """Follow the path back from `now`, a time on the flat axis.

    Return the time and the view at which to go on, and a row with the columns of `_Stays` for each stay.
    """
    stays = np.empty((limits.max_stays, 3), np.int64)
    stay_count = 0
    jumps = 0
    while now % limits.span > limits.slab_start and stay_count < limits.max_stays:
        rank = now // limits.span
        rank_start = rank * limits.span
        waits = waits_by_view[view]
        first_row = waits.first_row[rank]
        latest = first_row + np.searchsorted(waits.start[first_row : waits.stop_row[rank]], now) - 1
        if latest < first_row:
            since = rank_start + limits.slab_start
        elif waits.end[latest] < now:
            since = waits.end[latest]
        elif jumps < limits.max_jumps:
            # Move to the same moment on the late rank.
            interval = waits.interval[latest]
            now = int(intervals.late[interval]) * limits.span + now - rank_start
            view = int(intervals.which_view[interval])
            jumps += 1
            continue
        else:
            since = max(waits.start[latest], rank_start + limits.window_start)
        stays[stay_count, 0] = since
        stays[stay_count, 1] = now
        stays[stay_count, 2] = view
        stay_count += 1
        now = since
        jumps = 0
    return now, view, stays[:stay_count]
