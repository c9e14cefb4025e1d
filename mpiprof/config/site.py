"""site.toml: the clusters that jobs run on."""

import datetime
import math
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpiprof.config import toml_file
from mpiprof.config.bundled import BUNDLED
from mpiprof.config.mpi_families import MPI_FAMILIES
from mpiprof.config.profile import profile_table
from mpiprof.config.toml_file import count, duration, environment, line, one_of, options, shell_lines, words
from mpiprof.config.tools import SiteTool, tool_tables
from mpiprof.durations import DAY_S, HOUR_S, MINUTE_S, parse_seconds
from mpiprof.errors import MpiprofError, did_you_mean


@dataclass(frozen=True)
class Site:
    """One site of site.toml. docs/sites.md explains the keys, which have the names of these fields."""

    name: str = "here"
    file: str | None = field(default=None, compare=False)  # where the site was read from
    scheduler: str = "auto"
    launcher: str = "auto"
    launch: str | None = None  # the site's own line of shell, in place of scheduler and launcher
    rank_variable: str | None = None
    container: tuple[str, ...] = ()
    container_args: tuple[str, ...] = ()  # the options by which srun itself starts a container
    account: str | None = None
    partition: str | None = None
    reservation: str | None = None
    qos: str | None = None
    time: str | None = None
    gpus_per_node: int | None = None
    gpu_type: str | None = None  # no key of its own, but the first part of gpus_per_node = "a100:4"
    ranks_per_node: int | None = None
    cpus_per_node: int | None = None
    cpus_per_task: int | None = None
    cpu_bind: str | None = None
    gpu_bind: str | None = None
    stop_margin_s: int | None = None
    share_reports: bool = False
    merge_in_job: bool | None = None  # None: if that is clearly quicker
    modules: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    teardown: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    mpi: str | None = None
    mpi_plugin: str | None = None
    sbatch_args: tuple[str, ...] = ()
    srun_args: tuple[str, ...] = ()
    mpirun_args: tuple[str, ...] = ()
    mpirun: str | None = None
    nsys: str | None = None
    ncu: str | None = None
    sanitizer: str | None = None
    python: str | None = None
    profile: Mapping[str, Any] = field(default_factory=dict)
    tools: Mapping[str, SiteTool] = field(default_factory=dict)

    @property
    def has_container(self) -> bool:
        return bool(self.container or self.container_args)

    @property
    def python_for_scripts(self) -> str:
        """The Python that runs .py programs. A container cannot be expected to hold mpiprof's own."""
        default = "python3" if self.has_container else sys.executable
        return os.path.expanduser(self.python or default)


def slurm_time(value: Any) -> str:
    """Check a time limit, and return it as Slurm spells it."""
    # TOML reads an unquoted 00:10:00 as a time of day.
    spelled = value.strftime("%H:%M:%S") if isinstance(value, datetime.time) else str(value).strip()
    if re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}|(?i:infinite|unlimited)", spelled, re.ASCII):
        return spelled
    # A bare number means minutes to Slurm, so a fraction without a unit is refused.
    seconds = parse_seconds(spelled) if spelled[-1:].isalpha() else None
    if not seconds:
        raise ValueError('must be a Slurm time, such as 30 (minutes), "1:30:00" or "2-12:00:00", or else such as "2h"')
    hours, rest_s = divmod(math.ceil(seconds), HOUR_S)
    return f"{hours}:{rest_s // MINUTE_S:02}:{rest_s % MINUTE_S:02}"


def seconds_in(time: str) -> float:
    """Return the length of a Slurm time limit. Zero and UNLIMITED are infinite.

    Slurm reads M, M:S and H:M:S, and with days D-H, D-H:M and D-H:M:S.
    """
    days, _, clock = time.rpartition("-")
    numbers = [int(part) for part in clock.split(":") if part.isdecimal()]
    begins_with_hours = days or len(numbers) == 3
    units_s = (HOUR_S, MINUTE_S, 1) if begins_with_hours else (MINUTE_S, 1)
    clock_s = sum(number * unit_s for number, unit_s in zip(numbers, units_s, strict=False))
    total_s = int(days or 0) * DAY_S + clock_s
    return total_s or math.inf


def _launch_line(value: Any) -> str:
    """Join a launch line that may be copied from a centre's documentation, with backslashes and line breaks."""
    if isinstance(value, list):
        return line(shlex.join(words(value)))
    joined = line(re.sub(r"\s*\\?\n\s*", " ", toml_file.text(value)))
    words(joined)  # fails if a quote is left open
    return joined


def _gpus(value: Any) -> tuple[str | None, int | None]:
    """Return the type and the number of a node's GPUs, which may be written as for Slurm's --gres. 0 asks for none."""
    match = re.fullmatch(r"(?:gpu:)?(?:([\w.-]+):)?(\d{1,6})", str(value).replace(" ", ""), re.ASCII | re.IGNORECASE)
    if not match:
        raise ValueError('must be a whole number, or a type and a number such as "a100:4"')
    return match[1], int(match[2]) or None


def _modules(value: Any) -> tuple[str, ...]:
    """Accept a list of modules, in which an item may name several."""
    return tuple(name for item in words(value) for name in item.split())


def _variable_name(value: Any) -> str:
    """Check the name of an environment variable, which may be written with its $."""
    (name,) = environment({line(value).removeprefix("$"): ""})
    return name


_CHECKS: dict[str, toml_file.Check] = {
    "scheduler": line,  # `load_site` may be told the names
    "launcher": one_of("auto", "srun", "mpirun"),
    "launch": _launch_line,
    "rank_variable": _variable_name,
    "mpi": one_of(*MPI_FAMILIES),
    "time": slurm_time,
    "stop_margin_s": duration,
    "share_reports": toml_file.switch,
    "merge_in_job": toml_file.switch,
    "gpus_per_node": _gpus,
    "modules": _modules,
    "container": words,
    "env": environment,
    "profile": profile_table,
    "tools": tool_tables,
    **dict.fromkeys(("setup", "teardown"), shell_lines),
    **dict.fromkeys(("account", "partition", "reservation", "qos", "mpi_plugin", "cpu_bind", "gpu_bind"), line),
    **dict.fromkeys(("mpirun", "nsys", "ncu", "sanitizer", "python"), line),
    **dict.fromkeys(("ranks_per_node", "cpus_per_node", "cpus_per_task"), count),
    **dict.fromkeys(("container_args", "sbatch_args", "srun_args", "mpirun_args"), options),
}
_TABLE_KEYS = ("env", "profile", "tools")  # a site adds to these shared tables, and does not replace them


def site_files(named: Path | None = None) -> list[Path]:
    """Return the files in which sites are looked up, in order."""
    if named:
        return [named]
    if os.environ.get("MPIPROF_SITE_FILE"):
        return [Path(os.environ["MPIPROF_SITE_FILE"]).expanduser()]
    users_file = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "mpiprof", "site.toml")
    existing = [path for path in (Path("site.toml"), users_file) if path.exists()]
    return existing or [BUNDLED / "site.toml"]


def load_site(name: str | None = None, path: Path | None = None, schedulers: Sequence[str] = ()) -> Site:
    """Return the named site from the first file that has it, or else the first file's default site.

    A caller that will start a job gives the names of the schedulers, so that any other name is refused.
    """
    name = name or os.environ.get("MPIPROF_SITE")
    if name and name.endswith(".toml") and path is None:
        path = Path(name)
        name = None
    checks = _CHECKS | {"scheduler": one_of(*schedulers)} if schedulers else _CHECKS
    paths = site_files(path)
    known: list[str] = []
    for file in paths:
        sites, default = _read_sites(file, checks)
        name = name or default or _only_site(sites, file)
        if name in sites:
            return sites[name]
        known += sites
    raise MpiprofError(
        f"There is no site '{name}' in {' or '.join(map(str, paths))}.{did_you_mean(name or '', known)} "
        f"The sites are: {', '.join(dict.fromkeys(known))}."
    )


def _only_site(sites: Mapping[str, Site], path: Path) -> str:
    if len(sites) > 1:
        raise MpiprofError(
            f"{path} has several sites ({', '.join(sites)}). "
            'Choose one with --site, or put default = "NAME" at the top of the file.'
        )
    return next(iter(sites))


def _read_sites(path: Path, checks: Mapping[str, toml_file.Check]) -> tuple[dict[str, Site], str | None]:
    """Return a file's sites by name, and the name of its default site."""
    content = toml_file.load(path)
    default = toml_file.take(content, "default")
    tables = toml_file.take(content, "sites", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise MpiprofError(f"{path}: each site needs a heading of its own, such as [sites.mycluster].")
    for key, value in content.items():
        if key.lower() not in _TABLE_KEYS and isinstance(value, dict):
            raise MpiprofError(f"{path}: unknown heading [{key}]. A site's heading is [sites.NAME].")

    # Keys above the first heading hold for every site. In a file without headings, they are the only site.
    shared = toml_file.checked(content, checks, str(path))
    sites = {}
    for name, table in (tables or {"here": {}}).items():
        specific = toml_file.checked(table, checks, f"{path}, [sites.{name}]")
        values = shared | specific
        for key in _TABLE_KEYS:
            values[key] = shared.get(key, {}) | specific.get(key, {})
        values["gpu_type"], values["gpus_per_node"] = values.get("gpus_per_node", (None, None))
        sites[name] = Site(name=name, file=str(path.absolute()), **values)
    return sites, None if default is None else str(default)
