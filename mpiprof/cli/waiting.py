"""Wait for a job, then print how the job ended and its merged result."""

import contextlib
import json
import os
import re
import shlex
import signal
import sys

import click

from mpiprof.cli.head_start import head_start
from mpiprof.cli.output import print_merged, progress, short, shortened, warn, write_bytes
from mpiprof.cli.tuning import tune_for_merging
from mpiprof.errors import ExitStatus, MpiprofError
from mpiprof.launch import jobs
from mpiprof.launch.schedulers.base import JobState
from mpiprof.run.folder import RunFolder, StopReason
from mpiprof.run.manifest import Manifest, read_manifest
from mpiprof.run.missing_reports import why_unwritable
from mpiprof.run.outcome import Ending, outcome_of, outcome_without_folder, side_notes

_MPIPROFS_FILES = re.compile(
    r"job\.(sh|id|log)|rank(\.\w+)?\.sh|(manifest|stacks|study)\.json|nccl_trace_rank_\d+|logs|support|std(in|out)|\..*"
)
_MOST_FILES_NAMED = 4


def wait_and_report(folder: RunFolder, output_format: str, cancel_on_interrupt: bool, keep_stdout: bool = False) -> int:
    """Follow a job to its end and print its result. Return the exit status for mpiprof."""
    manifest = read_manifest(folder.path)
    with head_start(folder) if manifest.is_merged else contextlib.nullcontext():
        state, was_interrupted = _wait(folder, cancel_on_interrupt, keep_stdout)
    if not folder.manifest.exists():
        outcome = outcome_without_folder(folder, manifest)
        warn(outcome.message or "", "Error")
        return ExitStatus.INTERRUPTED if was_interrupted else outcome.status
    with contextlib.redirect_stdout(sys.stderr if keep_stdout else sys.stdout):
        return _report(folder, manifest, state, was_interrupted, output_format)


def _report(folder: RunFolder, manifest: Manifest, state: JobState, was_interrupted: bool, output_format: str) -> int:
    outcome = outcome_of(folder, manifest, state.detail)
    status = outcome.status
    # An unwritable folder has no note that the job was cancelled.
    if was_interrupted and (outcome.state is Ending.CANCELLED or why_unwritable(folder)):
        status = ExitStatus.INTERRUPTED
    failure = outcome.message

    # The job's own failure counts for more than whatever the merge finds.
    has_result = False
    hang_sentence = _whom_the_job_waited_for(folder, manifest)
    if failure and hang_sentence:
        failure = f"{hang_sentence} {failure}"
    if manifest.is_merged or hang_sentence:
        try:
            merge_status = print_merged_run(folder, output_format)
            status = status or merge_status
            has_result = True
        except MpiprofError as error:
            status = status or ExitStatus.PROFILER_FAILED
            failure = failure or str(error)
    elif manifest.has_tool:
        _name_the_tools_files(folder, manifest.tool)
    if not has_result and any(stop.reason == StopReason.TIMEOUT for stop in folder.stops()):
        _print_stacks(folder, output_format)

    for note in side_notes(folder):
        warn(shortened(note, folder.path))
    if failure:
        warn(shortened(failure, folder.path), "Error")
    if manifest.on_exception == "core" and (outcome.state is Ending.FAILED or folder.dumps("nvcudmp")):
        progress(f"To read its core dumps: mpiprof cores {shlex.quote(short(folder.path))}")
    return status


def _whom_the_job_waited_for(folder: RunFolder, manifest: Manifest) -> str | None:
    """Name the ranks that held up a PyTorch job. The first rank to fail is most often one that waited for them."""
    if not folder.flight_dumps():
        return None
    from mpiprof.reports.hang import hang_headline
    from mpiprof.workflows.hang import hang_in_folder

    hang = hang_in_folder(folder, manifest)
    return hang_headline(hang) if hang and hang.waiting else None


def _wait(folder: RunFolder, cancel_on_interrupt: bool, keep_stdout: bool) -> tuple[JobState, bool]:
    """Pass the job's output on until the job ends. Return its last state, and whether Ctrl-C cancelled it."""
    follower = jobs.Follower(folder, progress, lambda text: click.echo(text, nl=False, err=True))
    if keep_stdout:
        follower.copy_stdout_to(write_bytes)
    if cancel_on_interrupt:
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM then acts like Ctrl-C
    try:
        state = follower.wait()
    except KeyboardInterrupt:
        if not cancel_on_interrupt:
            raise
        progress("\nStopping the job, and waiting for its reports. Ctrl-C again leaves it to finish by itself.")
        follower.cancel()
        return follower.wait(), True
    follower.wait_for_merge()
    return state, False


def _name_the_tools_files(folder: RunFolder, tool: str) -> None:
    """Point to the output of a tool that mpiprof cannot merge."""
    files = sorted(name for name in os.listdir(folder.path) if not _MPIPROFS_FILES.fullmatch(name))
    if not files:
        return
    names = ", ".join(files[:_MOST_FILES_NAMED])
    if len(files) > _MOST_FILES_NAMED:
        names += ", ..."
    progress(f"{tool} wrote {names} in {short(folder.path)}.")


def _print_stacks(folder: RunFolder, output_format: str) -> None:
    from mpiprof.ingest.kept_stacks import read_stacks
    from mpiprof.reports.text.debugging import format_stacks
    from mpiprof.results.json_form import to_json

    stacks = read_stacks(folder)
    if not stacks:
        return
    progress("")
    if output_format == "json":
        click.echo(json.dumps({"schema": 1, "stacks": to_json(stacks)}, indent=2))
    else:
        click.echo(format_stacks(stacks))


def print_merged_run(folder: RunFolder, output_format: str) -> int:
    """Merge the run, save and print its result, and return the merge's exit status."""
    tune_for_merging()
    from mpiprof.workflows.merge import exit_status_after_submit
    from mpiprof.workflows.results import saved_result

    result = saved_result(folder)
    progress("")
    print_merged(result, output_format)
    return exit_status_after_submit(result)
