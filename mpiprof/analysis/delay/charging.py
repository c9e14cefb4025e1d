"""The loop that charges waits to their causes. `delay_costs` explains the method."""

from typing import NamedTuple

import numpy as np

from mpiprof.analysis.delay.shown_segments import ShownSegments
from mpiprof.analysis.timeline.activities import HOST_WORK
from mpiprof.columnar.table import Array


class WaitColumns(NamedTuple):
    """The columns of `WaitIntervals` that the loop reads."""

    waiter: Array
    late: Array
    since: Array
    start: Array
    end: Array
    which_view: Array  # numba would take a field named `view` for the array method


class Costs(NamedTuple):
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


def charge_waits(
    first: int,
    last: int,
    waits: WaitColumns,
    timeline: ShownSegments,
    op_by_view: tuple[Array, Array],
    cursors: Array,
    costs: Costs,
    max_segments: int,
) -> None:
    """Charge the waits in the rows from `first` to before `last` to the late ranks' excess.

    `op_by_view` has `View.op` of both views, or two empty arrays if every segment shows the host's work. `cursors` has
    for each rank the segment at which the last search ended, and is moved on.

    The steps are inner functions because numba compiles those with the loop, but cannot call other Python functions.
    """
    # numba counts a reference each time it takes an array out of a tuple, so do that once for the busy arrays.
    span, wait_activity, bounds, activity_by_view, waits_in_by_view, interval_of_call = timeline
    wait_cost, piece_cost, activity_cost = costs

    # For each activity, in the interval at hand: the late rank's time, and that time less the waiting rank's.
    late_time = np.zeros(len(activity_cost))
    excess = np.zeros(len(activity_cost))
    # For each of the late rank's segments, the latest first: its length, and its part of its activity's excess.
    late_lengths = np.empty(max_segments + 1, np.int64)
    late_excess = np.empty(max_segments + 1)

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
        """Fill `late_time`, `excess`, `late_lengths` and `late_excess`, and return the sum of the positive excess."""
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
            part = excess[shown] * late_lengths[back] / late_time[shown] if excess[shown] > 0 else 0.0
            late_excess[back] = part
            total += part
        return total

    def divide_cost(row: int, late: _Stretch, activity: Array, total_excess: float) -> None:
        """Give each of the late rank's segments its share of the wait's cost."""
        waits_in = waits_in_by_view[waits.which_view[row]]
        op = op_by_view[waits.which_view[row]]
        for back in range(late.segment_count):
            if late_excess[back] == 0:
                continue
            segment = late.last_segment - back
            share = late_excess[back] * (wait_cost[row] / total_excess)
            earlier_wait = interval_of_call[waits_in[segment]] if activity[segment] == wait_activity else -1
            if earlier_wait > row:
                wait_cost[earlier_wait] += share
                continue
            activity_cost[activity[segment]] += share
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
