"""Slurm's sbatch, squeue and scancel. sacct is not used: many sites have no accounting."""

import re
import shlex
import subprocess
import time
from pathlib import Path

from mpiprof.errors import MpiprofError
from mpiprof.launch.environment import Environment
from mpiprof.launch.plan import Plan
from mpiprof.run.folder import RunFolder

_ENDED = {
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
_LONGEST_PAUSE_S = 10  # centres ask that squeue is not run in a tight loop


def is_configured(environment: Environment) -> bool:
    """Slurm's commands can be installed where there is no cluster."""
    if not environment.which("sbatch"):
        return False
    if {"SLURM_CONF", "SLURM_JOB_ID"} & set(environment.variables) or Path("/etc/slurm/slurm.conf").exists():
        return True
    return "Slurmctld(" in environment.output("scontrol", "ping")


def directives(plan: Plan) -> list[str]:
    site = plan.site
    options = {
        "job-name": plan.job.name,
        "ntasks": plan.ranks,
        "nodes": plan.nodes,
        "ntasks-per-node": site.ranks_per_node,
        "cpus-per-task": site.cpus_per_task,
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


class SlurmJob:
    def __init__(self, folder: RunFolder, environment: Environment) -> None:
        self._folder, self._environment = folder, environment
        # On the command line, so that a rerun by hand does not overwrite this log.
        # A backslash turns Slurm's % patterns off, and is itself dropped unless doubled.
        log = str(folder.log)
        log = log.replace("\\", "\\\\") if "\\" in log else log.replace("%", "%%")
        command = [
            environment.which("sbatch") or "sbatch",
            "--parsable",
            f"--output={log}",
            str(folder.script),
        ]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        found = re.search(r"^(\d+)(?:;(\S+))?$", done.stdout, re.MULTILINE)
        if done.returncode or not found:
            raise MpiprofError(f"Slurm refused the job. Check the site's settings.\n{done.stderr.strip()}")
        self.id = found[1]
        self._cluster = [f"--clusters={found[2]}"] if found[2] else []
        self._state: str | None = "submitted"
        self._submitted = self._next_query = time.monotonic()

    def state(self) -> str | None:
        now = time.monotonic()
        if self._folder.exit_status() is not None:
            self._next_query = min(self._next_query, now + 0.5)
        if now >= self._next_query:
            self._next_query = now + min(0.5 + (now - self._submitted) / 10, _LONGEST_PAUSE_S)
            self._state = self._query()
        return self._state

    def _query(self) -> str | None:
        printed = self._environment.output(
            "squeue", *self._cluster, "--noheader", "--states=all", f"--jobs={self.id}", "--format=job %T %r"
        )
        found = re.search(r"^job (\w+) (.*)", printed, re.MULTILINE)
        if found is None:
            # Slurm forgets a job some minutes after its end. Any other error may pass.
            return None if "Invalid job id" in printed or not printed.strip() else self._state
        if found[1] in _ENDED:
            return None
        reason = f" ({found[2]})" if found[1] == "PENDING" and found[2] != "None" else ""
        return f"Slurm job {self.id}: {found[1].lower()}{reason}"

    def cancel(self) -> None:
        self._environment.output("scancel", *self._cluster, self.id)
