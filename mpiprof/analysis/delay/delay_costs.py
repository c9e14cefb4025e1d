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

import functools
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.delay.charging import Costs, WaitColumns, charge_waits
from mpiprof.analysis.delay.shown_segments import SlabTimeline, excerpts_of_views
from mpiprof.analysis.delay.wait_intervals import WaitIntervals, list_wait_intervals
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.thresholds import delay as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar import parallel, scratch, shares
from mpiprof.columnar.arrays import count_up_to, group_max, group_min, pick, rows_in
from mpiprof.columnar.compiled import for_elements
from mpiprof.columnar.excerpts import Rows, Runs
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.shared.spread_array import is_spread
from mpiprof.columnar.table import Array, Table, column, is_constant
from mpiprof.trace.merged import Trace


@dataclass(frozen=True)
class BlamedPieces(Table):
    """The pieces of work that have caused any waiting, which are few among all."""

    number: Array = column(np.int64)  # sorted, and as for `Timeline.pieces`
    cost: Array = column(np.float64)

    def among(self, numbers: slice) -> "BlamedPieces":
        """Return the blamed pieces in a range of numbers."""
        return self[rows_in(self.number, numbers)]

    def cost_of(self, numbers: Array) -> Array:
        """Return the cost of each piece with these sorted numbers, be it blamed or not."""
        if len(numbers) == 0:
            return np.zeros(0)
        near = self.among(slice(numbers[0], numbers[-1] + 1))
        row = count_up_to(near.number, numbers) - 1
        return pick(near.cost, row, 0) * (pick(near.number, row) == numbers)


@dataclass(frozen=True)
class DelayCosts:
    """The waiting that each piece of work and each activity caused, in nanoseconds summed over the waiting ranks."""

    intervals: WaitIntervals
    interval_of_call: Array  # each call's row in `intervals`, or -1
    blamed: BlamedPieces
    by_activity: Array
    total: float  # of the intervals' own costs


def assign_blame(trace: Trace, matches: Matches, waits: Waits, timeline: Timeline, selected: Array) -> DelayCosts:
    """Return the delay costs of the waits in the `selected` calls."""
    intervals = list_wait_intervals(trace, matches, waits, timeline, selected)
    interval_of_call = shares.filled(len(trace.events.calls), -1, np.int32)

    def note_rows(rows: slice) -> None:
        interval_of_call[intervals.call[rows]] = np.arange(rows.start, rows.stop, dtype=np.int32)

    parallel.for_each(note_rows, parallel.stretches(len(intervals)))
    total = sum(parallel.each_stretch(intervals.cost, lambda rows: float(intervals.cost[rows].sum())), 0.0)

    rank_count = trace.size
    slabs = shares.Stations(
        lambda rows: _Slab(rows, intervals, interval_of_call, timeline, rank_count),
        shares.equal_shares(len(intervals)) if len(intervals) else [],
    )
    blamed, by_activity = _charge_in_turn(slabs, shares.copied(intervals.cost), len(timeline.activities))
    return DelayCosts(intervals, interval_of_call, blamed, by_activity, total)


class _RunningSums(NamedTuple):
    """The costs that one slab hands on to the next."""

    open_pieces: BlamedPieces  # which a slab that is still to come may add to. They are not sorted
    by_activity: Array


def _charge_in_turn(slabs: "shares.Stations[_Slab]", by_wait: Array, activity_count: int) -> tuple[BlamedPieces, Array]:
    """Return the costs by piece and by activity."""
    pieces_of_slab = slabs.each(lambda slab: slab.charged_pieces)
    sums = _RunningSums(BlamedPieces.of(), np.zeros(activity_count))
    parts = []
    for slab in range(len(slabs)):
        still_to_come = functools.reduce(operator.or_, pieces_of_slab[slab + 1 :], Runs.of(0, 0))
        settled, sums = slabs.call(slab, _Slab.charge, by_wait, sums, still_to_come)
        parts.append(settled)
    if len(parts) == 1:
        return parts[0], sums.by_activity
    blamed = scratch.stacked(BlamedPieces, parts)
    return shares.in_order(blamed, shares.sorted_rows(blamed.number)), sums.by_activity


class _Slab:
    """Some neighbouring rows of the wait intervals, with all that it takes to charge them."""

    def __init__(
        self, rows: slice, intervals: WaitIntervals, interval_of_call: Array, timeline: Timeline, rank_count: int
    ) -> None:
        self._rows = rows
        self._piece_count = timeline.piece_count
        # In rows: a wait takes about as long as a few segments.
        self._work = len(timeline.bounds) + 4 * len(intervals)
        own_rows = Runs.of(rows.start, rows.stop)
        self._waits = WaitColumns(
            waiter=own_rows.excerpt_of(intervals.rank),
            late=own_rows.excerpt_of(intervals.late),
            since=own_rows.excerpt_of(intervals.since),
            start=own_rows.excerpt_of(intervals.start),
            end=own_rows.excerpt_of(intervals.end),
            which_view=own_rows.excerpt_of(intervals.view),
        )
        first_segments, self._last_segments = self._compared_segments(timeline, rank_count)
        segments = Runs(first_segments, self._last_segments + 1) if is_spread(timeline.bounds) else Rows()
        self._timeline = SlabTimeline.of(timeline, interval_of_call, segments)
        self._charged_waits = own_rows | self._timeline.intervals
        self.charged_pieces = segments

        host, gpu = timeline.views
        if is_constant(host.op) and is_constant(gpu.op):
            # numba would compile the loop a second time for constant columns, which are arrays of another type.
            self._op = (np.zeros(0, np.int32), np.zeros(0, np.int32))
        else:
            self._op = excerpts_of_views(segments, host.op, gpu.op)
            for op in self._op:
                self.charged_pieces |= segments.pointed_to_by(op, offset=len(timeline.segments))

    def _compared_segments(self, timeline: Timeline, rank_count: int) -> tuple[Array, Array]:
        """Return for each rank the first and the last segment that the loop may look at."""
        ranks = np.arange(rank_count)
        span = timeline.axis.span

        def segments_before(times: Array) -> Array:
            return np.searchsorted(timeline.bounds, timeline.axis.at(ranks, times)) - 1

        if not is_spread(timeline.bounds):
            return segments_before(np.ones(rank_count, np.int64)), segments_before(np.full(rank_count, span))
        waits = WaitColumns(*(values[self._rows] for values in self._waits))
        # Each wait has two sides, and each side goes back from its end to `since`, or as far as the limit allows.
        rank = np.append(waits.late, waits.waiter)
        end = np.append(waits.end, waits.start)
        earliest_since = group_min(rank, np.tile(waits.since, 2), rank_count, span)
        earliest_end = segments_before(group_min(rank, end, rank_count, span))
        first = np.clip(segments_before(earliest_since), earliest_end - thresholds.MAX_SEGMENTS_COMPARED, earliest_end)
        return np.maximum(first - 1, 0), segments_before(group_max(rank, end, rank_count, 0))

    def charge(self, by_wait: Array, sums: _RunningSums, still_to_come: Rows) -> tuple[BlamedPieces, _RunningSums]:
        """Charge this slab's waits, after all later ones. Return the pieces whose costs are now final, and the sums."""
        # Slicing fetches what was long enough to be lent.
        open_pieces = sums.open_pieces[:]
        costs = Costs(
            by_wait=self._charged_waits.excerpt_of(by_wait),
            by_piece=self.charged_pieces.stored_zeros(self._piece_count, float),
            by_activity=sums.by_activity[:],
        )
        is_own = self.charged_pieces.holds(open_pieces.number)
        costs.by_piece[open_pieces.number[is_own]] = open_pieces.cost[is_own]

        charge = for_elements(charge_waits, self._work)
        columns = (self._waits, self._timeline.shown, self._op, self._last_segments)
        for rows in parallel.stretches(self._rows.stop, self._rows.start):
            parallel.between_chunks()
            charge(rows.start, rows.stop, *columns, costs, thresholds.MAX_SEGMENTS_COMPARED)
        self._charged_waits.write_back(costs.by_wait, by_wait)

        settled = scratch.GrowingTable(BlamedPieces)
        still_open = [open_pieces[~is_own]]
        for numbers in self.charged_pieces.rows_not_zero(costs.by_piece):
            blamed = BlamedPieces(numbers, costs.by_piece.take(numbers))
            is_open = still_to_come.holds(numbers)
            settled.append(blamed[~is_open])
            still_open.append(blamed[is_open])
        return kept(settled.finish(), is_stored=True), _RunningSums(BlamedPieces.concat(still_open), costs.by_activity)
