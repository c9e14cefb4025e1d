"""Plan a run and start it."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from mpiprof.config import toml_file
from mpiprof.config.job import Job, load_job, name_of_command, with_python
from mpiprof.config.profile import profile_table
from mpiprof.config.site import Site, load_site, slurm_time
from mpiprof.errors import MpiprofError
from mpiprof.launch import mpmd
from mpiprof.launch.debugging_flags import Debugging
from mpiprof.launch.environment import Environment
from mpiprof.launch.plan import Plan
from mpiprof.launch.planning import make_plan
from mpiprof.launch.request import AUTO, Request
from mpiprof.launch.schedulers.base import MaybeQueued
from mpiprof.launch.schedulers.choice import scheduler_names
from mpiprof.launch.script import render_script
from mpiprof.launch.slurm_facts import ranks_of_allocation
from mpiprof.launch.standard_input import OWN_INPUT, ProgramInput, read_own_input, redirected_input
from mpiprof.launch.support_files import write_support
from mpiprof.launch.torchrun_command import parse_torchrun, ranks_and_nodes
from mpiprof.run.folder import RunFolder
from mpiprof.run.manifest import Manifest
from mpiprof.run.placement import find_placement
from mpiprof.version import __version__

MOST_RANKS = 1_000_000
_RANK_RANGE = re.compile(r"(?P<first>\d{1,9})(?:-(?P<last>\d{1,9}))?", re.ASCII)


@dataclass(frozen=True)
class Options:
    """The arguments and flags of `submit`, as they were typed."""

    job: Job | str | None  # a job, or the name or path of a job file
    arguments: Sequence[str]  # for the job's program; without a job, the whole command
    ranks: int | None = None
    nodes: int | None = None
    time: str | None = None
    stdin: str | None = None
    tool: str = AUTO
    profile: Mapping[str, Any] = field(default_factory=dict)  # the tool's flags, by their keys in [profile]
    profile_ranks: str | None = None
    scheduler: str = AUTO
    site: str | None = None
    site_file: Path | None = None
    output: Path = Path("reports")
    export_on_node: bool = True
    dry_run: bool = False
    enough_launches: Mapping[int, int] = field(default_factory=dict)  # by rank: the kernel launches that drill wants
    debugging: Debugging = field(default_factory=Debugging)
    wait_for_attach: str | None = None
    mpi: str | None = None
    mpi_plugin: str | None = None
    merge_in_job: bool | None = None  # None: as the site says
    keep_stdout: bool = False
    takes_own_input: bool = False  # this process's standard input is meant for the program


def prepare(options: Options, notify: Callable[[str], None]) -> tuple[Plan, Environment]:
    """Read the site and the job, check the options, and plan the run. Nothing is written or started yet."""
    _refuse_inside_a_step(options)
    site = load_site(options.site, options.site_file, scheduler_names())
    job = _job(options, site)
    parts = mpmd.split_command(job.command)
    ranks, nodes = _ranks_and_nodes(options, job, parts)
    request = request_of(options, site, job, ranks, new_run_folder(options.output, job))
    request = replace(request, nodes=nodes)
    if len(parts) > 1:
        programs = mpmd.assign_ranks(parts, ranks)
        # The manifest's command begins with a program, like any other.
        command = mpmd.join_commands([replace(parts[0], count=None), *parts[1:]])
        request = replace(request, programs=programs, job=replace(job, command=command))
    return make_plan(_with_own_input(request, options, notify), notify)


def request_of(options: Options, site: Site, job: Job, ranks: int, run_folder: Path) -> Request:
    """Check the options that `submit` and `run` share."""
    with toml_file.reported_for("Wrong option"):
        profile = profile_table(dict(options.profile))
    profiled_ranks = rank_ranges("--profile-ranks", options.profile_ranks, ranks)
    held_ranks = rank_ranges("--wait-for-attach", options.wait_for_attach, ranks)
    site = replace(site, mpi=options.mpi or site.mpi, mpi_plugin=options.mpi_plugin or site.mpi_plugin)
    if options.merge_in_job is not None:
        site = replace(site, merge_in_job=options.merge_in_job)
    return Request(
        site=site,
        job=job,
        ranks=ranks,
        run_folder=run_folder,
        scheduler=options.scheduler,
        tool=options.tool,
        profile=profile,
        profiled_ranks=profiled_ranks,
        export_on_node=options.export_on_node,
        dry_run=options.dry_run,
        enough_launches=options.enough_launches,
        debugging=replace(options.debugging, held_ranks=held_ranks),
        keeps_stdout=options.keep_stdout,
    )


def start(plan: Plan, environment: Environment) -> RunFolder:
    """Write the run folder, and hand its script to the scheduler."""
    folder = RunFolder(plan.request.run_folder)
    write_run_folder(plan, environment, render_script(plan))
    try:
        plan.scheduler.start(folder, plan.request.site, environment)
    except MaybeQueued:
        raise
    except MpiprofError:
        shutil.rmtree(folder.path)  # nothing has run, and the folder would pass for the newest run
        raise
    return folder


def rank_ranges(flag: str, text: str | None, ranks: int) -> tuple[range, ...] | None:
    """Parse a flag's list of ranks, such as '0,4-7' or 'all', for a job of so many ranks."""
    if text is None:
        return None
    if text == "all":
        return (range(ranks),)
    malformed = MpiprofError(f"{flag} takes ranks and rising ranges, such as 0,4-7, not {text!r}.")
    parts = re.sub(r"\s*-\s*", "-", text).replace(",", " ").split()
    if not parts:
        raise malformed
    ranges = []
    for part in parts:
        match = _RANK_RANGE.fullmatch(part)
        if not match:
            raise malformed
        first = int(match["first"])
        last = int(match["last"] or first)
        if last < first:
            raise malformed
        if last >= ranks:
            raise MpiprofError(f"{flag} names rank {last}, but the ranks are 0 to {ranks - 1}.")
        ranges.append(range(first, last + 1))
    return tuple(ranges)


def _refuse_inside_a_step(options: Options) -> None:
    place = find_placement(os.environ)
    if place.is_alone or options.dry_run:
        return
    each = f"each of {place.size} tasks" if place.size else "each task"
    raise MpiprofError(
        f"A launcher has started this command once for {each}, and each would start the whole job.",
        fix="Leave the launcher out, or keep it and write: mpiprof run -- PROGRAM",
    )


def _with_own_input(request: Request, options: Options, notify: Callable[[str], None]) -> Request:
    """Give the program this process's standard input, if that is asked for or is plainly meant for the program."""
    if request.job.stdin == OWN_INPUT:
        own = ProgramInput() if options.dry_run else read_own_input()
    elif options.takes_own_input and not request.job.stdin:
        own = redirected_input(notify, may_read=not options.dry_run)
    else:
        return request
    path = str(RunFolder(request.run_folder).stdin) if own.content else own.path
    return replace(request, job=replace(request.job, stdin=path), piped_input=own.content)


def _job(options: Options, site: Site) -> Job:
    """Return the job to run, with --time and --stdin applied."""
    if isinstance(options.job, Job):
        job = options.job
    elif options.job:
        job = load_job(options.job, options.arguments, site.python_for_scripts)
    elif options.arguments:
        job = _job_for_arguments(options.arguments, site.python_for_scripts)
    else:
        raise MpiprofError("Name a job, as in `mpiprof submit jacobi`, or a program: mpiprof submit --ranks 4 -- ./app")
    try:
        time = slurm_time(options.time) if options.time else job.time
    except ValueError as error:
        raise MpiprofError(f"--time {error}.") from None
    return replace(job, time=time, stdin=options.stdin or job.stdin)


def _job_for_arguments(arguments: Sequence[str], python: str) -> Job:
    """Make a job of a command line, which is named after its first program."""
    parts = [replace(part, command=with_python(part.command, python)) for part in mpmd.split_command(arguments)]
    return Job(name_of_command(parts[0].command), mpmd.join_commands(parts))


def _ranks_and_nodes(options: Options, job: Job, parts: Sequence[mpmd.CountedCommand]) -> tuple[int, int | None]:
    """Return the ranks of all programs together. As with mpirun, --ranks counts only those of the first program."""
    first_count = parts[0].count or options.ranks or job.ranks
    nodes = options.nodes or job.nodes
    if torchrun := parse_torchrun(job.command):
        first_count, nodes = ranks_and_nodes(torchrun, first_count, nodes)
    ranks = first_count + mpmd.ranks_of_later_programs(parts) if first_count else ranks_of_allocation()
    if ranks is None:
        raise MpiprofError("Say how many ranks to start, such as --ranks 4.")
    if options.ranks and options.ranks not in (first_count, ranks):
        raise MpiprofError(f"--ranks is {options.ranks}, but the command's own counts add up to {ranks}.")
    if ranks > MOST_RANKS:
        raise MpiprofError(f"{ranks:,} ranks are more than the limit of {MOST_RANKS:,}.")
    if nodes and nodes > ranks:
        raise MpiprofError(f"{nodes} nodes are more than the {ranks} ranks can use.")
    return ranks, nodes


def new_run_folder(output: Path, job: Job) -> Path:
    """Name a run folder, without making it."""
    path = RunFolder.propose(output, job.name, datetime.now()).path
    # The path goes into PYTHONPATH and LD_PRELOAD, which a colon would split.
    if set(str(path)) & set(":\n\r"):
        raise MpiprofError(
            f"The output folder {str(path.parent)!r} has a colon or a line break in its path. "
            "Choose another with --output."
        )
    return path


def write_run_folder(plan: Plan, environment: Environment, script: str) -> None:
    """Make the plan's run folder, with this text as its job.sh."""
    folder = RunFolder(plan.request.run_folder)
    try:
        # The reports will hold the user's environment, and nsys makes them readable for all.
        folder.path.mkdir(mode=0o777 if plan.request.site.share_reports else 0o700, parents=True)
        folder.make_logs(for_a_script=plan.request.step is None, keeps_stdout=plan.request.keeps_stdout)
        folder.script.write_bytes(os.fsencode(script))
        folder.script.chmod(folder.script.stat().st_mode | stat.S_IXUSR)
        folder.manifest.write_text(_manifest_of(plan).to_json(), encoding="utf-8")
        if plan.request.piped_input:
            folder.stdin.write_bytes(plan.request.piped_input)
        write_support(plan, environment)
    except OSError as error:
        shutil.rmtree(folder.path, ignore_errors=True)  # half a folder would pass for the newest run
        raise MpiprofError(
            f"Cannot write to {folder.path.parent}: {error.strerror}. Choose another folder with --output."
        ) from None
    except MpiprofError:  # a library cannot be built
        shutil.rmtree(folder.path)
        raise


def _manifest_of(plan: Plan) -> Manifest:
    request = plan.request
    job = request.job
    manifest = Manifest(
        name=job.name,
        created=datetime.now().astimezone().isoformat(),
        command=list(job.command),
        directory=str(plan.directory),
        ranks=(request.step.size or 0) if request.step else request.ranks,
        tool=plan.tool.name,
        scheduler=plan.scheduler.name,
        launcher=plan.launcher.name,
        site=request.site.name,
        mpi=plan.mpi,
        nsys=None,
        mpiprof=__version__,
        profiled_ranks=_ranks_in(request.profiled_ranks),
        nodes=plan.nodes,
        time=job.time,
        stdin=job.stdin,
        env=dict(job.env),
        site_file=request.site.file,
        on_exception=plan.debugging.on_exception,
        cpu_core=plan.debugging.cpu_core,
        held_ranks=_ranks_in(plan.debugging.held_ranks),
        prefix=request.step is not None,
        paused=plan.tool.window.starts_paused,
    )
    return replace(manifest, **plan.tool.manifest)


def _ranks_in(ranges: tuple[range, ...] | None) -> list[int] | None:
    return sorted(set().union(*ranges)) if ranges else None
