"""Reduce a merged run to what a scaling study needs of it, so that the memory of its events can be freed."""

from dataclasses import dataclass, replace

from mpiprof.analysis.analysed import AnalysedTrace, analysed_trace_of
from mpiprof.analysis.diff.likeness import kind_of, off_core_share, why_broken, why_incomplete
from mpiprof.analysis.scaling.breakdown import Cost, break_down, mean_useful_s
from mpiprof.analysis.thresholds import scaling as thresholds
from mpiprof.columnar.arrays import group_sum
from mpiprof.results.result import Result, merged_run_of
from mpiprof.results.run import RunInfo
from mpiprof.results.scaling import LeftOut, Part
from mpiprof.results.timeline import TimelineSummary
from mpiprof.results.verdicts import ReasonCode


@dataclass(frozen=True)
class MeasuredRun:
    """One run's figures."""

    run: RunInfo
    ranks: int
    summary: TimelineSummary
    costs: dict[Part, Cost]
    divisor: int  # by which all times are divided: the number of steps if the study is per step, and otherwise 1
    time_slicing: str | None  # why the run's times say nothing about its code

    @property
    def elapsed_s(self) -> float:
        return self.summary.elapsed_s / self.divisor

    @property
    def useful_s(self) -> float:
        """The mean rank's time outside communication."""
        return mean_useful_s(self.summary) / self.divisor

    def cost_of(self, part: Part) -> Cost:
        cost = self.costs.get(part, Cost())
        return replace(cost, busy_s=cost.busy_s / self.divisor, wait_s=cost.wait_s / self.divisor)


def measure(result: Result, per_step: bool) -> MeasuredRun | LeftOut:
    """Return a run's figures, or why the run cannot be part of a study."""
    merged = merged_run_of(result)
    summary = merged.timeline
    analysed = analysed_trace_of(result)
    name = merged.run.name
    if summary is None or analysed is None:
        return LeftOut(name, f"It is {kind_of(merged)}, and has no timeline.")
    # A capture that stops early still shows how long a step takes.
    reason = why_broken("the run", merged) if per_step else why_incomplete("the run", merged)
    if reason:
        return LeftOut(name, reason[0].upper() + reason[1:])
    if summary.reason_code is ReasonCode.SEPARATE_WORLDS:
        return LeftOut(name, "Its ranks never met: each ran alone.")

    divisor = 1
    if per_step:
        if summary.main_loop is None:
            return LeftOut(name, "No main loop was found.")
        divisor = summary.main_loop.iterations
    return MeasuredRun(
        run=merged.run,
        ranks=merged.ranks.expected,
        summary=replace(summary, analysed=None),
        costs=break_down(summary, analysed),
        divisor=divisor,
        time_slicing=_time_slicing(summary, analysed),
    )


def _time_slicing(summary: TimelineSummary, analysed: AnalysedTrace) -> str | None:
    """Say in a clause how time slicing has stretched the run, or return None if it has not."""
    if _mostly_sleeps(summary, analysed):
        return None
    if summary.time_slicing:
        return " and ".join(summary.time_slicing)
    lost_share = off_core_share(summary)
    if lost_share >= thresholds.SPOILING_OFF_CORE_SHARE:
        return f"other processes kept a rank off its core for {lost_share:.0%} of the time"
    return None


def _mostly_sleeps(summary: TimelineSummary, analysed: AnalysedTrace) -> bool:
    """Whether the run's length is set by work that sleeps or is blocked in the OS, and so needs no core."""
    if summary.gpu or summary.threads:
        return False  # the host may be asleep while its kernels or its threads take turns
    samples = analysed.code.samples
    asleep = samples[samples.blocked & samples.selected]
    asleep_s = group_sum(asleep.rank, asleep.time, analysed.trace.size) / 1e9
    computing_s = mean_useful_s(summary) - asleep_s.mean()
    least_asleep_s = thresholds.ASLEEP_SHARE * summary.elapsed_s
    return bool(asleep_s.max() >= least_asleep_s and computing_s <= summary.elapsed_s - least_asleep_s)
