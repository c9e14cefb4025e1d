"""Charge each wait to its root cause: Scalasca's delay cost.

A wait goes to whatever the late rank spent more time in than the waiter since the two last synchronised.
The share that was the late rank's own waiting passes back to the cause of that.
"""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.compiled import for_rows
from mpiprof.analysis.matching import Matches
from mpiprof.analysis.timeline import GPU, HOST, Timeline
from mpiprof.analysis.waits import Waits
from mpiprof.trace.arrays import latest_before, pick
from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array, Table, column

_MOST_SEGMENTS = 4000  # looked at for one wait, so that ranks which seldom meet do not cost the square
_COLLECTIVES_BACK = 6


@dataclass(frozen=True)
class Delays(Table):
    """A rank waited from `start` until `late` arrived at `end`."""

    call: Array = column(np.int64)
    rank: Array = column(np.int64)
    late: Array = column(np.int64)
    start: Array = column(np.int64)
    end: Array = column(np.int64)
    view: Array = column(np.int64)
    cost: Array = column(np.float64, 0)  # the part that counts: in the window, and not hidden by kernels


@dataclass(frozen=True)
class Blame:
    delays: Delays
    by_piece: Array
    by_activity: Array


def list_delays(trace: Trace, waits: Waits, timeline: Timeline, selected: Array) -> Delays:
    """Latest first, so that a wait has received all its knock-on cost before its turn comes."""
    calls, hidden, span = trace.events.calls, timeline.hidden, timeline.tape.span
    counted = np.zeros(len(calls))
    counted[timeline.host_calls] = waits.wait[timeline.host_calls]
    exposed = timeline.waits_in[-1]
    on_gpu = pick(calls.gpu_op, exposed) >= 0
    counted += np.bincount(exposed[on_gpu], timeline.segments.duration[on_gpu], len(calls))
    call = np.flatnonzero(waits.wait > 0)
    seen = Delays.of(
        call=call,
        rank=calls.rank[call],
        late=calls.rank[waits.partner[call]],
        start=calls.start[call],
        end=calls.start[call] + waits.wait[call],
        view=np.where(calls.gpu_op[call] >= 0, GPU, HOST),
        cost=(counted * selected)[call],
    )
    # These cost nothing themselves, but keep the blame from sticking to their rank.
    unseen = Delays.of(
        call=hidden.call,
        rank=calls.rank[hidden.call],
        late=calls.rank[hidden.partner],
        start=hidden.start % span,
        end=hidden.end % span,
        view=HOST,
    )
    delays = Delays.concat([seen, unseen[waits.wait[unseen.call] == 0]])
    return delays[np.argsort(-delays.end, kind="stable")]


def assign_blame(trace: Trace, matches: Matches, waits: Waits, timeline: Timeline, selected: Array) -> Blame:
    delays = list_delays(trace, waits, timeline, selected)
    delay_of = np.full(len(trace.events.calls) + 1, -1)
    delay_of[delays.call] = np.arange(len(delays))
    since = np.maximum(_last_wait_between(delays, trace.size), _last_common_collective(trace, matches, waits, delays))
    by_piece, by_activity = for_rows(_charge, len(timeline.bounds) + 4 * len(delays))(
        delays.rank * timeline.tape.span, delays.late * timeline.tape.span, np.maximum(since, 0), delays.start,
        delays.end, delays.view, delays.cost.copy(), timeline.bounds, timeline.activity, timeline.piece,
        timeline.waits_in, delay_of, len(timeline.pieces), len(timeline.activities),
    )  # fmt: skip
    return Blame(delays, by_piece, by_activity)


def _last_wait_between(delays: Delays, ranks: int) -> Array:
    """A message for which neither waited is no synchronisation: counting it would blame victims."""
    pair = np.minimum(delays.rank, delays.late) * ranks + np.maximum(delays.rank, delays.late)
    return pick(delays.end, latest_before(pair, delays.end, pair, delays.start))


def _last_common_collective(trace: Trace, matches: Matches, waits: Waits, delays: Delays) -> Array:
    """When the last member arrived in the latest blocking collective that held both ranks."""
    calls, transfers = trace.events.calls, trace.events.transfers
    rows = np.flatnonzero(waits.meets_all & (transfers.done == transfers.posted))
    call, comm = transfers.posted[rows], transfers.comm[rows]
    rank, released = calls.rank[call].astype(np.int64), calls.start[call] + waits.wait[call]
    # Where only the root waits, the others have not synchronised with it.
    usable = np.bincount(matches.instance[rows])[matches.instance[rows]] > 1
    rank, released, comm = rank[usable], released[usable], comm[usable]
    place = latest_before(rank, released, delays.rank, delays.start)
    everyone = np.bincount(trace.member_keys // trace.size)[comm] == trace.size
    if everyone.all():
        return pick(released, place)
    # The rows are in each rank's order, so look back through the waiter's last few, and then for a global one.
    last_global = np.maximum.accumulate(np.where(everyone, np.arange(len(rank)), -1))
    found = []
    for candidate in (pick(last_global, place), *(place - back for back in range(_COLLECTIVES_BACK))):
        shared = (pick(rank, candidate) == delays.rank) & trace.is_member(pick(comm, candidate), delays.late)
        found.append(np.where(shared, pick(released, candidate), -1))
    return np.minimum(np.max(found, axis=0), delays.start)


def _charge(
    waiter: Array, late: Array, since: Array, start: Array, end: Array, view: Array, cost: Array, bounds: Array,
    activity: Array, piece: Array, waits_in: Array, delay_of: Array, pieces: int, activities: int,
) -> tuple[Array, Array]:  # fmt: skip
    by_piece, by_activity = np.zeros(pieces), np.zeros(activities)
    spent, surplus = np.zeros(activities), np.zeros(activities)
    touched = np.empty(2 * _MOST_SEGMENTS + 4, np.int64)
    for delay in range(len(cost)):
        if cost[delay] <= 0:
            continue
        lanes, ends, doing = (late[delay], waiter[delay]), (end[delay], start[delay]), activity[view[delay]]
        lasts = (
            np.searchsorted(bounds, lanes[0] + ends[0]) - 1,
            np.searchsorted(bounds, lanes[1] + ends[1]) - 1,
        )
        begin = since[delay]
        for side in range(2):
            begin = max(begin, bounds[max(lasts[side] - _MOST_SEGMENTS, 0)] - lanes[side])

        count = 0
        for side in range(2):
            segment, low, high = lasts[side], lanes[side] + begin, lanes[side] + ends[side]
            while segment >= 0 and bounds[segment + 1] > low and high > low:
                length = min(bounds[segment + 1], high) - max(bounds[segment], low)
                surplus[doing[segment]] += -length if side else length
                spent[doing[segment]] += 0 if side else length
                touched[count] = doing[segment]
                count, segment = count + 1, segment - 1

        low, high = lanes[0] + begin, lanes[0] + ends[0]
        total = 0.0
        for sweep in range(2):  # first add up the surplus, then share out the cost
            segment = lasts[0]
            while segment >= 0 and bounds[segment + 1] > low:
                length = min(bounds[segment + 1], high) - max(bounds[segment], low)
                share = surplus[doing[segment]] * length / spent[doing[segment]] if length > 0 else 0.0
                if share > 0 and sweep == 0:
                    total += share
                elif share > 0:
                    share *= cost[delay] / total
                    earlier = delay_of[waits_in[view[delay], segment]]
                    if earlier > delay:
                        cost[earlier] += share
                    else:
                        by_activity[doing[segment]] += share
                        if earlier < 0 and piece[view[delay], segment] >= 0:
                            by_piece[piece[view[delay], segment]] += share
                segment -= 1
        for place in range(count):
            spent[touched[place]] = surplus[touched[place]] = 0
    return by_piece, by_activity
