"""Build the timeline, one chunk of ranks at a time.

For each chunk:

1. Choose the calls, NVTX ranges and GPU operations that the timeline shows.
2. Cut the time into segments wherever any of those begins or ends, and give each segment the host's activity.
3. Lay the hidden waits and the GPU's work over the segments, which gives the two views.
4. Add up the time in each activity.

The chunks' parts are then joined end to end. `activities` explains the terms.
"""

from dataclasses import dataclass, replace

import numpy as np

from mpiprof.analysis.timeline.activities import BlockingCudaCalls, Kind, Pieces, Segments, Shares, Timeline, View
from mpiprof.analysis.timeline.gpu_view import GpuWork, HostState
from mpiprof.analysis.timeline.host_view import HostCalls, Marks, RangeChanges, cut_into_segments, working_threads
from mpiprof.analysis.timeline.numbering import ActivityNumbering
from mpiprof.analysis.timeline.regions import Regions, busiest_threads, folded_names
from mpiprof.analysis.timeline.shares import ChunkSegments, ShareCounter
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.waits.hidden_waits import HiddenWaitFinder, HiddenWaits
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar import scratch
from mpiprof.columnar.arrays import containing, count_up_to, distinct, group_max, pick, shifted
from mpiprof.columnar.keeping import kept
from mpiprof.columnar.table import Array
from mpiprof.trace.events import Spans
from mpiprof.trace.merged import RankChunk, Trace

_WAITS_FOR_A_THREAD = ("futex", "pthread_cond_wait", "pthread_cond_timedwait")


def build_timeline(trace: Trace, waits: Waits, window: Window) -> Timeline:
    """Return what each rank does at each moment of the run."""
    builder = _ChunkBuilder(trace, waits, window)
    timeline = _GrowingTimeline(builder)
    for part in trace.each_chunk(builder.build):
        timeline.append(part)
    return timeline.finish()


@dataclass(frozen=True)
class _ChunkEvents:
    """The events that a chunk's timeline shows."""

    host: HostCalls
    regions: Regions
    hidden: HiddenWaits
    gpu: GpuWork
    blocking_calls: BlockingCudaCalls
    working_thread: Array  # for each rank of the chunk


@dataclass(frozen=True)
class _ChunkTimeline(ChunkSegments):
    """A chunk's part of the timeline. The fields are those of `Timeline`."""

    host_calls: Array
    gpu_ops: Array
    blocking_calls: BlockingCudaCalls
    hidden: HiddenWaits
    working_thread: Array
    shares: Shares


class _ChunkBuilder:
    """Builds the timeline of any chunk. Several threads use it at once, so it changes nothing after it is made."""

    def __init__(self, trace: Trace, waits: Waits, window: Window) -> None:
        self.trace = trace
        self.axis = window.axis
        self.hidden_waits = HiddenWaitFinder(trace, waits, window.axis)
        self.range_names = folded_names(trace)
        self.numbering = ActivityNumbering(trace.events.names)  # after `folded_names`, which adds names
        # Without a GPU or hidden waits, the view shows the segments' own activities, which need not be stored twice.
        self.view_repeats_segments = len(trace.events.gpu_ops) == 0 and not self.hidden_waits.possible
        # If the timeline also shows every call, a segment's `step` is the call that it may wait in.
        self.view_repeats_steps = self.view_repeats_segments and _calls_have_one_thread(trace)
        self._waits = waits
        self._window = window
        self._first_event, self._last_event = trace.extents
        self._synchronises = trace.events.names.map(lambda name: "Synchronize" in name)
        self._waits_for_thread = trace.events.names.map(lambda name: name.startswith(_WAITS_FOR_A_THREAD))
        self._share_counter = ShareCounter(trace, waits, window.axis, self.numbering)

    def build(self, chunk: RankChunk) -> _ChunkTimeline:
        events = self._shown_events(chunk)
        part = self._segments(chunk, events)
        shares = self._share_counter.of_chunk(chunk, part)
        if self.view_repeats_segments:
            part = replace(part, views=[view.but(activity=-1) for view in part.views])  # a constant takes no memory
        if self.view_repeats_steps:
            part = replace(part, views=[view.but(waits_in=-1) for view in part.views])
        if len(events.regions.changes) == 0:
            part = replace(part, segments=part.segments.but(range=-1))
        long_columns = dict(vars(part))
        long_columns["host_calls"] = events.host.rows.astype(np.int32)
        long_columns["gpu_ops"] = events.gpu.rows.astype(np.int32)
        return _ChunkTimeline(
            **kept(long_columns),
            blocking_calls=events.blocking_calls,
            hidden=events.hidden,
            working_thread=events.working_thread,
            shares=shares,
        )

    def _shown_events(self, chunk: RankChunk) -> _ChunkEvents:
        trace = self.trace
        working_thread = working_threads(trace, chunk)
        host = HostCalls.of(trace, self._waits, self.axis, chunk, working_thread)
        regions = Regions(trace.events.ranges[chunk.ranges], self.axis, working_thread)
        hidden = self.hidden_waits.of_chunk(chunk, host.rows, regions.changes)

        gpu = GpuWork.of(trace, self._waits, self.axis, chunk, host)
        launching_thread = busiest_threads(trace.events.gpu_ops[chunk.gpu_ops], trace.size)
        blocking_calls = gpu.blocking_calls(
            trace.events.cuda_waits[chunk.cuda_waits],
            self._synchronises,
            threads=[working_thread, regions.main_thread, launching_thread],
        )
        if len(gpu.rows):
            in_os_calls = gpu.blocking_os_calls(self._waits_for_threads(chunk, working_thread))
            at_the_end = gpu.final_waits(self._last_on_host(chunk, host))
            blocking_calls = BlockingCudaCalls.concat([blocking_calls, in_os_calls, at_the_end])
            blocking_calls = blocking_calls[np.argsort(blocking_calls.start, kind="stable")]
        shown_thread = np.where(regions.main_thread >= 0, regions.main_thread, working_thread)
        return _ChunkEvents(host, regions, hidden, gpu, blocking_calls, shown_thread[chunk.ranks])

    def _waits_for_threads(self, chunk: RankChunk, working_thread: Array) -> Spans:
        """Return the OS calls in which the chunk's working threads wait for other threads."""
        first_rows = self.trace.first_rows["os_calls"]
        os_calls = self.trace.events.os_calls[first_rows[chunk.ranks.start] : first_rows[chunk.ranks.stop]]
        return os_calls[(os_calls.thread == working_thread[os_calls.rank]) & self._waits_for_thread[os_calls.name]]

    def _last_on_host(self, chunk: RankChunk, host: HostCalls) -> Array:
        """Return for each rank when its last call, range or wait for the GPU ends."""
        events = self.trace.events
        tables = (host.calls, events.ranges[chunk.ranges], events.cuda_waits[chunk.cuda_waits])
        return np.max([group_max(spans.rank, spans.end, self.trace.size) for spans in tables], axis=0)

    def _segments(self, chunk: RankChunk, events: _ChunkEvents) -> ChunkSegments:
        marks = self._marks(chunk, events)
        changes = self._range_changes(chunk, events.regions)
        starts, segments, view = cut_into_segments(marks, events.host, changes, self.numbering, self.axis)
        if len(events.hidden):
            view = self._with_hidden_waits(view, starts, events.hidden)
        if len(events.gpu.rows) == 0:
            return ChunkSegments(starts, segments, Pieces.of(), [view])

        op_pieces = self._op_pieces(chunk, events)
        in_call = starts < pick(events.host.end, segments.step)
        host = HostState(view, starts, in_call, waiting=segments.idle)
        views, idle = events.gpu.views(host, events.blocking_calls, op_pieces.activity, self.numbering)
        return ChunkSegments(starts, segments.but(idle=idle), op_pieces, views)

    def _marks(self, chunk: RankChunk, events: _ChunkEvents) -> Marks:
        """Return the times, other than those of calls and ranges, at which a segment must end."""
        axis = self.axis
        window = self._window.of_chunk(chunk)
        ranks = np.arange(chunk.ranks.start, chunk.ranks.stop)
        first_event = axis.at(ranks, self._first_event[chunk.ranks])
        last_event = axis.at(ranks, self._last_event[chunk.ranks])
        rank_bounds = axis.at(np.append(ranks, chunk.ranks.stop), 0)
        all_times = [
            rank_bounds,
            first_event,
            last_event,
            window.starts,
            window.ends,
            events.hidden.start,
            events.hidden.end,
            events.host.irregular_ends(),
            *events.gpu.marks(),
            events.blocking_calls.start,
            events.blocking_calls.end,
        ]
        times = distinct(np.concatenate(all_times))
        starts = times[:-1]
        rank_in_chunk = starts // axis.span - chunk.ranks.start
        return Marks(
            time=times,
            rank_start=rank_bounds[rank_in_chunk],
            traced=(starts >= first_event[rank_in_chunk]) & (starts < last_event[rank_in_chunk]),
            in_window=containing(window.starts, window.ends, starts) >= 0,
        )

    def _range_changes(self, chunk: RankChunk, regions: Regions) -> RangeChanges:
        rows = shifted(regions.rows_from_changes(), chunk.ranges.start)
        activity = self.numbering.named(Kind.REGION, pick(self.range_names, rows))
        return RangeChanges(regions.changes, rows, activity)

    def _with_hidden_waits(self, view: View, starts: Array, hidden: HiddenWaits) -> View:
        """Return the view with each hidden wait shown as a wait of the call that follows it."""
        hidden_row = containing(hidden.start, hidden.end, starts)
        return View.of(
            activity=np.where(hidden_row >= 0, self.numbering.unnamed(Kind.WAIT), view.activity),
            waits_in=np.where(view.waits_in >= 0, view.waits_in, pick(hidden.call, hidden_row)),
        )

    def _op_pieces(self, chunk: RankChunk, events: _ChunkEvents) -> Pieces:
        """Return a piece for each GPU operation. It belongs to the NVTX range in which it was launched, if any."""
        gpu = events.gpu
        ops = gpu.ops
        window = self._window.of_chunk(chunk)
        range_in_chunk = events.regions.of_thread(ops.rank, ops.thread, gpu.launch % self.axis.span)
        range_row = shifted(range_in_chunk, chunk.ranges.start)
        is_nccl = gpu.call >= 0
        is_unmatched = pick(self._waits.unmatched, gpu.call, False)
        kind = np.select(
            [is_unmatched, is_nccl, range_row >= 0],
            [Kind.UNMATCHED, Kind.TRANSFER, Kind.REGION],
            default=Kind.GPU_OP,
        )
        name = np.select(
            [kind == Kind.REGION, is_nccl],
            [pick(self.range_names, range_row), pick(self.trace.events.calls.name, gpu.call)],
            default=ops.name,
        )
        return Pieces.of(
            rank=ops.rank,
            start=ops.start,
            duration=gpu.end - gpu.wait_end,
            activity=self.numbering.named(kind, name),
            range=range_row,
            step=count_up_to(events.host.start, gpu.launch) - 1,
            gpu_name=ops.name,
            selected=containing(window.starts, window.ends, gpu.launch) >= 0,
        )


def _calls_have_one_thread(trace: Trace) -> bool:
    """Return whether each rank makes all its calls on one thread."""
    lowest = trace.reduced("calls", "thread", np.minimum, 0)
    highest = trace.reduced("calls", "thread", np.maximum, 0)
    return bool((lowest == highest).all())


class _GrowingTimeline:
    """Joins the chunks' parts, in the order of their ranks."""

    def __init__(self, builder: _ChunkBuilder) -> None:
        self._builder = builder
        self._has_gpu = len(builder.trace.events.gpu_ops) > 0

        self._bounds = scratch.Column(np.int64)
        self._segments = scratch.GrowingTable(Segments)
        self._op_pieces = scratch.GrowingTable(Pieces)
        self._host_view = scratch.GrowingTable(View)
        self._gpu_view = scratch.GrowingTable(View)
        self._host_calls = scratch.Column(np.int32)
        self._gpu_ops = scratch.Column(np.int32)
        self._blocking_calls = scratch.GrowingTable(BlockingCudaCalls)
        self._hidden = scratch.GrowingTable(HiddenWaits)
        self._working_threads: list[Array] = []
        self._useful: list[Array] = []
        self._by_activity = np.zeros(len(builder.numbering.activities))
        self._in_two_waits = 0.0

    def append(self, part: _ChunkTimeline) -> None:
        """Add the next chunk, and make its places in the host calls and GPU operations count from the run's first."""
        calls_before = len(self._host_calls)
        ops_before = len(self._gpu_ops)
        self._bounds.append(part.starts)
        self._segments.append(part.segments.but(step=shifted(part.segments.step, calls_before, least=-1)))
        self._op_pieces.append(part.op_pieces.but(step=shifted(part.op_pieces.step, calls_before, least=-1)))
        views = [view.but(op=shifted(view.op, ops_before)) for view in part.views]
        self._host_view.append(views[0])
        if self._has_gpu:
            self._gpu_view.append(views[-1])
        self._blocking_calls.append(part.blocking_calls.but(op=part.blocking_calls.op + ops_before))
        self._hidden.append(part.hidden)
        self._host_calls.append(part.host_calls)
        self._gpu_ops.append(part.gpu_ops)
        self._working_threads.append(part.working_thread)

        self._useful.append(part.shares.useful)
        self._by_activity[: len(part.shares.by_activity)] += part.shares.by_activity
        self._in_two_waits += part.shares.in_two_waits

    def finish(self) -> Timeline:
        builder = self._builder
        self._bounds.append(np.array([builder.trace.size * builder.axis.span]))
        segments = self._segments.finish()
        host_view = self._host_view.finish()
        if builder.view_repeats_segments:
            host_view = host_view.but(activity=segments.activity)
        if builder.view_repeats_steps:
            host_view = host_view.but(waits_in=segments.step)
        gpu_view = self._gpu_view.finish() if self._has_gpu else host_view
        return Timeline(
            axis=builder.axis,
            bounds=self._bounds.finish(),
            activities=builder.numbering.activities,
            segments=segments,
            op_pieces=self._op_pieces.finish(),
            views=(host_view, gpu_view),
            host_calls=self._host_calls.finish(),
            gpu_ops=self._gpu_ops.finish(),
            blocking_calls=self._blocking_calls.finish(),
            hidden=self._hidden.finish(),
            working_thread=np.concatenate(self._working_threads),
            range_names=builder.range_names,
            shares=Shares(self._by_activity, np.concatenate(self._useful), self._in_two_waits),
        )
