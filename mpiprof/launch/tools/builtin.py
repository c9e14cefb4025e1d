"""--tool builtin: mpiprof's own recorder, which is the PMPI library in launch/pmpi/ and Python's hooks in inrank/."""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path

from mpiprof.config.profile import SHARED_KEYS, NsysOptions
from mpiprof.errors import MpiprofError
from mpiprof.launch.environment import Environment
from mpiprof.launch.own_python import own_module
from mpiprof.launch.pmpi import build
from mpiprof.launch.program import Mpi4pyFault, ProgramKind
from mpiprof.launch.request import Request
from mpiprof.launch.survey import Survey
from mpiprof.launch.tools.base import Endings, PreloadedLibrary, Tool, ToolPlan, Window, template_beside
from mpiprof.launch.tools.steps import check_step_options, step_variables

log = logging.getLogger(__name__)

HOW_TO_GET_NSYS = "Load its module, or set `modules` or `nsys` in site.toml."


@dataclass(frozen=True)
class RecorderSettings:
    """What builtin.sh.j2 needs."""

    takes_samples: bool


def pmpi_library(survey: Survey, without_it: str | None) -> PreloadedLibrary:
    """Describe the PMPI library. `without_it` tells the user what is lost if it cannot be built; None: the run is."""

    def write(target: Path, environment: Environment) -> None:
        try:
            build.write_library(target, survey.program.library, environment)
        except MpiprofError as error:
            if without_it is None:
                raise
            survey.messages.notify(f"{without_it} {error}")

    command = own_module("mpiprof.launch.pmpi")
    if survey.program.library:
        command.append(survey.program.library)
    return PreloadedLibrary(build.LIBRARY, "the recorder of MPI calls", write, tuple(command), comes_first=True)


def check_window(options: NsysOptions) -> None:
    check_step_options(options)
    if options.paused and (options.delay or options.capture):
        other = "--delay" if options.delay else "--capture"
        raise MpiprofError(f"--paused and {other} both say when to start. Give one of them.")


class Recorder(Tool):
    """Records MPI calls and samples call paths from inside the program, and the nvtx package's ranges."""

    name = "builtin"

    def takes_option(self, key: str) -> bool:
        return key in SHARED_KEYS

    def check_options(self, request: Request) -> None:
        check_window(NsysOptions.of(*request.profile_layers))

    def why_not(self, survey: Survey) -> str | None:
        """Say why this program cannot be recorded. Python, and a script that may start Python, need no library."""
        obstacle = build.why_not_buildable(survey.in_rank)
        if obstacle is None or survey.program.kind is not ProgramKind.COMPILED:
            return None
        return f"The built-in recorder needs its PMPI library for a compiled program. {obstacle}"

    def check(self, request: Request, survey: Survey) -> None:
        program = survey.program
        messages = survey.messages
        obstacle = build.why_not_buildable(survey.in_rank)
        if reason := self.why_not(survey):
            messages.refuse(reason)
        elif program.mpi4py_fault is Mpi4pyFault.NOT_INSTALLED:
            messages.refuse(
                f"{program.python} has no mpi4py. Install it there, or run the script with mpiprof's own "
                f"Python, {sys.executable}."
            )
        elif program.kind is ProgramKind.SCRIPT and obstacle:
            messages.notify(f"Only mpi4py programs that it starts are recorded, without the PMPI library. {obstacle}")
        elif program.kind is ProgramKind.COMPILED and program.mpi is None and not program.problem:
            messages.notify(
                f"{request.job.command[0]} is not linked to a shared MPI library. The built-in recorder sees MPI only "
                "if the program loads it later or starts a program that does, and not if MPI is linked statically."
            )

    def plan(self, request: Request, survey: Survey) -> ToolPlan:
        options = NsysOptions.of(*request.profile_layers)
        libraries: tuple[PreloadedLibrary, ...] = ()
        if obstacle := build.why_not_buildable(survey.in_rank):
            log.debug("No PMPI library: %s", obstacle)
        elif request.worker_command:
            log.debug("No PMPI library: torchrun's workers form no MPI world")
        elif survey.program.kind is ProgramKind.COMPILED:
            libraries = (pmpi_library(survey, without_it=None),)
        else:
            libraries = (pmpi_library(survey, without_it="Only mpi4py's calls are recorded."),)
        return ToolPlan(
            self.name,
            self.wraps,
            template_beside(__file__),
            RecorderSettings(takes_samples=options.sample),
            endings=Endings.IF_SAFE,
            libraries=libraries,
            window=Window(options.paused, options.delay, options.duration),
            variables=step_variables(options, survey),
        )


RECORDER = Recorder()
