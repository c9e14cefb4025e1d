"""Replay the dependency graph in the order of time, one slab after the other.

A *slab* has the nodes of one stretch of time, and the edges into them. In a shared merge each worker has one, and only
the times of the nodes at the borders travel between them. Otherwise one slab has the whole graph.
"""

from typing import NamedTuple

import numpy as np

from mpiprof.analysis.delay.cuts import Cuts
from mpiprof.analysis.delay.dependencies import WHOLE_WORK, Dependencies
from mpiprof.columnar import parallel, shares
from mpiprof.columnar.arrays import distinct
from mpiprof.columnar.compiled import for_elements, unsigned
from mpiprof.columnar.excerpts import Rows, Runs
from mpiprof.columnar.shared.spread_array import is_spread
from mpiprof.columnar.table import Array

_CHUNKS_BETWEEN_RELEASES = 5  # in a shared merge


class _GraphColumns(NamedTuple):
    """What the loop reads of the `Dependencies`."""

    # For each node:
    recorded_time: Array
    first_edge: Array
    edge_count: Array
    saved_lag: Array  # what its dependency edges lose; empty if they lose nothing
    # For each edge:
    source: Array
    next_piece: Array
    length: Array


class SlabbedGraph:
    """A graph that can be replayed again and again, for the new times of its `wanted` nodes."""

    def __init__(self, graph: Dependencies, wanted: Array) -> None:
        # Everything depends only on the past, so time gives the order.
        order = shares.sorted_rows(graph.nodes.time)
        self._slabs = shares.Stations(lambda places: _Slab(graph, order[places]), shares.equal_shares(len(order)))
        inputs = self._slabs.each(lambda slab: slab.inputs)
        # The nodes whose times are noted down. The other attributes hold places among them.
        noted = self._noted = distinct(np.concatenate([wanted, *inputs]))
        self._wanted = np.searchsorted(noted, wanted)
        self._inputs = [np.searchsorted(noted, nodes) for nodes in inputs]
        self._outputs = self._slabs.each(lambda slab: slab.own_among(noted[:]))

    def replay(self, cuts: Cuts, saves_lag: bool) -> Array:
        """Return the new times of the wanted nodes. With `saves_lag`, no call takes time to transfer anything."""
        replays = self._slabs.derived(lambda slab: _SlabReplay(slab, cuts, saves_lag))
        times = np.zeros(len(self._noted))
        for slab, (inputs, outputs) in enumerate(zip(self._inputs, self._outputs, strict=True)):
            times[outputs] = replays.call(slab, _SlabReplay.run, times[inputs], self._noted[outputs])
        return times[self._wanted]


class _Slab:
    """Some neighbours in the order of all nodes. Its `inputs` are the nodes of earlier slabs that these depend on."""

    def __init__(self, graph: Dependencies, order: Array) -> None:
        self.order = order
        self._has_all_nodes = not is_spread(graph.nodes.time)
        nodes = Rows() if self._has_all_nodes else Runs.around(order)
        first_edge = nodes.excerpt_of(graph.incoming.first_edge)
        edge_count = nodes.excerpt_of(graph.incoming.edge_count)
        edges = nodes.spanned_by(first_edge, edge_count)
        self.graph = _GraphColumns(
            recorded_time=nodes.excerpt_of(graph.nodes.time),
            first_edge=first_edge,
            edge_count=edge_count,
            saved_lag=nodes.excerpt_of(graph.incoming.transfer_lag),
            source=edges.excerpt_of(graph.edges.source),
            next_piece=edges.excerpt_of(graph.edges.next_piece),
            length=edges.excerpt_of(graph.edges.length),
        )
        self.inputs = np.zeros(0, np.int64)
        if not self._has_all_nodes:
            self._is_own = nodes.zeros(len(first_edge), bool)
            self._is_own[order] = True
            self.inputs = self._sources_elsewhere()
        self.nodes_and_inputs = nodes | Runs.around(self.inputs)

    def _sources_elsewhere(self) -> Array:
        found = []
        for places in parallel.stretches(len(self.order)):
            nodes = np.sort(self.order[places])
            counts = self.graph.edge_count.take(nodes)
            edges_before = np.cumsum(counts) - counts
            edges = np.repeat(self.graph.first_edge.take(nodes) - edges_before, counts) + np.arange(counts.sum())
            sources = self.graph.source.take(edges)
            found.append(sources[~self._is_own.take(sources)])
        return distinct(np.concatenate(found))

    def stretches(self) -> list[slice]:
        """Divide `order` into the parts between which memory is released."""
        if self._has_all_nodes:
            return parallel.stretches(len(self.order))
        # Each part maps some pages of every rank anew, and a rank's excerpts have only a few.
        return parallel.stretches(len(self.order), chunks_each=_CHUNKS_BETWEEN_RELEASES)

    def own_among(self, nodes: Array) -> Array:
        """Return the places of those nodes that belong to this slab."""
        return np.arange(len(nodes)) if self._has_all_nodes else np.flatnonzero(self._is_own.take(nodes))


class _SlabReplay:
    """One replay of one slab. All slabs fetch their cuts at the same time, before the first of them runs."""

    def __init__(self, slab: _Slab, cuts: Cuts, saves_lag: bool) -> None:
        self._slab = slab
        self._graph = slab.graph if saves_lag else slab.graph._replace(saved_lag=np.zeros(0, np.float32))
        first_cut = slab.nodes_and_inputs.and_next_row().excerpt_of(cuts.first_of_node)
        cut_rows = slab.nodes_and_inputs.spanned_by(first_cut).and_next_row()
        self._cuts = Cuts(first_cut, cut_rows.excerpt_of(cuts.piece), cut_rows.excerpt_of(cuts.time_before))

    def run(self, input_times: Array, outputs: Array) -> Array:
        """Return the new times of the nodes in `outputs`, given those of the slab's inputs."""
        slab = self._slab
        replayed = slab.nodes_and_inputs.zeros(len(self._graph.recorded_time), float)
        replayed[slab.inputs] = input_times
        move_nodes = for_elements(_move_nodes, len(self._graph.source))
        graph = self._graph._replace(source=unsigned(self._graph.source))
        for places in slab.stretches():
            move_nodes(unsigned(slab.order[places]), graph, self._cuts, replayed)
            parallel.between_chunks()
        return replayed[outputs]


def _move_nodes(nodes: Array, graph: _GraphColumns, cuts: Cuts, replayed: Array) -> None:
    """Write the new time of each of these nodes into `replayed`, which already holds the times of all earlier nodes."""
    # numba counts a reference each time it takes an array out of a tuple, so do that once.
    recorded_time, first_edge, edge_count, saved_lag, source_of_edge, next_piece, length = graph
    first_cut_of_node, cut_piece, cut_before = cuts

    for node in nodes:
        # A node that depends on nothing keeps its recorded time.
        time = 0.0 if edge_count[node] else float(recorded_time[node])
        for edge in range(first_edge[node], first_edge[node] + edge_count[node]):
            source = source_of_edge[edge]
            reached = replayed[source] + length[edge]
            if len(saved_lag) and next_piece[edge] != WHOLE_WORK:  # a work edge has no lag
                reached -= float(saved_lag[node])
            # Search the source's cuts for the first that lies after the point from which the edge leaves.
            first = first_cut_of_node[source]
            low = first
            high = first_cut_of_node[source + 1]
            while low < high:
                middle = (low + high) // 2
                if cut_piece[middle] < next_piece[edge]:
                    low = middle + 1
                else:
                    high = middle
            if low > first:
                reached -= cut_before[low] - cut_before[first]
            time = max(time, reached)
        replayed[node] = time
