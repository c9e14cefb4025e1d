"""site.toml: the clusters that jobs run on."""

import datetime
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpiprof.config import toml_file
from mpiprof.config.bundled import BUNDLED
from mpiprof.config.toml_file import count, environment, line, one_of, shell_lines, words
from mpiprof.errors import MpiprofError, did_you_mean


@dataclass(frozen=True)
class Site:
    name: str = "here"
    scheduler: str = "auto"
    launcher: str = "auto"
    account: str | None = None
    partition: str | None = None
    reservation: str | None = None
    qos: str | None = None
    time: str | None = None
    gpus_per_node: int | None = None
    ranks_per_node: int | None = None
    cpus_per_task: int | None = None
    modules: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    mpi: str | None = None
    mpi_plugin: str | None = None
    sbatch_args: tuple[str, ...] = ()
    srun_args: tuple[str, ...] = ()
    mpirun_args: tuple[str, ...] = ()
    mpirun: str | None = None
    nsys: str | None = None
    python: str | None = None


def slurm_time(value: Any) -> str:
    # TOML reads an unquoted 00:10:00 as a time of day.
    spelled = value.strftime("%H:%M:%S") if isinstance(value, datetime.time) else str(value).strip()
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}|(?i:infinite|unlimited)", spelled, re.ASCII):
        raise ValueError('must be a Slurm time, such as 30 (minutes), "1:30:00" or "2-12:00:00"')
    return spelled


_CHECKS: dict[str, toml_file.Check] = {
    "scheduler": one_of("auto", "slurm", "local"),
    "launcher": one_of("auto", "srun", "mpirun"),
    "mpi": one_of("openmpi", "mpich"),
    "time": slurm_time,
    "env": environment,
    "setup": shell_lines,
    **dict.fromkeys(("account", "partition", "reservation", "qos", "mpi_plugin"), line),
    **dict.fromkeys(("mpirun", "nsys", "python"), line),
    **dict.fromkeys(("gpus_per_node", "ranks_per_node", "cpus_per_task"), count),
    **dict.fromkeys(("modules", "sbatch_args", "srun_args", "mpirun_args"), words),
}


def find_site_file() -> Path:
    if named := os.environ.get("MPIPROF_SITE_FILE"):
        return Path(named)
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "mpiprof", "site.toml")
    return next((path for path in (Path("site.toml"), user) if path.exists()), BUNDLED / "site.toml")


def load_site(name: str | None = None, path: Path | None = None) -> Site:
    """The named site, or else the one that MPIPROF_SITE or the file's `default` names."""
    path = path or find_site_file()
    sites, default = _read_sites(path)
    name = name or os.environ.get("MPIPROF_SITE") or default
    if name is None:
        if len(sites) > 1:
            raise MpiprofError(
                f"{path} has several sites ({', '.join(sites)}). "
                'Choose one with --site, or put default = "NAME" at the top of the file.'
            )
        return next(iter(sites.values()))
    if name not in sites:
        raise MpiprofError(
            f"{path} has no site '{name}'.{did_you_mean(name, sites)} Its sites are: {', '.join(sites)}."
        )
    return sites[name]


def _read_sites(path: Path) -> tuple[dict[str, Site], str | None]:
    content = toml_file.load(path)
    default = content.pop("default", None)
    tables = content.pop("sites", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise MpiprofError(f"{path}: each site needs a heading of its own, such as [sites.mycluster].")
    for key, value in content.items():
        if key.lower() != "env" and isinstance(value, dict):
            raise MpiprofError(f"{path}: unknown heading [{key}]. A site's heading is [sites.NAME].")
    # Keys above the first heading hold for every site; alone, they are the only site.
    shared = toml_file.checked(content, _CHECKS, str(path))
    sites = {}
    for name, table in (tables or {"here": {}}).items():
        own = toml_file.checked(table, _CHECKS, f"{path}, [sites.{name}]")
        sites[name] = Site(name=name, **{**shared, **own, "env": shared.get("env", {}) | own.get("env", {})})
    return sites, None if default is None else str(default)
