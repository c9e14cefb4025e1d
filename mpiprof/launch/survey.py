"""What can be learned about a job on this machine, before the job is queued."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mpiprof.config.job import Job
from mpiprof.config.site import Site
from mpiprof.errors import MpiprofError
from mpiprof.launch.environment import Environment, environment_of_ranks, last_words, site_environment
from mpiprof.launch.program import Program, as_one_program, inspect_program


@dataclass(frozen=True)
class Messages:
    """Tells the user what planning has found."""

    notify: Callable[[str], None]
    dry_run: bool

    def refuse(self, reason: str) -> None:
        """Refuse a job that cannot run on this machine.

        A dry run may be meant for another machine. So a dry run only gets a warning, and the caller must go on.
        """
        if not self.dry_run:
            raise MpiprofError(reason)
        self.notify(f"This script would not run on this machine. {reason}")


@dataclass(frozen=True)
class Survey:
    """The job's environment and program, as this machine shows them."""

    environment: Environment  # of the job script and the launcher
    in_rank: Environment  # of the program and its tool: the same, but inside the site's container
    program: Program
    messages: Messages
    mpi: str | None  # openmpi or mpich, if that is known


def survey_job(site: Site, job: Job, commands: Sequence[Sequence[str]], run_folder: Path, messages: Messages) -> Survey:
    """Set up the site's environment and inspect the job's programs in it. Refuse a program that cannot start."""
    environment = _environment_of(site, job.env, messages)
    in_rank = environment_of_ranks(site, environment)
    if site.container and not site.container_args:
        _check_container(site, in_rank, run_folder, messages)

    programs = [inspect_program(command, in_rank) for command in commands]
    for command, program in zip(commands, programs, strict=True):
        if program.problem:
            messages.refuse(program.problem)
        if program.missing_libraries:
            # This is no refusal, because a compute node may have more libraries.
            messages.notify(f"{command[0]} needs {', '.join(program.missing_libraries)}, not found here.")
    if len({program.mpi for program in programs if program.mpi and not program.is_guess}) > 1:
        messages.refuse("The job's programs use both Open MPI and MPICH, which cannot talk to each other.")
    program = as_one_program(programs)
    if program.is_guess and site.mpi and site.mpi != program.mpi:
        program = replace(program, mpi=None, library=None)

    is_yet_to_be_written = job.stdin and Path(job.stdin).parent == run_folder
    if job.stdin and not is_yet_to_be_written and not os.access(job.stdin, os.R_OK):
        messages.refuse(f"The program's input '{job.stdin}' cannot be read.")
    return Survey(environment, in_rank, program, messages, mpi=site.mpi or program.mpi)


def _environment_of(site: Site, job_env: Mapping[str, str], messages: Messages) -> Environment:
    try:
        environment = site_environment(site, job_env)
    except MpiprofError as error:
        messages.refuse(str(error))
        return Environment(dict(os.environ))
    if environment.complaint:
        messages.notify(environment.complaint)
    return environment


def _check_container(site: Site, in_rank: Environment, run_folder: Path, messages: Messages) -> None:
    """Refuse a container that cannot start bash, or cannot write where the run folder will be."""
    shared = next(folder for folder in run_folder.parents if folder.exists())
    printed = in_rank.output("bash", "-c", 'echo "[started]"; test -w "$0" && echo "[shared]"', str(shared))
    if "[started]" not in printed:
        messages.refuse(f"The container of site '{site.name}' does not start bash. {last_words(printed)}")
    elif "[shared]" not in printed:
        messages.refuse(f"The container cannot write to {shared}. Bind that folder in `container` in site.toml.")
