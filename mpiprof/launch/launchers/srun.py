"""Slurm's srun."""

import re

from mpiprof.config.site import Site
from mpiprof.launch.environment import Environment
from mpiprof.launch.plan import Launcher


def srun(site: Site, ranks: int, nodes: int | None, plugin: str | None) -> Launcher:
    command = ["srun", f"--ntasks={ranks}"]
    if nodes:
        command.append(f"--nodes={nodes}")
    if site.cpus_per_task:
        # Slurm 22.05 to 23.02 do not pass this on from sbatch.
        command.append(f"--cpus-per-task={site.cpus_per_task}")
    if plugin:
        command.append(f"--mpi={plugin}")
    # Without --export, a site's --export=NONE drops what the script exports.
    # Without --kill-on-bad-exit, the other ranks wait for a dead one until the time limit.
    command += ["--export=ALL", "--kill-on-bad-exit=1", *site.srun_args]
    return Launcher("srun", tuple(command), "SLURM_PROCID")


def choose_plugin(site: Site, mpi: str | None, environment: Environment) -> str | None:
    """The --mpi plugin. With none at all, the ranks would become N worlds of one rank."""
    if site.mpi_plugin:
        return site.mpi_plugin
    if mpi is None or "SLURM_MPI_TYPE" in environment.variables or not environment.which("srun"):
        return None
    if any(argument.startswith("--mpi") for argument in site.srun_args):
        return None
    default = re.search(r"^MpiDefault\s*=\s*(\S+)", environment.output("scontrol", "show", "config"), re.M)
    if default is None or default[1] not in ("none", "(null)"):
        return None  # the site has made its choice
    wanted = "pmix" if mpi == "openmpi" else "pmi2"
    return wanted if re.search(rf"\b{wanted}\b", environment.output("srun", "--mpi=list")) else None
