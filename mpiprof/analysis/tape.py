"""All ranks' timelines laid end to end, so that one sorted array and one search serve them all."""

from dataclasses import dataclass

import numpy as np

from mpiprof.errors import MpiprofError
from mpiprof.trace.events import Spans
from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array


@dataclass(frozen=True)
class Tape:
    span: int  # each rank's length; all times are below it

    @classmethod
    def of(cls, trace: Trace) -> "Tape":
        span = max(int(table.end.max(initial=0)) for table in trace.events.span_tables().values()) + 2
        if span * trace.size >= 1 << 62:
            raise MpiprofError("The reports' times lie years apart, so they cannot be from one run.")
        return cls(span)

    def at(self, rank: Array, time: Array | int) -> Array:
        return rank.astype(np.int64) * self.span + time

    def intervals(self, spans: Spans) -> tuple[Array, Array]:
        return self.at(spans.rank, spans.start), self.at(spans.rank, spans.end)
