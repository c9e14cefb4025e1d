"""Predict what removing a delay would gain, by replaying the recorded dependencies with some work made shorter.

The replay goes through the nodes of the dependency graph in the order of their recorded times. A node happens as soon
as all its incoming edges allow. Work and transfer keep their recorded lengths, less what is cut. Waiting has no length
of its own: it comes back only where a partner is still late. So the gain is small if another rank is nearly as slow.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.delay.cuts import Cuts, Shortening, find_cuts
from mpiprof.analysis.delay.dependencies import Dependencies, find_dependencies
from mpiprof.analysis.delay.graph_nodes import RecordedRun
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.timeline.activities import Kind, Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar import parallel, shares
from mpiprof.columnar.arrays import rows_in
from mpiprof.columnar.compiled import for_elements
from mpiprof.columnar.excerpts import Rows, Runs
from mpiprof.columnar.shared.spread_array import is_spread
from mpiprof.columnar.table import Array, constant
from mpiprof.trace import operations
from mpiprof.trace.merged import Trace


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


class Replay:
    """A run's dependency graph, ready to be replayed with different work removed."""

    def __init__(self, trace: Trace, matches: Matches, waits: Waits, timeline: Timeline, window: Window) -> None:
        self._trace = trace
        self._timeline = timeline
        self._window = window
        graph = find_dependencies(RecordedRun(trace, matches, waits, timeline, window))
        self._nodes = graph.nodes
        # Everything depends only on the past, so time gives the order.
        order = shares.sorted_rows(graph.nodes.time)
        self._slabs = shares.Stations(lambda places: _Slab(graph, order[places]), shares.equal_shares(len(order)))
        self._window_starts = graph.nodes.on_host(window.starts)
        self._window_ends = graph.nodes.on_host(window.ends)
        # Two fixes often come to the same cuts, such as evening out the only cause and evening out all work.
        self._known_gains: dict[bytes, float] = {}
        # Gains are measured against a replay without cuts, so that an inexact replay does not show as a gain.
        with parallel.Helper() as helper:
            fetch_length = helper.begin(self._window_length, _shortening(np.zeros(0, np.int64), np.zeros(0)))
            on_ideal_network = self._window_length(_without_transfers(trace, timeline), saves_lag=True)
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
            self._known_gains[digest] = max(self.length - self._window_length(_shortening(numbers, removed)), 0.0)
        return self._known_gains[digest]

    def _window_length(self, shortening: Shortening, saves_lag: bool = False) -> float:
        """Replay the run with some pieces made shorter, and return the window's length in nanoseconds."""
        cuts = find_cuts(self._trace, self._timeline, self._nodes, shortening)
        replayed = shares.zeros(len(self._nodes.time))
        for slab in range(len(self._slabs)):
            self._slabs.call(slab, _Slab.replay, cuts, saves_lag, replayed)
        return self._window.length(replayed[self._window_starts], replayed[self._window_ends])


def _shortening(numbers: Array, removed: Array) -> Shortening:
    """Take the `removed` nanoseconds out of the pieces with these sorted numbers."""

    def among(pieces: slice) -> tuple[Array, Array]:
        rows = rows_in(numbers, pieces)
        return numbers[rows], removed[rows]

    return among


def _without_transfers(trace: Trace, timeline: Timeline) -> Shortening:
    """Take out all the time in which a message or a collective is transferred."""
    in_call = timeline.activities.kind == Kind.TRANSFER
    call_names = np.where(in_call, timeline.activities.name, -1)
    is_transfer = in_call & trace.events.names.map(operations.uses_network)[call_names]
    first_op = len(timeline.segments)

    def among(pieces: slice) -> tuple[Array, Array]:
        if pieces.start < first_op:
            activity = timeline.segments.activity[pieces]
        else:
            activity = timeline.op_pieces.activity[pieces.start - first_op : pieces.stop - first_op]
        numbers = pieces.start + np.flatnonzero(is_transfer.take(activity))
        return numbers, constant(np.inf, len(numbers), float)

    return among


class _Slab:
    """The nodes of one stretch of time, and the edges into them. In a shared merge, each worker has one."""

    def __init__(self, graph: Dependencies, order: Array) -> None:
        self._order = order
        self._nodes = nodes = Runs.around(order) if is_spread(graph.nodes.time) else Rows()
        first_edge = nodes.excerpt_of(graph.incoming.first_edge)
        edge_count = nodes.excerpt_of(graph.incoming.edge_count)
        edges = nodes.spanned_by(first_edge, edge_count)
        self._graph = _GraphColumns(
            recorded_time=nodes.excerpt_of(graph.nodes.time),
            first_edge=first_edge,
            edge_count=edge_count,
            saved_lag=nodes.excerpt_of(graph.incoming.transfer_lag),
            source=edges.excerpt_of(graph.edges.node),
            leaves_at=edges.excerpt_of(graph.edges.time),
            length=edges.excerpt_of(graph.edges.lead),
        )
        self._nodes_and_sources = nodes | edges.pointed_to_by(self._graph.source)

    def replay(self, cuts: Cuts, saves_lag: bool, replayed: Array) -> None:
        """Write the nodes' new times into `replayed`. All earlier slabs must have done so."""
        graph = self._graph if saves_lag else self._graph._replace(saved_lag=np.zeros(0, np.float32))
        first_cut = self._nodes_and_sources.and_next_row().excerpt_of(cuts.first_of_node)
        cut_rows = self._nodes_and_sources.spanned_by(first_cut)
        cuts = Cuts(first_cut, cut_rows.excerpt_of(cuts.end), cut_rows.excerpt_of(cuts.time_so_far))
        times = self._nodes_and_sources.excerpt_of(replayed)
        for places in parallel.stretches(len(self._order)):
            for_elements(_move_nodes, len(graph.source))(self._order[places], graph, cuts, times)
            parallel.between_chunks()
        self._nodes.write_back(times, replayed)


def _move_nodes(nodes: Array, graph: _GraphColumns, cuts: Cuts, replayed: Array) -> None:
    """Write the new time of each of these nodes into `replayed`, which already holds the times of all earlier nodes."""
    # numba counts a reference each time it takes an array out of a tuple, so do that once.
    recorded_time, first_edge, edge_count, saved_lag, source_of_edge, leaves_at, length = graph
    first_cut_of_node, cut_end, cut_so_far = cuts

    def cut_from(source: int, until: int) -> float:
        """Return the nanoseconds that are taken out between a node and a later time on its chain."""
        low = first_cut_of_node[source]
        high = first_cut_of_node[source + 1]
        while low < high:
            middle = (low + high) // 2
            if cut_end[middle] <= until:
                low = middle + 1
            else:
                high = middle
        return cut_so_far[low - 1] if low > first_cut_of_node[source] else 0.0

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
