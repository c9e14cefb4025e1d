"""Slurm's srun."""

import os
import re
import shlex

from mpiprof.config.site import Site
from mpiprof.launch.environment import Environment
from mpiprof.launch.plan import Launcher
from mpiprof.launch.schedulers import slurm


def srun(site: Site, ranks: int, nodes: int | None, plugin: str | None) -> Launcher:
    options = {
        **slurm.layout(site, ranks, nodes),
        "cpu-bind": site.cpu_bind,
        "gpu-bind": site.gpu_bind,
        "mpi": plugin,
        "export": "ALL",  # or a site's --export=NONE drops what the script exports
        "kill-on-bad-exit": 1,  # or the others wait for a rank that was killed with its supervisor
        "wait": 0,  # or a site's WaitTime kills the ranks that are still writing their reports
    }
    command = ["srun", *(f"--{name}={value}" for name, value in options.items() if value is not None)]
    if "SLURM_STEP_ID" in os.environ:
        command.append("--overlap")  # this shell is a step itself, and holds the resources
    return Launcher("srun", shlex.join([*command, *site.srun_args]), ("SLURM_PROCID",))


def choose_plugin(site: Site, mpi: str | None, environment: Environment) -> str | None:
    """The --mpi plugin. With none at all, the ranks would become N worlds of one rank."""
    if site.mpi_plugin:
        return site.mpi_plugin
    if mpi is None or "SLURM_MPI_TYPE" in environment.variables or not environment.which("srun"):
        return None
    if any(argument.startswith("--mpi") for argument in site.srun_args):
        return None
    if slurm.settings(environment).get("MpiDefault") not in ("none", "(null)"):
        return None  # the site has made its choice
    wanted = "pmix" if mpi == "openmpi" else "pmi2"
    return wanted if re.search(rf"\b{wanted}\b", environment.output("srun", "--mpi=list")) else None
