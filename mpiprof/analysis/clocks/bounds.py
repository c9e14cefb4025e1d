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
from mpiprof.columnar.arrays import group_argmax, group_count, group_ids, group_max, group_min, pick, stable_order, take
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


class BoundFinder:
    """Finds the bounds of a trace whose clocks are not yet aligned. All `rows` here are rows of the transfers."""

    def __init__(self, trace: Trace, matches: Matches, middle: int) -> None:
        self._matches = matches
        self._middle = middle
        self._calls = trace.events.calls
        self._transfers = trace.events.transfers
        self._hosts = _hosts_of_transfers(trace)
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
        return kept(self._between(self._matches.partner.take(receives), receives))

    def _of_collectives(self, batch: Batch, ahead: Array | None) -> Bounds:
        has_data = take(self._transfers.size, batch.rows) != 0  # an empty collective may return at once
        rows = batch.rows[has_data]
        instance = batch.instance[has_data]
        pattern = self._patterns.take(take(self._transfers.operation, rows))
        bounds = self._of_rooted(rows, instance, pattern)

        is_n_to_n = pattern == Pattern.ALL
        rows = rows[is_n_to_n]
        instance = instance[is_n_to_n]
        if ahead is None:
            bounds += self._against_lowest_host(rows, instance)
        else:
            bounds.append(self._from_last_entry(rows, instance, ahead))
        return Bounds.concat(bounds)

    def _of_rooted(self, rows: Array, instance: Array, pattern: Array) -> list[Bounds]:
        """Return the bounds between the root and the other members of broadcasts, reductions and the like."""
        from_root = pattern == Pattern.FROM_ROOT
        to_root = pattern == Pattern.TO_ROOT
        is_rooted = from_root | to_root
        if not is_rooted.any():
            return []
        is_root = is_rooted & (take(self._transfers.peer, rows) == self._rank(rows))
        root = group_max(instance[is_root], rows[is_root], group_count(instance)).take(instance)
        return [self._between(root[from_root], rows[from_root]), self._between(rows[to_root], root[to_root])]

    def _against_lowest_host(self, rows: Array, instance: Array) -> list[Bounds]:
        """Return bounds in both directions between each host of an N-to-N collective and its lowest host.

        Bounds between all pairs of hosts would grow with the square of their number.
        """
        # A visit is one host's share of one collective. Its last entry and its first exit give the tightest bounds.
        visit = group_ids(instance, self._host(rows))
        visit_count = group_count(visit)
        left = pick(self._calls.end, self._transfers.done.take(rows))
        earliness = np.where(left < 0, np.iinfo(np.int64).min, -left)  # a part that never ended comes last
        first_out = rows[group_argmax(visit, earliness, visit_count)]
        place_of_last_in = group_argmax(visit, self._entered(rows), visit_count)
        last_in = rows[place_of_last_in]

        instance_of_visit = instance[place_of_last_in]
        lowest_visit = group_min(instance_of_visit, np.arange(visit_count), group_count(instance), visit_count)
        anchor = lowest_visit[instance_of_visit]
        return [
            self._between(last_in[anchor], first_out, leave_together=True),
            self._between(last_in, first_out[anchor], leave_together=True),
        ]

    def _from_last_entry(self, rows: Array, instance: Array, ahead: Array) -> Bounds:
        """Return the bounds from the last entry into each N-to-N collective to the exits of all its members."""
        entered = self._entered(rows) - ahead.take(self._host(rows)).astype(np.int64)
        last_in = group_argmax(instance, entered, group_count(instance))
        return self._between(rows.take(last_in.take(instance)), rows)

    def _between(self, early: Array, late: Array, leave_together: bool = False) -> Bounds:
        """Return a bound from the posting of each `early` transfer to the completion of its `late` one.

        Pairs are left out if a transfer is missing, if both are on one host, or if the late one never completed.
        """
        calls = self._calls
        transfers = self._transfers
        both_known = (early >= 0) & (late >= 0)
        usable = both_known & (self._host(early) != self._host(late)) & (transfers.done.take(late) >= 0)
        early = early[usable]
        late = late[usable]

        early_call = transfers.posted.take(early)
        late_call = transfers.done.take(late)
        entered = calls.start.take(early_call)
        left = calls.end.take(late_call)
        exit_gap = np.array(math.nan)
        if leave_together:
            early_call_blocks = transfers.done.take(early) == early_call
            exit_gap = np.where(early_call_blocks, left - calls.end.take(early_call), math.nan)
        return Bounds.of(
            early_host=self._host(early),
            late_host=self._host(late),
            at=entered - self._middle,
            gap=left - entered,
            blocked=left - calls.start.take(late_call),
            exit_gap=exit_gap,
        )

    def _rank(self, rows: Array) -> Array:
        return take(self._calls.rank, self._transfers.posted.take(rows))

    def _host(self, rows: Array) -> Array:
        return self._hosts.take(rows)

    def _entered(self, rows: Array) -> Array:
        return self._calls.start.take(self._transfers.posted.take(rows))


def _hosts_of_transfers(trace: Trace) -> Array:
    """Return the host of each transfer."""
    _, host_of_rank = trace.hosts()
    transfer_counts = np.diff(trace.first_rows["transfers"])

    def hosts_in(chunk: RankChunk) -> Array:
        return kept(np.repeat(host_of_rank[chunk.ranks].astype(np.int32), transfer_counts[chunk.ranks]))

    return scratch.joined(trace.each_chunk(hosts_in), np.int32)


def _on_first_clock(bounds: Bounds, ahead: Array | None) -> Bounds:
    """Return the bounds with `at` on the first host's clock, if the offsets are known."""
    if ahead is None:
        return bounds
    return bounds.but(at=bounds.at - ahead.take(bounds.early_host))
