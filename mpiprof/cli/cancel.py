"""mpiprof cancel"""

import contextlib
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpiprof.cli.output import progress, short, shortened, warn
from mpiprof.errors import ExitStatus, MpiprofError

if TYPE_CHECKING:
    from mpiprof.run.folder import RunFolder

_MOST_RUNS_NAMED = 10


@click.command()
@click.argument("folder", required=False, default="reports", type=click.Path(path_type=Path), metavar="[DIR]")
@click.option("--run", metavar="NAME", help="Which of several runs.")
@click.option("--all", "every", is_flag=True, help="All that have not ended.")
def cancel(folder: Path, run: str | None, every: bool) -> None:
    """Stop a run, and wait until its ranks have written their reports.

    DIR is a run folder or holds some; it is reports/ by default.
    """
    from mpiprof.launch import jobs
    from mpiprof.launch.schedulers.base import Phase
    from mpiprof.workflows.status import find_runs

    states = {run_folder: jobs.state_of(run_folder) for run_folder in find_runs(folder, run)}
    active = [
        run_folder
        for run_folder, state in states.items()
        if state.phase is not Phase.ENDED and run_folder.job_facts().was_submitted
    ]
    if not active:
        progress("Nothing to cancel: no run there is pending or running.")
        return
    if len(active) > 1 and not every:
        names = ", ".join(run_folder.path.name for run_folder in active[:_MOST_RUNS_NAMED])
        raise MpiprofError(f"{len(active)} runs have not ended: {names}. Choose one with --run, or add --all.")

    # All are asked first, so that they write their reports at the same time.
    followers = {run_folder: jobs.Follower(run_folder, notify=lambda _: None, echo=None) for run_folder in active}
    for follower in followers.values():
        follower.cancel()
    has_lost_reports = False
    for run_folder, follower in followers.items():
        if states[run_folder].phase is Phase.UNKNOWN:
            click.echo(f"Asked {run_folder.path.name} to stop. Its state is {states[run_folder]}.")
            continue
        follower.wait()
        click.echo(f"Cancelled {run_folder.path.name}.")
        has_lost_reports |= not _tell_of_reports(run_folder)
    if has_lost_reports:
        click.get_current_context().exit(ExitStatus.PROFILER_FAILED)


def _tell_of_reports(folder: "RunFolder") -> bool:
    """Say how to merge the run's reports, or why some are missing. Return whether all are there."""
    from mpiprof.run.manifest import read_manifest
    from mpiprof.run.missing_reports import why_reports_are_missing

    with contextlib.suppress(MpiprofError):  # the run is cancelled, even if its manifest is damaged
        manifest = read_manifest(folder.path)
        statuses = folder.rank_statuses()
        if problem := why_reports_are_missing(folder, manifest, statuses):
            warn(shortened(problem, folder.path), "Error")
            return False
        if statuses and manifest.is_merged:
            progress(f"To see what it recorded: mpiprof merge {shlex.quote(short(folder.path))}")
    return True
