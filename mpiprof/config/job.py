"""jobs/*.toml: the programs that are run."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpiprof.config import toml_file
from mpiprof.config.bundled import BUNDLED
from mpiprof.config.commands import program_name
from mpiprof.config.profile import profile_table
from mpiprof.config.site import slurm_time
from mpiprof.config.toml_file import count, environment, line, words
from mpiprof.errors import MpiprofError, did_you_mean
from mpiprof.progress import notice

_LONGEST_NAME = 60
_SHELL_OPERATOR = re.compile(r"\d?[<>]|&>|[|;&]")  # at the start of a word
_WHOLE_OPERATOR = re.compile(r"\d?>>?|<|&>|\||&&|2>&1")
_NO_SHELL = 'For input, set `stdin`. For the rest, write command = ["bash", "-c", "..."]'


@dataclass(frozen=True)
class Job:
    """A program with its arguments and settings. All fields but `name` are keys of a job file."""

    name: str
    command: tuple[str, ...]
    ranks: int | None = None
    nodes: int | None = None
    time: str | None = None
    stdin: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    profile: Mapping[str, Any] = field(default_factory=dict)


def _command(value: Any) -> tuple[str, ...]:
    """Check a job's command. No shell reads it, so a redirection or a pipe would reach the program as an argument."""
    command = words(value)
    if isinstance(value, list):
        operator = next(filter(_WHOLE_OPERATOR.fullmatch, command), None)
    else:
        typed_words = shlex.split(re.sub(r"\\.|'[^']*'|\"(?:\\.|[^\"])*\"", "quoted", str(value)))
        operator = next(filter(_SHELL_OPERATOR.match, typed_words), None)
    if operator:
        notice(f"No shell reads a job's command, so the program gets '{operator}' as an argument. {_NO_SHELL}.")
    return command


_CHECKS: dict[str, toml_file.Check] = {
    "command": _command,
    "ranks": count,
    "nodes": count,
    "time": slurm_time,
    "stdin": line,
    "env": environment,
    "profile": profile_table,
}


def load_job(name: str, arguments: Sequence[str], python: str) -> Job:
    """Read the job file with this name or path, and add `arguments` to its command."""
    path = _find_job_file(name)
    values = toml_file.checked(toml_file.load(path), _CHECKS, str(path))
    if not values.get("command"):
        raise MpiprofError(f'{path} has no command. Add one, such as command = ["./app", "input.dat"].')
    here = str(path.resolve().parent)
    command = [_fill_placeholders(word, python, here) for word in values.pop("command")]
    if "stdin" in values:
        values["stdin"] = _fill_placeholders(values["stdin"], python, here)
    return Job(name=_safe_name(path.stem), command=(*command, *arguments), **values)


def with_python(command: Sequence[str], python: str) -> tuple[str, ...]:
    """Put a Python in front of a .py script that needs one."""
    needs_python = command[0].endswith(".py") and not _starts_by_itself(command[0])
    return (python, *command) if needs_python else tuple(command)


def name_of_command(command: Sequence[str]) -> str:
    return _safe_name(program_name(command))


def _starts_by_itself(script: str) -> bool:
    """Whether a shell could run a .py script as it is typed, without a Python in front."""
    if not os.path.isfile(script):
        return shutil.which(script) is not None
    if "/" not in script or not os.access(script, os.R_OK | os.X_OK):
        return False
    with open(script, "rb") as file:
        return file.read(2) == b"#!"


def _fill_placeholders(word: str, python: str, here: str) -> str:
    """Replace {python}, and {here}, which is the job file's folder."""
    if word.startswith("{here}/"):
        return os.path.normpath(word.replace("{here}", here))
    return word.replace("{python}", python).replace("{here}", here)


def _safe_name(name: str) -> str:
    """Spell a name so that it can stand in file names, `#SBATCH` lines and nsys's patterns."""
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")
    return safe[:_LONGEST_NAME] or "job"


def known_jobs() -> dict[str, Path]:
    """Return the job files by name. One in the current folder's jobs/ hides a shipped one of the same name."""
    return {path.stem: path for folder in (BUNDLED, Path()) for path in sorted(folder.glob("jobs/*.toml"))}


def _find_job_file(name: str) -> Path:
    if name.lower().endswith(".toml") and Path(name).is_file():
        return Path(name)
    jobs = known_jobs()
    path = jobs.get(name.removesuffix(".toml"))
    if path:
        return path
    if Path(name).is_file():
        raise MpiprofError(f"'{name}' is no job file. A program goes after `--`: mpiprof submit --ranks 4 -- {name}")
    raise MpiprofError(
        f"There is no job '{name}'.{did_you_mean(name, jobs)} The jobs are: {', '.join(jobs)}. "
        "To run a program, put it after `--`: mpiprof submit --ranks 4 -- ./app"
    )
