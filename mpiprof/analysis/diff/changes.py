"""Build the rows of a comparison: a figure of run A beside that of run B, with a verdict on the change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from mpiprof.analysis.thresholds import diff as thresholds
from mpiprof.results.changes import (
    EfficiencyChange,
    FindingChanges,
    FunctionMeans,
    IterationChange,
    OperationSplit,
    PartChange,
    StepTimes,
    TimeChange,
)
from mpiprof.results.profile import Hotspot
from mpiprof.results.timeline import Operation, TimelineSummary
from mpiprof.results.verdicts import ChangeVerdict
from mpiprof.wording import full_label

NS_PER_S = 1e9
ONE_NS_IN_S = 1e-9  # stands in for a length of zero in a division


@dataclass(frozen=True, kw_only=True)
class Changes:
    """The figures of two runs side by side, before it is known whether the runs can be compared."""

    verdict: ChangeVerdict
    reason: str | None = None  # why the verdict is unknown
    elapsed: TimeChange | None = None
    per_iteration: IterationChange | None = None
    step_times: tuple[StepTimes, StepTimes] | None = None
    sanitizer: FindingChanges | None = None
    functions: list[PartChange] = field(default_factory=list)
    regions: list[PartChange] = field(default_factory=list)
    kernels: list[PartChange] = field(default_factory=list)
    operations: list[PartChange] = field(default_factory=list)
    efficiency: list[EfficiencyChange] = field(default_factory=list)
    warnings: list[str]


def time_change(a_s: float | None, b_s: float | None, noise_s: float) -> TimeChange:
    """Judge the change in a time. A time that a run lacks is None, and counts as zero."""
    change_s = (b_s or 0) - (a_s or 0)
    if abs(change_s) <= noise_s:
        verdict = ChangeVerdict.WITHIN_NOISE
    elif change_s > 0:
        verdict = ChangeVerdict.SLOWER
    else:
        verdict = ChangeVerdict.FASTER
    return TimeChange(a_s, b_s, change_s, noise_s, verdict)


def efficiency_change(name: str, a: float, b: float, noise: float) -> EfficiencyChange:
    """Judge the change in an efficiency."""
    noise = max(noise, thresholds.MIN_EFFICIENCY_CHANGE)
    if abs(b - a) <= noise:
        verdict = ChangeVerdict.WITHIN_NOISE
    elif b > a:
        verdict = ChangeVerdict.BETTER
    else:
        verdict = ChangeVerdict.WORSE
    return EfficiencyChange(name, a, b, change=b - a, noise=noise, verdict=verdict)


def without_verdict(row: PartChange) -> PartChange:
    """Return the row with its figures, but with the verdict unknown."""
    return replace(row, time=replace(row.time, verdict=ChangeVerdict.UNKNOWN))


def as_table(rows: list[PartChange], traced_in_both: bool) -> list[PartChange]:
    """Sort the rows with the largest change first.

    A run with no row of this kind at all may not have traced that kind. Then no row gets a verdict.
    """
    rows = sorted(rows, key=lambda row: -abs(row.time.change_s))
    if traced_in_both:
        return rows
    return [without_verdict(row) for row in rows]


def operation_times(
    summary: TimelineSummary, time_of: Callable[[Operation], float] = lambda operation: operation.total_s
) -> dict[str, float]:
    """Return the mean rank's seconds in each operation."""
    return {operation.name: time_of(operation) / len(summary.per_rank) for operation in summary.operations}


def with_wait_and_transfer(
    rows: list[PartChange], a_runs: Sequence[TimelineSummary], b_runs: Sequence[TimelineSummary]
) -> list[PartChange]:
    """Add to each operation's row how its time splits into waiting and transfer, in the mean run of each side."""

    def means(runs: Sequence[TimelineSummary], time_of: Callable[[Operation], float]) -> dict[str, float]:
        times_of_runs = [operation_times(run, time_of) for run in runs]
        return {row.name: sum(times.get(row.name, 0) for times in times_of_runs) / len(runs) for row in rows}

    a_wait_s = means(a_runs, lambda operation: operation.wait_s)
    a_transfer_s = means(a_runs, lambda operation: operation.transfer_s)
    b_wait_s = means(b_runs, lambda operation: operation.wait_s)
    b_transfer_s = means(b_runs, lambda operation: operation.transfer_s)

    def split(row: PartChange) -> OperationSplit:
        is_in_a = row.time.a_s is not None
        is_in_b = row.time.b_s is not None
        return OperationSplit(
            a_wait_s=a_wait_s[row.name] if is_in_a else None,
            a_transfer_s=a_transfer_s[row.name] if is_in_a else None,
            b_wait_s=b_wait_s[row.name] if is_in_b else None,
            b_transfer_s=b_transfer_s[row.name] if is_in_b else None,
        )

    return [replace(row, split=split(row)) for row in rows]


def efficiencies_of(summary: TimelineSummary) -> dict[str, float]:
    """Return the efficiencies that are known, by the names that a comparison gives them."""
    hosts = summary.efficiency
    shares = {"parallel": hosts.parallel, "load_balance": hosts.load_balance, "communication": hosts.communication}
    if gpu := hosts.gpu:
        shares |= {
            "gpu_parallel": gpu.parallel,
            "gpu_load_balance": gpu.load_balance,
            "gpu_communication": gpu.communication,
            "gpu_orchestration": gpu.orchestration,
        }
    return {name: share for name, share in shares.items() if share is not None}


def hotspots_by_name(summary: TimelineSummary) -> dict[str, Hotspot]:
    """Return a run's functions. The module is no part of a name, since the mended program may be another file."""
    shortest_first = reversed(summary.profile.hotspots)  # of namesakes in two modules, the longer one stays
    return {full_label(hotspot.function, hotspot.module): hotspot for hotspot in shortest_first}


def with_function_means(
    rows: list[PartChange], a_runs: Sequence[TimelineSummary], b_runs: Sequence[TimelineSummary]
) -> list[PartChange]:
    """Add to each function's row the mean rank's time, in the mean run of each side."""
    a_hotspots = [hotspots_by_name(run) for run in a_runs]
    b_hotspots = [hotspots_by_name(run) for run in b_runs]

    def mean_s(name: str, runs: list[dict[str, Hotspot]]) -> float | None:
        return sum(hotspots[name].mean_s for hotspots in runs if name in hotspots) / len(runs) or None

    return [
        replace(row, means=FunctionMeans(mean_s(row.name, a_hotspots), mean_s(row.name, b_hotspots))) for row in rows
    ]
