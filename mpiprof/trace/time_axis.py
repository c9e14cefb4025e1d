"""All ranks' timelines laid end to end, so that one sorted array and one search serve all ranks."""

from dataclasses import dataclass

import numpy as np

from mpiprof.columnar.table import Array
from mpiprof.errors import MpiprofError
from mpiprof.trace.events import Spans
from mpiprof.trace.merged import RankChunk, Trace

_MARGIN_NS = 2  # after the last event, so that one rank's stretch never touches the next rank's
_LONGEST_AXIS_NS = 1 << 62  # so that the sum of two positions fits in 64 bits


@dataclass(frozen=True)
class FlatTimeAxis:
    """An axis on which a time of a rank has the position `rank * span + time`."""

    span: int  # the length of each rank's stretch, in nanoseconds. All times of the trace are below it

    @classmethod
    def of(cls, trace: Trace) -> "FlatTimeAxis":
        """Return an axis that is just long enough for this trace."""
        # The extents cover the longest tables, which so need not be read again.
        _, last_times = trace.extents
        covered_tables = ("calls", "ranges", "gpu_ops")
        other_ends = [table.end for name, table in trace.events.span_tables().items() if name not in covered_tables]
        span = max(int(ends.max(initial=0)) for ends in (last_times, *other_ends)) + _MARGIN_NS
        if span * trace.size >= _LONGEST_AXIS_NS:
            raise MpiprofError("The reports' times lie years apart, so they cannot be from one run.")
        return cls(span)

    def at(self, rank: Array, time: Array | int) -> Array:
        """Return the position of each rank's time."""
        return np.multiply(rank, self.span, dtype=np.int64) + time

    def of_chunk(self, chunk: RankChunk) -> slice:
        """Return the stretch of the axis that the chunk's ranks take."""
        return slice(chunk.ranks.start * self.span, chunk.ranks.stop * self.span)

    def intervals(self, spans: Spans) -> tuple[Array, Array]:
        """Return the positions of the spans' starts and of their ends."""
        rank_offset = np.multiply(spans.rank, self.span, dtype=np.int64)
        return rank_offset + spans.start, rank_offset + spans.end
