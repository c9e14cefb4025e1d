"""Split each call's time into waiting for a partner, transfer, and time that finds no partner.

These are Scalasca's wait states. All of them follow from one rule. First list a call's *arrivals*: the entries of other
ranks into the calls that it depends on. The call then waits from its own start until the latest arrival, but no longer
than it lasts. That arrival gives the wait its `State`. So a call that completes many requests has one wait.

What follows the wait is transfer. If a partner is unknown, the rest may be more waiting, and is called *unmatched*.

A non-blocking operation waits in the call that completes it. For NCCL, the call is the kernel on the GPU.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.matching.arrivals import find_collective_arrivals
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.thresholds import waits as thresholds
from mpiprof.analysis.waits.stalled_messages import MessageEnds, find_stalled_messages
from mpiprof.columnar import scratch
from mpiprof.columnar.arrays import group_argmax, rows_in, take
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace import operations
from mpiprof.trace.events import Role, Transfers
from mpiprof.trace.merged import RankChunk, Trace
from mpiprof.trace.operations import Pattern


class State(IntEnum):
    """The kinds of wait state, by who waits for whom."""

    LATE_SENDER = 0  # a receive, for the send
    LATE_RECEIVER = 1  # a send, for the receive; also a wait in a rooted collective that no other state describes
    WAIT_AT_N_TO_N = 2  # every member, for the last
    WAIT_AT_BARRIER = 3
    LATE_BROADCAST = 4  # the other members, for the root
    EARLY_REDUCE = 5  # the root, for the other members
    WAIT_AT_FINALIZE = 6  # every rank, for the last to finish


@dataclass(frozen=True)
class Arrivals(Table):
    """In each row, `call` could not return before `partner`, another rank's call, was entered."""

    call: Array = column(np.int32)
    partner: Array = column(np.int32)
    state: Array = column(np.int8)  # that the call has if it waits for this partner


@dataclass(frozen=True)
class Waits:
    """The wait states of a run. Times are nanoseconds."""

    # For each call:
    wait: Array  # how long it waited, from its start
    partner: Array  # the call that it waited for, or -1
    state: Array  # a `State`, or -1
    unmatched: Array  # what follows the wait cannot be called transfer

    arrivals: Arrivals  # chunk after chunk, but not sorted within a chunk
    meets_all: Array  # for each transfer: see `CollectiveArrivals.meets_all`

    # Transfers that ended before their partners began, which only a wrong clock or a wrong match allows:
    violations: int
    worst_violation: int  # how long before
    mismatches: int  # the violations that are too large for a clock error

    def arrivals_at(self, chunk: RankChunk) -> Arrivals:
        """Return the arrivals at the chunk's calls."""
        return self.arrivals[rows_in(self.arrivals.call, chunk.calls)]


@dataclass(frozen=True)
class _CallWaits(Table):
    """The fields of `Waits` that have a row for each call."""

    wait: Array = column(np.int64)
    partner: Array = column(np.int32)
    state: Array = column(np.int8)
    unmatched: Array = column(np.bool_)


class _TransferArrivals(NamedTuple):
    """The arrivals that some of a chunk's transfers depend on."""

    arrivals: list[Arrivals]
    rows: Array  # of the chunk's transfers
    too_early: Array  # for each of those: how long before its needed partner began it ended. Positive is a violation


def end_finalize_at_last_entry(trace: Trace) -> Trace:
    """Return the trace with every `MPI_Finalize` ending when the last rank enters its own.

    The job lasts until its last rank finalizes, whether or not this MPI library makes the others block. This
    writes into the given trace's column of ends, which would be long to copy.
    """
    if not trace.ranks_with(trace.finalizes).all():
        return trace
    calls = trace.events.calls
    calls.end[trace.finalizes] = calls.start[trace.finalizes].max()
    return replace(trace)  # without what it has cached about its times


def find_waits(trace: Trace, matches: Matches) -> Waits:
    """Return the wait of every call. The trace must be on one clock."""
    finder = _WaitFinder(trace, matches)
    call_waits = scratch.GrowingTable(_CallWaits)
    arrivals = scratch.GrowingTable(Arrivals)
    violations = 0
    mismatches = 0
    worst_violation = 0
    for chunk_waits, chunk_arrivals, too_early in trace.each_chunk(finder.of_chunk):
        call_waits.append(chunk_waits)
        arrivals.append(chunk_arrivals)
        violations += int((too_early > thresholds.MIN_VIOLATION_NS).sum())
        mismatches += int((too_early > thresholds.MIN_MISMATCH_NS).sum())
        worst_violation = max(worst_violation, int(too_early.max(initial=0)))
    return Waits(
        **vars(call_waits.finish()),
        arrivals=arrivals.finish(),
        meets_all=finder.collectives.meets_all,
        violations=violations,
        worst_violation=worst_violation,
        mismatches=mismatches,
    )


class _WaitFinder:
    """Finds the waits of any chunk. Several threads use it at once, so it changes nothing after it is made."""

    def __init__(self, trace: Trace, matches: Matches) -> None:
        self.collectives = find_collective_arrivals(trace, matches.collectives)
        self._trace = trace
        self._matches = matches
        self._calls = trace.events.calls
        self._transfers = trace.events.transfers
        self._needs_partner = ~trace.events.names.map(operations.is_local)
        self._is_barrier = trace.events.names.map(lambda name: operations.stem(name) == "barrier")
        self._last_finalize = -1
        if len(trace.finalizes):
            self._last_finalize = trace.finalizes[np.argmax(self._calls.start[trace.finalizes])]

    def of_chunk(self, chunk: RankChunk) -> tuple[_CallWaits, Arrivals, Array]:
        """Return the waits of the chunk's calls, their arrivals, and the size of each violation."""
        messages = self._of_messages(chunk)
        collectives = self._of_collectives(chunk)
        finalizes = self._trace.finalizes[rows_in(self._trace.finalizes, chunk.calls)]
        at_finalize = Arrivals.of(call=finalizes, partner=self._last_finalize, state=State.WAIT_AT_FINALIZE)
        arrivals = Arrivals.concat([*messages.arrivals, *collectives.arrivals, at_finalize])
        from_other_rank = take(self._calls.rank, arrivals.call) != take(self._calls.rank, arrivals.partner)
        arrivals = arrivals[from_other_rank]

        matched = (self._matches.partner[chunk.transfers] >= 0) | self.collectives.has_all_members[chunk.transfers]
        violations = []
        for _, rows, too_early in (messages, collectives):
            matched[rows[too_early > thresholds.MIN_MISMATCH_NS]] = False
            violations.append(too_early[too_early > 0])

        duration = self._calls[chunk.calls].duration
        unmatched = self._unmatched_calls(chunk, duration, matched, finalizes)
        waits = self._waits_for_latest(chunk, duration, arrivals, unmatched)
        return kept(waits), kept(arrivals), np.concatenate(violations)

    def _waits_for_latest(self, chunk: RankChunk, duration: Array, arrivals: Arrivals, unmatched: Array) -> _CallWaits:
        """Let each of the chunk's calls wait for its latest arrival."""
        call_count = len(duration)
        arrived = self._calls.start.take(arrivals.partner)
        latest = group_argmax(np.subtract(arrivals.call, chunk.calls.start, dtype=np.intp), arrived, call_count)
        rows = np.flatnonzero(latest >= 0)
        latest = latest.take(rows)
        wait = np.minimum(arrived.take(latest) - self._calls.start[chunk.calls].take(rows), duration.take(rows))
        waited = wait > 0
        rows = rows[waited]
        latest = latest[waited]

        waits = _CallWaits(
            wait=np.zeros(call_count, np.int64),
            partner=np.full(call_count, -1, np.int32),
            state=np.full(call_count, -1, np.int8),
            unmatched=unmatched,
        )
        waits.wait[rows] = wait[waited]
        waits.partner[rows] = arrivals.partner.take(latest)
        waits.state[rows] = arrivals.state.take(latest)
        return waits

    def _unmatched_calls(self, chunk: RankChunk, duration: Array, matched: Array, finalizes: Array) -> Array:
        """Return for each of the chunk's calls whether it has an unknown partner. `matched` is for each transfer."""
        # A call that completes no transfer is judged by its name and its length.
        needs_partner = self._needs_partner.take(self._calls.name[chunk.calls])
        unmatched = needs_partner & (duration > thresholds.MIN_UNMATCHED_CALL_NS)

        # Any other call is unmatched if one of its transfers is.
        completing_call = np.subtract(self._transfers.done[chunk.transfers], chunk.calls.start, dtype=np.intp)
        completed = completing_call >= 0
        unmatched[completing_call[completed]] = False
        unmatched[completing_call[completed & ~matched]] = True

        unmatched[finalizes - chunk.calls.start] = len(self._trace.finalizes) < self._trace.expected
        return unmatched

    def _of_messages(self, chunk: RankChunk) -> _TransferArrivals:
        """Return the arrivals of the late senders and late receivers that the chunk's messages could have."""
        calls = self._calls
        transfers = self._transfers[chunk.transfers]
        other_end = self._matches.partner[chunk.transfers]
        rows = np.flatnonzero((other_end >= 0) & (transfers.done >= 0))
        is_send = take(transfers.role, rows) == Role.SEND
        call = transfers.done.take(rows)
        partner = self._transfers.posted.take(other_end.take(rows))
        arrived = calls.start.take(partner)
        too_early = arrived - calls.end.take(call)

        # A send needs its receiver only if it is seen to block until then, since small messages are buffered.
        send_blocked = is_send & (arrived > calls.start.take(call)) & (too_early <= 0)
        receive_has_sender = ~is_send & (too_early <= thresholds.MIN_MISMATCH_NS)
        state = np.where(is_send, np.int8(State.LATE_RECEIVER), np.int8(State.LATE_SENDER))
        arrivals = Arrivals(call, partner, state)[send_blocked | receive_has_sender]
        too_early[is_send] = 0  # a send may well end before its receive begins

        other_ends = MessageEnds(posted=partner, done=self._transfers.done.take(other_end.take(rows)))
        stalled, resumed_in = find_stalled_messages(calls, call, other_ends)
        return _TransferArrivals([arrivals, Arrivals(call[stalled], resumed_in, state[stalled])], rows, too_early)

    def _of_collectives(self, chunk: RankChunk) -> _TransferArrivals:
        """Return the arrivals that the chunk's parts of collectives depend on."""
        calls = self._calls
        transfers = self._transfers[chunk.transfers]
        rows = np.flatnonzero((self._matches.collectives.instance[chunk.transfers] >= 0) & (transfers.done >= 0))
        parts = transfers[rows]
        last_entered, needed = self.collectives.partners(rows + chunk.transfers.start)
        too_early = np.where(needed >= 0, calls.start.take(needed) - calls.end.take(parts.done), 0)
        plausible = too_early <= thresholds.MIN_MISMATCH_NS

        # The last entered call counts only if it kept the part waiting. The needed call always counts, but only once:
        # even where it came early, the replay must know that the part depends on it.
        kept_waiting = calls.start.take(last_entered) > calls.start.take(parts.done)
        needed_is_listed = kept_waiting & (needed == last_entered)
        arrivals = []
        for partner, counts in ((last_entered, kept_waiting), (needed, ~needed_is_listed)):
            candidates = Arrivals.of(call=parts.done, partner=partner, state=self._collective_states(parts, partner))
            arrivals.append(candidates[counts & (partner >= 0) & plausible])
        return _TransferArrivals(arrivals, rows, too_early)

    def _collective_states(self, parts: Transfers, partner: Array) -> Array:
        """Return the `State` that each part has if it waits for its `partner` call."""
        pattern = self.collectives.pattern_of(parts)
        root_unknown = parts.peer < 0
        waiter_is_root = take(self._calls.rank, parts.posted) == parts.peer
        partner_is_root = take(self._calls.rank, partner) == parts.peer
        # The first condition that holds decides.
        conditions = {
            State.WAIT_AT_BARRIER: self._is_barrier[parts.operation],
            State.WAIT_AT_N_TO_N: (pattern == Pattern.ALL) | (pattern == Pattern.LOOSE),
            State.LATE_BROADCAST: (pattern == Pattern.FROM_ROOT) & (partner_is_root | root_unknown),
            State.EARLY_REDUCE: (pattern == Pattern.TO_ROOT) & (waiter_is_root | root_unknown),
        }
        return np.select(list(conditions.values()), list(conditions), default=State.LATE_RECEIVER)
