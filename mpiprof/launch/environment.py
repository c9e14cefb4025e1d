"""The environment that the job will have, and short commands that are run in it before anything is queued."""

import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from mpiprof.config.site import Site
from mpiprof.errors import MpiprofError
from mpiprof.launch import shell
from mpiprof.launch.file_facts import remembered

log = logging.getLogger(__name__)

_TIMEOUT_S = 120  # module systems and Python imports are slow on parallel file systems
_FAILURE_MARK = "This failed:"  # printed before each set-up command that fails
_VARIABLES_MARK = b"\0mpiprof-environment\0"  # printed between the set-up's own output and the variables
_SET_UP_OUTPUT_SHOWN = 600  # characters


@dataclass(frozen=True)
class Environment:
    """The variables that the job will have, in which programs can be found and run."""

    variables: Mapping[str, str]
    container: tuple[str, ...] = ()  # commands are run inside this container
    complaint: str | None = None  # about a set-up line that fails here, but may yet work on a compute node
    is_out_of_reach: bool = False  # it is that of a container which only srun can start

    @property
    def is_container(self) -> bool:
        return bool(self.container) or self.is_out_of_reach

    def which(self, program: str) -> str | None:
        """Return the path at which the job would find a program. Out of reach, every program is taken to be there."""
        if self.is_out_of_reach:
            return program
        if self.container:
            printed = self.output("bash", "-c", 'echo "found $(type -P "$0")"', program)
            match = re.search(r"^found (.+)", printed, re.MULTILINE)
            return match[1] if match else None
        path = shutil.which(os.path.expanduser(program), path=self.variables.get("PATH", os.defpath))
        return os.path.abspath(path) if path else None

    def output(self, *command: str) -> str:
        """Return what a command prints on both streams, or nothing if the command cannot be run."""
        if self.is_out_of_reach:
            return ""
        try:
            return _run([*self.container, *command], self.variables).decode(errors="replace")
        except (OSError, subprocess.TimeoutExpired) as error:
            log.debug("Cannot run %s: %s", shlex.join(command), error)
            return ""


def help_text(environment: Environment, program: str, *arguments: str) -> str:
    """Return what a program prints about its options. The user's cache keeps that for each build of the program."""
    if environment.is_container:
        return environment.output(program, *arguments)

    def is_lasting(printed: str) -> bool:
        """A script may choose another version each time, and a failure says nothing of the next try."""
        with open(program, "rb") as file:
            return file.read(2) != b"#!" and "usage" in printed.lower()

    return remembered(program, shlex.join(arguments), lambda: environment.output(program, *arguments), is_lasting)


def site_environment(site: Site, job_env: Mapping[str, str]) -> Environment:
    """Load the site's modules and run its set-up lines, as the job script will."""
    lines = shell.environment_lines(site, job_env)
    if not lines:
        return Environment(dict(os.environ))
    script = "\n".join(
        [
            f"trap 'echo \"{_FAILURE_MARK} $BASH_COMMAND\"' ERR",
            *lines,
            r"printf '\0mpiprof-environment\0'",
            "command -p env -0",
        ]
    )
    try:
        printed = _run([*shell.interpreter(site), "-c", script], os.environ)
    except subprocess.TimeoutExpired:
        raise MpiprofError(f"The modules and set-up of site '{site.name}' took over {_TIMEOUT_S} s.") from None

    set_up_output, reached_the_end, variables = printed.partition(_VARIABLES_MARK)
    shown = last_words(set_up_output.decode(errors="replace"), _SET_UP_OUTPUT_SHOWN)
    if not reached_the_end:
        raise MpiprofError(
            f"The modules or set-up lines of site '{site.name}' failed. Correct them in site.toml.\n{shown}"
        )
    complaint = None
    if _FAILURE_MARK.encode() in set_up_output:
        complaint = f"A set-up line of site '{site.name}' fails here.\n{shown}"
    return Environment(_parse_variables(variables), complaint=complaint)


def environment_of_ranks(site: Site, environment: Environment) -> Environment:
    """Return what the job's environment is to its ranks, which may run in the site's container."""
    return replace(environment, container=site.container, is_out_of_reach=bool(site.container_args))


def _parse_variables(printed: bytes) -> dict[str, str]:
    """Parse the output of `env -0`."""
    entries = (os.fsdecode(entry).partition("=") for entry in printed.split(b"\0") if entry)
    return {name: value for name, _, value in entries}


def beside_mpiprof(program: str) -> str | None:
    """Find a program in mpiprof's own virtual environment, which need not be activated."""
    return shutil.which(program, path=str(Path(sys.executable).parent))


def find_compiler(environment: Environment) -> str | None:
    """Find a C compiler. gcc comes first, because Cray's cc would link MPI in."""
    return environment.which("gcc") or environment.which("cc")


def last_words(printed: str, characters: int = 400) -> str:
    """Return the end of a command's output, where the reason for a failure usually is."""
    return printed.strip()[-characters:]


def _run(command: list[str], env: Mapping[str, str]) -> bytes:
    return subprocess.run(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=_TIMEOUT_S,
    ).stdout
