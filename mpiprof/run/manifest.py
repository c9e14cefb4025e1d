"""manifest.json: what was submitted."""

import json
from dataclasses import MISSING, asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from mpiprof.damage import Damaged, what_is_wrong
from mpiprof.errors import MpiprofError

FORMAT = 1
FILE_NAME = "manifest.json"
_TYPES = {"name": str, "created": str, "command": list, "directory": str, "ranks": int, "tool": str}


@dataclass(frozen=True)
class Manifest:
    """What was submitted. The fields are the keys of manifest.json, after `format`."""

    name: str
    created: str  # ISO 8601, with the UTC offset
    command: list[str]
    directory: str  # the program's working directory
    ranks: int  # 0 in the file: the launcher did not tell, so the ranks' status files are counted
    tool: str
    scheduler: str
    launcher: str
    site: str
    mpi: str | None
    nsys: str | None  # the path of nsys
    mpiprof: str  # the version
    profiled_ranks: list[int] | None = None  # None: all
    nsys_args: list[str] | None = None
    tool_path: str | None = None  # of any other tool whose output mpiprof reads, such as ncu
    tool_args: list[str] | None = None
    # With these fields the job can be run again. Older manifests lack them.
    nodes: int | None = None
    time: str | None = None
    stdin: str | None = None
    env: dict[str, str] | None = None
    site_file: str | None = None
    on_exception: str | None = None
    cpu_core: bool = True  # with on_exception = core
    held_ranks: list[int] | None = None  # at start-up
    prefix: bool = False  # `mpiprof run` made the run, so `command` is that of one rank
    paused: bool = False  # the collection waits for `mpiprof collect start`

    @property
    def has_tool(self) -> bool:
        return self.tool != "none"

    @property
    def is_merged(self) -> bool:
        """Whether the run's tool leaves something that mpiprof reads."""
        return self.tool in ("nsys", "builtin") or self.tool_path is not None

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n"


def options_in(arguments: list[str] | None) -> dict[str, str]:
    """Return the values of a tool's arguments of the form --name=value, by `--name`."""
    parts = (str(argument).partition("=") for argument in arguments or ())
    return {name: value for name, _, value in parts}


class DamagedManifest(MpiprofError):
    """The manifest cannot be read. The reports beside it can still be merged."""


def read_manifest(folder: Path) -> Manifest:
    """Read a run folder's manifest. Keys that this release does not know are ignored."""
    path = folder / FILE_NAME
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        if content["format"] > FORMAT:
            raise MpiprofError(f"{folder} was written by a newer mpiprof. Upgrade mpiprof to read it.")
        _check_keys(content)
        manifest = Manifest(**{item.name: content[item.name] for item in fields(Manifest) if item.name in content})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedManifest(f"{path} is damaged ({what_is_wrong(error)}), and was ignored.") from None
    return manifest if manifest.ranks else replace(manifest, ranks=_count_ranks(folder))


def _check_keys(content: dict[str, Any]) -> None:
    for item in fields(Manifest):
        if item.name not in content and item.default is MISSING:
            raise Damaged(f"it lacks the key {item.name}")
    for key, kind in _TYPES.items():
        if not isinstance(content[key], kind):
            raise Damaged(f"its {key} has the wrong type")
    if not all(isinstance(rank, int) for rank in content.get("profiled_ranks") or ()):
        raise Damaged("its profiled_ranks are not numbers")


def _count_ranks(folder: Path) -> int:
    numbers = (path.name.split(".")[1] for path in folder.glob("logs/rank.*.status"))
    return 1 + max((int(number) for number in numbers if number.isdecimal()), default=0)
