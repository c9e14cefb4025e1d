"""Plan a run and start it."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from mpiprof.config import toml_file
from mpiprof.config.job import Job, job_for_command, load_job
from mpiprof.config.profile import profile_table
from mpiprof.config.site import Site, load_site, slurm_time
from mpiprof.errors import MpiprofError
from mpiprof.launch import shell
from mpiprof.launch.debugging import Debugging
from mpiprof.launch.environment import Environment
from mpiprof.launch.plan import Plan
from mpiprof.launch.planning import Request, make_plan
from mpiprof.launch.schedulers import local, slurm
from mpiprof.launch.script import render_script
from mpiprof.launch.support_files import write_support
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import Manifest
from mpiprof.version import __version__

MOST_RANKS = 1_000_000


@dataclass(frozen=True)
class Options:
    job: Job | str | None
    arguments: Sequence[str]
    ranks: int | None = None
    nodes: int | None = None
    time: str | None = None
    stdin: str | None = None
    tool: str = "auto"
    profile: Mapping[str, Any] = field(default_factory=dict)
    profile_ranks: str | None = None
    scheduler: str = "auto"
    site: str | None = None
    site_file: Path | None = None
    output: Path = Path("reports")
    export_on_node: bool = True
    dry_run: bool = False
    enough_launches: Mapping[int, int] = field(default_factory=dict)
    debugging: Debugging = field(default_factory=Debugging)
    wait_for_attach: str | None = None


def prepare(options: Options, notify: Callable[[str], None]) -> tuple[Plan, Environment]:
    site = load_site(options.site, options.site_file)
    job = _job(options, site)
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
    with toml_file.reported_for("Wrong option"):
        profile = profile_table(dict(options.profile))
    request = Request(
        site=site,
        job=job,
        ranks=ranks,
        nodes=nodes,
        scheduler=options.scheduler,
        tool=options.tool,
        profile=profile,
        profiled_ranks=rank_ranges("--profile-ranks", options.profile_ranks, ranks),
        export_on_node=options.export_on_node,
        run_folder=folder.path,
        dry_run=options.dry_run,
        enough_launches=options.enough_launches,
        debugging=replace(
            options.debugging, held_ranks=rank_ranges("--wait-for-attach", options.wait_for_attach, ranks)
        ),
    )
    return make_plan(request, notify)


def python_of(site: Site) -> str:
    return os.path.expanduser(site.python or ("python3" if site.container else sys.executable))


def _job(options: Options, site: Site) -> Job:
    if isinstance(options.job, Job):
        job = options.job
    elif options.job:
        job = load_job(options.job, options.arguments, python_of(site))
    elif options.arguments:
        job = job_for_command(options.arguments, python_of(site))
    else:
        raise MpiprofError("Name a job, as in `mpiprof submit jacobi`, or a program: mpiprof submit --ranks 4 -- ./app")
    try:
        time = slurm_time(options.time) if options.time else job.time
    except ValueError as error:
        raise MpiprofError(f"--time {error}.") from None
    return replace(job, time=time, stdin=options.stdin or job.stdin)


def rank_ranges(flag: str, text: str | None, ranks: int) -> tuple[range, ...] | None:
    if text is None:
        return None
    if text == "all":
        return (range(ranks),)
    ranges = []
    for part in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split() or [""]:
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part, re.ASCII)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise MpiprofError(f"{flag} takes ranks and rising ranges, such as 0,4-7, not {text!r}.")
        ranges.append(range(int(found[1]), int(found[2] or found[1]) + 1))
        if ranges[-1][-1] >= ranks:
            raise MpiprofError(f"{flag} names rank {ranges[-1][-1]}, but the ranks are 0 to {ranks - 1}.")
    return tuple(ranges)


def _each_of(ranges: tuple[range, ...] | None) -> list[int] | None:
    return sorted(set().union(*ranges)) if ranges else None


def start(plan: Plan, environment: Environment) -> RunFolder:
    folder, gpu_tool = RunFolder(plan.run_folder), plan.ncu or plan.sanitizer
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
        profiled_ranks=_each_of(plan.profiled_ranks),
        nsys_args=[*plan.nsys.profile_args, *plan.nsys.node_args] if plan.nsys else None,
        tool_path=gpu_tool.path if gpu_tool else None,
        tool_args=list(gpu_tool.args) if gpu_tool else None,
        nodes=plan.nodes,
        time=plan.job.time,
        stdin=plan.job.stdin,
        env=dict(plan.job.env),
        site_file=plan.site.file,
        on_exception=plan.debugging.on_exception,
        cpu_core=plan.debugging.cpu_core,
        held_ranks=_each_of(plan.debugging.held_ranks),
    )
    try:
        folder.path.mkdir(parents=True)
        folder.script.write_bytes(os.fsencode(render_script(plan)))
        folder.script.chmod(folder.script.stat().st_mode | 0o100)
        folder.manifest.write_text(manifest.to_json(), encoding="utf-8")
        write_support(plan, environment)
    except OSError as error:
        raise MpiprofError(
            f"Cannot write to {folder.path.parent}: {error.strerror}. Choose another folder with --output."
        ) from None
    except MpiprofError:
        shutil.rmtree(folder.path)
        raise
    if plan.scheduler == "local" or slurm.in_allocation():
        local.start(folder, shell.interpreter(plan.site))
        return folder
    try:
        slurm.start(folder, environment)
    except MpiprofError:
        shutil.rmtree(folder.path)  # nothing ran, and it would pass for the newest run
        raise
    return folder
