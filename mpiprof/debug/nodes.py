"""Run on_node.py where the ranks are: by `srun --overlap` under Slurm, and else directly or by ssh."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from mpiprof.errors import MpiprofError
from mpiprof.launch.own_python import own_module

MARK = "mpiprof-answer"
# This shell may be in an allocation, whose layout srun would take for that of the new step.
_LAYOUT = re.compile(r"SRUN_|SLURMD_|SLURM_(?!CONF|JWT|CLUSTERS)|PMIX?_")
_MOST_SSH = 32


@dataclass(frozen=True)
class Nodes:
    slurm_job: str | None
    cluster: str | None

    def ask(self, requests: Mapping[str, Any], seconds: float) -> dict[str, Any]:
        """Each host's answer to its request. Where there is none, the text says why."""
        batches = [list(requests)] if self.slurm_job else [[host] for host in requests]
        with ThreadPoolExecutor(_MOST_SSH) as pool:
            answers = pool.map(lambda hosts: self._ask({host: requests[host] for host in hosts}, seconds), batches)
            return {host: answer for batch in answers for host, answer in batch.items()}

    def converse(self, host: str, request: Any) -> int:
        """With the user's terminal. Ctrl-C is the debugger's."""
        command = self._command([host], sys.stdin.isatty(), json.dumps(request))
        before = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            return subprocess.run(command, env=_environment()).returncode
        except OSError as error:
            raise MpiprofError(f"{command[0]} cannot be run to reach {host}: {error.strerror}.") from None
        finally:
            signal.signal(signal.SIGINT, before)

    def _ask(self, requests: Mapping[str, Any], seconds: float) -> dict[str, Any]:
        command = self._command(list(requests), False)
        try:
            printed, said = _output(command, json.dumps(requests), seconds)
        except OSError as error:
            printed, said = "", f"{command[0]} cannot be run: {error.strerror}"
        pieces = defaultdict(list)
        for host, piece in re.findall(rf"^{MARK} (\S+) (.*)\|$", printed, re.MULTILINE):
            pieces[host].append(piece)
        answers = {}
        for host in requests:
            try:
                answers[host] = json.loads("".join(pieces[host]))
            except ValueError:
                answers[host] = f"{host} was not reached ({said})"
        return answers

    def _command(self, hosts: Sequence[str], terminal: bool, *arguments: str) -> list[str]:
        for host in hosts:
            if not re.fullmatch(r"\w[\w.-]*", host, re.ASCII):
                raise MpiprofError(f"The run folder is damaged: {host!r} is no host's name.")
        program = [*own_module("mpiprof.debug.on_node"), *arguments]
        if self.slurm_job:
            options = {
                "jobid": self.slurm_job,
                "clusters": self.cluster,
                "job-name": "mpiprof-debug",
                "nodelist": ",".join(hosts),
                "nodes": len(hosts),
                "ntasks": len(hosts),
                "ntasks-per-node": 1,
                "mpi": "none",
                "export": "ALL",
                "chdir": "/",
                "kill-on-bad-exit": 0,
                "wait": 0,
            }
            named = [f"--{name}={value}" for name, value in options.items() if value is not None]
            return ["srun", "--overlap", "--quiet", *named, *["--pty"] * terminal, *program]
        if hosts[0] == socket.gethostname():
            return program
        return ["ssh", "-t" if terminal else "-oBatchMode=yes", hosts[0], shlex.join(program)]


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not _LAYOUT.match(name)}


def _output(command: list[str], text: str, seconds: float) -> tuple[str, str]:
    """What it printed, and its last complaint."""
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=_environment(), stdin=pipe, stdout=pipe, stderr=pipe, text=True, errors="replace"
    ) as process:
        try:
            printed, said = process.communicate(text, timeout=seconds)
        except subprocess.TimeoutExpired:
            process.terminate()  # unlike SIGKILL, this has srun end its step
            try:
                printed = process.communicate(timeout=40)[0]
            except subprocess.TimeoutExpired:
                process.kill()
                printed = ""
            said = f"no answer in {seconds:.0f} s"
    lines = [line.strip() for line in said.splitlines() if line.strip() and "Exited with exit code" not in line]
    if lines and sys.executable in lines[-1]:
        return printed, "mpiprof's Python does not run there. Install mpiprof on a file system that the nodes share"
    return printed, lines[-1][:200] if lines else "it gave no answer"
