"""Split each GPU's working phase into segments, each with a kernel or with the reason why no kernel runs."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from mpiprof.analysis.gpu.working_phase import Intervals, working_phase
from mpiprof.analysis.thresholds import gpu as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar.arrays import containing, group_count, group_ids, group_sum, pick, run_starts, union
from mpiprof.columnar.table import Array
from mpiprof.trace.events import Events, GpuKind, GpuOps, Reading, Readings, Route, Spans
from mpiprof.trace.merged import Trace
from mpiprof.trace.time_axis import FlatTimeAxis

HOST_ROUTES = (Route.PINNED, Route.PAGEABLE)  # of the copies between the host and the GPU


class Use(IntEnum):
    """What a segment of a GPU's time is spent on."""

    KERNEL = 0  # or a large copy within the GPU
    OTHER_RANK = 1  # a kernel of another rank that shares the GPU
    TINY_KERNEL = 2
    LAUNCH = 3  # a short gap with no other explanation
    SYNCHRONISATION = 4  # after which the host neither copies nor communicates
    READ_BACK = 5  # the host waits for a small copy from the GPU
    COMMUNICATION = 6
    WAIT = 7  # for a late rank
    TRANSFER = 8  # a large copy between the host and the GPU
    MIGRATION = 9  # of managed memory
    ALLOCATION = 10
    HOST = 11  # the host's own work


@dataclass(frozen=True)
class GpuTime:
    """The segments of all ranks' working phases. Each array has a row for each segment, and times are nanoseconds.

    A gap is a run of neighbouring segments in which no kernel of the rank runs.
    """

    start: Array  # on the flat time axis
    duration: Array
    rank: Array
    use: Array  # a Use
    is_inferred: Array  # the trace records nothing in the segment, so its use comes from the rest of its gap
    gap: Array  # the number of the segment's gap, or -1 while a kernel of the rank runs
    phase: Intervals
    ops: GpuOps  # the operations that begin in the phase

    @property
    def busy(self) -> Array:
        """For each segment, whether the GPU runs a kernel of any rank."""
        return (self.gap < 0) | (self.use == Use.OTHER_RANK)

    def used_for(self, *uses: Use) -> Array:
        """Return for each segment whether it has one of these uses."""
        return np.isin(self.use, uses)

    def by_rank(self, wanted: Array, rank_count: int) -> Array:
        """Return each rank's time in the segments for which `wanted` is true."""
        return group_sum(self.rank, self.duration * wanted, rank_count)

    def intervals(self, wanted: Array) -> Intervals:
        """Return the segments for which `wanted` is true, with neighbours joined."""
        return union(self.start[wanted], (self.start + self.duration)[wanted])

    def count_gaps(self, wanted: Array) -> int:
        """Return in how many gaps the wanted segments lie. The count is at least 1, so that it can be a divisor."""
        return max(len(np.unique(self.gap[wanted & (self.gap >= 0)])), 1)


def split_gpu_time(trace: Trace, waits: Waits, timeline: Timeline, window: Window) -> GpuTime | None:
    """Split the ranks' working phases by their use. Return None if no rank has a working phase."""
    axis = window.axis
    ops = trace.events.gpu_ops[timeline.gpu_ops]  # without what MPI launches, which is part of its call
    phase = working_phase(ops, window)
    if len(phase[0]) == 0:
        return None

    layers = _recorded_uses(trace.events, ops, waits, timeline, axis)
    bounds = np.unique(np.concatenate([*phase, *(edges for layer in layers.values() for edges in layer)]))
    in_phase = containing(*phase, bounds[:-1]) >= 0
    start = bounds[:-1][in_phase]
    in_layer = {use: containing(*layer, start) >= 0 for use, layer in layers.items()}
    is_idle = ~(in_layer[Use.KERNEL] | in_layer[Use.TINY_KERNEL])
    begins_gap = run_starts(is_idle, containing(*phase, start)) & is_idle
    use = np.select(list(in_layer.values()), list(in_layer), Use.HOST).astype(np.int8)
    time = GpuTime(
        start=start,
        duration=np.diff(bounds)[in_phase],
        rank=start // axis.span,
        use=use,
        is_inferred=use == Use.HOST,
        gap=np.where(is_idle, np.cumsum(begins_gap) - 1, -1),
        phase=phase,
        ops=ops[containing(*phase, axis.at(ops.rank, ops.start)) >= 0],
    )

    # So far, all time in which nothing was recorded counts as the host's.
    time.use[time.is_inferred] = _reasons_for_gaps(time, trace.events, ops, axis)[time.gap[time.is_inferred]]
    return time


def _recorded_uses(
    events: Events, ops: GpuOps, waits: Waits, timeline: Timeline, axis: FlatTimeAxis
) -> dict[Use, Intervals]:
    """Return the intervals of each use that the trace records. Where they overlap, the earlier entry counts."""

    def intervals_of(*tables: Spans) -> Intervals:
        starts, ends = zip(*(axis.intervals(table) for table in tables), strict=True)
        return union(np.concatenate(starts), np.concatenate(ends))

    is_kernel = ops.kind == GpuKind.KERNEL
    is_tiny = ops.duration < thresholds.TINY_KERNEL_NS
    is_copy = ops.kind == GpuKind.COPY
    is_bulk_copy = is_copy & (ops.size >= thresholds.BULK_COPY_BYTES)
    calls = events.calls
    communicates = np.isin(np.arange(len(calls)), timeline.host_calls) | (calls.gpu_op >= 0)
    waiting_parts = calls.but(end=calls.start + waits.wait)[communicates & (waits.wait > 0)]
    allocations = events.cuda_allocations
    by_working_thread = allocations.thread == timeline.working_thread[allocations.rank]
    return {
        Use.MIGRATION: intervals_of(page_faults(events), ops[is_copy & (ops.route == Route.MIGRATION)]),
        Use.KERNEL: intervals_of(ops[(is_kernel & ~is_tiny) | (is_bulk_copy & (ops.route == Route.ON_DEVICE))]),
        Use.TINY_KERNEL: intervals_of(ops[is_kernel & is_tiny]),
        Use.OTHER_RANK: _shared_gpus_busy(ops, axis),
        Use.TRANSFER: intervals_of(ops[is_bulk_copy & np.isin(ops.route, HOST_ROUTES)]),
        Use.WAIT: intervals_of(waiting_parts),
        Use.COMMUNICATION: intervals_of(calls[communicates], ops[is_copy & (ops.route == Route.PEER)]),
        Use.ALLOCATION: intervals_of(allocations[by_working_thread]),
    }


def page_faults(events: Events) -> Readings:
    """Return the readings that count page faults of managed memory, on the host or on the GPU."""
    return events.readings[np.isin(events.readings.kind, (Reading.CPU_FAULTS, Reading.GPU_FAULTS))]


def _shared_gpus_busy(ops: GpuOps, axis: FlatTimeAxis) -> Intervals:
    """Return, for each rank that shares a GPU, when that GPU runs a kernel of any rank."""
    ops = ops[ops.device >= 0]
    _, first_of_pair = np.unique(group_ids(ops.device, ops.rank), return_index=True)
    # These two have a row for each pair of a GPU and a rank that uses it.
    devices = ops.device[first_of_pair]
    ranks = ops.rank[first_of_pair]

    starts = [np.zeros(0, np.int64)]
    ends = [np.zeros(0, np.int64)]
    for shared_device in np.flatnonzero(np.bincount(devices) > 1):
        kernels = ops[(ops.device == shared_device) & (ops.kind == GpuKind.KERNEL)]
        busy_starts, busy_ends = union(kernels.start, kernels.end)
        for rank in ranks[devices == shared_device]:
            starts.append(axis.at(rank, busy_starts))
            ends.append(axis.at(rank, busy_ends))
    return union(np.concatenate(starts), np.concatenate(ends))


def _reasons_for_gaps(time: GpuTime, events: Events, ops: GpuOps, axis: FlatTimeAxis) -> Array:
    """Return for each gap the use to which the host's time in that gap is charged.

    Much of such time is the host's own work. A little of it is the overhead of whatever else happens in the gap.
    """
    gap_count = group_count(time.gap)
    is_idle = time.gap >= 0

    def gap_at(times: Array) -> Array:
        return pick(time.gap, containing(time.start, time.start + time.duration, times))

    def count_in_each_gap(times: Array) -> Array:
        gaps = gap_at(times)
        return np.bincount(gaps[gaps >= 0], minlength=gap_count)

    def time_in_each_gap(*uses: Use) -> Array:
        return group_sum(time.gap[is_idle], (time.duration * time.used_for(*uses))[is_idle], gap_count)

    is_launch = events.names.map(lambda name: "Launch" in name)
    entered, returned = axis.intervals(events.cuda_waits[~is_launch[events.cuda_waits.name]])
    # A call that begins and returns in the same gap had nothing to wait for, and so held nothing up.
    host_was_blocked = count_in_each_gap(returned[gap_at(entered) != gap_at(returned)]) > 0

    copies_to_host = ops[(ops.kind == GpuKind.COPY) & np.isin(ops.route, HOST_ROUTES) & ops.to_host]
    has_copy_to_host = count_in_each_gap(axis.at(copies_to_host.rank, copies_to_host.start)) > 0
    faults = page_faults(events)
    fault_count = count_in_each_gap(axis.at(faults.rank, faults.start))
    host_ns = time_in_each_gap(Use.HOST)

    # The first reason that holds for a gap counts.
    reasons = {
        Use.MIGRATION: fault_count * thresholds.PAGE_FAULT_NS > host_ns,
        Use.HOST: host_ns >= thresholds.LONG_GAP_NS,
        Use.TRANSFER: time_in_each_gap(Use.TRANSFER) > 0,
        Use.COMMUNICATION: time_in_each_gap(Use.COMMUNICATION, Use.WAIT) > 0,
        Use.ALLOCATION: time_in_each_gap(Use.ALLOCATION) > 0,
        Use.READ_BACK: host_was_blocked & has_copy_to_host,
        Use.SYNCHRONISATION: host_was_blocked,
    }
    return np.select(list(reasons.values()), list(reasons), Use.LAUNCH)
