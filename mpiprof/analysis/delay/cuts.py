"""Say where in the dependency graph a replay takes work out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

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


class Cuts(NamedTuple):
    """Work that is taken out between a node and the next node of its chain. The cuts are sorted by node and end."""

    first_of_node: Array  # node n has the cuts from first_of_node[n] to before first_of_node[n + 1]
    end: Array  # the recorded end of the piece that gets shorter
    time_so_far: Array  # the nanoseconds that this cut and the earlier ones of its node take out


def find_cuts(trace: Trace, timeline: Timeline, nodes: Nodes, shortening: Shortening) -> Cuts:
    """Return the cuts that make the pieces shorter. No piece loses more than its duration."""
    first_op_piece = len(timeline.segments)

    def after_op_starts(chunk: RankChunk) -> Cuts:
        ops = timeline.ops_of(chunk)
        numbers, removed = shortening(slice(first_op_piece + ops.start, first_op_piece + ops.stop))
        places = numbers - first_op_piece
        duration = timeline.op_pieces.duration[places]
        # The end of a NCCL kernel that waited is later. That does no harm: no edge leaves from inside a kernel.
        end = timeline.op_pieces.start[places] + duration
        return _cuts_after(places - ops.start, ops.stop - ops.start, end, np.minimum(removed, duration))

    def after_host_nodes(chunk: RankChunk) -> Cuts:
        segments = timeline.segments_of(chunk)
        numbers, removed = shortening(segments)
        bounds = timeline.bounds[segments.start : segments.stop + 1]
        start = bounds.take(numbers - segments.start)
        duration = bounds[1:].take(numbers - segments.start) - start
        node_times = nodes.host_times[rows_in(nodes.host_times, timeline.axis.of_chunk(chunk))]
        node = count_up_to(node_times, start) - 1
        end = start % timeline.axis.span + duration
        return _cuts_after(node, len(node_times), end, np.minimum(removed, duration))

    first_of_node = scratch.Column(np.int32)
    ends = scratch.Column(np.int64)
    times = scratch.Column(np.float64)
    # No work follows the end of a GPU operation, or a hub.
    first_of_node.append(constant(0, nodes.first_op_start, np.int32))
    for cuts_in in (after_op_starts, after_host_nodes) if nodes.first_op_start else (after_host_nodes,):
        for cuts in trace.each_chunk(cuts_in):
            first_of_node.append(shifted(cuts.first_of_node, len(ends)))
            ends.append(cuts.end)
            times.append(cuts.time_so_far)
    first_of_node.append(constant(len(ends), len(nodes.time) - nodes.first_hub + 1, np.int32))
    return Cuts(first_of_node.finish(), ends.finish(), times.finish())


def _cuts_after(node: Array, node_count: int, end: Array, time: Array) -> Cuts:
    """Return the cuts of some neighbouring nodes, which count from 0. `first_of_node` lacks its last row."""
    counts = np.bincount(node, minlength=node_count)
    first_of_node = np.cumsum(counts) - counts
    time_before = np.append(0.0, np.cumsum(time))
    time_so_far = time_before[1:] - time_before.take(first_of_node.take(node))
    return kept(Cuts(first_of_node.astype(np.int32), end, time_so_far))
