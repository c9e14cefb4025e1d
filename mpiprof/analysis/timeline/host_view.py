"""Cut the time of a chunk's ranks into segments, and say what the host does in each.

A segment ends wherever a call begins, stops waiting or ends, wherever the innermost NVTX range changes, and at every
*mark*. Marks are the other times that matter to later steps, such as the edges of the window and of GPU operations.

A segment's activity is the first of these that applies: a call's wait, the rest of a call, untraced time, the innermost
NVTX range, or the gap between two calls. All times here are on the flat axis.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiprof.analysis.thresholds import timeline as thresholds
from mpiprof.analysis.timeline.activities import Kind, Segments, View
from mpiprof.analysis.timeline.numbering import NO_CALL_LABEL, ActivityNumbering
from mpiprof.analysis.timeline.regions import busiest_threads
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar.arrays import containing, group_sum, union
from mpiprof.columnar.compiled import for_elements
from mpiprof.columnar.table import Array
from mpiprof.trace.events import Calls, GpuOps
from mpiprof.trace.merged import RankChunk, Trace
from mpiprof.trace.time_axis import FlatTimeAxis


def working_threads(trace: Trace, chunk: RankChunk) -> Array:
    """Return the thread that does each rank's work, or -1 if the rank has no events in the chunk.

    It is the thread with the most MPI calls. Failing that, it launches the GPU's work, or else has the most ranges.
    """
    events = trace.events
    calls = events.calls[chunk.calls]
    working_thread = busiest_threads(events.ranges[chunk.ranges], trace.size)
    launching_thread = _launching_threads(trace, events.gpu_ops[chunk.gpu_ops])
    for thread in (launching_thread, busiest_threads(calls[calls.gpu_op < 0], trace.size)):
        working_thread = np.where(thread >= 0, thread, working_thread)
    return working_thread


def _launching_threads(trace: Trace, ops: GpuOps) -> Array:
    """Return each rank's main thread if that makes a fair part of the launches, and else the thread that makes most.

    PyTorch launches the backward pass from another thread, which sleeps through all else that the program does.
    """
    if len(ops) == 0:
        return np.full(trace.size, -1)
    main_thread = np.array([rank.main_thread or -1 for rank in trace.ranks])
    launches = np.bincount(ops.rank, minlength=trace.size)
    by_main_thread = group_sum(ops.rank, ops.thread == main_thread[ops.rank], trace.size)
    main_thread_leads = by_main_thread > thresholds.MAIN_THREAD_LAUNCH_SHARE * launches
    return np.where(main_thread_leads, main_thread, busiest_threads(ops, trace.size))


@dataclass(frozen=True)
class HostCalls:
    """The MPI calls that a chunk's timeline shows, in order and without overlap."""

    rows: Array  # of the trace's calls
    calls: Calls
    unmatched: Array
    start: Array
    wait_end: Array
    end: Array  # cut back to the start of the next call, since the calls of two threads can overlap
    recorded_end: Array

    @classmethod
    def of(cls, trace: Trace, waits: Waits, axis: FlatTimeAxis, chunk: RankChunk, working_thread: Array) -> "HostCalls":
        calls = trace.events.calls[chunk.calls]
        shown = calls.gpu_op < 0
        shown[shown] = _in_foreground(calls[shown], axis, working_thread)
        rows = np.flatnonzero(shown) + chunk.calls.start
        calls = calls[shown]

        start, recorded_end = axis.intervals(calls)
        next_start = np.append(start[1:], recorded_end[-1:])
        end = np.minimum(recorded_end, next_start)
        wait_end = np.minimum(start + waits.wait.take(rows), end)
        return cls(rows, calls, waits.unmatched.take(rows), start, wait_end, end, recorded_end)

    def irregular_ends(self) -> Array:
        """Return the recorded ends at which no segment would end otherwise. The replay needs a bound at each."""
        return self.recorded_end[(self.recorded_end != self.end) | (self.recorded_end < self.start)]


def _in_foreground(calls: Calls, axis: FlatTimeAxis, working_thread: Array) -> Array:
    """Return False for each call in which a helper thread sits while the working thread makes calls of its own."""
    by_worker = calls.thread == working_thread.take(calls.rank)
    if by_worker.all():
        return by_worker
    starts, ends = axis.intervals(calls)
    worker_starts = np.sort(starts[by_worker])
    worker_enters_meanwhile = np.searchsorted(worker_starts, ends) > np.searchsorted(worker_starts, starts)
    worker_is_in_a_call = containing(*union(starts[by_worker], ends[by_worker]), starts) >= 0
    return by_worker | ~(worker_enters_meanwhile | worker_is_in_a_call)


class Marks(NamedTuple):
    """Sorted, distinct times at which segments must end, and what holds from each time to the next."""

    time: Array  # has one row more than the others: the end of the chunk
    rank_start: Array  # where the rank's part of the axis begins
    traced: Array  # between the rank's first event and its last
    in_window: Array


class RangeChanges(NamedTuple):
    """The sorted times at which the innermost NVTX range changes, and what holds from each time on."""

    time: Array
    range: Array  # a row of the trace's ranges, or -1
    activity: Array


class _CallSteps(NamedTuple):
    """What the loop needs of each host call."""

    row: Array
    start: Array
    wait_end: Array
    end: Array
    activity: Array  # of the part that follows the wait
    label: Array  # for the gaps on both sides


class _ActivityNumbers(NamedTuple):
    """What the loop needs of the `ActivityNumbering`."""

    wait: int
    untraced: int
    first_gap: int
    label_count: int


def cut_into_segments(
    marks: Marks, host: HostCalls, changes: RangeChanges, numbering: ActivityNumbering, axis: FlatTimeAxis
) -> tuple[Array, Segments, View]:
    """Return the segments' starts, the segments, and the host's view of them without regard to the GPU.

    The segments' `step` counts from the chunk's first host call.
    """
    names = host.calls.name
    steps = _CallSteps(
        row=host.rows,
        start=host.start,
        wait_end=host.wait_end,
        end=host.end,
        activity=np.where(host.unmatched, numbering.unnamed(Kind.UNMATCHED), numbering.named(Kind.TRANSFER, names)),
        label=numbering.label_of_name.take(names),
    )
    numbers = _ActivityNumbers(
        wait=int(numbering.unnamed(Kind.WAIT)),
        untraced=int(numbering.unnamed(Kind.UNTRACED)),
        first_gap=int(numbering.unnamed(Kind.GAP)),
        label_count=numbering.label_count,
    )
    range_count = len(changes.time) // 2
    cut = for_elements(_cut, len(host.rows) + range_count + len(marks.time))
    starts, activity, innermost, step, selected, waits_in = cut(marks, steps, changes, numbers, axis.span)
    segments = Segments(activity=activity, range=innermost, step=step, selected=selected, idle=waits_in >= 0)
    return starts, segments, View.of(activity=activity, waits_in=waits_in)


def _cut(
    marks: Marks, calls: _CallSteps, changes: RangeChanges, numbers: _ActivityNumbers, span: int
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Walk through the marks, the calls and the changes of range together, and write a row for each segment."""
    call_count = len(calls.row)
    change_count = len(changes.time)
    most_segments = len(marks.time) + 3 * call_count + change_count  # a call has a start, a wait's end and an end
    starts = np.empty(most_segments, np.int64)
    activity = np.empty(most_segments, np.int32)
    innermost = np.empty(most_segments, np.int32)
    steps = np.empty(most_segments, np.int32)
    selected = np.empty(most_segments, np.bool_)
    waits_in = np.empty(most_segments, np.int32)

    now = marks.time[0]
    row = 0
    # The latest mark, call and change of range that are not after `now`.
    mark = 0
    step = -1
    change = -1
    while now < marks.time[-1]:
        while marks.time[mark + 1] <= now:
            mark += 1
        while step + 1 < call_count and calls.start[step + 1] <= now:
            step += 1
        while change + 1 < change_count and changes.time[change + 1] <= now:
            change += 1

        until = marks.time[mark + 1]
        if step + 1 < call_count:
            until = min(until, calls.start[step + 1])
        if change + 1 < change_count:
            until = min(until, changes.time[change + 1])

        starts[row] = now
        steps[row] = step
        selected[row] = marks.in_window[mark]
        innermost[row] = changes.range[change] if change >= 0 else -1
        waits_in[row] = -1
        if step >= 0 and now < calls.wait_end[step]:
            activity[row] = numbers.wait
            waits_in[row] = calls.row[step]
            until = min(until, calls.wait_end[step])
        elif step >= 0 and now < calls.end[step]:
            activity[row] = calls.activity[step]
            until = min(until, calls.end[step])
        elif not marks.traced[mark]:
            activity[row] = numbers.untraced
        elif innermost[row] >= 0:
            activity[row] = changes.activity[change]
        else:
            # The neighbouring calls on the flat axis may be those of other ranks.
            follows_call = step >= 0 and calls.start[step] >= marks.rank_start[mark]
            precedes_call = step + 1 < call_count and calls.start[step + 1] < marks.rank_start[mark] + span
            label_before = calls.label[step] if follows_call else NO_CALL_LABEL
            label_after = calls.label[step + 1] if precedes_call else NO_CALL_LABEL
            activity[row] = numbers.first_gap + label_before * numbers.label_count + label_after
        now = until
        row += 1
    return starts[:row], activity[:row], innermost[:row], steps[:row], selected[:row], waits_in[:row]
