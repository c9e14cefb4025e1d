"""List what costs the GPUs their time: the reasons for idling, the longest kernels, and low use as a whole."""

from collections.abc import Iterator

import numpy as np

from mpiprof.analysis.gpu import idle_findings, training_findings
from mpiprof.analysis.gpu.gpu_costs import Cost, ExplainedCost, GpuCosts, TrainingLoop, costliest, time_text
from mpiprof.analysis.gpu.gpu_time import Use
from mpiprof.analysis.thresholds import gpu as thresholds
from mpiprof.columnar.arrays import group_sum
from mpiprof.results.gpu import GpuFinding, GpuFindingKind
from mpiprof.trace.events import GpuOps
from mpiprof.wording import shortened

_SHARE_WITH_A_DECIMAL = 0.1  # up to this share, a percentage is written with a decimal


def find_gpu_costs(costs: GpuCosts, sliced: bool, training: TrainingLoop | None) -> list[GpuFinding]:
    """Return the findings, the most costly first. `sliced` says that some ranks share a core or a GPU."""
    idle = [
        *(training_findings.host_work(costs, training) if training else idle_findings.host_work(costs)),
        *idle_findings.blocking_transfers(costs),
        *idle_findings.needless_synchronisation(costs),
        *idle_findings.read_backs(costs),
        *idle_findings.launch_overhead(costs),
        *idle_findings.exposed_communication(costs, sliced, training),
        *idle_findings.allocations(costs),
        *idle_findings.migrations(costs),
    ]
    findings = [*idle, *_longest_kernels(costs), *_low_use(costs, [finding.cost for finding in idle])]
    findings.sort(key=lambda finding: -finding.cost.total_ns)
    return [
        GpuFinding(
            kind=finding.kind,
            where=finding.where,
            ranks=costs.trace.numbers(np.flatnonzero(finding.cost.ranks)),
            cost_s=float(finding.cost.total_ns / 1e9),
            share=float(finding.cost.total_ns / costs.phase_ns[finding.cost.ranks].sum()),
            evidence=finding.evidence,
            fix=finding.fix,
        )
        for finding in findings
    ]


def _longest_kernels(costs: GpuCosts) -> Iterator[ExplainedCost]:
    """Find the kernels that take a notable share of the time."""
    rank_count = costs.trace.size
    kernels = costs.kernels[costs.kernels.duration >= thresholds.TINY_KERNEL_NS]
    # Kernels that overlap share the time, so each rank's durations are scaled to the time in which any kernel ran.
    summed_ns = group_sum(kernels.rank, kernels.duration, rank_count)
    serial_share = np.minimum(costs.by_rank(Use.KERNEL) / np.maximum(summed_ns, 1), 1)
    for name in costliest(group_sum(kernels.name, kernels.duration, 0)):
        launches = kernels[kernels.name == name]
        cost = costs.notable(group_sum(launches.rank, launches.duration, rank_count) * serial_share)
        if cost is not None:
            runs_alone = serial_share[cost.ranks].min() > thresholds.MIN_SERIAL_SHARE
            yield _explain_kernel(costs.names[name], launches[cost.ranks[launches.rank]], cost, runs_alone)


def _explain_kernel(name: str, launches: GpuOps, cost: Cost, runs_alone: bool) -> ExplainedCost:
    """Say that a kernel's grid is too small, or else leave the kernel to `mpiprof drill`."""
    evidence = f"{shortened(name)} runs {len(launches):,} times, for {time_text(launches.duration.mean())} each"
    has_small_grid = (launches.size > 0) & (launches.size < launches.sms)
    mostly_small = launches.duration[has_small_grid].sum() > thresholds.SMALL_GRID_SHARE * launches.duration.sum()
    if not (mostly_small and runs_alone):
        return ExplainedCost(GpuFindingKind.KERNEL, cost, evidence + ".", "See what limits it: mpiprof drill", name)

    blocks = np.median(launches.size[has_small_grid])
    noun = "block" if blocks == 1 else "blocks"
    evidence += f", but with only {blocks:.0f} {noun} for {launches.sms[has_small_grid].max()} SMs."
    return ExplainedCost(GpuFindingKind.SMALL_GRIDS, cost, evidence, "Enlarge the batch, or launch more blocks.", name)


def _low_use(costs: GpuCosts, idle_costs: list[Cost]) -> Iterator[ExplainedCost]:
    """Find the ranks whose GPUs run kernels for too little of the time.

    The cost is only the idle time that neither waiting nor `idle_costs` explain, so that those findings come first.
    """
    busy_by_rank = costs.time.by_rank(costs.time.busy, costs.trace.size)
    ranks = busy_by_rank < thresholds.LOW_USE_SHARE * costs.phase_ns
    if not ranks.any():
        return
    phase_ns = costs.phase_ns[ranks].sum()
    busy_ns = busy_by_rank[ranks].sum()
    idle_ns = phase_ns - busy_ns
    waiting_ns = costs.by_rank(Use.WAIT)[ranks].sum()
    # Each cost is taken to be spread evenly over its ranks.
    explained_ns = sum(cost.total_ns * (cost.ranks & ranks).sum() / cost.ranks.sum() for cost in idle_costs)

    busy_share = busy_ns / phase_ns
    decimals = 0 if busy_share > _SHARE_WITH_A_DECIMAL else 1
    evidence = f"Kernels run for {busy_share:.{decimals}%} of the time."
    fix = "Mend the other findings, or give each GPU more work: a larger batch or domain, or fewer GPUs."
    if waiting_ns > thresholds.LOW_USE_WAIT_SHARE * idle_ns:
        evidence += f" For {waiting_ns / phase_ns:.0%} of it, these ranks wait for others."
        fix = "Mend what makes the other ranks late."
    cost = Cost(ranks, max(idle_ns - explained_ns - waiting_ns, 0))
    yield ExplainedCost(GpuFindingKind.LOW_GPU_USE, cost, evidence, fix)
