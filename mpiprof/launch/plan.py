"""Everything that has been decided about a run. The script is a pure function of it."""

from dataclasses import dataclass
from pathlib import Path

from mpiprof.config.job import Job
from mpiprof.config.site import Site
from mpiprof.launch.program import Program


@dataclass(frozen=True)
class Launcher:
    name: str  # srun, openmpi or hydra
    command: tuple[str, ...]
    rank_variable: str
    env: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Nsys:
    path: str
    profile_args: tuple[str, ...]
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
    tool: str  # nsys, builtin or none
    nsys: Nsys | None
    mpi: str | None
    run_folder: Path
    directory: Path  # the program's working directory
    inrank_source: Path
