"""Decide on scheduler, launcher and tool, and refuse a job that can be seen to fail before it is queued."""

import logging
import math
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.launch.debugging import check_debugging, plan_debugging
from mpiprof.launch.debugging_flags import check_debugging_flags
from mpiprof.launch.environment import Environment
from mpiprof.launch.launchers import mpirun
from mpiprof.launch.launchers.base import Launcher
from mpiprof.launch.launchers.site_command import site_launcher
from mpiprof.launch.launchers.torchrun import torchrun_launcher
from mpiprof.launch.own_python import own_module
from mpiprof.launch.plan import Plan
from mpiprof.launch.program import Mpi4pyFault
from mpiprof.launch.request import Request
from mpiprof.launch.schedulers.base import Scheduler
from mpiprof.launch.schedulers.choice import choose_scheduler
from mpiprof.launch.survey import Messages, Survey, survey_job
from mpiprof.launch.tools.choice import check_flags, choose_tool, requested_tool
from mpiprof.launch.torchrun_command import parse_torchrun

log = logging.getLogger(__name__)


def make_plan(request: Request, notify: Callable[[str], None]) -> tuple[Plan, Environment]:
    """Plan a run. Return the plan, and the environment that its job script will have."""
    if request.programs and any(map(parse_torchrun, request.commands)):
        raise MpiprofError("torchrun starts one program, so it cannot be part of a command with several.")
    # Wrong flags come first: they are wrong on any machine, whatever is installed here.
    check_debugging_flags(request.debugging)
    tool = requested_tool(request)
    if tool is not None:
        check_flags(tool, request)
        request = replace(request, site=replace(request.site, modules=request.site.modules + tool.modules))

    messages = Messages(notify, request.dry_run)
    survey = survey_job(request.site, request.job, request.commands, request.run_folder, messages)
    request = _with_workers(request, survey)
    scheduler = choose_scheduler(request, survey)
    nodes = _choose_nodes(request, scheduler)
    launcher, mpi = _choose_launcher(request, survey, scheduler, nodes)
    survey = replace(survey, mpi=mpi)

    if tool is None:
        tool = choose_tool(request, survey, for_another_machine=not scheduler.is_installed(survey.environment))
        check_flags(tool, request)
    log.debug(
        "Scheduler %s, nodes %s, launcher %s, MPI %s, tool %s", scheduler.name, nodes, launcher.name, mpi, tool.name
    )
    tool.check(request, survey)
    tool_plan = tool.plan(request, survey)

    check_debugging(request.debugging, survey, cuda_tool=tool.name if tool.hooks_cuda else None)
    scheduler.check(request, survey)
    plan = Plan(
        request=request,
        program=survey.program,
        mpi=mpi,
        scheduler=scheduler,
        nodes=nodes,
        launcher=launcher,
        tool=tool_plan,
        debugging=plan_debugging(request.debugging, request.commands, survey),
        directory=Path.cwd(),
        package=Path(__file__).parent.parent,
        symbols_command=tuple(own_module("mpiprof.workflows.keep_symbols")),
        merge_command=_merge_command(request, scheduler, launcher),
    )
    return plan, survey.environment


def _merge_command(request: Request, scheduler: Scheduler, launcher: Launcher) -> tuple[str, ...]:
    """Return the command by which the job may merge its reports, or none if it must not."""
    site = request.site
    if not scheduler.has_job_steps or site.merge_in_job is False:
        return ()
    command = own_module("mpiprof.workflows.merge_in_job")
    # Only then is it known that srun starts the ranks of the MPI that mpi4py will find.
    if launcher.name == "srun" and not site.container and not site.container_args:
        command.append("--may-share")
        command += [word for word in shlex.split(launcher.line) if word.startswith("--mpi=")]
    return tuple(command)


def _with_workers(request: Request, survey: Survey) -> Request:
    """Make torchrun's workers the ranks, unless the user's own launcher has already made torchrun a rank."""
    if survey.program.worker_command and request.step:
        survey.messages.notify(
            "All of this torchrun's workers count as one rank. To give each its own report and log, write: "
            "torchrun [OPTIONS] --no-python mpiprof run -- python train.py"
        )
        return request
    return replace(request, worker_command=survey.program.worker_command)


def _choose_nodes(request: Request, scheduler: Scheduler) -> int | None:
    """Return the number of nodes to ask for, or None to leave that open."""
    nodes = request.nodes
    site = request.site
    if scheduler.is_one_machine and not site.launch:
        if nodes and nodes > 1:
            asked = f"torchrun on {nodes} nodes" if request.worker_command else f"--nodes {nodes}"
            raise MpiprofError(f"{asked} needs Slurm, but this run is {scheduler.name}.")
        return nodes
    if nodes and site.ranks_per_node and request.ranks > nodes * site.ranks_per_node:
        raise MpiprofError(
            f"{request.ranks} ranks do not fit on {nodes} nodes with ranks_per_node = {site.ranks_per_node}."
        )
    # Plan for one rank on each GPU, or Slurm would pack all ranks onto one node.
    ranks_per_node = site.ranks_per_node or site.gpus_per_node
    if request.worker_command and nodes is None:
        # torchrun must be told the number, so it cannot be left to the scheduler.
        return math.ceil(request.ranks / ranks_per_node) if ranks_per_node else 1
    # Inside an allocation nothing is queued, and the nodes are already there.
    asks_for_nodes = site.launch or scheduler.queues()
    if nodes is None and ranks_per_node and asks_for_nodes:
        return math.ceil(request.ranks / ranks_per_node)
    return nodes


def _choose_launcher(
    request: Request, survey: Survey, scheduler: Scheduler, nodes: int | None
) -> tuple[Launcher, str | None]:
    """Return the launcher and the family of MPI. Looking for an mpirun may show a family that the program hides."""
    site = request.site
    if request.step:
        # `mpiprof run` has found the rank already.
        users_launcher = Launcher(request.step.launcher, line="", rank_variables=("MPIPROF_RANK",), fix="")
        return users_launcher, site.mpi or request.step.mpi or survey.mpi
    torchrun = parse_torchrun(request.job.command)
    own_launcher = None if site.launcher == "mpirun" and not torchrun else scheduler.own_launcher
    if site.container_args and (site.launch or own_launcher is None):
        raise MpiprofError(
            f"Site '{site.name}' has `container_args`, which are options of srun, but its ranks are not started by "
            "mpiprof's srun. For a container under any launcher, use `container`."
        )
    if torchrun:
        return torchrun_launcher(torchrun, request, survey, nodes or 1, uses_srun=own_launcher is not None), None
    if site.launch:
        mpi = mpirun.guess_mpi(site, survey)
        return site_launcher(request, survey, nodes), mpi

    if survey.program.mpi4py_fault is Mpi4pyFault.NO_MPI_LIBRARY:
        survey.messages.refuse(f"No MPI library is found. {mpirun.how_to_get_mpi(survey.program)}")
    if own_launcher is None:
        return mpirun.choose_mpirun(request, survey, scheduler.is_one_machine, nodes)
    mpi = mpirun.guess_mpi(site, survey)
    return own_launcher(request, replace(survey, mpi=mpi), nodes), mpi
