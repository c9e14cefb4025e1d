"""Run the script on this machine, or as a step of the allocation that we are in."""

import contextlib
import os
import signal
import subprocess

from mpiprof.run.folder import RunFolder


class LocalJob:
    def __init__(self, folder: RunFolder, interpreter: list[str]) -> None:
        with folder.log.open("wb") as log:
            self._process = subprocess.Popen(
                [*interpreter, str(folder.script)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C goes to us, and we pass it on once
            )

    def state(self) -> str | None:
        return "running" if self._process.poll() is None else None

    def cancel(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGTERM)
