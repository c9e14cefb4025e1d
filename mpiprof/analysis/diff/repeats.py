"""Compare the means of two sets of repeated runs, whose own scatter shows the noise."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mpiprof.analysis.diff.changes import (
    Changes,
    as_table,
    efficiencies_of,
    efficiency_change,
    hotspots_by_name,
    operation_times,
    time_change,
    with_function_means,
    with_wait_and_transfer,
)
from mpiprof.analysis.diff.likeness import step_count_warnings
from mpiprof.analysis.diff.noise import noise_of_means
from mpiprof.analysis.thresholds import diff as thresholds
from mpiprof.errors import MpiprofError
from mpiprof.results.changes import EfficiencyChange, IterationChange, PartChange, TimeChange
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.result import Result, merged_run_of
from mpiprof.results.timeline import TimelineSummary, TimeOverRanks


def as_repeat(result: Result) -> MergedRun:
    """Return a result's figures without the events behind them, whose memory can then be freed."""
    merged = merged_run_of(result)
    return replace(merged, timeline=replace(merged.timeline, analysed=None)) if merged.timeline else merged


def compare_means(a_repeats: Sequence[MergedRun], b_repeats: Sequence[MergedRun], least_noise: float) -> Changes:
    """Set the mean times of B's runs beside those of A's. No change below the share `least_noise` counts."""
    a_runs = _timelines("A", a_repeats)
    b_runs = _timelines("B", b_repeats)
    a_lengths_s = [run.elapsed_s for run in a_runs]
    b_lengths_s = [run.elapsed_s for run in b_runs]
    least_change_s = thresholds.MIN_CHANGE_SHARE * max(float(np.mean(a_lengths_s)), float(np.mean(b_lengths_s)))
    elapsed = _change_of_mean(a_lengths_s, b_lengths_s, least_change_s, least_noise)
    per_iteration, warnings = _compare_loops(a_runs, b_runs, least_noise)

    def table(times_of: Callable[[TimelineSummary], dict[str, float]]) -> list[PartChange]:
        a_times = [times_of(run) for run in a_runs]
        b_times = [times_of(run) for run in b_runs]
        names = dict.fromkeys(name for times in a_times + b_times for name in times)
        rows = []
        for name in names:
            a_s = [times.get(name, 0) for times in a_times]
            b_s = [times.get(name, 0) for times in b_times]
            rows.append(PartChange(name, _change_of_mean(a_s, b_s, least_change_s, least_noise)))
        return as_table(rows, traced_in_both=any(a_times) and any(b_times))

    return Changes(
        verdict=elapsed.verdict,
        elapsed=elapsed,
        per_iteration=per_iteration,
        functions=with_function_means(table(_function_times), a_runs, b_runs),
        regions=table(lambda run: _times_on_slowest_rank(run.regions)),
        kernels=table(lambda run: _times_on_slowest_rank(run.kernel_times)),
        operations=with_wait_and_transfer(table(operation_times), a_runs, b_runs),
        efficiency=_efficiency_changes(a_runs, b_runs),
        warnings=warnings,
    )


def _timelines(label: str, repeats: Sequence[MergedRun]) -> list[TimelineSummary]:
    """Return the timelines of one side's repeats, or refuse a run that does not belong with the newest."""
    rank_count = repeats[0].ranks.expected
    timelines = []
    for merged in repeats:
        if merged.timeline is None or merged.ranks.expected != rank_count:
            raise MpiprofError(
                f"For --repeats, {label} must hold only timelines with one number of ranks.",
                fix=f"Move {merged.run.name} out of it.",
            )
        timelines.append(merged.timeline)
    return timelines


def _change_of_mean(a_s: list[float], b_s: list[float], least_change_s: float, least_noise: float) -> TimeChange:
    """Judge the change in the mean of a time. Each side has a value for each run, which is 0 if the run lacks it."""
    a_mean_s = float(np.mean(a_s)) if any(a_s) else None
    b_mean_s = float(np.mean(b_s)) if any(b_s) else None
    longer_s = max(a_mean_s or 0, b_mean_s or 0)
    noise_s = max(noise_of_means(a_s, b_s), least_change_s, least_noise * longer_s)
    return time_change(a_mean_s, b_mean_s, noise_s)


def _compare_loops(
    a_runs: Sequence[TimelineSummary], b_runs: Sequence[TimelineSummary], least_noise: float
) -> tuple[IterationChange | None, list[str]]:
    """Return the change in the mean step, and warnings. Every run must have a main loop."""
    a_loops = [run.main_loop for run in a_runs if run.main_loop]
    b_loops = [run.main_loop for run in b_runs if run.main_loop]
    if len(a_loops) < len(a_runs) or len(b_loops) < len(b_runs):
        return None, []

    a_means_s = [loop.elapsed_s / loop.iterations for loop in a_loops]
    b_means_s = [loop.elapsed_s / loop.iterations for loop in b_loops]
    least_change_s = thresholds.MIN_CHANGE_SHARE * max(a_means_s + b_means_s)
    time = _change_of_mean(a_means_s, b_means_s, least_change_s, least_noise)
    a_counts = [loop.iterations for loop in a_loops]
    b_counts = [loop.iterations for loop in b_loops]
    return IterationChange(a_counts[0], b_counts[0], time), step_count_warnings(a_counts, b_counts)


def _function_times(run: TimelineSummary) -> dict[str, float]:
    return {name: hotspot.max_s for name, hotspot in hotspots_by_name(run).items()}


def _times_on_slowest_rank(rows: Sequence[TimeOverRanks]) -> dict[str, float]:
    return {row.name: row.max_s for row in rows}


def _efficiency_changes(a_runs: list[TimelineSummary], b_runs: list[TimelineSummary]) -> list[EfficiencyChange]:
    """Judge the means of the efficiencies that every run has."""
    of_a_runs = [efficiencies_of(run) for run in a_runs]
    of_b_runs = [efficiencies_of(run) for run in b_runs]
    rows = []
    for name in of_a_runs[0]:
        if all(name in efficiencies for efficiencies in of_a_runs + of_b_runs):
            a = [efficiencies[name] for efficiencies in of_a_runs]
            b = [efficiencies[name] for efficiencies in of_b_runs]
            rows.append(efficiency_change(name, float(np.mean(a)), float(np.mean(b)), noise_of_means(a, b)))
    return rows
