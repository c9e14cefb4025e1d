"""Choose and number the nodes of the dependency graph.

A node is a point in time that something else can hold up. The nodes are numbered in this order, which also breaks ties
between nodes at the same time:

1. The end of each GPU operation.
2. The start of each GPU operation.
3. The host nodes, in the order of the flat axis: time 0 of each rank, the edges of its window, and its exits from calls
   that depend on another rank or on the GPU. One rank's host nodes form its *chain*.
4. One *hub* for each collective, at the entry of its last member. A hub joins n members by 2n edges in place of n * n.

Nothing holds up the entry into a call, or a launch, except the host's own earlier work. Such a point needs no node: it
is known by the latest node of its chain and the work since that node. This keeps the graph small.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.matching.collectives import Batch
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.gpu_view import calls_of_ops, launch_times
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar import parallel, scratch
from mpiprof.columnar.arrays import count_up_to, distinct, group_max, rows_in, shifted
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.merged import RankChunk, Trace


@dataclass(frozen=True)
class RecordedRun:
    """The results of the earlier steps, from which the graph is built."""

    trace: Trace
    matches: Matches
    waits: Waits
    timeline: Timeline
    window: Window


@dataclass(frozen=True)
class Points(Table):
    """Points in time, each known by a node and the work that follows the node."""

    node: Array = column(np.int32)  # -1 if the point is not on the timeline
    time: Array = column(np.int64)  # as recorded, and not on the flat axis
    lead: Array = column(np.int64, 0)  # nanoseconds from the node to the point, without any waiting
    # The work that leads to the point is in the pieces before this one. See `Cuts.piece` for how they are numbered.
    next_piece: Array = column(np.int32, 0)


@dataclass(frozen=True)
class Nodes:
    """All nodes of the graph. The end of a GPU operation has the number of its place in `Timeline.gpu_ops`."""

    time: Array  # for each node: as recorded, and not on the flat axis
    host_times: Array  # for each host node: on the flat axis
    host_pieces: Array  # for each host node: its `Points.next_piece`
    first_op_start: int
    first_host: int
    first_hub: int

    def on_host(self, times: Array) -> Array:
        """Return the latest host node that is not after each time on the flat axis."""
        return self.first_host + count_up_to(self.host_times, times) - 1


@dataclass(frozen=True)
class Anchors:
    """Where the edges can begin. These long columns are needed only until the edges are built."""

    entry_node: Array  # for each call: `Points.node` of its entry
    entry_lead: Array  # for each call: `Points.lead` of its entry
    entry_piece: Array  # for each call: `Points.next_piece` of its entry
    launches: Points  # for each of the timeline's GPU operations
    work_before: Array  # for each host node: the nanoseconds of work since the previous one


class ChunkDependents:
    """The events of a chunk that something else can hold up. Both the nodes and the edges are made from these."""

    def __init__(self, run: RecordedRun, chunk: RankChunk) -> None:
        trace = run.trace
        timeline = run.timeline
        self.calls = trace.events.calls[chunk.calls]
        # For each call: its end on the flat axis, or -1 if it is no host call.
        self.exits = _host_exits(run, chunk)

        # The parts of collectives that ended only after all members had entered, and the calls that complete them.
        self.collective_rows = np.flatnonzero(run.waits.meets_all[chunk.transfers]) + chunk.transfers.start
        self.collective_calls = trace.events.transfers.done.take(self.collective_rows) - chunk.calls.start

        # The partners that calls had to wait for, and for each the point on the flat axis that it holds up, or -1.
        arrivals = run.waits.arrivals_at(chunk)
        self.arrivals = arrivals[~self._has_only_its_hub(run, chunk).take(arrivals.call - chunk.calls.start)]
        self.held_by_arrival = self._points_held_by_arrivals(run, chunk)

        blocking_calls = timeline.blocking_calls
        self.blocking_calls = blocking_calls[rows_in(blocking_calls.start, timeline.axis.of_chunk(chunk))]

        self.op_places = timeline.ops_of(chunk)
        op_rows = timeline.gpu_ops[self.op_places]
        self.ops = trace.events.gpu_ops[op_rows]
        # The NCCL kernels, as rows of `self.ops` and of `self.calls`.
        call_of_op = calls_of_ops(trace, chunk, op_rows)
        self.nccl_ops = np.flatnonzero(call_of_op >= 0)
        self.nccl_calls = call_of_op[self.nccl_ops] - chunk.calls.start

    def _has_only_its_hub(self, run: RecordedRun, chunk: RankChunk) -> Array:
        """Return for each call whether the edge from its collective's hub stands for all of its partners."""
        transfers = run.trace.events.transfers
        calls = self.collective_calls
        done = transfers.done[chunk.transfers]
        has_one_transfer = np.bincount(done[done >= 0] - chunk.calls.start).take(calls) == 1
        is_blocking = transfers.posted.take(self.collective_rows) - chunk.calls.start == calls
        # An edge from a hub must lead forward in time.
        wait_end = self.calls.start.take(calls) + run.waits.wait[chunk.calls].take(calls)
        ends_after_hub = wait_end < self.calls.end.take(calls)
        has_only_hub = np.zeros(len(self.calls), bool)
        has_only_hub[calls] = has_one_transfer & is_blocking & ends_after_hub
        return has_only_hub

    def _points_held_by_arrivals(self, run: RecordedRun, chunk: RankChunk) -> Array:
        calls = run.trace.events.calls
        bounds = run.timeline.bounds
        span = run.timeline.axis.span
        arrivals = self.arrivals
        held = self.exits.take(arrivals.call - chunk.calls.start)

        # A clock error can put an arrival just after the exit that it caused. It then holds up the end of the segment
        # in which it falls, unless that is the end of the rank's part of the axis.
        too_late = np.flatnonzero(calls.start.take(arrivals.partner) >= calls.end.take(arrivals.call))
        too_late = too_late[held[too_late] >= 0]
        rank_start = held[too_late] // span * span
        arrived = rank_start + calls.start[arrivals.partner[too_late]]
        next_bound = bounds[np.searchsorted(bounds, arrived + 1)]
        held[too_late] = np.where(next_bound % span > 0, next_bound, -1)
        return held


def _host_exits(run: RecordedRun, chunk: RankChunk) -> Array:
    calls = run.trace.events.calls[chunk.calls]
    exits = run.timeline.axis.at(calls.rank, calls.end)
    host_calls = run.timeline.host_calls_of(chunk)
    if len(host_calls) < len(calls):
        is_host_call = np.zeros(len(calls), bool)
        is_host_call[host_calls - chunk.calls.start] = True
        exits[~is_host_call] = -1
    return exits


@dataclass(frozen=True)
class _Chains:
    """The chains of a chunk's ranks. Their host nodes are numbered as if the chunk were the first."""

    host_times: Array  # on the flat axis
    host_pieces: Array
    work_before: Array
    entry_node: Array  # for each call; -1 unless it is a host call or a NCCL kernel
    entry_lead: Array
    entry_piece: Array
    launches: Points


def find_nodes(run: RecordedRun) -> tuple[Nodes, Anchors]:
    """Return the graph's nodes, and the points at which its edges can begin."""
    events = run.trace.events
    op_rows = run.timeline.gpu_ops
    span = run.timeline.axis.span
    first_op_start = len(op_rows)
    first_host = 2 * len(op_rows)
    host_times, host_pieces, anchors = _join_chains(run, first_op_start, first_host)

    def hub_times(batch: Batch) -> Array:
        entered = events.calls.start.take(events.transfers.posted.take(batch.rows))
        return group_max(batch.instance, entered, batch.instance_count)

    times = itertools.chain(
        parallel.each_stretch(op_rows, lambda places: kept(events.gpu_ops.end[op_rows[places]])),
        parallel.each_stretch(op_rows, lambda places: kept(events.gpu_ops.start[op_rows[places]])),
        parallel.each_stretch(host_times, lambda rows: kept(host_times[rows] % span)),
        run.matches.collectives.each_batch(hub_times),
    )
    time = scratch.joined(times, np.int64)
    first_hub = first_host + len(host_times)
    return Nodes(time, host_times, host_pieces, first_op_start, first_host, first_hub), anchors


def _join_chains(run: RecordedRun, first_op_start: int, first_host: int) -> tuple[Array, Array, Anchors]:
    """Return `Nodes.host_times`, `Nodes.host_pieces`, and the anchors with the graph's node numbers."""
    host_times = scratch.Column(np.int64)
    host_pieces = scratch.Column(np.int32)
    work_before = scratch.Column(np.int64)
    entry_nodes = scratch.Column(np.int32)
    entry_leads = scratch.Column(np.int64)
    entry_pieces = scratch.Column(np.int32)
    launches = scratch.GrowingTable(Points)
    for chains in run.trace.each_chunk(lambda chunk: kept(_chains_of(run, chunk, first_op_start, first_host))):
        earlier_host_nodes = len(host_times)
        entry_nodes.append(shifted(chains.entry_node, earlier_host_nodes, least=first_host))
        entry_leads.append(chains.entry_lead)
        entry_pieces.append(chains.entry_piece)
        launches.append(chains.launches.but(node=shifted(chains.launches.node, earlier_host_nodes)))
        host_times.append(chains.host_times)
        host_pieces.append(chains.host_pieces)
        work_before.append(chains.work_before)
    anchors = Anchors(
        entry_node=entry_nodes.finish(),
        entry_lead=entry_leads.finish(),
        entry_piece=entry_pieces.finish(),
        launches=launches.finish(),
        work_before=work_before.finish(),
    )
    return host_times.finish(), host_pieces.finish(), anchors


def _chains_of(run: RecordedRun, chunk: RankChunk, first_op_start: int, first_host: int) -> _Chains:
    timeline = run.timeline
    dependents = ChunkDependents(run, chunk)
    node_times = _host_node_times(run, chunk, dependents)

    segments = timeline.segments_of(chunk)
    bounds = timeline.bounds[segments.start : segments.stop + 1]
    work_at_bound = _cumulative_work(bounds, timeline.segments.idle[segments])
    node_pieces = count_up_to(bounds[1:], node_times)
    work_at_node = work_at_bound.take(node_pieces)

    def points_at(rank: Array, time: Array) -> Points:
        flat_time = timeline.axis.at(rank, time)
        node = count_up_to(node_times, flat_time) - 1
        piece = count_up_to(bounds[1:], flat_time)
        lead = work_at_bound.take(piece) - work_at_node.take(node)
        return Points.of(node=first_host + node, time=time, lead=lead, next_piece=piece)

    entries = points_at(dependents.calls.rank, dependents.calls.start)
    off_host = dependents.exits < 0
    if off_host.any():
        entries = entries.but(node=np.where(off_host, -1, entries.node), lead=np.where(off_host, 0, entries.lead))
    # NCCL is entered when its kernel starts.
    entries.node[dependents.nccl_calls] = first_op_start + dependents.op_places.start + dependents.nccl_ops
    entries.next_piece[dependents.nccl_calls] = 0
    return _Chains(
        host_times=node_times,
        host_pieces=node_pieces.astype(np.int32),
        work_before=np.diff(work_at_node, prepend=0),
        entry_node=entries.node,
        entry_lead=entries.lead,
        entry_piece=entries.next_piece,
        launches=points_at(dependents.ops.rank, launch_times(dependents.ops)),
    )


def _host_node_times(run: RecordedRun, chunk: RankChunk, dependents: ChunkDependents) -> Array:
    """Return the sorted times of the chunk's host nodes, on the flat axis."""
    window = run.window.of_chunk(chunk)
    all_times = [
        run.timeline.axis.at(np.arange(chunk.ranks.start, chunk.ranks.stop), 0),
        window.starts,
        window.ends,
        dependents.held_by_arrival,
        dependents.exits.take(dependents.collective_calls),
        dependents.blocking_calls.end,
    ]
    times = distinct(np.concatenate(all_times))
    return times[1:] if times[0] < 0 else times  # -1 stands for all the points that are not on a host


def _cumulative_work(bounds: Array, idle: Array) -> Array:
    """Return for each bound the summed length of the earlier segments in which the host is not idle."""
    work = np.zeros(len(bounds), np.int64)
    np.subtract(bounds[1:], bounds[:-1], out=work[1:])
    work[1:] *= ~idle
    return np.cumsum(work, out=work)
