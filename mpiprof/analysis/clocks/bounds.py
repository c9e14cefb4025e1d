"""Collect what messages and collectives say about the hosts' clocks.

A *bound* is an entry into a call on one host that must have come before an exit from a call on another:

- A message is sent before its receive ends.
- The root enters a broadcast before any member leaves, and every member enters a reduction before the root leaves.
- Every member enters an N-to-N collective before any member leaves.

`MPI_Init` and `MPI_Finalize` give no bounds, because they need not synchronise the ranks.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.matching.collectives import Batch
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.columnar import parallel, scratch
from mpiprof.columnar.arrays import (
    count_up_to,
    group_argmax,
    group_count,
    group_ids,
    group_max,
    group_min,
    pick,
    stable_order,
    take,
)
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace import operations
from mpiprof.trace.events import Role
from mpiprof.trace.merged import RankChunk, Trace
from mpiprof.trace.operations import Pattern


@dataclass(frozen=True)
class Bounds(Table):
    """In each row, a call was entered on `early_host` before a call was left on `late_host`. Times are nanoseconds."""

    early_host: Array = column(np.int32)
    late_host: Array = column(np.int32)
    at: Array = column(np.int64)  # the time of the entry, counted from the middle of the run
    gap: Array = column(np.float64)  # the exit less the entry, each on its own host's clock
    blocked: Array = column(np.int64, 0)  # how long the late host's call took
    exit_gap: Array = column(np.float64, math.nan)  # in an N-to-N collective: the late host's exit less the early's


class GroupedBounds:
    """Bounds that can be looked up by a group number."""

    def __init__(self, bounds: Bounds, group: Array) -> None:
        self._bounds = bounds
        self._order = stable_order(group).astype(np.int32)
        self._group_starts = np.append(0, np.cumsum(np.bincount(group)))

    def __getitem__(self, group: int) -> Bounds:
        """Return the group's bounds. An unknown group has none."""
        if not 0 <= group < len(self._group_starts) - 1:
            return self._bounds[:0]
        return self._bounds[self._order[self._group_starts[group] : self._group_starts[group + 1]]]


@dataclass(frozen=True)
class _Ends(Table):
    """What the bounds need of some transfers. In a shared merge it is costly to fetch, so that is done once."""

    host: Array = column(np.int32)
    entered: Array = column(np.int64)  # the start of the call that posts the transfer
    is_blocking: Array = column(np.bool_)
    # The start and the end of the call that completes it. The end is -1 if no call does.
    blocked_from: Array = column(np.int64)
    left: Array = column(np.int64)


class BoundFinder:
    """Finds the bounds of a trace whose clocks are not yet aligned."""

    def __init__(self, trace: Trace, matches: Matches, middle: int) -> None:
        self._matches = matches
        self._middle = middle
        self._calls = trace.events.calls
        self._transfers = trace.events.transfers
        self._first_transfers = trace.first_rows["transfers"]
        self._host_of_rank = trace.hosts()[1].astype(np.int32)
        self._patterns = trace.events.names.map(operations.pattern, np.int8)
        self._message_bounds = scratch.stacked(Bounds, trace.each_chunk(self._of_messages))

    def find(self, ahead: Array | None = None) -> Bounds:
        """Return the bounds.

        `ahead` is each host's offset, once that is roughly known. The times in `at` are then on the first host's clock,
        and the bounds of an N-to-N collective are those from the member that entered last.
        """

        def of_messages(rows: slice) -> Bounds:
            return kept(_on_first_clock(self._message_bounds[rows], ahead))

        def of_collectives(batch: Batch) -> Bounds:
            return kept(_on_first_clock(self._of_collectives(batch, ahead), ahead))

        parts = itertools.chain(
            parallel.each_stretch(self._message_bounds.at, of_messages),
            self._matches.collectives.each_batch(of_collectives),
        )
        return scratch.stacked(Bounds, parts)

    def _of_messages(self, chunk: RankChunk) -> Bounds:
        receives = np.flatnonzero(self._transfers.role[chunk.transfers] == Role.RECEIVE) + chunk.transfers.start
        sends = self._matches.partner.take(receives)
        between_hosts = (sends >= 0) & (self._host(sends) != self._host(receives))
        return kept(self._between(self._ends(sends[between_hosts]), self._ends(receives[between_hosts])))

    def _of_collectives(self, batch: Batch, ahead: Array | None) -> Bounds:
        has_data = take(self._transfers.size, batch.rows) != 0  # an empty collective may return at once
        rows = batch.rows[has_data]
        instance = batch.instance[has_data]
        pattern = self._patterns.take(take(self._transfers.operation, rows))
        parts = self._ends(rows)
        bounds = self._of_rooted(rows, parts, instance, pattern)

        is_n_to_n = pattern == Pattern.ALL
        if ahead is None:
            bounds += self._against_lowest_host(parts[is_n_to_n], instance[is_n_to_n])
        else:
            bounds.append(self._from_last_entry(parts[is_n_to_n], instance[is_n_to_n], ahead))
        return Bounds.concat(bounds)

    def _of_rooted(self, rows: Array, parts: _Ends, instance: Array, pattern: Array) -> list[Bounds]:
        """Return the bounds between the root and the other members of broadcasts, reductions and the like."""
        is_rooted = (pattern == Pattern.FROM_ROOT) | (pattern == Pattern.TO_ROOT)
        if not is_rooted.any():
            return []
        roots = np.flatnonzero(is_rooted & (take(self._transfers.peer, rows) == self._rank(rows)))
        root = group_max(instance[roots], roots, group_count(instance)).take(instance)
        from_root = (pattern == Pattern.FROM_ROOT) & (root >= 0)
        to_root = (pattern == Pattern.TO_ROOT) & (root >= 0)
        return [
            self._between(parts[root[from_root]], parts[from_root]),
            self._between(parts[to_root], parts[root[to_root]]),
        ]

    def _against_lowest_host(self, parts: _Ends, instance: Array) -> list[Bounds]:
        """Return bounds in both directions between each host of an N-to-N collective and its lowest host.

        Bounds between all pairs of hosts would grow with the square of their number.
        """
        # A visit is one host's share of one collective. Its last entry and its first exit give the tightest bounds.
        visit = group_ids(instance, parts.host)
        visit_count = group_count(visit)
        earliness = np.where(parts.left < 0, np.iinfo(np.int64).min, -parts.left)  # a part that never ended comes last
        first_out = parts[group_argmax(visit, earliness, visit_count)]
        place_of_last_in = group_argmax(visit, parts.entered, visit_count)
        last_in = parts[place_of_last_in]

        instance_of_visit = instance[place_of_last_in]
        lowest_visit = group_min(instance_of_visit, np.arange(visit_count), group_count(instance), visit_count)
        anchor = lowest_visit[instance_of_visit]
        return [
            self._between(last_in[anchor], first_out, leave_together=True),
            self._between(last_in, first_out[anchor], leave_together=True),
        ]

    def _from_last_entry(self, parts: _Ends, instance: Array, ahead: Array) -> Bounds:
        """Return the bounds from the last entry into each N-to-N collective to the exits of all its members."""
        entered = parts.entered - ahead.take(parts.host).astype(np.int64)
        last_in = group_argmax(instance, entered, group_count(instance))
        return self._between(parts[last_in.take(instance)], parts)

    def _between(self, early: _Ends, late: _Ends, leave_together: bool = False) -> Bounds:
        """Return a bound from the posting of each `early` transfer to the completion of its `late` one.

        Pairs are left out if both are on one host, or if the late one never completed.
        """
        exit_gap = np.array(math.nan)
        if leave_together:
            exit_gap = np.where(early.is_blocking, late.left - early.left, math.nan)
        bounds = Bounds.of(
            early_host=early.host,
            late_host=late.host,
            at=early.entered - self._middle,
            gap=late.left - early.entered,
            blocked=late.left - late.blocked_from,
            exit_gap=exit_gap,
        )
        return bounds[(early.host != late.host) & (late.left >= 0)]

    def _ends(self, rows: Array) -> _Ends:
        """Fetch these rows of the transfers."""
        posted = self._transfers.posted.take(rows)
        done = self._transfers.done.take(rows)
        entered = self._calls.start.take(posted)
        is_blocking = done == posted
        blocked_from = entered if is_blocking.all() else pick(self._calls.start, done)
        return _Ends(self._host(rows), entered, is_blocking, blocked_from, left=pick(self._calls.end, done))

    def _rank(self, rows: Array) -> Array:
        """Return the rank of each of these rows of the transfers."""
        return count_up_to(self._first_transfers, rows) - 1

    def _host(self, rows: Array) -> Array:
        return self._host_of_rank.take(self._rank(rows))


def _on_first_clock(bounds: Bounds, ahead: Array | None) -> Bounds:
    """Return the bounds with `at` on the first host's clock, if the offsets are known."""
    if ahead is None:
        return bounds
    return bounds.but(at=bounds.at - ahead.take(bounds.early_host))
