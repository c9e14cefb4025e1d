"""From runs at several sizes to how the program scales."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from mpiprof.analysis.diff.likeness import sign_of_different_jobs
from mpiprof.analysis.loop.chosen_part import MAIN_LOOP
from mpiprof.analysis.scaling.measured_run import MeasuredRun, measure
from mpiprof.analysis.scaling.study import study_of
from mpiprof.errors import MpiprofError
from mpiprof.launch.schedulers.base import Phase
from mpiprof.progress import counted
from mpiprof.reports.scaling_answer import headline
from mpiprof.results.result import Result
from mpiprof.results.scaling import LeftOut, ScalingKind
from mpiprof.results.study import Study
from mpiprof.run.folder import RunFolder
from mpiprof.wording import sizes_phrase
from mpiprof.workflows.merge import PathLike, as_paths, merge
from mpiprof.workflows.status import summary_of
from mpiprof.workflows.study import MOST_RUNS
from mpiprof.workflows.study_runs import StudyRun, choose_runs

_MOST_LEFT_OUT_TOLD = 5


def scaling(
    runs: PathLike | Sequence[PathLike | Result] = "reports",
    *,
    region: str | None = None,
    per_step: bool = False,
    weak: bool | None = None,
) -> Study:
    """Say how a program scales, and what stops it. `runs` is a path as for `merge`, or a list of paths or of results.

    `region` keeps only what happens inside NVTX ranges of that name. `per_step` compares one step of the main loop.
    `weak` says whether the problem grows with the ranks; by default it does only if the runs show that.
    """
    if region and per_step:
        raise MpiprofError("--per-step is about the main loop, so it cannot go with --region.")
    given = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    results = [run for run in given if isinstance(run, Result)]
    paths = as_paths([run for run in given if not isinstance(run, Result)])
    if not results:
        chosen, notes = choose_runs(paths)
        return scaling_of(chosen, region, per_step, weak, notes)
    if paths or region or per_step:
        raise MpiprofError("With `region`, with `per_step` or beside a path, scaling needs paths and not results.")
    measured = [measure(result, per_step=False) for result in results]
    return _study(measured, weak, notes=[], arguments_differ=False, per_step=False)


def scaling_of(
    runs: Sequence[StudyRun],
    region: str | None = None,
    per_step: bool = False,
    weak: bool | None = None,
    notes: Sequence[str] = (),
    on_merged: Callable[[RunFolder, Result], None] = lambda folder, result: None,
) -> Study:
    """Merge these runs, with the events of only one in memory at a time, and compare them."""
    if len(runs) > MOST_RUNS:
        raise MpiprofError(f"{len(runs):,} runs are more than the {MOST_RUNS:,} that a study may have.")

    def measured(run: StudyRun) -> MeasuredRun | LeftOut:
        try:
            result = merge(run.paths, region=MAIN_LOOP if per_step else region, run=None if run.folder else run.name)
        except MpiprofError as error:
            return LeftOut(run.name, _trouble_of_job(run) or error.cause)
        if run.folder:
            on_merged(run.folder, result)
        outcome = measure(result, per_step)
        if isinstance(outcome, LeftOut):
            return LeftOut(run.name, _trouble_of_job(run) or outcome.reason)
        return outcome

    outcomes = [measured(run) for run in counted("Merging runs", runs, len(runs))]
    if weak is None and any(run.record and run.record.weak for run in runs):
        weak = True
    arguments_differ = len({tuple(run.manifest.command) for run in runs if run.manifest}) > 1
    return _study(outcomes, weak, notes, arguments_differ, per_step)


def _trouble_of_job(run: StudyRun) -> str | None:
    """Say how a run's job has failed, or that it has not ended. That explains more than the state of its reports."""
    if run.folder is None:
        return None
    job = summary_of(run.folder)
    size = f" of {sizes_phrase([job.ranks])}" if job.ranks else ""
    if job.exit_status == 0 or job.state is Phase.UNKNOWN:
        return None
    if job.exit_status is None:
        return f"The job{size} is {job.state}."
    return f"The job{size} ended as '{job.state}', with exit status {job.exit_status}."


def _study(
    outcomes: Sequence[MeasuredRun | LeftOut],
    weak: bool | None,
    notes: Sequence[str],
    arguments_differ: bool,
    per_step: bool,
) -> Study:
    """Compare the runs that can be used, and say why the others cannot."""
    runs = [outcome for outcome in outcomes if isinstance(outcome, MeasuredRun)]
    left_out = [outcome for outcome in outcomes if isinstance(outcome, LeftOut)]
    warnings = [*notes, *_about_left_out(left_out)]
    sizes = sorted({run.ranks for run in runs})
    if len(sizes) < 2:
        found = f"there are only runs of {sizes_phrase(sizes)}" if sizes else "no run can be used"
        cause = "\n".join([f"A scaling study needs two sizes or more, and {found}.", *warnings])
        raise MpiprofError(cause, fix=None if left_out else "To make a study: mpiprof submit --ranks 1,2,4 -- ./app")
    if doubt := sign_of_different_jobs([run.run.name for run in runs]):
        warnings.append(doubt)

    kind = None
    if weak is not None:
        kind = ScalingKind.WEAK if weak else ScalingKind.STRONG
    scaled = study_of(runs, kind, arguments_differ, per_step)
    return Study(replace(scaled, headline=headline(scaled), left_out=left_out, warnings=warnings + scaled.warnings))


def _about_left_out(left_out: Sequence[LeftOut]) -> list[str]:
    warnings = [f"{run.name} is left out. {run.reason}" for run in left_out[:_MOST_LEFT_OUT_TOLD]]
    if len(left_out) > _MOST_LEFT_OUT_TOLD:
        warnings.append(f"{len(left_out) - _MOST_LEFT_OUT_TOLD} more runs are left out. --format json lists all.")
    return warnings
