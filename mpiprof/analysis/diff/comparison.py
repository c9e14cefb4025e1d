"""Say what changed from run A to run B, and keep only the verdicts that hold for these runs."""

from collections.abc import Sequence
from dataclasses import replace

from mpiprof.analysis.analysed import analysed_trace_of
from mpiprof.analysis.diff import likeness
from mpiprof.analysis.diff.causes import check_predictions, find_new_causes
from mpiprof.analysis.diff.changes import Changes, time_change, without_verdict
from mpiprof.analysis.diff.ncu_kernels import compare_kernels
from mpiprof.analysis.diff.repeats import compare_means
from mpiprof.analysis.diff.sanitizer_findings import compare_findings
from mpiprof.analysis.diff.single_runs import compare_timelines
from mpiprof.analysis.thresholds import diff as thresholds
from mpiprof.errors import MpiprofError
from mpiprof.results.changes import Basis, ComparedRuns, IterationChange, Scaling, Side, TimeChange
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.result import Result, merged_run_of
from mpiprof.results.verdicts import ChangeVerdict

_ONLY_STEPS = "The traces may be captures of a part of each run, so only the length of a step is judged."


def compare(before: Result, after: Result, least_noise: float = 0) -> ComparedRuns:
    """Compare the runs' timelines, or else their kernels under ncu, or else their sanitizer's findings.

    `least_noise` is a share of a time, such as 0.2, below which no change counts.
    """
    a = merged_run_of(before)
    b = merged_run_of(after)
    a_analysed = analysed_trace_of(before)
    b_analysed = analysed_trace_of(after)
    if a.timeline and b.timeline and a_analysed and b_analysed:
        changes = compare_timelines((a.timeline, b.timeline), (a_analysed, b_analysed), least_noise)
    elif a.tools.kernels and b.tools.kernels:
        changes = compare_kernels(a.tools.kernels, b.tools.kernels, least_noise)
    elif a.tools.sanitizer and b.tools.sanitizer:
        changes = compare_findings(a.tools.sanitizer, b.tools.sanitizer, b.ranks.not_profiled)
    else:
        raise MpiprofError(
            f"A is {likeness.kind_of(a)} and B is {likeness.kind_of(b)}, so they have nothing to compare.",
            fix="Submit both with the same --tool.",
        )
    return _draw_conclusions([a], [b], changes, least_noise)


def compare_repeats(a_runs: Sequence[MergedRun], b_runs: Sequence[MergedRun], least_noise: float = 0) -> ComparedRuns:
    """Compare the means of two sets of runs. Each side is the runs of one program, the newest first."""
    changes = compare_means(a_runs, b_runs, least_noise)
    warnings = changes.warnings + likeness.odd_repeat_warnings("A", a_runs) + likeness.odd_repeat_warnings("B", b_runs)
    return _draw_conclusions(a_runs, b_runs, replace(changes, warnings=warnings), least_noise)


def _draw_conclusions(
    a_runs: Sequence[MergedRun], b_runs: Sequence[MergedRun], changes: Changes, least_noise: float
) -> ComparedRuns:
    """Keep the verdicts that hold for these runs, and add what follows from the change in their length."""
    all_runs = [*a_runs, *b_runs]
    doubt = likeness.sign_of_different_programs(all_runs)
    compared = ComparedRuns(
        a=_describe_side(a_runs),
        b=_describe_side(b_runs),
        verdict=changes.verdict,
        reason=likeness.reason_for_no_verdict(a_runs, b_runs) or changes.reason,
        doubt=doubt,
        elapsed=changes.elapsed,
        per_iteration=changes.per_iteration,
        step_times=changes.step_times,
        sanitizer=changes.sanitizer,
        functions=changes.functions,
        regions=changes.regions,
        kernels=changes.kernels,
        operations=changes.operations,
        efficiency=changes.efficiency,
        warnings=[doubt, *changes.warnings] if doubt else changes.warnings,
    )
    if compared.reason:
        return _without_any_verdict(compared)
    elapsed = compared.elapsed
    if elapsed is None:
        return compared

    compared = _with_basis(compared, elapsed, all(map(likeness.has_arbitrary_length, all_runs)))
    judged = compared.judged or elapsed
    compared = replace(
        compared,
        verdict=judged.verdict,
        undecided=_is_undecided(judged, least_noise),
        scaling=_scaling(judged, rank_ratio=compared.b.ranks / compared.a.ranks),
    )
    if compared.basis is Basis.STEP:
        return replace(_without_verdicts_in_tables(compared), warnings=[*compared.warnings, _ONLY_STEPS])
    if warning := likeness.different_ranks_warning(all_runs):
        return replace(_without_verdicts_in_tables(compared), warnings=[*compared.warnings, warning])
    newest_a = a_runs[0]
    newest_b = b_runs[0]
    predictions = check_predictions(newest_a, newest_b, judged)
    return replace(
        compared,
        predictions=predictions,
        what_if=newest_a.timeline.what_if if predictions and newest_a.timeline else None,
        new_causes=find_new_causes(newest_a, newest_b),
    )


def _with_basis(compared: ComparedRuns, elapsed: TimeChange, lengths_are_arbitrary: bool) -> ComparedRuns:
    """Add the change in the main loop, and choose the time that the verdict is about."""
    step = compared.per_iteration
    if step is None:
        return compared
    if not likeness.is_same_step_count(step.a_count, step.b_count):
        return replace(compared, basis=Basis.STEP if lengths_are_arbitrary else Basis.RUN)

    loop = _change_of_loop(step)
    # If the rest of the run has changed the other way, work may only have moved out of the loop, or into it.
    shows_in_run = elapsed.change_s * loop.change_s > thresholds.LOOP_CHANGE_KEPT_SHARE * loop.change_s**2
    is_hidden = elapsed.verdict is ChangeVerdict.WITHIN_NOISE and loop.verdict is not ChangeVerdict.WITHIN_NOISE
    return replace(compared, main_loop=loop, basis=Basis.MAIN_LOOP if is_hidden and shows_in_run else Basis.RUN)


def _change_of_loop(step: IterationChange) -> TimeChange:
    """Return the change in the steps that both main loops have."""
    count = min(step.a_count, step.b_count)
    return time_change(count * (step.time.a_s or 0), count * (step.time.b_s or 0), count * step.time.noise_s)


def _describe_side(runs: Sequence[MergedRun]) -> Side:
    newest = runs[0]
    return Side(
        name=newest.run.name,
        folder=newest.run.folder,
        region=newest.run.region,
        ranks=newest.ranks.expected,
        verdict=newest.timeline.verdict if newest.timeline else None,
        runs=len(runs),
    )


def _without_verdicts_in_tables(compared: ComparedRuns) -> ComparedRuns:
    return replace(
        compared,
        functions=[without_verdict(row) for row in compared.functions],
        regions=[without_verdict(row) for row in compared.regions],
        kernels=[without_verdict(row) for row in compared.kernels],
        operations=[without_verdict(row) for row in compared.operations],
        efficiency=[replace(row, verdict=ChangeVerdict.UNKNOWN) for row in compared.efficiency],
    )


def _without_any_verdict(compared: ComparedRuns) -> ComparedRuns:
    """Keep the figures of runs that cannot be compared, but draw no conclusion from them."""
    unknown = ChangeVerdict.UNKNOWN
    compared = replace(_without_verdicts_in_tables(compared), verdict=unknown)
    if compared.elapsed:
        compared = replace(compared, elapsed=replace(compared.elapsed, verdict=unknown))
    if iteration := compared.per_iteration:
        compared = replace(compared, per_iteration=replace(iteration, time=replace(iteration.time, verdict=unknown)))
    if compared.sanitizer:
        # To call a finding gone is a conclusion too, and the warnings only qualify that conclusion.
        compared = replace(compared, sanitizer=replace(compared.sanitizer, gone=[]), warnings=[])
    return compared


def _is_undecided(elapsed: TimeChange, least_noise: float) -> bool:
    """Say whether only the estimated noise hides a large change, which must not pass for none."""
    shorter_s, longer_s = sorted((elapsed.a_s or 0, elapsed.b_s or 0))
    is_large = longer_s - shorter_s > max(thresholds.UNDECIDED_CHANGE_SHARE * shorter_s, least_noise * longer_s)
    return bool(elapsed.verdict is ChangeVerdict.WITHIN_NOISE and is_large)


def _scaling(elapsed: TimeChange, rank_ratio: float) -> Scaling | None:
    """Return how the program scales, if the runs have different numbers of ranks. `rank_ratio` is B's over A's."""
    if rank_ratio == 1 or not elapsed.a_s or not elapsed.b_s:
        return None
    speed_up = elapsed.a_s / elapsed.b_s
    # Both efficiencies are those of the run with more ranks, against the run with fewer.
    if rank_ratio > 1:
        speed_up_of_larger = speed_up
        growth = rank_ratio
    else:
        speed_up_of_larger = 1 / speed_up
        growth = 1 / rank_ratio
    return Scaling(
        speed_up=speed_up,
        rank_ratio=rank_ratio,
        strong_efficiency=speed_up_of_larger / growth,
        weak_efficiency=speed_up_of_larger,
    )
