"""Everything that has been decided about a run. The script is a pure function of it."""

from dataclasses import dataclass
from pathlib import Path

from mpiprof.config.job import Job
from mpiprof.config.site import Site
from mpiprof.config.tools import SiteTool
from mpiprof.launch.program import Program


@dataclass(frozen=True)
class Launcher:
    name: str  # srun, openmpi, hydra, or site for the site's own line
    line: str  # shell, up to the program
    rank_variables: tuple[str, ...]  # the first that is set holds the rank
    env: tuple[tuple[str, str], ...] = ()

    @property
    def rank_variable(self) -> str:
        """Where it takes a guess, the rank's supervisor exports what it found."""
        return self.rank_variables[0] if len(self.rank_variables) == 1 else "MPIPROF_RANK"


@dataclass(frozen=True)
class Nsys:
    path: str
    profile_args: tuple[str, ...]
    node_args: tuple[str, ...]  # for one rank on each node
    export_args: tuple[str, ...] | None  # None: postponed until the merge
    export_suffix: str


@dataclass(frozen=True)
class Plan:
    site: Site
    job: Job
    program: Program
    ranks: int
    nodes: int | None
    scheduler: str  # slurm or local
    launcher: Launcher
    tool: str  # nsys, builtin, none, or one of the site's
    nsys: Nsys | None
    profiled_ranks: tuple[range, ...] | None  # None: all
    mpi: str | None
    run_folder: Path
    directory: Path  # the program's working directory
    package: Path  # mpiprof's own folder

    @property
    def site_tool(self) -> SiteTool | None:
        return self.site.tools.get(self.tool)
