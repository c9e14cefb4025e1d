"""What the user asks for, before anything has been decided."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpiprof.config.job import Job
from mpiprof.config.site import Site
from mpiprof.launch.debugging_flags import Debugging
from mpiprof.launch.mpmd import ProgramPart
from mpiprof.run.placement import Placement

AUTO = "auto"  # as the name of a tool or a scheduler: mpiprof chooses


@dataclass(frozen=True)
class Request:
    """The site, the job and the flags of one run."""

    site: Site
    job: Job
    ranks: int
    run_folder: Path
    nodes: int | None = None
    scheduler: str = AUTO
    tool: str = AUTO
    profile: Mapping[str, Any] = field(default_factory=dict)  # the tool's options from the command line
    profiled_ranks: tuple[range, ...] | None = None  # None: all
    export_on_node: bool = True
    dry_run: bool = False
    enough_launches: Mapping[int, int] = field(default_factory=dict)  # by rank: the kernel launches that drill wants
    debugging: Debugging = field(default_factory=Debugging)
    programs: tuple[ProgramPart, ...] = ()  # of an MPMD job. Otherwise all ranks run the job's command
    keeps_stdout: bool = False  # the program's standard output is kept apart from all other output
    piped_input: bytes | None = None  # what is to be written to the job's `stdin`
    step: Placement | None = None  # under `mpiprof run`: the place of the rank that makes this request
    worker_command: tuple[str, ...] = ()  # what each rank runs, if the job's command starts torchrun

    @property
    def commands(self) -> list[tuple[str, ...]]:
        """The command of each program."""
        return [part.command for part in self.programs] or [self.worker_command or self.job.command]

    @property
    def profile_layers(self) -> tuple[Mapping[str, Any], ...]:
        """The tool's options from the site, the job and the command line. Each layer overrides those before it."""
        return (self.site.profile, self.job.profile, self.profile)

    @property
    def time_limit(self) -> str | None:
        return self.job.time or self.site.time
