"""Run the script on this machine: a laptop, a node of the allocation that we are in, or a login node."""

import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

from mpiprof.run.folder import RunFolder


def start(folder: RunFolder, interpreter: list[str]) -> None:
    with folder.log.open("wb") as log:
        # By a shell that ends at once, so that the job is nobody's child and outlives the terminal.
        started = subprocess.run(
            ["/bin/bash", "-c", 'set -m; "$@" >&2 & echo $!', "bash", *interpreter, str(folder.script)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
            check=True,
        )
    folder.note_submission(host=socket.gethostname(), pid=str(int(started.stdout)))


def is_running(pid: int) -> bool:
    if Path("/proc/self").exists():
        try:
            name, _, rest = Path(f"/proc/{pid}/stat").read_bytes().partition(b"(")[2].rpartition(b") ")
            # Not a zombie, nor another program that was given the number again.
            return not rest.startswith(b"Z") and name in (b"bash", b"job.sh")
        except OSError:
            return False
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def cancel(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGTERM)
