"""The flags of `mpiprof submit` that make a study, and how it follows the study's runs."""

import os
import re
import shlex
import signal
from typing import TYPE_CHECKING, Any

import click

from mpiprof.cli.output import print_json, progress, short, shortened, warn
from mpiprof.cli.tool_options import together
from mpiprof.cli.tuning import tune_for_merging
from mpiprof.errors import ExitStatus, MpiprofError
from mpiprof.wording import sizes_phrase

if TYPE_CHECKING:
    from mpiprof.run.folder import RunFolder
    from mpiprof.workflows.study import StudyLauncher, StudyOptions
    from mpiprof.workflows.submit import Options


def counts(text: str) -> tuple[int, ...]:
    """Read a whole number from 1 up, or several with commas between them."""
    words = re.split(r"[,\s]+", text.strip(", "))
    try:
        numbers = tuple(map(int, words))
    except ValueError:
        raise click.BadParameter(f"{text!r:.100} is no whole number, and no list such as 1,2,4.") from None
    if min(numbers) < 1:
        raise click.BadParameter(f"{min(numbers)} is less than 1.")
    return numbers


study_options = together(
    click.option("--repeats", type=click.IntRange(min=1), metavar="N", help="Run each size this often."),
    click.option("--weak", is_flag=True, help="The problem grows with the ranks: see {ranks} above."),
    click.option("--in-turn", is_flag=True, help="Queue each run of a study only when the one before it has ended."),
)


def take_study(options: dict[str, Any]) -> "StudyOptions | None":
    """Remove the study's flags from a command's options. For a single run, leave one number of ranks and of nodes."""
    from mpiprof.workflows.study import StudyOptions

    sizes = options.pop("ranks") or (None,)
    nodes = options.pop("nodes") or ()
    repeats, weak, in_turn = (options.pop(name) for name in ("repeats", "weak", "in_turn"))
    if len(set(sizes)) < len(sizes):
        raise click.UsageError("--ranks has a size twice. To run each size several times, use --repeats.")
    if len(sizes) == 1 and len(nodes) > 1:
        raise click.UsageError("A list in --nodes needs a list in --ranks, with as many numbers.")
    if len(sizes) > 1 or repeats or weak:
        return StudyOptions(sizes, nodes, repeats or 1, weak, in_turn)
    options |= {"ranks": sizes[0], "nodes": nodes[0] if nodes else None}
    return None


def run_study(options: "Options", study: "StudyOptions", output_format: str, detach: bool) -> int:
    """Run a study and print its result. Return the exit status for mpiprof."""
    from mpiprof.launch.script import render_script
    from mpiprof.workflows.study import StudyLauncher

    if options.keep_stdout:
        raise click.UsageError("--keep-stdout is for a single run. In a study, each run's output is in its job.log.")
    launcher = StudyLauncher(options, study, warn)
    if options.dry_run:
        click.echo(os.fsencode("\n".join(map(render_script, launcher.plans()))), nl=False)
        return ExitStatus.DONE
    if detach:
        folders = [folder for folder, _ in launcher.start_all(may_wait=False)]
        status = _report_refusals(launcher)
        _print_submissions(folders, output_format)
        return status
    status = _run_all(launcher)
    refusal_status = _report_refusals(launcher)
    folders = [folder for folder in launcher.folders if folder.is_ours()]
    result_status = _print_result(folders, len(study.sizes), output_format)
    return status or refusal_status or result_status


def _run_all(launcher: "StudyLauncher") -> int:
    """Start and follow all runs. Return the exit status of the first that fails. Ctrl-C keeps those that have ended."""
    from mpiprof.launch.jobs import Follower

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM then acts like Ctrl-C
    statuses = []
    queued = []
    try:
        for folder, in_turn in launcher.start_all(may_wait=True):
            if in_turn:
                statuses.append(_follow(folder))
            else:
                queued.append(folder)
        statuses += map(_follow, queued)
    except KeyboardInterrupt:
        progress("\nStopping the study. The runs that have ended are kept.")
        launcher.cancel()
        for folder in launcher.folders:
            Follower(folder, notify=lambda _: None, echo=None).wait()
        return ExitStatus.INTERRUPTED
    return next(filter(None, statuses), ExitStatus.DONE)


def _follow(folder: "RunFolder") -> int:
    """Pass a run's output on until the run ends, say so if it has failed, and return its exit status."""
    from mpiprof.launch.jobs import Follower
    from mpiprof.run.manifest import read_manifest
    from mpiprof.run.outcome import outcome_of, outcome_without_folder

    manifest = read_manifest(folder.path)
    progress(f"Run folder of {sizes_phrase([manifest.ranks])}: {short(folder.path)}")
    state = Follower(folder, progress, lambda text: click.echo(text, nl=False, err=True)).wait()
    is_there = folder.manifest.exists()
    outcome = outcome_of(folder, manifest, state.detail) if is_there else outcome_without_folder(folder, manifest)
    if outcome.message:
        warn(shortened(outcome.message, folder.path), "Error")
    return outcome.status


def _report_refusals(launcher: "StudyLauncher") -> int:
    """Say which sizes were refused, and return the exit status for that. If all were, raise the first one's error."""
    if launcher.refusals and not launcher.folders:
        raise next(iter(launcher.refusals.values()))
    for size, error in launcher.refusals.items():
        run = f"The run of {sizes_phrase([size])}" if size else "A run"
        warn(f"{run} could not be submitted. {error}", "Error")
    return ExitStatus.WRONG_USAGE if launcher.refusals else ExitStatus.DONE


def _print_submissions(folders: list["RunFolder"], output_format: str) -> None:
    if output_format == "json":
        runs = [{"folder": str(folder.path), "slurm_job": folder.job_facts().slurm_job} for folder in folders]
        print_json({"schema": 1, "runs": runs})
    else:
        click.echo("\n".join(short(folder.path) for folder in folders))
    output = shlex.quote(short(folders[0].path.parent))
    progress(f"Submitted. To see how far they are: mpiprof status {output}")
    progress(f"When they have ended: mpiprof scaling {output}")


def _print_result(folders: list["RunFolder"], size_count: int, output_format: str) -> int:
    """Merge the runs, now that none is being timed, and print the study. Of repeats at one size, print the last."""
    from mpiprof.cli.scaling import print_study
    from mpiprof.cli.waiting import print_merged_run
    from mpiprof.run.manifest import read_manifest

    if not folders or not read_manifest(folders[0].path).is_merged:
        return ExitStatus.DONE
    tune_for_merging()
    from mpiprof.results.study import scaled_runs_of
    from mpiprof.workflows.export import write_page
    from mpiprof.workflows.results import save_results
    from mpiprof.workflows.scaling import scaling_of
    from mpiprof.workflows.study_runs import choose_runs

    try:
        if size_count == 1:
            return print_merged_run(folders[-1], output_format)
        runs, _ = choose_runs([folder.path for folder in folders])
        study = scaling_of(runs, on_merged=save_results)
    except MpiprofError as error:
        warn(str(error), "Error")
        return ExitStatus.PROFILER_FAILED
    progress("")
    print_study(study, output_format)
    page = folders[0].path.with_name(f"{folders[0].path.name}.scaling.html")
    try:
        write_page(study, page)
        progress(f"Charts: {short(page)}")
    except MpiprofError as error:
        warn(f"No page was written. {error}")
    return ExitStatus.PROFILER_FAILED if scaled_runs_of(study).left_out else ExitStatus.DONE
