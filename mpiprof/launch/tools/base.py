"""What mpiprof needs from any tool. A tool knows neither the scheduler nor the launcher."""

import abc
import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpiprof.launch.environment import Environment
from mpiprof.launch.request import Request
from mpiprof.launch.survey import Survey


class Wraps(enum.Enum):
    """Where a tool goes."""

    RANK = enum.auto()
    LAUNCHER = enum.auto()  # the ranks then have no supervisor
    NOTHING = enum.auto()


class Endings(enum.Enum):
    """When the ranks preload support/endings.c, which catches MPI_Abort and a missing MPI_Finalize."""

    ALWAYS = enum.auto()  # for a tool whose report would otherwise be lost
    IF_SAFE = enum.auto()  # where the program is known to tolerate a preloaded library, and for debugging
    FOR_DEBUGGING = enum.auto()


@dataclass(frozen=True)
class PreloadedLibrary:
    """A library that `submit` makes for a tool, and that the program preloads. A container gets none."""

    path: str  # inside the run folder's support/
    purpose: str  # for a comment in the job script
    write: Callable[[Path, Environment], None]  # makes the library at the full path that it is given
    # Makes the library at the path that is added to it. A script from --dry-run runs this, since it has no support/.
    command: tuple[str, ...] = ()
    comes_first: bool = False  # before the libraries that the tool or the user preloads


@dataclass(frozen=True)
class Window:
    """When the supervisors start and stop the collection: see support/collection.sh. 0 means no limit."""

    starts_paused: bool = False
    delay_s: int = 0
    duration_s: int = 0


@dataclass(frozen=True)
class ToolPlan:
    """All that the job script, the run folder and the manifest need to know of a tool.

    The template is a Jinja file of macros, each of which is optional and gives lines of bash:

    - `before_program()` runs on each rank, in the shell that then becomes the program. There the bash function
      `profiled` says whether the tool is wanted on this rank.
    - `profiler_functions()`, with `has_profiler`, defines four bash functions for the rank's supervisor.
      `profiler COMMAND...` runs the command under the tool. `stop_profiler` has the report written while the program
      still runs. `after_profiler` exports the report. `profiler_version` prints what tells versions apart.
      A tool that can stop collecting while the program runs on also defines `start_collection`.
    - `before_launcher()` and `launcher_prefix()` are for a tool that wraps the launcher.

    The macros can use `tool` (this plan), `settings`, `request`, `rank_variable` and `command` (the rank's, as bash).
    The bash can use $run (the run folder) and $name (the job's name), and on a rank $rank, $log and $scratch.
    """

    name: str
    wraps: Wraps
    template: Path | None = None
    settings: object = None  # whatever the template needs
    has_profiler: bool = False  # the supervisor starts the tool as a process apart from the program
    endings: Endings = Endings.FOR_DEBUGGING
    samples_addresses: bool = False  # the supervisor then notes the memory maps, and the job's end resolves them
    libraries: tuple[PreloadedLibrary, ...] = ()
    own_sources: tuple[
        str, ...
    ] = ()  # C files in support/ that become libraries, if they can. The template preloads them
    window: Window = Window()
    # Exported to the program on every rank. A value may have the placeholders {run} and {rank}.
    variables: Mapping[str, str] = field(default_factory=dict)
    # Fields of the manifest. A `tool_path` says that the tool leaves something for the merge to read.
    manifest: Mapping[str, Any] = field(default_factory=dict)


class Tool(abc.ABC):
    """A profiler or checker. Planning calls `check_options`, `check` and `plan`, in that order."""

    name: str  # for --tool and the manifest
    wraps = Wraps.RANK
    modules: tuple[str, ...] = ()  # loaded after the site's modules
    hooks_cuda = False  # beside such a tool, CUDA writes no GPU dump and cuda-gdb cannot attach

    def takes_option(self, key: str) -> bool:
        """Whether a key of the [profile] table, and the flag of that name, belong to this tool."""
        return False

    def check_options(self, request: Request) -> None:
        """Raise MpiprofError for options that are wrong on any machine. This looks for no program."""
        return

    def substitute(self, request: Request, survey: Survey) -> "Tool | None":
        """Return a tool that suits this job better, and tell the user why. Only `--tool auto` asks."""
        return None

    def check(self, request: Request, survey: Survey) -> None:
        """Say through `survey.messages` if the tool is absent, or cannot work on this program."""
        return

    @abc.abstractmethod
    def plan(self, request: Request, survey: Survey) -> ToolPlan:
        """Decide how the tool is run. In a dry run, this must work even where the tool is absent."""

    def __str__(self) -> str:
        return self.name


def template_beside(module_file: str) -> Path:
    """Return the path of a tool's template: NAME.sh.j2 beside NAME.py."""
    return Path(module_file).with_suffix(".sh.j2")
