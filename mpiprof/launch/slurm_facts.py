"""What both sbatch and srun need to know of Slurm: its settings, the current allocation and the ranks' layout."""

import math
import os
import re
from pathlib import Path

from mpiprof.config.site import Site
from mpiprof.launch.environment import Environment


def is_configured(environment: Environment) -> bool:
    """Whether there is a cluster to submit to. Slurm's commands can be installed where there is none."""
    if not environment.which("sbatch"):
        return False
    if {"SLURM_CONF", "SLURM_JOB_ID"} & set(environment.variables) or os.path.exists("/etc/slurm/slurm.conf"):
        return True
    return "Slurmctld(" in environment.output("scontrol", "ping")


def in_allocation() -> bool:
    return "SLURM_JOB_ID" in os.environ


def settings(environment: Environment) -> dict[str, str]:
    """Return the cluster's configuration, such as KillWait and MpiDefault."""
    return dict(re.findall(r"^(\w+) *= *(\S+)", environment.output("scontrol", "show", "config"), re.MULTILINE))


def cgroup_settings(environment: Environment) -> dict[str, str]:
    """Return the setting that `scontrol show config` leaves out. It is in cgroup.conf, beside slurm.conf."""
    slurm_conf = environment.variables.get("SLURM_CONF") or settings(environment).get("SLURM_CONF", "")
    try:
        text = Path(slurm_conf or "/etc/slurm/slurm.conf").with_name("cgroup.conf").read_text(errors="replace")
    except (OSError, ValueError):
        return {}
    found = re.findall(r"^[ \t]*SignalChildrenProcesses *= *\"?(\w+)", text, re.MULTILINE | re.IGNORECASE)
    return {"SignalChildrenProcesses": found[-1]} if found else {}


def layout(site: Site, ranks: int, nodes: int | None) -> dict[str, int | None]:
    """Return the options that place the ranks, by name. An option that is None is left out.

    Both sbatch and srun get them, because Slurm 22.05 to 23.02 do not pass --cpus-per-task from one to the other.
    """
    ranks_per_node = _ranks_per_node(site, ranks, nodes)
    return {
        "ntasks": ranks,
        "nodes": nodes,
        "ntasks-per-node": ranks_per_node,
        "cpus-per-task": _cpus_per_rank(site, ranks_per_node or ranks),
    }


def _ranks_per_node(site: Site, ranks: int, nodes: int | None) -> int | None:
    if site.ranks_per_node:
        return min(site.ranks_per_node, ranks)
    if nodes:
        # Left alone, Slurm fills the first node and gives the last node a single rank.
        return math.ceil(ranks / nodes)
    return None


def _cpus_per_rank(site: Site, ranks_per_node: int) -> int | None:
    if site.cpus_per_task:
        return site.cpus_per_task
    if in_allocation():
        # An allocation need not have whole nodes, so cpus_per_node says nothing here.
        allocated = os.environ.get("SLURM_CPUS_PER_TASK", "")
        return int(allocated) if allocated.isdecimal() else None
    if site.cpus_per_node:
        return max(site.cpus_per_node // ranks_per_node, 1)
    return None


def cpus_on_each_node(site: Site, ranks_per_node: int) -> int | None:
    """Return the CPUs that the job has on each node, for a single task that starts all ranks there."""
    if in_allocation():
        # Such as 72(x2),36. The allocation may have been made for one task on each node, or for one on each GPU.
        counts = cpus_of_nodes(os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
        return min(counts, default=None)
    cpus_per_rank = _cpus_per_rank(site, ranks_per_node)
    return cpus_per_rank * ranks_per_node if cpus_per_rank else None


def ranks_of_allocation() -> int | None:
    """Return the number of tasks that the current allocation was asked for, if it was."""

    def number(*names: str) -> int:
        values = (os.environ.get(name, "") for name in names)
        return next((int(value) for value in values if value.isascii() and value.isdecimal()), 0)

    if not in_allocation():
        return None
    by_nodes = number("SLURM_NTASKS_PER_NODE") * number("SLURM_JOB_NUM_NODES", "SLURM_NNODES")
    return number("SLURM_NTASKS", "SLURM_NPROCS") or by_nodes or None


def cpus_of_nodes(job_cpus_per_node: str) -> list[int]:
    """Expand a value of SLURM_JOB_CPUS_PER_NODE, such as 72(x2),36."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", job_cpus_per_node)
    return [int(cpus) for cpus, repeats in groups for _ in range(int(repeats or 1))]
