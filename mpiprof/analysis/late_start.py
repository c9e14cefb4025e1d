"""Captures that begin mid-run, where one rank's n-th recorded call is not another's n-th."""

from collections.abc import Callable

import numpy as np

from mpiprof.trace import operations
from mpiprof.trace.arrays import group_count, group_ids, group_max, group_min, latest_before, pick
from mpiprof.trace.events import Role, Transfers
from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array

_FURTHEST_SHIFT = 200  # from where the hosts' own clocks put a call
_LEAST_OVERLAP = 5


def ranks_with(trace: Trace, test: Callable[[str], bool]) -> Array:
    calls = trace.events.calls
    return np.bincount(calls.rank[trace.events.names.map(test)[calls.name]], minlength=trace.size) > 0


def collective_shifts(trace: Trace, parts: Transfers, series: Array) -> Array:
    """What to add to each part's ordinal."""
    shifts = np.zeros(len(parts), np.int64)
    began, ended = ranks_with(trace, operations.is_init), ranks_with(trace, operations.is_finalize)
    if began.all() or len(parts) == 0:
        return shifts
    calls, (_, host) = trace.events.calls, trace.hosts()
    rank, start = calls.rank[parts.posted], calls.start[parts.posted]
    end = calls.end[np.where(parts.done >= 0, parts.done, parts.posted)]
    sequence = group_ids(series, rank)
    reference = None
    for own in np.split(np.argsort(sequence, kind="stable"), np.cumsum(np.bincount(sequence))[:-1]):
        if reference is None or series[reference[0]] != series[own[0]]:
            reference = own
            continue
        pair = [rank[own[0]], rank[reference[0]]]
        if began[pair].all():
            continue
        if ended[pair].all():
            shifts[own] = len(reference) - len(own)
        else:
            times = start[own], end[own], start[reference], end[reference]
            shifts[own] = _best_shift(*times, same_clock=host[pair[0]] == host[pair[1]])
    return shifts


def _best_shift(start: Array, end: Array, other_start: Array, other_end: Array, same_clock: bool) -> int:
    equal = len(start) == len(other_start)
    if equal and same_clock and ((start <= other_end) & (other_start <= end)).all():
        return 0
    # The partner of a call is the last one that was entered before it ended.
    partner = np.searchsorted(other_start, end, side="right") - 1
    inside = (partner >= 0) & (start <= other_end[-1])
    guess = int(np.median((partner - np.arange(len(end)))[inside])) if inside.any() else len(other_start)
    if same_clock:
        return guess

    # Ranks leave a collective together, so the right pairing has a constant difference, whatever the clocks.
    def scatter(shift: int) -> float:
        own = np.arange(max(0, -shift), min(len(end), len(other_end) - shift))[:2000]
        if len(own) < min(max(_LEAST_OVERLAP, len(end) // 4), len(end), len(other_end)):
            return np.inf
        difference = end[own] - other_end[own + shift]
        return float(np.abs(np.diff(difference)).mean()) if len(own) > 1 else 0.0

    nearest_first = sorted(range(guess - _FURTHEST_SHIFT, guess + _FURTHEST_SHIFT), key=lambda s: abs(s - guess))
    best = min([*nearest_first, 0], key=scatter)
    return 0 if equal and scatter(0) <= 2 * scatter(best) else best


def message_shifts(
    trace: Trace, parts: Transfers, channel: Array, ordinal: Array, clocks_aligned: bool
) -> tuple[Array, Array]:
    """What to add to each receive's ordinal, and for which parts that is known."""
    began, ended = ranks_with(trace, operations.is_init), ranks_with(trace, operations.is_finalize)
    if began.all() or len(parts) == 0:
        return np.zeros(len(parts), np.int64), np.ones(len(parts), bool)
    calls, count = trace.events.calls, group_count(channel)
    rank, sends = calls.rank[parts.posted], parts.role == Role.SEND
    sent, taken = (np.bincount(channel[parts.role == role], minlength=count) for role in (Role.SEND, Role.RECEIVE))
    surplus = (sent - taken)[channel]
    from_start, from_end = (seen[rank] & pick(seen, parts.peer, False) for seen in (began, ended))
    by_time = np.zeros(len(parts), np.int64)
    if clocks_aligned:
        # Pair each receive with the latest send that leaves no message arriving before it was sent.
        last_seen = group_max(calls.rank, calls.end, trace.size)
        arrived = pick(calls.end, parts.done)
        tested = np.flatnonzero(~sends & (parts.done >= 0) & (arrived <= pick(last_seen, parts.peer)))
        latest = latest_before(channel[sends], calls.start[parts.posted[sends]], channel[tested], arrived[tested])
        room = pick(ordinal[sends], latest) - ordinal[tested]
        by_time = group_min(channel[tested], room, count, len(parts))[channel]
        by_time = np.where(by_time == len(parts), surplus, by_time)
    shift = np.where(sends | from_start, 0, np.where(from_end, surplus, by_time))
    return shift, from_start | from_end | clocks_aligned | (sent == taken).all()
