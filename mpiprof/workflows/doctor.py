"""Try a site the way a job would use it."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from mpiprof.config.site import Site, load_site
from mpiprof.debug.checks import debugging_checks
from mpiprof.errors import MpiprofError
from mpiprof.inrank import describe_node
from mpiprof.launch import jobs
from mpiprof.launch.checks import BYTES_PER_GB, Check, NodeFacts, node_checks
from mpiprof.launch.environment import Environment, environment_of_ranks, find_compiler, last_words, site_environment
from mpiprof.launch.plan import Plan
from mpiprof.launch.schedulers.base import Scheduler
from mpiprof.launch.schedulers.choice import SCHEDULERS, scheduler_names
from mpiprof.launch.script import render_script
from mpiprof.launch.tools.none import NO_TOOL
from mpiprof.workflows import submit

Say = Callable[[str], None]

_ENOUGH_OUTPUT_BYTES = BYTES_PER_GB
_TRIAL_RANKS = 2  # the fewest that show whether the ranks form one world
_TRIAL_MINUTES = "5"
_LOG_CHARACTERS = 400  # so much of a failed trial's log is shown


@dataclass(frozen=True)
class DoctorOptions:
    """The flags of `doctor`."""

    site: str | None
    site_file: Path | None
    scheduler: str
    output: Path
    compute_node: bool  # whether a job may be queued


def examine(options: DoctorOptions, notify: Say) -> Iterator[Check]:
    """Check the site, the output folder, the launcher and a node. Each check is yielded as soon as it is made."""
    try:
        site = load_site(options.site, options.site_file, scheduler_names())
        in_rank = environment_of_ranks(site, site_environment(site, {}))
    except MpiprofError as error:
        yield Check("site", "failed", str(error), "Correct site.toml; docs/sites.md lists its keys.")
        return
    yield _check_set_up(site, in_rank)

    with contextlib.ExitStack() as stack:
        try:
            scratch = stack.enter_context(_scratch_in(options.output))
            # The probe goes into the output folder, because the nodes, or a container, may not see mpiprof's folder.
            probe = shutil.copyfile(describe_node.__file__, scratch / "describe_node.py")
        except OSError as error:
            detail = f"Cannot write to {options.output}: {error.strerror}."
            yield Check("output folder", "failed", detail, "Use another --output.")
            return
        yield _check_room(scratch, options.output)

        trial = submit.Options(
            job=None,
            arguments=(site.python_for_scripts, str(probe), site.nsys or "nsys"),
            ranks=_TRIAL_RANKS,
            time=_TRIAL_MINUTES,
            tool=NO_TOOL.name,
            scheduler=options.scheduler,
            site=options.site,
            site_file=options.site_file,
            output=scratch,
        )
        nodes = yield from _check_launching(trial, options.compute_node, notify)
        yield from _check_a_node(nodes, trial, in_rank)


def _check_set_up(site: Site, environment: Environment) -> Check:
    if environment.complaint:
        return Check("site", "warning", environment.complaint, "Correct `setup` in site.toml.")
    if site.modules or site.setup:
        return Check("site", "ok", f"'{site.name}', and its set-up runs")
    return Check("site", "ok", f"'{site.name}'")


@contextlib.contextmanager
def _scratch_in(output: Path) -> Iterator[Path]:
    """Make a temporary folder inside the output folder. Nothing is left behind, not even a new output folder."""
    output = output.absolute()
    new_folders = [folder for folder in (output, *output.parents) if not folder.exists()]
    try:
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".doctor-", dir=output, ignore_cleanup_errors=True) as name:
            yield Path(name)
    finally:
        for folder in new_folders:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _check_room(scratch: Path, output: Path) -> Check:
    free_bytes = shutil.disk_usage(scratch).free
    room = f"{output} has {free_bytes / BYTES_PER_GB:.1f} GB free"
    if free_bytes < _ENOUGH_OUTPUT_BYTES:
        return Check("output folder", "warning", f"{room}.", "Use an --output on the centre's scratch file system.")
    return Check("output folder", "ok", room)


def _check_launching(trial: submit.Options, may_queue: bool, notify: Say) -> Generator[Check, None, list[NodeFacts]]:
    """Check the launcher and the scheduler with a trial job. Return what its ranks saw, if any were started."""
    try:
        plan, environment = submit.prepare(trial, notify=lambda _: None)  # the checks say what its notes would
    except MpiprofError as error:
        yield Check("launcher", "failed", error.cause, error.fix or "Mend that, or correct site.toml.")
        return []
    yield Check("launcher", "ok", plan.launcher.line)

    if plan.scheduler.queues():
        acceptance = plan.scheduler.check_script(render_script(plan), environment)
        if acceptance:
            yield acceptance
            if acceptance.result == "failed":
                return []
    scheduler = _scheduler_behind(plan, environment)
    yield from scheduler.check_settings(environment)
    if not scheduler.is_one_machine:
        yield from _check_preloading(plan.request.site, environment)

    would_queue = plan.scheduler.queues() or plan.request.site.launch
    if would_queue and not may_queue:
        yield Check("one world", "skipped", "That takes a short job.", "Add --compute-node.")
        return []
    try:
        nodes, log = _run_trial(plan, environment, notify)
    except MpiprofError as error:
        nodes = []
        log = str(error)
    yield _check_one_world(nodes, log, plan)
    return nodes


def _check_preloading(site: Site, environment: Environment) -> Iterator[Check]:
    """Warn if the ranks will lack the libraries that keep Slurm from killing a step before its reports are written."""
    if site.has_container:
        cause = "mpiprof preloads no library into a container"
        fix = "Use `mpiprof run` inside the container, with a C compiler in the image."
    elif find_compiler(environment) is None:
        cause = "There is no C compiler for mpiprof's small libraries"
        fix = "Add gcc to `modules` in site.toml."
    else:
        return
    yield Check("failing ranks", "warning", f"{cause}. Under --mpi=pmix, a rank's failure can lose all reports.", fix)


def _scheduler_behind(plan: Plan, environment: Environment) -> Scheduler:
    """Return the scheduler that will control the ranks. A site's launch line most likely uses this machine's."""
    if plan.request.site.launch:
        return next(scheduler for scheduler in SCHEDULERS if scheduler.is_configured(environment))
    return plan.scheduler


def _run_trial(plan: Plan, environment: Environment, notify: Say) -> tuple[list[NodeFacts], str | None]:
    """Run the trial job. Return what its ranks saw, and the job's log if there is one."""
    folder = submit.start(plan, environment)
    follower = jobs.Follower(folder, notify, echo=None)
    try:
        follower.wait()
    except KeyboardInterrupt:
        jobs.cancel(folder)
        follower.wait()
        raise
    rank_logs = [folder.rank_log(rank) for rank in range(_TRIAL_RANKS)]
    printed = "\n".join(path.read_text(errors="replace") for path in rank_logs if path.exists())
    job_log = folder.log.read_text(errors="replace") if folder.log.exists() else None
    return _parse_node_facts(printed), job_log


def _parse_node_facts(printed: str) -> list[NodeFacts]:
    """Pick the probe's answers out of its output. An answer that was cut short is left out."""
    answers = (line.partition(describe_node.MARK)[2] for line in printed.splitlines())
    return [json.loads(answer) for answer in answers if answer.endswith("}")]


def _check_one_world(nodes: list[NodeFacts], log: str | None, plan: Plan) -> Check:
    """Check that the trial's two ranks were in one MPI_COMM_WORLD."""
    name = "one world"
    world_sizes = [node.get("world_size") for node in nodes]
    if world_sizes == [2, 2]:
        hosts = sorted({node["host"] for node in nodes})
        return Check(name, "ok", f"two ranks met on {' and '.join(hosts)}")
    if log is None:
        fix = "Use an --output on a file system that the nodes share."
        return Check(name, "failed", "The job left no log, so its node probably cannot see the output folder.", fix)
    if None in world_sizes:
        return Check(name, "skipped", "That needs mpi4py.")
    if world_sizes == [1, 1]:
        return Check(name, "failed", "Two ranks became two worlds of one rank.", plan.launcher.fix)
    one_line = " ".join(log.split())
    return Check(name, "failed", f"Two ranks did not run: {one_line[:_LOG_CHARACTERS]}", plan.launcher.fix)


def _check_a_node(nodes: list[NodeFacts], trial: submit.Options, in_rank: Environment) -> Iterator[Check]:
    """Check the trial job's first node. If no rank has run, run the probe on this machine instead."""
    if not nodes and in_rank.is_out_of_reach:
        yield Check(
            "container", "skipped", "Only srun can start it, so only a job can look inside.", "Add --compute-node."
        )
        return
    if not nodes:
        printed = in_rank.output(*trial.arguments, "--alone")
        nodes = _parse_node_facts(printed)
        if not nodes:
            detail = f"{trial.arguments[0]} does not run. {last_words(printed, 300)}"
            yield Check("Python", "failed", detail, "Set `python` in site.toml, or load its module.")
            return
    yield from node_checks(nodes[0])
    yield from debugging_checks(nodes[0])
