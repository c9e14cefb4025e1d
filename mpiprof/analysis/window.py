"""The part of the run that the figures are about."""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.tape import Tape
from mpiprof.errors import MpiprofError, did_you_mean
from mpiprof.trace import operations
from mpiprof.trace.arrays import containing, group_max, group_min, pick, union
from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array


@dataclass(frozen=True)
class Window:
    """Each rank's share of it, as intervals on the tape."""

    tape: Tape
    starts: Array
    ends: Array
    whole_run: bool

    def holds(self, rank: Array, time: Array) -> Array:
        return containing(self.starts, self.ends, self.tape.at(rank, time)) >= 0

    def length(self, starts: Array | None = None, ends: Array | None = None) -> float:
        """In nanoseconds: as it was, or with the intervals moved to these times."""
        starts = self.starts % self.tape.span if starts is None else starts
        ends = self.ends % self.tape.span if ends is None else ends
        if self.whole_run and len(starts):
            return float(ends.max() - starts.min())
        starts, ends = union(starts, ends)
        return float((ends - starts).sum())


def choose_window(trace: Trace, tape: Tape, region: str | None) -> Window:
    events, ranks = trace.events, np.arange(trace.size)
    if region is not None:
        chosen = events.ranges[events.names.map(lambda name: name == region)[events.ranges.name]]
        if len(chosen) == 0:
            known = sorted({events.names[name] for name in np.unique(events.ranges.name)})
            listed = f"The ranges are: {', '.join(known[:20])}." if known else "The run has no NVTX ranges."
            raise MpiprofError(f"There is no NVTX range '{region}'.{did_you_mean(region, known)} {listed}")
        return Window(tape, *union(*tape.intervals(chosen)), whole_run=False)
    first, last = rank_extents(trace)
    calls = events.calls
    init = calls[events.names.map(operations.is_init)[calls.name]]
    final = calls[events.names.map(operations.is_finalize)[calls.name]]
    first[init.rank], last[final.rank] = init.end, final.start
    seen = last >= first
    return Window(tape, tape.at(ranks, first)[seen], tape.at(ranks, last)[seen], whole_run=True)


def rank_extents(trace: Trace) -> tuple[Array, Array]:
    """The times of each rank's first and last events."""
    tables = (trace.events.calls, trace.events.ranges, trace.events.gpu_ops)
    rank = np.concatenate([table.rank for table in tables])
    starts = np.concatenate([tables[0].start, tables[1].start, trace.events.gpu_ops.launch])
    first = group_min(rank, starts, trace.size, starts.max(initial=1))
    return first, group_max(rank, np.concatenate([table.end for table in tables]), trace.size, 0)


def selected_calls(trace: Trace, window: Window) -> Array:
    """What begins inside the window, and the NCCL kernels launched there."""
    calls, names = trace.events.calls, trace.events.names
    began = np.where(calls.gpu_op >= 0, pick(trace.events.gpu_ops.launch, calls.gpu_op), calls.start)
    finalizes = names.map(operations.is_finalize)[calls.name] & window.whole_run
    return (window.holds(calls.rank, began) | finalizes) & ~names.map(operations.is_init)[calls.name]
