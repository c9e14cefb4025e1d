"""Build the GPUs' part of a result: what bounds the run, the findings, the kernels, the metrics and the memory."""

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np

from mpiprof.analysis.gpu.gpu_costs import GpuCosts, TrainingLoop
from mpiprof.analysis.gpu.gpu_findings import find_gpu_costs
from mpiprof.analysis.gpu.gpu_time import GpuTime, Use, split_gpu_time
from mpiprof.analysis.gpu.working_phase import Intervals
from mpiprof.analysis.thresholds import gpu as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.waits.wait_states import Waits
from mpiprof.columnar.arrays import containing, group_ids, group_max, group_median, group_min, group_sum, ordinals
from mpiprof.columnar.table import Array
from mpiprof.results.gpu import GpuBound, GpuMemory, GpuMetrics, GpuSummary, KernelLaunches
from mpiprof.trace.events import GpuKind, Reading
from mpiprof.trace.merged import Trace

log = logging.getLogger(__name__)

_MOST_KERNELS = 50  # in the result's table
_LEAST_TOTAL_S = 1e-12  # keeps a divisor above zero
_USES_OF_BOUNDS = {
    GpuBound.KERNEL: (Use.KERNEL, Use.OTHER_RANK),
    GpuBound.LAUNCH: (Use.TINY_KERNEL, Use.LAUNCH, Use.SYNCHRONISATION, Use.READ_BACK),
    GpuBound.COMMUNICATION: (Use.COMMUNICATION,),
    GpuBound.HOST: (Use.HOST, Use.TRANSFER, Use.MIGRATION, Use.ALLOCATION),
}


def summarise_gpus(
    trace: Trace, waits: Waits, timeline: Timeline, window: Window, sliced: bool, training: TrainingLoop | None
) -> GpuSummary | None:
    """Return the summary, or None if no rank used a GPU. `sliced` says that some ranks share a core or a GPU."""
    if len(trace.events.gpu_ops) == 0:
        return None
    time = split_gpu_time(trace, waits, timeline, training.window if training else window)
    phase = time.phase if time else (window.starts, window.ends)
    summary = GpuSummary(
        findings=[],
        kernels=_kernel_rows(trace, window),
        metrics=_metric_rows(trace, window, phase),
        memory=_memory_rows(trace, window),
    )
    if time is None or not time.duration.any():
        log.debug("No GPU findings: no rank ran enough kernels to have a working phase")
        return summary
    summary = replace(summary, findings=find_gpu_costs(GpuCosts(trace, timeline, time), sliced, training))
    return _with_bound(summary, trace, time, sliced)


def _with_bound(summary: GpuSummary, trace: Trace, time: GpuTime, sliced: bool) -> GpuSummary:
    """Add to the summary what bounds the GPUs, and how well they are used."""

    def by_rank(*uses: Use) -> Array:
        return time.by_rank(time.used_for(*uses), trace.size)

    phase_ns = by_rank(*Use)
    has_phase = phase_ns > 0
    # A rank that waits for another is not what bounds the run. So the ranks that wait least are the ones to judge.
    wait_share = np.where(has_phase, by_rank(Use.WAIT) / np.maximum(phase_ns, 1), np.inf)
    sets_pace = wait_share <= wait_share.min() + thresholds.PACE_WAIT_MARGIN_SHARE
    pace_ns = phase_ns[sets_pace].sum()
    shares = {bound: float(by_rank(*uses)[sets_pace].sum() / pace_ns) for bound, uses in _USES_OF_BOUNDS.items()}
    # Kernels are the bound only of a GPU that is well used.
    if shares[GpuBound.KERNEL] < thresholds.LOW_USE_SHARE * sum(shares.values()):
        del shares[GpuBound.KERNEL]
    bound = max(shares, key=lambda candidate: shares[candidate])

    summary = replace(
        summary,
        pace_ranks=trace.numbers(np.flatnonzero(sets_pace)),
        use=float(time.duration[time.busy].sum() / phase_ns.sum()),
        phase_s=float(phase_ns[has_phase].mean() / 1e9),
    )
    sees_all_ranks = trace.size == trace.expected and has_phase.all()
    if not sees_all_ranks and wait_share.min() >= shares[bound]:
        log.debug("No GPU bound: all ranks mostly wait, perhaps for a rank that has no report or no GPU")
        return summary
    if sliced and bound is GpuBound.COMMUNICATION:
        log.debug("No GPU bound: ranks share a core or a GPU, so a message may only wait for its rank's turn")
        return summary
    return replace(summary, bound=bound, bound_share=shares[bound])


def _kernel_rows(trace: Trace, window: Window) -> list[KernelLaunches]:
    """Return statistics of the longest kernels, over the single launches of all ranks."""
    ops = trace.events.gpu_ops
    ops = ops[(ops.kind == GpuKind.KERNEL) & window.holds(ops.rank, ops.launch)]
    # `kernel` gives each launch its row in `names`, in `calls` and in the statistics below.
    names, kernel, calls = np.unique(ops.name, return_inverse=True, return_counts=True)
    seconds = ops.duration / 1e9
    count = len(names)
    total = group_sum(kernel, seconds, count)
    share = total / max(total.sum(), _LEAST_TOTAL_S)
    mean = total / calls
    median = group_median(kernel, seconds, count)
    shortest = group_min(kernel, seconds, count, np.inf)
    longest = group_max(kernel, seconds, count)
    deviation = np.sqrt(group_sum(kernel, (seconds - mean[kernel]) ** 2, count) / np.maximum(calls - 1, 1))
    return [
        KernelLaunches(
            name=trace.events.names[names[row]],
            calls=int(calls[row]),
            total_s=float(total[row]),
            share=float(share[row]),
            mean_s=float(mean[row]),
            median_s=float(median[row]),
            min_s=float(shortest[row]),
            max_s=float(longest[row]),
            std_s=float(deviation[row]),
        )
        for row in np.argsort(-total, kind="stable")[:_MOST_KERNELS]
    ]


def _metric_rows(trace: Trace, window: Window, phase: Intervals) -> list[GpuMetrics]:
    """Return the means of each GPU's sampled metrics, over the working phase of the rank that collected them."""
    readings = trace.events.readings
    readings = readings[readings.kind >= Reading.SM_ACTIVE]
    readings = readings[containing(*phase, window.axis.at(readings.rank, readings.start)) >= 0]
    series = group_ids(readings.rank, readings.gpu, readings.kind)
    means = group_sum(series, readings.value, 0) / np.bincount(series)
    _, first_rows = np.unique(series, return_index=True)
    # The fields of GpuMetrics are named after the kinds of reading.
    means_by_gpu: dict[tuple[int, int], dict[str, float]] = defaultdict(dict)
    for mean, row in zip(means.tolist(), first_rows, strict=True):
        rank_and_gpu = int(readings.rank[row]), int(readings.gpu[row])
        means_by_gpu[rank_and_gpu][Reading(readings.kind[row]).name.lower()] = mean
    return [GpuMetrics(trace.ranks[rank].host, gpu, **by_kind) for (rank, gpu), by_kind in means_by_gpu.items()]


def _memory_rows(trace: Trace, window: Window) -> list[GpuMemory]:
    """Return the peak of allocated memory and the page faults of each rank that recorded either.

    The peak is over the whole trace, since memory is mostly allocated before the part of interest.
    """
    readings = trace.events.readings
    changes = readings[readings.kind == Reading.MEMORY_CHANGE]
    changes = changes[np.lexsort((changes.start, changes.rank))]
    bytes_before = ordinals(changes.rank, changes.value)  # the sum of the rank's earlier changes
    peak_bytes = group_max(changes.rank, bytes_before + changes.value, trace.size, 0) if len(changes) else None

    def faults_by_rank(kind: Reading) -> Array | None:
        """Return each rank's faults in the window, or None if no rank recorded faults of this kind."""
        faults = readings[readings.kind == kind]
        counted = faults.value * (window.whole_run | window.holds(faults.rank, faults.start))
        return group_sum(faults.rank, counted, trace.size) if len(faults) else None

    cpu_faults = faults_by_rank(Reading.CPU_FAULTS)
    gpu_faults = faults_by_rank(Reading.GPU_FAULTS)
    recording_ranks = np.unique(readings.rank[readings.kind < Reading.SM_ACTIVE]).tolist()
    return [
        GpuMemory(
            rank=trace.ranks[rank].number,
            peak_bytes=None if peak_bytes is None else int(peak_bytes[rank]),
            cpu_page_faults=None if cpu_faults is None else int(cpu_faults[rank]),
            gpu_page_faults=None if gpu_faults is None else int(gpu_faults[rank]),
        )
        for rank in recording_ranks
    ]
