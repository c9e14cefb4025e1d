"""Each rank's time, cut into segments in which it does one thing.

There are two views. The host's shows what the GPU does while the host is blocked on it. The GPU's shows
what the host does while the GPU has nothing to do. So each says what holds up the next MPI call or kernel.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from mpiprof.analysis.hidden_waits import HiddenWaits, find_hidden_waits
from mpiprof.analysis.regions import Innermost, Regions, busiest_threads, folded_names, in_foreground
from mpiprof.analysis.tape import Tape
from mpiprof.analysis.waits import Waits
from mpiprof.analysis.window import Window, rank_extents
from mpiprof.trace import operations
from mpiprof.trace.arrays import containing, group_count, group_ids, pick, union
from mpiprof.trace.events import Calls, GpuKind, Spans
from mpiprof.trace.merged import Trace
from mpiprof.trace.table import Array, Table, column

HOST, GPU = 0, 1
_BLOCKED_NS = 20_000  # an asynchronous call this long was not asynchronous


class Kind(IntEnum):
    REGION = 0  # host or GPU work under an NVTX range
    GAP = 1  # host work under no range, known by the calls around it
    GPU_OP = 2  # a kernel or copy under no range
    TRANSFER = 3
    # Nothing below can be a cause.
    WAIT = 4
    UNMATCHED = 5
    GPU_QUEUE = 6  # launched, but the GPU has not got to it
    UNTRACED = 7


@dataclass(frozen=True)
class Activities(Table):
    """What ranks are compared by."""

    kind: Array = column(np.int8)
    name: Array = column(np.int32)


@dataclass(frozen=True)
class Pieces(Table):
    """The host's segments, followed by the GPU's operations."""

    rank: Array = column(np.int32)
    start: Array = column(np.int64)
    duration: Array = column(np.int64)
    activity: Array = column(np.int32)
    range: Array = column(np.int32)  # the innermost NVTX range, as a row of the ranges
    step: Array = column(np.int32)  # the latest host call entered, as a place in `Timeline.host_calls`
    gpu_name: Array = column(np.int32)
    selected: Array = column(np.bool_, 0)


@dataclass(frozen=True)
class Blocks(Table):
    """A CUDA call that could not end before a GPU operation did. Times are on the tape."""

    start: Array = column(np.int64)
    end: Array = column(np.int64)
    op: Array = column(np.int64)


@dataclass(frozen=True)
class Timeline:
    tape: Tape
    bounds: Array  # on the tape; segment i runs from bounds[i] to bounds[i + 1]
    activities: Activities
    pieces: Pieces
    # Each of these has a row for each view and a column for each segment.
    activity: Array
    piece: Array
    waits_in: Array  # the call whose wait this is, or -1
    idle: Array  # for each segment: the host waits for a partner or for the GPU
    host_calls: Array  # the calls on the host's timeline, in order
    gpu_ops: Array  # the operations on the GPU's
    blocks: Blocks
    hidden: HiddenWaits
    working_thread: Array
    range_names: Array

    @property
    def segments(self) -> Pieces:
        return self.pieces[: len(self.bounds) - 1]

    def time_by_rank(self, wanted: Array, ranks: int) -> Array:
        """The time in the wanted segments that lie in the window."""
        segments = self.segments
        return np.bincount(segments.rank, segments.duration * (wanted & segments.selected), ranks)


def build_timeline(trace: Trace, waits: Waits, window: Window) -> Timeline:
    events, tape = trace.events, window.tape
    calls, names, ops = events.calls, events.names, events.gpu_ops
    on_host = np.flatnonzero(calls.gpu_op < 0)
    busy = [calls[on_host], ops.but(start=ops.launch), events.ranges]
    working_thread = np.full(trace.size, -1)
    for spans in reversed(busy):
        busiest = busiest_threads(spans, trace.size)
        working_thread = np.where(busiest >= 0, busiest, working_thread)
    host_calls = on_host[in_foreground(calls[on_host], tape, working_thread)]
    call_start, call_end = tape.intervals(calls[host_calls])
    call_end = np.minimum(call_end, np.append(call_start[1:], call_end[-1:]))  # threads can still overlap
    wait_end = np.minimum(call_start + waits.wait[host_calls], call_end)
    regions = Regions(events.ranges, tape, working_thread)
    hidden = find_hidden_waits(trace, waits, tape, host_calls, regions.changes)

    # What CUDA-aware MPI launches is part of its transfer.
    launch = tape.at(ops.rank, np.minimum(ops.launch, ops.start - 1))
    holder = containing(call_start, call_end, launch)
    gpu_ops = np.flatnonzero((holder < 0) | (pick(calls.thread[host_calls], holder) != ops.thread))
    ops, launch = ops[gpu_ops], launch[gpu_ops]
    op_start, op_end = tape.intervals(ops)
    op_call = np.full(len(events.gpu_ops), -1)
    op_call[calls.gpu_op[calls.gpu_op >= 0]] = np.flatnonzero(calls.gpu_op >= 0)
    op_call = op_call[gpu_ops]
    op_wait_end = op_start + pick(waits.wait, op_call, 0)
    blocks = _blocks(trace, tape, op_end, (working_thread, regions.thread))
    released = np.maximum(op_end[blocks.op], blocks.start)

    ranks = np.arange(trace.size)
    first, last = (tape.at(ranks, times) for times in rank_extents(trace))
    marks = (
        tape.at(np.arange(trace.size + 1), 0), first, last, window.starts, window.ends, regions.changes,
        call_start, wait_end, call_end, *tape.intervals(calls[host_calls]), hidden.start, hidden.end,
        launch, op_start, op_wait_end, op_end, blocks.start, blocks.end,
    )  # fmt: skip
    bounds = np.concatenate(marks)
    bounds.sort(kind="stable")
    bounds = bounds[np.append(True, bounds[1:] != bounds[:-1])]
    at, rank = bounds[:-1], (bounds[:-1] // tape.span).astype(np.int32)

    range_names = folded_names(events.ranges, names, trace.size)
    step = np.searchsorted(call_start, at, side="right") - 1
    in_call, waiting = at < pick(call_end, step), at < pick(wait_end, step)
    call, in_range = pick(host_calls, step), regions.at(at)
    untraced, unmatched = (at < first[rank]) | (at >= last[rank]), in_call & pick(waits.unmatched, call, False)
    kind = np.select(
        [waiting, unmatched, in_call, untraced, in_range >= 0],
        [Kind.WAIT, Kind.UNMATCHED, Kind.TRANSFER, Kind.UNTRACED, Kind.REGION],
        Kind.GAP,
    )
    name = np.select(
        [kind == Kind.TRANSFER, kind == Kind.REGION, kind == Kind.GAP],
        [
            pick(calls.name, call),
            pick(range_names, in_range),
            _gap_classes(trace, calls[host_calls], step, rank),
        ],
        -1,
    )
    op_range = regions.of_thread(ops.rank, ops.thread, launch % tape.span)
    op_kind = np.select(
        [pick(waits.unmatched, op_call, False), op_call >= 0, op_range >= 0],
        [Kind.UNMATCHED, Kind.TRANSFER, Kind.REGION],
        Kind.GPU_OP,
    )
    op_name = np.select(
        [op_kind == Kind.REGION, op_call >= 0],
        [pick(range_names, op_range), pick(calls.name, op_call)],
        ops.name,
    )
    all_kinds = np.concatenate([kind, op_kind, [Kind.WAIT, Kind.GPU_QUEUE]])
    all_names = np.concatenate([name, op_name, [-1, -1]])
    activity = group_ids(all_kinds, all_names).astype(np.int32)
    example = np.zeros(group_count(activity), np.int64)
    example[activity] = np.arange(len(activity))
    pieces = Pieces.of(
        rank=np.concatenate([rank, ops.rank]),
        start=np.concatenate([at % tape.span, ops.start]),
        duration=np.concatenate([np.diff(bounds), op_end - op_wait_end]),
        activity=activity[:-2],
        range=np.concatenate([in_range, op_range]),
        step=np.concatenate([step, np.searchsorted(call_start, launch, side="right") - 1]),
        gpu_name=np.concatenate([np.full(len(at), -1), ops.name]),
        selected=containing(window.starts, window.ends, np.concatenate([at, launch])) >= 0,
    )

    unseen = containing(hidden.start, hidden.end, at)
    host_wait = np.where(waiting, call, pick(hidden.call, unseen))
    host = np.stack([np.where(unseen >= 0, activity[-2], activity[: len(at)]), np.arange(len(at)), host_wait]).astype(
        np.int32
    )
    views, idle = host[:, None, :], waiting
    if len(ops):
        running = _running(ops.kind, op_start, op_end, at)
        queued = np.searchsorted(np.sort(launch), at, "right") > np.searchsorted(np.sort(op_start), at, "right")
        stalled = at < pick(op_wait_end, running)
        doing = np.where(stalled, activity[-2], pick(activity[len(at) :], running, activity[-1]))
        gpu = np.stack([doing, np.where(running >= 0, len(at) + running, -1), np.where(stalled, op_call[running], -1)])
        active, blocked = (
            (running >= 0) | queued,
            (containing(*union(blocks.start, released), at) >= 0) & ~in_call,
        )
        # A host that runs ahead can wait in MPI while its GPU waits in NCCL. That time is lost only once.
        own = active & ~(stalled & waiting)
        views = np.stack([np.where(blocked & active, gpu, host), np.where(own, gpu, host)], axis=1).astype(np.int32)
        idle = waiting | blocked
    return Timeline(
        tape=tape,
        bounds=bounds,
        activities=Activities.of(kind=all_kinds[example], name=all_names[example]),
        pieces=pieces,
        activity=views[0],
        piece=views[1],
        waits_in=views[2],
        idle=idle,
        host_calls=host_calls,
        gpu_ops=gpu_ops,
        blocks=blocks,
        hidden=hidden,
        working_thread=np.where(regions.thread >= 0, regions.thread, working_thread),
        range_names=range_names,
    )


def _gap_classes(trace: Trace, host_calls: Calls, step: Array, rank: Array) -> Array:
    """A number for the calls before and after each segment.

    All point-to-point calls count as one: neighbours often do them in opposite orders.
    """
    distinct = trace.events.names.map(
        lambda name: operations.is_collective(name) or operations.is_init(name) or operations.is_finalize(name)
    )
    label = group_ids(np.where(distinct[host_calls.name], host_calls.name, -1)) + 1
    label, owner = np.append(label, 0), np.append(host_calls.rank, -1)
    before, after = (np.where(owner[place] == rank, label[place], 0) for place in (step, step + 1))
    return before * group_count(label) + after


def _blocks(trace: Trace, tape: Tape, op_end: Array, threads: tuple[Array, ...]) -> Blocks:
    """Each CUDA call is taken to wait for the last operation that ended before it did."""
    calls: Spans = trace.events.cuda_waits
    launcher = busiest_threads(trace.events.gpu_ops, trace.size)
    calls = calls[np.any([calls.thread == thread[calls.rank] for thread in (*threads, launcher)], axis=0)]
    start, end = tape.intervals(calls)
    order = np.argsort(op_end, kind="stable")
    op = pick(order, np.searchsorted(op_end[order], end, side="right") - 1)
    always = trace.events.names.map(lambda name: "Synchronize" in name)[calls.name]
    binding = (always | (pick(op_end, op) - start > _BLOCKED_NS)) & (pick(op_end, op) // tape.span == calls.rank)
    return Blocks.of(start=start, end=end, op=op)[binding]


def _running(kind: Array, start: Array, end: Array, at: Array) -> Array:
    """The operation that runs at each time. Kernels hide copies, and both hide communication."""
    running = np.full(len(at), -1)
    for wanted in (GpuKind.NCCL, GpuKind.COPY, GpuKind.KERNEL):
        rows = np.flatnonzero(kind == wanted)
        found = pick(rows, Innermost.of(start[rows], end[rows]).at(at))
        running = np.where(found >= 0, found, running)
    return running
