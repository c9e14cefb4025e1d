"""Find the critical path: the chain of work, across ranks, that has no waiting in it and so sets the run's length.

As in Scalasca, the search runs backwards. It begins on the rank whose window ends last, and goes back through that
rank's segments. At a wait state it moves to the rank that was waited for, at the same moment. It ends at the start of
the window. After a wait in NCCL it follows the GPU's view of the late rank, and after a wait in MPI the host's view.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.delay.delay_costs import DelayCosts
from mpiprof.analysis.delay.shown_segments import ShownSegments, SlabTimeline
from mpiprof.analysis.thresholds import delay as thresholds
from mpiprof.analysis.timeline.activities import HOST, Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.columnar import parallel, shares
from mpiprof.columnar.arrays import run_starts
from mpiprof.columnar.compiled import for_rows
from mpiprof.columnar.excerpts import Rows, Runs
from mpiprof.columnar.shared.spread_array import is_spread
from mpiprof.columnar.table import Array, Table, column


@dataclass(frozen=True)
class Path(Table):
    """The segments on the critical path, sorted by their numbers."""

    segment: Array = column(np.int64)
    time: Array = column(np.int64)  # the nanoseconds of the segment that lie on the path
    activity: Array = column(np.int64)  # what the segment shows in the view that the path follows there


class _PathWaits(NamedTuple):
    """What the loop reads of the wait intervals."""

    late: Array
    which_view: Array  # numba would take a field named `view` for the array method


class _WalkLimits(NamedTuple):
    """Where one call of the loop stops. Times are not on the flat axis."""

    window_start: int
    slab_start: int
    max_steps: int
    max_jumps: int  # between ranks, without a step back in time
    # For each rank, the slab's segments are those from the first to before the stop.
    first_segment: Array
    stop_segment: Array


def critical_path(timeline: Timeline, delay_costs: DelayCosts, window: Window) -> Path:
    """Return the critical path from the window's first moment to its last."""
    span = timeline.axis.span
    window_start = window.first_moment
    slab_edges = np.linspace(window_start, window.last_moment, shares.count() + 1).astype(np.int64).tolist()
    slab_edges[0] = window_start  # floats cannot hold every time exactly
    slab_edges[-1] = window.last_moment
    slabs = shares.Stations(
        lambda times: _Slab(timeline, delay_costs, window_start, *times), itertools.pairwise(slab_edges)
    )

    now = int(window.ends[np.argmax(window.ends % span)])
    view = HOST
    stretches = []
    for slab in reversed(range(len(slabs))):
        while now % span > slab_edges[slab]:
            now, view, steps = slabs.call(slab, _Slab.walk_back, now, view)
            stretches.append(Path(*steps.T))
    return _one_row_per_segment(Path.concat(stretches))


class _Slab:
    """All ranks' segments between two times."""

    def __init__(self, timeline: Timeline, delay_costs: DelayCosts, window_start: int, start: int, end: int) -> None:
        self._work = len(timeline.bounds) // 4  # in rows: the path visits only some of the segments
        ranks = np.arange(len(timeline.working_thread))
        first_segment = np.searchsorted(timeline.bounds, timeline.axis.at(ranks, start), "right") - 1
        stop_segment = np.searchsorted(timeline.bounds, timeline.axis.at(ranks, end))
        self._limits = _WalkLimits(
            window_start=window_start,
            slab_start=start,
            max_steps=parallel.CHUNK_ROWS,  # so that memory can be released on the way
            max_jumps=thresholds.MAX_CRITICAL_PATH_JUMPS,
            first_segment=first_segment,
            stop_segment=stop_segment,
        )
        segments = Runs(first_segment, stop_segment) if is_spread(timeline.bounds) else Rows()
        self._timeline = SlabTimeline.of(timeline, delay_costs.interval_of_call, segments)
        self._waits = _PathWaits(
            late=self._timeline.intervals.excerpt_of(delay_costs.intervals.late),
            which_view=self._timeline.intervals.excerpt_of(delay_costs.intervals.view),
        )

    def walk_back(self, now: int, view: int) -> tuple[int, int, Array]:
        parallel.between_chunks()
        return for_rows(_follow_back, self._work)(now, view, self._timeline.shown, self._waits, self._limits)


def _one_row_per_segment(path: Path) -> Path:
    """Sort the steps by segment, and add up those in the same segment."""
    path = path[np.argsort(path.segment, kind="stable")]
    is_first = run_starts(path.segment)
    is_last = np.roll(is_first, -1)
    return path[is_last].but(time=np.add.reduceat(path.time, np.flatnonzero(is_first)))


def _follow_back(
    now: int, view: int, timeline: ShownSegments, waits: _PathWaits, limits: _WalkLimits
) -> tuple[int, int, Array]:
    """Follow the path back from `now`, a time on the flat axis.

    Return the time and the view at which to go on, and a row with the columns of `Path` for each step taken.
    """
    # numba counts a reference each time it takes an array out of a tuple, so do that once.
    span, wait_activity, bounds, activity, waits_in, interval_of_call = timeline
    late_rank, view_of_wait = waits
    first_segment = limits.first_segment
    stop_segment = limits.stop_segment

    def segment_before(time: int) -> int:
        first = first_segment[time // span]
        return first + np.searchsorted(bounds[first : stop_segment[time // span]], time) - 1

    steps = np.empty((limits.max_steps, 3), np.int64)
    step_count = 0
    jumps = 0
    rank_start = now - now % span
    segment = segment_before(now)
    while now - rank_start > limits.slab_start and step_count < limits.max_steps:
        wait = interval_of_call[waits_in[view][segment]] if activity[view][segment] == wait_activity else -1
        if wait >= 0 and jumps < limits.max_jumps:
            # Move to the same moment on the late rank.
            late_rank_start = int(late_rank[wait]) * span
            now = late_rank_start + now - rank_start
            rank_start = late_rank_start
            segment = segment_before(now)
            view = int(view_of_wait[wait])
            jumps += 1
        else:
            step_start = max(bounds[segment], rank_start + limits.window_start)
            steps[step_count, 0] = segment
            steps[step_count, 1] = now - step_start
            steps[step_count, 2] = activity[view][segment]
            step_count += 1
            now = step_start
            segment -= 1
            jumps = 0
    return now, view, steps[:step_count]
