"""Charge each wait to its root cause: Scalasca's delay cost.

For one wait, compare the two ranks over their synchronisation interval. It runs from their last synchronisation to the
late rank's arrival on that rank, and to the start of the wait on the waiting rank:

    late rank      | solve            | wait  | pack |      arrives
    waiting rank   | solve    | pack | waits ........|

An activity in which the late rank spent more time than the waiting rank has an *excess*: here `solve` and `wait`. The
wait's cost is divided among those activities in proportion to their excess, and within an activity among the late
rank's segments in proportion to their length.

Excess work is a *delay*, and its share is charged to it: Scalasca's short-term cost. Excess waiting means that the late
rank was itself a victim. That share is added to the cost of the earlier wait, and so reaches the delays behind the
earlier wait: Scalasca's long-term cost. Waits are handled from the latest to the earliest, so a wait has received all
such cost before its turn comes. Unlike Scalasca, this keeps only the sum of the two costs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.delay.wait_intervals import WaitIntervals, list_wait_intervals
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.thresholds import delay as thresholds
from mpiprof.analysis.timeline.activities import HOST_WORK, Timeline
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar import parallel, scratch
from mpiprof.columnar.compiled import for_elements
from mpiprof.columnar.table import Array, is_constant
from mpiprof.trace.merged import Trace


@dataclass(frozen=True)
class DelayCosts:
    """The waiting that each piece of work and each activity caused, in nanoseconds summed over the waiting ranks."""

    intervals: WaitIntervals
    interval_of_call: Array  # each call's row in `intervals`, or -1. An extra last entry maps the call -1 to -1
    by_piece: Array  # numbered as for `Timeline.pieces`
    by_activity: Array


class _WaitColumns(NamedTuple):
    """The columns of `WaitIntervals` that the loop reads."""

    waiter: Array
    late: Array
    since: Array
    start: Array
    end: Array
    which_view: Array  # numba would take a field named `view` for the array method
    interval_of_call: Array


class _TimelineColumns(NamedTuple):
    """What the loop reads of the timeline. The pairs hold a column of the host's view and of the GPU's."""

    span: int
    bounds: Array
    activity: tuple[Array, Array]
    waits_in: tuple[Array, Array]
    op: tuple[Array, Array]  # both are empty if every segment shows the host's work
    cursors: Array  # for each rank: the segment at which the last search ended. The loop moves these


class _Costs(NamedTuple):
    """The sums that the loop adds to."""

    by_wait: Array  # a wait's own cost, and what later waits have passed back to it
    by_piece: Array
    by_activity: Array


class _Stretch(NamedTuple):
    """One rank's side of a synchronisation interval."""

    begin: int  # on the flat axis
    end: int
    last_segment: int
    segment_count: int


def assign_blame(trace: Trace, matches: Matches, waits: Waits, timeline: Timeline, selected: Array) -> DelayCosts:
    """Return the delay costs of the waits in the `selected` calls."""
    intervals = list_wait_intervals(trace, matches, waits, timeline, selected)
    interval_of_call = scratch.filled(len(trace.events.calls) + 1, -1, np.int32)
    interval_of_call[intervals.call] = np.arange(len(intervals), dtype=np.int32)
    wait_columns = _WaitColumns(
        waiter=intervals.rank,
        late=intervals.late,
        since=intervals.since,
        start=intervals.start,
        end=intervals.end,
        which_view=intervals.view,
        interval_of_call=interval_of_call,
    )
    timeline_columns = _columns_of(timeline, trace.size)
    costs = _Costs(
        by_wait=intervals.cost.copy(),
        by_piece=scratch.filled(timeline.piece_count, 0, float),
        by_activity=np.zeros(len(timeline.activities)),
    )
    work = len(timeline.bounds) + 4 * len(intervals)  # in rows: a wait takes about as long as a few segments
    for rows in parallel.stretches(len(intervals)):
        scratch.release()
        charge = for_elements(_charge_waits, work)
        charge(rows.start, rows.stop, wait_columns, timeline_columns, costs, thresholds.MAX_SEGMENTS_COMPARED)
    return DelayCosts(intervals, interval_of_call, costs.by_piece, costs.by_activity)


def _columns_of(timeline: Timeline, rank_count: int) -> _TimelineColumns:
    host, gpu = timeline.views
    op = (host.op, gpu.op)
    if is_constant(host.op) and is_constant(gpu.op):
        # numba would compile the loop a second time for constant columns, which are arrays of another type.
        op = (np.zeros(0, np.int32), np.zeros(0, np.int32))
    rank_ends = np.arange(1, rank_count + 1) * timeline.axis.span
    return _TimelineColumns(
        span=timeline.axis.span,
        bounds=timeline.bounds,
        activity=(host.activity, gpu.activity),
        waits_in=(host.waits_in, gpu.waits_in),
        op=op,
        cursors=np.searchsorted(timeline.bounds, rank_ends) - 1,
    )


def _charge_waits(
    first: int, last: int, waits: _WaitColumns, timeline: _TimelineColumns, costs: _Costs, max_segments: int
) -> None:
    """Charge the waits in the rows from `first` to before `last` to the late ranks' excess.

    The steps are inner functions because numba compiles those with the loop, but cannot call other Python functions.
    """
    # numba counts a reference each time it takes an array out of a tuple, so do that once for the busy arrays.
    span, bounds, activity_by_view, waits_in_by_view, op_by_view, cursors = timeline
    wait_cost, piece_cost, activity_cost = costs
    interval_of_call = waits.interval_of_call

    # For each activity, in the interval at hand: the late rank's time, and that time less the waiting rank's.
    late_time = np.zeros(len(activity_cost))
    excess = np.zeros(len(activity_cost))
    late_lengths = np.empty(max_segments + 1, np.int64)  # of the late rank's segments, the latest first

    def stretch_of(rank: int, begin: int, end: int) -> _Stretch:
        """Find the rank's segments between two times. Counting stops once there are more than `max_segments`."""
        flat_begin = rank * span + begin
        flat_end = rank * span + end
        # The waits come in order of time, so the segment is near the one that was last found for this rank.
        segment = cursors[rank]
        while bounds[segment] >= flat_end:
            segment -= 1
        while bounds[segment + 1] < flat_end:
            segment += 1
        cursors[rank] = segment
        # Walk rather than search, because far segments are seldom in the processor's cache.
        count = 0
        if end > begin:
            while count <= min(max_segments, segment) and bounds[segment - count + 1] > flat_begin:
                count += 1
        return _Stretch(flat_begin, flat_end, segment, count)

    def synchronisation_interval(row: int) -> tuple[_Stretch, _Stretch]:
        """Return the late rank's side and the waiting rank's. Both begin later if either has too many segments."""
        late_rank = int(waits.late[row])
        waiting_rank = int(waits.waiter[row])
        begin = waits.since[row]
        late = stretch_of(late_rank, begin, waits.end[row])
        if late.segment_count > max_segments:
            begin = max(begin, bounds[late.last_segment - max_segments] - late_rank * span)
        waiter = stretch_of(waiting_rank, begin, waits.start[row])
        if waiter.segment_count > max_segments:
            begin = max(begin, bounds[waiter.last_segment - max_segments] - waiting_rank * span)
        if begin > waits.since[row]:
            late = stretch_of(late_rank, begin, waits.end[row])
            waiter = stretch_of(waiting_rank, begin, waits.start[row])
        return late, waiter

    def measure_excess(late: _Stretch, waiter: _Stretch, activity: Array) -> float:
        """Fill `late_time`, `excess` and `late_lengths`, and return the sum of the positive excess."""
        for back in range(late.segment_count):
            segment = late.last_segment - back
            length = min(bounds[segment + 1], late.end) - max(bounds[segment], late.begin)
            excess[activity[segment]] += length
            late_time[activity[segment]] += length
            late_lengths[back] = length
        for back in range(waiter.segment_count):
            segment = waiter.last_segment - back
            length = min(bounds[segment + 1], waiter.end) - max(bounds[segment], waiter.begin)
            excess[activity[segment]] -= length
        total = 0.0
        for back in range(late.segment_count):
            shown = activity[late.last_segment - back]
            if excess[shown] > 0:
                total += excess[shown] * late_lengths[back] / late_time[shown]
        return total

    def divide_cost(row: int, late: _Stretch, activity: Array, total_excess: float) -> None:
        """Give each of the late rank's segments its share of the wait's cost."""
        waits_in = waits_in_by_view[waits.which_view[row]]
        op = op_by_view[waits.which_view[row]]
        for back in range(late.segment_count):
            segment = late.last_segment - back
            shown = activity[segment]
            if excess[shown] <= 0:
                continue
            share = excess[shown] * late_lengths[back] / late_time[shown] * (wait_cost[row] / total_excess)
            earlier_wait = interval_of_call[waits_in[segment]]
            if earlier_wait > row:
                wait_cost[earlier_wait] += share
                continue
            activity_cost[shown] += share
            if earlier_wait >= 0:
                continue  # that wait has had its turn, so the share stays with the activity of waiting
            if len(op) == 0 or op[segment] == HOST_WORK:
                piece_cost[segment] += share
            elif op[segment] >= 0:
                first_op_piece = len(bounds) - 1
                piece_cost[first_op_piece + op[segment]] += share

    def reset_sums(stretch: _Stretch, activity: Array) -> None:
        """Clear only the activities that occurred, which are few among all."""
        for segment in range(stretch.last_segment - stretch.segment_count + 1, stretch.last_segment + 1):
            late_time[activity[segment]] = 0
            excess[activity[segment]] = 0

    for wait_row in range(first, last):
        if wait_cost[wait_row] <= 0:
            continue
        view_activity = activity_by_view[waits.which_view[wait_row]]
        late_side, waiter_side = synchronisation_interval(wait_row)
        total = measure_excess(late_side, waiter_side, view_activity)
        divide_cost(wait_row, late_side, view_activity, total)
        reset_sums(late_side, view_activity)
        reset_sums(waiter_side, view_activity)
