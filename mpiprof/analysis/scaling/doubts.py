"""Warn of what makes the figures of a study doubtful."""

from collections.abc import Sequence

from mpiprof.analysis.diff.likeness import is_same_step_count, off_core_share
from mpiprof.analysis.scaling.measured_run import MeasuredRun
from mpiprof.analysis.thresholds import scaling as thresholds
from mpiprof.analysis.thresholds.imbalance import NOTABLE_OFF_CORE_SHARE
from mpiprof.results.scaling import ScalingKind, SizeRow
from mpiprof.results.verdicts import ReasonCode
from mpiprof.wording import duration, sizes_phrase

# With these reasons for a run's verdict, waiting may pass for work or for transfer.
_BLIND_REASONS = (
    ReasonCode.NO_COMMUNICATION,
    ReasonCode.MISMATCHED_CALLS,
    ReasonCode.UNALIGNED_CLOCKS,
    ReasonCode.UNTRACED_RANKS,
    ReasonCode.HIDDEN_WAITS,
    ReasonCode.UNSEEN_CALLS,
    ReasonCode.UNTRACED_IMPORTS,
    ReasonCode.UNMATCHED_CALLS,
)


def about_the_kind(kind: ScalingKind, arguments_differ: bool) -> str:
    """Say which kind of scaling was assumed, where the other is plausible too."""
    if not arguments_differ:
        return "A rank's work hardly shrinks with more ranks. If the problem grows with the ranks, add --weak."
    if kind is ScalingKind.WEAK:
        return (
            "The arguments differ between the sizes, and a rank's work hardly shrinks, so this is taken as weak "
            "scaling. If the problem is the same, add --strong."
        )
    return "The arguments differ between the sizes. If the problem grows with the ranks, add --weak."


def about_the_runs(runs: Sequence[MeasuredRun], sizes: Sequence[SizeRow], per_step: bool) -> list[str]:
    """Return the warnings about these runs, of which there is one for each size."""
    sound_runs = [run for run in runs if not run.time_slicing]
    warnings = [
        _about_shared_cores(sound_runs),
        _about_lost_cores(sound_runs),
        _about_blind_traces(runs),
        _about_unprofiled_ranks(runs),
        _about_samples(runs),
        _about_repeats(sizes),
    ]
    if not per_step:
        warnings.append(_about_step_counts(sizes) or _about_the_start_up(sound_runs, sizes))
    return [warning for warning in warnings if warning]


def _at(runs: Sequence[MeasuredRun]) -> str:
    return f"At {sizes_phrase(run.ranks for run in runs)}"


def _about_shared_cores(runs: Sequence[MeasuredRun]) -> str | None:
    crowded = [run for run in runs if run.summary.time_slicing]
    if not crowded:
        return None
    return (
        f"{_at(crowded)}, the ranks share cores. They mostly sleep, so time slicing stretches only their communication."
    )


def _about_lost_cores(runs: Sequence[MeasuredRun]) -> str | None:
    disturbed = [run for run in runs if off_core_share(run.summary) >= NOTABLE_OFF_CORE_SHARE]
    if not disturbed:
        return None
    share = max(off_core_share(run.summary) for run in disturbed)
    return (
        f"{_at(disturbed)}, other processes kept a rank off its core for up to {share:.0%} of the time. "
        "That is not the code's fault."
    )


def _about_blind_traces(runs: Sequence[MeasuredRun]) -> str | None:
    blind = [run for run in runs if run.ranks > 1 and run.summary.reason_code in _BLIND_REASONS]
    if not blind:
        return None
    return f"{_at(blind)}, waiting may pass for work or for transfer. {blind[-1].summary.reason}"


def _about_unprofiled_ranks(runs: Sequence[MeasuredRun]) -> str | None:
    partial = [run for run in runs if len(run.summary.per_rank) < run.ranks]
    if not partial:
        return None
    return (
        f"{_at(partial)}, only some ranks had the profiler. Waiting for the others may pass for transfer, and time "
        "slicing may go unseen."
    )


def _about_samples(runs: Sequence[MeasuredRun]) -> str | None:
    without = [run for run in runs if not run.summary.profile.hotspots]
    if not without:
        return None
    return f"{_at(without)}, there are no samples, so functions cannot be compared there."


def _about_repeats(sizes: Sequence[SizeRow]) -> str | None:
    widest = max(sizes, key=lambda size: size.max_s / size.min_s)
    if widest.max_s < (1 + thresholds.WIDE_RANGE_SHARE) * widest.min_s:
        return None
    return (
        f"The repeats at {sizes_phrase([widest.ranks])} take from {duration(widest.min_s)} to "
        f"{duration(widest.max_s)}, so the figures are rough."
    )


def _about_step_counts(sizes: Sequence[SizeRow]) -> str | None:
    counted = [(size.steps, size.ranks) for size in sizes if size.steps]
    if not counted:
        return None
    fewest, with_fewest = min(counted)
    most, with_most = max(counted)
    if is_same_step_count(fewest, most):
        return None
    return (
        f"The main loop has {fewest:,} steps at {sizes_phrase([with_fewest])} and {most:,} at "
        f"{sizes_phrase([with_most])}, so the runs may not do the same work. To compare one step, add --per-step."
    )


def _about_the_start_up(runs: Sequence[MeasuredRun], sizes: Sequence[SizeRow]) -> str | None:
    """Say so if the main loop scales much better than the whole run. A longer run would then scale better too."""
    if len(runs) < 2 or runs[0].ranks != sizes[0].ranks:
        return None
    small_loop = runs[0].summary.main_loop
    large_loop = runs[-1].summary.main_loop
    if small_loop is None or large_loop is None:
        return None
    size = next(size for size in sizes if size.ranks == runs[-1].ranks)
    efficiency = size.efficiency * (small_loop.elapsed_s / large_loop.elapsed_s) / size.speedup
    if efficiency < size.efficiency + thresholds.LOOP_EFFICIENCY_GAP:
        return None
    return (
        f"The main loop alone keeps {efficiency:.0%} efficiency at {sizes_phrase([size.ranks])}, so a longer run "
        "would scale better. To leave out the start-up and the tear-down, add --per-step."
    )
