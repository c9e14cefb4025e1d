"""Predict what removing a delay would gain, by replaying the recorded dependencies with some work made shorter.

The replay goes through the nodes of the dependency graph in the order of their recorded times. A node happens as soon
as all its incoming edges allow. Work and transfer keep their recorded lengths, less what is cut. Waiting has no length
of its own: it comes back only where a partner is still late. So the gain is small if another rank is nearly as slow.
"""

import hashlib
import itertools
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.delay.dependencies import find_dependencies
from mpiprof.analysis.delay.graph_nodes import RecordedRun
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.timeline.activities import Kind, Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar import parallel, scratch
from mpiprof.columnar.compiled import for_elements
from mpiprof.columnar.table import Array, constant
from mpiprof.trace import operations
from mpiprof.trace.merged import RankChunk, Trace

_NO_SAVED_LAG = np.zeros(0, np.float32)


class _GraphColumns(NamedTuple):
    """What the loop reads of the `Dependencies`."""

    # For each node:
    recorded_time: Array
    first_edge: Array
    edge_count: Array
    saved_lag: Array  # what its dependency edges lose; empty if they lose nothing
    # For each edge:
    source: Array
    leaves_at: Array
    length: Array


class _Cuts(NamedTuple):
    """Work that is taken out between a node and the next node of its chain. The cuts are sorted by node and end."""

    first_of_node: Array  # node n has the cuts from first_of_node[n] to before first_of_node[n + 1]
    end: Array  # the recorded end of the piece that gets shorter
    time_before: Array  # the nanoseconds that all earlier cuts take out, with one more row for the total


class Replay:
    """A run's dependency graph, ready to be replayed with different work removed."""

    def __init__(self, trace: Trace, matches: Matches, waits: Waits, timeline: Timeline, window: Window) -> None:
        self._trace = trace
        self._timeline = timeline
        self._window = window
        self._graph = find_dependencies(RecordedRun(trace, matches, waits, timeline, window))
        nodes = self._graph.nodes
        # Everything depends only on the past, so time gives the order.
        self._order = np.argsort(nodes.time, kind="stable").astype(np.int32)
        self._window_starts = nodes.on_host(window.starts)
        self._window_ends = nodes.on_host(window.ends)
        # Two fixes often come to the same cuts, such as evening out the only cause and evening out all work.
        self._known_gains: dict[bytes, float] = {}
        # Gains are measured against a replay without cuts, so that an inexact replay does not show as a gain.
        with parallel.Helper() as helper:
            fetch_length = helper.begin(self._window_length, self._cuts(np.zeros(0, np.int64), np.zeros(0)))
            on_ideal_network = self._length_on_ideal_network()
            self.length = fetch_length()
        self.ideal_network_gain = max(self.length - on_ideal_network, 0.0)

    def gain(self, numbers: Array, removed: Array) -> float:
        """Return how many nanoseconds shorter the window gets if each piece loses the nanoseconds in `removed`.

        `numbers` are the pieces' sorted numbers, as for `Timeline.pieces`. A negative loss makes a piece longer.
        """
        if not removed.all():
            numbers = numbers[removed != 0]
            removed = removed[removed != 0]
        digest = hashlib.sha256(numbers.data).digest() + hashlib.sha256(removed.data).digest()
        if digest not in self._known_gains:
            self._known_gains[digest] = max(self.length - self._window_length(self._cuts(numbers, removed)), 0.0)
        return self._known_gains[digest]

    def _length_on_ideal_network(self) -> float:
        """Return the window's length in nanoseconds if no message or collective takes any time."""
        timeline = self._timeline
        in_call = timeline.activities.kind == Kind.TRANSFER
        call_names = np.where(in_call, timeline.activities.name, -1)
        is_transfer = in_call & self._trace.events.names.map(operations.uses_network)[call_names]

        def transfers_of(chunk: RankChunk) -> Array:
            rows = timeline.segments_of(chunk)
            return np.flatnonzero(is_transfer.take(timeline.segments.activity[rows])) + rows.start

        on_gpu = len(timeline.segments) + np.flatnonzero(is_transfer.take(timeline.op_pieces.activity))
        numbers = scratch.joined(itertools.chain(self._trace.each_chunk(transfers_of), [on_gpu]), np.int64)
        cuts = self._cuts(numbers, constant(np.inf, len(numbers), float))
        return self._window_length(cuts, self._graph.transfer_lag)

    def _cuts(self, numbers: Array, removed: Array) -> _Cuts:
        """Return the cuts that take the `removed` nanoseconds out of the pieces with these sorted numbers."""
        # The GPU operations come last among the pieces, but first among the nodes.
        first_op = int(np.searchsorted(numbers, len(self._timeline.segments)))
        stretches = [*parallel.stretches(len(numbers), first_op), *parallel.stretches(first_op)]

        def cuts_in(rows: slice) -> tuple[Array, Array, Array]:
            node, start = self._starts_of(numbers[rows])
            duration = self._timeline.durations(numbers[rows])
            # The end of a NCCL kernel that waited is later. That does no harm: no edge leaves from inside a kernel.
            return node, start + duration, np.minimum(removed[rows], duration)

        # Count each node's cuts and note each cut's time, one row late, so that running sums give the columns.
        cuts = _Cuts(
            first_of_node=np.zeros(len(self._order) + 1, np.int32),
            end=np.empty(len(numbers), np.int64),
            time_before=np.zeros(len(numbers) + 1),
        )
        first_cut = 0
        for node, end, time in parallel.in_threads(cuts_in, stretches):
            rows = slice(first_cut, first_cut + len(node))
            cuts.first_of_node[1:][node[0] : node[-1] + 1] += np.bincount(node - node[0])
            cuts.end[rows] = end
            cuts.time_before[1:][rows] = time
            first_cut = rows.stop
        np.cumsum(cuts.first_of_node, out=cuts.first_of_node)
        np.cumsum(cuts.time_before, out=cuts.time_before)
        return cuts

    def _starts_of(self, numbers: Array) -> tuple[Array, Array]:
        """Return the node that each piece follows, and the piece's start. The pieces are all segments, or none is."""
        timeline = self._timeline
        nodes = self._graph.nodes
        if numbers[0] < len(timeline.segments):
            flat_start = timeline.bounds.take(numbers)
            return nodes.on_host(flat_start), flat_start % timeline.axis.span
        ops = numbers - len(timeline.segments)
        return nodes.first_op_start + ops, timeline.op_pieces.start[ops]

    def _window_length(self, cuts: _Cuts, saved_lag: Array = _NO_SAVED_LAG) -> float:
        """Replay the run with these cuts, and return the window's length in nanoseconds."""
        graph = self._graph
        columns = _GraphColumns(
            recorded_time=graph.nodes.time,
            first_edge=graph.first_edge,
            edge_count=graph.edge_count,
            saved_lag=saved_lag,
            source=graph.edges.node,
            leaves_at=graph.edges.time,
            length=graph.edges.lead,
        )
        node_count = len(self._order)
        replayed = np.zeros(node_count)
        for places in parallel.stretches(node_count):
            for_elements(_move_nodes, len(graph.edges))(self._order[places], columns, cuts, replayed)
            parallel.between_chunks()
        return self._window.length(replayed[self._window_starts], replayed[self._window_ends])


def _move_nodes(nodes: Array, graph: _GraphColumns, cuts: _Cuts, replayed: Array) -> None:
    """Write the new time of each of these nodes into `replayed`, which already holds the times of all earlier nodes."""
    # numba counts a reference each time it takes an array out of a tuple, so do that once.
    recorded_time, first_edge, edge_count, saved_lag, source_of_edge, leaves_at, length = graph
    first_cut_of_node, cut_end, cut_before = cuts

    def cut_from(source: int, until: int) -> float:
        """Return the nanoseconds that are taken out between a node and a later time on its chain."""
        low = first_cut_of_node[source]
        high = first_cut_of_node[source + 1]
        before_source = cut_before[low]
        while low < high:
            middle = (low + high) // 2
            if cut_end[middle] <= until:
                low = middle + 1
            else:
                high = middle
        return cut_before[low] - before_source

    for node in nodes:
        # A node that depends on nothing keeps its recorded time.
        time = 0.0 if edge_count[node] else float(recorded_time[node])
        for edge in range(first_edge[node], first_edge[node] + edge_count[node]):
            source = source_of_edge[edge]
            reached = replayed[source] + length[edge]
            # A work edge leaves at its target's own time, and has no lag.
            if len(saved_lag) and leaves_at[edge] < recorded_time[node]:
                reached -= float(saved_lag[node])
            if first_cut_of_node[source + 1] > first_cut_of_node[source]:
                reached -= cut_from(source, leaves_at[edge])
            time = max(time, reached)
        replayed[node] = time
