"""One rank's events in order, as the input of the search for a loop."""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.thresholds import loop as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.columnar.arrays import group_ids, rows_in
from mpiprof.columnar.table import Array, Table, column
from mpiprof.trace import operations
from mpiprof.trace.events import GpuKind, Spans
from mpiprof.trace.merged import Trace


@dataclass(frozen=True)
class Sequence(Table):
    """Events in order of time. Each covers the time from `since`, when the one before it ended, to its own end."""

    token: Array = column(np.int64)  # equal for events that look alike
    since: Array = column(np.int64)
    start: Array = column(np.int64)
    end: Array = column(np.int64)
    is_collective: Array = column(np.bool_, 0)

    @property
    def work(self) -> Array:
        """The time before each event, in which the rank worked."""
        return self.start - self.since

    @property
    def weight(self) -> Array:
        """How much each event counts in the rank's rhythm."""
        return self.work + thresholds.CALL_TIME_WEIGHT * (self.end - self.start)


def ranges_of(trace: Trace, timeline: Timeline, window: Window, rank: int) -> Spans:
    """Return the NVTX ranges of the rank's working thread in the window. Numbered ranges share one name."""
    rows = trace.rows_of_rank("ranges", rank)
    ranges = trace.events.ranges[rows].but(name=timeline.range_names[rows])
    return ranges[(ranges.thread == timeline.working_thread[rank]) & window.holds(ranges.rank, ranges.start)]


def sequence_of(trace: Trace, timeline: Timeline, window: Window, rank: int) -> tuple[Sequence, bool]:
    """Return the rank's MPI calls and the starts of its ranges. Failing those, its NCCL kernels or its kernels.

    The second value says whether the events are the host's.
    """
    on_host = _host_events(trace, timeline, window, rank)
    ops = trace.events.gpu_ops[trace.rows_of_rank("gpu_ops", rank)]
    ops = ops[window.holds(ops.rank, ops.launch)]
    nccl = ops[ops.kind == GpuKind.NCCL]
    # A NCCL program makes a few MPI calls to set itself up, and no more.
    if len(on_host) >= max(thresholds.MIN_STEPS, len(nccl)):
        return on_host, True
    if len(nccl) >= thresholds.MIN_STEPS:
        events = Sequence.of(token=nccl.name, start=nccl.start, end=nccl.end)
        return _in_order(events, window, rank), False
    kernels = ops[ops.kind == GpuKind.KERNEL]
    # A kernel is work, and so its event is its end.
    events = Sequence.of(token=kernels.name, start=kernels.end, end=kernels.end)
    return _in_order(events, window, rank), False


def _host_events(trace: Trace, timeline: Timeline, window: Window, rank: int) -> Sequence:
    rows = timeline.host_calls[rows_in(timeline.host_calls, trace.rows_of_rank("calls", rank))]
    rows = rows[window.holds(trace.events.calls.rank[rows], trace.events.calls.start[rows])]
    calls = trace.events.calls[rows]

    # The communicator tells calls of one name apart. Peers and tags do not: they may change from step to step.
    transfers = trace.events.transfers[trace.rows_of_rank("transfers", rank)]
    all_calls = trace.rows_of_rank("calls", rank)
    comm = np.full(all_calls.stop - all_calls.start, -1)
    comm[transfers.posted - all_calls.start] = transfers.comm

    ranges = ranges_of(trace, timeline, window, rank)
    names = np.concatenate([calls.name, ranges.name])
    comms = np.concatenate([comm[rows - all_calls.start], np.full(len(ranges), -2)])
    is_collective = trace.events.names.map(operations.is_collective).take(calls.name)
    events = Sequence.of(
        token=group_ids(names, comms),
        start=np.concatenate([calls.start, ranges.start]),
        end=np.concatenate([calls.end, ranges.start]),
        is_collective=np.concatenate([is_collective, np.zeros(len(ranges), bool)]),
    )
    return _in_order(events, window, rank)


def _in_order(events: Sequence, window: Window, rank: int) -> Sequence:
    """Sort the events, cut off what overlaps, and note when the event before each ended."""
    if len(events) == 0:
        return events
    events = events[np.argsort(events.start, kind="stable")]
    window_start = window.starts[np.searchsorted(window.starts, rank * window.axis.span)] % window.axis.span
    end = np.maximum.accumulate(events.end)
    since = np.append(window_start, end[:-1])
    return events.but(since=since, start=np.clip(events.start, since, end), end=end)
