"""Split the mean rank's time in one run into functions, kernels, ranges and operations.

Waiting is charged to the code that causes it, as far as the run's causes explain it. Otherwise work that only one rank
does would show as time in the MPI call in which the other ranks wait.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from mpiprof.analysis.analysed import AnalysedTrace
from mpiprof.analysis.timeline.activities import Kind
from mpiprof.results.scaling import Part, PartKind
from mpiprof.results.timeline import Cause, TimelineSummary
from mpiprof.wording import full_label

_OTHER_WORK = Part(PartKind.OTHER, "other work")
_UNTRACED_CALLS = Part(PartKind.OPERATION, "untraced MPI calls")


@dataclass
class Cost:
    """What one part costs the mean rank in one run."""

    busy_s: float = 0  # work, or transfer
    wait_s: float = 0  # the waiting that the part causes. For an operation: the waiting in it that has no known cause
    late_ranks: set[int] = field(default_factory=set)
    file: str | None = None
    line: int | None = None

    @property
    def total_s(self) -> float:
        return self.busy_s + self.wait_s


def break_down(summary: TimelineSummary, analysed: AnalysedTrace) -> dict[Part, Cost]:
    """Return the cost of each part of a run."""
    costs: dict[Part, Cost] = defaultdict(Cost)
    for hotspot in summary.profile.hotspots:
        costs[_function(hotspot.function, hotspot.module)] = Cost(hotspot.mean_s, file=hotspot.file, line=hotspot.line)
    for kernel in summary.kernel_times:
        costs[Part(PartKind.KERNEL, kernel.name)].busy_s = kernel.mean_s
    work_by_range = _work_by_range(analysed)
    for name, work_s in work_by_range.items():
        costs[Part(PartKind.REGION, name)].busy_s = work_s

    in_code_s = (summary.profile.sampled_s or 0) + sum(kernel.mean_s for kernel in summary.kernel_times)
    named_s = max(in_code_s, sum(work_by_range.values()))
    off_core_s = fmean(rank.off_core_s or 0 for rank in summary.per_rank)  # that is no work, and has no samples
    costs[_OTHER_WORK].busy_s = max(mean_useful_s(summary) - named_s - off_core_s, 0)

    explained_wait_s = 0.0
    for cause in (*summary.causes, *summary.minor_causes):
        wait_s = cause.wait_caused_s / len(summary.per_rank)
        explained_wait_s += wait_s
        for part in _places_of(cause):
            costs[part].wait_s += wait_s
            costs[part].late_ranks.update(cause.ranks)
            if part.kind is PartKind.FUNCTION and cause.code:
                costs[part].file = cause.code.file
                costs[part].line = cause.code.line
    return dict(costs) | _operations(summary, explained_wait_s)


def mean_useful_s(summary: TimelineSummary) -> float:
    """Return the mean rank's time outside communication."""
    return fmean(rank.useful_s for rank in summary.per_rank)


def _function(name: str | None, module: str | None) -> Part:
    return Part(PartKind.FUNCTION, full_label(name, module), name, module)


def _work_by_range(analysed: AnalysedTrace) -> dict[str, float]:
    """Return the mean rank's work in each NVTX range, without communication and without the ranges inside it."""
    timeline = analysed.timeline
    mean_s = timeline.shares.by_activity / analysed.trace.size / 1e9
    activities = np.flatnonzero((timeline.activities.kind == Kind.REGION) & (mean_s > 0))
    names = analysed.trace.events.names
    return {names[timeline.activities.name[activity]]: float(mean_s[activity]) for activity in activities}


def _places_of(cause: Cause) -> list[Part]:
    """Return the function or kernel that holds a cause's excess, and its range."""
    places = []
    if cause.kernel:
        places.append(Part(PartKind.KERNEL, cause.kernel))
    elif cause.code and cause.code.certain:
        places.append(_function(cause.code.function, cause.code.module))
    if cause.nvtx_range:
        places.append(Part(PartKind.REGION, cause.nvtx_range))
    return places or [Part(PartKind.IMBALANCE, cause.region)]


def _operations(summary: TimelineSummary, explained_wait_s: float) -> dict[Part, Cost]:
    """Return the cost of each operation, without the waiting that is charged elsewhere."""
    rank_count = len(summary.per_rank)
    untraced_s = fmean(rank.unseen_s or 0 for rank in summary.per_rank)
    costs = {_UNTRACED_CALLS: Cost(untraced_s)}
    for operation in summary.operations:
        if operation.total_s > 0:
            exposed_share = 1 - (operation.overlapped_s or 0) / operation.total_s
            busy_s = (operation.total_s - operation.wait_s) * exposed_share / rank_count
            costs[Part(PartKind.OPERATION, operation.name)] = Cost(
                busy_s, operation.wait_s * exposed_share / rank_count
            )

    # NCCL's kernels and a helper thread's calls also run beside the host's work, and then hold nothing up.
    not_useful_s = max(summary.elapsed_s - mean_useful_s(summary), 0)
    holding_share = _share(not_useful_s, sum(cost.total_s for cost in costs.values()))
    all_wait_s = holding_share * sum(cost.wait_s for cost in costs.values())
    unexplained_share = 1 - _share(explained_wait_s, all_wait_s)
    return {
        part: Cost(cost.busy_s * holding_share, cost.wait_s * holding_share * unexplained_share)
        for part, cost in costs.items()
    }


def _share(part_s: float, whole_s: float) -> float:
    """Return a share that is at most 1."""
    return part_s / whole_s if part_s < whole_s else 1
