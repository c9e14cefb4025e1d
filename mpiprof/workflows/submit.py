"""Plan a run, start it, and wait for it."""

import codecs
import contextlib
import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from mpiprof.config.job import job_for_command, load_job
from mpiprof.config.site import load_site
from mpiprof.errors import MpiprofError
from mpiprof.launch import shell
from mpiprof.launch.environment import Environment
from mpiprof.launch.plan import Plan
from mpiprof.launch.planning import Request, make_plan
from mpiprof.launch.schedulers import StartedJob
from mpiprof.launch.schedulers.local import LocalJob
from mpiprof.launch.schedulers.slurm import SlurmJob
from mpiprof.launch.script import render_script
from mpiprof.launch.tools import mpi_f08
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import Manifest
from mpiprof.version import __version__

Say = Callable[[str], None]
MOST_RANKS = 1_000_000


@dataclass(frozen=True)
class Options:
    job: str | None
    arguments: Sequence[str]
    ranks: int | None = None
    nodes: int | None = None
    tool: str = "auto"
    scheduler: str = "auto"
    site: str | None = None
    site_file: Path | None = None
    output: Path = Path("reports")
    export_on_node: bool = True
    dry_run: bool = False


def prepare(options: Options, notify: Say) -> tuple[Plan, Environment]:
    site = load_site(options.site, options.site_file)
    python = os.path.expanduser(site.python or sys.executable)
    if options.job:
        job = load_job(options.job, options.arguments, python)
    elif options.arguments:
        job = job_for_command(options.arguments, python)
    else:
        raise MpiprofError("Name a job, as in `mpiprof submit jacobi`, or a program: mpiprof submit --ranks 4 -- ./app")
    ranks, nodes = options.ranks or job.ranks, options.nodes or job.nodes
    if ranks is None:
        raise MpiprofError("Say how many ranks to start, such as --ranks 4.")
    if ranks > MOST_RANKS:
        raise MpiprofError(f"{ranks:,} ranks are more than the limit of {MOST_RANKS:,}.")
    if nodes and nodes > ranks:
        raise MpiprofError(f"{nodes} nodes are more than the {ranks} ranks can use.")
    folder = RunFolder.propose(options.output, job.name, datetime.now())
    if set(str(folder.path)) & set(":\n\r"):
        raise MpiprofError(
            f"The output folder {str(folder.path.parent)!r} has a colon or a line break in its path. "
            "Choose another with --output."
        )
    request = Request(
        site,
        job,
        ranks,
        nodes,
        options.scheduler,
        options.tool,
        options.export_on_node,
        folder.path,
        options.dry_run,
    )
    return make_plan(request, notify)


def start(plan: Plan, environment: Environment) -> tuple[RunFolder, StartedJob]:
    folder = RunFolder(plan.run_folder)
    manifest = Manifest(
        name=plan.job.name,
        created=datetime.now().astimezone().isoformat(),
        command=list(plan.job.command),
        directory=str(plan.directory),
        ranks=plan.ranks,
        tool=plan.tool,
        scheduler=plan.scheduler,
        launcher=plan.launcher.name,
        site=plan.site.name,
        mpi=plan.mpi,
        nsys=plan.nsys.path if plan.nsys else None,
        mpiprof=__version__,
    )
    try:
        folder.path.mkdir(parents=True)
        folder.script.write_bytes(os.fsencode(render_script(plan)))
        folder.script.chmod(folder.script.stat().st_mode | 0o100)
        folder.manifest.write_text(manifest.to_json(), encoding="utf-8")
        if plan.tool != "none":
            # Now, so that upgrading mpiprof cannot change a job that is in the queue.
            shutil.copytree(
                plan.inrank_source,
                folder.path / "python/sitecustomize",
                ignore=shutil.ignore_patterns("__pycache__"),
            )
        if plan.nsys and plan.program.f08_bindings:
            mpi_f08.write_traceable_copy(plan.program.f08_bindings, plan.program.linked, folder.path / "fortran/lib")
    except OSError as error:
        raise MpiprofError(
            f"Cannot write to {folder.path.parent}: {error.strerror}. Choose another folder with --output."
        ) from None
    if plan.scheduler == "local" or "SLURM_JOB_ID" in os.environ:
        return folder, LocalJob(folder, shell.interpreter(plan.site))
    try:
        return folder, SlurmJob(folder, environment)
    except MpiprofError:
        shutil.rmtree(folder.path)  # nothing ran, and it would pass for the newest run
        raise


def wait(folder: RunFolder, job: StartedJob, notify: Say, echo: Say) -> bool:
    """Pass on the job's state and output until it ends. False if the user stopped it."""
    decoder, shown, last_state, stopped = (
        codecs.getincrementaldecoder("utf-8")("replace"),
        0,
        "running",
        False,
    )
    while True:
        try:
            state = job.state()
            if folder.log.exists():
                with folder.log.open("rb") as log:
                    log.seek(shown)
                    while text := log.read(1 << 20):
                        shown += len(text)
                        echo(decoder.decode(text))
            if state is None:
                return not stopped
            if state != last_state:
                notify(last_state := state)
            time.sleep(0.1)
        except KeyboardInterrupt:
            if stopped:
                raise
            notify("Stopping the job, and waiting for its reports. Ctrl-C again leaves at once.")
            stopped = True
            job.cancel()


def outcome(folder: RunFolder, plan: Plan) -> tuple[int, str | None]:
    """The exit status for mpiprof, and what went wrong."""
    statuses = folder.rank_statuses().values()
    failed = sorted((status for status in statuses if status.program_exit), key=lambda status: status.ended_s or 0)
    if failed:
        code = failed[0].program_exit or 1
        how = (
            f"was killed by {signal.Signals(code - 128).name}"
            if code - 128 in set(signal.Signals)
            else f"ended with exit status {code}"
        )
        return (
            code,
            f"Rank {failed[0].rank} {how}, the first to fail. Its output: {folder.rank_log(failed[0].rank)}",
        )
    launcher = folder.exit_status()
    if broken := [status.rank for status in statuses if status.profiler_exit]:
        return 4, f"nsys failed on rank {broken[0]}. Its messages: {folder.profiler_log(broken[0])}"
    if launcher is None:
        return (
            1,
            f"The job was stopped before its end: cancelled, out of time, or its set-up failed. See {folder.log}",
        )
    if launcher:
        return launcher, f"{plan.launcher.command[0]} ended with exit status {launcher}. See {folder.log}"
    return 0, None


def keep_result(folder: RunFolder, result: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # it can be made again from the reports
        (folder.path / "result.json").write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")
