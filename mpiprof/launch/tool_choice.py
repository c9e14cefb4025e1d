"""Which tool goes on the ranks, and whether it can work on this program."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mpiprof.config.site import Site
from mpiprof.config.tools import BUILT_IN, SiteTool
from mpiprof.errors import MpiprofError, did_you_mean
from mpiprof.launch.environment import Environment
from mpiprof.launch.program import Program
from mpiprof.launch.tools import nsys

_GET_NSYS = "Load its module, or set `modules` or `nsys` in site.toml."


@dataclass(frozen=True)
class ToolChoice:
    site: Site
    program: Program
    environment: Environment
    in_rank: Environment
    notify: Callable[[str], None]
    refuse: Callable[[str], None]

    def choose(self, tool: str, expect_nsys: bool) -> str:
        known = [*BUILT_IN, *self.site.tools]
        if tool not in known:
            raise MpiprofError(
                f"There is no tool '{tool}'.{did_you_mean(tool, known)} The tools are: {', '.join(known)}. "
                "A site can define more, as [tools.NAME] in site.toml."
            )
        if tool != "auto":
            return tool
        if expect_nsys:
            return "nsys"
        has_nsys = nsys.find_nsys(self.site, self.in_rank) is not None
        if not has_nsys and not self.site.nsys and self.program.kind != "compiled":
            self.notify("nsys is not found, so the built-in recorder traces mpi4py and nvtx.")
            return "builtin"
        if has_nsys and self.program.hidden_from_nsys:
            self.notify(
                "This mpi4py calls MPI's large-count functions, which nsys does not see, so the built-in "
                "recorder traces it. For GPU kernels without MPI, add --tool nsys."
            )
            return "builtin"
        return "nsys"

    def check(self, tool: str, folder: Path, command: Sequence[str], some_ranks: bool) -> None:
        own = self.site.tools.get(tool)
        if some_ranks and (tool == "none" or (own and own.wraps == "launcher")):
            raise MpiprofError(f"--profile-ranks needs a tool that wraps each rank, and {tool} does not.")
        if tool == "nsys":
            self._check_nsys(folder)
        elif tool == "builtin":
            self._check_recorder()
        elif own:
            self._check_site_tool(tool, own, folder, command)

    def _check_nsys(self, folder: Path) -> None:
        if nsys.find_nsys(self.site, self.in_rank) is None:
            compiled = self.program.kind == "compiled"
            other = "The built-in recorder traces only mpi4py programs; --tool none runs without a profiler."
            self.refuse(
                f"{self.site.nsys or 'nsys'} is not found. {_GET_NSYS} "
                + (other if compiled else "Or use --tool builtin.")
            )
        elif self.program.f08_bindings and " " in str(folder):
            self.refuse(
                "To trace mpi_f08 a library is preloaded, whose path can have no space. Choose another --output."
            )
        elif self.program.hidden_from_nsys:
            self.notify(
                "nsys will miss most MPI calls: this mpi4py calls the large-count functions. "
                "The mpi4py wheel and --tool builtin do not have that problem."
            )
        elif self.program.mpi4py_error:
            self.notify(f"{self.program.python} cannot import mpi4py here ({self.program.mpi4py_error}).")

    def _check_recorder(self) -> None:
        program = self.program
        if program.kind == "compiled":
            self.refuse(f"The built-in recorder traces only mpi4py programs. This one needs nsys. {_GET_NSYS}")
        elif program.mpi4py_error == "no mpi4py":
            self.refuse(
                f"{program.python} has no mpi4py. Install it there, or run the script with mpiprof's own "
                f"Python, {sys.executable}."
            )
        elif program.kind == "script":
            self.notify("The program cannot be looked into: only mpi4py programs that it starts are recorded.")

    def _check_site_tool(self, name: str, tool: SiteTool, folder: Path, command: Sequence[str]) -> None:
        where = self.in_rank if tool.wraps == "rank" else self.environment
        if tool.command and "$" not in tool.command[0] and not where.which(tool.command[0]):
            self.refuse(f"{tool.command[0]} is not found. Load its module, or set `modules` in [tools.{name}].")
        if "%" in str(folder):
            raise MpiprofError(f"{name} may read the % in {folder.parent} as a pattern. Choose another --output.")
        if tool.wraps == "launcher" and ":" in command:
            raise MpiprofError(f"Under {name}, the launcher would take the argument ':' to start another program.")
