"""Build the dependency graph: what had to happen before what, and how long before.

`graph_nodes` describes the nodes. An edge says that its target cannot happen until some time after its source node.

*Work edges* lead from each host node to the next of its chain, and from the start of a GPU operation to its end. Their
length is the work between the two nodes, without any waiting.

*Dependency edges* lead

- from a partner's entry into its call to the exit of the call that needs the partner,
- from each member's entry to the hub of a collective, and from the hub to the exits that need all members,
- from the end of a GPU operation to the exit of a CUDA call that was blocked on the operation, and
- to the start of a GPU operation from its launch, and from the ends of the operations that it had to follow.

A dependency edge leaves from a point some work after its source node. Its length is that work plus a *lag*: the
recorded time from the moment at which the target had all that it needed until the target happened. For a message, the
lag is the transfer time. So no edge holds any waiting, and a replay without cuts gives the recorded times again.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.delay.graph_nodes import Anchors, ChunkDependents, Nodes, Points, RecordedRun, find_nodes
from mpiprof.analysis.matching.collectives import Batch
from mpiprof.analysis.timeline.gpu_view import last_ended
from mpiprof.columnar import scratch
from mpiprof.columnar.arrays import (
    count_up_to,
    group_ids,
    group_max,
    pick,
    rows_in,
    run_starts,
    shifted,
    stable_order,
)
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace.events import GpuOps
from mpiprof.trace.merged import RankChunk
from mpiprof.trace.time_axis import FlatTimeAxis

# The `Edges.next_piece` of a work edge, which has all the pieces that follow its source.
WHOLE_WORK = 2**31 - 1


@dataclass(frozen=True)
class Edges(Table):
    """The edges of the graph, in the order of their targets."""

    source: Array = column(np.int32)  # a node
    next_piece: Array = column(np.int32)  # of the point from which it leaves, or WHOLE_WORK
    length: Array = column(np.int64)


@dataclass(frozen=True)
class Incoming(Table):
    """The edges into each node, which are neighbouring rows of the edges."""

    first_edge: Array = column(np.int64)
    edge_count: Array = column(np.int32)
    transfer_lag: Array = column(np.float32)  # the lag of its dependency edges if it is the exit of a call, or else 0


@dataclass(frozen=True)
class Dependencies:
    """The graph."""

    nodes: Nodes
    incoming: Incoming
    edges: Edges


class _FoundEdges(NamedTuple):
    """Edges as they are found, in any order."""

    source: Points
    target: Array

    @classmethod
    def concat(cls, parts: "list[_FoundEdges]") -> "_FoundEdges":
        return cls(Points.concat([part.source for part in parts]), np.concatenate([part.target for part in parts]))


class _ChunkEdges(NamedTuple):
    """The edges into a chunk's nodes, sorted by their target. They are counted from the chunk's first edge."""

    edges: Edges
    into_op_ends: Incoming
    into_op_starts: Incoming
    into_hosts: Incoming


def find_dependencies(run: RecordedRun) -> Dependencies:
    """Return the run's dependency graph."""
    nodes, anchors = find_nodes(run)
    edges = scratch.GrowingTable(Edges)
    into_op_ends = scratch.GrowingTable(Incoming)
    into_op_starts = scratch.GrowingTable(Incoming)
    into_others = scratch.GrowingTable(Incoming)

    def after_earlier_edges(incoming: Incoming) -> Incoming:
        return incoming.but(first_edge=shifted(incoming.first_edge, len(edges)))

    for part in run.trace.each_chunk(lambda chunk: kept(_ChunkEdgeFinder(run, nodes, anchors, chunk).find())):
        into_op_ends.append(after_earlier_edges(part.into_op_ends))
        into_op_starts.append(after_earlier_edges(part.into_op_starts))
        into_others.append(after_earlier_edges(part.into_hosts))
        edges.append(part.edges)
    hub_parts = run.matches.collectives.each_batch(lambda batch: kept(_into_hubs(run, nodes, anchors, batch)))
    for into_hubs, incoming in hub_parts:
        into_others.append(after_earlier_edges(incoming))
        edges.append(into_hubs)

    incoming = into_others.finish()
    if len(into_op_ends):
        incoming = scratch.stacked(Incoming, [into_op_ends.finish(), into_op_starts.finish(), incoming])
    return Dependencies(nodes, incoming, edges.finish())


def _entries(run: RecordedRun, anchors: Anchors, calls: Array) -> Points:
    """Return the points at which these calls were entered."""
    return Points(
        node=anchors.entry_node.take(calls),
        time=run.trace.events.calls.start.take(calls),
        lead=anchors.entry_lead.take(calls),
        next_piece=anchors.entry_piece.take(calls),
    )


def _into_hubs(run: RecordedRun, nodes: Nodes, anchors: Anchors, batch: Batch) -> tuple[Edges, Incoming]:
    """Return the edges from the entries of a batch's parts to the hubs of their collectives."""
    entries = _entries(run, anchors, run.trace.events.transfers.posted.take(batch.rows))
    first_hub = nodes.first_hub + batch.first_instance
    hub_time = nodes.time[first_hub : first_hub + batch.instance_count]
    on_timeline = entries.node >= 0
    hub = batch.instance[on_timeline]
    entries = entries[on_timeline]

    # There is a lag only where the last member's call is not on the timeline.
    lag = hub_time - group_max(hub, entries.time, batch.instance_count, 0)
    return _by_target(_FoundEdges(entries.but(lead=entries.lead + lag.take(hub)), hub), np.zeros(batch.instance_count))


def _by_target(edges: _FoundEdges, transfer_lag: Array) -> tuple[Edges, Incoming]:
    """Sort edges by their target. `transfer_lag` has a row for each possible target."""
    counts = np.bincount(edges.target, minlength=len(transfer_lag))
    incoming = Incoming.of(first_edge=np.cumsum(counts) - counts, edge_count=counts, transfer_lag=transfer_lag)
    points = edges.source
    return Edges(points.node, points.next_piece, points.lead)[stable_order(edges.target)], incoming


class _ChunkEdgeFinder:
    """Finds the edges into the nodes of one chunk.

    A source can be any node, and has its number in the graph. A target is one of the chunk's nodes, and has a *local*
    number: from 0, in the graph's order. So arrays with a row for each target stay short. -1 stands for no target.
    """

    def __init__(self, run: RecordedRun, nodes: Nodes, anchors: Anchors, chunk: RankChunk) -> None:
        self._run = run
        self._nodes = nodes
        self._anchors = anchors
        self._chunk = chunk
        self._dependents = dependents = ChunkDependents(run, chunk)
        self._host_places = rows_in(nodes.host_times, run.timeline.axis.of_chunk(chunk))

        op_count = len(dependents.ops)
        self._op_ends = np.arange(op_count)
        self._op_starts = op_count + self._op_ends
        self._first_host = 2 * op_count

        # For each local number: the node's number in the graph, and its recorded time.
        op_places = dependents.op_places.start + self._op_ends
        host_nodes = nodes.first_host + np.arange(self._host_places.start, self._host_places.stop)
        self._graph_node = np.concatenate([op_places, nodes.first_op_start + op_places, host_nodes])
        self._time = nodes.time.take(self._graph_node)

        # The targets at which the calls and the blocking CUDA calls end. A NCCL call ends with its kernel.
        self._call_exits = self._host_targets(dependents.exits)
        self._call_exits[dependents.nccl_calls] = self._op_ends[dependents.nccl_ops]
        self._cuda_exits = self._host_targets(dependents.blocking_calls.end)

    def find(self) -> _ChunkEdges:
        dependencies = _FoundEdges.concat(
            [self._from_partners(), self._from_hubs(), self._into_blocking_calls(), *self._into_op_starts()]
        )
        dependencies = self._forward_in_time(dependencies)
        lag = self._lags(dependencies)
        source, target = dependencies
        dependencies = _FoundEdges(source.but(lead=source.lead + lag.take(target)), target)
        edges = _FoundEdges.concat([self._work_of_ops(), self._work_of_hosts(), dependencies])

        exits = self._call_exits[self._call_exits >= 0]
        transfer_lag = np.zeros(len(lag), np.float32)
        transfer_lag[exits] = lag.take(exits)
        ordered, incoming = _by_target(edges, transfer_lag)
        return _ChunkEdges(ordered, incoming[self._op_ends], incoming[self._op_starts], incoming[self._first_host :])

    def _host_targets(self, times: Array) -> Array:
        """Return the host node at exactly each time on the flat axis, or -1."""
        host_times = self._nodes.host_times[self._host_places]
        place = count_up_to(host_times, times) - 1
        return np.where(host_times.take(place) == times, self._first_host + place, -1)

    def _at_nodes(self, graph_nodes: Array) -> Points:
        """Return the points that are these nodes themselves."""
        return Points.of(node=graph_nodes, time=self._nodes.time.take(graph_nodes))

    def _from_partners(self) -> _FoundEdges:
        dependents = self._dependents
        target = self._host_targets(dependents.held_by_arrival)
        if len(dependents.nccl_ops):
            call = dependents.arrivals.call - self._chunk.calls.start
            target = np.where(dependents.calls.gpu_op[call] >= 0, self._call_exits[call], target)
        return _FoundEdges(_entries(self._run, self._anchors, dependents.arrivals.partner), target)

    def _from_hubs(self) -> _FoundEdges:
        hub = self._nodes.first_hub + self._run.matches.collectives.instance.take(self._dependents.collective_rows)
        return _FoundEdges(self._at_nodes(hub), self._call_exits.take(self._dependents.collective_calls))

    def _into_blocking_calls(self) -> _FoundEdges:
        return _FoundEdges(self._at_nodes(self._dependents.blocking_calls.op), self._cuda_exits)

    def _into_op_starts(self) -> list[_FoundEdges]:
        ops = self._dependents.ops
        end_nodes = self._graph_node[self._op_ends]
        sources = [self._anchors.launches[self._dependents.op_places]]
        for earlier in (_previous_in_stream(ops), _awaited_in_any_stream(ops, self._run.timeline.axis)):
            sources.append(Points.of(node=pick(end_nodes, earlier), time=pick(ops.end, earlier)))
        return [_FoundEdges(source, self._op_starts) for source in sources]

    def _forward_in_time(self, edges: _FoundEdges) -> _FoundEdges:
        """Drop the edges that lack an end, and those against the order of the replay, which are clock errors."""
        source, target = edges
        target_time = self._time.take(target)
        wins_tie = (source.time == target_time) & (source.node < self._graph_node.take(target))
        keep = ((source.time < target_time) | wins_tie) & (source.node >= 0) & (target >= 0)
        return _FoundEdges(source[keep], target[keep])

    def _lags(self, edges: _FoundEdges) -> Array:
        """Return for each target the time from when it was ready until it happened."""
        source, target = edges
        dependents = self._dependents
        ready = group_max(target, source.time, len(self._time), 0)

        # An exit is not ready either before its own call was entered and had stopped waiting.
        calls = np.flatnonzero(self._call_exits >= 0)
        wait_end = dependents.calls.start.take(calls) + self._run.waits.wait.take(calls + self._chunk.calls.start)
        np.maximum.at(ready, self._call_exits.take(calls), wait_end)
        np.maximum.at(ready, self._cuda_exits, dependents.blocking_calls.start % self._run.timeline.axis.span)
        return self._time - ready

    def _work_of_ops(self) -> _FoundEdges:
        """Return an edge from the start to the end of each GPU operation that took any time."""
        ops = self._dependents.ops
        rows = np.flatnonzero(ops.start < ops.end)
        target = self._op_ends[rows]
        source = Points.of(
            node=self._graph_node[self._op_starts[rows]],
            lead=self._run.timeline.op_pieces.duration[self._dependents.op_places][rows],
            next_piece=WHOLE_WORK,
        )
        return _FoundEdges(source, target)

    def _work_of_hosts(self) -> _FoundEdges:
        """Return an edge into each host node from the one before it. A chain's first node, at time 0, has none."""
        places = np.flatnonzero(self._time[self._first_host :] > 0)
        target = self._first_host + places
        source = Points.of(
            node=self._graph_node.take(target) - 1,
            lead=self._anchors.work_before[self._host_places].take(places),
            next_piece=WHOLE_WORK,
        )
        return _FoundEdges(source, target)


def _previous_in_stream(ops: GpuOps) -> Array:
    """Return for each GPU operation the row of the one before it in its stream, or -1."""
    order = np.lexsort((ops.start, group_ids(ops.rank, ops.device, ops.stream)))
    opens_stream = run_starts(ops.rank[order], ops.device[order], ops.stream[order])
    previous = np.full(len(ops), -1)
    previous[order] = np.where(opens_stream, -1, np.roll(order, 1))
    return previous


def _awaited_in_any_stream(ops: GpuOps, axis: FlatTimeAxis) -> Array:
    """Return for each GPU operation the row of one that it seems to have waited for, or -1.

    CUDA events between streams are not read. So an operation is taken to follow the last one that ended before its
    start, if that one was launched no later and was still unfinished at the launch.
    """
    start, end = axis.intervals(ops)
    latest = last_ended(end, start)
    same_rank = pick(ops.rank, latest) == ops.rank
    pending_at_launch = (pick(ops.launch, latest) <= ops.launch) & (pick(ops.end, latest) > ops.launch)
    return np.where(same_rank & pending_at_launch, latest, -1)
