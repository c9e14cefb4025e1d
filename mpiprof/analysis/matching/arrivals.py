"""Find whom each member of a collective had to wait for.

A *part* is one member's transfer in one instance of a collective. Each part has up to two partners:

- The *needed* call is the one without which the part cannot end, by the operation's meaning. That is the last member's
  entry for an N-to-N operation and for the root of a reduction, and the root's entry for a broadcast.
- The *last entered* call is the last that any member entered before the part ended. It matters because the library's
  tree lets any member hold up any other.

MPI often progresses only inside calls. So a member of a non-blocking collective counts as entering twice: when it posts
the collective, and when it enters the call that completes the collective.
"""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.matching.collectives import Batch, Collectives
from mpiprof.columnar import shares
from mpiprof.columnar.arrays import group_argmax, latest_before, pick, take
from mpiprof.columnar.table import Array
from mpiprof.trace import operations
from mpiprof.trace.events import Role, Transfers
from mpiprof.trace.merged import Trace
from mpiprof.trace.operations import Pattern


@dataclass(frozen=True)
class CollectiveArrivals:
    """The partners of all parts of collectives."""

    # For each name:
    patterns: Array
    progresses_alone: Array
    rows: Array  # sorted: the transfers that are parts of collectives
    # For each of those parts, a row of the calls or -1:
    last_entered: Array
    needed: Array
    # For each transfer of the trace:
    has_all_members: Array  # every member of the communicator has a part in the instance
    meets_all: Array  # it can depend on all members, and ended only after every member had entered

    def pattern_of(self, parts: Transfers) -> Array:
        """Return each part's `Pattern`. An empty collective may return at once, so it is LOOSE."""
        return np.where(parts.size == 0, np.int8(Pattern.LOOSE), take(self.patterns, parts.operation))

    def partners(self, rows: Array) -> tuple[Array, Array]:
        """Return the last entered call and the needed call of the parts in these sorted rows of the transfers."""
        if len(rows) == 0:
            return self.last_entered[:0], self.needed[:0]
        # Narrow the search first, or NumPy converts the whole of `self.rows` to the type of `rows`.
        first, last = np.searchsorted(self.rows, rows[[0, -1]].astype(np.int32))
        places = first + np.searchsorted(self.rows[first : last + 1], rows)
        return self.last_entered.take(places), self.needed.take(places)


def find_collective_arrivals(trace: Trace, collectives: Collectives) -> CollectiveArrivals:
    """Return the partners of every part of a collective."""
    part_count = len(collectives.rows)
    transfer_count = len(trace.events.transfers)
    arrivals = CollectiveArrivals(
        patterns=trace.events.names.map(operations.pattern, np.int8),
        progresses_alone=trace.events.names.map(operations.progresses_alone),
        rows=collectives.rows,
        last_entered=shares.filled(part_count, -1, np.int32),
        needed=shares.filled(part_count, -1, np.int32),
        has_all_members=shares.filled(transfer_count, False, bool),
        meets_all=shares.filled(transfer_count, False, bool),
    )

    def fill_in(batch: Batch) -> None:
        # No two batches share a row, so they can write at the same time.
        partners = _BatchPartners(trace, arrivals, batch)
        arrivals.last_entered[batch.places] = partners.last_entered_calls()
        arrivals.needed[batch.places] = partners.needed_calls()
        arrivals.has_all_members[batch.rows] = partners.has_all_members()
        arrivals.meets_all[batch.rows] = partners.meets_all()

    for _ in collectives.each_batch(fill_in):
        pass
    return arrivals


class _BatchPartners:
    """The partners within one batch. Each method returns an array with a row for each part."""

    def __init__(self, trace: Trace, arrivals: CollectiveArrivals, batch: Batch) -> None:
        self._trace = trace
        calls = trace.events.calls
        wanted = ("posted", "done", "operation", "comm", "peer", "size")
        columns = {name: take(getattr(trace.events.transfers, name), batch.rows) for name in wanted}
        self._parts = parts = Transfers.of(role=Role.COLLECTIVE, **columns)
        self._instance = batch.instance
        self._instance_count = batch.instance_count

        self._completed = parts.done >= 0
        self._entered = calls.start.take(parts.posted)
        self._left = pick(calls.end, parts.done)
        self._last_member = self._latest_of_instance(self._instance, self._entered)

        self._pattern = arrivals.pattern_of(parts)
        self._progresses_alone = take(arrivals.progresses_alone, parts.operation)
        self._is_root = parts.peer == take(calls.rank, parts.posted)
        self._needs_all = (self._pattern == Pattern.ALL) | ((self._pattern == Pattern.TO_ROOT) & self._is_root)

    def _latest_of_instance(self, instance: Array, times: Array) -> Array:
        """Return for each part the row of the latest of these times that belongs to the part's instance."""
        return group_argmax(instance, times, self._instance_count).take(self._instance)

    def needed_calls(self) -> Array:
        posted = self._parts.posted
        root_call = np.full(self._instance_count, -1)
        root_call[self._instance[self._is_root]] = posted[self._is_root]
        needed_root = np.where(self._pattern == Pattern.FROM_ROOT, root_call.take(self._instance), -1)
        return np.where(self._needs_all, posted.take(self._last_member), needed_root)

    def has_all_members(self) -> Array:
        return np.bincount(self._instance).take(self._instance) == take(self._trace.comm_sizes, self._parts.comm)

    def meets_all(self) -> Array:
        outlasts_last_entry = self._completed & (self._entered.take(self._last_member) <= self._left)
        return outlasts_last_entry & (self._needs_all | (self._pattern == Pattern.LOOSE))

    def last_entered_calls(self) -> Array:
        parts = self._parts
        entry_call = parts.posted
        entry_instance = self._instance
        entry_time = self._entered
        last_entry = self._last_member.copy()
        non_blocking = self._completed & (parts.done != parts.posted) & ~self._progresses_alone
        if non_blocking.any():
            entry_call = np.append(entry_call, parts.done[non_blocking])
            entry_instance = np.append(entry_instance, self._instance[non_blocking])
            entry_time = self._trace.events.calls.start.take(entry_call)
            last_entry = self._latest_of_instance(entry_instance, entry_time)

        # Most parts end after the very last entry. Only the others need a search.
        left_early = np.flatnonzero(self._completed & (entry_time.take(last_entry) > self._left))
        last_entry[left_early] = latest_before(
            entry_instance, entry_time, self._instance[left_early], self._left[left_early]
        )
        return pick(entry_call, last_entry)
