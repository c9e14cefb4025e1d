"""Say where in the dependency graph a replay takes work out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.delay.dependencies import WHOLE_WORK
from mpiprof.analysis.delay.graph_nodes import Nodes
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.columnar import scratch
from mpiprof.columnar.arrays import count_up_to, rows_in, shifted
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array, constant
from mpiprof.trace.merged import RankChunk, Trace

# Given a range of the timeline's pieces, this returns the sorted numbers of those that get shorter, and the nanoseconds
# that each loses.
Shortening = Callable[[slice], tuple[Array, Array]]

_NO_PIECE = WHOLE_WORK  # no edge leaves after this piece


class Cuts(NamedTuple):
    """Work that is taken out between a node and the next node of its chain. The cuts are sorted by node and piece.

    Each chunk's cuts end with a row that is no cut. So the difference between any cut's `time_before` and that of a
    later row of its node, or of the row after those, is the time that the cuts between them take out.
    """

    first_of_node: Array  # node n has the cuts from first_of_node[n] to before first_of_node[n + 1]
    piece: Array  # that gets shorter: a segment, counted from its chunk's first, or 0 for a GPU operation
    time_before: Array  # the nanoseconds that the earlier cuts of its chunk take out


def find_cuts(trace: Trace, timeline: Timeline, nodes: Nodes, shortening: Shortening) -> Cuts:
    """Return the cuts that make the pieces shorter. No piece loses more than its duration."""
    first_op_piece = len(timeline.segments)

    def after_op_starts(chunk: RankChunk) -> Cuts:
        ops = timeline.ops_of(chunk)
        numbers, removed = shortening(slice(first_op_piece + ops.start, first_op_piece + ops.stop))
        places = numbers - first_op_piece
        first_of_node = np.searchsorted(places, np.arange(ops.start, ops.stop))
        time = np.minimum(removed, timeline.op_pieces.duration[places])
        return _cuts_of_chunk(first_of_node, np.zeros(len(places), np.int32), time)

    def after_host_nodes(chunk: RankChunk) -> Cuts:
        segments = timeline.segments_of(chunk)
        numbers, removed = shortening(segments)
        pieces = numbers - segments.start
        bounds = timeline.bounds[segments.start : segments.stop + 1]
        duration = bounds[1:].take(pieces) - bounds.take(pieces)
        node_pieces = nodes.host_pieces[rows_in(nodes.host_times, timeline.axis.of_chunk(chunk))]
        return _cuts_of_chunk(count_up_to(pieces, node_pieces - 1), pieces, np.minimum(removed, duration))

    first_of_node = scratch.Column(np.int32)
    pieces = scratch.Column(np.int32)
    times = scratch.Column(np.float64)
    # No work follows the end of a GPU operation, or a hub.
    first_of_node.append(constant(0, nodes.first_op_start, np.int32))
    for cuts_in in (after_op_starts, after_host_nodes) if nodes.first_op_start else (after_host_nodes,):
        for cuts in trace.each_chunk(cuts_in):
            first_of_node.append(shifted(cuts.first_of_node, len(pieces)))
            pieces.append(cuts.piece)
            times.append(cuts.time_before)
    first_of_node.append(constant(len(pieces), len(nodes.time) - nodes.first_hub + 1, np.int32))
    return Cuts(first_of_node.finish(), pieces.finish(), times.finish())


def _cuts_of_chunk(first_of_node: Array, pieces: Array, time: Array) -> Cuts:
    """Return a chunk's cuts with their closing row. `first_of_node` lacks its last row."""
    all_pieces = np.append(pieces.astype(np.int32), np.int32(_NO_PIECE))
    time_before = np.zeros(len(all_pieces))
    np.cumsum(time, out=time_before[1:])
    return kept(Cuts(first_of_node.astype(np.int32), all_pieces, time_before))
