"""Everything that has been decided about a run. The script is a pure function of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mpiprof.config.job import Job
from mpiprof.config.site import Site
from mpiprof.config.tools import SiteTool
from mpiprof.launch.debugging import Debugging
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
class Ncu:
    path: str
    args: tuple[str, ...]
    export_args: tuple[str, ...]
    time_limit_s: int  # 0: none
    enough: Mapping[int, int]  # by rank: the job is ended once each has profiled so many launches


@dataclass(frozen=True)
class Sanitizer:
    path: str
    args: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    site: Site
    job: Job
    program: Program
    ranks: int
    nodes: int | None
    scheduler: str  # slurm or local
    launcher: Launcher
    tool: str  # nsys, ncu, sanitizer, builtin, none, or one of the site's
    nsys: Nsys | None
    profiled_ranks: tuple[range, ...] | None  # None: all
    mpi: str | None
    run_folder: Path
    directory: Path  # the program's working directory
    package: Path  # mpiprof's own folder
    ncu: Ncu | None = None
    sanitizer: Sanitizer | None = None
    debugging: Debugging = field(default_factory=Debugging)

    @property
    def has_profiler(self) -> bool:
        """One that the rank's supervisor starts, apart from the program."""
        return bool(self.nsys or self.ncu or self.sanitizer)

    @property
    def site_tool(self) -> SiteTool | None:
        return self.site.tools.get(self.tool)
