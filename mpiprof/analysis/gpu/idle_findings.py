"""Explain the time in which the GPUs run no kernel, or only tiny ones.

Each public function looks for one kind of cost, and yields nothing if that cost is notable on no rank.
"""

from collections.abc import Iterator

import numpy as np

from mpiprof.analysis.gpu.gpu_costs import Cost, ExplainedCost, GpuCosts, TrainingLoop, costliest, time_text
from mpiprof.analysis.gpu.gpu_time import HOST_ROUTES, Use, page_faults
from mpiprof.analysis.gpu.working_phase import Intervals
from mpiprof.analysis.thresholds import gpu as thresholds
from mpiprof.analysis.training import advice
from mpiprof.columnar.arrays import covered, group_sum, pick, rows_in, union
from mpiprof.columnar.table import Array
from mpiprof.results.gpu import GpuFindingKind
from mpiprof.trace.events import GpuOps, Role, Route, Spans
from mpiprof.trace.merged import RankChunk, Trace
from mpiprof.wording import shortened

_ROUNDS_TO_ONE = 0.9995  # the least number that is 1 when written with three digits


def host_work(costs: GpuCosts) -> Iterator[ExplainedCost]:
    """Find the NVTX ranges in which the host works while its GPU idles. Time outside all ranges counts as one more."""
    timeline = costs.timeline
    rows, idle_ns = _timeline_segments_in_host_gaps(costs)
    pieces = timeline.pieces(rows)
    range_names = pick(timeline.range_names, pieces.range)  # -1 outside all ranges, hence the shift by 1 below
    for range_name in costliest(group_sum(range_names + 1, idle_ns, 0)) - 1:
        in_range = range_names == range_name
        cost = costs.notable(group_sum(pieces.rank, idle_ns * in_range, costs.trace.size))
        if cost is None:
            continue
        costly_rows = rows[in_range & cost.ranks[pieces.rank]]
        during = union(timeline.bounds[costly_rows], timeline.bounds[costly_rows + 1])
        yield _explain_host_work(costs, cost, during, costs.names[range_name] if range_name >= 0 else None)


def _timeline_segments_in_host_gaps(costs: GpuCosts) -> tuple[Array, Array]:
    """Return the timeline's segments in which a GPU idles for the host's work, and for how long it idles in each."""
    timeline = costs.timeline
    gap_starts, gap_ends = costs.time.intervals(costs.time.use == Use.HOST)

    def of_chunk(chunk: RankChunk) -> tuple[Array, Array]:
        segments = timeline.segments_of(chunk)
        gaps = rows_in(gap_starts, timeline.axis.of_chunk(chunk))
        idle_ns = covered(gap_starts[gaps], gap_ends[gaps], timeline.bounds[segments], timeline.bounds[1:][segments])
        return np.flatnonzero(idle_ns) + segments.start, idle_ns[idle_ns != 0]

    rows, idle_ns = zip(*costs.trace.each_chunk(of_chunk), strict=True)
    return np.concatenate(rows), np.concatenate(idle_ns)


def _explain_host_work(costs: GpuCosts, cost: Cost, during: Intervals, range_name: str | None) -> ExplainedCost:
    """Say what the host does during these intervals, as far as ranges, samples and system calls show it."""

    def main_activity(spans: Spans) -> str | None:
        of_working_thread = spans[spans.thread == costs.timeline.working_thread[spans.rank]]
        return costs.main_name(of_working_thread, during, thresholds.MIN_HOST_ACTIVITY_SHARE)

    function = main_activity(costs.trace.events.samples.named())
    os_call = main_activity(costs.trace.events.os_calls)
    activities = []
    if range_name:
        activities.append(f"in '{range_name}'")
    if function:
        activities.append(f"in {shortened(function)}")
    if os_call:
        activities.append(f"blocked in {os_call}")
    host_state = ", ".join(activities) or "at work. To see what it does, add NVTX ranges or --sample"

    time = costs.time
    overlaps = covered(*during, time.start, time.start + time.duration) > 0
    gap_count = time.count_gaps((time.use == Use.HOST) & overlaps)
    gaps = f"{gap_count:,} gaps of {time_text(cost.total_ns / gap_count)}" if gap_count > 1 else "one gap"
    return ExplainedCost(
        GpuFindingKind.IDLE_GAPS,
        cost,
        evidence=f"The GPU idles in {gaps} while the host is {host_state}.",
        fix="Pipeline it: do this work in another thread, or queue the next kernels before it. If it is input, "
        "load the next batch during this one.",
        where=range_name or function or os_call,
    )


def blocking_transfers(costs: GpuCosts) -> Iterator[ExplainedCost]:
    """Find large copies between the host and the GPU that no kernel overlaps."""
    cost = costs.notable_activity(Use.TRANSFER)
    if cost is None:
        return
    copies, exposed_ns = _exposed_copies(costs, cost)
    to_host_share = exposed_ns[copies.to_host].sum() / exposed_ns.sum()
    pageable_share = exposed_ns[copies.route == Route.PAGEABLE].sum() / exposed_ns.sum()
    is_pageable = pageable_share > thresholds.MOSTLY_PAGEABLE_SHARE
    range_name = _main_range(costs, copies, exposed_ns)
    gigabytes_per_s = copies.size.sum() / max(copies.duration.sum(), 1)  # the same as bytes in a nanosecond

    size = _size_text(copies.size.mean())
    evidence = f"No kernel runs during {len(copies):,} copies of {size} {_direction_text(to_host_share)}"
    if range_name:
        evidence += f" in '{range_name}'"
    evidence += f", at {gigabytes_per_s:.3g} GB/s. The host's memory is {'pageable' if is_pageable else 'pinned'}."
    evidence += costs.idling_around(cost, Use.TRANSFER)
    action = "Pin the memory (cudaMallocHost), and overlap the copies" if is_pageable else "Overlap the copies"
    fix = f"{action}: cudaMemcpyAsync on a stream of its own, while kernels work on other data. Or copy less often."
    yield ExplainedCost(GpuFindingKind.BLOCKING_TRANSFERS, cost, evidence, fix, range_name)


def _exposed_copies(costs: GpuCosts, cost: Cost) -> tuple[GpuOps, Array]:
    """Return the copies that make up the cost, and for how long each of them runs with no kernel beside it."""
    time = costs.time
    # `time.ops` would lack a copy that begins before the working phase and reaches into it.
    ops = costs.trace.events.gpu_ops[costs.timeline.gpu_ops]
    copies = ops[np.isin(ops.route, HOST_ROUTES)]
    exposed_ns = covered(*time.intervals(costs.segments(cost, Use.TRANSFER)), *costs.timeline.axis.intervals(copies))
    least_size = copies.size[exposed_ns.argmax()] / thresholds.MAX_COPY_SIZE_RATIO
    matters = (exposed_ns > 0) & (copies.size >= least_size)
    return copies[matters], exposed_ns[matters]


def _main_range(costs: GpuCosts, copies: GpuOps, exposed_ns: Array) -> str | None:
    """Return the innermost NVTX range that launched most of the exposed time, or None if most is outside all ranges."""
    timeline = costs.timeline
    segments = np.searchsorted(timeline.bounds, timeline.axis.at(copies.rank, copies.launch), side="right") - 1
    range_names = pick(timeline.range_names, timeline.segments.range[segments])  # -1 outside all ranges
    main_name = int(group_sum(range_names + 1, exposed_ns, 1).argmax()) - 1
    return costs.names[main_name] if main_name >= 0 else None


def _direction_text(to_host_share: float) -> str:
    if to_host_share > thresholds.MOSTLY_TO_HOST_SHARE:
        return "to the host"
    if to_host_share < thresholds.MOSTLY_TO_GPU_SHARE:
        return "to the GPU"
    return "to and from the GPU"


def needless_synchronisation(costs: GpuCosts) -> Iterator[ExplainedCost]:
    """Find waits for the GPU after which the host does not seem to use any result."""
    cost = costs.notable_use(Use.SYNCHRONISATION)
    if cost is None:
        return
    segments = costs.segments(cost, Use.SYNCHRONISATION)
    name = costs.main_name(costs.trace.events.cuda_waits, costs.time.intervals(segments))
    call = _without_version(name or "a synchronisation")
    yield ExplainedCost(
        GpuFindingKind.NEEDLESS_SYNCHRONISATION,
        cost,
        evidence=f"The GPU runs dry {costs.time.count_gaps(segments):,} times because the host waits in {call}, "
        "and no copy to the host or MPI call follows.",
        fix="Unless the host reads managed or mapped memory there, drop the wait: a stream keeps its order by "
        "itself, and events order two streams.",
        where=call,
    )


def read_backs(costs: GpuCosts) -> Iterator[ExplainedCost]:
    """Find waits for small results, such as a residual, before the next launch."""
    cost = costs.notable_use(Use.READ_BACK)
    if cost is None:
        return
    gap_count = costs.time.count_gaps(costs.segments(cost, Use.READ_BACK))
    yield ExplainedCost(
        GpuFindingKind.READ_BACKS,
        cost,
        evidence=f"The GPU runs dry {gap_count:,} times while the host fetches a small result.",
        fix="Keep the value on the GPU, fetch it less often, or queue the next kernels before waiting for it.",
    )


def launch_overhead(costs: GpuCosts) -> Iterator[ExplainedCost]:
    """Find kernels that are too short to pay for their launches, or else launches that do not keep up."""
    cost = costs.notable_use(Use.TINY_KERNEL, Use.LAUNCH)
    if cost is None:
        return
    kernels = costs.kernels[cost.ranks[costs.kernels.rank]]
    tiny = kernels[kernels.duration < thresholds.TINY_KERNEL_NS]
    between_launches = costs.segments(cost, Use.LAUNCH)
    gaps_ns = costs.time.duration[between_launches].sum()
    fix = "Fuse kernels, give each more work (a larger batch), or launch them as a CUDA graph."

    most_are_tiny = len(tiny) > thresholds.MOSTLY_TINY_SHARE * len(kernels)
    if most_are_tiny or gaps_ns < thresholds.MIN_LAUNCH_GAP_SHARE * cost.total_ns:
        name = costs.names[int(np.bincount(tiny.name).argmax())]
        evidence = (
            f"{len(tiny):,} of {len(kernels):,} kernels take under {time_text(thresholds.TINY_KERNEL_NS)}, "
            f"most often {shortened(name)}. They run for {time_text(cost.total_ns - gaps_ns)}, "
            f"and the gaps between launches take {time_text(gaps_ns)}."
        )
        yield ExplainedCost(GpuFindingKind.TINY_KERNELS, cost, evidence, fix, name)
    else:
        gap_count = costs.time.count_gaps(between_launches)
        evidence = (
            f"Launches do not keep up: {gap_count:,} gaps of {time_text(gaps_ns / gap_count)} lie "
            f"between kernels of {time_text(float(np.median(kernels.duration)))}."
        )
        yield ExplainedCost(GpuFindingKind.LAUNCH_GAPS, cost, evidence, fix)


def exposed_communication(costs: GpuCosts, sliced: bool, training: TrainingLoop | None) -> Iterator[ExplainedCost]:
    """Find communication that no kernel overlaps. `sliced` says that some ranks share a core or a GPU."""
    cost = costs.notable_activity(Use.COMMUNICATION)
    if cost is None:
        return
    call = costs.main_name(costs.trace.events.calls, costs.time.intervals(costs.segments(cost, Use.COMMUNICATION)))
    evidence = "No kernel runs while data moves between ranks"
    evidence += f", most of all in {call}." if call else "."
    evidence += costs.idling_around(cost, Use.COMMUNICATION)
    if sliced:
        evidence += " Ranks share a GPU or a core, and taking turns may explain much of it."
    fix = advice.for_communication(training.parallelism) if training else _advice_on_overlap(costs.trace, call)
    yield ExplainedCost(GpuFindingKind.EXPOSED_COMMUNICATION, cost, evidence, fix, call)


def _advice_on_overlap(trace: Trace, call: str | None) -> str:
    """Say how to hide the transfers that a call of this name completes."""
    events = trace.events
    is_call = events.names.map(lambda name: name == call)
    transfers = events.transfers[is_call[pick(events.calls.name, events.transfers.done)]]
    if (transfers.role == Role.COLLECTIVE).sum() > len(transfers) / 2:
        return "Overlap it: start it without blocking, or on a stream of its own. Or join several into one."
    if _is_exchange_between_neighbours(trace):
        return "Overlap it: compute the edges first, and send them while the interior is computed."
    return "Overlap it: post the receives early, send without blocking, and compute on other data meanwhile."


def _is_exchange_between_neighbours(trace: Trace) -> bool:
    """Whether the messages are a halo exchange's: most go both ways, and no one rank deals with all others."""
    transfers = trace.events.transfers
    sends = transfers[(transfers.role == Role.SEND) & (transfers.peer >= 0) & (transfers.posted >= 0)]
    routes = np.unique(trace.events.calls.rank[sends.posted].astype(np.int64) * trace.size + sends.peer)
    sender, receiver = np.divmod(routes, trace.size)
    goes_both_ways = np.isin(receiver * trace.size + sender, routes)
    partners = np.bincount(sender, minlength=trace.size)
    has_master = partners.max() > thresholds.MAX_NEIGHBOURS_FACTOR * np.median(partners)
    return bool(goes_both_ways.sum() > len(routes) / 2 and not has_master)


def allocations(costs: GpuCosts) -> Iterator[ExplainedCost]:
    """Find calls that allocate or free memory between kernels."""
    cost = costs.notable_activity(Use.ALLOCATION)
    if cost is None:
        return
    segments = costs.segments(cost, Use.ALLOCATION)
    gap_count = costs.time.count_gaps(segments)
    call = _without_version(costs.main_name(costs.trace.events.cuda_allocations, costs.time.intervals(segments)) or "")
    evidence = f"The GPU idles {gap_count:,} times while the host allocates or frees, mostly in {call}."
    yield ExplainedCost(
        GpuFindingKind.ALLOCATIONS,
        cost,
        evidence=evidence + costs.idling_around(cost, Use.ALLOCATION),
        fix="Allocate once and reuse, or use a pool such as cudaMallocAsync's.",
        where=call,
    )


def migrations(costs: GpuCosts) -> Iterator[ExplainedCost]:
    """Find managed memory that moves between the host and the GPU."""
    cost = costs.notable_use(Use.MIGRATION)
    if cost is None:
        return
    ops = costs.time.ops
    moved_bytes = ops.size[(ops.route == Route.MIGRATION) & cost.ranks[ops.rank]].sum()
    faults = page_faults(costs.trace.events)
    fault_count = faults.value[cost.ranks[faults.rank]].sum()
    evidence = f"{_size_text(moved_bytes)} of managed memory migrate"
    evidence += f", after {fault_count:,.0f} page faults." if fault_count else "."
    fix = "Prefetch with cudaMemPrefetchAsync, and keep the host from touching the data between kernels."
    yield ExplainedCost(GpuFindingKind.PAGE_FAULTS, cost, evidence, fix)


def _without_version(cuda_call: str) -> str:
    """Return a call's name as the user wrote it: cudaMalloc for cudaMalloc_v3020."""
    return cuda_call.partition("_v")[0]


def _size_text(size_bytes: float) -> str:
    for unit, unit_bytes in (("GB", 1e9), ("MB", 1e6)):
        if size_bytes >= _ROUNDS_TO_ONE * unit_bytes:
            return f"{size_bytes / unit_bytes:.3g} {unit}"
    return f"{size_bytes / 1e3:.3g} kB"
