"""Everything that has been decided about a run. The script is a pure function of the plan."""

from dataclasses import dataclass
from pathlib import Path

from mpiprof.launch.debugging_flags import Debugging
from mpiprof.launch.launchers.base import Launcher
from mpiprof.launch.program import Program
from mpiprof.launch.request import Request
from mpiprof.launch.schedulers.base import Scheduler
from mpiprof.launch.tools.base import ToolPlan


@dataclass(frozen=True)
class Plan:
    """A request, with the scheduler, the launcher and the tool that will carry it out."""

    request: Request
    program: Program
    mpi: str | None  # openmpi or mpich, if that is known
    scheduler: Scheduler
    nodes: int | None  # None: the scheduler chooses
    launcher: Launcher
    tool: ToolPlan
    debugging: Debugging  # the request's, completed by `plan_debugging`
    directory: Path  # the program's working directory
    package: Path  # mpiprof's own folder
    symbols_command: tuple[str, ...] = ()  # resolves the samples at the job's end; it takes the run folder
    merge_command: tuple[str, ...] = ()  # merges in the allocation if that is quicker; it takes the run folder too
