"""The environment that the job will have, and short commands run in it before anything is queued."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mpiprof.config.site import Site
from mpiprof.errors import MpiprofError
from mpiprof.launch import shell

_TIMEOUT_S = 120  # module systems and Python imports are slow on parallel file systems
_FAILED = "This failed:"
_MARK = b"\0mpiprof-environment\0"


@dataclass(frozen=True)
class Environment:
    variables: Mapping[str, str]
    container: tuple[str, ...] = ()  # commands are run inside it
    complaint: str | None = None  # about a set-up line, which may yet work on a compute node

    def which(self, program: str) -> str | None:
        if self.container:
            inside = re.search(r"^found (.+)", self.output("bash", "-c", 'echo "found $(type -P "$0")"', program), re.M)
            return inside and inside[1]
        found = shutil.which(os.path.expanduser(program), path=self.variables.get("PATH", os.defpath))
        return found and os.path.abspath(found)

    def output(self, *command: str) -> str:
        """What a command prints on both streams, or nothing if it cannot be run."""
        try:
            return _run([*self.container, *command], self.variables).stdout.decode(errors="replace")
        except (OSError, subprocess.TimeoutExpired):
            return ""


def site_environment(site: Site, job_env: Mapping[str, str]) -> Environment:
    """Load the site's modules and run its set-up lines, as the job script will."""
    lines = shell.environment_lines(site, job_env)
    if not lines:
        return Environment(dict(os.environ))
    script = "\n".join(
        [
            f"trap 'echo \"{_FAILED} $BASH_COMMAND\"' ERR",
            *lines,
            r"printf '\0mpiprof-environment\0'",
            "command -p env -0",
        ]
    )
    try:
        printed = _run([*shell.interpreter(site), "-c", script], os.environ).stdout
    except subprocess.TimeoutExpired:
        raise MpiprofError(f"The modules and set-up of site '{site.name}' took over {_TIMEOUT_S} s.") from None
    messages, mark, dump = printed.partition(_MARK)
    said = messages.decode(errors="replace").strip()[-600:]
    if not mark:
        raise MpiprofError(
            f"The modules or set-up lines of site '{site.name}' failed. Correct them in site.toml.\n{said}"
        )
    pairs = (os.fsdecode(entry).partition("=") for entry in dump.split(b"\0") if entry)
    complaint = f"A set-up line of site '{site.name}' fails here.\n{said}" if _FAILED.encode() in messages else None
    return Environment({name: value for name, _, value in pairs}, complaint=complaint)


def beside_mpiprof(program: str) -> str | None:
    """A program in mpiprof's own virtual environment, which need not be activated."""
    return shutil.which(program, path=str(Path(sys.executable).parent))


def _run(command: list[str], env: Mapping[str, str]) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=_TIMEOUT_S,
    )
