"""Predict what removing a delay would gain, by replaying the recorded dependencies with some work made shorter.

The replay goes through the nodes of the dependency graph in the order of their recorded times. A node happens as soon
as all its incoming edges allow. Work and transfer keep their recorded lengths, less what is cut. Waiting has no length
of its own: it comes back only where a partner is still late. So the gain is small if another rank is nearly as slow.
"""

import numpy as np
import xxhash

from mpiprof.analysis.delay.cuts import Shortening, find_cuts
from mpiprof.analysis.delay.dependencies import find_dependencies
from mpiprof.analysis.delay.graph_nodes import RecordedRun
from mpiprof.analysis.delay.graph_slabs import SlabbedGraph
from mpiprof.analysis.matching.pairing import Matches
from mpiprof.analysis.timeline.activities import Kind, Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar import parallel
from mpiprof.columnar.arrays import rows_in
from mpiprof.columnar.table import Array, constant
from mpiprof.trace import operations
from mpiprof.trace.merged import Trace


class Replay:
    """A run's dependency graph, ready to be replayed with different work removed."""

    def __init__(self, trace: Trace, matches: Matches, waits: Waits, timeline: Timeline, window: Window) -> None:
        self._trace = trace
        self._timeline = timeline
        self._window = window
        graph = find_dependencies(RecordedRun(trace, matches, waits, timeline, window))
        self._nodes = graph.nodes
        self._graph = SlabbedGraph(graph, wanted=graph.nodes.on_host(np.append(window.starts, window.ends)))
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
        digest = xxhash.xxh3_128_digest(numbers.data) + xxhash.xxh3_128_digest(removed.data)
        if digest not in self._known_gains:
            self._known_gains[digest] = max(self.length - self._window_length(_shortening(numbers, removed)), 0.0)
        return self._known_gains[digest]

    def _window_length(self, shortening: Shortening, saves_lag: bool = False) -> float:
        """Replay the run with some pieces made shorter, and return the window's length in nanoseconds."""
        cuts = find_cuts(self._trace, self._timeline, self._nodes, shortening)
        starts, ends = np.split(self._graph.replay(cuts, saves_lag), 2)
        return self._window.length(starts, ends)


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
