"""What all GPU findings share: which ranks a cost is notable on, and how a cost becomes a finding."""

from dataclasses import dataclass

import numpy as np

from mpiprof.analysis.code.call_tree import CallTree
from mpiprof.analysis.gpu.gpu_time import GpuTime, Use
from mpiprof.analysis.gpu.working_phase import Intervals
from mpiprof.analysis.imbalance.blamed_run import BlamedRun
from mpiprof.analysis.thresholds import gpu as thresholds
from mpiprof.analysis.timeline.activities import Timeline
from mpiprof.analysis.timeline.window import Window
from mpiprof.analysis.training.host_parts import HostParts
from mpiprof.columnar.arrays import covered, group_sum
from mpiprof.columnar.table import Array
from mpiprof.results.gpu import GpuFindingKind
from mpiprof.results.training import Parallelism, Training
from mpiprof.trace.events import GpuKind, Spans
from mpiprof.trace.merged import Trace
from mpiprof.wording import duration


@dataclass(frozen=True)
class Cost:
    """GPU time that goes to one thing, on the ranks where it is notable."""

    ranks: Array  # for each rank, whether the cost is notable there
    total_ns: float  # summed over those ranks


@dataclass(frozen=True)
class ExplainedCost:
    """A cost with its evidence and its fix. It becomes a `GpuFinding` of the result."""

    kind: GpuFindingKind
    cost: Cost
    evidence: str
    fix: str
    where: str | None = None  # a range, kernel, function or call


@dataclass(frozen=True)
class TrainingLoop:
    """What the findings need to know of a training job."""

    window: Window  # of the main loop
    steps: int
    parts: HostParts
    tree: CallTree
    parallelism: Parallelism | None

    @classmethod
    def of(cls, run: BlamedRun, training: Training | None) -> "TrainingLoop | None":
        if training is None or run.loop is None or run.step_parts is None:
            return None
        return cls(run.judged, run.loop.steps, run.step_parts, run.code.tree, training.parallelism)


class GpuCosts:
    """Answers what the GPUs' time was spent on, and on which ranks."""

    def __init__(self, trace: Trace, timeline: Timeline, time: GpuTime) -> None:
        self.trace = trace
        self.timeline = timeline
        self.time = time
        self.names = trace.events.names
        self.phase_ns = group_sum(time.rank, time.duration, trace.size)  # for each rank
        self.kernels = time.ops[time.ops.kind == GpuKind.KERNEL]

    def by_rank(self, *uses: Use) -> Array:
        """Return the nanoseconds that each rank spends on these uses."""
        return self.time.by_rank(self.time.used_for(*uses), self.trace.size)

    def notable(self, ns_by_rank: Array) -> Cost | None:
        """Return the cost on the ranks where it is a notable share of the working phase, or None if there are none."""
        ranks = ns_by_rank > thresholds.NOTABLE_COST_SHARE * self.phase_ns
        return Cost(ranks, float(ns_by_rank[ranks].sum())) if ranks.any() else None

    def notable_use(self, *uses: Use) -> Cost | None:
        """Return the cost of these uses together, or None if it is notable on no rank."""
        return self.notable(self.by_rank(*uses))

    def notable_activity(self, use: Use) -> Cost | None:
        """Return the cost of the calls or copies of a use alone, so that it cannot exceed the time that they take."""
        return self.notable(self.time.by_rank(self.time.used_for(use) & ~self.time.is_inferred, self.trace.size))

    def idling_around(self, cost: Cost, use: Use) -> str:
        """Return a sentence on what `notable_activity` leaves out, after a space, or nothing if that is little."""
        idle_ns = self.time.duration[self.segments(cost, use) & self.time.is_inferred].sum()
        if idle_ns <= thresholds.NOTABLE_COST_SHARE * cost.total_ns:
            return ""
        return f" The GPU idles for another {time_text(idle_ns)} just before and after."

    def segments(self, cost: Cost, use: Use) -> Array:
        """Return for each segment whether it has this use and is on one of the cost's ranks."""
        return (self.time.use == use) & cost.ranks[self.time.rank]

    def main_name(self, spans: Spans, during: Intervals, least_share: float = 0) -> str | None:
        """Return the name whose spans cover most of the intervals, or None if they cover at most `least_share`."""
        starts, ends = during
        ns_by_name = group_sum(spans.name, covered(starts, ends, *self.timeline.axis.intervals(spans)), 1)
        if ns_by_name.max() > least_share * (ends - starts).sum():
            return self.names[int(ns_by_name.argmax())]
        return None


def costliest(ns_by_group: Array) -> Array:
    """Return the few groups that may get a finding each, the most costly first."""
    return np.argsort(-ns_by_group)[: thresholds.MAX_FINDINGS_OF_A_KIND]


def time_text(nanoseconds: float) -> str:
    """Write a time with its unit."""
    return duration(nanoseconds / 1e9)
