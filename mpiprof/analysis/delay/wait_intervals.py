"""List every wait, with the rank that it waited for and when the two ranks last synchronised.

Scalasca calls the time since that last synchronisation point the *synchronisation interval*. The two ranks were level
at its start, so whatever made one of them late lies inside it. Two ranks synchronise

- when one of them stops waiting for the other, or
- when both are released from a blocking collective that the waiting rank could not leave before all had entered.

A message for which neither rank waited is no synchronisation. Its sender may have been behind already, so counting the
message would hide the real delay and blame victims.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.thresholds import delay as thresholds
from mpiprof.analysis.timeline.activities import GPU, HOST, Timeline
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar import scratch, shares
from mpiprof.columnar.arrays import group_count, group_ids, latest_before, pick, rows_in, take
from mpiprof.columnar.compiled import for_elements
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.merged import RankChunk, Trace


@dataclass(frozen=True)
class WaitIntervals(Table):
    """In each row, `rank` waited from `start` until the rank `late` arrived at `end`.

    Times are nanoseconds, and not on the flat axis.
    """

    call: Array = column(np.int32)  # the call that waited
    rank: Array = column(np.int32)
    late: Array = column(np.int32)
    since: Array = column(np.int64)  # when the two ranks last synchronised, or 0 if they never did
    start: Array = column(np.int64)
    end: Array = column(np.int64)
    view: Array = column(np.int8)  # the view in which to look for the cause: HOST for MPI, and GPU for NCCL
    cost: Array = column(np.float64, 0)  # the part of the wait that counts: in the window, and not hidden by kernels


def list_wait_intervals(
    trace: Trace, matches: Matches, waits: Waits, timeline: Timeline, selected: Array
) -> WaitIntervals:
    """Return all waits, the one that ends last first. `selected` says for each call whether it is in the window."""
    collectives = _SynchronisingCollectives(trace, matches, waits)

    def intervals_of(chunk: RankChunk) -> tuple[WaitIntervals, WaitIntervals]:
        traced = _traced_waits(trace, waits, timeline, selected, chunk)
        hidden = _hidden_waits(trace, waits, timeline, chunk)
        since = collectives.last_shared(chunk, WaitIntervals.concat([traced, hidden]))
        return kept(traced.but(since=since[: len(traced)])), hidden.but(since=since[len(traced) :])

    # All hidden waits come after all traced ones, so that the order of ties does not depend on the chunks.
    growing = scratch.GrowingTable(WaitIntervals)
    hidden_parts = []
    for traced, hidden in trace.each_chunk(intervals_of):
        growing.append(traced)
        hidden_parts.append(hidden)
    growing.append(WaitIntervals.concat(hidden_parts))

    intervals = _latest_first(growing.finish())
    _count_waits_as_synchronisation(intervals)
    return intervals


def _traced_waits(trace: Trace, waits: Waits, timeline: Timeline, selected: Array, chunk: RankChunk) -> WaitIntervals:
    """Return the waits inside the chunk's calls, without `since`."""
    calls = trace.events.calls
    wait = waits.wait[chunk.calls]
    rows = np.flatnonzero(wait > 0)
    call = rows + chunk.calls.start
    start = calls.start.take(call)
    return WaitIntervals.of(
        call=call,
        rank=take(calls.rank, call),
        late=take(calls.rank, waits.partner.take(call)),
        start=start,
        end=start + wait.take(rows),
        view=np.where(take(calls.gpu_op, call) >= 0, GPU, HOST),
        cost=_exposed_waiting(trace, waits, timeline, chunk).take(rows) * selected.take(call),
    )


def _exposed_waiting(trace: Trace, waits: Waits, timeline: Timeline, chunk: RankChunk) -> Array:
    """Return for each of the chunk's calls how much of its wait held the rank up.

    That is the whole wait of a host call, and none of a helper thread's background call. For a NCCL kernel it is the
    part that the GPU's view shows, where no other GPU work hides it.
    """
    wait = waits.wait[chunk.calls]
    host_calls = timeline.host_calls_of(chunk) - chunk.calls.start
    if len(host_calls) == len(wait):
        return wait
    exposed = np.zeros(len(wait))
    exposed[host_calls] = wait[host_calls]

    segments = timeline.segments_of(chunk)
    shown = timeline.views[GPU][segments]
    waiting_call = np.where(shown.activity == timeline.wait_activity, shown.waits_in, -1)
    in_nccl = pick(trace.events.calls.gpu_op, waiting_call) >= 0
    duration = np.diff(timeline.bounds[segments.start : segments.stop + 1])
    exposed += np.bincount(waiting_call[in_nccl] - chunk.calls.start, duration[in_nccl], len(wait))
    return exposed


def _hidden_waits(trace: Trace, waits: Waits, timeline: Timeline, chunk: RankChunk) -> WaitIntervals:
    """Return the chunk's suspected waits in untraced probes and polls, without `since`.

    They cost nothing themselves. They pass on the cost of later waits, which would otherwise stick to their rank.
    """
    rank_of_call = trace.events.calls.rank
    hidden = timeline.hidden[rows_in(timeline.hidden.start, timeline.axis.of_chunk(chunk))]
    hidden = hidden[waits.wait[hidden.call] == 0]  # a call can have only one interval
    return WaitIntervals.of(
        call=hidden.call,
        rank=rank_of_call[hidden.call],
        late=rank_of_call[hidden.partner],
        start=hidden.start % timeline.axis.span,
        end=hidden.end % timeline.axis.span,
        view=np.full(len(hidden), HOST),
        cost=np.zeros(len(hidden)),
    )


def _latest_first(intervals: WaitIntervals) -> WaitIntervals:
    return shares.in_order(intervals, shares.sorted_rows(intervals.end, descending=True))


class _PairWaits(NamedTuple):
    """What the loop needs of each wait interval."""

    pair: Array  # a number for the two ranks, whichever of them waits
    start: Array
    end: Array
    since: Array


def _count_waits_as_synchronisation(intervals: WaitIntervals) -> None:
    """Move each `since` forward, in place, to the end of the previous wait between the same two ranks."""
    share_count = shares.count()

    def share_of_pair(rows: slice) -> Array:
        return (intervals.rank[rows] + intervals.late[rows]) // 2 % share_count

    def advance(rows: Array | slice) -> None:
        rank = intervals.rank[rows]
        late = intervals.late[rows]
        pair = group_ids(np.minimum(rank, late), np.maximum(rank, late))
        waits = _PairWaits(pair, intervals.start[rows], intervals.end[rows], intervals.since[rows])
        for_elements(_advance_since, 2 * len(pair))(waits, group_count(pair))
        intervals.since[rows] = waits.since

    for _ in shares.each_share(advance, len(intervals), share_of_pair):
        pass


def _advance_since(waits: _PairWaits, pair_count: int) -> None:
    """Go through the waits from the earliest, and keep a linked list of each pair's waits."""
    latest_of_pair = np.full(pair_count, -1, np.int32)
    previous_of_wait = np.empty(len(waits.pair), np.int32)
    for row in range(len(waits.pair) - 1, -1, -1):
        previous = latest_of_pair[waits.pair[row]]
        previous_of_wait[row] = previous
        latest_of_pair[waits.pair[row]] = row
        # A wait that overlaps this one, on another thread or on the GPU, is no synchronisation before it.
        while previous >= 0 and waits.end[previous] > waits.start[row]:
            previous = previous_of_wait[previous]
        previous_end = waits.end[previous] if previous >= 0 else 0
        waits.since[row] = max(waits.since[row], previous_end)


class _SynchronisingCollectives:
    """The parts of blocking collectives in which ranks synchronised."""

    def __init__(self, trace: Trace, matches: Matches, waits: Waits) -> None:
        self._trace = trace
        self._waits = waits
        transfers = trace.events.transfers
        instance = matches.collectives.instance
        # A communicator is global if it holds every rank that has a report.
        is_global = self._is_global = np.bincount(trace.member_keys // trace.size) == trace.size

        def blocked_for_all(chunk: RankChunk) -> Array:
            is_blocking = transfers.done[chunk.transfers] == transfers.posted[chunk.transfers]
            return np.flatnonzero(waits.meets_all[chunk.transfers] & is_blocking) + chunk.transfers.start

        def count_blocked(chunk: RankChunk) -> tuple[Array, Array]:
            return np.unique(instance.take(blocked_for_all(chunk)), return_counts=True)

        blocked_members = np.zeros(matches.collectives.count, np.int32)
        for instances, counts in trace.each_chunk(count_blocked):
            blocked_members[instances] += counts

        def synchronised(chunk: RankChunk) -> tuple[Array, bool]:
            rows = blocked_for_all(chunk)
            # Where only one member waits for all, as the root of a reduction does, the others have not synchronised.
            rows = rows[blocked_members.take(instance.take(rows)) > 1]
            return kept(rows.astype(np.int32)), is_global.take(take(transfers.comm, rows)).all()

        rows, are_global = zip(*trace.each_chunk(synchronised), strict=True)
        self._rows = scratch.joined(rows, np.int32)  # of the transfers, sorted
        self._all_global = all(are_global)

    def last_shared(self, chunk: RankChunk, intervals: WaitIntervals) -> Array:
        """Return for each of the chunk's waits when its rank was last released from a collective with the late rank.

        A rank is released when it stops waiting for the last member. The time is -1 if there is no such collective.
        """
        calls = self._trace.events.calls
        transfers = self._trace.events.transfers
        rows = self._rows[rows_in(self._rows, chunk.transfers)]
        call = transfers.posted.take(rows)
        rank = take(calls.rank, call)
        released = calls.start.take(call) + self._waits.wait.take(call)
        latest = latest_before(rank, released, intervals.rank, intervals.start)
        if self._all_global:
            return pick(released, latest)

        comm = take(transfers.comm, rows)

        def released_if_shared(place: Array) -> Array:
            of_waiter = pick(rank, place) == intervals.rank
            holds_late_rank = self._trace.is_member(pick(comm, place), intervals.late)
            return np.where(of_waiter & holds_late_rank, pick(released, place), -1)

        # The rows are in each rank's order. Try the waiter's last global collective, and its last few of any kind.
        last_global = np.maximum.accumulate(np.where(self._is_global[comm], np.arange(len(rows)), -1))
        since = released_if_shared(pick(last_global, latest))
        for back in range(thresholds.MAX_COLLECTIVES_SEARCHED):
            since = np.maximum(since, released_if_shared(np.maximum(latest - back, -1)))
        return np.minimum(since, intervals.start)
