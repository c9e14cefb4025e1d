"""Run the script on this machine: a laptop, a node of the current allocation, or a login node."""

import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

from mpiprof.config.site import Site
from mpiprof.errors import MpiprofError
from mpiprof.launch import shell
from mpiprof.launch.environment import Environment
from mpiprof.launch.schedulers.base import JobState, Phase, Scheduler
from mpiprof.run.folder import JobFacts, RunFolder


class Local(Scheduler):
    """Starts the script at once, as a process in the background."""

    name = "local"
    title = "This machine"
    submit_program = "bash"
    is_one_machine = True

    def is_installed(self, environment: Environment) -> bool:
        return True

    def queues(self) -> bool:
        return False

    def start(self, folder: RunFolder, site: Site, environment: Environment) -> None:
        pid = start_in_background(folder, shell.interpreter(site))
        folder.note_submission(host=socket.gethostname(), pid=str(pid))

    def recognises(self, facts: JobFacts) -> bool:
        return True

    def state(self, folder: RunFolder, facts: JobFacts) -> JobState:
        if facts.exit_status is not None:
            return JobState(Phase.ENDED)
        if facts.pid and facts.is_on_this_host:
            return JobState(Phase.RUNNING if script_is_running(facts.pid) else Phase.ENDED)
        return JobState(Phase.UNKNOWN, f"ask on {facts.host}" if facts.host else "not started")

    def cancel(self, folder: RunFolder, facts: JobFacts) -> None:
        if not facts.pid or not facts.is_on_this_host:
            raise MpiprofError(f"{folder.path.name} is still in its set-up on {facts.host}. Cancel it there.")
        with contextlib.suppress(OSError):
            os.killpg(facts.pid, signal.SIGTERM)

    def interrupt(self, folder: RunFolder, facts: JobFacts) -> None:
        if not facts.pid or not facts.is_on_this_host:
            super().interrupt(folder, facts)
        else:
            terminate_script(facts.pid)


LOCAL = Local()


def start_in_background(folder: RunFolder, interpreter: list[str]) -> int:
    """Start the folder's script with its output in the folder's log, and return its process id."""
    # A shell that ends at once starts the script, so that the job is nobody's child and outlives the terminal.
    in_background = [interpreter[0], "-c", 'set -m; "$@" >&2 & echo $!', "bash"]
    with folder.log.open("ab") as log:
        started = subprocess.run(
            [*in_background, *interpreter, str(folder.script)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
            check=True,
        )
    return int(started.stdout.split()[-1])  # a file in BASH_ENV may print something first


def terminate_script(pid: int) -> None:
    """Send SIGTERM to one of mpiprof's scripts on this machine, if that still runs."""
    if script_is_running(pid):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)


def script_is_running(pid: int) -> bool:
    """Whether this process of this machine runs, and is one of mpiprof's scripts."""
    try:
        if not Path("/proc/self").exists():
            os.kill(pid, 0)
            return True
        stat = Path(f"/proc/{pid}/stat").read_bytes()  # PID (NAME) STATE ...
    except OSError:
        return False
    name, _, state = stat.partition(b"(")[2].rpartition(b") ")
    # The process may be a zombie, or another program that has been given the same number.
    return not state.startswith(b"Z") and name in (b"bash", b"job.sh")
