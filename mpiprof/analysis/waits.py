"""Split each call's time into waiting for a partner, transfer, and time that finds no partner."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from mpiprof.analysis.matching import Matches
from mpiprof.trace import operations
from mpiprof.trace.arrays import group_argmax, group_count, latest_before, pick
from mpiprof.trace.events import Role
from mpiprof.trace.merged import Trace
from mpiprof.trace.operations import Pattern
from mpiprof.trace.table import Array, Table, column

_CLOCK_GRAIN_NS = 2_000  # two reports from one host agree this well
_MISMATCH_NS = 500_000  # ended this long before its partner began: it is not the partner
_NO_TIME_TO_WAIT_NS = 10_000  # such as a call on a null request or a null peer


class State(IntEnum):
    LATE_SENDER = 0
    LATE_RECEIVER = 1
    WAIT_AT_N_TO_N = 2
    WAIT_AT_BARRIER = 3
    LATE_BROADCAST = 4
    EARLY_REDUCE = 5
    WAIT_AT_FINALIZE = 6


@dataclass(frozen=True)
class Arrivals(Table):
    """`call` could not return before `partner`, another rank's call, was entered."""

    call: Array = column(np.int64)
    partner: Array = column(np.int64)
    state: Array = column(np.int8)


@dataclass(frozen=True)
class Waits:
    """The first four arrays have a row for each call."""

    wait: Array  # from the call's start
    partner: Array  # the call that it waited for
    state: Array
    unmatched: Array  # True: what follows the wait cannot be called transfer
    arrivals: Arrivals
    meets_all: Array  # for each transfer: it ended only after every member had entered
    violations: int
    worst_violation: int
    mismatches: int


def end_finalize_at_last_entry(trace: Trace) -> Trace:
    """The job lasts until its last rank finalizes, whether or not this library makes the others block."""
    calls = trace.events.calls
    final = trace.events.names.map(operations.is_finalize)[calls.name]
    if len(np.unique(calls.rank[final])) < trace.size:
        return trace
    end = np.where(final, calls.start[final].max(), calls.end)
    return replace(trace, events=replace(trace.events, calls=calls.but(end=end)))


def find_waits(trace: Trace, matches: Matches) -> Waits:
    calls, transfers, names = trace.events.calls, trace.events.transfers, trace.events.names
    messages, early_message = _messages(trace, matches)
    collectives, early_collective, whole, meets_all = _collectives(trace, matches)
    too_early = np.maximum(early_message, early_collective)
    final = np.flatnonzero(names.map(operations.is_finalize)[calls.name])
    last = final[np.argmax(calls.start[final])] if len(final) else -1
    arrivals = Arrivals.concat(
        [messages, collectives, Arrivals.of(call=final, partner=last, state=State.WAIT_AT_FINALIZE)]
    )
    arrivals = arrivals[calls.rank[arrivals.call] != calls.rank[arrivals.partner]]

    latest = group_argmax(arrivals.call, calls.start[arrivals.partner], len(calls))
    partner = pick(arrivals.partner, latest)
    wait = np.clip(pick(calls.start, partner, 0) - calls.start, 0, calls.duration)

    completes = transfers.done >= 0
    matched = ((matches.partner >= 0) | whole) & (too_early <= _MISMATCH_NS)
    unmatched = ~names.map(operations.is_local)[calls.name] & (calls.duration > _NO_TIME_TO_WAIT_NS)
    unmatched[transfers.done[completes]] = False
    unmatched[transfers.done[completes & ~matched]] = True
    unmatched[final] = len(final) < trace.expected
    return Waits(
        wait=wait,
        partner=np.where(wait > 0, partner, -1),
        state=np.where(wait > 0, pick(arrivals.state, latest), -1),
        unmatched=unmatched,
        arrivals=arrivals,
        meets_all=meets_all,
        violations=int((too_early > _CLOCK_GRAIN_NS).sum()),
        worst_violation=int(too_early.max(initial=0)),
        mismatches=int((too_early > _MISMATCH_NS).sum()),
    )


def _messages(trace: Trace, matches: Matches) -> tuple[Arrivals, Array]:
    """The arrivals, and for each transfer how long before its send it ended, which only an error allows."""
    calls, transfers = trace.events.calls, trace.events.transfers
    rows = np.flatnonzero((matches.partner >= 0) & (transfers.done >= 0))
    call, other = transfers.done[rows], transfers.posted[matches.partner[rows]]
    sends, early = transfers.role[rows] == Role.SEND, calls.start[other] - calls.end[call]
    too_early = np.zeros(len(transfers), np.int64)
    too_early[rows[~sends]] = early[~sends]
    # A send needs its receiver only if it is seen to block until then: small ones are buffered.
    binding = np.where(sends, (early <= 0) & (calls.start[other] > calls.start[call]), early <= _MISMATCH_NS)
    state = np.where(sends, State.LATE_RECEIVER, State.LATE_SENDER)
    return Arrivals.of(call=call, partner=other, state=state)[binding], too_early


def _collectives(trace: Trace, matches: Matches) -> tuple[Arrivals, Array, Array, Array]:
    """The arrivals, and for each transfer: how early it ended, if all members were found, and if it met them all."""
    calls, transfers, names = trace.events.calls, trace.events.transfers, trace.events.names
    rows = np.flatnonzero(matches.instance >= 0)
    parts, instance = transfers[rows], matches.instance[rows]
    count, ended = group_count(instance), parts.done >= 0
    pattern = np.where(parts.size == 0, Pattern.LOOSE, names.map(operations.pattern, np.int8)[parts.operation])
    left, is_root = pick(calls.end, parts.done), parts.peer == calls.rank[parts.posted]
    last = parts.posted[group_argmax(instance, calls.start[parts.posted], count)[instance]]
    root = np.full(count, -1)
    root[instance[is_root]] = parts.posted[is_root]
    root = root[instance]

    needs_all = (pattern == Pattern.ALL) | ((pattern == Pattern.TO_ROOT) & is_root)
    needed = np.where(needs_all, last, np.where(pattern == Pattern.FROM_ROOT, root, -1))
    early = np.where(ended & (needed >= 0), calls.start[needed] - left, 0)
    # MPI often progresses only inside calls, so a member also arrives when it enters its completing call.
    # And a rank can be held up by any member through the library's tree. So: the last entry before our exit.
    later = ended & (parts.done != parts.posted)
    entries, of_entry = (
        np.concatenate([parts.posted, parts.done[later]]),
        np.concatenate([instance, instance[later]]),
    )
    seen = entries[group_argmax(of_entry, calls.start[entries], count)[instance]]
    ahead = np.flatnonzero(ended & (calls.start[seen] > left))
    if len(ahead):
        seen[ahead] = pick(entries, latest_before(of_entry, calls.start[entries], instance[ahead], left[ahead]))

    def arrivals(partner: Array, wanted: Array) -> Arrivals:
        barrier = names.map(lambda name: operations.stem(name) == "barrier")[parts.operation]
        from_root = calls.rank[partner] == parts.peer
        state = np.select(
            [barrier, pattern <= Pattern.ALL, (pattern == Pattern.FROM_ROOT) & (from_root | (parts.peer < 0)),
             (pattern == Pattern.TO_ROOT) & (is_root | (parts.peer < 0))],
            [State.WAIT_AT_BARRIER, State.WAIT_AT_N_TO_N, State.LATE_BROADCAST, State.EARLY_REDUCE],
            State.LATE_RECEIVER,
        )  # fmt: skip
        return Arrivals.of(call=parts.done, partner=partner, state=state)[
            wanted & ended & (partner >= 0) & (early <= _MISMATCH_NS)
        ]

    observed = arrivals(seen, calls.start[seen] > calls.start[parts.done])
    certain = arrivals(needed, (needed != seen) | (calls.start[seen] <= calls.start[parts.done]))
    too_early, whole, meets_all = np.zeros(len(transfers), np.int64), *np.zeros((2, len(transfers)), bool)
    too_early[rows] = early
    whole[rows] = np.bincount(instance)[instance] == trace.comm_sizes[parts.comm]
    meets_all[rows] = ended & (calls.start[last] <= left) & (needs_all | (pattern == Pattern.LOOSE))
    return Arrivals.concat([observed, certain]), too_early, whole, meets_all
