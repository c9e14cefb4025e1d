"""The mpirun of Open MPI, and Hydra, which is that of MPICH, Intel MPI and MVAPICH."""

import os
from collections.abc import Iterable
from pathlib import Path

from mpiprof.config.site import Site
from mpiprof.launch.environment import Environment, beside_mpiprof
from mpiprof.launch.plan import Launcher
from mpiprof.launch.program import Program

# A waiting MPICH rank spins, and keeps the core from the rank that it waits for.
_YIELD_THE_CORE = (
    ("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1"),
    ("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1"),
    ("MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT", "200"),
)


def open_mpi(
    path: str, site: Site, ranks: int, local: bool, exported: Iterable[str], root: bool, has_ssh: bool
) -> Launcher:
    command = [path, "-n", str(ranks)]
    if local:
        command.append("--oversubscribe")  # or it refuses more ranks than physical cores
    if root:
        command.append("--allow-run-as-root")
    for name in exported:
        command += ["-x", name]  # it passes only named variables to other hosts
    # Open MPI 4 does not start without a remote shell, though it needs none on one host.
    env = (("OMPI_MCA_plm_rsh_agent", "false"),) if local and not has_ssh else ()
    return Launcher("openmpi", (*command, *site.mpirun_args), "OMPI_COMM_WORLD_RANK", env)


def hydra(path: str, site: Site, ranks: int, oversubscribed: bool) -> Launcher:
    env = _YIELD_THE_CORE if oversubscribed else ()
    return Launcher("hydra", (path, "-n", str(ranks), *site.mpirun_args), "PMI_RANK", env)


def find_mpirun(site: Site, program: Program, environment: Environment) -> tuple[str, str | None] | None:
    """An mpirun and its family, by preference that of the program's own MPI."""
    if site.mpirun:
        candidates = [environment.which(site.mpirun)]
    else:
        names = ["mpirun", "mpiexec", f"mpirun.{program.mpi}"]  # the last is Debian's
        candidates = [environment.which(name) for name in names] + [beside_mpiprof("mpirun")]
        if program.library:
            candidates.insert(0, environment.which(str(Path(program.library).parent.parent / "bin/mpirun")))
    first = None
    for path in filter(None, dict.fromkeys(candidates)):
        found = (path, _family(environment.output(path, "--version")))
        if program.mpi in (None, found[1]):
            return found
        first = first or found
    return first


def _family(version: str) -> str | None:
    if "Open MPI" in version or "OpenRTE" in version:
        return "openmpi"
    return "mpich" if "HYDRA" in version or "Intel(R) MPI" in version else None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
