"""Add a chunk's GPU operations to the timeline, and make the host's and the GPU's view of each segment.

A delay can cross between host and GPU in both directions. A host that is blocked in a CUDA call is held up by whatever
the GPU does, and a GPU without work is held up by whatever the host does before its next launch. So each view shows the
other side's activity for as long as its own side is held up. The delay analysis then needs no special case for GPUs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.thresholds import timeline as thresholds
from mpiprof.analysis.timeline.activities import BlockingCudaCalls, Kind, View
from mpiprof.analysis.timeline.host_view import HostCalls
from mpiprof.analysis.timeline.numbering import ActivityNumbering
from mpiprof.analysis.timeline.regions import Innermost
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar.arrays import containing, count_up_to, covered, group_argmax, group_max, pick, union
from mpiprof.columnar.table import Array
from mpiprof.trace.events import GpuKind, GpuOps, Spans
from mpiprof.trace.merged import RankChunk, Trace
from mpiprof.trace.time_axis import FlatTimeAxis


@dataclass(frozen=True)
class HostState:
    """What a chunk's hosts do in each segment, without regard to the GPU."""

    view: View
    start: Array  # on the flat axis
    in_call: Array  # inside an MPI call
    waiting: Array  # for a partner, in an MPI call


@dataclass(frozen=True)
class GpuWork:
    """The GPU operations that a chunk's timeline shows. Each array has a row for each, and times on the flat axis."""

    axis: FlatTimeAxis
    rows: Array  # of the trace's GPU operations
    ops: GpuOps
    call: Array  # a NCCL kernel's row in the trace's calls, or -1
    launch: Array
    start: Array
    wait_end: Array  # when a NCCL kernel stopped waiting for its peers; otherwise the start
    end: Array

    @classmethod
    def of(cls, trace: Trace, waits: Waits, axis: FlatTimeAxis, chunk: RankChunk, host: HostCalls) -> "GpuWork":
        # What CUDA-aware MPI launches is part of the call's transfer, and no work of the program.
        by_mpi = _launched_inside_calls(trace.events.gpu_ops[chunk.gpu_ops], host, axis)
        rows = np.flatnonzero(~by_mpi) + chunk.gpu_ops.start
        ops = trace.events.gpu_ops[rows]
        call = calls_of_ops(trace, chunk, rows)
        start, end = axis.intervals(ops)
        launch = axis.at(ops.rank, launch_times(ops))
        wait_end = start + pick(waits.wait, call, 0)
        return cls(axis, rows, ops, call, launch, start, wait_end, end)

    def marks(self) -> tuple[Array, ...]:
        """Return the times at which the state of a GPU changes."""
        return self.launch, self.start, self.wait_end, self.end

    def blocking_calls(self, cuda_calls: Spans, synchronises: Array, threads: Sequence[Array]) -> BlockingCudaCalls:
        """Return the CUDA calls that had to wait for a GPU operation.

        A call is taken to wait for the last operation that ended before the call did. `synchronises` says for each name
        whether the call always blocks. Only the calls of `threads` count, whose arrays give a thread for each rank.
        """
        of_threads = np.any([cuda_calls.thread == thread[cuda_calls.rank] for thread in threads], axis=0)
        cuda_calls = cuda_calls[of_threads]
        start, end = self.axis.intervals(cuda_calls)
        awaited = last_ended(self.end, end)
        waited_long = pick(self.end, awaited) - start > thresholds.BLOCKED_CUDA_CALL_NS
        same_rank = pick(self.ops.rank, awaited) == cuda_calls.rank
        blocked = (synchronises[cuda_calls.name] | waited_long) & same_rank
        is_round_trip = pick(is_read_back(self.ops), awaited, False)
        is_round_trip &= covered(*union(self.start, self.end), start, end) < thresholds.ROUND_TRIP_GPU_WORK_NS
        return BlockingCudaCalls.of(start=start, end=end, op=awaited, is_round_trip=is_round_trip)[blocked]

    def blocking_os_calls(self, waits: Spans) -> BlockingCudaCalls:
        """Return those of a thread's waits for another thread that were waits for the GPU, as JAX's are.

        The GPU worked throughout such a wait, and the wait ended soon after the GPU's operation did.
        """
        start, end = self.axis.intervals(waits)
        awaited = last_ended(self.end, end)
        released = pick(self.end, awaited)
        ends_with_op = (released > start) & (end - released < thresholds.MAX_WAKE_UP_NS)
        was_busy = covered(*union(self.start, self.end), start, end) >= thresholds.BUSY_SHARE_OF_WAIT * (end - start)
        return BlockingCudaCalls.of(start=start, end=end, op=awaited)[ends_with_op & was_busy]

    def final_waits(self, last_on_host: Array) -> BlockingCudaCalls:
        """Return a wait for each rank whose trace ends with GPU work, from the last time that its host was seen.

        A capture can end while the host is steps ahead. Taken as work, the rest would hold up every replay.
        """
        last_op = group_argmax(self.ops.rank, self.end, len(last_on_host))
        ranks = np.flatnonzero(last_op >= 0)
        last_launch = group_max(self.ops.rank, launch_times(self.ops), len(last_on_host))
        start = self.axis.at(ranks, np.maximum(last_on_host, last_launch)[ranks])
        waits = BlockingCudaCalls.of(start=start, end=self.end[last_op[ranks]], op=last_op[ranks])
        return waits[waits.start < waits.end]

    def views(
        self, host: HostState, blocking_calls: BlockingCudaCalls, op_activity: Array, numbering: ActivityNumbering
    ) -> tuple[list[View], Array]:
        """Return the host's and the GPU's view, and for each segment whether the host is idle."""
        running = running_at(self.ops.kind, self.start, self.end, host.start)
        queued = count_up_to(np.sort(self.launch), host.start) > count_up_to(np.sort(self.start), host.start)
        round_trips = blocking_calls[blocking_calls.is_round_trip]
        in_round_trip = containing(*union(round_trips.start, round_trips.end), host.start) >= 0
        gpu_has_work = (running >= 0) | (queued & ~in_round_trip)
        nccl_waits = host.start < pick(self.wait_end, running)
        activity = pick(op_activity, running, numbering.unnamed(Kind.GPU_QUEUE))
        gpu_alone = View.of(
            activity=np.where(nccl_waits, numbering.unnamed(Kind.WAIT), activity),
            waits_in=np.where(nccl_waits, self.call[running], -1),
            op=running,
        )

        released = np.maximum(self.end[blocking_calls.op], blocking_calls.start)
        in_blocking_call = containing(*union(blocking_calls.start, released), host.start) >= 0
        host_blocked = in_blocking_call & ~host.in_call & ~in_round_trip

        host_view = _choose(host_blocked & gpu_has_work, gpu_alone, host.view)
        # A host that runs ahead can wait in MPI while its GPU waits in NCCL. That time is lost only once.
        gpu_view = _choose(gpu_has_work & ~(nccl_waits & host.waiting), gpu_alone, host.view)
        return [host_view, gpu_view], host.waiting | host_blocked


def _launched_inside_calls(ops: GpuOps, host: HostCalls, axis: FlatTimeAxis) -> Array:
    """Return for each operation whether its thread was inside an MPI call at the launch."""
    call = containing(host.start, host.end, axis.at(ops.rank, launch_times(ops)))
    return (call >= 0) & (pick(host.calls.thread, call) == ops.thread)


def _choose(shows_gpu: Array, gpu: View, host: View) -> View:
    """Return a view with the GPU's rows where `shows_gpu` is true, and the host's rows elsewhere."""
    return View(
        activity=np.where(shows_gpu, gpu.activity, host.activity),
        waits_in=np.where(shows_gpu, gpu.waits_in, host.waits_in),
        op=np.where(shows_gpu, gpu.op, host.op),
    )


def is_read_back(ops: GpuOps) -> Array:
    """Return for each operation whether it copies a few numbers to the host."""
    return (ops.kind == GpuKind.COPY) & ops.to_host & (ops.size <= thresholds.SCALAR_BYTES)


def launch_times(ops: GpuOps) -> Array:
    """Return when each operation was launched, moved to just before its start if it was not recorded as earlier."""
    return np.minimum(ops.launch, ops.start - 1)


def last_ended(ends: Array, times: Array) -> Array:
    """Return for each time the row of the latest of the unsorted `ends` that is not after it, or -1."""
    order = np.argsort(ends, kind="stable")
    return pick(order, count_up_to(ends[order], times) - 1)


def calls_of_ops(trace: Trace, chunk: RankChunk, rows: Array) -> Array:
    """Return for each of these GPU operations of the chunk its row in the calls if it is a NCCL kernel, or else -1."""
    call_of_op = np.full(chunk.gpu_ops.stop - chunk.gpu_ops.start, -1)
    if len(call_of_op):
        op_of_call = trace.events.calls.gpu_op[chunk.calls]
        is_nccl = op_of_call >= 0
        call_of_op[op_of_call[is_nccl] - chunk.gpu_ops.start] = np.flatnonzero(is_nccl) + chunk.calls.start
    return call_of_op[rows - chunk.gpu_ops.start]


def running_at(kind: Array, start: Array, end: Array, at: Array) -> Array:
    """Return the operation that runs at each of the times `at`, or -1. Kernels hide copies, and both hide NCCL."""
    running = np.full(len(at), -1)
    for layer in (GpuKind.NCCL, GpuKind.COPY, GpuKind.KERNEL):
        rows = np.flatnonzero(kind == layer)
        running_in_layer = pick(rows, Innermost.of(start[rows], end[rows]).at(at))
        running = np.where(running_in_layer >= 0, running_in_layer, running)
    return running
