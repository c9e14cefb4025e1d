"""Set runs at several sizes side by side, and draw the conclusions that hold for them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from mpiprof.analysis.scaling import doubts
from mpiprof.analysis.scaling.extrapolation import extrapolate
from mpiprof.analysis.scaling.limits import find_limits, is_all_code_slower, main_limit
from mpiprof.analysis.scaling.measured_run import MeasuredRun
from mpiprof.analysis.scaling.pop import pop_factors
from mpiprof.analysis.thresholds import scaling as thresholds
from mpiprof.results.scaling import ScaledRuns, ScalingKind, SizeRow


def study_of(
    runs: Sequence[MeasuredRun], kind: ScalingKind | None, arguments_differ: bool, per_step: bool
) -> ScaledRuns:
    """Compare runs of at least two sizes.

    Without a `kind`, the scaling is strong, unless the arguments differ between sizes and the work shows it to be weak.
    """
    repeats_by_size = _by_size(runs)
    typical_runs = [_median_run(repeats) for repeats in repeats_by_size]
    # Every size is compared with the smallest, so if that is spoiled, all are.
    sound_runs = [] if typical_runs[0].time_slicing else [run for run in typical_runs if not run.time_slicing]

    warnings = []
    if kind is None:
        looks_weak = _looks_weak(sound_runs if len(sound_runs) > 1 else typical_runs)
        kind = ScalingKind.WEAK if looks_weak and arguments_differ else ScalingKind.STRONG
        if arguments_differ or (looks_weak and len(sound_runs) > 1):
            warnings.append(doubts.about_the_kind(kind, arguments_differ))

    sizes = [_size_row(repeats, typical_runs[0], kind) for repeats in repeats_by_size]
    warnings += doubts.about_the_runs(typical_runs, sizes, per_step)
    scaled = ScaledRuns(
        kind=kind,
        region=typical_runs[0].run.region,
        per_step=per_step,
        wanted_efficiency=thresholds.WANTED_EFFICIENCY,
        runs=sizes,
        warnings=warnings,
    )
    return _with_conclusions(scaled, typical_runs, sound_runs[-1]) if len(sound_runs) > 1 else scaled


def _by_size(runs: Sequence[MeasuredRun]) -> list[list[MeasuredRun]]:
    """Group the runs by size, the smallest first. Spoiled repeats count only at a size that has no others."""
    by_ranks = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.ranks):
        by_ranks[run.ranks].append(run)
    return [[run for run in repeats if not run.time_slicing] or repeats for repeats in by_ranks.values()]


def _median_run(repeats: Sequence[MeasuredRun]) -> MeasuredRun:
    """Return the run of the median length. Of two, the shorter is taken, since a disturbance only adds time."""
    return sorted(repeats, key=lambda run: run.elapsed_s)[(len(repeats) - 1) // 2]


def _ideal_share(kind: ScalingKind, smallest: MeasuredRun, run: MeasuredRun) -> float:
    """Return the share of the smallest size's time that a run would take under ideal scaling."""
    return smallest.ranks / run.ranks if kind is ScalingKind.STRONG else 1


def _looks_weak(runs: Sequence[MeasuredRun]) -> bool:
    """Whether a rank has about as much work at the second size as at the first.

    At larger sizes, a program that has stopped scaling would look the same.
    """
    smallest, second = runs[:2]
    return second.useful_s > smallest.useful_s * (smallest.ranks / second.ranks) ** thresholds.WEAK_WORK_POWER


def _size_row(repeats: Sequence[MeasuredRun], smallest: MeasuredRun, kind: ScalingKind) -> SizeRow:
    run = _median_run(repeats)
    ideal_share = _ideal_share(kind, smallest, run)
    ideal_s = ideal_share * smallest.elapsed_s
    return SizeRow(
        ranks=run.ranks,
        elapsed_s=run.elapsed_s,
        speedup=smallest.elapsed_s / run.elapsed_s,
        efficiency=ideal_s / run.elapsed_s,
        is_efficient=round(ideal_s / run.elapsed_s, 2) >= thresholds.WANTED_EFFICIENCY,
        ideal_s=ideal_s,
        repeats=len(repeats),
        min_s=min(repeat.elapsed_s for repeat in repeats),
        max_s=max(repeat.elapsed_s for repeat in repeats),
        pop=pop_factors(run, ideal_share * smallest.useful_s),
        steps=run.summary.main_loop.iterations if run.summary.main_loop else None,
        time_slicing=run.time_slicing,
        name=run.run.name,
        folder=run.run.folder,
    )


def _with_conclusions(scaled: ScaledRuns, runs: Sequence[MeasuredRun], largest: MeasuredRun) -> ScaledRuns:
    """Add what follows from the sizes that time slicing has not spoiled, of which `largest` is the last."""
    sound_sizes = [size for size in scaled.runs if not size.time_slicing]
    ideal_share = _ideal_share(scaled.kind, runs[0], largest)
    limits = find_limits(runs, largest, ideal_share)
    scaled = replace(
        scaled,
        largest_efficient_ranks=max(size.ranks for size in sound_sizes if size.is_efficient),
        limits_at_ranks=largest.ranks,
        limits=limits,
        extrapolation=extrapolate(sound_sizes, scaled.kind),
    )
    limit = main_limit(limits)
    if limit is None or 1 - sound_sizes[-1].efficiency < thresholds.MIN_LOST_SHARE:
        return scaled
    return replace(
        scaled, main_limit=limit, all_code_is_slower=is_all_code_slower(limit, runs[0], largest, ideal_share)
    )
