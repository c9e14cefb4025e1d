"""Slurm's sbatch, squeue and scancel. sacct is not used: many sites have no accounting."""

import math
import os
import re
import shlex
import subprocess
from pathlib import Path

from mpiprof.config.site import Site
from mpiprof.errors import MpiprofError
from mpiprof.launch.environment import Environment
from mpiprof.launch.plan import Plan
from mpiprof.run.folder import RunFolder

ENDED = {
    "FORGOTTEN",  # ours: Slurm drops a job some minutes after its end
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}


def is_configured(environment: Environment) -> bool:
    """Slurm's commands can be installed where there is no cluster."""
    if not environment.which("sbatch"):
        return False
    if {"SLURM_CONF", "SLURM_JOB_ID"} & set(environment.variables) or Path("/etc/slurm/slurm.conf").exists():
        return True
    return "Slurmctld(" in environment.output("scontrol", "ping")


def in_allocation() -> bool:
    return "SLURM_JOB_ID" in os.environ


def seconds_in(time: str) -> float:
    """Slurm reads M, M:S and H:M:S; and after D-, H, H:M and H:M:S. Zero is no limit."""
    days, _, clock = time.rpartition("-")
    parts = [int(part) for part in clock.split(":") if part.isdecimal()]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False)) or math.inf


def settings(environment: Environment) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) *= *(\S+)", environment.output("scontrol", "show", "config"), re.MULTILINE))


def layout(site: Site, ranks: int, nodes: int | None) -> dict[str, int | None]:
    """Options for both sbatch and srun. Slurm 22.05 to 23.02 do not pass --cpus-per-task from one to the other."""
    # Left alone, Slurm fills the first node and gives the last a single rank.
    per_node = min(site.ranks_per_node, ranks) if site.ranks_per_node else nodes and math.ceil(ranks / nodes)
    share = site.cpus_per_node and max(site.cpus_per_node // (per_node or ranks), 1)
    if in_allocation():  # which need not have whole nodes
        share = int(given) if (given := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal() else None
    return {"ntasks": ranks, "nodes": nodes, "ntasks-per-node": per_node, "cpus-per-task": site.cpus_per_task or share}


def directives(plan: Plan) -> list[str]:
    site = plan.site
    options = {
        "job-name": plan.job.name,
        **layout(site, plan.ranks, plan.nodes),
        # Not --gpus-per-task: that binds, and binding can break CUDA IPC.
        "gpus-per-node": site.gpus_per_node,
        "time": plan.job.time or site.time,
        "account": site.account,
        "partition": site.partition,
        "reservation": site.reservation,
        "qos": site.qos,
    }
    lines = [f"--{name}={shlex.quote(str(value))}" for name, value in options.items() if value is not None]
    return [*lines, "--no-requeue", *([shlex.join(site.sbatch_args)] if site.sbatch_args else [])]


def start(folder: RunFolder, environment: Environment) -> None:
    # On the command line, so that a rerun by hand does not overwrite this log.
    # A backslash turns Slurm's % patterns off, and is itself dropped unless doubled.
    log = str(folder.log)
    log = log.replace("\\", "\\\\") if "\\" in log else log.replace("%", "%%")
    sbatch = environment.which("sbatch") or "sbatch"
    command = [sbatch, "--parsable", f"--output={log}", str(folder.script)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    found = re.search(r"^(\d+)(?:;(\S+))?$", done.stdout, re.MULTILINE)
    if done.returncode or not found:
        raise MpiprofError(f"Slurm refused the job. Check the site's settings.\n{done.stderr.strip()}")
    folder.note_submission(slurm_job=found[1], cluster=found[2] or "")


def why_refused(script: str, environment: Environment) -> str | None:
    command = [environment.which("sbatch") or "sbatch", "--test-only"]
    done = subprocess.run(command, input=script, capture_output=True, text=True, errors="replace")
    return " ".join(done.stderr.split()) if done.returncode else None


def query(job: str, cluster: str | None) -> tuple[str, str] | None:
    """The job's state and Slurm's reason for it, or None if Slurm does not answer."""
    done = _run("squeue", cluster, "--noheader", "--states=all", f"--jobs={job}", "--format=job %T %r")
    if done is None:
        return None
    if found := re.search(r"^job (\w+) (.*)", done.stdout, re.MULTILINE):
        return found[1], "" if found[2] == "None" else found[2]
    return ("FORGOTTEN", "") if done.returncode == 0 or "Invalid job id" in done.stderr else None


def cancel(job: str, cluster: str | None) -> None:
    done = _run("scancel", cluster, job)
    if done is None or done.returncode:
        raise MpiprofError(f"scancel {job} failed. {done.stderr.strip() if done else 'Run this on a login node.'}")


def _run(program: str, cluster: str | None, *arguments: str) -> subprocess.CompletedProcess[str] | None:
    command = [program, *([f"--clusters={cluster}"] if cluster else []), *arguments]
    # A user's defaults, such as a partition, would hide the job.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=120
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
