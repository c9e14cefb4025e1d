"""Say whether two runs can be compared, and with what doubts."""

import re
import statistics
from collections.abc import Sequence
from enum import StrEnum

from mpiprof.analysis.diff.changes import ONE_NS_IN_S
from mpiprof.analysis.thresholds import diff as thresholds
from mpiprof.results.merged_run import MergedRun
from mpiprof.results.timeline import TimelineSummary
from mpiprof.results.verdicts import SanitizerVerdict
from mpiprof.wording import duration, ranks_phrase

# `submit` names a run after its job, the date, the time and a random suffix. A pack keeps that name.
_RUN_NAME = re.compile(r"(?P<job>.+)-\d{8}-\d{6}-[0-9a-f]{6}")
_ONLY_IF_SAME_WORK = "The comparison holds only if they do the same work."


class RunKind(StrEnum):
    """What a run has to compare, in the words of a message."""

    TIMELINE = "a timeline"
    SANITIZER = "a run of the sanitizer"
    NCU = "a run of ncu"
    NOTHING = "no profile"


def kind_of(merged: MergedRun) -> RunKind:
    """Return what the run has to compare."""
    if merged.timeline:
        return RunKind.TIMELINE
    if merged.tools.sanitizer:
        return RunKind.SANITIZER
    if merged.tools.kernels is not None:
        return RunKind.NCU
    return RunKind.NOTHING


def job_of(run_name: str) -> str | None:
    """Return the job that a run is named after, or None if `submit` did not name the run."""
    match = _RUN_NAME.fullmatch(run_name)
    return match["job"] if match else None


def reason_for_no_verdict(a_runs: Sequence[MergedRun], b_runs: Sequence[MergedRun]) -> str | None:
    """Say why the runs cannot be compared, or return None if they can."""
    labelled_runs = _labelled("A", a_runs) + _labelled("B", b_runs)
    for label, run in labelled_runs:
        if reason := why_incomplete(label, run):
            return reason
    return (
        _why_sanitizer_unfinished(b_runs)
        or _why_starts_differ(labelled_runs)
        or _why_checks_differ(a_runs[0], b_runs[0])
    )


def _labelled(side: str, runs: Sequence[MergedRun]) -> list[tuple[str, MergedRun]]:
    """Pair each run with what a message calls it: its side, and among repeats its name too."""
    if len(runs) == 1:
        return [(side, runs[0])]
    return [(f"{side} ({merged.run.name})", merged) for merged in runs]


def why_incomplete(label: str, merged: MergedRun) -> str | None:
    """Say what is missing from a run. A run that crashed early must not pass for a fast one."""
    if reason := why_broken(label, merged):
        return reason
    if merged.timeline and merged.timeline.cut_short:
        return f"The trace of {label} stops before the run's end."
    return None


def why_broken(label: str, merged: MergedRun) -> str | None:
    """Say why not even the part of a run that was traced can be trusted."""
    if merged.ranks.missing:
        return f"{label} has no report of {ranks_phrase(merged.ranks.missing)}."
    if merged.timeline is None:
        return None
    if merged.ranks.failed:
        return f"In {label}, the program failed on {ranks_phrase(merged.ranks.failed)}."
    if merged.timeline.elapsed_s == 0:
        return f"{label} has no length."
    return None


def has_arbitrary_length(merged: MergedRun) -> bool:
    """Whether nothing in a trace marks the program's start and end, as in a few steps from PyTorch's profiler."""
    timeline = merged.timeline
    if timeline is None or merged.run.region:
        return False
    return timeline.began_mid_run or not any(operation.name.startswith("MPI_") for operation in timeline.operations)


def off_core_share(summary: TimelineSummary) -> float:
    """Return the largest share of a run for which other processes kept a rank off its core, or 0 if that is unknown."""
    return max(rank.off_core_s or 0 for rank in summary.per_rank) / max(summary.elapsed_s, ONE_NS_IN_S)


def is_same_step_count(one: int, other: int) -> bool:
    """Whether two main loops have as many steps, but for one at either end that only one run took for a step."""
    return abs(one - other) <= min(thresholds.STEP_COUNT_SLACK, thresholds.STEP_COUNT_SLACK_SHARE * max(one, other))


def step_count_warnings(a_counts: list[int], b_counts: list[int]) -> list[str]:
    """Warn unless all runs have the same number of steps. Each side gives a count for each of its runs."""
    if is_same_step_count(min(a_counts + b_counts), max(a_counts + b_counts)):
        return []
    return [f"A has {_as_range(a_counts)} steps and B {_as_range(b_counts)}, so they may not do the same work."]


def _as_range(counts: list[int]) -> str:
    if min(counts) == max(counts):
        return str(counts[0])
    return f"{min(counts)} to {max(counts)}"


def _why_sanitizer_unfinished(b_runs: Sequence[MergedRun]) -> str | None:
    """Say so if the sanitizer did not finish in B, which then cannot show that a finding is gone."""
    if len(b_runs) > 1:  # repeats are compared by their timelines alone
        return None
    sanitizer = b_runs[0].tools.sanitizer
    if sanitizer and sanitizer.verdict is SanitizerVerdict.INCOMPLETE:
        return f"In B, {ranks_phrase(sanitizer.incomplete_ranks)} did not finish."
    return None


def _why_starts_differ(labelled_runs: list[tuple[str, MergedRun]]) -> str | None:
    """Say so if only some traces leave out the start of their run, and no --region makes them alike."""
    begun_mid_run = [
        label
        for label, merged in labelled_runs
        if merged.timeline and merged.timeline.began_mid_run and not merged.run.region
    ]
    if len(begun_mid_run) in (0, len(labelled_runs)):
        return None
    label = begun_mid_run[0]
    return f"The trace of {label} begins mid-run, and the other is whole. Give --region a range that both hold."


def _why_checks_differ(a: MergedRun, b: MergedRun) -> str | None:
    """Say so if the runs are known to have used different checks of the sanitizer."""
    a_check = a.tools.sanitizer.check if a.tools.sanitizer else None
    b_check = b.tools.sanitizer.check if b.tools.sanitizer else None
    if a_check and b_check and a_check != b_check:
        return f"A ran {a_check} and B {b_check}, which see different errors. Give both the same --check."
    return None


def sign_of_different_programs(runs: Sequence[MergedRun]) -> str | None:
    """Say so if the runs seem to be of different programs.

    A mended program may have a new name, so such a sign does not prevent a verdict.
    """
    if sign := sign_of_different_jobs([merged.run.name for merged in runs]):
        return sign
    names_in_each_run = [_range_and_kernel_names(merged) for merged in runs]
    if all(names_in_each_run) and not set.intersection(*names_in_each_run):
        return f"The runs have no NVTX range or kernel in common. {_ONLY_IF_SAME_WORK}"
    return None


def sign_of_different_jobs(run_names: Sequence[str]) -> str | None:
    """Say so if `submit` has named the runs after different jobs."""
    jobs = list(dict.fromkeys(filter(None, map(job_of, run_names))))
    if len(jobs) > 1:
        return f"The runs are of different jobs, {jobs[0]} and {jobs[1]}. {_ONLY_IF_SAME_WORK}"
    return None


def _range_and_kernel_names(merged: MergedRun) -> set[str]:
    if merged.timeline is None:
        return set()
    return {row.name for row in (*merged.timeline.regions, *merged.timeline.kernel_times)}


def different_ranks_warning(runs: Sequence[MergedRun]) -> str | None:
    """Warn if the runs profiled different ranks. Then a range's slowest rank may be one that a run leaves out."""
    partly_profiled = next((merged for merged in runs if merged.ranks.not_profiled), None)
    if partly_profiled is None:
        return None
    profiled_ranks = partly_profiled.ranks.found
    if all(merged.ranks.found == profiled_ranks for merged in runs):
        return None
    return (
        f"In {partly_profiled.run.name} only {ranks_phrase(profiled_ranks)} had the profiler, so only the runs' "
        "lengths are compared. Give both the same --profile-ranks."
    )


def odd_repeat_warnings(side: str, repeats: Sequence[MergedRun]) -> list[str]:
    """Name the repeat whose length is furthest from the median, if it is far.

    One run of other work among the repeats would pass for noise, and hide a change.
    """
    named_lengths = [(merged.run.name, merged.timeline.elapsed_s) for merged in repeats if merged.timeline]
    median_s = statistics.median(length_s for _, length_s in named_lengths)

    def factor_from_median(length_s: float) -> float:
        return max(length_s, median_s) / max(min(length_s, median_s), ONE_NS_IN_S)

    name, furthest_s = max(named_lengths, key=lambda named_length: factor_from_median(named_length[1]))
    if factor_from_median(furthest_s) < thresholds.ODD_REPEAT_FACTOR:
        return []
    return [
        f"In {side}, {name} takes {duration(furthest_s)} and the median run {duration(median_s)}. "
        "If it did other work, move it out."
    ]
