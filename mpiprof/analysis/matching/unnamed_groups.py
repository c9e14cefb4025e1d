"""Give a communicator to the operations for which the trace names none.

Older NCCL and PyTorch, exports without payloads, and gloo all leave open which ranks take part in an operation. The
times of the N-to-N collectives show it (see `group_timing`). Any other operation is then taken to be of the same group
as the collectives in its *lane*: its stream, its place in a CUDA graph, or its thread. What is left stays unmatched.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from mpiprof.analysis.matching.group_members import Collectives, TimedRank
from mpiprof.analysis.matching.group_timing import NO_GROUP, find_groups
from mpiprof.analysis.thresholds.matching import MAX_UNWITNESSED_SHARE
from mpiprof.columnar.arrays import for_each_value, group_count, group_ids, group_max, group_min, ordinals, pick
from mpiprof.columnar.table import Array
from mpiprof.trace import operations
from mpiprof.trace.communicators import is_nccl, is_unnamed
from mpiprof.trace.events import GpuKind, GpuOps, Membership, RankTrace
from mpiprof.wording import rank_list

_MOST_GROUPS_NAMED = 6


def with_groups_by_timing(rank_traces: Sequence[RankTrace], expected: int) -> list[RankTrace]:
    """Return the traces, sorted by rank, with the communicators that the times show in place of the unnamed ones."""
    rank_traces = sorted(rank_traces, key=lambda rank_trace: rank_trace.rank or 0)
    if not any(is_unnamed(comm.key) for rank_trace in rank_traces for comm in rank_trace.comms):
        return rank_traces
    kinds: dict[Hashable, int] = {}
    unnamed = [_Unnamed(rank_trace, kinds) for rank_trace in rank_traces]
    if not any(len(each.rows) for each in unnamed):
        return rank_traces
    found = find_groups([each.timed() for each in unnamed], has_all_ranks=len(rank_traces) == expected)
    groups = [tuple(rank_traces[index].rank or 0 for index in members) for members in found.members]

    # With no sign of any smaller group, an operation that the times say nothing about is taken to be of all ranks.
    everybody = tuple(rank_trace.rank or 0 for rank_trace in rank_traces)
    of_collectives = np.concatenate(found.of_calls)
    many_are_left = (of_collectives == NO_GROUP).sum() > MAX_UNWITNESSED_SHARE * len(of_collectives)
    has_subgroups = many_are_left or set(groups) - {everybody} or _names_subgroups(rank_traces, expected)
    if not has_subgroups:
        groups = [everybody]
    default = NO_GROUP if has_subgroups else 0
    placed = [each.groups(of_calls, default) for each, of_calls in zip(unnamed, found.of_calls, strict=True)]
    note = _note(groups, everybody, any_left=(np.concatenate(placed) < 0).mean() > MAX_UNWITNESSED_SHARE)
    return [each.rewritten(group, groups, note) for each, group in zip(unnamed, placed, strict=True)]


class _Unnamed:
    """One rank's transfers on unnamed communicators. Its arrays have a row for each of them."""

    def __init__(self, rank_trace: RankTrace, kinds: dict[Hashable, int]) -> None:
        self._rank_trace = rank_trace
        events = rank_trace.events
        on_unnamed = np.array([is_unnamed(comm.key) for comm in rank_trace.comms], bool)
        self.rows = np.flatnonzero(pick(on_unnamed, events.transfers.comm, False))
        transfers = events.transfers[self.rows]
        gpu_lane = pick(_gpu_lanes(events.gpu_ops), events.calls.gpu_op[transfers.posted])
        self._lane = group_ids(transfers.comm, gpu_lane + 1)

        # The ranks of an all-to-all can send different amounts.
        has_one_size = events.names.map(lambda name: operations.stem(name) != "alltoall")[transfers.operation]
        size = np.where(has_one_size, transfers.size, -1)
        own_kind = group_ids(transfers.operation, size + 1)
        example = group_max(own_kind, np.arange(len(own_kind)), group_count(own_kind))

        def common_kind(number: int) -> int:
            row = example[number]
            return kinds.setdefault((events.names[transfers.operation[row]], size[row]), len(kinds))

        kind = for_each_value(own_kind, common_kind)
        pattern = events.names.map(operations.pattern, np.int8)[transfers.operation]
        self._is_n_to_n = (pattern == operations.Pattern.ALL) & (transfers.done >= 0) & (transfers.size != 0)
        collectives = Collectives.of(
            row=np.arange(len(self.rows)),
            lane=self._lane,
            kind=kind,
            start=events.calls.start[transfers.posted],
            end=pick(events.calls.end, transfers.done),
        )[self._is_n_to_n]
        self._collectives = collectives[np.argsort(collectives.end, kind="stable")]

    def timed(self) -> TimedRank:
        return TimedRank(self._rank_trace.host, self._collectives, self._rank_trace.events.extent() or (0, 0))

    def groups(self, of_collectives: Array, default: int) -> Array:
        """Return the group of each transfer, or NO_GROUP. `default` is for lanes that have no N-to-N collectives."""
        found = np.full(len(self.rows), NO_GROUP)
        found[self._collectives.row] = of_collectives
        lane_has_collectives = np.isin(self._lane, self._lane[self._is_n_to_n])
        of_lane = np.where(lane_has_collectives, _only_group(self._lane, found)[self._lane], default)
        return np.where(self._is_n_to_n, found, of_lane)

    def rewritten(self, group: Array, groups: list[tuple[int, ...]], note: str) -> RankTrace:
        """Return the rank's trace with its transfers on these groups."""
        rank_trace = self._rank_trace
        if len(self.rows) == 0:
            return rank_trace
        transfers = rank_trace.events.transfers
        comms = list(rank_trace.comms)

        def new_comm(number: int) -> int:
            if number < 0:
                return -1
            comms.append(Membership(("found by timing", groups[number]), None, None))
            return len(comms) - 1

        comm = transfers.comm.copy()
        comm[self.rows] = for_each_value(group, new_comm)
        # Peers and roots need no change: members are numbered in the world's order, unless the trace knows better.
        events = replace(rank_trace.events, transfers=transfers.but(comm=comm))
        full_note = f"{note} {rank_trace.coverage.why_no_groups}".strip()
        return replace(rank_trace, events=events, comms=tuple(comms), notes=(*rank_trace.notes, full_note))


def _gpu_lanes(ops: GpuOps) -> Array:
    """Return a lane for each GPU operation: its stream, or for a NCCL kernel in a graph its place in that graph."""
    launch = group_ids(ops.thread + 1, ops.launch)
    launch_size = np.bincount(launch)[launch]  # only a graph starts several operations in one launch
    in_graph = launch_size > 1
    place = ordinals(launch, ops.kind == GpuKind.NCCL)
    return group_ids(launch_size, np.where(in_graph, place, ops.stream.astype(np.int64) - ops.stream.min(initial=0)))


def _only_group(family: Array, group: Array) -> Array:
    """Return for each family of transfers the one group that was found in it, or else NO_GROUP."""
    is_found = group >= 0
    highest = group_max(family[is_found], group[is_found], group_count(family), NO_GROUP)
    lowest = group_min(family[is_found], group[is_found], group_count(family), np.iinfo(np.int32).max)
    return np.where(lowest == highest, highest, NO_GROUP)


def _names_subgroups(rank_traces: Sequence[RankTrace], expected: int) -> bool:
    """Whether the traces name a communicator of NCCL's that has several ranks, but not all."""
    comms = (comm for rank_trace in rank_traces for comm in rank_trace.comms)
    return any(is_nccl(comm.key) and 1 < (comm.size or 0) < expected for comm in comms)


def _note(groups: list[tuple[int, ...]], everybody: tuple[int, ...], any_left: bool) -> str:
    """Say what became of the operations, worded to follow "Ranks 0-3: "."""
    subject = "operations that name no communicator"
    left = " The times do not tell the group of some, so those stay unmatched." if any_left else ""
    if not groups:
        return f"{subject} stay unmatched, since their times do not tell which ranks took part."
    if groups == [everybody]:
        return f"{subject} are matched by their order on all ranks.{left}"
    named = "; ".join(rank_list(group) for group in sorted(groups)[:_MOST_GROUPS_NAMED])
    more = f"; and {len(groups) - _MOST_GROUPS_NAMED} more" if len(groups) > _MOST_GROUPS_NAMED else ""
    return f"{subject} are sorted into groups by their times ({named}{more}).{left}"
