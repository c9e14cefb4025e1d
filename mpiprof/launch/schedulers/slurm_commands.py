"""Slurm's sbatch, squeue and scancel. sacct is not used, because many sites have no accounting."""

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mpiprof.errors import MpiprofError
from mpiprof.launch.environment import Environment
from mpiprof.launch.schedulers.base import MaybeQueued
from mpiprof.run.folder import JobFacts, RunFolder

FORGOTTEN = "FORGOTTEN"  # mpiprof's own word: Slurm drops a job some minutes after its end
_REQUEUED_STATES = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT"}
_TIMEOUT_S = 120  # for squeue and scancel
# sbatch's words for an answer that was lost, after the request may have reached the controller.
_LOST_ANSWER = re.compile(r"timed out|Zero Bytes were transmitted|Unexpected message|receive failure", re.IGNORECASE)
# These would make sbatch wait, start several jobs in one run folder, or send the job's errors elsewhere.
_UNWANTED_VARIABLES = ("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR")


class QueueEntry(NamedTuple):
    """What squeue says of a job."""

    state: str
    reason: str = ""
    restarts: int = 0

    @property
    def ending(self) -> str:
        """How the job ended. A job that has reached its time limit may still have the state COMPLETING."""
        return "TIMEOUT" if self.reason == "TimeLimit" else self.state

    def is_requeued_after(self, restarts: int) -> bool:
        """Whether Slurm has put the job back into the queue, since it started with so many restarts."""
        return self.restarts > restarts or self.state in _REQUEUED_STATES


def sbatch_path(environment: Environment) -> str:
    return environment.which("sbatch") or "sbatch"


def sbatch(folder: RunFolder, arguments: Sequence[str], environment: Environment) -> tuple[str, str]:
    """Queue the folder's script. Return the job's id, and its cluster if Slurm names one."""
    # The log is named here and not in the script, so that a rerun by hand does not overwrite it.
    log = [f"--output={_without_patterns(folder.log)}", "--open-mode=append"]
    done = subprocess.run(
        [sbatch_path(environment), "--parsable", *log, *arguments, str(folder.script)],
        env={name: value for name, value in os.environ.items() if name not in _UNWANTED_VARIABLES},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if submitted := re.search(r"^(?P<job>\d+)(?:;(?P<cluster>\S+))?$", done.stdout, re.MULTILINE):
        return submitted["job"], submitted["cluster"] or ""
    if done.returncode > 0 and not _LOST_ANSWER.search(done.stderr):
        raise MpiprofError(f"Slurm refused the job. Check the site's settings.\n{done.stderr.strip()}")
    if job := _job_with_script(folder.script):
        return job, ""
    raise MaybeQueued(
        f"sbatch got no answer, and Slurm may yet run the job. Its run folder is kept: {folder.path}",
        fix=f"\nLook for the job with squeue before you submit it again.\n{done.stderr.strip()}",
    )


def ask_about(job: str | None, cluster: str | None) -> QueueEntry | None:
    """Ask squeue about a job. Return None if Slurm does not answer."""
    fields = "--Format=JobID:|,State:|,RestartCnt:|,Reason:|"
    done = _run("squeue", cluster, "--noheader", "--states=all", f"--jobs={job}", fields)
    if done is None:
        return None
    # The id of an array's last task also selects all its siblings.
    if line := re.search(rf"^{re.escape(job or '')}\|(\w+)\|(\d+)\|(.*)\|", done.stdout, re.MULTILINE):
        state, restarts, reason = line.groups()
        return QueueEntry(state, "" if reason == "None" else reason, int(restarts))
    if done.returncode == 0 or "Invalid job id" in done.stderr:
        return QueueEntry(FORGOTTEN)
    return None


def step_is_running(facts: JobFacts) -> bool | None:
    """Ask squeue whether the step of `mpiprof run` is still there. None: Slurm does not answer."""
    done = _run("squeue", facts.cluster, "--noheader", "--steps", f"--jobs={facts.allocation}", "--format=%i")
    if done is None or done.returncode:
        return None
    return facts.slurm_id in done.stdout.split()


def scancel(facts: JobFacts, job_or_step: str, *options: str) -> None:
    """Cancel a job, or with --signal only signal it."""
    done = _run("scancel", facts.cluster, *options, job_or_step)
    if done is None or done.returncode:
        why = done.stderr.strip() if done else "Run this on a login node."
        raise MpiprofError(f"scancel {job_or_step} failed. {why}")


def _job_with_script(script: Path) -> str | None:
    """Find the user's job that runs this script."""
    done = _run("squeue", None, "--noheader", "--states=all", f"--user={os.getuid()}", "--format=%A %o")
    jobs = (line.partition(" ") for line in done.stdout.splitlines()) if done else ()
    return next((job for job, _, command in jobs if command == str(script)), None)


def _without_patterns(path: Path) -> str:
    """Spell a path so that sbatch does not read a % in it as a pattern."""
    text = str(path)
    # A backslash turns all patterns off, and is itself dropped unless it is doubled.
    if "\\" in text:
        return text.replace("\\", "\\\\")
    return text.replace("%", "%%")


def _run(program: str, cluster: str | None, *arguments: str) -> subprocess.CompletedProcess[str] | None:
    """Run squeue or scancel. Return None if the program is absent or hangs."""
    command = [program]
    if cluster:
        command.append(f"--clusters={cluster}")
    command += arguments
    # A user's defaults, such as a partition, would hide the job.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
